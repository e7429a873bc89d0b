"""90% conformal prediction intervals for the score, conditioned on which data is missing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import GammaRegressor

from lacunary.estimators.intervals import compute_conformal_quantile
from lacunary.fusion.alignment.adapter import Slots

_MIN_ERRORS_PER_PATTERN = 20


@dataclass(frozen=True)
class Intervals:
    """The half-width is the expected error, given the prediction and the observed fractions, times a conformal
    factor.
    """

    knots: Sequence[float]
    """The knots of the piecewise-linear function from the prediction to the log of the expected error."""
    slopes: Sequence[float]
    factors: Mapping[str, float]
    """By pattern of present modalities, such as "101". The key "" is the fallback."""

    def compute_bounds(
        self, scores: np.ndarray, observed: np.ndarray, limits: tuple[float, float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bounds, clipped to `limits`. `observed` is from `compute_observed_fractions`."""
        factors = [self.factors.get(pattern, self.factors[""]) for pattern in _encode_presence_patterns(observed)]
        half_widths = np.exp(_build_design_matrix(scores, observed, self.knots) @ self.slopes) * factors
        return (scores - half_widths).clip(*limits), (scores + half_widths).clip(*limits)


def compute_observed_fractions(slots: Slots) -> np.ndarray:
    """Return samples x modalities x 2: the fractions of slots, and of channels, that are observed."""
    present = slots.masks.any(axis=2)
    channels = [_compute_channel_coverage(values, slots.masks[:, index]) for index, values in enumerate(slots.values)]
    return np.stack([slots.masks.astype(np.float32).mean(axis=2), np.stack(channels, axis=1) * present], axis=2)


def fit_intervals(
    scores: np.ndarray, truth: np.ndarray, observed: np.ndarray, is_calibration_row: np.ndarray
) -> Intervals:
    """Fit on validation predictions under many masks.

    Only `is_calibration_row` rows, which lack whole modalities at most, determine the conformal factors.
    """
    errors = np.abs(scores - truth)
    mean_error = errors.mean() or 1.0
    knots = np.unique(np.quantile(scores, [0.02, 0.25, 0.5, 0.75, 0.98])).tolist()
    design = _build_design_matrix(scores, observed, knots)
    # Clipping keeps zero errors and outliers from dominating the slopes.
    relative_errors = np.clip(errors / mean_error, 0.02, 20)
    regression = GammaRegressor(alpha=10 / len(relative_errors), solver="newton-cholesky")
    slopes = (
        regression.fit(design, relative_errors).coef_ if np.ptp(relative_errors) > 1e-6 else np.zeros(design.shape[1])
    )
    ratios = (errors / np.exp(design @ slopes))[is_calibration_row]
    patterns = np.array(_encode_presence_patterns(observed))[is_calibration_row]
    names, counts = np.unique(patterns, return_counts=True)
    factors = {
        str(name): compute_conformal_quantile(ratios[patterns == name])
        for name in names[counts >= _MIN_ERRORS_PER_PATTERN]
    }
    return Intervals(knots, slopes.tolist(), factors | {"": compute_conformal_quantile(ratios)})


def _compute_channel_coverage(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    if not np.isnan(values).any():
        return np.ones(len(values))
    return (~np.isnan(values) & mask[:, : values.shape[1], None]).any(axis=1).astype(np.float32).mean(axis=1)


def _encode_presence_patterns(observed: np.ndarray) -> list[str]:
    return ["".join(row) for row in np.where(observed[..., 0] > 0, "1", "0")]


def _build_design_matrix(scores: np.ndarray, observed: np.ndarray, knots: Sequence[float]) -> np.ndarray:
    hat_basis = [np.interp(scores, knots, peak) for peak in np.eye(len(knots))]
    present = observed[..., 0] > 0
    return np.column_stack([*hat_basis, present, ~present.any(axis=1), observed.reshape(len(scores), -1)]).astype(float)
