"""Report figures: attribute coverage, and scores by missing rate."""

from dataclasses import replace

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from lacunary.attrs.api.evaluate import AttrsEvaluation
from lacunary.attrs.evaluation.missingness import (
    CELL_PATTERNS,
    MISSING_FRACTIONS,
    NEIGHBOUR_COVERAGE_BUCKETS,
    ROW_COVERAGE_BUCKETS,
    ROW_PATTERNS,
)
from lacunary.attrs.evaluation.sweep import ALL_NODES_BUCKET, CLASSIFY, MAX_COLUMNS, ZERO_FILL
from lacunary.report import style
from lacunary.report.attrs.results import METRIC_TITLES
from lacunary.report.page import Exhibit

METRICS = {
    "relative_error": (
        "How accurate are the imputed values?",
        "Squared error on the masked rows, relative to that of the column mean; lower is better. "
        "Columns have equal weight, skewed columns are scored on a log scale, and categories by 0/1 loss.",
    ),
    "recall": (
        "Are the masked words recovered?",
        "The fraction of a masked row's words that are among its ten highest estimates. "
        "Zero fill ties all words, so its top ten are the first columns.",
    ),
    "macro_f1": (
        "How robust is classification to missing rows?",
        "Each method's line is a logistic regression on the node's imputed row only, which isolates the effect of "
        "imputation. A score can rise as more rows are masked, because an imputed row aggregates a neighbourhood, "
        "which may predict the class better than the true row. "
        "The classify command also uses the graph, and needs no imputation.",
    ),
}
_LINE_STYLES = {
    "auto": (style.BLUE, "o-"),
    "mean": (style.GREY, "-"),
    ZERO_FILL: (style.GREY, "x:"),
    "neighbours": (style.ORANGE, "s-"),
    "propagate": (style.GREEN, "^-"),
    "kriging": (style.RED, "D-"),
    "hgnn-ac": (style.PURPLE, "v-"),
    "hgnn-ac-edges": (style.SKY, "P-"),
    CLASSIFY: ("black", "*--"),
}
_MAX_PLOTTED_ERROR = 2.0
_MAX_TYPES = 20


def build_coverage_exhibit(evaluation: AttrsEvaluation) -> Exhibit:
    """Return the chart of complete, partial and empty rows per node type."""
    types = evaluation.coverage.head(_MAX_TYPES)

    def draw_figure() -> Figure:
        figure, axes = style.create_figure(height=0.9 + 0.3 * types.height)
        left = np.zeros(types.height)
        for kind, colour in {"complete": style.BLUE, "partial": style.ORANGE, "empty": "#D0D0D0"}.items():
            fractions = (types[kind] / types["nodes"]).to_numpy()
            axes.barh(range(types.height), fractions, 0.65, left, color=colour, label=kind)
            left += fractions
        axes.set_yticks(range(types.height), [style.format_label(name, 16) for name in types["type"]])
        axes.set(xlim=(0, 1), xlabel="fraction of nodes")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.invert_yaxis()
        figure.legend(loc="outside upper center", ncols=3)
        return figure

    caption = (
        "Each node type's rows, before masking. "
        "A node type with no attributes is imputed with the columns of another type."
    )
    return Exhibit(
        "coverage", "Which values are missing?", caption, evaluation.coverage, draw_figure, evaluation.coverage
    )


def build_missing_rate_exhibit(evaluation: AttrsEvaluation, metric: str) -> Exhibit | None:
    """Return the chart of `metric` by fraction of hidden rows, or None if it was not measured."""
    question, caption = METRICS[metric]
    if evaluation.sweep is None:
        return None
    scores = evaluation.sweep.filter(
        pl.col("missing").is_in(ROW_PATTERNS), metric=metric, bucket=ALL_NODES_BUCKET
    ).drop("bucket")
    if scores.is_empty():
        return None

    def draw_figure() -> Figure:
        figure, panels = style.create_figure(style.WIDE, 3.0, columns=2, sharey=True)
        for axes, pattern in zip(panels, ROW_PATTERNS, strict=True):
            _plot_method_lines(axes, scores.filter(missing=pattern), "share", 0.006)
            axes.set(title=f"hidden {pattern}", xlabel="fraction of known rows masked", xticks=MISSING_FRACTIONS)
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        _set_y_axis(panels[0], scores, metric)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=4)
        return figure

    caption += _format_caption_notes(evaluation, scores)
    return Exhibit(f"missing_{metric}", question, caption, scores, draw_figure)


