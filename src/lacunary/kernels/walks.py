"""Random walks on CSR graphs. Walk i uses stream i of the seed, and -1 pads one that ends early."""

import numpy as np
from numba import njit, prange

from lacunary.kernels.jit import kernel
from lacunary.kernels.random import draw_neighbour, draw_uniform, has_entry, seed_stream


@njit(inline="always")
def _sample_step(
    state: np.uint64, indptr: np.ndarray, indices: np.ndarray, totals: np.ndarray, node: int
) -> tuple[np.uint64, int]:
    if len(totals) == 0:
        return draw_neighbour(state, indptr, indices, node)
    state, draw = draw_uniform(state)
    low, high = np.int64(indptr[node]), np.int64(indptr[node + 1])
    threshold = totals[low] + draw * (totals[high] - totals[low])
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if totals[middle] <= threshold else (low, middle)
    return state, indices[low]


@kernel(parallel=True)
def sample_biased_walks(
    indptr: np.ndarray,
    indices: np.ndarray,
    totals: np.ndarray,
    starts: np.ndarray,
    length: int,
    p: float,
    q: float,
    seed: int,
) -> np.ndarray:
    """Return Node2Vec walks by rejection sampling, which needs no table beyond the graph itself.

    A step back has the weight 1/p, a step to a neighbour of the previous node 1, and any other 1/q. `totals` is the
    cumulative sum of the edge weights from 0, or empty if all are equal.
    """
    walks = np.full((len(starts), length), -1, np.int32)
    max_weight = max(1 / p, 1.0, 1 / q)
    for walk in prange(len(starts)):
        state = seed_stream(seed, walk)
        previous, node = np.int64(-1), np.int64(starts[walk])
        walks[walk, 0] = node
        for position in range(1, length):
            degree = indptr[node + 1] - indptr[node]
            if degree == 0:
                break
            while True:
                state, proposal = _sample_step(state, indptr, indices, totals, node)
                if previous < 0 or degree == 1:
                    break
                state, draw = draw_uniform(state)
                threshold = draw * max_weight
                if proposal == previous:
                    accepted = threshold < 1 / p
                elif (threshold < 1) == (threshold < 1 / q):  # the outcome does not depend on the edge
                    accepted = threshold < 1
                else:
                    accepted = (threshold < 1) == has_entry(indptr, indices, previous, proposal)
                if accepted:
                    break
            previous, node = node, np.int64(proposal)
            walks[walk, position] = node
    return walks


@kernel(parallel=True)
def sample_cyclic_walks(
    indptrs: np.ndarray, indices: np.ndarray, starts: np.ndarray, length: int, seed: int
) -> np.ndarray:
    """Return walks whose step t follows graph t modulo the number of graphs. Each row of `indptrs` is a graph."""
    walks = np.full((len(starts), length), -1, np.int32)
    for walk in prange(len(starts)):
        state = seed_stream(seed, walk)
        node = starts[walk]
        walks[walk, 0] = node
        for position in range(1, length):
            indptr = indptrs[(position - 1) % len(indptrs)]
            if indptr[node + 1] == indptr[node]:
                break
            state, node = draw_neighbour(state, indptr, indices, node)
            walks[walk, position] = node
    return walks
