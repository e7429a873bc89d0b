"""A score from features: LightGBM trees plus a linear term. The classifier and the ranker are both scorers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lacunary.kernels.shap import Leaves, compute_shap_values
from lacunary.kernels.trees import FlatForest, add_weighted, evaluate_forest
from lacunary.links.inference.boosters import parse_forest, parse_leaves

_MISSING = np.float32(-1e30)


def fill_missing(columns: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Replace NaN by a value below all others, so that a split can isolate it and never confuses it with zero."""
    return np.fmax(columns, _MISSING, out=out, order="C")


@dataclass(frozen=True)
class Scorer:
    """score = scale * (the sum of all boosters) + weights . features + bias"""

    features: tuple[str, ...]
    """The feature id of each input row."""
    boosters: tuple[str, ...]
    """LightGBM's text form."""
    scale: float
    weights: dict[str, float]
    """By feature id. A missing value adds nothing."""
    bias: float = 0.0

    @staticmethod
    def from_booster(features: Sequence[str], text: str) -> Scorer:
        return Scorer(tuple(features), (text,), 1.0, {})

    @staticmethod
    def from_weights(weights: dict[str, float], bias: float = 0.0) -> Scorer:
        return Scorer(tuple(weights), (), 0.0, weights, bias)

    def rescale(self, slope: float, intercept: float = 0.0) -> Scorer:
        """Return the scorer of slope * score + intercept."""
        weights = {name: slope * weight for name, weight in self.weights.items()}
        return replace(self, scale=slope * self.scale, weights=weights, bias=slope * self.bias + intercept)

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        columns = np.ascontiguousarray(columns, np.float32)
        scores = np.full(columns.shape[1], float(self.bias))
        if self.boosters:
            scores += self.scale * evaluate_forest(self._forest, columns)
        add_weighted(columns, *self._linear, scores)
        return scores

    def compute_contributions(self, columns: np.ndarray) -> np.ndarray:
        """Return TreeSHAP values plus linear terms: a row per feature, then one for the baseline.

        They sum to the score.
        """
        values = self.scale * compute_shap_values(self._leaves, fill_missing(columns))
        values[-1] += self.bias
        for row, weight in zip(*self._linear, strict=True):
            values[row] += weight * np.nan_to_num(columns[row]).astype(np.float64)
        return values

    @cached_property
    def _linear(self) -> tuple[np.ndarray, np.ndarray]:
        """The input rows that have a linear weight, and those weights."""
        rows = np.array([self.features.index(name) for name in self.weights], int)
        return rows, np.array(list(self.weights.values()), float)

    @cached_property
    def _forest(self) -> FlatForest:
        return parse_forest(self.boosters)

    @cached_property
    def _leaves(self) -> Leaves:
        return parse_leaves(self.boosters)
