"""Split-conformal prediction intervals, from the errors on rows that the model was not trained on."""

import numpy as np

INTERVAL_COVERAGE = 0.9


def compute_conformal_quantile(scores: np.ndarray, level: float = INTERVAL_COVERAGE) -> float:
    """Return the value below which a new, exchangeable score falls with probability `level`; NaN without scores.

    Of n sorted scores, it is the one at position `level` * (n + 1), interpolated.
    """
    return float(np.quantile(scores, level, method="weibull")) if len(scores) else np.nan


def compute_margins(errors: np.ndarray, coverage: float = INTERVAL_COVERAGE) -> np.ndarray:
    """Return the lower and upper bound between which a new signed error falls with probability `coverage`."""
    return np.array([compute_conformal_quantile(errors, (1 + sign * coverage) / 2) for sign in (-1, 1)])
