"""Exhibits of how well the model separates edges from non-edges."""

import polars as pl

from lacunary.links.evaluation.diagnostics import BY_RANK
from lacunary.links.evaluation.evaluate import Evaluation
from lacunary.report.links.formatting import format_interval, format_metric_table, get_row
from lacunary.report.page import Exhibit

_AGAINST = {
    "given": "On the labelled test pairs",
    "uniform": "Against uniform non-edges",
    "degree-matched": "Against non-edges to equally popular targets",
    "hard": "Against non-edges that are near in the graph",
}


def build_verdict(evaluation: Evaluation) -> str:
    """Return the verdict on the user's labelled pairs."""
    rows = evaluation.pairs.filter(negatives="given")
    return (
        f"{_AGAINST['given']}, F1 is {get_row(rows, 'model', 'f1')['value']:.3f} and "
        f"{_compare_with_best(rows, 'auc', 'AUC')}"
    )


def _summarize_findings(evaluation: Evaluation) -> str:
    parts = evaluation.pairs.filter(pl.col("negatives") != "given").partition_by("negatives", as_dict=True)
    sentences = [f"{_AGAINST[kind]}, {_compare_with_best(rows, 'auc', 'AUC')}" for (kind,), rows in parts.items()]
    weak = evaluation.tables["errors"].filter("weak", pl.col("by") != BY_RANK).sort("f1")
    for worst in weak.head(1).iter_rows(named=True):
        sentences.append(
            f"It is weakest at {worst['by']}: {worst['group']}, with F1 {worst['f1']:.3f} on {worst['pairs']:,} pairs."
        )
    return " ".join(sentences)


def show_pair_metrics(evaluation: Evaluation) -> Exhibit:
    caption = (
        f"{_summarize_findings(evaluation)} "
        "Each kind of non-edge is as frequent as the edges; scores are cut at a probability of one half, and a "
        "labelled file at the default cutoff. Baselines are calibrated on hidden edges, as the model is. "
        "Probabilities refer to uniform non-edges, so they run high against the other kinds. Brackets give 95% "
        "intervals from resampling sources; those of the model's lead are paired."
    )
    if absent := {"degree-matched", "hard"} - set(evaluation.pairs["negatives"]):
        caption += f" This graph has too few {' or '.join(sorted(absent))} non-edges to measure on."
    table = format_metric_table(evaluation.pairs, ["negatives", "method"], "auc")
    return Exhibit(
        "pair_metrics", "How well does it tell edges from non-edges?", caption, evaluation.pairs, shown=table
    )


def show_course_protocol(evaluation: Evaluation) -> Exhibit | None:
    question = "What does the course protocol give?"
    if evaluation.course is None:
        return None
    caption = (
        "An optimistic figure: 10% of edges against as many uniform non-edges, five-fold out of fold, at the "
        "threshold that suits those very pairs best."
    )
    return Exhibit("course_protocol", question, caption, pl.DataFrame([evaluation.course]))


def _compare_with_best(rows: pl.DataFrame, metric: str, name: str) -> str:
    model_row = get_row(rows, "model", metric)
    best = rows.filter(pl.col("method") != "model", metric=metric).sort("value").row(-1, named=True)
    standing = "ahead of" if best["lead_low"] > 0 else "behind" if best["lead_high"] < 0 else "not clearly apart from"
    if metric == "auc" and model_row["low"] <= 0.5:
        standing = f"no better than chance, and {standing}"
    return (
        f"{name} is {format_interval(model_row)}, {standing} the best baseline, {best['method']} ({name} "
        f"{best['value']:.3f})."
    )
