"""The column types and missing-value codes that the user states, or that the table's container declares."""

from dataclasses import replace

import polars as pl

from lacunary.io.tables import Table, TableFormat

_HEADER_TYPES = {"token": "category", "token_seq": "tags", "float": "number", "float_seq": "vector"}


def split_typed_header(name: str) -> tuple[str, str | None]:
    """Split a RecBole header: `year:token` gives ("year", "category"). Any other gives (name, None)."""
    stem, _, suffix = name.rpartition(":")
    return (stem, _HEADER_TYPES[suffix]) if stem and suffix in _HEADER_TYPES else (name, None)


def get_declared_type(table: Table, name: str) -> str | None:
    """Return the type that a categorical dtype or a `name:type` header declares, or None."""
    if name in table.categorical_columns or table.frame[name].dtype in (pl.Categorical, pl.Enum):
        return "category"
    return split_typed_header(name)[1]


def resolve_stated_types(table: Table) -> dict[str, str]:
    """Return the option `column_types` by actual column name. Raise InputError for an unknown column."""
    return {_resolve_name(table, name): value for name, value in table.table_format.column_types.items()}


def resolve_stated_codes(table: Table) -> dict[str | None, list[str]]:
    """Return the option `missing_values` by actual column name. The key None holds the codes of all columns."""
    codes: dict[str | None, list[str]] = {}
    for entry in table.table_format.missing_values:
        name, _, code = map(str.strip, entry.rpartition("="))
        codes.setdefault(_resolve_name(table, name) if name else None, []).append(code)
    return codes


def list_stated_columns(table_format: TableFormat) -> list[str]:
    """Return the column names that the options `column_types` and `missing_values` mention."""
    return [*table_format.column_types, *filter(None, map(_get_code_column, table_format.missing_values))]


def restrict_options(table_format: TableFormat, table: Table) -> TableFormat:
    """Return `table_format` without the types and codes of the columns that `table` lacks."""
    absent = {name for name in list_stated_columns(table_format) if _find_name(table, name) is None}
    return replace(
        table_format,
        missing_values=tuple(entry for entry in table_format.missing_values if _get_code_column(entry) not in absent),
        column_types={name: value for name, value in table_format.column_types.items() if name not in absent},
    )


def _get_code_column(entry: str) -> str:
    return entry.rpartition("=")[0].strip()


def _find_name(table: Table, name: str) -> str | None:
    typed_names = (column for column in table.frame.columns if split_typed_header(column)[0] == name)
    return table.find_column(name) or next(typed_names, None)


def _resolve_name(table: Table, name: str) -> str:
    return _find_name(table, name) or table.get_column(name).name
