"""Figures of what the signals contribute."""

from matplotlib.figure import Figure

from lacunary.links.evaluation.evaluate import Evaluation
from lacunary.report.page import Exhibit
from lacunary.report.style import BLUE, GREY, MARKERS, NARROW, ORANGE, WIDE, create_figure

_REFIT = "Each is a small classifier, refitted on the pilot's hidden edges and tested against uniform non-edges."


def show_stages(evaluation: Evaluation) -> Exhibit:
    data = evaluation.ablations.stages.select("family", "features", "f1", "auc")
    names = [data["family"][0], *(f"+ {family}" for family in data["family"][1:])]

    def draw() -> Figure:
        figure, axes = create_figure(NARROW, 0.6 + 0.22 * data.height)
        axes.plot(data["f1"], names, "o-")
        for index, f1 in enumerate(data["f1"]):
            axes.annotate(f"{f1:.4f}", (1.04, index), xycoords=("axes fraction", "data"), va="center")
        axes.invert_yaxis()
        axes.margins(x=0.1)
        axes.set(xlabel="F1")
        axes.locator_params(axis="x", nbins=3)
        axes.grid(axis="y")
        return figure

    caption = (
        f"F1 goes from {data['f1'][0]:.4f} with {names[0]} alone to {data['f1'][-1]:.4f} with all families. {_REFIT}"
    )
    return Exhibit("03_stages", "How does F1 grow as signal families are added?", caption, data, draw)


def show_pipeline(evaluation: Evaluation) -> Exhibit:
    data, model = evaluation.ablations.stages.select("family", "features"), evaluation.model
    total = data["features"].sum()

    def draw() -> Figure:
        figure, axes = create_figure(WIDE, max(2.0, 0.3 + 0.26 * data.height))
        axes.set(xlim=(0, 1), ylim=(1, 0))
        axes.axis("off")

        def draw_box(x: float, y: float, text: str, colour: str = GREY) -> None:
            frame = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": colour}
            axes.text(x, y, text, ha="center", va="center", bbox=frame)

        def draw_line(start: tuple[float, float], end: tuple[float, float]) -> None:
            axes.plot(*zip(start, end, strict=True), color="#BBBBBB", linewidth=0.8, zorder=0)

        draw_box(0.08, 0.5, f"graph\n{model.relation.edge_count:,}\nvisible edges")
        for index, (family, size) in enumerate(data.iter_rows()):
            y = (index + 0.5) / data.height
            draw_box(0.32, y, f"{family}: {size}", BLUE)
            for start, end in (((0.08, 0.5), (0.21, y)), ((0.21, y), (0.43, y)), ((0.43, y), (0.55, 0.5))):
                draw_line(start, end)
        draw_box(0.55, 0.5, f"{total}\nfeatures")
        trees = sum(text.count("\nTree=") for text in model.engine.classifier.boosters)
        ends = {
            0.25: (f"classifier\n{trees} trees", "probability\nand cutoff"),
            0.75: (f"ranker of\n{model.settings.candidates} candidates", "top-k\nlist"),
        }
        for y, (step, output) in ends.items():
            draw_line((0.55, 0.5), (0.73, y))
            draw_line((0.73, y), (0.92, y))
            draw_box(0.73, y, step, ORANGE)
            draw_box(0.92, y, output)
        return figure

    caption = (
        f"Of {total} features in {data.height} families, it kept {len(model.engine.classifier.features)} for pairs "
        f"and {len(model.engine.ranker.features)} for lists. Lists use: {model.summary.ranker}."
    )
    return Exhibit("04_pipeline", "How is a score made?", caption, data, draw)


