"""One sweep of an iterative solver for smoothing on a graph."""

import numpy as np
from numba import prange

from lacunary.kernels.jit import kernel
from lacunary.kernels.rows import add_neighbours

_LANES = 64
_BLOCK = 64


@kernel(parallel=True, fastmath=True)
def run_relaxation_sweep(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    diagonal: np.ndarray,
    anchor_weights: np.ndarray,
    first_row: int,
    values: np.ndarray,
    known: np.ndarray,
    current: np.ndarray,
    previous: np.ndarray,
    omega: float,
) -> float:
    """Move `previous` by `omega` times its distance to the Jacobi update of `current`.

    The system is (diag(diagonal + anchor_weights * known) - A) x = anchor_weights * values, for each column.
    `values` and `known` cover the rows from `first_row` on. Returns the squared norm of the update to `current`.
    """
    row_count, width = current.shape
    changes = np.zeros(_LANES)
    for lane in prange(_LANES):
        total = np.empty((1, width), np.float32)
        for start in range(lane * _BLOCK, row_count, _LANES * _BLOCK):
            for row in range(start, min(start + _BLOCK, row_count)):
                for k in range(width):
                    total[0, k] = 0
                add_neighbours(indptr[row], indptr[row + 1], indices, weights, current, total, 0)
                value_row, anchor, change = row - first_row, anchor_weights[row], np.float32(0)
                if not 0 <= value_row < len(values):
                    value_row, anchor = 0, np.float32(0)
                for k in range(width):
                    update = (total[0, k] + anchor * values[value_row, k]) / (
                        diagonal[row] + anchor * np.float32(known[value_row, k])
                    )
                    change += (update - current[row, k]) ** 2
                    previous[row, k] += np.float32(omega) * (update - previous[row, k])
                changes[lane] += change
    change_sum = 0.0
    for lane_change in changes:  # a parallel sum would round by the number of threads
        change_sum += lane_change
    return change_sum
