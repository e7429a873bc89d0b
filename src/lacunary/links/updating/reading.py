"""The input of an update, read with the column roles and relations of the fit."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.console import print_note
from lacunary.errors import EmptyTableError, InputError, allow_empty_table
from lacunary.graph import Features, Graph, GraphSource, Relation, TableFeatures, TableOptions, read_graph
from lacunary.graph.events import Events
from lacunary.graph.ids import rename_ids
from lacunary.graph.read import get_fitted_options, read_additions
from lacunary.io.option_syntax import format_options
from lacunary.links.inputs.id_tables import reject_respelled_ids
from lacunary.links.inputs.scales import FittedScales, mask_missing_ratings
from lacunary.schema.missing_values import mask_codes
from lacunary.schema.names import match_ends


def read_update(source: GraphSource, stored: Graph, relation: Relation, add: bool, options: TableOptions) -> Graph:
    """Read the new data for the model whose graph is `stored`. With `add`, the result may have no nodes."""
    path = Path(source) if isinstance(source, str | PathLike) else None
    has_toml = path is not None and (path.suffix == ".toml" or (path / "graph.toml").exists())
    graph = Graph({}, {})
    if path and has_toml and add and not options:
        graph = read_additions(path, stored)
    elif isinstance(source, Graph) or has_toml:
        graph = read_graph(source, **options)
    elif add:
        with allow_empty_table(relation.columns):
            graph = _read_one_table(source, relation, options)
    else:
        try:
            graph = _read_one_table(source, relation, options)
        except EmptyTableError as error:
            raise InputError(f"{error} If it is an empty batch of new rows, use {format_options(add=True)}.") from None
    return graph


def _reject_respelled_ids(graph: Graph, stored: Graph) -> None:
    for node_type, ids in graph.ids.items():
        new_ids = ids.filter(stored.find_indices(node_type, ids) < 0)
        reject_respelled_ids(new_ids, stored.ids[node_type], f"The new data's {node_type} column")


def _reject_ids_of_another_type(graph: Graph, stored: Graph) -> None:
    """Raise InputError if one type's ids are mostly those of another, as when two columns are swapped.

    Numbers are no evidence, since the types of a graph may count through the same range.
    """
    for node_type, ids in graph.ids.items():
        is_new = (stored.find_indices(node_type, ids) < 0) & ~ids.str.contains(r"^\d+$").to_numpy()
        for other_type in stored.ids.keys() - {node_type} if 2 * is_new.sum() > len(ids) else ():
            misplaced = ids.filter(is_new & (stored.find_indices(other_type, ids) >= 0))
            if (
                2 * len(misplaced) > len(ids)
                and not stored.ids[node_type].is_in(stored.ids[other_type].implode()).any()
            ):
                raise InputError(
                    f"The new data's {node_type} column holds ids of {other_type} nodes, such as {misplaced[0]!r}. "
                    f"Check for swapped columns, and name the ids with {format_options(columns=('A', 'B'))}."
                )


def _read_one_table(source: GraphSource, relation: Relation, options: TableOptions) -> Graph:
    """Read a table that holds the predicted relation or its kinds of event."""
    roles: dict[str, Any] = {
        "weight": relation.weight_column,
        "rating": relation.rating_column,
        "liked": relation.liked,
        **get_fitted_options(relation),
        "event": relation.event_column,
        "order" if relation.clock == "order" else "time": relation.time_column,
        "same_type": relation.is_within_type,
        "directed": relation.directed,
    }
    for columns in filter(None, (relation.positional_columns, relation.columns)):
        try:
            graph = read_graph(source, **(roles | {"columns": columns} | options))  # type: ignore[arg-type]
            break
        except EmptyTableError:
            raise
        except InputError:
            continue
    else:
        # The table may have no header, or other names for its ids.
        graph = read_graph(source, **(roles | options))  # type: ignore[arg-type]
        if not options.get("columns"):
            _reject_exchanged_names(graph.get_relation().columns, relation)
    first = graph.get_relation()
    types = {first.source: relation.source, first.target: relation.target}
    names = {name: name if relation.event_column else relation.name for name in graph.relations}
    relations = {
        names[name]: replace(new, name=names[name], source=relation.source, target=relation.target)
        for name, new in graph.relations.items()
    }
    node_ids = {types[node_type]: rename_ids(ids, types[node_type]) for node_type, ids in graph.ids.items()}
    return Graph(node_ids, relations, files=graph.files)


def _reject_exchanged_names(columns: tuple[str, str], relation: Relation) -> None:
    """Raise InputError if an inferred id column is named like the other end of the fit."""
    ends = match_ends(columns, *zip(relation.columns, (relation.source, relation.target), strict=True))
    for column, end, other_end, match in zip(
        columns, relation.columns, relation.columns[::-1], ends[::-1], strict=True
    ):
        if match == column or (other_end.casefold() in column.casefold() and end.casefold() not in column.casefold()):
            raise InputError(
                f"The fit's id columns were {' and '.join(map(repr, relation.columns))}, and {column!r} would be read "
                f"as {end!r}. Name the two id columns with {format_options(columns=columns[::-1])}."
            )


def conform_graph(graph: Graph, stored: Graph, is_partial: bool) -> Graph:
    """Return `graph` with the relations of `stored`, in their order and under their rules."""
    if unknown := [name for name in graph.drop_derived_relations().relations if name not in stored.relations]:
        raise InputError(
            f"The fit had no relation {unknown[0]!r}, only {', '.join(stored.relations)}. Leave it out, or fit again."
        )
    missing = [
        f"relation {name!r}"
        for name, old in stored.relations.items()
        if name not in graph.relations and not old.event_column
    ]
    missing += [f"features of {node_type}" for node_type in stored.features if node_type not in graph.features]
    if missing and not is_partial:
        raise InputError(
            f"The new data has no {missing[0]}, as the fit had. "
            f"Give the whole graph, or use {format_options(add=True)}."
        )
    relations = {}
    for name, old in stored.relations.items():
        if name in graph.relations:
            relations[name] = _conform_relation(old, graph.relations[name])
        elif not is_partial:
            empty = sparse.csr_array((graph.count_nodes(old.source), graph.count_nodes(old.target)))
            relations[name] = replace(old, matrix=empty).with_events(old.get_events().take(np.zeros(0, int)))
    _reject_respelled_ids(graph, stored)
    _reject_ids_of_another_type(graph, stored)
    features = {
        node_type: _conform_features(stored.features[node_type], new, node_type, is_partial)
        for node_type, new in graph.features.items()
        if node_type in stored.features
    }
    return replace(graph, relations=relations, features=features)


def _conform_relation(old: Relation, new: Relation) -> Relation:
    if (new.source, new.target, new.directed) != (old.source, old.target, old.directed):
        raise InputError(
            f"The relation {old.name!r} joined {old.source} and {old.target} in the fit, and differs in the new data. "
            "Fit again."
        )
    events = new.get_events()
    old_columns = dict(old.get_events().iter_columns())
    for role in old_columns:
        if getattr(events, role) is None and (role != "weights" or old.weight_column):
            raise InputError(
                f"The relation {old.name!r} had {role} in the fit, and has none in the new data. Name their column."
            )
    if events.ratings is not None:
        events = replace(events, ratings=mask_missing_ratings(old, events.ratings))
    FittedScales.from_relation(old).check(events.times, events.ratings, f"the new data of {old.name!r}")
    columns = {
        role: np.ones(len(events)) if getattr(events, role) is None else getattr(events, role) for role in old_columns
    }
    return replace(old, matrix=new.matrix).with_events(Events(**columns))


def _conform_features(old: Features, new: Features, node_type: str, is_partial: bool) -> Features:
    """Match a table's columns to those of the fit, whatever their letter case, and give them the fit's types."""
    if not isinstance(old, TableFeatures) or not isinstance(new, TableFeatures):
        return new
    fitted_names = {name.casefold(): name for name in old.kinds}
    columns, kinds = [], {}
    for column in new.frame:
        name = column.name if column.name in old.kinds else fitted_names.get(column.name.casefold())
        if name is None or name in kinds:
            if is_partial:
                print_note(f"The fit had no column {column.name!r} for {node_type!r}, so it is ignored until a refit.")
            else:
                columns.append(column)
                kinds[column.name] = new.kinds[column.name]
            continue
        values = mask_codes(column, old.missing_values.get(name, ()))
        if old.kinds[name] == "number" and new.kinds[column.name] != "number" and not old.frame[name].count():
            print_note(f"The column {name!r} of {node_type!r} was empty in the fit, so it is ignored until a refit.")
            values = values.clear(len(values))
        columns.append(_cast_column(values, old.frame.schema[name], node_type).alias(name))
        kinds[name] = old.kinds[name]
    return replace(
        new, frame=pl.DataFrame(columns, height=new.frame.height), kinds=kinds, missing_values=old.missing_values
    )


def _cast_column(column: pl.Series, dtype: pl.DataType, node_type: str) -> pl.Series:
    """Cast between Float64 and String. A short batch may hold only numerals in a column of categories."""
    values = column.cast(dtype, strict=False)
    if dtype == pl.String and column.dtype.is_float():
        return values.str.strip_suffix(".0")
    if len(unparsed := column.filter(values.is_null()).drop_nulls()):
        raise InputError(
            f"The column {column.name!r} of {node_type!r} held numbers in the fit, and now holds {unparsed[0]!r}. "
            "Write a number, or leave the cell empty."
        )
    return values
