"""Estimates a row's missing cells from its known ones by factor analysis."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils import gen_batches
from sklearn.utils.extmath import randomized_svd

from lacunary.attrs.storage import stored

_MAX_FACTORS, _MIN_NOISE_FRACTION, _BATCH_ROWS = 24, 0.02, 4_096


@stored("FactorModel", "loadings", "noise")
@dataclass(frozen=True)
class FactorModel:
    """The covariance is loadings @ loadings.T + diag(noise). Values are zero where not known."""

    loadings: np.ndarray
    noise: np.ndarray

    @staticmethod
    def fit(values: np.ndarray, known: np.ndarray) -> FactorModel:
        """Fit a low-rank approximation to the pairwise-complete covariance."""
        counts = known.astype(np.float32)
        covariance = values.T @ values / (counts.T @ counts + 1)
        variance = np.diag(covariance)
        left, eigenvalues, right = randomized_svd(covariance, min(_MAX_FACTORS, len(covariance)), random_state=0)
        eigenvalues *= np.einsum("ij,ji->j", left, right) > 0  # an estimate from pairs can have negative eigenvalues
        residual_variance = max(variance.sum() - eigenvalues.sum(), 0) / max(len(covariance) - len(eigenvalues), 1)
        loadings = left * np.sqrt((eigenvalues - residual_variance).clip(min=0))
        floor = _MIN_NOISE_FRACTION * variance + 0.1 * _MIN_NOISE_FRACTION * variance.mean() + 1e-9
        return FactorModel(loadings, np.maximum(variance - np.square(loadings).sum(axis=1), floor))

    def __call__(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Return the conditional means given the `known` cells, in the shape of `values`."""
        factor_count = self.loadings.shape[1]
        weighted = self.loadings / self.noise[:, None]
        outer = (weighted[:, :, None] * self.loadings[:, None, :]).reshape(len(self.loadings), -1)
        means = np.empty(values.shape, np.float32)
        for batch in gen_batches(len(values), _BATCH_ROWS):
            precision = (known[batch].astype(np.float32) @ outer).reshape(-1, factor_count, factor_count) + np.eye(
                factor_count
            )
            factors = np.linalg.solve(precision, (values[batch] @ weighted)[:, :, None])[:, :, 0]
            means[batch] = factors @ self.loadings.T
        return means
