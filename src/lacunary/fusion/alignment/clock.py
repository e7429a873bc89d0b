"""Maps each row to an interval in [0, 1] within its sample, by timestamp or by relative progress."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from lacunary.fusion.data.dataset import Dataset, Modality

Span = tuple[np.ndarray, np.ndarray]
"""Each row's start and end."""

MAX_GAP_RATIO = 10
"""A gap of this many times a recording's duration indicates a different time origin."""
MIN_AGREEMENT = 0.9


@dataclass(frozen=True)
class Placement:
    """The rows' normalized spans, with each sample's origin and duration in seconds."""

    spans: Mapping[str, Span]
    origin: np.ndarray
    """For each sample, the time in seconds that maps to 0. NaN if the sample has no timestamps."""
    duration: np.ndarray


@dataclass(frozen=True)
class Clock:
    steps: Mapping[str, float]
    """The median time step in seconds of each modality that is aligned by time. Others use relative progress."""
    window: float = 0.0
    """The common duration of the training samples, or 0. A truncated sample is padded to it, not stretched."""
    from_zero: bool = False
    """Whether times are relative to each sample's start, so that a late first row implies missing data."""
    median_duration: float = 0.0
    """The median duration of the training samples, or 0 where it is not known."""
    consecutive: Sequence[str] = ()
    """The modalities that were consecutive in training, such as a question and its answer."""

    def normalize_spans(self, data: Dataset) -> Placement:
        """Return the normalized span of every row of `data`."""
        timed = self._compute_second_spans(data)
        first, last = _compute_extent(data, timed)
        max_start = self.window or (
            MAX_GAP_RATIO * np.maximum(last - first, self.median_duration) if self.median_duration else np.inf
        )
        origin = np.where(self.from_zero & (first >= 0) & (first < max_start), 0.0, first)
        duration = np.maximum(last - origin, max(self.window, 1e-9))
        spans = {}
        for name, rows in data.modalities.items():
            if name in timed:
                start, end = ((edge - origin[rows.sample]) / duration[rows.sample] for edge in timed[name])
                spans[name] = (start, end)
            else:
                spans[name] = compute_progress_spans(rows, len(data))
        return Placement(spans, origin, duration)

    def compute_extents(self, data: Dataset) -> dict[str, Span]:
        """Return each sample's first and last second by timed modality, the modality nearest to zero first."""
        extents = {
            name: _compute_extent(data, {name: span})
            for name, span in self._compute_second_spans(data).items()
            if len(span[0])
        }
        return dict(sorted(extents.items(), key=lambda item: np.nanmedian(np.abs(item[1][0]))))

    def _compute_second_spans(self, data: Dataset) -> dict[str, Span]:
        return {
            name: compute_second_spans(rows, self.steps[name])
            for name, rows in data.modalities.items()
            if name in self.steps
        }


def fit_clock(data: Dataset) -> Clock:
    """Return the time steps, origin and durations of the training samples."""
    steps = compute_time_steps(data)
    first, last = _compute_extent(data, Clock(steps)._compute_second_spans(data))
    if np.isnan(first).all():
        return Clock(steps)
    from_zero = bool(np.nanmedian(np.abs(first)) <= 0.25 * np.nanmedian(last - first))
    median_duration, long_duration = np.nanquantile(last - (0 if from_zero else first), [0.5, 0.9])
    window = float(long_duration) if median_duration >= 0.9 * long_duration else 0.0
    return Clock(
        steps,
        window,
        from_zero,
        float(median_duration),
        _find_consecutive_modalities(Clock(steps).compute_extents(data)),
    )


def compute_time_steps(data: Dataset) -> dict[str, float]:
    return {name: compute_median_step(rows) for name, rows in data.modalities.items() if rows.start is not None}


def compute_gaps(one: Span, other: Span) -> np.ndarray:
    """Return the seconds between two extents: negative if they overlap, NaN if either is missing."""
    return np.maximum(one[0] - other[1], other[0] - one[1])


def are_disjoint(gaps: np.ndarray) -> bool:
    """Return whether at least MIN_AGREEMENT of the non-NaN `gaps` are nonnegative."""
    observed_gaps = gaps[~np.isnan(gaps)]
    return bool(len(observed_gaps) and (observed_gaps >= 0).mean() >= MIN_AGREEMENT)


def _find_consecutive_modalities(extents: Mapping[str, Span]) -> list[str]:
    pairs = combinations(extents, 2)
    return sorted({name for a, b in pairs if are_disjoint(compute_gaps(extents[a], extents[b])) for name in (a, b)})


def compute_progress_spans(rows: Modality, sample_count: int) -> Span:
    """Return spans in which row i of n covers i/n to (i + 1)/n."""
    bounds = rows.compute_offsets(sample_count)
    rank = np.arange(len(rows.sample)) - bounds[rows.sample]
    length = np.diff(bounds)[rows.sample]
    return rank / length, (rank + 1) / length


def compute_median_step(rows: Modality) -> float:
    assert rows.start is not None
    steps = np.diff(rows.start)[np.diff(rows.sample) == 0]
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def compute_second_spans(rows: Modality, step: float) -> Span:
    """Return spans in seconds. A row without `end` lasts until the next row, or for `step` if a gap follows."""
    assert rows.start is not None
    if rows.end is not None:
        return rows.start, rows.end
    time_to_next = np.append(np.where(np.diff(rows.sample) == 0, np.diff(rows.start), np.inf), np.inf)[
        : len(rows.start)
    ]
    return rows.start, rows.start + np.where((time_to_next > 0) & (time_to_next <= 1.75 * step), time_to_next, step)


def _compute_extent(data: Dataset, timed: Mapping[str, Span]) -> Span:
    first = np.full(len(data), np.nan)
    last = np.full(len(data), np.nan)
    for name, (start, end) in timed.items():
        np.fmin.at(first, data.modalities[name].sample, start)
        np.fmax.at(last, data.modalities[name].sample, end)
    return first, last
