"""Writes a Graph as a directory that `read_graph` reads back."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tomli_w

from lacunary.graph.core import Graph, Relation
from lacunary.graph.events import Events
from lacunary.graph.features import TableFeatures


def build_file_stems(names: Iterable[str], suffixes: tuple[str, ...] = ("",)) -> dict[str, str]:
    """Return a safe file stem for each name. No two collide, in any letter case, with any of `suffixes`."""
    stems: dict[str, str] = {}
    used_names: set[str] = set()
    for name in names:
        stem = re.sub(r"[^\w -]", "_", name)[:50].strip() or "_"
        while used_names & (files := {(stem + suffix).casefold() for suffix in suffixes}):
            stem += "_"
        stems[name] = stem
        used_names |= files
    return stems


def build_type_stems(graph: Graph) -> dict[str, str]:
    """Return the file stem of each node type."""
    return build_file_stems(graph.ids, ("", "_filled", "_confidence", "_low", "_high"))


def write_graph(graph: Graph, directory: Path) -> None:
    """Fill an empty directory: graph.toml, edges/NAME.csv, and TYPE.csv or TYPE.npy with TYPE_ids.txt."""
    relations: dict[str, Any] = {}
    attributes: dict[str, Any] = {}
    (directory / "edges").mkdir()
    for name, stem in build_file_stems(graph.relations).items():
        relation = graph.relations[name]
        file = f"edges/{stem}.csv"
        rows, roles = _build_edge_table(graph, relation)
        rows.write_csv(directory / file)
        entry = {"file": file, "source": relation.source, "target": relation.target, "header": True}
        entry |= {"columns": rows.columns[:2], **roles} | ({} if relation.directed else {"directed": False})
        relations[name] = entry
    for node_type, features in graph.features.items():
        stem = build_type_stems(graph)[node_type]
        ids = graph.ids[node_type]
        if isinstance(features, TableFeatures):
            with_ids(features, ids).write_csv(directory / f"{stem}.csv", float_scientific=False)
            entry = {"file": f"{stem}.csv", "header": True}
            if node_type in graph.names:
                entry["name"] = graph.names[node_type].name
        else:
            values = features.values
            np.save(directory / f"{stem}.npy", values if isinstance(values, np.ndarray) else values.toarray())
            ids.to_frame().write_csv(directory / f"{stem}_ids.txt", include_header=False)
            entry = {"file": f"{stem}.npy", "ids": f"{stem}_ids.txt"}
        attributes[node_type] = entry
    document = {"relations": relations} | ({"features": attributes} if attributes else {})
    (directory / "graph.toml").write_text(tomli_w.dumps(document), encoding="utf-8")


def with_ids(features: TableFeatures, ids: pl.Series) -> pl.DataFrame:
    """Return the features as a user's table: the ids first, and integral floats as integers."""
    return pl.DataFrame([ids.rename(features.id_column), *map(cast_whole_numbers, features.frame)])


def cast_whole_numbers(column: pl.Series) -> pl.Series:
    """Cast a float column to Int64 if all its values are integers."""
    is_whole = column.dtype.is_float() and ((column == column.round()) & (column.abs() <= 2**53)).all()
    return column.cast(pl.Int64) if is_whole else column


def _build_edge_table(graph: Graph, relation: Relation) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Return a row for each event, and the roles that graph.toml must declare for its columns."""
    events = relation.get_events()
    if relation.events is None and not relation.directed:
        events = events.take(events.sources < events.targets)
    if not len(events):  # A table needs a row, and one of weight 0 is not an edge.
        events = Events(np.zeros(1, int), np.zeros(1, int), weights=np.zeros(1))
    ends = graph.ids[relation.source].gather(events.sources), graph.ids[relation.target].gather(events.targets)
    rows = pl.DataFrame(dict(zip(relation.columns, ends, strict=True)))
    roles: dict[str, Any] = {}
    time = "order" if relation.clock == "order" else "time"
    for role, values in {"weight": events.weights, time: events.times, "rating": events.ratings}.items():
        if values is not None:
            column = pl.Series(values).fill_nan(None)
            if role == "time" and relation.clock == "dates":
                column = (column * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
            roles[role] = f"edge {role}" if role in rows.columns else role
            rows = rows.with_columns(column.alias(roles[role]))
    if "rating" in roles:
        roles["liked"] = relation.liked
    return rows, roles
