"""`lacunary links`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from lacunary.cli.options import (
    Cluster,
    EdgeTableOptions,
    GraphPath,
    ModelPath,
    OutDirectory,
    OutTable,
    create_command_group,
    expand_option_group,
    print_written,
)
from lacunary.console import format_count
from lacunary.io.option_syntax import use_option_syntax

app = create_command_group("Predict missing links and recommend.")

Relation = Annotated[str | None, Option(metavar="NAME", help="The relation to predict.  [default: the first]")]
Preset = Annotated[
    Literal["standard", "full"] | None,
    Option(help="`full` adds trained graph models, and is much slower.  [default: standard]"),
]
Seed = Annotated[int | None, Option(help="The random seed.  [default: 0]")]
Repeats = Annotated[bool | None, Option("--repeats", help="Predict the next event, including repeats of known pairs.")]
Length = Annotated[int, Option("-k", help="The length of each list.")]
NewOnly = Annotated[bool, Option("--new-only", help="Exclude known pairs, even after `fit --repeats`.")]
ForTargets = Annotated[Path | None, Option("--for", metavar="IDS", help="A file of target ids to query.")]
Only = Annotated[Path | None, Option(metavar="IDS", help="A file of the allowed target ids.")]
Exclude = Annotated[Path | None, Option(metavar="IDS", help="A file of target ids to exclude.")]
Where = Annotated[
    list[str] | None, Option(metavar="COLUMN=VALUE", help="Keep only targets with this value. Repeatable.")
]
Quotas = Annotated[
    list[str] | None, Option(metavar="COLUMN=N", help="Allow at most N targets per value of COLUMN in a list.")
]
SettingsFile = Annotated[Path | None, Option(metavar="TOML", help="A file of additional settings.")]


@app.command()
@expand_option_group
def fit(
    graph: GraphPath,
    output: OutDirectory,
    relation: Relation = None,
    preset: Preset = None,
    repeats: Repeats = None,
    seed: Seed = None,
    settings: SettingsFile = None,
    cluster: Cluster = None,
    *,
    table: EdgeTableOptions,
) -> None:
    """Train a model on a graph."""
    from lacunary import links

    with use_option_syntax("flags"):
        model = links.fit(
            table.read(graph),
            output,
            relation=relation,
            preset=preset,
            seed=seed,
            repeats=repeats,
            settings=settings,
            cluster=cluster,
        )
    print(model.summary)


@app.command()
def predict(
    model: ModelPath,
    pairs: Annotated[Path, Argument(metavar="PAIRS", help="A table of pairs to score.")],
    output: OutTable,
    positive_rate: Annotated[
        str, Option(metavar="auto|FRACTION", help="The fraction of pairs to predict positive.")
    ] = "auto",
    threshold: Annotated[float | None, Option(metavar="P", help="The minimum score of a positive prediction.")] = None,
    submission: Annotated[bool, Option("--submission", help="Write only Index,Predicted.")] = False,
    cluster: Cluster = None,
) -> None:
    """Score given pairs."""
    from lacunary import links
    from lacunary.io.output import check_output_table, write_table

    check_output_table(output, pairs)
    batches = links.predict_batches(model, pairs, positive_rate, threshold, submission, cluster)
    print_written(output, write_table(batches, output))


@app.command()
def recommend(
    model: ModelPath,
    output: OutTable,
    k: Length = 20,
    sources: Annotated[
        Path | None, Option("--for", metavar="IDS", help="A file of source ids to recommend for.")
    ] = None,
    history: Annotated[
        Path | None, Option(metavar="EVENTS", help="A file of fresh events to use without refitting.")
    ] = None,
    only: Only = None,
    exclude: Exclude = None,
    where: Where = None,
    at_most: Quotas = None,
    new_only: NewOnly = False,
    explain: Annotated[bool, Option("--explain", help="Add a reason and each feature family's contribution.")] = False,
    cluster: Cluster = None,
) -> None:
    """Recommend the top-k targets for each source."""
    from lacunary import links
    from lacunary.io.output import check_output_table, write_table

    check_output_table(output, sources, history, only, exclude)
    batches = links.recommend_batches(
        model, k, sources, history, only, exclude, explain, cluster, where=where, at_most=at_most, new_only=new_only
    )
    print_written(output, write_table(batches, output))


@app.command()
def similar(
    model: ModelPath,
    output: OutTable,
    k: Length = 20,
    targets: ForTargets = None,
    only: Only = None,
    exclude: Exclude = None,
    where: Where = None,
    at_most: Quotas = None,
) -> None:
    """List the targets most related to each target."""
    from lacunary import links

    result = links.similar(
        model, k, output=output, targets=targets, only=only, exclude=exclude, where=where, at_most=at_most
    )
    print_written(output, result.height)


@app.command()
def audience(
    model: ModelPath, output: OutTable, k: Length = 20, targets: ForTargets = None, new_only: NewOnly = False
) -> None:
    """List the sources most likely to link to each target."""
    from lacunary import links

    print_written(output, links.audience(model, k, output=output, targets=targets, new_only=new_only).height)


@app.command()
def embed(
    model: ModelPath,
    node_type: Annotated[str, Option("--type", metavar="TYPE", help="The node type.")],
    output: OutTable,
) -> None:
    """Write an embedding for each node."""
    from lacunary import links

    print_written(output, links.embed(model, node_type, output=output).height)


@app.command()
@expand_option_group
def update(
    model: ModelPath,
    graph: GraphPath,
    output: OutDirectory,
    add: Annotated[bool, Option("--add", help="GRAPH contains only new rows, not the full dataset.")] = False,
    batch_id: Annotated[
        str | None, Option(metavar="ID", help="With --add: skip the batch if the model already has this id.")
    ] = None,
    allow_shrink: Annotated[
        bool, Option("--allow-shrink", help="Accept data that is missing more than half of the model's edges.")
    ] = False,
    *,
    table: EdgeTableOptions,
) -> None:
    """Recompute a model's features from new data, without retraining."""
    from lacunary import links

    with use_option_syntax("flags"):
        updated = links.update(
            model, graph, output, add=add, batch_id=batch_id, allow_shrink=allow_shrink, **table.to_keywords()
        )
    print(f"{output} is up to date: {format_count(updated.relation.edge_count, 'edge')}.")


