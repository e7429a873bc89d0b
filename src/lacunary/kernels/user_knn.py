"""User-kNN features: the overlap of a source with its peers, which are the lists that share an item with it.

`histories` has a row for each source of a block. `lists` has a row for each peer, and `holders` is its transpose.
Each is a pair (indptr, indices). A source is not its own peer: `sources` gives its row among the peers, or -1.
"""

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from lacunary.kernels.jit import kernel
from lacunary.kernels.simd import broadcast, get_lane, load, store
from lacunary.kernels.top_k import select_largest

Pattern = tuple[np.ndarray, np.ndarray]

MEASURES = ("cosine", "containment", "resource allocation")
STATISTICS = ("largest", "second", "mean", "least")
_SLOTS = 4
"""The MEASURES of a peer, then 1 if it overlaps at all."""
MAX_PEERS = 64
"""One bit per peer in a 64-bit word."""


@kernel()
def compute_overlap_features(
    histories: Pattern,
    history_degrees: np.ndarray,
    sources: np.ndarray,
    holders: Pattern,
    degrees: np.ndarray,
    target_degrees: np.ndarray,
    bounds: np.ndarray,
    targets: np.ndarray,
) -> np.ndarray:
    """Return each of STATISTICS for each of MEASURES over the target's holders, then the overlapping fraction."""
    out = np.full((len(MEASURES) * len(STATISTICS) + 1, len(targets)), np.nan, np.float32)
    measures = np.zeros((len(degrees), _SLOTS), np.float32)
    seen_peers = np.empty(len(degrees) + 1, np.int32)
    for group, source in enumerate(sources):
        peer_count = 0
        for item in _get_row(histories, group):
            for peer in _get_row(holders, item):
                if peer != source:
                    seen_peers[peer_count] = peer
                    peer_count += measures[peer, 0] == 0
                    measures[peer, 0] += 1
                    measures[peer, 2] += 1 / target_degrees[item]
        for peer in seen_peers[:peer_count]:
            shared = measures[peer, 0]
            measures[peer, 0] = shared / np.sqrt(history_degrees[group] * degrees[peer])
            measures[peer, 1] = shared / degrees[peer]
            measures[peer, 2] /= np.sqrt(degrees[peer])
            measures[peer, 3] = 1
        for pair in range(bounds[group], bounds[group + 1]):
            start, stop = holders[0][targets[pair]], holders[0][targets[pair] + 1]
            if stop > start:
                _summarize_measures(measures, holders[1], start, stop, out, pair)
        for peer in seen_peers[:peer_count]:
            store(measures, peer, broadcast(0, _SLOTS))
    return out


@njit(inline="always")
def _get_row(pattern: Pattern, row: int) -> np.ndarray:
    return pattern[1][pattern[0][row] : pattern[0][row + 1]]


@njit(inline="always")
def _summarize_measures(
    measures: np.ndarray, peers: np.ndarray, start: int, stop: int, out: np.ndarray, pair: int
) -> None:
    first = second = total = broadcast(0, _SLOTS)
    smallest = broadcast(np.inf, _SLOTS)
    for index in range(np.uint64(start), np.uint64(stop)):
        values = load(measures, peers[index], _SLOTS)
        second = max(second, min(first, values))
        first = max(first, values)
        total = total + values
        smallest = min(smallest, values)
    for measure in range(len(MEASURES)):
        out[4 * measure, pair] = get_lane(first, measure)
        out[4 * measure + 1, pair] = get_lane(second, measure)
        out[4 * measure + 2, pair] = get_lane(total, measure) / np.float32(stop - start)
        out[4 * measure + 3, pair] = get_lane(smallest, measure)
    out[-1, pair] = get_lane(total, _SLOTS - 1) / np.float32(stop - start)


