"""Products of sparse queries and sparse tables, a row at a time: at given targets, or only the largest.

A `Csr` is (indptr, indices, data). Its rows need not be sorted, and may repeat an entry.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from lacunary.kernels.jit import kernel
from lacunary.kernels.simd import broadcast, load, mask_lanes_above
from lacunary.kernels.top_k import pack_key, select_largest, unpack_value, write_largest

_WIDTH = 32
Csr = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel()
def compute_products_at(queries: Csr, table: Csr, width: int, bounds: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return two rows: (queries @ table)[group, target] for each pair, and the largest term of that sum."""
    out = np.zeros((2, len(targets)), np.float32)
    pair_slots = np.zeros(width, np.uint32)
    indptr, indices, data = table
    for group in range(len(bounds) - 1):
        for pair in range(bounds[group], bounds[group + 1]):
            pair_slots[targets[pair]] = pair + 1
        for entry in range(queries[0][group], queries[0][group + 1]):
            row = queries[1][entry]
            for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                slot = np.int64(pair_slots[np.uint32(indices[cell])])
                if slot:
                    term = queries[2][entry] * data[cell]
                    out[0, slot - 1] += term
                    out[1, slot - 1] = max(out[1, slot - 1], term)
        for pair in range(bounds[group], bounds[group + 1]):
            for statistic in range(2):
                out[statistic, pair] = out[statistic, pair_slots[targets[pair]] - 1]
        for pair in range(bounds[group], bounds[group + 1]):
            pair_slots[targets[pair]] = 0
    return out


@kernel()
def find_largest_products(
    queries: Csr, table: Csr, scales: np.ndarray, blocked: Csr, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and values of the `k` largest positive entries in each row of (queries @ table) * scales.

    They are in descending order, padded with -1 and 0, and exclude the row's `blocked` columns. The lower column
    wins a tie.
    """
    row_count = len(queries[0]) - 1
    columns = np.full((row_count, k), -1, np.int32)
    values = np.zeros((row_count, k), np.float32)
    sums = np.zeros(len(scales), np.float32)
    is_seen = np.zeros(len(scales), np.bool_)
    keys = np.empty(len(scales) + 1, np.int64)
    indptr, indices, data = table
    for group in range(row_count):
        key_count = 0
        for entry in range(queries[0][group], queries[0][group + 1]):
            row = queries[1][entry]
            weight = queries[2][entry]
            for cell in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                column = np.uint32(indices[cell])
                keys[key_count] = column
                key_count += not is_seen[column]
                is_seen[column] = True
                sums[column] += weight * data[cell]
        for entry in range(blocked[0][group], blocked[0][group + 1]):
            sums[blocked[1][entry]] = 0
        positive_count = 0
        for index in range(key_count):
            column = keys[index]
            value = sums[column] * scales[column]
            keys[positive_count] = pack_key(value, column)
            positive_count += value > 0
            sums[column] = 0
            is_seen[column] = False
        write_largest(keys[:positive_count], columns[group], values[group])
    return columns, values


@kernel()
def find_largest_columns(
    scores: np.ndarray, column_ids: np.ndarray, allowed: np.ndarray, blocked: Csr, k: int
) -> np.ndarray:
    """Like the columns of `find_largest_products`, for dense scores of any sign.

    Column j of `scores` is `column_ids[j]`.
    """
    columns = np.full((len(scores), k), -1, np.int32)
    values = np.empty(k, np.float32)
    is_blocked = np.zeros(len(allowed), np.bool_)
    keys = np.empty(3 * k, np.int64)
    for row in range(len(scores)):
        row_blocked = blocked[1][blocked[0][row] : blocked[0][row + 1]]
        is_blocked[row_blocked] = True
        key_count = 0
        floor = np.float32(-np.inf)
        row_scores = np.ascontiguousarray(scores[row])
        for start in range(0, len(column_ids), _WIDTH):
            lane_bits = (1 << min(_WIDTH, len(column_ids) - start)) - 1
            if start + _WIDTH <= len(column_ids):
                lane_bits &= ~mask_lanes_above(broadcast(floor, _WIDTH), load(row_scores, start // _WIDTH, _WIDTH))
            while lane_bits:
                index, lane_bits = start + trailing_zeros(lane_bits), lane_bits & (lane_bits - 1)
                keys[key_count] = pack_key(row_scores[index], column_ids[index])
                key_count += (row_scores[index] >= floor) & allowed[column_ids[index]] & ~is_blocked[column_ids[index]]
                if key_count == len(keys):
                    floor = unpack_value(select_largest(keys, k))
                    key_count = k
        is_blocked[row_blocked] = False
        write_largest(keys[:key_count], columns[row], values)
    return columns


@kernel()
def fuse_rankings(
    rankings: np.ndarray,
    credits: np.ndarray,
    fused_count: int,
    popular: np.ndarray,
    width: int,
    blocked: Csr,
    candidate_count: int,
) -> np.ndarray:
    """Return, per source, the `fused_count` targets with the highest summed credit, then `popular` ones; padded with
    -1.

    `rankings` has shape (retrievers, sources, ranks), padded with -1. A target gets `credits[retriever, rank]` from
    each retriever.
    """
    candidates = np.full((rankings.shape[1], candidate_count), -1, np.int32)
    sums = np.zeros(width, np.float32)
    values = np.empty(fused_count, np.float32)
    keys = np.empty(len(rankings) * rankings.shape[2], np.int64)
    for source, row in enumerate(candidates):
        key_count = 0
        for retriever in range(len(rankings)):
            for rank, target in enumerate(rankings[retriever, source]):
                if target >= 0:
                    keys[key_count] = target
                    key_count += sums[target] == 0
                    sums[target] += credits[retriever, rank]
        for index in range(key_count):
            target = keys[index]
            keys[index] = pack_key(sums[target], target)
            sums[target] = 0
        write_largest(keys[:key_count], row[:fused_count], values)
        size = min(key_count, fused_count)
        source_blocked = blocked[1][blocked[0][source] : blocked[0][source + 1]]
        sums[row[:size]] = 1
        sums[source_blocked] = 1
        for target in popular:
            if size == candidate_count:
                break
            row[size] = -1 if sums[target] else target
            size += sums[target] == 0
        sums[row[:size]] = 0
        sums[source_blocked] = 0
    return candidates


@kernel()
def count_shared_columns(table: Csr, width: int, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return, for each of `rows` and each of `others`, the number of columns in which both have an entry."""
    indptr, indices, _ = table
    counts = np.zeros((len(rows), len(others)), np.float32)
    for first in range(0, len(others), 32):
        row_bits = np.zeros(width, np.uint32)
        for bit, other in enumerate(others[first : first + 32]):
            for entry in range(indptr[other], indptr[other + 1]):
                row_bits[indices[entry]] |= 1 << bit
        for index, row in enumerate(rows):
            for entry in range(indptr[row], indptr[row + 1]):
                bits = np.int64(row_bits[indices[entry]])
                while bits:
                    counts[index, first + trailing_zeros(bits)] += 1
                    bits &= bits - 1
    return counts
