"""Arguments and options that the tools share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import typer
from typer import Argument, Option

from lacunary.io.option_syntax import use_option_syntax

if TYPE_CHECKING:
    from lacunary.graph import Graph, TableOptions

GraphPath = Annotated[Path, Argument(metavar="GRAPH", help="A directory with graph.toml, or a single edge table.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="The directory that `fit` wrote.")]
OutDirectory = Annotated[Path, Option("--output", "-o", help="The directory to write.")]
OutTable = Annotated[Path, Option("--output", "-o", help="The .csv or .parquet file to write.")]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="The random seed.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler's address, or `local`.")]

Columns = Annotated[str | None, Option(metavar="A,B", help="Single table: the two id columns.")]
Weight = Annotated[
    str | None, Option(metavar="COLUMN", help="Single table: edge weights; a sum of 0 or less is not an edge.")
]
Time = Annotated[str | None, Option(metavar="COLUMN", help="Single table: the timestamp column.")]
TimeUnit = Annotated[
    Literal["s", "ms", "us", "ns", "excel", "year"] | None, Option(help="Single table: the unit of numeric timestamps.")
]
Order = Annotated[str | None, Option(metavar="COLUMN", help="Single table: the order of each source's rows.")]
Rating = Annotated[str | None, Option(metavar="COLUMN", help="Single table: the rating column.")]
Liked = Annotated[float | None, Option(metavar="X", help="The minimum positive rating.")]
Event = Annotated[str | None, Option(metavar="COLUMN", help="Single table: event types; each becomes a relation.")]
SameType = Annotated[
    bool | None,
    Option("--same-type/--two-types", help="Single table: whether both id columns have the same node type."),
]
Undirected = Annotated[bool, Option("--undirected", help="Single table: one node type with undirected edges.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Single table: whether the first row is a header.")]
Separator = Annotated[
    str | None, Option(metavar="MARK", help="Single table: the delimiter character, or `tab` or `space`.")
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Single table: the encoding, such as cp1250.")]
SkipRows = Annotated[int | None, Option(metavar="N", help="Single table: the number of lines above the header.")]
Decimal = Annotated[str | None, Option(metavar="MARK", help="Single table: the decimal mark, a point or a comma.")]
TimeFormat = Annotated[str | None, Option(metavar="FORMAT", help="Single table: the time format, such as %d/%m/%Y.")]
MissingValues = Annotated[
    list[str] | None,
    Option(metavar="[COLUMN=]CODE", help="A code that means no value; `none` turns detection off. Repeatable."),
]
ColumnTypes = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=TYPE", help="One of number, category, text, time, id, ignore. Repeatable."),
]


@dataclass(frozen=True)
class EdgeTableOptions:
    """How to read a GRAPH that is one table of edges."""

    columns: Columns = None
    weight: Weight = None
    time: Time = None
    order: Order = None
    rating: Rating = None
    liked: Liked = None
    event: Event = None
    same_type: SameType = None
    undirected: Undirected = False
    header: Header = None
    separator: Separator = None
    encoding: Encoding = None
    skip_rows: SkipRows = None
    decimal: Decimal = None
    time_format: TimeFormat = None
    time_unit: TimeUnit = None
    missing_values: MissingValues = None
    column_types: ColumnTypes = None

    def to_keywords(self) -> TableOptions:
        """Return the options that were given, as `read_graph` takes them."""
        stated = {name: value for name, value in vars(self).items() if value is not None}
        if stated.pop("undirected"):
            stated["directed"] = False
        if self.columns is not None:
            stated["columns"] = [name.strip() for name in self.columns.split(",")]
            if len(stated["columns"]) != 2:
                raise typer.BadParameter(
                    "expected two comma-separated names, such as user,item", param_hint="--columns"
                )
        return cast("TableOptions", stated)

    def read(self, path: Path) -> Graph:
        from lacunary.graph import read_graph

        with use_option_syntax("flags"):
            return read_graph(path, **self.to_keywords())


def expand_option_group(command: Callable[..., None]) -> Callable[..., None]:
    """Expose the command's last parameter, a dataclass, to Typer as one option per field."""
    *parameters, group = signature(command).parameters.values()
    fields = signature(group.annotation).parameters

    @wraps(command)
    def run(**values: Any) -> None:
        options = group.annotation(**{name: values.pop(name) for name in fields})
        command(**values, **{group.name: options})

    run.__signature__ = Signature([*parameters, *fields.values()])  # type: ignore[attr-defined]
    return run


def create_command_group(summary: str) -> typer.Typer:
    """Return a group of commands. It uses plain help, since importing Rich takes longer than the rest of `--help`."""
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def print_written(output: Path, row_count: int) -> None:
    from lacunary.console import format_count

    print(f"Wrote {output}: {format_count(row_count, 'row')}.")
