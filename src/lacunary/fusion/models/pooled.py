"""Base class of the models that use each modality's standardised summary statistics."""

import numpy as np

from lacunary.fusion.alignment.adapter import Slots
from lacunary.fusion.alignment.inputs import Kind
from lacunary.fusion.arrays import replace_nan
from lacunary.fusion.models.base import FusionModel, ModelShape, add_key_prefix
from lacunary.fusion.models.imputer import GaussianImputer
from lacunary.fusion.models.statistics import compute_statistics, count_statistics
from lacunary.runtime.threads import map_concurrently

_STATIC_MARGIN = 0.25
"""The fraction of its training range by which a static feature may exceed that range before it is clipped."""
_BLOCK_SAMPLES = 512


class StatisticsPool:
    """A modality's statistics, standardised to a total variance of one, followed by a presence indicator.

    Each is clipped to its training range, since one outlier can move a standard deviation or a minimum far outside it.
    """

    def __init__(self, slots: int, channels: int, kind: Kind) -> None:
        self.kind = kind
        size = count_statistics(slots, channels, kind)
        self.imputer = GaussianImputer(size) if kind == "static" else None
        self.width = size + 1
        self.centre = np.zeros(size, np.float32)
        self.gain = np.ones(size, np.float32)
        self.bounds = np.array([[-np.inf], [np.inf]], np.float32).repeat(size, axis=1)

    def get_stored_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"centre": self.centre, "gain": self.gain, "bounds": self.bounds}
        return arrays | ({"imputer.loadings": self.imputer.loadings} if self.imputer else {})

    def fit(self, values: np.ndarray, mask: np.ndarray) -> None:
        def summarize_block(rows: np.ndarray) -> np.ndarray:
            return compute_statistics(values[rows].astype(np.float32), mask[rows, None], self.kind)

        if not len(present := np.flatnonzero(mask.any(axis=1))):
            return
        blocks = np.split(present, range(_BLOCK_SAMPLES, len(present), _BLOCK_SAMPLES))
        pooled = np.vstack(list(map_concurrently(summarize_block, blocks)))
        is_missing = np.isnan(pooled)
        self.centre[:] = replace_nan(pooled).sum(axis=0, dtype=np.float64) / (~is_missing).sum(axis=0).clip(min=1)
        filled = np.where(is_missing, self.centre, pooled)
        std = filled.std(axis=0, dtype=np.float64)
        varies = std > 1e-4
        self.bounds[:] = filled.min(axis=0), filled.max(axis=0)
        self.gain[:] = varies / std.clip(min=1e-2) / np.sqrt(varies.sum().clip(min=1))
        if self.imputer is not None:
            self.bounds += _STATIC_MARGIN * np.diff(self.bounds, axis=0) * [[-1], [1]]
            self.imputer.fit((pooled - self.centre) * self.gain)

    def __call__(self, values: np.ndarray, masks: np.ndarray) -> np.ndarray:
        pooled = (compute_statistics(values, masks, self.kind).clip(*self.bounds) - self.centre) * self.gain
        pooled = replace_nan(pooled) if self.imputer is None else self.imputer(pooled)
        return np.hstack([pooled, np.ones((len(pooled), 1), np.float32)])


class PooledModel(FusionModel):
    """A model whose codes are each modality's statistics."""

    def __init__(self, shape: ModelShape) -> None:
        super().__init__(shape)
        self.pools = [
            StatisticsPool(shape.slots, *modality) for modality in zip(shape.channels, shape.kinds, strict=True)
        ]
        self.widths = [pool.width for pool in self.pools]

    def get_stored_arrays(self) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        for index, pool in enumerate(self.pools):
            arrays |= add_key_prefix(f"pools.{index}", pool.get_stored_arrays())
        return arrays

    def prepare(self, slots: Slots, views: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        """Fit the unsupervised parts. May return a whitening matrix, to apply to the features before the penalty."""
        for index, pool in enumerate(self.pools):
            pool.fit(slots.values[index], slots.masks[:, index])
        return None

    def encode(self, modality: int, values: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return self.pools[modality](values, masks)
