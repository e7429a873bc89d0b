"""The linear model that gives the initial scores of a column's trees."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from lacunary.attrs.storage import stored
from lacunary.estimators import logistic

_ESTIMATE_PRIOR_SCALE = 5
"""The prior scale of the weight of a target estimate, relative to other inputs. It matters for small samples."""


@stored("Linear", "centres", "weights", "intercepts")
@dataclass(frozen=True)
class LinearPredictor:
    """A linear model that mean-imputes NaN inputs.

    The last `estimate_count` inputs of a fit are estimates of the target.
    """

    centres: np.ndarray
    weights: np.ndarray
    intercepts: np.ndarray

    @staticmethod
    def fit_ridge(
        inputs: np.ndarray, targets: np.ndarray, estimate_count: int, distinct_row_count: int
    ) -> LinearPredictor:
        """Fit a ridge regression, selecting the penalty by generalised cross-validation.

        `distinct_row_count` excludes augmented copies.
        """
        standardized, centres, scales = _standardize(inputs, estimate_count)
        standardized = standardized.astype(np.float64)
        mean = targets.mean(axis=0)
        eigenvalues, axes = linalg.eigh(standardized.T @ standardized)
        moments = axes.T @ (standardized.T @ (targets - mean))
        penalties = np.logspace(-2, 5, 15)[:, None]
        inverses = 1 / (eigenvalues.clip(min=0) + penalties)
        explained = (inverses * (2 - eigenvalues * inverses)) @ np.square(moments).sum(axis=1)
        residual_dof = np.maximum(distinct_row_count - 1 - 1.4 * inverses @ eigenvalues, 1e-3)
        best = np.argmin((np.square(targets - mean).sum() - explained) / residual_dof**2)
        return LinearPredictor(centres, axes @ (moments * inverses[best, :, None]) / scales[:, None], mean)

    @staticmethod
    def fit_logistic(inputs: np.ndarray, truth: np.ndarray, penalty: float, estimate_count: int) -> LinearPredictor:
        """Fit a multinomial logistic regression with L2 `penalty`."""
        standardized, centres, scales = _standardize(inputs, estimate_count)
        weights, intercepts = logistic.fit_regression(standardized, truth, False, penalty)
        return LinearPredictor(centres, weights / scales[:, None], intercepts)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return np.nan_to_num(inputs - self.centres) @ self.weights + self.intercepts


def _standardize(inputs: np.ndarray, estimate_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the standardized `inputs` with zero for NaN, and their centres and scales."""
    known = ~np.isnan(inputs)
    centres = (inputs.sum(axis=0, dtype=np.float64, where=known) / np.maximum(known.sum(axis=0), 1)).astype(np.float32)
    centred = np.where(known, inputs - centres, 0)
    scales = centred.std(axis=0) + np.float32(1e-2)
    scales[len(scales) - estimate_count :] /= _ESTIMATE_PRIOR_SCALE
    return centred / scales, centres, scales
