"""Adds nodes to a graph, and merges two graphs."""

from dataclasses import replace
from functools import reduce

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.errors import InputError
from lacunary.graph.core import Graph, Relation, find_indices
from lacunary.graph.events import Events
from lacunary.graph.features import Features, MatrixFeatures, TableFeatures


def with_nodes(graph: Graph, node_type: str, new_ids: pl.Series) -> Graph:
    """Return the graph with `new_ids` appended to `node_type`, as nodes with no edges or features."""
    ids = graph.ids | {node_type: pl.concat([graph.ids[node_type], new_ids.rename(graph.ids[node_type].name)])}

    def resize_matrix(matrix: sparse.csr_array, relation: Relation) -> sparse.csr_array:
        shape = (len(ids[relation.source]), len(ids[relation.target]))
        indptr = np.pad(matrix.indptr, (0, shape[0] - matrix.shape[0]), "edge")
        return sparse.csr_array((matrix.data, matrix.indices, indptr), shape)

    relations = {
        name: replace(
            old,
            matrix=resize_matrix(old.matrix, old),
            disliked=None if old.disliked is None else resize_matrix(old.disliked, old),
        )
        for name, old in graph.relations.items()
    }
    rows = np.append(np.arange(graph.count_nodes(node_type)), np.full(len(new_ids), -1))
    features = {
        other_type: values.take(rows) if other_type == node_type else values
        for other_type, values in graph.features.items()
    }
    names = {
        other_type: values.extend_constant(None, len(ids[other_type]) - len(values))
        for other_type, values in graph.names.items()
    }
    return Graph(ids, relations, features, graph.files, names)


def merge_graphs(old: Graph, new: Graph) -> Graph:
    """Return the nodes and events of both. A non-empty feature cell of `new` replaces that of `old`.

    The node types, relations and feature columns of `new` must be in `old`, with the same types.
    """
    ids = {}
    for node_type, type_ids in old.ids.items():
        both = pl.concat([type_ids, new.ids.get(node_type, type_ids.clear()).rename(type_ids.name)]).unique()
        ids[node_type] = both.to_frame().sort(pl.first().str.len_bytes(), pl.first()).to_series()
    graph = Graph(ids, {}, files=new.files)
    for name, relation in old.relations.items():
        parts = [_reindex_events(part, name, ids) for part in (old, new) if name in part.relations]
        empty = sparse.csr_array((len(ids[relation.source]), len(ids[relation.target])))
        graph.relations[name] = replace(relation, matrix=empty).with_events(Events.concatenate(parts))
    for node_type, type_ids in ids.items():
        with_features = [part for part in (old, new) if node_type in part.features]
        if with_features:
            aligned = [
                part.features[node_type].take(find_indices(part.ids[node_type], type_ids)) for part in with_features
            ]
            graph.features[node_type] = reduce(_overlay_features, aligned)
        if with_names := [part for part in (old, new) if node_type in part.names]:
            names = [
                part.names[node_type].gather(pl.Series(find_indices(part.ids[node_type], type_ids)).replace(-1, None))
                for part in with_names
            ]
            graph.names[node_type] = names[-1].fill_null(names[0]).rename("name")
    return graph


def _reindex_events(graph: Graph, name: str, ids: dict[str, pl.Series]) -> Events:
    relation = graph.relations[name]
    events = relation.get_events()
    sources, targets = (
        find_indices(ids[node_type], graph.ids[node_type]) for node_type in (relation.source, relation.target)
    )
    return replace(events, sources=sources[events.sources], targets=targets[events.targets])


def _overlay_features(old: Features, new: Features) -> Features:
    """Return `old` with the non-empty cells of a table `new`, or the present rows of a matrix. Rows are aligned."""
    if isinstance(old, TableFeatures) and isinstance(new, TableFeatures):
        return replace(old, frame=old.frame.with_columns(cells.fill_null(old.frame[cells.name]) for cells in new.frame))
    if isinstance(old, TableFeatures) or isinstance(new, TableFeatures) or old.values.shape != new.values.shape:
        raise InputError(
            "The new features have different columns from the existing ones. Use the same columns, or refit the model."
        )
    values = [old.values, new.values]
    dense = all(isinstance(part, np.ndarray) for part in values)
    stacked = np.vstack(values) if dense else sparse.vstack([sparse.csr_array(part) for part in values], "csr")
    node_count = len(old.present)
    return MatrixFeatures(stacked, np.append(old.present, new.present)).take(
        np.arange(node_count) + node_count * new.present
    )
