"""Matrix products on the thread pool, with results that do not depend on the number of threads."""

from collections import deque
from collections.abc import Callable
from itertools import pairwise, starmap

import numpy as np
from scipy import sparse

from lacunary.kernels.rows import add_product, allocate_aligned
from lacunary.runtime.threads import get_core_count, map_concurrently

_OPERATIONS_PER_CHUNK = 8_000_000
_BLOCK_ROWS = 4_096


def map_row_blocks[Result](function: Callable[[slice], Result], row_count: int) -> list[Result]:
    """Return `function(row_slice)` for fixed-size blocks of rows. BLAS should be limited to one thread meanwhile."""
    return list(
        map_concurrently(function, (slice(start, start + _BLOCK_ROWS) for start in range(0, row_count, _BLOCK_ROWS)))
    )


def compute_gram(vectors: np.ndarray) -> np.ndarray:
    """Return vectors.T @ vectors, in float64."""
    return np.array(map_row_blocks(lambda row_slice: vectors[row_slice].T @ vectors[row_slice], len(vectors))).sum(
        axis=0, dtype=np.float64
    )


def multiply_dense(vectors: np.ndarray, matrix: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Return vectors @ matrix, in float32."""
    result = allocate_aligned(len(vectors), matrix.shape[1]) if out is None else out
    map_row_blocks(lambda row_slice: np.matmul(vectors[row_slice], matrix, out=result[row_slice]), len(vectors))
    return result


def multiply_sparse(
    matrix: sparse.csr_array,
    dense: np.ndarray,
    scale: float = 0.0,
    base: np.ndarray | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Return scale * base + matrix @ dense, in float32. A row's result does not depend on the other rows."""
    result = allocate_aligned(matrix.shape[0], dense.shape[1]) if out is None else out
    start = result if base is None else base
    weights = matrix.data.astype(np.float32, copy=False)
    dense = np.ascontiguousarray(dense, np.float32)
    chunk_count = min(4 * get_core_count(), 1 + matrix.nnz * dense.shape[1] // _OPERATIONS_PER_CHUNK)
    row_bounds = [
        0,
        *np.searchsorted(matrix.indptr, np.arange(1, chunk_count) * (matrix.nnz / chunk_count)),
        matrix.shape[0],
    ]

    def multiply_rows(rows: slice) -> None:
        indptr = matrix.indptr[rows.start : rows.stop + 1]
        add_product(indptr, matrix.indices, weights, dense, float(scale), start[rows], result[rows])

    deque(map_concurrently(multiply_rows, starmap(slice, pairwise(row_bounds))), maxlen=0)
    return result
