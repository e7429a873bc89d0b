"""Interaction events, and their aggregation by pair."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

_RELATIVE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Events:
    """An interaction log in columnar form. `sources` and `targets` are int32 node indices."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None = None
    """Signed, so that a return can cancel a purchase."""
    times: np.ndarray | None = None
    """NaN for an event with no time."""
    ratings: np.ndarray | None = None
    """NaN for an event with no rating."""

    def __len__(self) -> int:
        return len(self.sources)

    def iter_columns(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name and array of each column that is not None."""
        return ((name, values) for name, values in vars(self).items() if values is not None)

    def take(self, rows: np.ndarray) -> Events:
        return Events(**{name: values[rows] for name, values in self.iter_columns()})

    @staticmethod
    def concatenate(parts: Sequence[Events]) -> Events:
        """Concatenate logs. All must have the columns of the first."""
        names = [name for name, _ in parts[0].iter_columns()]
        return Events(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


@dataclass(frozen=True)
class PairTotals:
    """One row per distinct pair, sorted by `keys`."""

    keys: np.ndarray
    weights: np.ndarray
    """The summed weights, or 1 where the events have none."""
    signs: np.ndarray
    """1 for an edge, -1 for a pair that was rated or voted down, and 0 for one that cancels out."""
    times: np.ndarray | None
    """The time of the pair's first event. An event with no time counts as the oldest."""


def pack_pairs(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return an int64 key for each pair, which sorts by source and then by target."""
    return (sources.astype(np.int64) << 32) | targets


def unpack_pairs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sources and targets of keys from `pack_pairs`."""
    return (keys >> 32).astype(np.int32), (keys & 0xFFFFFFFF).astype(np.int32)


def aggregate_events(events: Events, liked: float | None) -> PairTotals:
    """Aggregate events by pair. The sign is that of the summed weights, or -1 if the latest rating is below `liked`."""
    keys, pair_indices = np.unique(pack_pairs(events.sources, events.targets), return_inverse=True)
    weights: np.ndarray = np.ones(len(keys))
    signs = np.ones(len(keys), np.int8)
    if events.weights is not None:
        weights = np.bincount(pair_indices, events.weights, len(keys))
        volumes = np.bincount(pair_indices, np.abs(events.weights), len(keys))
        signs = (np.sign(weights) * (np.abs(weights) > _RELATIVE_TOLERANCE * volumes)).astype(np.int8)
    times = None if events.times is None else fill_missing_times(events.times)
    if events.ratings is not None and liked is not None:
        rated_rows = np.flatnonzero(~np.isnan(events.ratings))
        if times is not None:
            rated_rows = rated_rows[np.argsort(times[rated_rows], kind="stable")]
        latest = np.full(len(keys), -1)
        np.maximum.at(latest, pair_indices[rated_rows], np.arange(len(rated_rows)))
        signs[np.append(events.ratings[rated_rows], np.inf)[latest] < liked] = -1
    if times is None:
        return PairTotals(keys, weights, signs, None)
    first_times = np.full(len(keys), np.inf)
    positive_rows = slice(None) if events.weights is None else events.weights > 0
    np.minimum.at(first_times, pair_indices[positive_rows], times[positive_rows])
    return PairTotals(keys, weights, signs, first_times)


def symmetrize_totals(one_way: PairTotals) -> PairTotals:
    """Return each pair in both directions. A pair that has both takes the larger weight and the earlier time."""
    sources, targets = unpack_pairs(one_way.keys)
    keys, pair_indices = np.unique(np.append(one_way.keys, pack_pairs(targets, sources)), return_inverse=True)

    def combine(reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        result = np.empty(len(keys), values.dtype)
        result[pair_indices] = np.tile(values, 2)
        reduction.at(result, pair_indices, np.tile(values, 2))
        return result

    is_edge = combine(np.maximum, one_way.signs) > 0
    signs = np.where(is_edge, 1, combine(np.minimum, one_way.signs))
    times = None if one_way.times is None else combine(np.minimum, one_way.times)
    return PairTotals(keys, combine(np.maximum, one_way.weights), signs, times)


def fill_missing_times(times: np.ndarray) -> np.ndarray:
    """Replace NaN by the earliest time."""
    is_missing = np.isnan(times)
    return np.where(is_missing, 0 if is_missing.all() else np.nanmin(times), times) if is_missing.any() else times
