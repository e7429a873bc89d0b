"""Propagation over a sparse operator for a block of sources at once.

A state is an array with a row per node and a SIMD lane per source, with a sorted list of its non-zero rows. A full
row is one cache line and one vector operation. A single source gets one lane, so that its states fit in the cache.
Lanes never mix and rows are visited in order, so a source's values are bit-identical in any block.
"""

from typing import Any

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from lacunary.kernels.jit import kernel
from lacunary.kernels.rows import prefetch_line
from lacunary.kernels.simd import broadcast, load, mask_lanes_above, store
from lacunary.kernels.top_k import pack_key, select_largest, unpack_value, write_largest

Lanes = tuple[int, ...]
"""The numbers of a state's lanes. Kernels are compiled for each count."""

LANES = 16
ALL_LANES, ONE_LANE = tuple(range(LANES)), (0,)
_PREFETCH_DISTANCE = 16
_SAMPLED_ROWS = 2_000
_BIN_SHIFT = 21
"""A positive float32's top bits sort as the float does; these make four bins to each power of two."""


@njit(inline="always")
def _load_scaled(weight: np.float32, values: np.ndarray, row: int, lanes: Lanes) -> Any:
    return broadcast(weight, lanes) * load(values, row, lanes)


@njit(inline="always")
def add_row(out: np.ndarray, out_row: int, weight: np.float32, values: np.ndarray, row: int, lanes: Lanes) -> None:
    """Add weight * values[row] to out[out_row]."""
    store(out, out_row, load(out, out_row, lanes) + _load_scaled(weight, values, row, lanes))


@njit(inline="always")
def get_positive_lanes(values: np.ndarray, row: int, lanes: Lanes) -> int:
    """Return a bit for each positive lane of values[row]. On a large graph, most rows have only one."""
    return mask_lanes_above(load(values, row, lanes), broadcast(0, lanes))


@kernel()
def scatter_first_hop(
    indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, out: np.ndarray, touched: np.ndarray
) -> None:
    """Add row k of a sparse matrix to lane k."""
    for lane in range(len(indptr) - 1):
        for edge in range(indptr[lane], indptr[lane + 1]):
            out[indices[edge], lane] += weights[edge]
            touched[indices[edge]] = 1


@kernel()
def push(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
    touched: np.ndarray,
    lanes: Lanes,
) -> None:
    """Add operator.T @ values to `out`, over the non-zero `rows`, and mark the reached rows in `touched`."""
    for row in rows:
        for edge in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            end = np.uint32(indices[edge])
            add_row(out, end, weights[edge], values, row, lanes)
            touched[end] = 1


@kernel()
def gather(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    ends: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
    lanes: Lanes,
) -> None:
    """Compute a hop over every edge, overwriting `out`.

    Row k of the operator has the edges that arrive at `ends[k]`.

    With the rows sorted by length, no loop exit is mispredicted, and an edge takes a fraction of its time in `push`.
    """
    for row, end in enumerate(ends):
        total = broadcast(0, lanes)
        for edge in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            total = total + _load_scaled(weights[edge], values, indices[edge], lanes)
        store(out, end, total)


@kernel()
def count_outgoing_edges(indptr: np.ndarray, rows: np.ndarray) -> int:
    """Count the edges of `rows`: exactly for up to a few thousand rows, and otherwise from an even sample."""
    step = 1 + len(rows) // _SAMPLED_ROWS
    edge_count = 0
    for row in rows[::step]:
        edge_count += indptr[row + 1] - indptr[row]
    return edge_count * step


@kernel()
def push_within_budget(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
    touched: np.ndarray,
    lanes: Lanes,
    mean_weight: np.ndarray,
    budget: int,
) -> None:
    """Like `push`, but each lane follows at most `budget` edges: those with the largest contributions."""
    work = np.zeros((len(lanes), 2**31 >> _BIN_SHIFT), np.int64)
    for index, row in enumerate(rows):
        prefetch_line(values, rows[min(index + _PREFETCH_DISTANCE, len(rows) - 1)])
        degree = indptr[row + 1] - indptr[row]
        lane_bits = get_positive_lanes(values, row, lanes) if degree <= budget else 0
        while lane_bits:
            lane, lane_bits = trailing_zeros(lane_bits), lane_bits & (lane_bits - 1)
            work[lane, _bin(values[row, lane] * mean_weight[row])] += degree
    # Bins above a lane's `edge_bin` fit in the budget; what is left of it goes to that bin's first rows.
    edge_bin, remaining = np.zeros(len(lanes), np.int64), np.full(len(lanes), budget)
    for lane in lanes:
        level = work.shape[1] - 1
        while level > 0 and work[lane, level] <= remaining[lane]:
            remaining[lane] -= work[lane, level]
            level -= 1
        edge_bin[lane] = level
    selected_rows = np.empty(len(rows), np.int32)
    selected_values = np.empty((min(len(rows), len(lanes) * budget) + 1, len(lanes)), np.float32)
    selected_count = 0
    for index, row in enumerate(rows):
        prefetch_line(values, rows[min(index + _PREFETCH_DISTANCE, len(rows) - 1)])
        degree, is_selected = indptr[row + 1] - indptr[row], False
        lane_bits = get_positive_lanes(values, row, lanes) if 0 < degree <= budget else 0
        store(selected_values, selected_count, broadcast(0, lanes))
        while lane_bits:
            lane, lane_bits = trailing_zeros(lane_bits), lane_bits & (lane_bits - 1)
            level = _bin(values[row, lane] * mean_weight[row])
            if level > edge_bin[lane] or (level == edge_bin[lane] and degree <= remaining[lane]):
                remaining[lane] -= degree * (level == edge_bin[lane])
                selected_values[selected_count, lane], is_selected = values[row, lane], True
        selected_rows[selected_count] = row
        selected_count += is_selected
    _scatter(indptr, indices, weights, selected_values, selected_rows[:selected_count], out, touched, lanes)


