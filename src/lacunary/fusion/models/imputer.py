"""Imputes a row's missing values from its observed ones."""

import numpy as np
from sklearn.covariance import ledoit_wolf

from lacunary.fusion.arrays import flatten_rows, replace_nan

_RANK = 32
_EM_ITERATIONS = 4
_MAX_ROWS = 5_000
_MAX_COLUMNS = 1_024


class GaussianImputer:
    """The conditional mean under probabilistic PCA, for centred columns. With no correlation it gives zeros."""

    def __init__(self, columns: int) -> None:
        self.loadings = np.zeros((columns, min(columns, _RANK)), np.float32)
        """Columns x rank, in units of the noise's standard deviation."""

    def fit(self, rows: np.ndarray) -> None:
        columns, rank = self.loadings.shape
        rows = rows[:_MAX_ROWS]
        if not 1 < columns <= _MAX_COLUMNS or len(rows) < 2:
            return
        # Zero-filled cells bias the correlations towards zero, so each iteration uses the previous estimates.
        for _ in range(_EM_ITERATIONS if np.isnan(rows).any() else 1):
            covariance, _ = ledoit_wolf(self(rows).astype(np.float64), assume_centered=True)
            variances, axes = np.linalg.eigh(covariance)
            noise = max(variances[: max(columns - rank, 1)].mean(), 1e-2 * variances.mean() + 1e-12)
            self.loadings = (axes[:, -rank:] * np.sqrt((variances[-rank:] / noise - 1).clip(min=0))).astype(np.float32)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        filled = replace_nan(rows)
        has_missing = np.isnan(rows).any(axis=1)
        if not has_missing.any() or not self.loadings.any():
            return filled
        is_observed = ~np.isnan(rows[has_missing])
        loadings = self.loadings[:, self.loadings.any(axis=0)].astype(np.float64)
        rank = loadings.shape[1]
        products = flatten_rows(loadings[:, :, None] * loadings[:, None])
        precision = (is_observed.astype(np.float64) @ products).reshape(-1, rank, rank) + np.eye(rank)
        factors = np.linalg.solve(precision, (filled[has_missing] @ loadings)[..., None])[..., 0]
        filled[has_missing] = np.where(is_observed, filled[has_missing], factors @ loadings.T)
        return filled