@kernel()
def solve_local_ease(
    histories: Pattern,
    history_degrees: np.ndarray,
    sources: np.ndarray,
    lists: Pattern,
    holders: Pattern,
    degrees: np.ndarray,
    target_degrees: np.ndarray,
    ridge: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each source's MAX_PEERS nearest peers by cosine, and their weights in a ridge regression of its history.

    This is source-side EASE (Steck, 2019) on a neighbourhood, so no dense source x source matrix is needed. Both
    results have a row per source, padded with -1 and 0.
    """
    nearest = np.full((len(sources), MAX_PEERS), -1, np.int32)
    weights = np.zeros((len(sources), MAX_PEERS), np.float32)
    shared = np.zeros(len(degrees), np.float32)
    keys = np.empty(len(degrees) + 1, np.int64)
    peer_bits = np.zeros(len(target_degrees), np.uint64)
    for group, source in enumerate(sources):
        peer_count = 0
        for item in _get_row(histories, group):
            for holder in _get_row(holders, item):
                peer = np.uint32(holder)
                keys[peer_count] = peer
                peer_count += (shared[peer] == 0) & (holder != source)
                shared[peer] += holder != source
        for index in range(peer_count):
            peer = keys[index]
            cosine = shared[peer] / np.sqrt(history_degrees[group] * degrees[peer])
            keys[index] = (np.int64(cosine * 2**24) << 32) | peer
            shared[peer] = 0
        if peer_count > MAX_PEERS:
            select_largest(keys[:peer_count], MAX_PEERS)
        peers = keys[: min(peer_count, MAX_PEERS)] & 0x7FFFFFFF
        nearest[group, : len(peers)] = peers
        _solve_cholesky(
            _build_normal_equations(_get_row(histories, group), peers, lists, target_degrees, peer_bits),
            ridge,
            weights[group],
        )
    return nearest, weights


@kernel()
def _build_normal_equations(
    history: np.ndarray, peers: np.ndarray, lists: Pattern, target_degrees: np.ndarray, peer_bits: np.ndarray
) -> np.ndarray:
    """Return the lower triangle of the peers' Gram matrix, with the right-hand side below it.

    Popular items weigh less.
    """
    system = np.zeros((len(peers) + 1, len(peers)))
    for row in range(len(peers) + 1):
        for item in _get_row(lists, peers[row]) if row < len(peers) else history:
            if row < len(peers):
                peer_bits[item] |= np.uint64(1) << np.uint64(row)
            bits = peer_bits[item]
            weight = 1 / np.sqrt(max(target_degrees[item], np.float32(1)))
            while bits:
                system[row, trailing_zeros(bits)] += weight
                bits &= bits - np.uint64(1)
    for peer in peers:
        for item in _get_row(lists, peer):
            peer_bits[item] = 0
    return system


@kernel(fastmath={"reassoc", "contract"})
def _solve_cholesky(system: np.ndarray, ridge: float, weights: np.ndarray) -> None:
    """Solve by Cholesky factorisation, in place. On the last row the same recurrence is the forward substitution."""
    size = system.shape[1]
    for row in range(size + 1):
        for column in range(min(row + 1, size)):
            value = system[row, column]
            for index in range(column):
                value -= system[row, index] * system[column, index]
            system[row, column] = np.sqrt(value + ridge) if row == column else value / system[column, column]
    for row in range(size - 1, -1, -1):
        weight = system[size, row] / system[row, row]
        weights[row] = weight
        for column in range(row):
            system[size, column] -= weight * system[row, column]


@kernel()
def compute_weight_features(
    nearest: np.ndarray, weights: np.ndarray, holders: Pattern, peer_count: int, bounds: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return rows of the sum, maximum and minimum of the `solve_local_ease` weights of the target's holders."""
    out = np.full((3, len(targets)), np.nan, np.float32)
    peer_weights = np.zeros(peer_count + 1, np.float32)
    indptr, indices = holders
    for group in range(len(nearest)):
        for index in range(MAX_PEERS):
            peer_weights[nearest[group, index]] = weights[group, index]
        for pair in range(bounds[group], bounds[group + 1]):
            total = largest = np.float32(0)
            smallest = np.float32(np.inf)
            for edge in range(np.uint64(indptr[targets[pair]]), np.uint64(indptr[targets[pair] + 1])):
                value = peer_weights[np.uint32(indices[edge])]
                total += value
                largest = max(largest, value)
                smallest = min(smallest, value)
            if smallest < np.inf:
                out[0, pair] = total
                out[1, pair] = largest
                out[2, pair] = smallest
        for peer in nearest[group]:
            peer_weights[peer] = 0
    return out
