"""Labelled queries, for training and validation: each query with the hidden targets that it should find."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from lacunary.graph.core import from_keys
from lacunary.graph.events import Events, fill_missing_times, pack_pairs, unpack_pairs
from lacunary.links.features import rows
from lacunary.links.inference.query import Queries
from lacunary.links.split_kind import SplitKind
from lacunary.links.training.splits import EdgeSplit

_LATER_STARTS = 3
_NEXT_EVENTS = 5


@dataclass(frozen=True)
class LabelledQueries:
    queries: Queries
    relevant: sparse.csr_array
    """A binary matrix with a row per query."""

    def __len__(self) -> int:
        return len(self.queries)

    def take(self, indices: np.ndarray) -> LabelledQueries:
        return LabelledQueries(self.queries.take(indices), rows.take_rows(self.relevant, indices))

    def take_first(self, count: int) -> LabelledQueries:
        return self.take(np.arange(min(len(self), count)))


def build_split_queries(split: EdgeSplit, sources: np.ndarray) -> LabelledQueries:
    """Return a query for each source as the visible graph has it, with all its hidden edges as relevant targets."""
    return LabelledQueries(Queries(sources), rows.with_data(rows.take_rows(split.hidden.matrix, sources)))


def build_training_queries(split: EdgeSplit, sources: np.ndarray, rng: np.random.Generator) -> LabelledQueries:
    """Return queries for these sources, in order.

    If events have an order, also from later points of the hidden period.

    Such a query carries the hidden events before its point as history, and should find what came next.
    """
    if not split.kind.preserves_order or not split.hidden.directed:
        return build_split_queries(split, sources)
    logs = {
        name: _select_source_events(events, sources, split.hidden.matrix.shape[0])
        for name, events in split.hidden_events.items()
    }
    distinct_times = np.unique(np.concatenate([np.asarray(events.times) for events in logs.values()]))
    keys = {
        name: pack_pairs(events.sources, np.searchsorted(distinct_times, np.asarray(events.times)))
        for name, events in logs.items()
    }
    predicted_events = logs[split.hidden.name]
    hit = split.hidden.contains(sources[predicted_events.sources], predicted_events.targets) & (
        True if predicted_events.weights is None else predicted_events.weights > 0
    )
    hit_keys, hit_targets = keys[split.hidden.name][hit], predicted_events.targets[hit]
    baskets, starts = np.unique(hit_keys, return_index=True)
    query_rows = unpack_pairs(baskets)[0]
    ends = np.searchsorted(hit_keys, pack_pairs(query_rows + 1, np.zeros_like(query_rows)))
    is_first = np.diff(query_rows, prepend=-1) != 0
    if split.kind is SplitKind.LAST:
        stops = np.searchsorted(hit_keys, baskets, "right")
    else:
        next_stops = np.searchsorted(hit_keys, hit_keys[np.minimum(starts + _NEXT_EVENTS, ends) - 1], "right")
        stops = np.where(is_first, ends, next_stops)
        keep_mask = is_first | (rng.random(len(query_rows)) * np.bincount(query_rows)[query_rows] < _LATER_STARTS)
        baskets, starts, stops, query_rows, is_first = (
            values[keep_mask] for values in (baskets, starts, stops, query_rows, is_first)
        )
    fresh = {}
    for name, events in logs.items():
        since = np.searchsorted(keys[name], pack_pairs(query_rows, np.zeros_like(query_rows)))
        bounds, before = rows.concatenate_ranges(since, np.where(is_first, since, np.searchsorted(keys[name], baskets)))
        fresh[name] = replace(events.take(before), sources=rows.expand_row_indices(bounds))
    bounds, hit_rows = rows.concatenate_ranges(starts, stops)
    relevant_keys = np.unique(pack_pairs(rows.expand_row_indices(bounds), hit_targets[hit_rows]))
    return LabelledQueries(
        Queries(sources[query_rows], fresh),
        from_keys(relevant_keys, np.ones(len(relevant_keys)), (len(query_rows), split.hidden.matrix.shape[1])),
    )


def _select_source_events(events: Events, sources: np.ndarray, source_count: int) -> Events:
    """Return the events of these sources, reindexed by their position in `sources`, sorted by that and then by time."""
    row_indices = np.full(source_count, -1, np.int32)
    row_indices[sources] = np.arange(len(sources))
    events = replace(events, sources=row_indices[events.sources], times=fill_missing_times(np.asarray(events.times)))
    events = events.take(events.sources >= 0)
    return events.take(np.lexsort((np.asarray(events.times), events.sources)))
