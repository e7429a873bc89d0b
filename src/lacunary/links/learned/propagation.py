"""LightGCN's encoder: Z = sum over l of carry^(L - l) A^l (free + content @ projection).

It is linear and A is symmetric, so the backward pass is the same propagation, applied to the gradient.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lacunary.kernels.adam import apply_adam
from lacunary.kernels.linalg import multiply_sparse
from lacunary.kernels.rows import allocate_aligned


class Parameter:
    """A matrix, the weight of each row's L2 penalty, and Adam's state."""

    def __init__(self, rows: int, width: int, penalty: np.ndarray | float) -> None:
        self.values, self._mean, self._square = (allocate_aligned(rows, width) for _ in range(3))
        self._penalty = np.full(rows, penalty, np.float32)
        self._steps = 0

    def apply_gradient(self, gradient: np.ndarray, learning_rate: float) -> None:
        self._steps += 1
        apply_adam(self.values, gradient, self._penalty, self._mean, self._square, learning_rate, self._steps)


@dataclass(frozen=True)
class ProjectedContent:
    """One node type's content vectors, and their learned map into the starting embedding."""

    rows: slice
    vectors: np.ndarray
    projection: Parameter


class GraphEncoder:
    """With no layers and no content, this is plain matrix factorisation."""

    def __init__(self, free: Parameter, contents: list[ProjectedContent], layers: int, carry: float) -> None:
        self.free, self.contents, self.layers, self.carry = (free, contents, layers, carry)
        self.parameters = [free, *(content.projection for content in contents)]
        self._buffers = [allocate_aligned(*free.values.shape) for _ in range(min(layers, 2))]

    def forward(self, matrix: sparse.csr_array) -> np.ndarray:
        """Return every node's final vector. The next call of either pass overwrites it."""
        start = self.free.values.copy() if self.contents else self.free.values
        for content in self.contents:
            start[content.rows] += content.vectors @ content.projection.values
        return self._propagate(matrix, start)

    def backward(self, matrix: sparse.csr_array, gradient: np.ndarray) -> list[np.ndarray]:
        """Map the gradient in the final vectors to the gradient in each of `parameters`."""
        start = self._propagate(matrix, gradient)
        return [start, *(content.vectors.T @ start[content.rows] for content in self.contents)]

    def _propagate(self, matrix: sparse.csr_array, start: np.ndarray) -> np.ndarray:
        """Horner's rule: each layer is carry^l start + A (the layer before)."""
        rows = start
        for layer in range(1, self.layers + 1):
            out = self._buffers[layer % len(self._buffers)]
            rows = multiply_sparse(matrix, rows, self.carry**layer, start, out)
        return rows
