"""The reports of `fusion evaluate`."""

from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from lacunary.console import format_count
from lacunary.fusion import FusionEvaluation
from lacunary.fusion.evaluation.alignments import POOLING, AlignmentComparison
from lacunary.fusion.metrics import METRIC_LABELS
from lacunary.report import fusion_figures as figures
from lacunary.report.fusion_verdict import (
    ERROR_LABELS,
    INTERVAL_FORMAT,
    describe_insignificance,
    format_interval,
    get_complete_scores,
    summarize_evaluation,
)
from lacunary.report.page import Exhibit, Omitted, Report, write_report

_SHOWN_CLASSES = 15
_INTERVAL_CAPTION = "Intervals are 95% confidence intervals from 1,000 bootstrap resamples of groups."


def write_evaluation(result: FusionEvaluation, path: str | Path) -> Path:
    """Write an evaluation's report: a page, metrics.json, figures and tables.

    Args:
        result: What `fusion.evaluate` returned.
        path: A new directory, or that of an earlier report.

    Returns:
        The path of the page.

    Example:
        >>> write_evaluation(fusion.evaluate("data"), "report")
    """
    scores = result.scores
    primary_metric = result.lead_metrics[-1]
    complete = get_complete_scores(result)
    curves, removals = (scores.scenarios.filter(rows) for rows in (pl.col("rate") < 1, pl.col("rate") == 1))
    overall = scores.aurc.filter(pattern="all")
    exhibits: list[Exhibit | Omitted] = [
        Exhibit(
            "complete",
            "How good is each model on the data as given?",
            f"Scored on {result.protocol}; mean of {format_count(result.provenance['seeds'], 'seed')}. "
            f"{_INTERVAL_CAPTION}",
            complete,
            shown=_pivot_metrics(complete, METRIC_LABELS),
        ),
        *_build_class_exhibits(result),
        *_build_interval_exhibits(result),
        *(
            Exhibit(
                f"curves_{metric}",
                f"How does {METRIC_LABELS[metric]} change as gaps grow?",
                "One gap per affected modality. Synchronous gaps coincide, overlapping ones are shifted by up to "
                "half their length, and asynchronous ones fall independently. "
                "The pattern 'cut short' removes the end of "
                "every modality. The horizontal axis is the fraction of observed slots actually removed from "
                "the affected modalities.",
                curves.filter(metric=metric),
                lambda metric=metric: figures.plot_curves(curves.filter(metric=metric), metric),  # type: ignore[misc]
            )
            for metric in result.lead_metrics
        ),
        Exhibit(
            "aurc",
            "Which model is most robust to gaps?",
            "AURC is the normalized area under the curve of error against missing rate, averaged over gap patterns. "
            f"Lower is better. {_INTERVAL_CAPTION}",
            scores.aurc,
            lambda: figures.plot_intervals(
                overall.filter(metric=primary_metric), "model", f"AURC of {ERROR_LABELS[primary_metric]}"
            ),
            _pivot_metrics(overall, ERROR_LABELS),
        ),
        *(_build_pattern_exhibit(scores.aurc.filter(metric=metric), metric) for metric in result.lead_metrics),
        Exhibit(
            "lost_modalities",
            "What if whole modalities are missing?",
            "The modalities are removed from every test sample. "
            "With no modality, each model predicts the training prior.",
            removals,
            lambda: figures.plot_missing_modalities(removals.filter(metric=primary_metric), primary_metric),
        ),
        _build_comparison_exhibit(scores.comparisons, result.lead_metrics),
        Exhibit(
            "costs",
            "What does each model cost?",
            "A tree has a parameter for each leaf. Latency is the CPU time per sample in a batch, in milliseconds, "
            "excluding reading and embedding. It is the only figure here that varies between runs.",
            result.costs,
        ),
    ]
    if not result.leaks.is_empty():
        caption = "The mean magnitude of the main effect of an absent modality. Anchoring makes it exactly zero."
        exhibits.append(Exhibit("leak", "Do absent modalities affect the output?", caption, result.leaks))
    caption = "Counts over all samples as they were read, before any masking."
    audit = result.audit.pivot("modality", index="what", values="count")
    exhibits.append(Exhibit("audit", "What was missing or anomalous in the data?", caption, result.audit, shown=audit))
    sentences = [*summarize_evaluation(result), *result.remarks]
    report = Report(
        "Prediction through gaps", sentences, exhibits, _build_metrics_json(result, complete), result.provenance
    )
    return write_report(report, path)


