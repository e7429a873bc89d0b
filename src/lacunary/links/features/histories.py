"""The histories of a block of sources: their stored edges, and any events that their queries carry."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse

from lacunary.graph import Relation
from lacunary.graph.events import Events, pack_pairs
from lacunary.graph.metapaths import Step
from lacunary.links.features import rows
from lacunary.links.features.cache import KeyedCache
from lacunary.links.features.snapshot import Hop
from lacunary.links.features.task import get_forward_step
from lacunary.links.features.view import View

type Channel = Literal["edges", "disliked", "seen"]
"""A source's edges in the predicted relation; the targets that it rated or voted down; or every target it has an event
with.
"""

UNKNOWN_SOURCE_INDEX = -1
"""The source index of a query whose id is not in the model."""
MAX_RECENT_EVENTS = 200
_MIN_DECAYED_WEIGHT = 0.01
_LATEST_DECAY = 0.5


@dataclass(frozen=True)
class Sequences:
    """Events of every ordered relation, sorted by source and then by time. Events that tie form a basket."""

    bounds: np.ndarray
    groups: np.ndarray
    targets: np.ndarray
    times: np.ndarray
    baskets_since: np.ndarray
    """For each event, the number of its source's baskets that came later."""
    liked: np.ndarray
    """False where the source has rated or voted the target down."""


