"""Summarizes an evaluation in sentences."""

from typing import Any

import polars as pl

from lacunary.fusion import FusionEvaluation
from lacunary.fusion.metrics import METRIC_LABELS

INTERVAL_FORMAT = "{:.3f} ({:.3f}, {:.3f})"
ERROR_LABELS = METRIC_LABELS | {
    name: f"1 - {METRIC_LABELS[name]}" for name in ("macro_f1", "auc", "average_precision", "pearson")
}
ERROR_LABELS |= {"accuracy": "error rate"}
_METRIC_PHRASES = {
    "accuracy": "classifies {:.0%} of unseen samples correctly",
    "macro_f1": "has a mean F1 of {:.2f} on unseen samples, with all classes weighted equally",
    "auc": "ranks an unseen member of a class above a non-member {:.0%} of the time",
    "mae": "misses an unseen sample's score by {:,.4g} on average",
}


def summarize_evaluation(result: FusionEvaluation) -> list[str]:
    """Return, for each target, the default model's quality, its weakest case, and the most robust model."""
    return [sentence for metric in result.lead_metrics for sentence in _summarize_metric(result, metric)]


def get_complete_scores(result: FusionEvaluation) -> pl.DataFrame:
    """Return the scores without added gaps, which all patterns share."""
    uncut = result.scores.scenarios.filter(rate=0)
    return uncut.filter(pattern=uncut["pattern"][0]).drop("pattern", "rate", "added")


def describe_insignificance(pair: dict[str, Any]) -> str | None:
    """Return why a paired difference is not significant, or None if it is."""
    if pair["spans_zero"]:
        return "the interval spans zero"
    return (
        "the difference is within the variation over seeds"
        if abs(pair["value"]) < 2 * (pair["seed_error"] or 0)
        else None
    )


def format_interval(row: dict[str, Any]) -> str:
    values = [row[key] for key in ("value", "low", "high")]
    return "undefined" if None in values else INTERVAL_FORMAT.format(*values)


def _summarize_metric(result: FusionEvaluation, metric: str) -> list[str]:
    ranking = result.scores.aurc.filter(pattern="all", metric=metric).sort("value", maintain_order=True)
    best = ranking.row(0, named=True)
    model = "auto" if "auto" in ranking["model"] else best["model"]
    return [*_describe_quality(result, model, metric), _describe_robustness(result, best, ranking.height > 1)]


def _describe_quality(result: FusionEvaluation, model: str, metric: str) -> list[str]:
    filters: dict[str, Any] = {"model": model, "metric": metric}
    complete = get_complete_scores(result).filter(**filters).row(0, named=True)
    prior = result.scores.scenarios.filter(pattern="nothing", **filters)["value"].item()
    if None in (prior, complete["value"], complete["low"], complete["high"]):
        return []
    learned = complete["high"] < prior if metric == "mae" else complete["low"] > prior
    subject = "The default model, auto," if model == "auto" else f"The {model} model"
    against = f"{'against' if learned else 'not clearly better than'} {prior:.3f} for the prior"
    figures = f"its {METRIC_LABELS[metric]} is {format_interval(complete)}, {against}"
    sentences = [f"{subject} {_METRIC_PHRASES[metric].format(complete['value'])}: {figures}."]
    singles = result.scores.scenarios.filter(pl.col("pattern").str.starts_with("no "), rate=1, **filters)
    if learned and not singles.is_empty():
        worst = singles.sort("value", descending=metric == "mae").row(0, named=True)
        sentences.append(
            f"With one modality missing, it is weakest with {worst['pattern']}: {METRIC_LABELS[metric]} "
            f"{format_interval(worst)}."
        )
    return sentences


def _describe_robustness(result: FusionEvaluation, best: dict[str, Any], compared: bool) -> str:
    sentence = f"Averaged over gaps of every size, {best['model']} has an AURC of {format_interval(best)}"
    sentence += f" in {ERROR_LABELS[best['metric']]}"
    if compared:
        pairs = result.scores.pairs.filter(quantity="aurc", model=best["model"], metric=best["metric"]).to_dicts()
        close = ", ".join(pair["against"] for pair in pairs if describe_insignificance(pair))
        beaten = ", ".join(pair["against"] for pair in pairs if not describe_insignificance(pair))
        sentence += f", not significantly different from {close}" if close else " and is the most robust"
        sentence += f", {'but ' * bool(close)}ahead of {beaten}" if beaten else ""
    return f"{sentence}."
