"""A Gaussian kernel model on pooled statistics, by the Nystrom method. Suited to few samples with many features."""

from collections.abc import Sequence

import numpy as np

from lacunary.fusion.alignment.adapter import Slots
from lacunary.fusion.models.base import ModelShape
from lacunary.fusion.models.linear import LinearModel

LANDMARK_COUNT = 1_024
BANDWIDTH = 0.25
_MIN_EIGENVALUE = 1e-3


class Kernel(LinearModel):
    def __init__(self, shape: ModelShape) -> None:
        super().__init__(shape, LANDMARK_COUNT)
        self.landmarks = np.zeros((LANDMARK_COUNT, sum(self.widths)), np.float32)

    def get_stored_arrays(self) -> dict[str, np.ndarray]:
        return super().get_stored_arrays() | {"landmarks": self.landmarks}

    def prepare(self, slots: Slots, views: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Sample the landmarks, and return the matrix that whitens their kernel features."""
        super().prepare(slots, views, rng)
        # With few samples, some landmarks are duplicates. The whitening below discards them.
        rows = rng.permutation(max(len(slots), LANDMARK_COUNT))[:LANDMARK_COUNT] % len(slots)
        # Landmarks are masked too, or none would be near a sample that lacks a modality.
        masks = views[rows, :, rng.integers(views.shape[2], size=len(rows))]
        parts = [
            pool(slots.values[index][rows].astype(np.float32), masks[:, index, None])
            * masks[:, index].any(axis=1, keepdims=True)
            for index, pool in enumerate(self.pools)
        ]
        self.landmarks = np.hstack(parts)
        points = self.landmarks.astype(np.float64)
        squares = np.vecdot(points, points)
        eigenvalues, vectors = np.linalg.eigh(self._evaluate_kernel(squares[:, None] + squares - 2 * points @ points.T))
        is_significant = eigenvalues > _MIN_EIGENVALUE
        return (vectors[:, is_significant] / np.sqrt(eigenvalues[is_significant])).astype(np.float32)

    def encode(self, modality: int, values: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Return this modality's part of |x - l|^2 - |l|^2 for each landmark l."""
        points = super().encode(modality, values, masks)
        start = sum(self.widths[:modality])
        code = (-2 * points) @ self.landmarks[:, start : start + points.shape[1]].T
        code += np.vecdot(points, points)[:, None]
        return code

    def count_parameters(self) -> int:
        return super().count_parameters() + self.landmarks.size

    def compute_features(self, codes: Sequence[np.ndarray]) -> np.ndarray:
        squared_distances = codes[0] + np.vecdot(self.landmarks, self.landmarks)
        for code in codes[1:]:
            squared_distances += code
        return self._evaluate_kernel(squared_distances)

    def _evaluate_kernel(self, squared_distances: np.ndarray) -> np.ndarray:
        """Return the kernel's values, overwriting `squared_distances`."""
        squared_distances *= -BANDWIDTH / len(self.widths)
        return np.exp(squared_distances, out=squared_distances)
