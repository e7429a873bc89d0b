"""Serializes a graph for a model directory. Files are numbered, since users' names may not be valid in a path."""

from collections.abc import Mapping
from dataclasses import replace
from io import BytesIO
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.graph.core import Graph, Relation, from_keys
from lacunary.graph.events import Events, pack_pairs
from lacunary.graph.features import Features, MatrixFeatures, TableFeatures
from lacunary.graph.ids import rename_ids
from lacunary.storage.records import decode_record, encode_record

_EVENT_KEYS = ("sources", "targets", "weights", "times", "ratings")


def serialize_graph(graph: Graph) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return a JSON description of the graph, and its files' contents by name."""
    files = {}
    tables: dict[str, dict[str, Any]] = {}
    for index, (node_type, ids) in enumerate(graph.ids.items()):
        files[f"nodes-{index}.parquet"] = _to_parquet({"id": ids, "name": graph.names.get(node_type)})
        features = graph.features.get(node_type)
        if isinstance(features, TableFeatures):
            tables[node_type] = {"kinds": features.kinds, "id_column": features.id_column}
            if features.missing_values:
                tables[node_type]["missing_values"] = features.missing_values
            files[f"features-{index}.parquet"] = _to_parquet(features.frame.to_dict())
        elif features is not None:
            files[f"features-{index}.npz"] = to_npz(_serialize_matrix_features(features))
    for index, relation in enumerate(graph.relations.values()):
        sources, targets = relation.get_endpoints()
        edges = {"source": sources, "target": targets, "weight": relation.matrix.data, "time": relation.times}
        files[f"edges-{index}.parquet"] = _to_parquet(edges)
        if relation.events is not None:
            files[f"events-{index}.parquet"] = _to_parquet(encode_record(relation.events, _EVENT_KEYS))
        if relation.disliked is not None:
            sources, targets = replace(relation, matrix=relation.disliked).get_endpoints()
            files[f"disliked-{index}.parquet"] = _to_parquet({"source": sources, "target": targets})
    relations = [_describe_relation(relation) for relation in graph.relations.values()]
    return {"node_types": list(graph.ids), "relations": relations, "tables": tables}, files


def deserialize_graph(description: dict[str, Any], files: Mapping[str, bytes]) -> Graph:
    """Invert `serialize_graph`."""
    graph = Graph({}, {})
    for index, node_type in enumerate(description["node_types"]):
        nodes = pl.read_parquet(files[f"nodes-{index}.parquet"])
        graph.ids[node_type] = rename_ids(nodes["id"], node_type)
        if "name" in nodes.columns:
            graph.names[node_type] = nodes["name"]
        if node_type in description["tables"]:
            table = description["tables"][node_type]
            frame = pl.read_parquet(files[f"features-{index}.parquet"])
            graph.features[node_type] = TableFeatures(
                frame, table["kinds"], table["id_column"], table.get("missing_values", {})
            )
        elif f"features-{index}.npz" in files:
            graph.features[node_type] = _deserialize_matrix_features(from_npz(files[f"features-{index}.npz"]))
    for index, fields in enumerate(description["relations"]):
        shape = (graph.count_nodes(fields["source"]), graph.count_nodes(fields["target"]))
        edges = _read_parquet_columns(files[f"edges-{index}.parquet"])
        graph.relations[fields["name"]] = Relation(
            name=fields["name"],
            source=fields["source"],
            target=fields["target"],
            directed=fields["directed"],
            columns=tuple(fields["columns"]),
            weight_column=fields["weight_column"],
            time_column=fields.get("time_column"),
            rating_column=fields.get("rating_column"),
            event_column=fields.get("event_column"),
            clock=fields.get("clock"),
            liked=fields.get("liked"),
            day_first=fields.get("day_first"),
            positional_columns=tuple(fields.get("positional_columns", ())),
            time_unit=fields.get("time_unit"),
            missing_ratings=tuple(fields.get("missing_ratings", ())),
            is_derived=fields.get("derived", False),
            matrix=_build_matrix(edges, shape),
            times=edges.get("time"),
            events=decode_record(Events, _EVENT_KEYS, _read_parquet_columns(files[name]))
            if (name := f"events-{index}.parquet") in files
            else None,
            disliked=_build_matrix(_read_parquet_columns(files[name]), shape)
            if (name := f"disliked-{index}.parquet") in files
            else None,
        )
    return graph


def _describe_relation(relation: Relation) -> dict[str, Any]:
    optional = {
        "derived": relation.is_derived,
        "positional_columns": relation.positional_columns,
        "time_unit": relation.time_unit,
        "missing_ratings": relation.missing_ratings,
    }
    return {
        "name": relation.name,
        "source": relation.source,
        "target": relation.target,
        "directed": relation.directed,
        "columns": relation.columns,
        "weight_column": relation.weight_column,
        "time_column": relation.time_column,
        "rating_column": relation.rating_column,
        "event_column": relation.event_column,
        "clock": relation.clock,
        "liked": relation.liked,
        "day_first": relation.day_first,
    } | {key: value for key, value in optional.items() if value}


def to_npz(arrays: Mapping[str, np.ndarray]) -> bytes:
    buffer = BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def from_npz(contents: bytes) -> dict[str, np.ndarray]:
    with np.load(BytesIO(contents)) as stored:
        return dict(stored)


def _build_matrix(edges: dict[str, np.ndarray], shape: tuple[int, int]) -> sparse.csr_array:
    keys = pack_pairs(edges["source"], edges["target"])
    return from_keys(keys, edges.get("weight", np.ones(len(keys))), shape)


def _serialize_matrix_features(features: MatrixFeatures) -> dict[str, np.ndarray]:
    values = features.values
    if isinstance(values, np.ndarray):
        return {"present": features.present, "values": values}
    parts = {"data": values.data, "indices": values.indices, "indptr": values.indptr, "shape": np.array(values.shape)}
    return {"present": features.present} | parts


def _deserialize_matrix_features(arrays: dict[str, np.ndarray]) -> Features:
    if "values" in arrays:
        return MatrixFeatures(arrays["values"], arrays["present"])
    values = sparse.csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), tuple(arrays["shape"]))
    return MatrixFeatures(values, arrays["present"])


def _read_parquet_columns(contents: bytes) -> dict[str, np.ndarray]:
    return {column.name: column.to_numpy(writable=True) for column in pl.read_parquet(contents)}


def _to_parquet(columns: Mapping[str, Any]) -> bytes:
    buffer = BytesIO()
    pl.DataFrame({name: values for name, values in columns.items() if values is not None}).write_parquet(buffer)
    return buffer.getvalue()
