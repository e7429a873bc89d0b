"""A robust multivariate Gaussian over a table's numeric columns, which conditions on any observed subset."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils import gen_batches

from lacunary.attrs.storage import stored

_EM_ITERATIONS, _DEGREES_OF_FREEDOM, _BATCH_ROWS = 15, 6, 2_000
_EXTREME_Z_SCORE, _MIN_OUTLIER_RESIDUAL, _OUTLIER_RATE = 2.5, 15, 0.002


@stored("Gaussian", "mean", "covariance", "limit")
@dataclass(frozen=True)
class RobustGaussian:
    mean: np.ndarray
    covariance: np.ndarray
    outlier_threshold: float = _MIN_OUTLIER_RESIDUAL
    """The conditional residual, in standard deviations, that nearly all training rows stay below."""

    @staticmethod
    def fit(values: np.ndarray) -> RobustGaussian:
        """Fit by EM on `values` with NaN where missing. Student's t weights reduce the influence of outliers."""
        known = ~np.isnan(values)
        patterns, pattern_indices = _find_unique_patterns(known)
        identity = np.eye(values.shape[1])
        model = RobustGaussian(np.zeros(values.shape[1]), identity)
        for _ in range(_EM_ITERATIONS):
            precisions = model._compute_precisions(patterns)
            centred = np.where(known, values - model.mean, 0)
            solved = np.einsum("rij,rj->ri", precisions[pattern_indices], centred)
            weights = (_DEGREES_OF_FREEDOM + known.sum(axis=1)) / (_DEGREES_OF_FREEDOM + (solved * centred).sum(axis=1))
            expected = model.mean + solved @ model.covariance
            mean = np.average(expected, axis=0, weights=weights)
            explained = model.covariance @ np.tensordot(np.bincount(pattern_indices), precisions, 1) @ model.covariance
            scatter = (expected - mean).T * weights @ (expected - mean) + len(values) * model.covariance - explained
            model = RobustGaussian(mean, (scatter + scatter.T + 0.2 * identity) / (2 * weights.sum()))
        max_residuals = model._compute_residuals(values).max(axis=1)
        return replace(
            model, outlier_threshold=max(_MIN_OUTLIER_RESIDUAL, float(np.quantile(max_residuals, 1 - _OUTLIER_RATE)))
        )

    def select_variables(self, order: list[int]) -> RobustGaussian:
        """Return the marginal distribution of the variables in `order`."""
        return RobustGaussian(self.mean[order], self.covariance[np.ix_(order, order)], self.outlier_threshold)

    def predict_last(self, others: np.ndarray) -> np.ndarray:
        """Return the conditional mean and standard deviation of the last variable, shape (rows, 2), given the non-NaN
        `others`.
        """
        patterns, pattern_indices = _find_unique_patterns(~np.isnan(others))
        cross = self.covariance[-1, :-1]
        slopes = self.select_variables(list(range(len(cross))))._compute_precisions(patterns) @ cross
        means = self.mean[-1] + (slopes[pattern_indices] * np.nan_to_num(others - self.mean[:-1])).sum(axis=1)
        return np.column_stack(
            [means, np.sqrt((self.covariance[-1, -1] - slopes @ cross).clip(min=0))[pattern_indices]]
        )

    def find_outliers(self, others: np.ndarray) -> np.ndarray:
        """Return a mask of at most one cell per row that is inconsistent with the rest of the row.

        The cell also has an extreme value, such as a size of 0, or a residual above `outlier_threshold`, such as a
        typo.
        """
        residuals = self.select_variables(list(range(others.shape[1])))._compute_residuals(others)
        magnitudes = np.abs(np.nan_to_num(others)) * (residuals > _MIN_OUTLIER_RESIDUAL)
        extreme = _mask_row_maxima(magnitudes, _EXTREME_Z_SCORE)
        return np.where(
            extreme.any(axis=1, keepdims=True), extreme, _mask_row_maxima(residuals, self.outlier_threshold)
        )

    def _compute_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return each known cell's absolute residual given the rest of its row, in standard deviations."""
        patterns, pattern_indices = _find_unique_patterns(~np.isnan(values))
        precisions = self._compute_precisions(patterns)
        centred = np.nan_to_num(values - self.mean)
        solved = np.zeros(values.shape)
        for rows in gen_batches(len(values), _BATCH_ROWS):
            solved[rows] = np.einsum("rij,rj->ri", precisions[pattern_indices[rows]], centred[rows])
        return np.abs(solved) / np.sqrt(np.einsum("pii->pi", precisions) + 1e-30)[pattern_indices]

    def _compute_precisions(self, patterns: np.ndarray) -> np.ndarray:
        """Return each pattern's inverse covariance of its known variables, with zeros for the others."""
        both = patterns[:, :, None] & patterns[:, None, :]
        return np.linalg.inv(np.where(both, self.covariance, np.eye(len(self.mean)))) * both


def _mask_row_maxima(magnitudes: np.ndarray, threshold: float) -> np.ndarray:
    """Return a mask of each row's maximum, where it exceeds `threshold`."""
    return (magnitudes > threshold) & (magnitudes == magnitudes.max(axis=1, keepdims=True))


def _find_unique_patterns(known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of `known` (at most 62 columns), and each row's index among them."""
    _, first, pattern_indices = np.unique(
        known @ 2 ** np.arange(known.shape[1]), return_index=True, return_inverse=True
    )
    return known[first], pattern_indices
