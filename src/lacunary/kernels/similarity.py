"""Similarities between vectors, for listed pairs. Pairs are grouped: group k is `bounds[k]:bounds[k + 1]`."""

import numpy as np
from numba import njit

from lacunary.kernels.jit import kernel

_SIMD = {"reassoc", "contract", "nsz"}
_TILE, _TERMS = 512, 8


@njit(fastmath=_SIMD, inline="always")
def _dot_rows(left: np.ndarray, row: int, right: np.ndarray, other: int) -> np.float32:
    total = np.float32(0)
    for index in range(left.shape[1]):
        total += left[row, index] * right[other, index]
    return total


@kernel(fastmath=_SIMD)
def compute_pair_dots(left: np.ndarray, rows: np.ndarray, right: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return left[rows[i]] . right[others[i]] for each i."""
    out = np.empty(len(rows), np.float32)
    for pair in range(len(rows)):
        out[pair] = _dot_rows(left, rows[pair], right, others[pair])
    return out


@kernel(fastmath={"contract"})
def multiply_deterministically(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return left @ right, with each entry bit-identical whatever the other rows are, which BLAS does not guarantee."""
    out = np.zeros((len(left), right.shape[1]), np.float32)
    whole = len(right) - len(right) % _TERMS
    for start in range(0, right.shape[1], _TILE):
        size = min(_TILE, right.shape[1] - start)
        for first in range(0, whole, _TERMS):
            for row in range(len(left)):
                for column in range(np.uint64(start), np.uint64(start + size)):
                    total = out[row, column]
                    for term in range(_TERMS):
                        total += left[row, np.uint64(first + term)] * right[np.uint64(first + term), column]
                    out[row, column] = total
    for index in range(whole, len(right)):
        for row in range(len(left)):
            for column in range(right.shape[1]):
                out[row, column] += left[row, index] * right[index, column]
    return out


@kernel(fastmath=_SIMD)
def compute_neighbour_similarities(
    indptr: np.ndarray,
    indices: np.ndarray,
    vectors: np.ndarray,
    rows: np.ndarray,
    others: np.ndarray,
    nodes: np.ndarray,
) -> np.ndarray:
    """Return statistics of the dot products of `others[nodes[i]]` with the `vectors` of the neighbours of `rows[i]`.

    The four output rows are the maximum, the mean of the top three, the mean and the standard deviation. They are
    NaN for a row with no neighbours.
    """
    out = np.full((4, len(nodes)), np.nan, np.float32)
    for pair in range(len(nodes)):
        start, stop = indptr[rows[pair]], indptr[rows[pair] + 1]
        first = second = third = np.float32(-2)
        total = squares = np.float32(0)
        for edge in range(start, stop):
            value = _dot_rows(vectors, np.uint32(indices[edge]), others, np.uint32(nodes[pair]))
            total += value
            squares += value * value
            third = max(third, min(second, value))
            second = max(second, min(first, value))
            first = max(first, value)
        size = stop - start
        if size:
            out[0, pair] = first
            out[1, pair] = (first + second + third) / 3 if size > 3 else total / size
            out[2, pair] = total / size
            out[3, pair] = np.sqrt(max(0, squares / size - (total / size) ** 2))
    return out


@kernel()
def compute_profile_cosines(
    history_indptr: np.ndarray,
    history: np.ndarray,
    indptr: np.ndarray,
    words: np.ndarray,
    weights: np.ndarray,
    width: int,
    bounds: np.ndarray,
    targets: np.ndarray,
) -> np.ndarray:
    """Return the cosine of each target's sparse unit row to the sum of its group's history rows; NaN if either is
    empty.
    """
    out = np.full(len(targets), np.nan, np.float32)
    profile = np.zeros(width, np.float32)
    for group in range(len(bounds) - 1):
        items = history[history_indptr[group] : history_indptr[group + 1]]
        squares = 0.0
        for item in items:
            for cell in range(indptr[item], indptr[item + 1]):
                squares += weights[cell] * (2 * profile[words[cell]] + weights[cell])
                profile[words[cell]] += weights[cell]
        for pair in range(bounds[group], bounds[group + 1]):
            start, stop = indptr[targets[pair]], indptr[targets[pair] + 1]
            if squares > 0 and stop > start:
                total = 0.0
                for cell in range(start, stop):
                    total += weights[cell] * profile[words[cell]]
                out[pair] = total / np.sqrt(squares)
        for item in items:
            for cell in range(indptr[item], indptr[item + 1]):
                profile[words[cell]] = 0
    return out


@kernel(fastmath=_SIMD)
def compute_pair_distances(left: np.ndarray, rows: np.ndarray, right: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return rows of Euclidean distance, Manhattan distance, and the deviation and absolute sum of the elementwise
    product.
    """
    out = np.empty((4, len(rows)), np.float32)
    width = left.shape[1]
    for pair in range(len(rows)):
        one, other = left[rows[pair]], right[others[pair]]
        euclid = manhattan = total = squares = absolute = np.float32(0)
        for index in range(width):
            gap, term = one[index] - other[index], one[index] * other[index]
            euclid, manhattan = euclid + gap * gap, manhattan + abs(gap)
            total, squares, absolute = total + term, squares + term * term, absolute + abs(term)
        out[0, pair], out[1, pair] = np.sqrt(euclid), manhattan
        out[2, pair], out[3, pair] = np.sqrt(max(0, squares / width - (total / width) ** 2)), absolute
    return out
