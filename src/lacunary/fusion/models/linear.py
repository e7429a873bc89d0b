"""The baseline: a linear model of pooled statistics."""

from collections.abc import Sequence

import numpy as np

from lacunary.fusion.models.base import ModelShape
from lacunary.fusion.models.pooled import PooledModel


class LinearModel(PooledModel):
    """Linear in the result of `compute_features`, and so fitted by convex optimisation."""

    def __init__(self, shape: ModelShape, feature_count: int | None = None) -> None:
        super().__init__(shape)
        self.weights = np.zeros((shape.task.output_count, feature_count or sum(self.widths)), np.float32)
        self.bias = np.zeros(shape.task.output_count, np.float32)

    def get_stored_arrays(self) -> dict[str, np.ndarray]:
        return super().get_stored_arrays() | {"head.weight": self.weights, "head.bias": self.bias}

    def count_parameters(self) -> int:
        return self.weights.size + self.bias.size

    def compute_features(self, codes: Sequence[np.ndarray]) -> np.ndarray:
        return np.hstack(codes)

    def fuse(self, codes: Sequence[np.ndarray], present: np.ndarray) -> np.ndarray:
        return self.compute_features(codes) @ self.weights.T + self.bias


class Lasso(LinearModel):
    """The linear model with an L1 penalty. Suited to data where few of many features matter."""
