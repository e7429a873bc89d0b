"""A small gated linear-recurrent network, with its backward pass.

Each layer is x += scan(x) @ out, then x += relu(x @ up) @ down, with rows normalised after each. The scan is that of
minGRU (Feng et al., 2024): its gates see only the current row, so everything but the scan is one matrix product.
"""

from collections.abc import Callable

import numpy as np

from lacunary.kernels.recurrence import normalize_rms, normalize_rms_backward, scan, scan_backward

type Weights = dict[str, np.ndarray]
type Backward = Callable[[np.ndarray, Weights], np.ndarray]
"""From the gradient in a step's output to that in its input. It puts the gradients of its weights into the dict."""
type Dropout = Callable[[tuple[int, ...]], np.ndarray | np.float32]


def initialize_layers(width: int, layers: int, rng: np.random.Generator) -> Weights:
    def draw_matrix(rows: int, columns: int, scale: float = 1) -> np.ndarray:
        return rng.standard_normal((rows, columns), np.float32) * np.float32(scale / rows**0.5)

    weights: dict[str, np.ndarray] = {}
    for layer in range(layers):
        weights |= {
            f"{layer}-keep": draw_matrix(width, 2 * width, 0.3),
            # Memories that last from about one event to about fifty.
            f"{layer}-keep-bias": np.linspace(-1, 4, 2 * width, dtype=np.float32)[None],
            f"{layer}-in": draw_matrix(width, 2 * width),
            f"{layer}-out": draw_matrix(2 * width, width),
            f"{layer}-up": draw_matrix(width, 2 * width),
            f"{layer}-up-bias": np.zeros((1, 2 * width), np.float32),
            f"{layer}-down": draw_matrix(2 * width, width, 0.5),
        }
    return weights


def forward(
    weights: Weights, layers: int, inputs: np.ndarray, starts: np.ndarray, dropout: Dropout = lambda _: np.float32(1)
) -> tuple[np.ndarray, Backward]:
    """Return the output after each event of concatenated sequences, and the backward function."""
    rows, factors = normalize_rms(inputs)
    mask = dropout(rows.shape)
    state = rows * mask
    steps = []
    for layer in range(layers):
        for branch in (_apply_recurrence, _apply_feed_forward):
            state, step = _apply_residual(state, *branch(weights, layer, state, starts), dropout(state.shape))
            steps.append(step)

    def backward(slopes: np.ndarray, gradients: Weights) -> np.ndarray:
        for step in reversed(steps):
            slopes = step(slopes, gradients)
        return normalize_rms_backward(slopes * mask, rows, factors)

    return state, backward


def _apply_residual(
    state: np.ndarray, change: np.ndarray, branch: Backward, mask: np.ndarray | np.float32
) -> tuple[np.ndarray, Backward]:
    out, factors = normalize_rms(state + change * mask)

    def backward(slopes: np.ndarray, gradients: Weights) -> np.ndarray:
        slopes = normalize_rms_backward(slopes, out, factors)
        return slopes + branch(slopes * mask, gradients)

    return out, backward


def _apply_recurrence(
    weights: Weights, layer: int, state: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, Backward]:
    keep = state @ weights[f"{layer}-keep"]
    keep += weights[f"{layer}-keep-bias"]
    keep *= -1
    np.exp(np.minimum(keep, 60, out=keep), out=keep)
    keep += 1
    np.reciprocal(keep, out=keep)
    inputs = state @ weights[f"{layer}-in"]
    memory = scan(keep, inputs, starts)

    def backward(slopes: np.ndarray, gradients: Weights) -> np.ndarray:
        keep_gradient, input_gradient = scan_backward(slopes @ weights[f"{layer}-out"].T, keep, inputs, memory, starts)
        gradients[f"{layer}-out"] = memory.T @ slopes
        gradients[f"{layer}-keep"] = state.T @ keep_gradient
        gradients[f"{layer}-keep-bias"] = keep_gradient.sum(axis=0, keepdims=True)
        gradients[f"{layer}-in"] = state.T @ input_gradient
        return keep_gradient @ weights[f"{layer}-keep"].T + input_gradient @ weights[f"{layer}-in"].T

    return memory @ weights[f"{layer}-out"], backward


def _apply_feed_forward(weights: Weights, layer: int, state: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, Backward]:
    hidden = state @ weights[f"{layer}-up"]
    hidden += weights[f"{layer}-up-bias"]
    np.maximum(hidden, 0, out=hidden)

    def backward(slopes: np.ndarray, gradients: Weights) -> np.ndarray:
        hidden_gradient = slopes @ weights[f"{layer}-down"].T
        hidden_gradient *= hidden > 0
        gradients[f"{layer}-down"] = hidden.T @ slopes
        gradients[f"{layer}-up"] = state.T @ hidden_gradient
        gradients[f"{layer}-up-bias"] = hidden_gradient.sum(axis=0, keepdims=True)
        return hidden_gradient @ weights[f"{layer}-up"].T

    return hidden @ weights[f"{layer}-down"], backward
