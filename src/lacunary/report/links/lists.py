"""Exhibits of list quality: the verdict, the opening chart, and the breakdowns."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from lacunary.links.evaluation.evaluate import Evaluation
from lacunary.links.evaluation.list_metrics import ALL, MODEL, NO_HISTORY
from lacunary.report.links.formatting import format_interval, format_metric_table, get_row
from lacunary.report.page import Exhibit
from lacunary.report.style import BLUE, GREY, NARROW, ORANGE, create_figure, format_label

_MIN_COLD_FRACTION = 0.1


def build_verdict(evaluation: Evaluation) -> str:
    lists = evaluation.lists
    model_row = get_row(lists.overall, MODEL, "ndcg")
    best = _find_best_baseline(evaluation, ALL)
    text = f"Its top-{lists.k} lists are {_describe_lead(best)} the best baseline, {best['method']}: "
    text += f"NDCG {format_interval(model_row)} against {best['value']:.3f}."
    if best["lead_low"] <= 0 <= best["lead_high"]:
        text += " That difference is within chance."
    groups = [group for group in lists.by_history["group"].unique(maintain_order=True) if group != ALL]
    unclear_groups = [group for group in groups if not _find_best_baseline(evaluation, group)["lead_low"] > 0]
    if best["lead_low"] > 0 and unclear_groups:
        text += f" The lead is not clear for sources with {' or '.join(unclear_groups)}."
    cold_count = lists.by_history.filter(group=NO_HISTORY, method=MODEL)["sources"].to_numpy().sum()
    if (fraction := cold_count / lists.measured) >= _MIN_COLD_FRACTION:
        text += f" Of the test's sources, {fraction:.0%} have no history."
    for name in lists.compared:
        other_row = get_row(lists.overall, name, "ndcg")
        text += f" They are {_describe_lead(other_row)} {name} ({other_row['value']:.3f})."
    return text


def show_overview(evaluation: Evaluation) -> Exhibit:
    lists = evaluation.lists
    model_rows = lists.by_history.filter(method=MODEL).to_dicts()
    other_rows = [_find_best_baseline(evaluation, row["group"]) for row in model_rows]

    def draw() -> Figure:
        figure, axes = create_figure(NARROW, 0.55 + 0.52 * len(model_rows))
        for rows, shift, colour in ((model_rows, -0.2, BLUE), (other_rows, 0.2, ORANGE)):
            for index, row in enumerate(rows):
                axes.barh(index + shift, row["value"], 0.36, color=colour)
                axes.plot([row["low"], row["high"]], [index + shift] * 2, color="black", linewidth=0.7)
                text = f"{row['value']:.3f} {format_label(row['method'], 22, 1)}"
                axes.annotate(
                    text,
                    (row["high"], index + shift),
                    (3, 0),
                    textcoords="offset points",
                    va="center",
                    fontsize=6,
                    linespacing=0.9,
                )
        axes.set_yticks(
            range(len(model_rows)),
            [f"{row['group'].partition(' (')[0]}\n{row['sources']:,} sources" for row in model_rows],
        )
        axes.invert_yaxis()
        axes.set(xlabel=f"NDCG@{lists.k}", xlim=(0, 1.9 * max(1e-3, *(row["high"] for row in model_rows + other_rows))))
        return figure

    drawn = f", of which {lists.measured:,} were drawn at random" if lists.measured < lists.sources else ""
    caption = (
        f"The model against each group's best baseline, with 95% intervals. The test is {evaluation.test_edges:,} "
        f"{evaluation.description}, which the fit never saw, from {lists.sources:,} sources{drawn}. Lists are those "
        f"that the model would serve{', among those targets alone' if evaluation.split == 'cold' else ''}."
    )
    if evaluation.left_out:
        caption += f" Left out as no hits: {'; '.join(evaluation.left_out)}."
    return Exhibit("lists_verdict", "How good are the lists, and for whom?", caption, lists.by_history, draw)


def show_methods(evaluation: Evaluation) -> Exhibit:
    lists = evaluation.lists
    caption = (
        "Each baseline has the best of a small grid of settings on a validation split, and is filled with popular "
        "targets. Brackets give 95% intervals from resampling sources; those of the model's lead are paired."
    )
    table = format_metric_table(
        lists.overall.filter(pl.col("metric").is_in(["ndcg", "recall", "precision", "mrr"])), ["method"], "ndcg"
    )
    return Exhibit("list_metrics", f"How does each method do at {lists.k} places?", caption, lists.overall, shown=table)


def show_new_and_repeated(evaluation: Evaluation) -> Exhibit | None:
    data = evaluation.lists.overall.filter(pl.col("metric").str.contains("^(recall|precision)_"))
    caption = "The same lists, judged on each kind of hit alone, among the sources that have a hit of that kind."
    table = None if data.is_empty() else format_metric_table(data, ["method"], "recall_new")
    return (
        None
        if table is None
        else Exhibit("lists_repeats", "How does it do on new and on repeated targets?", caption, data, shown=table)
    )


def show_by_history(evaluation: Evaluation) -> Exhibit:
    data = evaluation.lists.by_history.filter(pl.col("group") != ALL)
    cells = data.select("method", "group", text=pl.Series([format_interval(row) for row in data.to_dicts()]))
    caption = f"NDCG@{evaluation.lists.k}, by the number of targets that a source had before the test."
    return Exhibit(
        "lists_by_history", "How much does a history help?", caption, data, shown=cells.pivot("group", index="method")
    )


def show_by_target(evaluation: Evaluation) -> Exhibit:
    data = evaluation.lists.by_target
    table = data.select("method", "listed", group=pl.format("{} ({} hits)", "group", "hits")).pivot(
        "group", index="method"
    )
    caption = "The share of hits that is listed. A new target had no edge; the popular ones hold half of all edges."
    return Exhibit("lists_by_target", "Does it find new and rare targets?", caption, data, shown=table)


def show_diversity(evaluation: Evaluation) -> Exhibit:
    data = evaluation.lists.overall.filter(pl.col("metric").is_in(["coverage", "novelty", "concentration"]))
    caption = (
        "Coverage is the share of targets in some measured list. Novelty is the mean surprise of a listed target, in "
        "bits. Concentration is the Gini coefficient of places: 0 if all targets get as many, and 1 if one has all."
    )
    table = data.pivot("metric", index="method", values="value")
    return Exhibit("lists_variety", "How varied are the lists?", caption, table)


def show_by_length(evaluation: Evaluation) -> Exhibit:
    data = evaluation.lists.by_length

    def draw() -> Figure:
        figure, axes = _plot_methods(evaluation, data, "k", "recall")
        axes.set(xlabel="k", ylabel="Recall@k")
        axes.locator_params(axis="x", integer=True)
        return figure

    caption = "The share of a source's hits in its first k places. The other baselines are grey."
    return Exhibit("lists_by_length", "How does quality grow with the list's length?", caption, data, draw)


def show_by_period(evaluation: Evaluation) -> Exhibit | None:
    data = evaluation.lists.by_period
    if data is None:
        return None

    def draw() -> Figure:
        starts = data["group"].unique(maintain_order=True).to_list()
        days = [start[:10] for start in starts]
        figure, axes = _plot_methods(
            evaluation, data.with_columns(pl.col("group").replace_strict(starts, range(len(starts)))), "group", "listed"
        )
        axes.set_xticks(
            np.arange(len(starts)), days if len(set(days)) == len(days) else starts, rotation=25, ha="right"
        )
        axes.set(xlabel="start of the period", ylabel="share of hits listed")
        return figure

    caption = "The lists are made once, before the test. A line that falls says how soon an update is due."
    return Exhibit("lists_by_period", "How fast do the lists go stale?", caption, data, draw)


def show_examples(evaluation: Evaluation) -> Exhibit | None:
    data = evaluation.lists.examples
    caption = "Sources with a short, a middling and a long history. The last column has up to five of their hits."
    return (
        None
        if data.is_empty()
        else Exhibit("lists_examples", "What do some real lists look like?", caption, data, prose=True)
    )


def _plot_methods(evaluation: Evaluation, data: pl.DataFrame, x: str, y: str) -> tuple[Figure, Any]:
    figure, axes = create_figure(NARROW, 2.5)
    colours = {MODEL: BLUE, _find_best_baseline(evaluation, ALL)["method"]: ORANGE}
    for (method,), rows in data.partition_by("method", as_dict=True).items():
        if method in colours or method in evaluation.lists.compared:
            axes.plot(rows[x], rows[y], color=colours.get(method, "black"), label=format_label(method, 22, 1), zorder=3)
        else:
            axes.plot(rows[x], rows[y], color=GREY, linewidth=0.5, alpha=0.5)
    axes.set_ylim(bottom=0)
    figure.legend(loc="outside upper left", ncols=2)
    return figure, axes


def _find_best_baseline(evaluation: Evaluation, group: str) -> dict[str, Any]:
    rows = evaluation.lists.by_history.filter(pl.col("method").is_in(list(evaluation.lists.settings)), group=group)
    return rows.row(int(rows["value"].to_numpy().argmax()), named=True)


def _describe_lead(row: dict[str, Any]) -> str:
    return (
        "ahead of" if row["lead_low"] > 0 else "not ahead of, but behind," if row["lead_high"] < 0 else "not ahead of"
    )