@app.command()
def serve(
    model: ModelPath,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="The bind address. A non-loopback address requires LACUNARY_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65_535, help="The port; 0 selects a free port.")] = 8000,
) -> None:
    """Serve the model over HTTP, with a web page for browsing it."""
    from lacunary import links

    links.serve(model, host, port)


@app.command()
def explain(
    model: ModelPath,
    source: Annotated[str, Argument(metavar="SOURCE")],
    target: Annotated[str, Argument(metavar="TARGET")],
) -> None:
    """Explain the score of one pair."""
    from lacunary import links

    print(links.explain(model, source, target))


@app.command()
@expand_option_group
def evaluate(
    graph: GraphPath,
    output: OutDirectory,
    test: Annotated[Path | None, Option(metavar="FILE", help="Test edges, or pairs with a 0/1 label.")] = None,
    split: Annotated[
        Literal["time", "last", "random", "cold"] | None, Option(help="[default: the first that the data supports]")
    ] = None,
    k: Length = 20,
    repeats: Repeats = None,
    compare: Annotated[list[str] | None, Option(metavar="NAME=LISTS", help="Also evaluate your own lists.")] = None,
    course: Annotated[bool, Option("--course", help="Also run the course's optimistic protocol.")] = False,
    sweep: Annotated[bool, Option("--sweep", help="Also evaluate LightGCN at nine sizes.")] = False,
    relation: Relation = None,
    preset: Preset = None,
    seed: Seed = None,
    settings: SettingsFile = None,
    *,
    table: EdgeTableOptions,
) -> None:
    """Evaluate a model on held-out edges, and write a report."""
    from lacunary import links
    from lacunary.io.output import check_output_directory
    from lacunary.report import links as report
    from lacunary.report.page import KIND

    check_output_directory(output, KIND)
    compared = {name: Path(file) for name, _, file in (entry.partition("=") for entry in compare or ())}
    if any("=" not in entry for entry in compare or ()) or len(compared) < len(compare or ()):
        raise BadParameter("give each file a unique name, as in ours=lists.csv", param_hint="--compare")
    with use_option_syntax("flags"):
        evaluation = links.evaluate(
            table.read(graph),
            test=test,
            split=split,
            k=k,
            repeats=repeats,
            compare=compared,
            course=course,
            sweep=sweep,
            relation=relation,
            preset=preset,
            seed=seed,
            settings=settings,
        )
    page = report.write(evaluation, output)
    print(*report.build_verdict(evaluation), f"Report: {page.resolve()}", sep="\n")


def write_demo_data(directory: Path) -> None:
    from lacunary.graph.shop import simulate_shop
    from lacunary.graph.simulate import simulate

    visible, pairs = simulate().with_test_pairs()
    visible.write(directory)
    pairs.write_csv(directory / "pairs.csv")
    simulate_shop().write(directory / "shop")


def list_demo_commands(directory: Path) -> Iterator[list[object]]:
    import polars as pl

    data, model, lists = directory / "data" / "shop", directory / "model", directory / "next.csv"
    yield ["fit", data, "-o", model, "--repeats"]
    yield ["recommend", model, "-o", lists, "-k", 5, "--explain"]
    first = pl.read_csv(lists).head(5)
    print(
        *(
            f"  {customer}: {name}, {because}"
            for customer, name, because in first["customer", "name", "because"].rows()
        ),
        sep="\n",
    )
    yield ["similar", model, "-o", directory / "similar.csv", "-k", 5]
    yield ["explain", model, *first.row(0)[:2]]
    yield ["evaluate", data, "-o", directory / "report", "--repeats", "-k", 10]
