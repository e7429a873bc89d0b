"""Reads an edge table into text ids with their weights, times, ratings and event kinds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from lacunary.console import format_count, print_note
from lacunary.errors import EmptyTableError, InputError
from lacunary.graph.core import Clock
from lacunary.io.option_syntax import format_alternative, format_options
from lacunary.io.tables import Table, cells, read_table
from lacunary.io.tables.cells import try_parse_flags
from lacunary.schema.edge_checks import (
    check_event_column,
    reject_triples,
    reject_unassigned_flag,
    warn_unused_columns,
)
from lacunary.schema.roles import ROLES, assign_roles
from lacunary.schema.scales import convert_to_seconds, has_unrated_zeros, infer_liked_threshold
from lacunary.schema.spec import Edges
from lacunary.schema.summary import UNUSED, TableSchema


@dataclass(frozen=True)
class EdgeRows:
    """Every row that has both ids. Rows that are not edges are included, since they still define nodes."""

    origin: str
    types: tuple[str, str]
    sources: pl.Series
    targets: pl.Series
    weights: np.ndarray | None
    times: np.ndarray | None
    """The time or order of each row; NaN where the cell is empty."""
    ratings: np.ndarray | None
    """NaN where the cell is empty."""
    kinds: pl.Series | None
    """The event of each row."""
    clock: Clock | None
    spec: Edges
    """The input spec, with `columns`, `liked`, `day_first` and each role's column as they were inferred."""
    missing_ratings: tuple[float, ...]
    """The codes that were replaced by NaN in `ratings`."""
    schema: TableSchema
    has_header: bool


def read_edges(spec: Edges) -> EdgeRows:
    """Read one table, and infer the roles of its columns."""
    input_spec = _from_networkx(spec) if hasattr(type(spec.file), "adjacency") else spec
    table = read_table(input_spec.file, header=input_spec.header, table_format=input_spec.format)
    if table.frame.is_empty():
        message = f"{table.origin} has a header and no rows. Check the export{format_alternative(header=False)}."
        raise EmptyTableError(message, table.frame.columns)
    table.print_layout()
    table, spec = assign_roles(table, input_spec)
    id_columns = spec.columns or ("", "")
    used = {name for name in (*id_columns, spec.weight, spec.time, spec.order, spec.rating, spec.event) if name}
    if input_spec.columns is None and not spec.event:
        reject_triples(table, used, id_columns)
        check_event_column(table, used, id_columns)
        warn_unused_columns(table, used)
    if input_spec.columns is None and not (spec.weight or input_spec.rating):
        inferred = {role: name for role in ROLES if (name := getattr(spec, role)) and not getattr(input_spec, role)}
        reject_unassigned_flag(table, used, {"columns": id_columns, **inferred})
    keys = pl.DataFrame(
        [table.parse_ids(name, optional=True) for name in dict.fromkeys((*id_columns, spec.event)) if name]
    )
    keep_mask = _mask_complete_rows(keys, table.origin)
    keys = keys.filter(keep_mask)
    types = (spec.source or "source", spec.target or "target")
    if table.has_header or spec.event == "relation":
        types = (spec.source or _name_node_type(id_columns[0]), spec.target or _name_node_type(id_columns[1]))
        names = id_columns
    else:
        names = (types[0] + "_1", types[1] + "_2") if types[0] == types[1] else types
    times, clock = _read_times(table, spec, keep_mask)
    if time_column := spec.time or spec.order:
        spec = spec.model_copy(
            update={"day_first": cells.is_day_first(table.get_column(time_column), table.table_format)}
        )
    ratings = read_ratings(table, spec.rating)[keep_mask] if spec.rating else None
    missing_ratings: tuple[float, ...] = ()
    if ratings is not None:
        missing_ratings = _find_missing_ratings(table, spec, ratings)
        ratings = np.where(np.isin(ratings, missing_ratings), np.nan, ratings)
        if spec.liked is None:
            spec = spec.model_copy(update={"liked": infer_liked_threshold(ratings)})
    roles = {getattr(spec, role): role for role in ROLES} | dict(zip(id_columns, ("source", "target"), strict=True))
    return EdgeRows(
        origin=table.origin,
        types=types,
        sources=keys[id_columns[0]].rename(names[0]),
        targets=keys[id_columns[1]].rename(names[1]),
        weights=read_weights(table, spec.weight, keep_mask) if spec.weight else None,
        times=times,
        ratings=ratings,
        kinds=keys[spec.event] if spec.event else None,
        clock=clock,
        spec=spec,
        has_header=table.has_header,
        missing_ratings=missing_ratings,
        schema=TableSchema(
            table.origin, {name: roles.get(name, UNUSED) for name in (*id_columns, *table.frame.columns)}
        ),
    )


def _name_node_type(column: str) -> str:
    return column.strip().removesuffix(":token")


