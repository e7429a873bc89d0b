"""The figures of `fusion evaluate`."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from lacunary.fusion.metrics import METRIC_LABELS
from lacunary.report.style import COLOURS, MARKERS, WIDE, create_figure, format_label

_MIN_BIN_COUNT = 10


def plot_curves(table: pl.DataFrame, metric: str) -> Figure:
    patterns = table.partition_by("pattern", maintain_order=True)
    columns = min(len(patterns), 3 if len(patterns) <= 6 else 4)
    rows = -(-len(patterns) // columns)
    figure, grid = create_figure(WIDE, 0.6 + 1.6 * rows, rows, columns, sharey=True, squeeze=False)
    for axes, pattern in zip(grid.flat, patterns, strict=False):
        for index, model in enumerate(pattern.partition_by("model", maintain_order=True)):
            axes.plot(model["added"], model["value"], label=model["model"][0], **_get_line_style(index))
        axes.set_title(format_label(pattern["pattern"][0], 32, 1))
        axes.set_xlabel("missing rate added")
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.grid(axis="y")
    for axes in grid.flat[len(patterns) :]:
        axes.set_visible(False)
    for axes in grid[:, 0]:
        axes.set_ylabel(METRIC_LABELS[metric])
    _add_legend(figure, grid[0, 0])
    return figure


def plot_intervals(table: pl.DataFrame, names: str, quantity: str) -> Figure:
    """Plot each row's `value` and interval, labelled by column `names`. A model has one colour in all figures."""
    figure, axes = create_figure(4.8, 0.6 + 0.26 * table.height)
    positions = np.arange(table.height)
    colours = [_get_line_style(index if names == "model" else 0)["color"] for index in range(table.height)]
    axes.hlines(positions, table["low"], table["high"], colors=colours)
    axes.scatter(table["value"], positions, color=colours)
    axes.set_yticks(positions, table[names].to_list())
    axes.set(xlabel=quantity, ylim=(table.height - 0.5, -0.5))
    axes.grid(axis="x")
    return figure


def plot_missing_modalities(table: pl.DataFrame, metric: str) -> Figure:
    models = table.partition_by("model", maintain_order=True)
    positions = np.arange(models[0].height)
    figure, axes = create_figure(WIDE, 1.1 + len(positions) * max(0.3, 0.06 * len(models)))
    for index, model in enumerate(models):
        shifted = positions + 0.7 * (index - (len(models) - 1) / 2) / len(models)
        axes.hlines(shifted, model["low"], model["high"], color=_get_line_style(index)["color"], linewidth=0.8)
        axes.plot(model["value"], shifted, label=model["model"][0], **_get_line_style(index) | {"linestyle": "none"})
    axes.set_yticks(positions, [format_label(pattern) for pattern in models[0]["pattern"]])
    axes.set(xlabel=METRIC_LABELS[metric], ylim=(len(positions) - 0.5, -0.5))
    axes.grid(axis="x")
    _add_legend(figure, axes)
    return figure


def plot_calibration(table: pl.DataFrame) -> Figure:
    figure, axes = create_figure(4.8, 3.4)
    axes.plot([0, 1], [0, 1], color="#BBBBBB", linewidth=0.8)
    for index, model in enumerate(table.partition_by("model", maintain_order=True)):
        shown = model.filter(pl.col("count") >= _MIN_BIN_COUNT)
        axes.plot(shown["stated"], shown["observed"], label=model["model"][0], **_get_line_style(index))
    axes.set(xlabel="predicted probability", ylabel="observed frequency")
    axes.legend()
    return figure


def _get_line_style(index: int) -> dict[str, str]:
    turn, colour = divmod(index, len(COLOURS))
    marker = MARKERS[(colour + turn) % len(MARKERS)]
    return {"color": COLOURS[colour], "marker": marker, "linestyle": ("-", "--", ":")[turn % 3]}


def _add_legend(figure: Figure, axes: Any) -> None:
    handles, names = axes.get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper center", ncols=6 if len(names) <= 6 else 3)
