"""`lacunary attrs`."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from lacunary.cli.options import (
    ColumnTypes,
    Decimal,
    EdgeTableOptions,
    Encoding,
    GraphPath,
    Header,
    MissingValues,
    OutDirectory,
    OutTable,
    Separator,
    SkipRows,
    TimeFormat,
    create_command_group,
    expand_option_group,
    print_written,
)
from lacunary.io.option_syntax import use_option_syntax

app = create_command_group("Impute missing attributes in a graph or a table, and classify and embed nodes.")

NodeType = Annotated[str, Option("--type", metavar="TYPE", help="The node type.")]
Method = Annotated[str | None, Option(metavar="NAME", help="auto, hgnn-ac or hgnn-ac-edges.  [default: auto]")]
Seed = Annotated[int | None, Option(min=0, max=2**31 - 1, help="The random seed.  [default: 0]")]
Labels = Annotated[Path | None, Option(metavar="FILE", help="A table with the columns id and `label`.")]
Column = Annotated[str | None, Option(metavar="NAME", help="The column of the node table that holds the labels.")]
MinusOne = Annotated[Literal["unlabelled", "class"] | None, Option(help="What a label of -1 means.")]
KeepCopies = Annotated[bool, Option("--keep-copies", help="Keep columns that leak the labels as inputs.")]
Save = Annotated[Path | None, Option("--save", metavar="MODEL", help="Save the fitted model to this directory.")]
Model = Annotated[Path | None, Option("--model", metavar="MODEL", help="Apply a saved model without refitting.")]


@app.command()
def complete(
    data: Annotated[
        Path, Argument(metavar="GRAPH|TABLE", help="A directory with graph.toml, or a single table to impute.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", help="The directory to write; for a table, a .csv or .parquet file.")
    ],
    method: Annotated[
        str | None,
        Option(
            metavar="NAME", help="auto (the default), mean, neighbours, propagate, kriging, hgnn-ac, hgnn-ac-edges."
        ),
    ] = None,
    save: Save = None,
    model: Model = None,
    seed: Seed = None,
    header: Header = None,
    separator: Separator = None,
    encoding: Encoding = None,
    skip_rows: SkipRows = None,
    decimal: Decimal = None,
    time_format: TimeFormat = None,
    missing_values: MissingValues = None,
    column_types: ColumnTypes = None,
) -> None:
    """Write the graph or the table with its missing values imputed."""
    from lacunary import attrs

    table = EdgeTableOptions(
        header=header,
        separator=separator,
        encoding=encoding,
        skip_rows=skip_rows,
        decimal=decimal,
        time_format=time_format,
        missing_values=missing_values,
        column_types=column_types,
    )
    with use_option_syntax("flags"):
        completion = attrs.complete(
            data, output, method=method, seed=seed, save=save, model=model, **table.to_keywords()
        )
    print(*completion.summary, sep="\n")


@app.command()
@expand_option_group
def classify(
    graph: GraphPath,
    output: OutTable,
    node_type: Annotated[str | None, Option("--type", metavar="TYPE", help="The node type to classify.")] = None,
    labels: Labels = None,
    column: Column = None,
    method: Method = None,
    save: Save = None,
    model: Model = None,
    minus_one: MinusOne = None,
    keep_copies: KeepCopies = False,
    seed: Seed = None,
    *,
    table: EdgeTableOptions,
) -> None:
    """Classify every node of a type, given labels for some of them."""
    from lacunary import attrs

    classifier = None if model is None else attrs.Classifier.load(model)
    with use_option_syntax("flags"), nullcontext() if classifier is None else classifier.schema.use_for_reading():
        result = attrs.classify(
            table.read(graph),
            node_type,
            labels,
            output,
            column=column,
            method=method,
            seed=seed,
            minus_one=minus_one,
            keep_copies=keep_copies or None,
            save=save,
            model=classifier,
        )
    print_written(output, result.height)


@app.command()
@expand_option_group
def explain(
    graph: GraphPath,
    model: Annotated[Path, Option("--model", metavar="MODEL", help="The directory that `classify --save` wrote.")],
    node: Annotated[
        str | None, Option(metavar="ID", help="List this node's most influential neighbours instead.")
    ] = None,
    *,
    table: EdgeTableOptions,
) -> None:
    """Print the importance of each column and relation to a classifier, as CSV."""
    from lacunary import attrs
    from lacunary.io.output import escape_formulas

    classifier = attrs.Classifier.load(model)
    with classifier.schema.use_for_reading():
        loaded = table.read(graph)
    explanation = classifier.importance(loaded) if node is None else classifier.neighbours(loaded, node)
    print(escape_formulas(explanation).write_csv(float_precision=3), end="")


@app.command()
@expand_option_group
def embed(
    graph: GraphPath,
    node_type: NodeType,
    output: OutTable,
    method: Method = None,
    dimensions: Annotated[int, Option(metavar="N", help="The embedding dimension.")] = 128,
    seed: Seed = None,
    *,
    table: EdgeTableOptions,
) -> None:
    """Write an embedding for every node of a type."""
    from lacunary import attrs

    vectors = attrs.embed(table.read(graph), node_type, output, method=method, dimensions=dimensions, seed=seed)
    print_written(output, vectors.height)


@app.command()
@expand_option_group
def evaluate(
    graph: GraphPath,
    output: OutDirectory,
    node_type: Annotated[
        str | None, Option("--type", metavar="TYPE", help="[default: the type with most known rows]")
    ] = None,
    labels: Labels = None,
    column: Column = None,
    test: Annotated[Path | None, Option(metavar="FILE", help="Test labels.  [default: a random 20%]")] = None,
    methods: Annotated[
        str | None, Option(metavar="A,B", help="The methods to compare, or `all`.  [default: all non-neural methods]")
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="The number of repetitions of each experiment.")] = 5,
    svm: Annotated[bool, Option("--svm", help="Also run the HGNN-AC paper's SVM protocol.")] = False,
    minus_one: MinusOne = None,
    keep_copies: KeepCopies = False,
    seed: Seed = None,
    *,
    table: EdgeTableOptions,
) -> None:
    """Score imputation and classification on held-out data, and write a report."""
    from lacunary import attrs
    from lacunary.io.output import check_output_directory
    from lacunary.report import attrs as report
    from lacunary.report.page import KIND

    check_output_directory(output, KIND)
    loaded = table.read(graph)
    with use_option_syntax("flags"):
        evaluation = attrs.evaluate(
            loaded,
            node_type,
            labels,
            column=column,
            test=test,
            methods=methods,
            seeds=seeds,
            svm=svm,
            seed=seed,
            minus_one=minus_one,
            keep_copies=keep_copies,
        )
    page = report.write(evaluation, output)
    print(*report.build_verdict(evaluation), f"Report: {page.resolve()}", sep="\n")


def write_demo_data(directory: Path) -> None:
    from lacunary.attrs.simulate import write_demo_graph

    write_demo_graph(directory)


def list_demo_commands(directory: Path) -> Iterator[list[object]]:
    data = directory / "data"
    labelled = ["--type", "paper", "--labels", data / "labels.csv"]
    yield ["complete", data, "-o", directory / "completed"]
    yield ["classify", data, *labelled, "-o", directory / "classes.csv"]
    yield ["embed", data, "--type", "author", "-o", directory / "authors.parquet"]
    yield ["evaluate", data, *labelled, "--test", data / "test_labels.csv", "--seeds", 1, "-o", directory / "report"]
