"""Represents a single table as a graph with one node type and no relations."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import polars as pl

from lacunary.errors import InputError
from lacunary.graph import Graph, GraphSource, TableFeatures, TableOptions, read_graph
from lacunary.graph.attributes import parse_features
from lacunary.graph.course import describe_course_directory
from lacunary.graph.write import cast_whole_numbers
from lacunary.io.option_syntax import format_options, use_option_syntax
from lacunary.io.tables import Table, list_table_files, read_table
from lacunary.schema.spec import TableSettings
from lacunary.schema.summary import UNUSED, TableSchema

TABLE_NODE_TYPE = "table"


@dataclass(frozen=True)
class InputTable:
    """The original table, kept to restore its dtypes and spellings in the output."""

    table: Table

    def merge_imputed(self, features: TableFeatures, filled: np.ndarray) -> pl.DataFrame:
        """Return the table with the cells marked in `filled` taken from `features`, in each column's original dtype."""
        is_missing = dict(zip(features.frame.columns, filled.T, strict=True))
        return pl.DataFrame(
            [
                self._merge_column(original, features.frame[original.name], pl.Series(is_missing[original.name]))
                if original.name in is_missing
                else original
                for original in self.table.frame
            ]
        )

    def _merge_column(self, original: pl.Series, values: pl.Series, is_missing: pl.Series) -> pl.Series:
        if values.dtype.is_float() and not original.dtype.is_numeric():
            return cast_whole_numbers(values)
        if not is_missing.any():
            return original
        if values.dtype.is_float():
            return values.cast(original.dtype).zip_with(is_missing, original)
        # An imputed category equals some known cell, unless it comes from a saved model's training data.
        first_rows = (values.set(is_missing, None).is_first_distinct() & ~is_missing).arg_true()
        source_rows = values.replace_strict(values[first_rows], first_rows, default=None, return_dtype=pl.UInt32)
        source_rows = source_rows.zip_with(is_missing, pl.int_range(len(original), dtype=pl.UInt32, eager=True))
        if not source_rows.has_nulls():
            return original.gather(source_rows)
        parsed = _parse_as_dtype(values, original.dtype)
        return values if parsed.has_nulls() else parsed.zip_with(source_rows.is_null(), original.gather(source_rows))


def is_single_table(source: object) -> bool:
    """Return whether `source` is a table rather than a graph."""
    if not isinstance(source, str | PathLike):
        return not isinstance(source, Graph)
    path = Path(source)
    return not (path.suffix.lower() == ".toml" or (path / "graph.toml").exists() or describe_course_directory(path))


def read_graph_or_table(source: GraphSource, **options: Unpack[TableOptions]) -> tuple[Graph, InputTable | None]:
    """Return the graph, and the original table if `source` is one. A table is read as attributes, never as edges."""
    if not is_single_table(source):
        return read_graph(source, **options), None
    set_options: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    with use_option_syntax("keywords"):
        if edge_options := {
            name: value for name, value in set_options.items() if name not in TableSettings.model_fields
        }:
            raise InputError(
                f"{format_options(**edge_options)} applies only to an edge table, not to a table to impute. Omit it."
            )
        settings = TableSettings.parse(set_options, "The table's options")
        rows: Any = source
        table = read_table(
            rows,
            min_column_count=1,
            header=settings.header,
            table_format=replace(settings.format, keeps_empty_rows=True),
        )
        if table.frame.is_empty():
            raise InputError(f"{table.origin} has a header and no rows. Check the export.")
        table.print_layout()
        features = parse_features(table, table.frame.columns, TABLE_NODE_TYPE)
    graph = build_table_graph(features)
    schema = TableSchema(table.origin, {name: features.kinds.get(name, UNUSED) for name in table.frame.columns})
    return replace(graph, files=tuple(list_table_files(source)), schemas=(schema,)), InputTable(table)


def build_table_graph(features: TableFeatures) -> Graph:
    """Return a graph with one node per row of `features`."""
    return Graph(
        {TABLE_NODE_TYPE: pl.int_range(features.frame.height, eager=True).cast(pl.String)},
        {},
        {TABLE_NODE_TYPE: features},
    )


def _parse_as_dtype(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Return `text` parsed as `dtype`, with null where parsing fails."""
    if dtype == pl.Boolean:
        return text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
    if dtype.is_temporal():
        return text.str.to_datetime(strict=False).cast(dtype, strict=False)
    return text.cast(dtype, strict=False)
