"""Calibration of raw scores to probabilities."""

import numpy as np

from lacunary.estimators.log_odds import logit
from lacunary.estimators.newton import fit_balanced_logistic, fit_binary_logistic

_MIN_SLOPE = 0.01


def fit_platt_scaling(raw: np.ndarray, labels: np.ndarray, is_balanced: bool = True) -> tuple[float, float]:
    """Return the positive slope and the intercept that turn `raw` into the log-odds of the boolean `labels`.

    With `is_balanced`, the log-odds assume equally frequent classes. Otherwise the labels are smoothed as in Platt
    (1999), which keeps the result finite if only one class occurs.
    """
    if is_balanced:
        base_rate = 0.5
        slopes, intercept = fit_balanced_logistic(raw[:, None], labels)
    else:
        targets = np.where(labels, 1 - 1 / (labels.sum() + 2), 1 / ((~labels).sum() + 2))
        base_rate = targets.mean()
        slopes, intercept = fit_binary_logistic(raw[:, None], targets, np.ones(len(raw)))
    if slopes[0] > _MIN_SLOPE:
        return float(slopes[0]), intercept
    return _MIN_SLOPE, float(logit(base_rate) - _MIN_SLOPE * raw.mean())


def fit_temperature(
    logits: np.ndarray, labels: np.ndarray, offsets: np.ndarray | float = 0.0, prior_weight: float = 1.0
) -> float:
    """Return the divisor of `logits` (rows, classes) that maximizes the likelihood of the class indices `labels`.

    `offsets`, such as the log class frequencies, are added after the division. A prior of `prior_weight` rows pulls
    the result toward 1, or a small, perfectly classified sample would drive it to 0.
    """
    from scipy.optimize import minimize_scalar

    # With the classes on the first axis, the reductions run over long contiguous rows.
    by_class = np.ascontiguousarray(logits.T, np.float64)
    true_logit_sum = by_class[labels, np.arange(len(labels))].sum()

    def compute_loss(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        scaled = scale * by_class + np.reshape(offsets, (-1, 1))
        largest = scaled.max(axis=0)
        log_normalizers = largest + np.log(np.exp(scaled - largest).sum(axis=0))
        return log_normalizers.sum() - scale * true_logit_sum + prior_weight * log_temperature**2

    return float(np.exp(minimize_scalar(compute_loss, bounds=(-2, 4), method="bounded", options={"xatol": 1e-2}).x))
