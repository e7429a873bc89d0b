"""The schema of graph.toml. In Python, `file` may also be a data frame or an array."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from lacunary.io.tables import TableFormat
from lacunary.schema.scales import TimeUnit
from lacunary.settings import Settings

STATED_TYPES = ("number", "category", "text", "time", "id", "ignore")

type MissingValuesOption = str | float | Sequence[str | float] | Mapping[str, str | float | Sequence[str | float]]
type ColumnTypesOption = str | Sequence[str] | Mapping[str, str]


def _to_list(value: object) -> list[str]:
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [str(item).strip() for item in items if item is not None]


def _parse_missing_values(option: object) -> tuple[str, ...]:
    if isinstance(option, Mapping):
        option = [f"{column}={code}" for column, codes in option.items() for code in _to_list(codes)]
    entries = _to_list(option)
    for entry in entries:
        if not entry or entry.startswith("=") or entry.endswith("="):
            raise ValueError(f"expected CODE, COLUMN=CODE or none, such as sbp=-999, but got {entry!r}")
    return tuple(entries)


def _parse_column_types(option: object) -> dict[str, str]:
    entries = [f"{name}={value}" for name, value in option.items()] if isinstance(option, Mapping) else _to_list(option)
    column_types: dict[str, str] = {}
    for entry in entries:
        name, _, column_type = map(str.strip, entry.rpartition("="))
        if not name or column_type not in STATED_TYPES:
            raise ValueError(f"expected COLUMN=TYPE, where TYPE is one of {', '.join(STATED_TYPES)}, but got {entry!r}")
        if column_types.setdefault(name, column_type) != column_type:
            raise ValueError(f"the column {name!r} has two types, {column_types[name]} and {column_type}")
    return column_types


MissingValues = Annotated[tuple[str, ...], BeforeValidator(_parse_missing_values)]
ColumnTypes = Annotated[dict[str, str], BeforeValidator(_parse_column_types)]


class TableSettings(Settings):
    """A table's format options. Options that are not set are detected."""

    header: bool | None = None
    """Whether the first row is a header."""
    separator: Annotated[str, Field(min_length=1)] | None = None
    """The delimiter, such as ";" or "::"; also "tab" or "space"."""
    encoding: str | None = None
    """The encoding of a text file, by Python's name for it, such as "cp1250"."""
    skip_rows: Annotated[int, Field(ge=0)] | None = None
    """The number of lines above the header, or above the data where there is none."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    time_format: str | None = None
    """The strftime format of times, such as "%d/%m/%Y"."""
    missing_values: MissingValues = ()
    """Codes that mean "no value": `[-999, "pulse=255"]` or `{"pulse": 255}`. "none" turns their detection off."""
    column_types: ColumnTypes = Field(default_factory=dict)
    """`{"zip": "category"}` or `["zip=category"]`. The types are number, category, text, time, id and ignore."""

    @property
    def format(self) -> TableFormat:
        return TableFormat(
            self.separator,
            self.encoding,
            self.skip_rows,
            self.decimal,
            self.time_format,
            missing_values=self.missing_values,
            column_types=self.column_types,
        )

    @field_validator("separator")
    @classmethod
    def _resolve_separator(cls, separator: str | None) -> str | None:
        if separator and set(separator) & set('"\r\n'):
            raise ValueError("a quote or a line break cannot be the separator")
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
        except LookupError:
            raise ValueError(f"{encoding!r} is not a known encoding; try utf-8, cp1252 or gb18030") from None
        return encoding


class Edges(TableSettings):
    """One relation's table."""

    file: Any
    """A path, directory or glob, a data frame, a SciPy matrix, a networkx graph or a 2 x E array."""
    source: str | None = None
    """The node type of the first column; by default that column's name."""
    target: str | None = None
    """The node type of the second column; by default that column's name."""
    columns: tuple[str, str] | None = None
    """The two id columns; by default inferred from the node types, the column names and the values."""
    weight: str | None = None
    """A column of weights. A pair whose weights sum to 0 or less is not an edge."""
    time: str | None = None
    """A column of dates or numbers, comparable across all sources."""
    order: str | None = None
    """Instead of `time`, a column that only orders the rows of each source. Rows that tie form a basket."""
    rating: str | None = None
    """A column of explicit ratings, such as stars."""
    liked: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """The lowest rating that counts as positive; by default the lowest above the middle of the scale."""
    time_unit: TimeUnit | None = None
    """The unit of a numeric `time`, which is then read as dates. Without it, the numbers are a clock with no unit."""
    day_first: bool | None = None
    """How to read times like 01/12/2011 if no row is unambiguous. Later data is parsed like the training data."""
    event: str | None = None
    """A column of event types. Each value becomes a relation of that name."""
    directed: bool = True
    """False makes a relation within one node type undirected."""

    @property
    def format(self) -> TableFormat:
        return replace(super().format, day_first=self.day_first)

    @model_validator(mode="after")
    def _validate_clock(self) -> Self:
        if self.time and self.order:
            raise ValueError("set `time` or `order`, not both")
        return self


class Attributes(TableSettings):
    """One node type's features."""

    file: Any
    """A table (the id, then the features) or a matrix, as a path or in memory."""
    ids: Any = None
    """For a matrix, each row's node id: a file with one per line, or a list. By default row i is node "i"."""
    name: str | None = None
    """The column of display names; by default one named name or title."""


class GraphFile(Settings):
    relations: dict[str, Edges] = Field(default_factory=dict)
    features: dict[str, Attributes] = Field(default_factory=dict)