class Histories(KeyedCache):
    """Matrices with a row for each of `sources`. Their cost depends only on those histories, and no row on another.

    `fresh` holds additional events by relation, whose `sources` are row indices in this block.
    """

    def __init__(
        self,
        view: View,
        sources: np.ndarray,
        fresh: Mapping[str, Events] | None = None,
        query_times: np.ndarray | None = None,
    ) -> None:
        super().__init__()
        self._query_times = query_times
        self.view = view
        self.sources = sources.astype(np.int32, copy=False)
        self.fresh = {name: events for name, events in (fresh or {}).items() if len(events)}

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def edges(self) -> sparse.csr_array:
        """The binary matrix of the predicted relation."""
        return self.get_first_hop(Hop(self.view.task.step, "count"))

    @cached_property
    def now(self) -> np.ndarray:
        """For each source, the time from which ages are measured: that of its query, or of the latest stored event."""
        latest = np.full(len(self), self.view.now)
        return latest if self._query_times is None else np.fmax(latest, self._query_times)

    @cached_property
    def degrees(self) -> np.ndarray:
        return rows.count_degrees(self.edges)

    @cached_property
    def is_changed(self) -> np.ndarray:
        """A mask of the sources whose stored vectors do not apply, since they are unknown or have fresh edges."""
        mask = self.sources == UNKNOWN_SOURCE_INDEX
        if fresh_events := self.fresh.get(self.view.relation.name):
            mask[fresh_events.sources] = True
        return mask

    @cached_property
    def is_personal(self) -> np.ndarray:
        """A mask of the sources that have any edge or dislike."""
        matrices = [self.get_channel("disliked"), *map(self._get_step_matrix, self.view.task.source_steps)]
        return np.any([np.diff(matrix.indptr) > 0 for matrix in matrices], axis=0)

    def get_events(self, name: str) -> Events:
        """Return the stored events of a relation, followed by the fresh ones."""

        def compute() -> Events:
            indptr, log = self.view.snapshot.get_events_by_source(name)
            bounds, entries = rows.get_row_entries(indptr, self.sources)
            stored = replace(log.take(entries), sources=rows.expand_row_indices(bounds))
            return Events.concatenate([stored, self.fresh[name]]) if name in self.fresh else stored

        return self.get_or_compute(("events", name), compute)

    def get_relation(self, name: str) -> Relation:
        """Return this block's rows of a relation."""
        return self.get_or_compute(("relation", name), lambda: self._build_relation(self.view.graph.relations[name]))

    def get_first_hop(self, hop: Hop) -> sparse.csr_array:
        """Return the normalized weights of a first hop."""
        if hop.norm == "latest":
            return self.get_decayed_weights(_LATEST_DECAY)
        times = self.get_relation(hop.step.relation).times if hop.norm == "recent" else None
        return self.get_or_compute(
            hop, lambda: self.view.snapshot.normalize_weights(hop, self._get_step_matrix(hop.step), times)
        )

    def get_channel(self, name: Channel) -> sparse.csr_array:
        """Return a channel as a binary matrix."""
        if name == "edges":
            return self.edges
        if name == "disliked":
            disliked = self.get_relation(self.view.relation.name).disliked
            return self.get_or_compute(
                name, lambda: sparse.csr_array(self.edges.shape, dtype=np.float32) if disliked is None else disliked
            )
        matrices = (self.get_relation(relation_name).matrix for relation_name in self.view.task.event_relations)
        return self.get_or_compute(name, lambda: rows.with_data(sum(matrices, self.get_channel("disliked"))))

    def truncate_rows(self, matrix: sparse.csr_array, max_count: int, by_recency: bool) -> sparse.csr_array:
        """Cut each row to `max_count` targets: the latest with `by_recency`, and otherwise evenly spaced ones."""
        if not by_recency or rows.count_degrees(matrix).max(initial=0) <= max_count:
            return rows.subsample_rows(matrix, max_count)
        sequences = self.get_sequences(None)
        entry_indices = rows.find_keys(rows.pack_entries(matrix), pack_pairs(sequences.groups, sequences.targets))
        latest = np.full(matrix.nnz + 1, -1)
        np.maximum.at(latest, entry_indices, np.arange(len(entry_indices)))
        row_indices = rows.expand_row_indices(matrix.indptr)
        ranks = np.empty(matrix.nnz, int)
        ranks[np.lexsort((-latest[:-1], row_indices))] = np.arange(matrix.nnz) - matrix.indptr[row_indices]
        return rows.filter_entries(matrix, ranks < max_count)

    def get_sequences(self, max_count: int | None = MAX_RECENT_EVENTS) -> Sequences:
        """Return each source's `max_count` latest events, or all of them for None."""
        sequences = self.get_or_compute("sequences", self._build_sequences)
        return (
            sequences
            if max_count is None
            else self.get_or_compute(("sequences", max_count), lambda: _truncate_sequences(sequences, max_count))
        )

    def get_decayed_weights(
        self, decay: float, skipped_baskets: int = 0, includes_disliked: bool = False
    ) -> sparse.csr_array:
        """Return recent targets, each weighted `decay` times the next basket, after leaving out the last
        `skipped_baskets`.
        """

        def compute() -> sparse.csr_array:
            sequences = self.get_sequences()
            steps = sequences.baskets_since - skipped_baskets
            weights = np.where(steps < 0, 0, np.float32(decay) ** steps.clip(0))
            keep_mask = (weights > _MIN_DECAYED_WEIGHT) & (sequences.liked | includes_disliked)
            return rows.from_entries(
                sequences.groups[keep_mask], sequences.targets[keep_mask], weights[keep_mask], self.edges.shape
            )

        return self.get_or_compute(("faded", decay, skipped_baskets, includes_disliked), compute)

    def _get_step_matrix(self, step: Step) -> sparse.csr_array:
        relation = self.view.graph.relations[step.relation]
        if step == get_forward_step(relation):
            return self.get_relation(relation.name).matrix
        if step.direction == "both" and relation.name in self.fresh:
            backward = rows.take_rows(self.view.snapshot.get_matrix(replace(step, direction="backward")), self.sources)
            return self.get_relation(relation.name).matrix.maximum(backward)
        return rows.take_rows(self.view.snapshot.get_matrix(step), self.sources)

    def _build_relation(self, relation: Relation) -> Relation:
        block = replace(relation, source="", directed=True, events=None)
        shape = (len(self), relation.matrix.shape[1])
        if relation.name in self.fresh:
            return replace(block, matrix=sparse.csr_array(shape)).with_events(self.get_events(relation.name))
        return replace(
            block,
            matrix=rows.take_rows(relation.matrix, self.sources),
            times=None
            if relation.times is None
            else relation.times[rows.get_row_entries(relation.matrix.indptr, self.sources)[1]],
            disliked=None if relation.disliked is None else rows.take_rows(relation.disliked, self.sources),
        )

    def _build_sequences(self) -> Sequences:
        logs = (self.get_events(name) for name in self.view.task.ordered_relations)
        events = Events.concatenate([_select_positive_events(log) for log in logs])
        assert events.times is not None
        # Within a basket, neither the order of the rows nor that of the ids means anything.
        scrambled = (events.targets.astype(np.uint32) * np.uint32(2_654_435_761)) >> 8
        order = np.lexsort((scrambled, events.times, events.sources))
        groups, targets, times = (values[order] for values in (events.sources, events.targets, events.times))
        bounds = np.searchsorted(groups, np.arange(len(self) + 1))
        baskets = np.cumsum((np.diff(times, prepend=0) != 0) | (np.diff(groups, prepend=-1) != 0))
        since = baskets[bounds[groups + 1] - 1] - baskets
        liked = rows.get_values(self.get_channel("disliked"), groups, targets) == 0
        return Sequences(bounds, groups, targets, times, since, liked)


def get_all_histories(view: View) -> Histories:
    """Return the histories of all stored sources, for training. The view caches them, and they hold it weakly."""
    return view.get_or_compute("everyone", lambda: Histories(weakref.proxy(view), np.arange(view.shape[0])))


def _select_positive_events(events: Events) -> Events:
    """Return only the ids and times of the events, without returns and negative votes."""
    stripped = Events(events.sources, events.targets, times=events.times)
    return stripped if events.weights is None else stripped.take(events.weights > 0)


def _truncate_sequences(sequences: Sequences, max_count: int) -> Sequences:
    bounds, entries = rows.concatenate_ranges(
        np.maximum(sequences.bounds[:-1], sequences.bounds[1:] - max_count), sequences.bounds[1:]
    )
    return Sequences(bounds, *(values[entries] for name, values in vars(sequences).items() if name != "bounds"))
