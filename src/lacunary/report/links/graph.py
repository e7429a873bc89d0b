"""Figures of the graph itself."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from lacunary.console import format_count
from lacunary.links.evaluation.evaluate import Evaluation
from lacunary.report.page import Exhibit
from lacunary.report.style import BLUE, GREY, NARROW, WIDE, create_figure, format_label


def show_schema(evaluation: Evaluation) -> Exhibit:
    data, predicted = evaluation.tables["schema"], evaluation.model.relation

    def draw() -> Figure:
        """One arrow a row, which stays readable with any number of relations."""
        figure, axes = create_figure(WIDE, 0.2 + 0.66 * data.height)
        axes.set(xlim=(0, 1), ylim=(data.height - 0.5, -0.5))
        axes.axis("off")
        for index, row in enumerate(data.iter_rows(named=True)):
            colour = BLUE if row["relation"] == predicted.name else GREY
            for x, end in ((0.14, "source"), (0.86, "target")):
                box = {"boxstyle": "round,pad=0.5", "facecolor": "#F4F4F4", "edgecolor": colour}
                axes.text(
                    x,
                    index,
                    f"{format_label(row[end], 22)}\n{row[end + 's']:,} nodes",
                    ha="center",
                    va="center",
                    bbox=box,
                )
            arrow = {"arrowstyle": "-|>" if row["directed"] else "<|-|>", "color": colour, "linewidth": 1.2}
            axes.annotate("", (0.72, index), (0.28, index), arrowprops=arrow)
            axes.text(
                0.5,
                index - 0.05,
                format_label(row["relation"], 40),
                ha="center",
                va="bottom",
                color=colour,
                weight="bold",
            )
            edges = f"{row['edges']:,} edges" + (", predicted" if row["relation"] == predicted.name else "")
            axes.text(0.5, index + 0.08, edges, ha="center", va="top")
        return figure

    caption = (
        f"The graph has {data['edges'].sum():,} edges in {format_count(data.height, 'relation')}, after repeats "
        "are merged. "
        f"The model predicts {predicted.name}, from {predicted.source} to {predicted.target}."
    )
    return Exhibit("01_schema", "What is in the graph?", caption, data, draw)


def show_degrees(evaluation: Evaluation) -> Exhibit:
    data, relation = evaluation.tables["degrees"], evaluation.model.relation
    types = {"source": relation.source, "target": relation.target, "node": relation.source}
    tails = {end: rows for (end,), rows in data.partition_by("end", as_dict=True).items()}
    singles = {end: rows.filter(degree=1)["share"].sum() for end, rows in tails.items()}

    def draw() -> Figure:
        figure, axes = create_figure(NARROW, 2.7)
        for (end, rows), style in zip(tails.items(), ("-", "--"), strict=False):
            name = f"{end}: {format_label(types[end], 18, 1)} ({singles[end]:.0%} of degree 1)"
            axes.loglog(
                rows["degree"], rows["at_least"], style, drawstyle="steps-pre", label=name, marker="o", markevery=[0]
            )
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda value, _: f"{value:,.9f}".rstrip("0").rstrip("."))
            axis.set_minor_formatter(NullFormatter())
        axes.set_xlim(0.8, max(12, 1.2 * data["degree"].to_numpy().max()))
        axes.set(xlabel="degree", ylabel="share with at least this degree")
        figure.legend(loc="outside upper left")
        return figure

    facts = [
        f"{singles[end]:.0%} of {end}s have one edge, and the largest has {rows['degree'][-1]:,}"
        for end, rows in tails.items()
    ]
    caption = f"Among nodes with an edge in {relation.name}: {'; '.join(facts)}."
    return Exhibit("02_degrees", "How unequal are the degrees?", caption, data, draw)
