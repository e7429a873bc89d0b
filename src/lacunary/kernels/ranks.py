"""Ranks and sort orders within lists."""

import numpy as np

from lacunary.kernels.jit import kernel


@kernel()
def rank_within_lists(
    scores: np.ndarray, bounds: np.ndarray, list_indices: np.ndarray, entries: np.ndarray
) -> np.ndarray:
    """Return the rank, from 1, of `scores[entries[i]]` in list `list_indices[i]`, last among its ties."""
    ranks = np.empty(len(entries), np.int64)
    for index, entry in enumerate(entries):
        others, score, rank = scores[bounds[list_indices[index]] : bounds[list_indices[index] + 1]], scores[entry], 0
        for other in range(len(others)):
            rank += others[other] >= score
        ranks[index] = rank
    return ranks


@kernel()
def argsort_within_lists(scores: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return a stable descending order of each list."""
    order = np.empty(len(scores), np.int64)
    for group in range(len(bounds) - 1):
        start, stop = bounds[group], bounds[group + 1]
        order[start:stop] = start + np.argsort(-scores[start:stop], kind="mergesort")
    return order
