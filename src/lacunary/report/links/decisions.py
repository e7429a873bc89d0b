"""Figures of the scores, the cutoff and the errors."""

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.figure import Figure

from lacunary.links.evaluation.diagnostics import MIN_SLICE_POSITIVES, WEAK_F1_GAP
from lacunary.links.evaluation.evaluate import Evaluation
from lacunary.report.page import Exhibit
from lacunary.report.style import GREY, MARKERS, NARROW, WIDE, create_figure, format_label


def show_cutoffs(evaluation: Evaluation) -> Exhibit:
    data = evaluation.tables["cutoffs"]

    def draw() -> Figure:
        figure, axes = create_figure(NARROW, 2.6)
        for rule, marker in zip(data.columns[1:-1], MARKERS, strict=False):
            axes.plot(data["true_share"], data[rule], marker=marker, label=rule)
        axes.plot(data["true_share"], data[data.columns[-1]], ":", color="black", label=data.columns[-1])
        axes.set(xlabel="share of true pairs in the file", ylabel="F1")
        axes.xaxis.set_major_formatter("{x:.0%}")
        figure.legend(loc="outside upper center", ncols=2)
        return figure

    row = data.row(1, named=True)
    values = ", ".join(f"{row[rule]:.3f} for {rule}" for rule in data.columns[1:])
    caption = f"When {row['true_share']:.0%} of pairs are true, F1 is {values}."
    return Exhibit("06_cutoffs", "Which cutoff holds up as the share of true pairs shifts?", caption, data, draw)


def show_errors(evaluation: Evaluation) -> Exhibit:
    data, metrics = evaluation.tables["errors"], ["precision", "recall", "f1"]

    def draw() -> Figure:
        figure, axes = create_figure(WIDE, 0.4 + 0.17 * data.height)
        values = np.where(data["true"].to_numpy()[:, None] > 0, data[metrics].to_numpy(), np.nan)
        axes.imshow(values, cmap="cividis", vmin=0, vmax=1, aspect="auto")
        for (row, column), value in np.ndenumerate(values):
            text = "no true pair" if np.isnan(value) else f"{value:.3f}"
            axes.text(column, row, text, ha="center", va="center", color="white" if value < 0.55 else "black")
        for index, row in enumerate(data.iter_rows(named=True)):
            counts = f"{row['true']:,} true of {row['pairs']:,}" + ("  ◀ weak" if row["weak"] else "")
            axes.text(2.55, index, counts, va="center", weight="bold" if row["weak"] else "normal")
            if index and row["by"] != data["by"][index - 1]:
                axes.axhline(index - 0.5, color="white", linewidth=2.5)
        names = [f"{format_label(by, 30, 1)}: {group}" for by, group in data.select("by", "group").iter_rows()]
        axes.set_yticks(range(data.height), names)
        axes.set_xticks(range(3), ["precision", "recall", "F1"])
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.spines[:].set_visible(False)
        return figure

    caption = (
        f"Test edges and uniform non-edges, grouped by what the model could see. {data['weak'].sum()} of "
        f"{data.height} groups are weak: they have at least {MIN_SLICE_POSITIVES} test edges, and their F1 is more "
        "than "
        f"{WEAK_F1_GAP} below the whole's."
    )
    return Exhibit("07_errors", "Where does it fail?", caption, data, draw)


def show_curves(evaluation: Evaluation) -> Exhibit:
    by_stage, scores = evaluation.ablations.curves, evaluation.tables["scores"]

    def draw() -> Figure:
        figure, (left, right) = create_figure(WIDE, 2.7, 1, 2)
        stages = by_stage.partition_by("stage", as_dict=True)
        for index, ((stage,), rows) in enumerate(stages.items()):
            style = {
                "color": colormaps["viridis"](0.9 * (1 - index / len(stages))),
                "linestyle": ["-", "--", ":"][index % 3],
            }
            left.plot(rows["recall"], rows["precision"], label=f"+ {stage}" if index else stage, linewidth=1, **style)
        left.set(xlabel="recall", ylabel="precision")
        left.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        for name, line in (("edges", "-"), ("non-edges", "--")):
            right.plot(scores["score"], scores[name], line, label=name)
        right.set(xlabel="score", ylabel="share that scores at most this")
        right.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        return figure

    half = scores.row(scores.height // 2, named=True)
    caption = (
        "Left: precision against recall as families are added. Right: the final model puts "
        f"{half['edges']:.1%} of edges and {half['non-edges']:.1%} of uniform non-edges at or below a score of 0.5."
    )
    data = pl.concat([by_stage, scores], how="diagonal")
    return Exhibit("11_curves", "How far apart are the two classes?", caption, data, draw)


def show_reliability(evaluation: Evaluation) -> Exhibit:
    data = evaluation.tables["reliability"]

    def draw() -> Figure:
        figure, axes = create_figure(NARROW, 2.8)
        axes.plot([0, 1], [0, 1], ":", color=GREY, label="perfect")
        axes.plot(data["score"], data["true_share"], "o-", label="model")
        axes.set(xlabel="mean score in the bin", ylabel="share of true pairs")
        figure.legend(loc="outside upper center", ncols=2)
        return figure

    error = evaluation.pairs.filter(negatives="uniform", method="model", metric="calibration_error")["value"][0]
    caption = f"Against as many uniform non-edges, scores differ from observed frequencies by {error:.3f} on average."
    return Exhibit("12_reliability", "Can a score be read as a probability?", caption, data, draw)
