"""The half-step of implicit-feedback ALS: one side's vectors, given the other side's."""

import numpy as np

from lacunary.kernels.jit import kernel
from lacunary.kernels.rows import add_scaled, dot_rows, prefetch

_PREFETCH_DISTANCE = 8


@kernel(fastmath=True)
def solve_rows(
    indptr: np.ndarray, indices: np.ndarray, others: np.ndarray, confidence: float, max_steps: int, tolerance: float
) -> np.ndarray:
    """For each row's neighbours Y among the whitened `others`, solve (I + (confidence - 1) Y'Y) x = confidence Y'1.

    Conjugate gradients need few steps on the identity plus a low-rank term, and no step multiplies by a matrix.
    """
    out = np.zeros((len(indptr) - 1, others.shape[1]), np.float32)
    work = np.empty((3, others.shape[1]), np.float32)
    residual, direction, image = 0, 1, 2
    extra = np.float32(confidence - 1)
    for row in range(len(out)):
        for factor in range(work.shape[1]):
            work[residual, factor] = 0
        for edge in range(indptr[row], indptr[row + 1]):
            prefetch(others, indices[min(edge + _PREFETCH_DISTANCE, len(indices) - 1)])
            add_scaled(work, residual, np.float32(confidence), others, np.uint32(indices[edge]))
        squared_norm = initial_norm = dot_rows(work, residual, work, residual)
        beta = np.float32(0)
        for step in range(max_steps):
            if squared_norm <= tolerance**2 * initial_norm:
                break
            for factor in range(work.shape[1]):
                work[direction, factor] = work[residual, factor] + (
                    beta * work[direction, factor] if step else np.float32(0)
                )
                work[image, factor] = work[direction, factor]
            for edge in range(indptr[row], indptr[row + 1]):
                other = np.uint32(indices[edge])
                add_scaled(work, image, extra * dot_rows(others, other, work, direction), others, other)
            alpha = squared_norm / dot_rows(work, direction, work, image)
            add_scaled(out, row, alpha, work, direction)
            add_scaled(work, residual, -alpha, work, image)
            next_norm = dot_rows(work, residual, work, residual)
            beta = next_norm / squared_norm
            squared_norm = next_norm
    return out
