"""Skip-gram with negative sampling, as small dense products.

Walks are cut into tiles. A tile has T centres, and as its contexts the same stretch of the walk
with `window` more nodes on each side, followed by negatives that all its centres share. -1 is
padding. Gradients are computed for many tiles and then applied in order, so threads never race.
"""

import numpy as np
from numba import njit, prange

from lacunary.kernels.jit import kernel
from lacunary.kernels.rows import add_scaled, dot_rows, prefetch

_PREFETCH_DISTANCE = 4


@njit(inline="always")
def _gather(table: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    rows = np.empty((len(nodes), table.shape[1]), np.float32)
    for index in range(len(nodes)):
        prefetch(table, max(nodes[min(index + _PREFETCH_DISTANCE, len(nodes) - 1)], 0))
        node = max(nodes[index], 0)
        for k in range(table.shape[1]):
            rows[index, k] = table[node, k]
    return rows


@njit(inline="always")
def _approximate_sigmoid(score: np.float32) -> np.float32:
    """Within 0.001 of 1 / (1 + exp(-score)), by arithmetic that the compiler can vectorise."""
    x = min(max(score, np.float32(-12)), np.float32(12)) * np.float32(-1 / 16)
    power = np.float32(1) + x * (np.float32(1) + x * (np.float32(1 / 2) + x * np.float32(1 / 6)))
    for _ in range(4):
        power *= power
    return np.float32(1) / (np.float32(1) + power)


# No fastmath: whether a loop here runs vectorised depends on where its arrays lie, and the result must not.
@kernel(parallel=True)
def compute_tile_gradients(
    inputs: np.ndarray,
    outputs: np.ndarray,
    centres: np.ndarray,
    contexts: np.ndarray,
    window: int,
    negatives: float,
    centre_gradients: np.ndarray,
    context_gradients: np.ndarray,
) -> None:
    """Write the gradient for each position of each tile.

    A context at distance d has the weight (window + 1 - d) / window, word2vec's probability of using it. The shared
    negatives together weigh `negatives` times as much as a centre's contexts.
    """
    size, columns = centres.shape[1], contexts.shape[1]
    segment_length = size + 2 * window
    for tile in prange(len(centres)):
        left, right = _gather(inputs, centres[tile]), _gather(outputs, contexts[tile])
        scores = np.dot(left, right.T).ravel()
        for index in range(len(scores)):
            scores[index] = _approximate_sigmoid(scores[index])
        slopes = np.zeros((size, columns), np.float32)
        for i in range(size):
            if centres[tile, i] < 0:
                continue
            total = np.float32(0)
            for j in range(i, i + 2 * window + 1):
                distance = abs(j - i - window)
                if distance > 0 and contexts[tile, j] >= 0:
                    weight = np.float32(window + 1 - distance) / np.float32(window)
                    slopes[i, j] = weight * (scores[i * columns + j] - np.float32(1))
                    total += weight
            weight = total * np.float32(negatives / (columns - segment_length))
            for j in range(segment_length, columns):
                slopes[i, j] = weight * scores[i * columns + j]
        np.dot(slopes, right, centre_gradients[tile])
        np.dot(slopes.T, left, context_gradients[tile])


@kernel(parallel=True, fastmath=True)
def apply_adagrad(
    table: np.ndarray, squares: np.ndarray, nodes: np.ndarray, gradients: np.ndarray, learning_rate: float, lanes: int
) -> None:
    """Apply gradients[i] to table[nodes[i]], with one AdaGrad sum a row.

    A node belongs to one lane, which takes its gradients in order, so `lanes` changes nothing.
    """
    for lane in prange(lanes):
        for index in range(len(nodes)):
            node = nodes[index]
            if node >= 0 and (node >> 4) % lanes == lane:  # 16 sums share a cache line
                squares[node] += dot_rows(gradients, index, gradients, index)
                scale = np.float32(-learning_rate / np.sqrt(squares[node]))
                add_scaled(table, node, scale, gradients, index)