def write_alignments(result: AlignmentComparison, path: str | Path) -> Path:
    """Write the report of `fusion.compare_alignments`, as `write_evaluation` does that of `fusion.evaluate`."""
    ranking = result.ranking
    name = METRIC_LABELS[result.ranking["metric"][0]]
    exhibit = Exhibit(
        "alignments",
        "Which alignment is best for a linear probe?",
        f"A ridge probe, scored on {result.protocol}. Gains are paired, against {POOLING}. {_INTERVAL_CAPTION}",
        ranking,
        lambda: figures.plot_intervals(ranking, "alignment", name),
        ranking.drop("metric"),
    )
    omitted = [Omitted(f"What about {method}?", f"{reason}.") for method, reason in result.omitted.items()]
    metrics = {"alignments": ranking.to_dicts(), "omitted": result.omitted}
    report = Report(
        "Choosing an alignment", summarize_alignments(result), [exhibit, *omitted], metrics, result.provenance
    )
    return write_report(report, path)


def summarize_alignments(result: AlignmentComparison) -> list[str]:
    best = result.ranking.row(0, named=True)
    sentences = [
        f"The best alignment is {best['alignment']}, with {METRIC_LABELS[best['metric']]} {format_interval(best)}."
    ]
    if best["alignment"] != POOLING:
        gain = INTERVAL_FORMAT.format(best["gain"], best["gain_low"], best["gain_high"])
        doubt = "; the interval spans zero, so the difference is not significant" * best["gain_spans_zero"]
        sentences.append(f"Its gain over {POOLING} is {gain}{doubt}.")
    return sentences


def _build_class_exhibits(result: FusionEvaluation) -> list[Exhibit]:
    if result.confusion.is_empty():
        return []
    recalls = _compute_recalls(result)
    first = result.confusion.filter(model=result.confusion["model"][0])
    names = sorted({*first["true"], *first["predicted"]})
    counts = {(true, predicted): cell for _, true, predicted, cell in first.iter_rows()}
    matrix = {f"called {b}": [f"{round(counts.get((a, b), 0), 1):,g}" for a in names] for b in names[:_SHOWN_CLASSES]}
    exhibits = [
        Exhibit(
            "recall",
            "What is the recall of each class?",
            "Recall is the fraction of each true class that is predicted correctly. "
            "The prediction is the most probable class; for higher recall of a rare class, apply a lower threshold "
            "to its probability.",
            recalls,
            shown=recalls.pivot("model", index=["class", "samples"], values="recall"),
        ),
        Exhibit(
            "confusion",
            "Which classes are mistaken for which?",
            f"Samples by true and predicted class for {first['model'][0]}, as a mean over seeds. "
            "The table's file has every model and class.",
            result.confusion,
            shown=pl.DataFrame({"true class": names} | matrix).head(_SHOWN_CLASSES),
        ),
    ]
    if not result.calibration.is_empty():
        caption = (
            "Predicted probability against observed frequency, for the minority class of two, or the most "
            "probable class of more. A calibrated model lies on the diagonal. "
            "Bins with fewer than ten samples are omitted."
        )
        draw = partial(figures.plot_calibration, result.calibration)
        exhibits.append(Exhibit("calibration", "Are the probabilities calibrated?", caption, result.calibration, draw))
    return exhibits


def _compute_recalls(result: FusionEvaluation) -> pl.DataFrame:
    cells = pl.col("count")
    by_class = result.confusion.group_by("model", pl.col("true").alias("class"), maintain_order=True)
    right = cells.filter(pl.col("true") == pl.col("predicted")).sum()
    return by_class.agg(samples=cells.sum().round().cast(pl.Int64), recall=right / cells.sum())