def show_high_order(evaluation: Evaluation) -> Exhibit | None:
    question, data = "Does high-order propagation help?", evaluation.ablations.high_order
    if data is None:
        return None

    def draw() -> Figure:
        figure, panels = create_figure(WIDE, 1.8, 1, 2)
        for axes, metric in zip(panels, ("f1", "auc"), strict=True):
            axes.plot(data["variant"], data[metric], "o", markersize=5)
            for index, value in enumerate(data[metric]):
                axes.annotate(f"{value:.4f}", (index, value), (0, 5), textcoords="offset points", ha="center")
            # A least range, so that a difference in the last digit does not fill the panel.
            values = data[metric].to_numpy()
            margin = max(0.3 * (values.max() - values.min()), 0.001)
            axes.margins(x=0.3)
            axes.set(ylabel=metric.upper(), ylim=(values.min() - margin, values.max() + margin))
        return figure

    values = ", ".join(f"{f1:.4f} with {variant}" for variant, f1 in data.select("variant", "f1").iter_rows())
    return Exhibit("05_high_order", question, f"F1 by kind of high-order path: {values}. {_REFIT}", data, draw)


def show_sweep(evaluation: Evaluation) -> Exhibit | None:
    question, data = "Which size of LightGCN works best?", evaluation.tables.get("sweep")
    if data is None:
        return None

    def draw() -> Figure:
        figure, axes = create_figure()
        for ((layers,), rows), marker in zip(data.partition_by("layers", as_dict=True).items(), MARKERS, strict=False):
            axes.plot(rows["dimensions"].cast(str), rows["f1"], marker=marker, label=str(layers))
        axes.set(xlabel="dimensions", ylabel="best F1 of LightGCN alone")
        figure.legend(title="layers", loc="outside right upper")
        return figure

    best = data.sort("f1").row(-1, named=True)
    caption = (
        f"The highest F1 is {best['f1']:.4f}, with {best['layers']} layer(s) and {best['dimensions']} dimensions. "
        "Each is at its best threshold on the test pairs; the model takes no setting from this."
    )
    return Exhibit("08_lightgcn", question, caption, data, draw)


def show_walk_blocks(evaluation: Evaluation) -> Exhibit | None:
    question, data = "Do more walk blocks help?", evaluation.ablations.walk_blocks
    if data is None:
        return None

    def draw() -> Figure:
        figure, axes = create_figure()
        axes.plot(data["blocks"], data["f1"], "o-")
        axes.set(xlabel="walk blocks", ylabel="F1", xticks=data["blocks"])
        axes.margins(y=0.3)
        return figure

    caption = f"F1 is {data['f1'][0]:.4f} with no block and {data['f1'][-1]:.4f} with all {data.height - 1}. {_REFIT}"
    return Exhibit("09_walk_blocks", question, caption, data, draw)


def show_waterfall(evaluation: Evaluation) -> Exhibit:
    data = evaluation.ablations.stages.select("family", "f1", "gain", "lost_without")
    later = data[1:]

    def draw() -> Figure:
        figure, (steps, alone) = create_figure(WIDE, 0.8 + 0.22 * data.height, 1, 2, sharey=True, width_ratios=[2, 1])
        steps.plot(data["f1"][0], data["family"][0], "|", color=GREY, markersize=12, markeredgewidth=2)
        colours = [BLUE if gain >= 0 else ORANGE for gain in later["gain"]]
        steps.barh(later["family"], later["gain"], left=later["f1"] - later["gain"], color=colours, height=0.6)
        alone.barh(data["family"], data["lost_without"], color=GREY, height=0.6)
        for axes, texts in (
            (steps, [f"{data['f1'][0]:.4f}", *(f"{gain:+z.4f}" for gain in later["gain"])]),
            (alone, [f"{lost:+z.4f}" for lost in data["lost_without"]]),
        ):
            axes.use_sticky_edges = False
            axes.locator_params(axis="x", nbins=3)
            for index, text in enumerate(texts):
                axes.annotate(text, (1.01, index), xycoords=("axes fraction", "data"), va="center")
        steps.set(xlabel="F1, adding families from the top down")
        alone.set(xlabel="F1 lost without this one")
        steps.invert_yaxis()
        return figure

    largest_gain, largest_loss = later.sort("gain").row(-1, named=True), data.sort("lost_without").row(-1, named=True)
    caption = (
        f"The largest step is {largest_gain['family']} ({largest_gain['gain']:+z.4f}). "
        "Families overlap, so the order matters; the "
        f"one whose removal costs most is {largest_loss['family']} ({largest_loss['lost_without']:.4f}). {_REFIT}"
    )
    return Exhibit("10_waterfall", "What does each feature group contribute?", caption, data, draw)
