"""Vectorised operations on single rows of C-ordered float32 matrices.

Rows are named by index, not sliced: a slice costs an atomic reference count, which is more than
the arithmetic on a short row.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from lacunary.kernels.jit import kernel

_CACHE_LINE = 64
_PREFETCH_DISTANCE = 16


@register_jitable
def allocate_aligned(row_count: int, width: int) -> np.ndarray:
    """Return a float32 zero matrix that starts on a cache line, so that a row spans as few lines as possible."""
    buffer = np.zeros(row_count * width + _CACHE_LINE // 4, np.float32)
    skip = -np.int64(buffer.ctypes.data) % _CACHE_LINE // 4
    return buffer[skip : skip + row_count * width].reshape(row_count, width)


@intrinsic
def _prefetch(_: Any, address_type: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        int32 = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        read, keep_close, data = int32(0), int32(3), int32(1)
        builder.call(function, [address, read, keep_close, data])

    return types.void(types.uintp), generate


@njit(inline="always")
def prefetch(matrix: np.ndarray, row: int) -> None:
    """Start loading a row, so that a random access a few iterations later does not wait."""
    start = matrix.ctypes.data + np.uintp(row * matrix.strides[0])
    for offset in range(0, 4 * _CACHE_LINE, _CACHE_LINE):
        _prefetch(start + np.uintp(offset))


@njit(inline="always")
def prefetch_line(array: np.ndarray, row: int) -> None:
    """As `prefetch`, for a row of at most one cache line."""
    _prefetch(array.ctypes.data + np.uintp(row * array.strides[0]))


@njit(inline="always")
def dot_rows(left: np.ndarray, i: int, right: np.ndarray, j: int) -> np.float32:
    """Return left[i] @ right[j]. Vectorised only inside a caller compiled with fastmath."""
    total = np.float32(0)
    for k in range(left.shape[1]):
        total += left[i, k] * right[j, k]
    return total


@njit(inline="always")
def add_scaled(out: np.ndarray, i: int, scale: np.float32, rows: np.ndarray, j: int) -> None:
    """out[i] += scale * rows[j]"""
    for k in range(out.shape[1]):
        out[i, k] += scale * rows[j, k]


@njit(inline="always")
def add_neighbours(
    start: int, stop: int, indices: np.ndarray, weights: np.ndarray, rows: np.ndarray, out: np.ndarray, row: int
) -> None:
    """Add a CSR row @ rows to out[row]. Unrolling by four saves most loads and stores of `out`."""
    last = len(indices) - 1
    rest = stop - (stop - start) % 4
    for entry in range(start, rest, 4):
        for upcoming in range(entry + _PREFETCH_DISTANCE, entry + _PREFETCH_DISTANCE + 4):
            prefetch(rows, indices[min(upcoming, last)])
        a, b, c, d = (indices[entry], indices[entry + 1], indices[entry + 2], indices[entry + 3])
        wa, wb, wc, wd = (weights[entry], weights[entry + 1], weights[entry + 2], weights[entry + 3])
        for k in range(out.shape[1]):
            out[row, k] += wa * rows[a, k] + wb * rows[b, k] + wc * rows[c, k] + wd * rows[d, k]
    for entry in range(rest, stop):
        prefetch(rows, indices[min(entry + _PREFETCH_DISTANCE, last)])
        add_scaled(out, row, weights[entry], rows, indices[entry])


@kernel(fastmath=True)
def add_product(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    scale: float,
    base: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set out = scale * base + A @ rows, for the rows of a CSR matrix A within `indptr`. `out` must not be `rows`."""
    for row in range(len(out)):
        for k in range(out.shape[1]):
            out[row, k] = np.float32(scale) * base[row, k]
        add_neighbours(indptr[row], indptr[row + 1], indices, weights, rows, out, row)