def read_weights(table: Table, name: str, keep_mask: np.ndarray | None = None) -> np.ndarray:
    """Return the signed weight of each row, or of each row in `keep_mask`."""
    keep_mask = np.ones(table.frame.height, bool) if keep_mask is None else keep_mask
    weights = _parse_numbers_or_flags(table, name)
    is_invalid = ~weights.is_finite().fill_null(False) & pl.Series(keep_mask)
    cells.reject_cells(
        table.origin, table.get_column(name), is_invalid, "is not a weight. Write a number, or 0 for no edge."
    )
    return weights.to_numpy()[keep_mask]


def _find_missing_ratings(table: Table, spec: Edges, ratings: np.ndarray) -> tuple[float, ...]:
    """Return the ratings that mean "not rated": the stated codes and, unless detection is off, an isolated 0."""
    entries = [entry.rpartition("=") for entry in spec.missing_values]
    codes = pl.Series(
        [code for name, _, code in entries if not name or table.find_column(name) == spec.rating], dtype=pl.String
    )
    missing = codes.cast(pl.Float64, strict=False).drop_nulls().to_list()
    if 0 not in missing and "none" not in codes and has_unrated_zeros(ratings):
        print_note(
            f"{table.origin}: {format_count(int((ratings == 0).sum()), 'row')} with {spec.rating} 0 count as events "
            f"with no rating. If 0 is the lowest rating, set {format_options(missing_values='none')}."
        )
        missing.append(0.0)
    return tuple(missing)


def _mask_complete_rows(keys: pl.DataFrame, origin: str) -> np.ndarray:
    """Return a mask of the rows that have all their ids."""
    keep_mask = keys.select(pl.all_horizontal(pl.all().is_not_null())).to_series().to_numpy()
    incomplete_columns = " or ".join(column.name for column in keys if column.has_nulls())
    if not keep_mask.any():
        raise InputError(
            f"{origin}: every row is missing its {incomplete_columns}. "
            f"Check the export{format_alternative(columns=('A', 'B'))}."
        )
    if incomplete_columns:
        print_note(f"{origin}: skipped {format_count(int((~keep_mask).sum()), 'row')} with no {incomplete_columns}.")
    return keep_mask


def _read_times(table: Table, spec: Edges, keep_mask: np.ndarray) -> tuple[np.ndarray | None, Clock | None]:
    name = spec.time or spec.order
    if spec.time_unit and not spec.time:
        raise InputError(f"{table.origin}: a time unit needs a time column. Add {format_options(time='COLUMN')}.")
    if not name:
        return None, None
    values, are_dates = table.parse_optional_times(name)
    times = values.to_numpy()[keep_mask]
    if spec.time_unit and not are_dates:
        times, are_dates = convert_to_seconds(times, spec.time_unit), True
    if untimed_count := int(np.isnan(times).sum()):
        print_note(
            f"{table.origin}: kept {format_count(untimed_count, 'row')} with no {name}, and treated them as older "
            "than all other rows."
        )
    return times, "order" if spec.order else "dates" if are_dates else "numbers"


def read_ratings(table: Table, name: str) -> np.ndarray:
    ratings = _parse_numbers_or_flags(table, name)
    infinite = ratings.is_infinite().fill_null(False)
    cells.reject_cells(
        table.origin, table.get_column(name), infinite, "is not a rating. Write a number, or leave it empty."
    )
    return ratings.to_numpy()


def _parse_numbers_or_flags(table: Table, name: str) -> pl.Series:
    """Parse numbers, or the words yes and no as 1 and 0. A vote of -1 keeps its sign."""
    column = table.get_column(name)
    flags = try_parse_flags(column)
    if flags is None or not column.cast(pl.String).str.contains("[a-zA-Z]").any():
        return table.parse_numbers(name)
    return flags.cast(pl.Float64)


def _from_networkx(spec: Edges) -> Edges:
    """Return `spec` with the graph's edges as a frame.

    If all nodes have the attribute `bipartite`, they are two types.
    """
    graph = spec.file
    sides = dict(graph.nodes(data="bipartite"))
    two_types = set(sides.values()) == {0, 1}
    rows = []
    for source, target, attributes in graph.edges(data=True):
        ends = (target, source) if two_types and sides[source] else (source, target)
        rows.append({"source": str(ends[0]), "target": str(ends[1])} | _get_edge_attributes(attributes))
    if not rows:
        raise InputError("The networkx graph has no edges. Check how it was built.")
    frame = pl.DataFrame(rows, infer_schema_length=None, strict=False)
    overrides: dict[str, Any] = {"file": frame}
    if "weight" in frame.columns and "weight" not in (spec.rating, spec.time, spec.order) and not spec.weight:
        overrides |= {"file": frame.with_columns(pl.col("weight").fill_null(1)), "weight": "weight"}
    if not two_types and spec.source == spec.target:
        node = spec.source or "node"
        overrides |= {"source": node, "target": node, "directed": spec.directed and graph.is_directed()}
    return spec.model_copy(update=overrides)


def _get_edge_attributes(attributes: dict[Any, Any]) -> dict[str, Any]:
    return {str(key): value for key, value in attributes.items() if key not in ("source", "target")}
