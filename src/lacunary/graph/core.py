"""The graph in memory. A node is its index in `Graph.ids`; only readers and writers handle the ids themselves."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.errors import InputError
from lacunary.graph.events import Events, aggregate_events, pack_pairs, symmetrize_totals, unpack_pairs
from lacunary.graph.features import Features
from lacunary.schema.scales import TimeUnit
from lacunary.schema.spec import GraphFile
from lacunary.schema.summary import TableSchema

type Clock = Literal["dates", "numbers", "order"]
"""The meaning of event times: Unix seconds, numbers comparable across all sources, or an order within each source.
"""

_MAX_DICT_LOOKUP_IDS = 1_000
"""Up to this many ids, a Python dict is faster than a Polars join."""


@dataclass(frozen=True)
class Relation:
    """Edges from one node type to another or the same."""

    name: str
    source: str
    target: str
    matrix: sparse.csr_array
    """Positive float32 weights in sorted rows, with no repeats or self-loops. Symmetric when undirected."""
    directed: bool = True
    times: np.ndarray | None = None
    """The first time of each edge, in the order of `matrix.data`; None unless all sources share a clock."""
    columns: tuple[str, str] = ("source", "target")
    """The names of the source and target columns in the user's table."""
    weight_column: str | None = None
    time_column: str | None = None
    rating_column: str | None = None
    event_column: str | None = None
    clock: Clock | None = None
    liked: float | None = None
    """The lowest rating that counts as positive."""
    events: Events | None = None
    """The rows that `matrix` aggregates; None if each entry is exactly one row with no further values."""
    disliked: sparse.csr_array | None = None
    """A binary matrix of the pairs that were rated or voted down, or None. They are not edges."""
    day_first: bool | None = None
    """Whether the table's dates had the day before the month; None for other formats."""
    positional_columns: tuple[str, ...] = ()
    """For a table without a header, the generated names of its source and target columns, such as `column2`."""
    time_unit: TimeUnit | None = None
    """The unit of the table's numeric times, which were converted to seconds."""
    missing_ratings: tuple[float, ...] = ()
    """The table's codes for "not rated"."""
    is_derived: bool = False
    """Whether lacunary computed the edges, as it does between nodes with similar content, instead of reading them."""

    @property
    def is_within_type(self) -> bool:
        """Whether sources and targets are of one node type."""
        return self.source == self.target

    @property
    def edge_count(self) -> int:
        """The number of edges; an undirected one counts once."""
        return self.matrix.nnz // (1 if self.directed else 2)

    def get_endpoints(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the source and target index of each matrix entry, in the order of `matrix.data`."""
        sources = np.repeat(np.arange(self.matrix.shape[0], dtype=np.int32), np.diff(self.matrix.indptr))
        return sources, self.matrix.indices

    def contains(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return a mask of the pairs that are edges."""
        return self.matrix[sources, targets] > 0 if len(sources) else np.zeros(0, bool)

    def get_events(self) -> Events:
        """Return `events`, or one event per matrix entry if none are stored."""
        if self.events is not None:
            return self.events
        is_weighted = self.weight_column is not None or (self.matrix.data != 1).any()
        return Events(*self.get_endpoints(), self.matrix.data.astype(np.float64) if is_weighted else None, self.times)

    def with_events(self, events: Events) -> Relation:
        """Return the relation with exactly these events, less self-loops, and the matrices that they aggregate to."""
        if self.is_within_type:
            events = events.take(events.sources != events.targets)
        pair_totals = aggregate_events(events, self.liked)
        is_plain = len(pair_totals.keys) == len(events) and len(dict(events.iter_columns())) == 2
        if not self.directed:
            pair_totals = symmetrize_totals(pair_totals)
        is_edge = pair_totals.signs > 0
        disliked = pair_totals.keys[pair_totals.signs < 0]
        return replace(
            self,
            matrix=from_keys(
                pair_totals.keys[is_edge], pair_totals.weights[is_edge].clip(1e-30, 1e30), self.matrix.shape
            ),
            times=None if pair_totals.times is None or self.clock == "order" else pair_totals.times[is_edge],
            events=None if is_plain else events,
            disliked=from_keys(disliked, np.ones(len(disliked)), self.matrix.shape) if len(disliked) else None,
        )

    def filter_edges(self, keep_mask: np.ndarray) -> Relation:
        """Return the relation with only the matrix entries in `keep_mask`, and without the events of the others."""
        indptr = np.concatenate([[0], np.cumsum(keep_mask)])[self.matrix.indptr].astype(np.int32)
        matrix = sparse.csr_array(
            (self.matrix.data[keep_mask], self.matrix.indices[keep_mask], indptr), self.matrix.shape
        )
        events = self.events
        if events is not None:
            events = events.take(
                ~np.isin(pack_pairs(events.sources, events.targets), pack_pairs(*self.get_endpoints())[~keep_mask])
            )
        return replace(self, matrix=matrix, times=None if self.times is None else self.times[keep_mask], events=events)

    def remove_pairs(self, sources: np.ndarray, targets: np.ndarray) -> Relation:
        """Return the relation without any event of these pairs, in both directions if it is undirected."""
        removed_keys = pack_pairs(sources, targets)
        if not self.directed:
            removed_keys = np.append(removed_keys, pack_pairs(targets, sources))
        if self.events is None:
            return self.filter_edges(~np.isin(pack_pairs(*self.get_endpoints()), removed_keys))
        return self.with_events(
            self.events.take(~np.isin(pack_pairs(self.events.sources, self.events.targets), removed_keys))
        )


@dataclass(frozen=True)
class Graph:
    """Node ids, relations and node features, each keyed by name."""

    ids: dict[str, pl.Series]
    """The text ids of each node type."""
    relations: dict[str, Relation]
    features: dict[str, Features] = field(default_factory=dict)
    files: tuple[Path, ...] = ()
    """The input files, which no output may replace."""
    names: dict[str, pl.Series] = field(default_factory=dict)
    """Display names, for the node types that have them; null for a node with none."""
    schemas: tuple[TableSchema, ...] = ()
    """What each column of the input tables was read as."""
    description: GraphFile | None = None
    """The input tables with their inferred options. A table that was in memory has no `file`."""

    def count_nodes(self, node_type: str) -> int:
        return len(self.ids[node_type])

    def get_relation(self, name: str | None = None) -> Relation:
        """Return the named relation, or the first."""
        if name is not None and name not in self.relations:
            raise InputError(f"The graph has no relation {name!r}. Choose from: {', '.join(self.relations)}.")
        return self.relations[name or next(iter(self.relations))]

    def find_indices(self, node_type: str, ids: pl.Series) -> np.ndarray:
        """Return the node index of each id, or -1 for an id that is not in the graph."""
        if node_type not in self.ids:
            raise InputError(f"The graph has no node type {node_type!r}. Choose from: {', '.join(self.ids)}.")
        if len(ids) > _MAX_DICT_LOOKUP_IDS:
            return find_indices(self.ids[node_type], ids)
        return self.lookup_indices(node_type, ids.to_list())

    def lookup_indices(self, node_type: str, ids: Iterable[str]) -> np.ndarray:
        """Like `find_indices`, through a cached dict, so the cost per id does not grow with the graph."""
        if node_type not in self._index_cache:
            self._index_cache[node_type] = {name: index for index, name in enumerate(self.ids[node_type].to_list())}
        indices = self._index_cache[node_type]
        return np.array([indices.get(name, -1) for name in ids], np.int32)

    @cached_property
    def _index_cache(self) -> dict[str, dict[str, int]]:
        return {}

    def drop_derived_relations(self) -> Graph:
        """Return the graph with only the user's relations."""
        return replace(self, relations={name: edges for name, edges in self.relations.items() if not edges.is_derived})

    def with_relation(self, relation: Relation) -> Graph:
        return replace(self, relations=self.relations | {relation.name: relation})

    def compute_hashes(self) -> dict[str, str]:
        """Return a SHA-256 of each node type's ids, each relation, and each node type's features."""
        parts = {f"nodes.{name}": ["\0".join(ids).encode()] for name, ids in self.ids.items()}
        for name, relation in self.relations.items():
            arrays = [*relation.get_endpoints(), relation.matrix.data, relation.times]
            schema = f"{relation.source}\0{relation.target}\0{relation.directed}".encode()
            parts[f"relations.{name}"] = [schema, *(array.tobytes() for array in arrays if array is not None)]
        parts |= {f"features.{name}": [features.to_bytes()] for name, features in self.features.items()}
        return {name: hashlib.sha256(b"".join(chunks)).hexdigest() for name, chunks in parts.items()}


def find_indices(known: pl.Series, ids: pl.Series) -> np.ndarray:
    """Return the index of each of `ids` in `known`, or -1."""
    if len(known) + len(ids) <= _MAX_DICT_LOOKUP_IDS:
        indices = {name: index for index, name in enumerate(known.to_list())}
        return np.array([indices.get(name, -1) for name in ids.to_list()], np.int32)
    table = known.rename("id").to_frame().with_row_index("at")
    matches = ids.rename("id").to_frame().join(table, on="id", how="left", maintain_order="left")
    return matches["at"].cast(pl.Int32).fill_null(-1).to_numpy(writable=True)


def from_keys(keys: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Return a float32 CSR matrix from sorted, distinct pair keys."""
    rows, columns = unpack_pairs(keys)
    indptr = np.append(0, np.cumsum(np.bincount(rows, minlength=shape[0]))).astype(np.int32)
    return sparse.csr_array((values.astype(np.float32), columns, indptr), shape)


def with_edges(
    relation: Relation,
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
    times: np.ndarray | None = None,
) -> Relation:
    """Return `relation` with the matrix that these rows aggregate to, and no stored events."""
    return replace(relation.with_events(Events(sources, targets, weights, times)), events=None)
