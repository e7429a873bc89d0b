"""Top-k selection on sort keys. A key is an int64 that orders like its score, with the lower column first in a tie."""

import numpy as np
from numba import njit

from lacunary.kernels.jit import kernel

_MAX_INT32 = 0x7FFFFFFF
_MAX_COUNTING_SORT_SIZE = 8


@njit(inline="always")
def pack_key(value: np.float32, column: int) -> np.int64:
    bits = np.int64(np.float32(value).view(np.int32))
    return ((bits ^ ((bits >> 31) & _MAX_INT32)) << 32) | (_MAX_INT32 - column)


@njit(inline="always")
def unpack_value(key: np.int64) -> np.float32:
    bits = key >> 32
    return np.int32(bits ^ ((bits >> 31) & _MAX_INT32)).view(np.float32)


@kernel()
def select_largest(keys: np.ndarray, k: int) -> np.int64:
    """Move the `k` largest of distinct keys to the front, and return the smallest of them (quickselect)."""
    low, high = 0, len(keys)
    while high - low > 1:
        pivot_index = _partition(keys, low, high)
        if pivot_index <= k - 1:
            low = min(pivot_index + 1, k - 1)
        if pivot_index >= k - 1:
            high = max(pivot_index, k)
    return keys[k - 1]


@kernel()
def write_largest(keys: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """Fill `columns` and `values` from the largest keys, in descending order, as far as there are keys.

    Reorders `keys`.
    """
    size = min(len(keys), len(columns))
    pending_ranges = [(0, len(keys))]
    while pending_ranges:
        low, high = pending_ranges.pop()
        if low >= size:
            continue
        while high - low > _MAX_COUNTING_SORT_SIZE:
            pivot_index = _partition(keys, low, high)
            pending_ranges.append((pivot_index + 1, high))
            pending_ranges.append((pivot_index, pivot_index + 1))
            high = pivot_index
        for key in keys[low:high]:
            rank = low
            for other in range(np.uint64(low), np.uint64(high)):
                rank += keys[other] > key
            if rank < size:
                columns[rank] = _MAX_INT32 - (key & _MAX_INT32)
                values[rank] = unpack_value(key)


@njit(inline="always")
def _partition(keys: np.ndarray, low: int, high: int) -> int:
    """Partition the range around a pivot, larger keys first, and return the pivot's index. The loop is branch-free."""
    one, two, three = (3 * low + high) // 4, (low + high) // 2, (low + 3 * high - 1) // 4
    pivot = max(min(keys[one], keys[two]), min(max(keys[one], keys[two]), keys[three]))
    keys[one if keys[one] == pivot else two if keys[two] == pivot else three] = keys[high - 1]
    front = np.uint64(low)
    for index in range(np.uint64(low), np.uint64(high - 1)):
        key = keys[index]
        keys[index] = keys[front]
        keys[front] = key
        front += np.uint64(key > pivot)
    keys[high - 1] = keys[front]
    keys[front] = pivot
    return int(np.int64(front))
