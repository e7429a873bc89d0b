"""The graph as of one split, with the matrices that are derived from it."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import sparse

from lacunary.graph import Graph, Relation
from lacunary.graph.events import Events, fill_missing_times, pack_pairs
from lacunary.graph.metapaths import Step
from lacunary.links.features.rows import expand_row_indices, subsample_rows, with_data

type Norm = Literal["count", "symmetric", "walk", "recent", "latest"]
"""How a hop weighs an edge of weight w from a node of degree d to one of degree e: 1, w / sqrt(d e) or w / d.
`recent` is `symmetric` with w fading as the edge ages, and `latest` follows only the source's last few events. Those
two are for a first hop."""

_RECENT_HALF_LIFE = 0.1
NEIGHBOUR_LIMIT = 1_000
"""Where a node's neighbours are listed for one pair, a hub is subsampled to this many."""


@dataclass(frozen=True)
class Hop:
    """A step with the normalization of its edge weights."""

    step: Step
    norm: Norm = "symmetric"

    def to_record(self) -> list[str]:
        return [*astuple(self.step), self.norm]

    @staticmethod
    def from_record(fields: list[Any]) -> Hop:
        return Hop(Step(*fields[:4]), fields[4])


class Snapshot:
    """A graph and its cached matrices. Nothing here depends on what is predicted, so tasks can share one.

    Two threads may both compute a matrix, and then get equal results.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._matrices: dict[Step, sparse.csr_array] = {}
        self._operators: dict[Hop, sparse.csr_array] = {}
        self._incoming_operators: dict[Hop, sparse.csr_array] = {}
        self._incoming_weights: dict[Hop, np.ndarray] = {}
        self._median_weights: dict[Step, np.float32] = {}
        self._sorted_times: dict[str, np.ndarray] = {}
        self._sorted_events: dict[str, tuple[np.ndarray, Events]] = {}

    def get_events_by_source(self, name: str) -> tuple[np.ndarray, Events]:
        """Return the bounds of each source's events, and a relation's events sorted by source, with times filled."""
        return _get_cached(self._sorted_events, name, lambda: _sort_events_by_source(self.graph.relations[name]))

    def get_matrix(self, step: Step) -> sparse.csr_array:
        """Return the raw edge weights, with a row for each node that the step starts from."""
        return _get_cached(self._matrices, step, lambda: step.build_matrix(self.graph))

    def get_operator(self, hop: Hop) -> sparse.csr_array:
        """Return the hop's normalized weights, with a row for each node that it starts from."""
        return _get_cached(
            self._operators, hop, lambda: self.normalize_weights(hop, self.get_matrix(hop.step), self._get_times(hop))
        )

    def get_incoming_operator(self, hop: Hop) -> sparse.csr_array:
        """Return the hop's weights with a row for each node that it reaches, and hubs subsampled."""

        def compute() -> sparse.csr_array:
            if hop.norm in ("count", "symmetric"):
                return subsample_rows(self.get_operator(Hop(hop.step.reverse(), hop.norm)), NEIGHBOUR_LIMIT)
            return subsample_rows(self.get_operator(hop).T.tocsr(), NEIGHBOUR_LIMIT)

        return _get_cached(self._incoming_operators, hop, compute)

    def get_median_weight(self, step: Step) -> np.float32:
        weights = self.get_matrix(step).data
        return _get_cached(
            self._median_weights, step, lambda: np.median(weights) if (weights != 1).any() else np.float32(1)
        )

    def compute_ages(self, name: str, times: np.ndarray | None) -> np.ndarray:
        """Return, for each time, the fraction of the relation's edges that are later: an age with no unit."""
        assert times is not None
        ordered = _get_cached(self._sorted_times, name, lambda: np.sort(np.asarray(self.graph.relations[name].times)))
        return (1 - np.searchsorted(ordered, times, "right") / max(len(ordered), 1)).astype(np.float32)

    def normalize_weights(self, hop: Hop, rows: sparse.csr_array, times: np.ndarray | None) -> sparse.csr_array:
        """Return the hop's weights for any rows of edges, also rows outside the graph. Only `recent` needs `times`."""
        if hop.norm == "count" or not rows.nnz:
            return with_data(rows)
        weights = self._compress_weights(hop, rows, times)
        row_indices = expand_row_indices(rows.indptr)
        out_weights = np.bincount(row_indices, weights)[row_indices]
        if hop.norm == "walk":
            return with_data(rows, weights / out_weights)
        matrix = self.get_matrix(hop.step)
        in_weights = _get_cached(
            self._incoming_weights,
            hop,
            lambda: np.bincount(
                matrix.indices, self._compress_weights(hop, matrix, self._get_times(hop)), matrix.shape[1]
            ),
        )
        return with_data(rows, weights / np.sqrt(out_weights * np.maximum(in_weights[rows.indices], weights)))

    def _get_times(self, hop: Hop) -> np.ndarray | None:
        return self.graph.relations[hop.step.relation].times

    def _compress_weights(self, hop: Hop, rows: sparse.csr_array, times: np.ndarray | None) -> np.ndarray:
        """Log-scale the weights so that the median is 1, since counts are heavy-tailed and have any unit."""
        weights = np.log2(1 + rows.data / self.get_median_weight(hop.step)).clip(0.01, 20)
        if hop.norm != "recent":
            return weights
        return weights * np.exp2(-self.compute_ages(hop.step.relation, times) / _RECENT_HALF_LIFE)


def _get_cached[Key, Value](cache: dict[Key, Value], key: Key, compute: Callable[[], Value]) -> Value:
    if key not in cache:
        cache[key] = compute()
    return cache[key]


def _sort_events_by_source(relation: Relation) -> tuple[np.ndarray, Events]:
    events = relation.get_events()
    if not relation.directed and relation.events is not None:
        events = _add_reversed_events(events)
    if events.times is not None:
        events = replace(events, times=fill_missing_times(events.times))
    events = events.take(np.argsort(events.sources, kind="stable"))
    return np.searchsorted(events.sources, np.arange(relation.matrix.shape[0] + 1)), events


def _add_reversed_events(events: Events) -> Events:
    """Add the reverse of each event, unless its pair occurs in both directions."""
    is_one_way = ~np.isin(pack_pairs(events.targets, events.sources), pack_pairs(events.sources, events.targets))
    return Events.concatenate(
        [events, replace(events, sources=events.targets, targets=events.sources).take(is_one_way)]
    )
