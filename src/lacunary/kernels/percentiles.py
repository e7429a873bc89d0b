"""Percentiles and z-scores of values within their group. Group k is `bounds[k]:bounds[k + 1]`."""

import numpy as np
from numba import njit

from lacunary.kernels.jit import kernel
from lacunary.kernels.simd import broadcast, load, select_if_above, store

_TILE = 32
_MAX_COUNTED_VALUES = 1_500
"""Up to this many values, counting with vector instructions is faster than sorting."""


@kernel()
def compute_percentiles_and_z_scores(
    values: np.ndarray, bounds: np.ndarray, reference: np.ndarray, reference_bounds: np.ndarray, tolerance: float
) -> np.ndarray:
    """Return each value's percentile and z-score among its group's `reference` values, shape (2, len(values)).

    Two values tie, and count half, if their relative difference is at most `tolerance`.
    """
    out = np.full((2, len(values)), np.nan, np.float32)
    scratch = np.zeros((3, _TILE), np.float32)
    lows, highs, counts = scratch[0], scratch[1], scratch[2]
    for group in range(len(bounds) - 1):
        others = reference[reference_bounds[group] : reference_bounds[group + 1]]
        size, total, squares = 0, 0.0, 0.0
        for other in others:
            if other == other:
                size, total, squares = size + 1, total + other, squares + np.float64(other) ** 2
        if not size:
            continue
        mean = total / size
        deviation = np.sqrt(max(squares / size - mean * mean, 0)) + tolerance * abs(mean) + 1e-12
        ordered = np.sort(others)[:size] if size > _MAX_COUNTED_VALUES else others
        for start in range(bounds[group], bounds[group + 1], _TILE):
            tile = values[start : min(start + _TILE, bounds[group + 1])]
            for index, value in enumerate(tile):
                margin = np.float32(tolerance) * abs(value)
                lows[index] = value - margin
                highs[index] = value + margin
            if size > _MAX_COUNTED_VALUES:
                for index in range(len(tile)):
                    counts[index] = _search_sorted(ordered, lows[index], False) + _search_sorted(
                        ordered, highs[index], True
                    )
            else:
                _count_below(others, size, lows, highs, counts)
            for index, value in enumerate(tile):
                out[0, np.uint64(start + index)] = counts[index] / np.float32(2 * size) if value == value else np.nan
                out[1, np.uint64(start + index)] = (value - mean) / deviation
    return out


@njit(inline="always")
def _count_below(others: np.ndarray, size: int, lows: np.ndarray, highs: np.ndarray, counts: np.ndarray) -> None:
    """For a tile, count the `size` numbers among `others` that are below each low, plus those at most each high."""
    low = load(lows, 0, _TILE)
    high = load(highs, 0, _TILE)
    below = broadcast(0, _TILE)
    within = broadcast(size, _TILE)
    for index in range(len(others)):
        other = broadcast(others[index], _TILE)
        below = select_if_above(low, other, below + broadcast(1, _TILE), below)
        within = select_if_above(other, high, within + broadcast(-1, _TILE), within)
    store(counts, 0, below + within)


@njit(inline="always")
def _search_sorted(ordered: np.ndarray, value: np.float32, is_right_side: bool) -> int:
    """Like `np.searchsorted`, which would make every command that loads this kernel import SciPy's linear algebra."""
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        if ordered[middle] < value or (is_right_side and ordered[middle] == value):
            low = middle + 1
        else:
            high = middle
    return low
