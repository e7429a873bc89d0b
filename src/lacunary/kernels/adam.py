"""The Adam optimizer's update, with an L2 penalty per row."""

import numpy as np
from numba import prange

from lacunary.kernels.jit import kernel


@kernel(parallel=True, fastmath=True)
def apply_adam(
    values: np.ndarray,
    gradient: np.ndarray,
    penalty: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    learning_rate: float,
    step: int,
) -> None:
    """Apply Adam's update number `step` (from 1) in place, for the loss plus penalty[i] |values[i]|^2 / 2."""
    beta1, beta2 = np.float32(0.8), np.float32(0.99)
    one, epsilon = np.float32(1), np.float32(1e-8)
    step_size = np.float32(learning_rate / (1 - beta1**step))
    bias_correction = np.float32(1 / (1 - beta2**step))
    for row in prange(len(values)):
        for k in range(values.shape[1]):
            total_gradient = gradient[row, k] + penalty[row] * values[row, k]
            first_moment = beta1 * mean[row, k] + (one - beta1) * total_gradient
            second_moment = beta2 * square[row, k] + (one - beta2) * total_gradient * total_gradient
            mean[row, k], square[row, k] = first_moment, second_moment
            values[row, k] -= step_size * first_moment / (np.sqrt(second_moment * bias_correction) + epsilon)
