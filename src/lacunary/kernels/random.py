"""Counter-based random numbers, which depend on a seed and a stream number and never on the calling thread."""

import numpy as np
from numba import njit

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@njit(inline="always")
def _hash_state(state: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@njit(inline="always")
def seed_stream(seed: int, number: int) -> np.uint64:
    """Return the initial state of stream `number` of `seed`."""
    return _hash_state(_hash_state(np.uint64(seed)) + np.uint64(number) * _GOLDEN)


@njit(inline="always")
def draw_uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """Return the next state, and a number in [0, 1)."""
    state += _GOLDEN
    return state, np.int64(_hash_state(state) >> np.uint64(11)) * 2.0**-53


@njit(inline="always")
def draw_neighbour(state: np.uint64, indptr: np.ndarray, indices: np.ndarray, row: int) -> tuple[np.uint64, int]:
    """Return the next state, and a random column of a non-empty CSR row."""
    state, draw = draw_uniform(state)
    return state, indices[indptr[row] + int(draw * (indptr[row + 1] - indptr[row]))]


@njit(inline="always")
def has_entry(indptr: np.ndarray, indices: np.ndarray, row: int, column: int) -> bool:
    """Whether a CSR matrix with sorted indices has the entry, by binary search."""
    low, size = np.int64(indptr[row]), np.int64(indptr[row + 1] - indptr[row])
    if size == 0:
        return False
    while size > 1:
        half = size >> 1
        low += half * (indices[low + half] <= column)
        size -= half
    return indices[low] == column
