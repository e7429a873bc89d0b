"""A scaler that is robust to outliers."""

import warnings
from dataclasses import dataclass

import numpy as np

MAX_ABS_SCALED = 8.0
_SAMPLED_ROWS = 30_000


@dataclass(frozen=True)
class Scaler:
    centre: np.ndarray
    spread: np.ndarray
    """Infinite for a column that was constant in training, so that it always scales to 0."""

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.clip((values.astype(np.float32) - self.centre) / self.spread, -MAX_ABS_SCALED, MAX_ABS_SCALED)


def fit_scaler(values: np.ndarray, rows: np.ndarray) -> Scaler:
    """Return a scaler with the median of `rows`, and the standard deviation of a normal with the same central 95%."""
    if len(rows) > _SAMPLED_ROWS:
        rows = np.random.default_rng(0).choice(rows, _SAMPLED_ROWS, replace=False)
    columns = np.ascontiguousarray(values[rows].T, np.float64)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # A column may be wholly missing.
        low, centre, high = np.nanquantile(columns, [0.025, 0.5, 0.975], axis=1)
        # A rare binary feature has a zero quantile range.
        spread = np.where(high > low, (high - low) / 3.92, np.nanstd(columns, axis=1))
    return Scaler(np.nan_to_num(centre).astype(np.float32), np.where(spread > 0, spread, np.inf).astype(np.float32))
