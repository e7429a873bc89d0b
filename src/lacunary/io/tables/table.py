"""A table in memory, with typed access to its columns by name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from os import PathLike
from typing import Any, Protocol

import polars as pl

from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.io.tables import cells
from lacunary.io.tables.table_format import AUTO_FORMAT, TableFormat


class ArrowStream(Protocol):
    """A pandas or Arrow table, or any other object with Arrow's C stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class Array(Protocol):
    """A NumPy array, or anything that converts to one."""

    def __array__(self) -> Any: ...


type TableSource = (
    str | PathLike[str] | pl.DataFrame | pl.LazyFrame | ArrowStream | Array | Sequence[Any] | Mapping[str, Any]
)
"""A path, directory or glob; a Polars, pandas or Arrow table; a list of rows or of paths; or columns by name."""

_UNNAMED = re.compile(r"column1|Unnamed: 0(\.\d)?|\.\.\.\d")
_PLAIN_NUMBER = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?(e-[0-9]+)?$"
_COUNTER = re.compile(r"[Ii]ndex|level_0|X(\.\d)?")


@dataclass(frozen=True)
class Table:
    """Rows of a table. Cells from text files are trimmed text, null where empty; other sources keep their types."""

    frame: pl.DataFrame
    origin: str
    """The path or description that identifies the table in messages."""
    has_header: bool = True
    offset: int = 0
    """The number of data rows in earlier batches."""
    table_format: TableFormat = AUTO_FORMAT
    layout: str = ""
    """A description of the detected dialect; empty for a plain CSV and for binary files."""
    categorical_columns: frozenset[str] = frozenset()
    """The columns that pandas or Arrow declares as categorical. Polars reads those of numbers as plain numbers."""

    def find_column(self, name: str) -> str | None:
        """Return the actual name of the column `name`, ignoring case and spacing, or None."""
        if self.frame.get_column(name, default=None) is not None:
            return name
        return next((column for column in self.frame.columns if _normalize_name(column) == _normalize_name(name)), None)

    def get_column(self, name: str) -> pl.Series:
        """Return the column that `find_column` finds. Raise InputError if there is none."""
        actual_name = self.find_column(name)
        if actual_name is None:
            names = ", ".join(self.frame.columns[:20])
            raise InputError(f"{self.origin} has no column {name!r}. Its columns are: {names}.")
        return self.frame[actual_name]

    def print_layout(self) -> None:
        if self.layout:
            print_note(f"{self.origin}: {self.layout}, {'with a' if self.has_header else 'with no'} header.")

    def drop_index_columns(self, min_column_count: int = 1, includes_named: bool = True) -> Table:
        """Drop the leading row-number columns that pandas and R write, while `min_column_count` columns remain."""
        if self.frame.width > min_column_count and self._has_index_column(includes_named):
            return replace(self, frame=self.frame[:, 1:]).drop_index_columns(min_column_count, includes_named)
        return self

    def move_ids_first(self, known: pl.Series, min_column_count: int = 1, name: str = "id") -> Table:
        """Return the table with its id column first. Row numbers are dropped only if the next column looks like ids."""
        if self.frame.width <= min_column_count or not self._has_index_column(includes_named=True):
            return self._move_named_ids_first(known, name)
        rest = replace(self, frame=self.frame[:, 1:]).move_ids_first(known, min_column_count, name)
        first_count, next_count = _count_known(self.frame, known), _count_known(rest.frame, known)
        return (
            rest if next_count >= first_count or rest.frame.columns[0] in map(rest.find_column, ("id", name)) else self
        )

    def parse_ids(self, name: str, *, optional: bool = False) -> pl.Series:
        """Return a column as text ids. An empty cell raises InputError unless `optional`."""
        return cells.parse_ids(self.get_column(name), self.origin, self.offset, optional)

    def parse_numbers(self, name: str) -> pl.Series:
        return cells.parse_numbers(self._get_numeric_column(name), self.origin, self.table_format.decimal)

    def try_parse_numbers(self, name: str) -> pl.Series | None:
        return cells.try_parse_numbers(self._get_numeric_column(name), self.origin, self.table_format.decimal)

    def parse_numbers_and_words(self, name: str) -> tuple[pl.Series, pl.Series]:
        """Return the numbers, and a mask of the cells that hold something other than a number or a missing value."""
        return cells.cast_numbers(self._get_numeric_column(name), self.origin, self.table_format.decimal)

    def parse_plain_numbers(self) -> pl.DataFrame:
        """Return the columns of unambiguous finite numbers as Float64, in one pass however wide the table is."""
        columns = [column for column in self.frame if column.dtype.is_numeric() or column.dtype == pl.String]
        if not columns or self.table_format.decimal == "," or self._has_decimal_commas:
            return pl.DataFrame()
        is_plain = pl.DataFrame(columns).select(pl.all().cast(pl.String).str.contains(_PLAIN_NUMBER).all()).row(0)
        return pl.DataFrame(list(compress(columns, is_plain))).cast(pl.Float64)

    def parse_times(self, name: str) -> pl.Series:
        return cells.parse_times(self.get_column(name), self.origin, self.table_format)

    def parse_optional_times(self, name: str) -> tuple[pl.Series, bool]:
        """Return numbers or Unix seconds, null where a cell is empty; and whether they are dates."""
        return cells.parse_optional_times(self.get_column(name), self.origin, self.table_format)

    def _move_named_ids_first(self, known: pl.Series, name: str) -> Table:
        """Move a later column to the front if it is named like ids and has more `known` ids than the first."""
        id_column = next(filter(None, map(self.find_column, (name, f"{name} id", "id"))), None)
        if id_column is None or any(
            column.dtype.is_nested() for column in (self.frame.to_series(), self.frame[id_column])
        ):
            return self
        moved = self.frame[list(dict.fromkeys([id_column, *self.frame.columns]))]
        if _count_known(moved, known) > _count_known(self.frame, known):
            return replace(self, frame=moved)
        return self

    def _has_index_column(self, includes_named: bool) -> bool:
        """Whether the first column is row numbers.

        `includes_named` also accepts names such as `index`, from `reset_index`.
        """
        first, names = self.frame.to_series(), self.frame.columns
        if _UNNAMED.fullmatch(first.name):
            return self.has_header and "column2" not in names
        return bool(
            includes_named and _COUNTER.fullmatch(first.name) and names[:2] != ["X", "Y"]
        ) and cells.is_row_number_column(first)

    def _get_numeric_column(self, name: str) -> pl.Series:
        """Return the column, after rejecting cells like 1.234 if other columns have decimal commas."""
        column = self.get_column(name)
        if not self.table_format.decimal and column.dtype == pl.String and self._has_decimal_commas:
            cells.reject_ambiguous_points(column, self.origin)
        return column

    @cached_property
    def _has_decimal_commas(self) -> bool:
        texts = self.frame.head(1_000).select(pl.col(pl.String))
        with_commas = texts.select(pl.all().str.contains(",", literal=True).any()).rows()
        return any(map(cells.has_decimal_commas, compress(texts, *with_commas))) if with_commas else False


def _count_known(frame: pl.DataFrame, known: pl.Series) -> int:
    return int(
        cells.convert_duration_to_seconds(frame.to_series()).cast(pl.String).unique().is_in(known.implode()).sum()
    )


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())
