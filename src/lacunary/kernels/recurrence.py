"""The elementwise steps of the sequence model, forward and backward. Rows are events, in order."""

import numpy as np

from lacunary.kernels.jit import kernel

_ONE = np.float32(1)


@kernel(fastmath=True)
def scan(keep: np.ndarray, inputs: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return h[t] = keep[t] h[t - 1] + (1 - keep[t]) inputs[t], with h reset to zero wherever `starts` is true."""
    states = np.empty_like(inputs)
    state = np.zeros(inputs.shape[1], np.float32)
    for row in range(len(inputs)):
        if starts[row]:
            state[:] = 0
        for k in range(len(state)):
            state[k] = keep[row, k] * state[k] + (_ONE - keep[row, k]) * inputs[row, k]
            states[row, k] = state[k]
    return states


@kernel(fastmath=True)
def scan_backward(
    state_gradient: np.ndarray, keep: np.ndarray, inputs: np.ndarray, states: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Backpropagate the gradient in the states to the log-odds of `keep` and to the inputs."""
    keep_gradient = np.empty_like(state_gradient)
    input_gradient = np.empty_like(state_gradient)
    carried = np.zeros(state_gradient.shape[1], np.float32)
    for row in range(len(state_gradient) - 1, -1, -1):
        for k in range(len(carried)):
            slope = carried[k] + state_gradient[row, k]
            input_gradient[row, k] = slope * (_ONE - keep[row, k])
            # keep (h[t - 1] - input) is h[t] - input.
            keep_gradient[row, k] = input_gradient[row, k] * (states[row, k] - inputs[row, k])
            carried[k] = slope * keep[row, k]
        if starts[row]:
            carried[:] = 0
    return keep_gradient, input_gradient


@kernel(fastmath=True)
def normalize_rms(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows scaled to a root mean square of one, and each row's scale factor."""
    out = np.empty_like(values)
    factors = np.empty(len(values), np.float32)
    for row in range(len(values)):
        squares = np.float32(1e-6)
        for k in range(values.shape[1]):
            squares += values[row, k] * values[row, k]
        factors[row] = np.sqrt(values.shape[1] / squares)
        for k in range(values.shape[1]):
            out[row, k] = values[row, k] * factors[row]
    return out, factors


@kernel(fastmath=True)
def normalize_rms_backward(gradient: np.ndarray, out: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Backpropagate `gradient` through `normalize_rms`, whose results were `out` and `factors`."""
    input_gradient = np.empty_like(gradient)
    for row in range(len(gradient)):
        projection = np.float32(0)
        for k in range(gradient.shape[1]):
            projection += gradient[row, k] * out[row, k]
        projection /= np.float32(gradient.shape[1])
        for k in range(gradient.shape[1]):
            input_gradient[row, k] = factors[row] * (gradient[row, k] - projection * out[row, k])
    return input_gradient


@kernel(fastmath=True)
def add_to_rows(out: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """Add `values` to out[rows], accumulating repeated rows."""
    for index, row in enumerate(rows):
        for k in range(out.shape[1]):
            out[row, k] += values[index, k]


@kernel(fastmath=True)
def apply_adam_to_rows(
    values: np.ndarray,
    moments: np.ndarray,
    rows: np.ndarray,
    gradient: np.ndarray,
    learning_rate: float,
    decay: float,
    step: int,
) -> None:
    """Apply AdamW's update number `step` (from 1) to these distinct rows. `moments` has shape (2, *values.shape)."""
    beta1, beta2 = np.float32(0.9), np.float32(0.98)
    step_size = np.float32(learning_rate / (1 - beta1**step))
    bias_correction = np.float32(1 / (1 - beta2**step))
    shrink = np.float32(1 - learning_rate * decay)
    for index, row in enumerate(rows):
        for k in range(values.shape[1]):
            first = beta1 * moments[0, row, k] + (_ONE - beta1) * gradient[index, k]
            second = beta2 * moments[1, row, k] + (_ONE - beta2) * gradient[index, k] ** 2
            moments[0, row, k] = first
            moments[1, row, k] = second
            values[row, k] = shrink * values[row, k] - step_size * first / (
                np.sqrt(second * bias_correction) + np.float32(1e-8)
            )
