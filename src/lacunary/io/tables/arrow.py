"""Conversion of Arrow and pandas tables to Polars: the pandas index, and the types that Polars lacks."""

import re
from typing import Any

import polars as pl

from lacunary.io.tables.cells import strip_decimal_zeros

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def convert_arrow_table(table: Any, row_offset: int = 0, total_row_count: int | None = None) -> pl.DataFrame:
    """Convert a pyarrow Table or RecordBatch. A named pandas index comes first, and an unnamed one is dropped.

    pandas stores an index as the last columns, or a RangeIndex as its bounds. To restore the latter, a batch needs
    its `row_offset` in a table of `total_row_count` rows.
    """
    levels = (table.schema.pandas_metadata or {}).get("index_columns", [])
    names = table.schema.names
    if len(set(names)) < len(names):
        raise ValueError(f"the column name {next(name for name in names if names.count(name) > 1)!r} is duplicated")
    index_names = [level for level in levels if level in names]
    ordered_names = [name for name in dict.fromkeys([*index_names, *names]) if not _UNNAMED_INDEX.fullmatch(name)]
    frame = pl.DataFrame([_convert_column(name, table.column(name)) for name in ordered_names])
    for level in levels:
        if not isinstance(level, dict) or level["name"] is None:
            continue
        name, labels = str(level["name"]), range(level["start"], level["stop"], level["step"])
        if name in names or _UNNAMED_INDEX.fullmatch(name):
            continue
        if len(labels) == (table.num_rows if total_row_count is None else total_row_count):
            labels = labels[row_offset : row_offset + table.num_rows]
            frame.insert_column(0, pl.int_range(labels.start, labels.stop, labels.step, eager=True).alias(name))
        elif table.num_rows:
            raise ValueError(
                f"the pandas RangeIndex {name!r} has {len(labels):,} labels, which is not the row count; "
                "call reset_index() before partitioning or slicing"
            )
    return frame


def convert_pandas_frame(frame: Any) -> pl.DataFrame:
    """Convert the columns of a pandas DataFrame, without its index."""
    import pyarrow as pa

    arrays = []
    for _, column in frame.items():
        try:
            array = pa.array(column, from_pandas=True)
        except OverflowError:  # Python integers of over 64 bits
            array = pa.array(column.astype("string"))
        arrays.append(array.cast(pa.string()) if pa.types.is_null(array.type) else array)
    return convert_arrow_table(pa.table(arrays, names=[str(name) for name in frame.columns]))


def list_categorical_columns(source: Any) -> frozenset[str]:
    """Return the categorical columns of a pandas frame, or of a pyarrow table, file reader or schema."""
    if hasattr(type(source), "iloc") and hasattr(source, "columns"):
        return frozenset(str(name) for name, dtype in source.dtypes.items() if dtype.name == "category")
    if not type(source).__module__.startswith("pyarrow"):
        return frozenset()
    import pyarrow as pa

    schema = getattr(source, "schema", source)
    if not isinstance(schema, pa.Schema):
        return frozenset()
    pandas_columns = (schema.pandas_metadata or {}).get("columns", [])
    names = {str(column.get("name")) for column in pandas_columns if column.get("pandas_type") == "categorical"}
    return frozenset(names | {field.name for field in schema if pa.types.is_dictionary(field.type)})


def _convert_column(name: str, array: Any) -> pl.Series:
    import pyarrow as pa

    if pa.types.is_interval(array.type):
        return pl.Series(name, [None if value is None else str(value) for value in array.to_pylist()], pl.String)
    supported_type = _select_supported_type(array.type)
    if supported_type == array.type:
        return pl.DataFrame(pa.table([array], names=["values"])).to_series().alias(name)
    if not pa.types.is_decimal(array.type):
        return pl.Series(name, array.cast(supported_type))
    if array.type.scale < 0:
        array = array.cast(pa.decimal256(76, 0))
    return strip_decimal_zeros(pl.Series(name, array.cast(supported_type)).str.replace(r"^0E-\d+$", "0"))


def _select_supported_type(data_type: Any) -> Any:
    """Map decimals that Polars lacks to strings, and time zones that it lacks to UTC, also inside nested types."""
    import pyarrow as pa

    def convert_field(field: Any) -> Any:
        return field.with_type(_select_supported_type(field.type))

    if pa.types.is_decimal256(data_type) or (pa.types.is_decimal(data_type) and data_type.scale < 0):
        return pa.large_string()
    if pa.types.is_timestamp(data_type) and data_type.tz:
        try:
            pl.Series(pa.array([], data_type))
        except pl.exceptions.ComputeError:
            return pa.timestamp(data_type.unit, "UTC")
    if pa.types.is_struct(data_type):
        return pa.struct(map(convert_field, data_type))
    if pa.types.is_map(data_type):
        return pa.map_(convert_field(data_type.key_field), convert_field(data_type.item_field), data_type.keys_sorted)
    if pa.types.is_dictionary(data_type) and (values := _select_supported_type(data_type.value_type)) != (
        data_type.value_type
    ):
        return values
    if hasattr(data_type, "value_field") and (field := convert_field(data_type.value_field)) != data_type.value_field:
        return pa.large_list(field)
    return data_type
