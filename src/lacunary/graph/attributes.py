"""Reads a file of node features."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.console import format_count, print_note
from lacunary.errors import EmptyTableError, InputError
from lacunary.graph.features import ColumnKind, Features, MatrixFeatures, TableFeatures
from lacunary.io import limits
from lacunary.io.arrays import MATRIX_SUFFIXES, as_matrix, read_matrix
from lacunary.io.tables import Table, cells, read_table
from lacunary.schema.column_types import FittedColumns, infer_columns, to_text, warn_about_words
from lacunary.schema.spec import Attributes
from lacunary.schema.stated import resolve_stated_types, split_typed_header

_fitted_columns: ContextVar[Mapping[str, FittedColumns] | None] = ContextVar("fitted_columns", default=None)


@contextmanager
def use_fitted_columns(columns: Mapping[str, FittedColumns]) -> Iterator[None]:
    """Inside this block, read each node type's feature table as later input of a model that was fitted on `columns`."""
    token = _fitted_columns.set(columns)
    try:
        yield
    finally:
        _fitted_columns.reset(token)


def describe_fitted_columns(features: Mapping[str, Features]) -> dict[str, FittedColumns]:
    """Return the types and missing-value codes of each table among `features`."""
    return {
        node_type: FittedColumns(
            {name: kind for name, kind in table.kinds.items() if table.frame[name].count()}, table.missing_values
        )
        for node_type, table in features.items()
        if isinstance(table, TableFeatures)
    }


def _get_fitted_columns(node_type: str) -> FittedColumns | None:
    columns = _fitted_columns.get()
    return None if columns is None else columns.get(node_type, FittedColumns())


@dataclass(frozen=True)
class NodeRows:
    """The ids, features and display names of a feature file, in its row order."""

    ids: pl.Series
    features: Features
    names: pl.Series | None = None


def read_features(spec: Attributes, node_type: str, known: pl.Series) -> NodeRows:
    """Read the features of `node_type`. `known` holds the ids that occur in edges."""
    is_path = isinstance(spec.file, str | PathLike)
    origin = str(spec.file) if is_path else f"the features of {node_type}"
    features: Features
    if is_path and Path(spec.file).suffix.lower() in MATRIX_SUFFIXES:
        features = MatrixFeatures.from_values(read_matrix(spec.file))
    elif isinstance(spec.file, np.ndarray) or sparse.issparse(spec.file):
        features = MatrixFeatures.from_values(as_matrix(spec.file, origin))
    else:
        table = read_table(spec.file, header=spec.header, known=[known], table_format=spec.format)
        return _from_table(table, node_type, known, spec.name)
    if spec.name:
        raise InputError(f"{origin} is a matrix, so it has no column {spec.name!r} of display names. Remove `name`.")
    ids = _read_row_ids(spec, len(features.present), origin)
    cells.reject_cells(str(spec.ids)[:200], ids, ~ids.is_first_distinct(), "appears twice. Use one row per node.")
    return NodeRows(ids, features)


def _read_row_ids(spec: Attributes, row_count: int, origin: str) -> pl.Series:
    if spec.ids is None:
        return pl.int_range(row_count, eager=True).cast(pl.String)
    source = spec.ids if isinstance(spec.ids, str | PathLike) else pl.DataFrame({"id": spec.ids})
    table = read_table(source, min_column_count=1, header=False)
    if table.frame.height != row_count:
        table = read_table(source, min_column_count=1)
    if table.frame.height != row_count:
        raise InputError(f"{table.origin} has {table.frame.height:,} ids for the {row_count:,} rows of {origin}.")
    return table.parse_ids(table.frame.columns[0])


def _from_table(table: Table, node_type: str, known: pl.Series, name: str | None) -> NodeRows:
    if table.frame.is_empty():
        raise EmptyTableError(f"{table.origin} has a header and no rows. Check the export.", table.frame.columns)
    if stated_ids := [column for column, column_type in resolve_stated_types(table).items() if column_type == "id"]:
        # Of several id columns, the node's own is the one with the most known ids.
        first = max(stated_ids, key=lambda column: to_text(table.frame[column]).is_in(known.implode()).sum())
        table = table.drop_index_columns(2) if table.frame.columns[0] != first else table
        table = replace(table, frame=table.frame[list(dict.fromkeys([first, *table.frame.columns]))])
    else:
        table = table.move_ids_first(known, 2, node_type)
    table = _expand_vectors(table, _get_fitted_columns(node_type))
    id_column, *columns = table.frame.columns
    table.print_layout()
    has_id = table.parse_ids(id_column, optional=True).is_not_null()
    if skipped_count := len(has_id) - int(has_id.sum()):
        print_note(f"{table.origin}: skipped {format_count(skipped_count, 'row')} with no {id_column}.")
    table = replace(table, frame=table.frame.filter(has_id))
    if not table.parse_ids(id_column).is_unique().all():
        table = replace(table, frame=table.frame.unique(maintain_order=True))
    ids = table.parse_ids(id_column)
    cells.reject_cells(
        table.origin,
        ids,
        ~ids.is_first_distinct(),
        "has two different rows. Use one row per node, with the id in the first column.",
    )
    features = replace(parse_features(table, columns, node_type), id_column=id_column)
    name = name or next(
        (column for column in map(table.find_column, ("name", "title")) if column in features.kinds), None
    )
    return NodeRows(ids, features, to_text(table.get_column(name)) if name else None)


def _expand_vectors(table: Table, fitted: FittedColumns | None) -> Table:
    """Replace each `name:float_seq` column by the columns `name_0:float`, `name_1:float` and so on."""
    columns = []
    stated_types = resolve_stated_types(table)
    for column in table.frame:
        stem, header_type = split_typed_header(column.name)
        is_overridden = column.name in stated_types or (fitted is not None and column.name in fitted.types)
        if header_type != "vector" or column.dtype != pl.String or is_overridden:
            columns.append(column)
            continue
        elements = column.str.extract_all(r"[^\s,]+")
        width = int(elements.list.len().fill_null(0).to_numpy().max())
        limits.check_size(f"{table.origin}, column {column.name!r}", "the number of elements", width, limits.COLUMNS)
        columns += [elements.list.get(index, null_on_oob=True).alias(f"{stem}_{index}:float") for index in range(width)]
    return replace(table, frame=pl.DataFrame(columns))


def parse_features(table: Table, columns: list[str], node_type: str) -> TableFeatures:
    """Return these columns of the table of `node_type`, each parsed as its kind, except those stated as unused."""
    typed = infer_columns(table, columns, _get_fitted_columns(node_type))
    if columns and not typed:
        raise InputError(f"{table.origin} has no feature column left to use. Check the option `column_types`.")
    kinds: dict[str, ColumnKind] = {}
    for name, column in typed.items():
        if column.type == "nested":
            raise InputError(f"{table.origin}, column {name!r} holds lists. Save vectors as a .npy matrix instead.")
        warn_about_words(column, table.origin)
        kinds[name] = "category" if column.type == "boolean" or column.type == "time" else column.type
    missing_values = {name: list(column.missing_values) for name, column in typed.items() if column.missing_values}
    return TableFeatures(pl.DataFrame([column.values for column in typed.values()]), kinds, "id", missing_values)
