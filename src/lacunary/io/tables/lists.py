"""Checks on tables that should be plain lists of ids or pairs."""

from collections.abc import Collection

import polars as pl

from lacunary.errors import InputError
from lacunary.io.tables import cells
from lacunary.io.tables.table import Table


def reject_flag_column(table: Table, id_columns: Collection[str]) -> None:
    """Raise InputError if a list has an extra 0/1 column, since its rows marked 0 are probably not meant to count."""
    if (flags := find_flag_column(table, id_columns)) is not None:
        raise InputError(
            f"{table.origin}: column {flags.name!r} holds only 0 and 1, but every row of this list would be used. "
            "Filter the rows, and remove that column."
        )


def find_flag_column(table: Table, used: Collection[str]) -> pl.Series | None:
    """Return the first column outside `used` that is Boolean and has a false value, or None."""
    for column in table.frame:
        if column.name not in used and (flags := cells.try_parse_flags(column)) is not None and (flags == 0).any():
            return column
    return None
