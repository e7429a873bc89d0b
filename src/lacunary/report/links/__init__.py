"""The report of a link model's evaluation."""

from pathlib import Path

import polars as pl

from lacunary.links.evaluation.evaluate import Evaluation
from lacunary.report.links import decisions, graph, lists, results, signals
from lacunary.report.page import Report, write_report


def build_verdict(evaluation: Evaluation) -> list[str]:
    """Return the verdict on the user's labelled pairs, if there are any, and on the lists."""
    on_pairs = [] if evaluation.test_scores is None else [results.build_verdict(evaluation)]
    return [*on_pairs, lists.build_verdict(evaluation)]


def write(evaluation: Evaluation, path: str | Path) -> Path:
    """Write an evaluation's report.

    Args:
        evaluation: What `lacunary.links.evaluate` returned.
        path: The directory, which gets index.html, metrics.json, figures/ and tables/.

    Returns:
        The path of the page.

    Example:
        >>> write(links.evaluate("shop"), "report")
    """
    list_exhibits = [
        lists.show_overview(evaluation),
        lists.show_methods(evaluation),
        lists.show_new_and_repeated(evaluation),
        lists.show_by_history(evaluation),
        lists.show_by_target(evaluation),
        lists.show_diversity(evaluation),
        lists.show_by_length(evaluation),
        lists.show_by_period(evaluation),
        lists.show_examples(evaluation),
    ]
    pair_exhibits = [
        results.show_pair_metrics(evaluation),
        results.show_course_protocol(evaluation),
        graph.show_schema(evaluation),
        graph.show_degrees(evaluation),
        signals.show_stages(evaluation),
        signals.show_pipeline(evaluation),
        signals.show_high_order(evaluation),
        decisions.show_cutoffs(evaluation),
        decisions.show_errors(evaluation),
        signals.show_sweep(evaluation),
        signals.show_walk_blocks(evaluation),
        signals.show_waterfall(evaluation),
        decisions.show_curves(evaluation),
        decisions.show_reliability(evaluation),
    ]
    ordered = list_exhibits + pair_exhibits if evaluation.test_scores is None else pair_exhibits + list_exhibits
    exhibits = [exhibit for exhibit in ordered if exhibit is not None]
    settings = evaluation.model.settings
    unused = {"lightgcn", "bpr", "walks", "sequence"} if settings.preset == "standard" else set()
    provenance = {"split": evaluation.split, "settings": settings.model_dump(exclude=unused), "data": evaluation.hashes}
    files: dict[str, pl.DataFrame] = {} if evaluation.test_scores is None else {"test_scores": evaluation.test_scores}
    title = f"Predicting {evaluation.model.relation.name}"
    return write_report(Report(title, build_verdict(evaluation), exhibits, evaluation.metrics, provenance, files), path)