def build_neighbour_coverage_exhibit(evaluation: AttrsEvaluation) -> Exhibit | None:
    """Return the chart of scores by the fraction of nearby nodes with attributes."""
    caption = (
        "Half of the known rows masked at random. "
        f"Nodes are grouped by the fraction of {evaluation.source} nodes within "
        "two hops that have attributes; groups of fewer than 30 nodes are omitted."
    )
    exhibit = Exhibit("coverage_buckets", "How much do known neighbours matter?", caption, pl.DataFrame())
    return _build_bucket_exhibit(
        evaluation, exhibit, ROW_PATTERNS[0], NEIGHBOUR_COVERAGE_BUCKETS, "fraction of nearby nodes with attributes"
    )


def build_row_coverage_exhibit(evaluation: AttrsEvaluation) -> Exhibit | None:
    """Return the chart of scores by the known fraction of a node's row."""
    caption = (
        "Half of the known cells masked at random. Nodes are grouped by the known fraction of their own row; "
        "groups of fewer than 30 nodes are omitted."
    )
    exhibit = Exhibit("own_coverage_buckets", "How much does the rest of the row matter?", caption, pl.DataFrame())
    return _build_bucket_exhibit(
        evaluation, exhibit, CELL_PATTERNS[0], ROW_COVERAGE_BUCKETS, "known fraction of the node's own row"
    )


def _build_bucket_exhibit(
    evaluation: AttrsEvaluation, exhibit: Exhibit, pattern: str, buckets: tuple[str, ...], label: str
) -> Exhibit | None:
    """Return `exhibit` with a chart of scores by bucket, or None with fewer than two buckets."""
    if evaluation.sweep is None:
        return None
    scores = evaluation.sweep.filter(pl.col("bucket").is_in(buckets), missing=pattern, share=0.5)
    if scores["bucket"].n_unique() < 2:
        return None
    positioned = scores.with_columns(place=pl.col("bucket").replace_strict(buckets, range(len(buckets))))
    metrics = [metric for metric in ("relative_error", "macro_f1") if metric in scores["metric"]]

    def draw_figure() -> Figure:
        figure, panels = style.create_figure(style.WIDE, 3.0, columns=len(metrics), squeeze=False)
        for axes, metric in zip(panels[0], metrics, strict=True):
            _plot_method_lines(axes, positioned.filter(metric=metric), "place", 0.03)
            _set_y_axis(axes, positioned.filter(metric=metric), metric)
            axes.set_xticks(range(len(buckets)), [bucket.rpartition(": ")[2] for bucket in buckets])
            axes.set(xlabel=label, xlim=(-0.3, len(buckets) - 0.7))
        figure.legend(*panels[0, -1].get_legend_handles_labels(), loc="outside upper left", ncols=4)
        return figure

    return replace(
        exhibit, caption=exhibit.caption + _format_caption_notes(evaluation, scores), data=scores, draw=draw_figure
    )


def _plot_method_lines(axes: Axes, scores: pl.DataFrame, x_column: str, offset: float) -> None:
    """Plot one line per method, shifted by `offset` so that the intervals do not overlap."""
    methods = [method for method in _LINE_STYLES if method in scores["method"]]
    for index, method in enumerate(methods):
        (colour, line) = _LINE_STYLES[method]
        rows = scores.filter(method=method).sort(x_column)
        positions = rows[x_column] + (index - (len(methods) - 1) / 2) * offset
        axes.plot(positions, rows["value"], line, color=colour, label=method, zorder=2 + (method == "auto"))
        axes.vlines(positions, rows["low"], rows["high"], color=colour, alpha=0.6, linewidth=0.7)
    axes.grid(axis="y")


def _set_y_axis(axes: Axes, scores: pl.DataFrame, metric: str) -> None:
    """Set the y range from the values, ignoring intervals and extreme errors such as zero fill's."""
    values = scores["value"].to_numpy()
    values = values[values <= _MAX_PLOTTED_ERROR]
    margin = 0.08 * np.ptp(values) + 0.005
    axes.set(ylabel=METRIC_TITLES[metric], ylim=(values.min() - margin, values.max() + margin))


def _format_caption_notes(evaluation: AttrsEvaluation, scores: pl.DataFrame) -> str:
    is_truncated = evaluation.coverage.filter(type=evaluation.source)["columns"].item() > MAX_COLUMNS
    off_scale_methods = scores.filter(pl.col("value") > _MAX_PLOTTED_ERROR)["method"].unique(maintain_order=True)
    notes = {
        " Bars are 95% intervals over the seeds.": len(evaluation.seeds) > 1,
        f" For a matrix, only the {MAX_COLUMNS} columns with the highest variance are imputed and "
        "scored.": is_truncated,
        f" Partly or entirely outside the axis range: {', '.join(off_scale_methods)}.": len(off_scale_methods),
    }
    return "".join(note for note, applies in notes.items() if applies)