def _build_interval_exhibits(result: FusionEvaluation) -> list[Exhibit]:
    if result.intervals.is_empty():
        return []
    cells = [f"{row['covered']:.0%} ({row['width']:,.4g})" for row in result.intervals.to_dicts()]
    shown = result.intervals.with_columns(cell=pl.Series(cells)).pivot("model", index="pattern", values="cell")
    caption = "The fraction of true scores within the 90% intervals, and in brackets their mean width."
    return [
        Exhibit(
            "intervals", "What is the coverage of the prediction intervals?", caption, result.intervals, shown=shown
        )
    ]


def _build_pattern_exhibit(areas: pl.DataFrame, metric: str) -> Exhibit:
    caption = f"The AURC of {ERROR_LABELS[metric]} for each pattern of gaps. Lower is better."
    shown = areas.pivot("model", index="pattern", values="value")
    return Exhibit(f"aurc_{metric}", f"Which gaps cost most in {METRIC_LABELS[metric]}?", caption, areas, shown=shown)


def _build_comparison_exhibit(comparisons: pl.DataFrame, metrics: list[str]) -> Exhibit | Omitted:
    question = "Which differences are significant?"
    if comparisons.is_empty():
        return Omitted(question, "only one model was run.")
    shown = [
        {
            "model": row["model"],
            "against": row["against"],
            "in": f"AURC of {ERROR_LABELS[metric]}"
            if row["quantity"] == "aurc"
            else f"{METRIC_LABELS[metric]} as given",
            "difference": format_interval(row),
            "verdict": _classify_difference(row),
        }
        for metric in metrics
        for row in comparisons.filter(metric=metric).iter_rows(named=True)
    ]
    caption = (
        "Paired differences: both models are scored on the same resamples. "
        f"{_INTERVAL_CAPTION} They exclude the variance of "
        "training, so with several seeds a difference must also exceed two standard errors over seeds."
    )
    return Exhibit("comparisons", question, caption, comparisons, shown=pl.DataFrame(shown))


def _classify_difference(row: dict[str, Any]) -> str:
    if reason := describe_insignificance(row):
        return reason
    lower_is_better = row["quantity"] == "aurc" or row["metric"] == "mae"
    return "better" if (row["value"] < 0) == lower_is_better else "worse"


def _build_metrics_json(result: FusionEvaluation, complete: pl.DataFrame) -> dict[str, Any]:
    models: dict[str, Any] = {}
    for quantity, table in (("complete", complete), ("aurc", result.scores.aurc.filter(pattern="all"))):
        for row in table.iter_rows(named=True):
            entry = {key: row[key] for key in ("value", "low", "high", "seed_spread")}
            models.setdefault(row["model"], {}).setdefault(quantity, {})[row["metric"]] = entry
    for row in result.scores.aurc.filter(pl.col("pattern") != "all").iter_rows(named=True):
        by_pattern = models[row["model"]].setdefault("aurc_by_pattern", {}).setdefault(row["pattern"], {})
        by_pattern[row["metric"]] = row["value"]
    for name, class_name, _, recall in _compute_recalls(result).iter_rows():
        models[name].setdefault("recall", {})[class_name] = recall
    for name, true, predicted, cell in result.confusion.iter_rows():
        models[name].setdefault("confusion", {}).setdefault(true, {})[predicted] = cell
    for name, pattern, covered, width in result.intervals.iter_rows():
        models[name].setdefault("intervals", {})[pattern] = {"covered": covered, "width": width}
    for row in result.costs.to_dicts():
        models[row.pop("model")] |= row
    return {
        "protocol": result.protocol,
        "models": models,
        "comparisons": result.scores.comparisons.to_dicts(),
        "audit": result.audit.to_dicts(),
        "remarks": result.remarks,
    }


def _pivot_metrics(table: pl.DataFrame, names: dict[str, str]) -> pl.DataFrame:
    cells = table.select(
        "model", pl.col("metric").replace(names), cell=pl.Series(map(format_interval, table.to_dicts()))
    )
    return cells.pivot("metric", index="model", values="cell")
