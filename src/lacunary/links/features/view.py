"""A task applied to a snapshot: what every signal is given."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from lacunary.graph import Graph, Relation
from lacunary.graph.events import pack_pairs
from lacunary.links.features.cache import KeyedCache
from lacunary.links.features.rows import (
    count_degrees,
    expand_row_indices,
    find_keys,
    pack_entries,
)
from lacunary.links.features.snapshot import Hop, Snapshot
from lacunary.links.features.task import Task

_OUTLIER_MARGIN = 0.25


class View(KeyedCache):
    """The predicted relation's matrix, degrees and clock. The inherited cache holds the signals' own tables."""

    def __init__(self, task: Task, snapshot: Snapshot) -> None:
        super().__init__()
        self.task = task
        self.snapshot = snapshot
        self.graph = snapshot.graph
        self.relation: Relation = self.graph.relations[task.relation]

    @staticmethod
    def from_graph(graph: Graph, relation: str) -> View:
        """Return a view of a new snapshot of `graph`, for predicting `relation`."""
        return View(Task.from_graph(graph, relation), Snapshot(graph))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the whole graph, and none of the caches."""
        return View.from_graph, (self.graph, self.relation.name)

    @property
    def shape(self) -> tuple[int, int]:
        return self.relation.matrix.shape

    @property
    def source_matrix(self) -> sparse.csr_array:
        """The binary CSR matrix of the predicted relation, of shape (source_count, target_count)."""
        return self.snapshot.get_operator(Hop(self.task.step, "count"))

    @property
    def target_matrix(self) -> sparse.csr_array:
        """The transpose of `source_matrix`."""
        return self.snapshot.get_operator(Hop(self.task.step.reverse(), "count"))

    @cached_property
    def source_degrees(self) -> np.ndarray:
        return count_degrees(self.source_matrix)

    @cached_property
    def target_degrees(self) -> np.ndarray:
        return np.bincount(self.relation.matrix.indices, minlength=self.shape[1]).astype(np.float32)

    @cached_property
    def now(self) -> float:
        """The latest event time, excluding a few outliers that lie far after all others."""
        if not len(times := self.collect_event_times()):
            return 0.0
        early, late = np.quantile(times, [0.05, 0.995], method="lower")
        shared_clock = self.relation.times is not None and late > early
        return float(times[times <= late + _OUTLIER_MARGIN * (late - early)].max() if shared_clock else times.max())

    def collect_event_times(self) -> np.ndarray:
        return np.concatenate(
            [
                np.zeros(0),
                *(
                    np.asarray(self.snapshot.get_events_by_source(name)[1].times)
                    for name in self.task.ordered_relations
                ),
            ]
        )

    def compute_popularity(self, half_life: float | None, damping: float = 0) -> np.ndarray:
        """Return the targets' degrees. With a `half_life` (see `Snapshot.compute_ages`), an edge decays since its last
        event.

        With `damping`, an edge is also divided by that power of its source's degree, and the total is preserved.
        """
        if half_life is None or self.relation.times is None:
            return self.target_degrees
        decayed = np.exp2(-self._last_event_ages / half_life)
        damped = decayed * self.source_degrees[expand_row_indices(self.source_matrix.indptr)] ** -damping
        return np.bincount(
            self.source_matrix.indices, damped * (decayed.sum() / damped.sum().clip(1e-30)), self.shape[1]
        )

    @cached_property
    def _last_event_ages(self) -> np.ndarray:
        events = self.snapshot.get_events_by_source(self.relation.name)[1]
        events = events if events.weights is None else events.take(events.weights > 0)
        latest = np.append(np.asarray(self.relation.times), 0)
        np.maximum.at(
            latest,
            find_keys(pack_entries(self.source_matrix), pack_pairs(events.sources, events.targets)),
            np.asarray(events.times),
        )
        return self.snapshot.compute_ages(self.relation.name, latest[:-1])