@kernel()
def _scatter(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    row_values: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
    touched: np.ndarray,
    lanes: Lanes,
) -> None:
    """Like `push`, with `row_values[i]` the value of `rows[i]`.

    Prefetches, since on a large graph each edge misses the cache.
    """
    for index, row in enumerate(rows):
        later, soon = indptr[rows[min(index + 8, len(rows) - 1)]], rows[min(index + 2, len(rows) - 1)]
        prefetch_line(indices, later)
        prefetch_line(weights, later)
        for edge in range(indptr[soon], min(indptr[soon + 1], indptr[soon] + _PREFETCH_DISTANCE)):
            prefetch_line(out, indices[edge])
        for edge in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            prefetch_line(out, indices[min(np.int64(edge) + _PREFETCH_DISTANCE, indptr[row + 1] - 1)])
            end = np.uint32(indices[edge])
            add_row(out, end, weights[edge], row_values, index, lanes)
            touched[end] = 1


@njit(inline="always")
def _bin(value: np.float32) -> np.int32:
    return np.float32(value).view(np.int32) >> _BIN_SHIFT


@kernel()
def pull(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    targets: np.ndarray,
    pairs: np.ndarray,
    groups: np.ndarray,
    total: np.ndarray,
    max_term: np.ndarray,
    lanes: Lanes,
) -> None:
    """Compute a last hop at the requested targets only. The operator has a row per target.

    Pair `pairs[i]` requests `targets[i]` in the lane of its group, and gets the sum and its largest term. Any order
    works. The fastest is by degree, as in `gather`, and then by target, so that one row serves all its lanes.
    """
    results = np.empty((2, len(lanes)), np.float32)
    last = len(targets) - 1
    for index, pair in enumerate(pairs):
        prefetch_line(indptr, targets[min(index + 2 * _PREFETCH_DISTANCE, last)])
        soon = indptr[targets[min(index + _PREFETCH_DISTANCE, last)]]
        prefetch_line(indices, soon)
        prefetch_line(weights, soon)
        target = np.uint32(targets[index])
        if not index or target != targets[index - 1]:
            summed = best = broadcast(0, lanes)
            for edge in range(np.uint64(indptr[target]), np.uint64(indptr[target + 1])):
                term = _load_scaled(weights[edge], values, indices[edge], lanes)
                summed = summed + term
                best = max(best, term)
            store(results, 0, summed)
            store(results, 1, best)
        lane = np.uint32(groups[pair]) % len(lanes)
        total[pair] = results[0, lane]
        max_term[pair] = results[1, lane]


@kernel()
def take_touched(touched: np.ndarray) -> np.ndarray:
    """Return the marked rows in order, and clear the marks. The length of `touched` is a multiple of 8."""
    rows = np.empty(len(touched), np.int32)
    words = touched.view(np.uint64)
    row_count = 0
    for word in range(len(words)):
        if words[word]:
            for row in range(8 * word, 8 * word + 8):
                rows[row_count] = row
                row_count += touched[row]
            words[word] = 0
    return rows[:row_count]


@kernel()
def clear_rows(values: np.ndarray, rows: np.ndarray, lanes: Lanes) -> None:
    for row in rows:
        store(values, row, broadcast(0, lanes))


@kernel()
def add_normalized(
    values: np.ndarray, rows: np.ndarray, weight: float, out: np.ndarray, touched: np.ndarray, lanes: Lanes
) -> None:
    """Add weight * values to `out`, with each lane scaled to sum to one."""
    scale = np.zeros((1, len(lanes)), np.float32)
    for row in rows:
        add_row(scale, 0, np.float32(1), values, row, lanes)
    for lane in lanes:
        scale[0, lane] = weight / scale[0, lane] if scale[0, lane] > 1e-30 else 0
    for row in rows:
        touched[row] = 1
        store(out, row, load(out, row, lanes) + load(scale, 0, lanes) * load(values, row, lanes))


@kernel()
def find_largest_rows(values: np.ndarray, rows: np.ndarray, allowed: np.ndarray, k: int, lanes: Lanes) -> np.ndarray:
    """Return each lane's `k` largest positive rows among `allowed`, in order, padded with -1.

    The lower row wins a tie.
    """
    # Keys accumulate in a buffer that is truncated to the best k whenever it is full.
    keys = np.empty((len(lanes), 4 * k), np.int64)
    key_counts = np.zeros(len(lanes), np.int64)
    floors = np.zeros((1, len(lanes)), np.float32)
    for row in rows:
        lane_bits = mask_lanes_above(_load_scaled(np.float32(allowed[row]), values, row, lanes), load(floors, 0, lanes))
        while lane_bits:
            lane, lane_bits = trailing_zeros(lane_bits), lane_bits & (lane_bits - 1)
            keys[lane, key_counts[lane]] = pack_key(values[row, lane], row)
            key_counts[lane] += 1
            if key_counts[lane] == keys.shape[1]:
                floors[0, lane] = unpack_value(select_largest(keys[lane], k))
                key_counts[lane] = k
    best = np.full((len(lanes), k), -1, np.int32)
    for lane in lanes:
        write_largest(keys[lane, : key_counts[lane]], best[lane], np.empty(k, np.float32))
    return best
