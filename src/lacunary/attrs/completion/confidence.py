"""Confidences and prediction intervals, estimated from held-out errors.

A number's confidence is its expected R squared against the column mean. A category's is its probability of being
correct.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from lacunary.attrs.completion.task import BlockHoldout
from lacunary.attrs.storage import stored
from lacunary.estimators.calibration import fit_platt_scaling
from lacunary.estimators.intervals import compute_margins

_MAX_BUCKETS, _MIN_BUCKET_ROWS = 5, 40


@stored("Reliability", "slope", "intercept")
@dataclass(frozen=True)
class ConfidenceCalibrator:
    """Platt scaling, from the probability of the predicted level to its observed accuracy."""

    slope: float = 1.0
    intercept: float = 0.0

    @staticmethod
    def fit(probabilities: np.ndarray, is_correct: np.ndarray) -> ConfidenceCalibrator:
        log_odds = _compute_log_odds(probabilities).astype(np.float64)
        return ConfidenceCalibrator(*fit_platt_scaling(log_odds, is_correct, is_balanced=False))

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        return special.expit(self.slope * _compute_log_odds(probabilities) + self.intercept)


@stored("ErrorProfile", "by_group", "supports", "by_support", "margins")
@dataclass(frozen=True)
class ErrorProfile:
    """A method's relative error per column group, and its dependence on a node's support."""

    by_group: np.ndarray
    supports: np.ndarray
    by_support: np.ndarray
    margins: np.ndarray
    """Shape (2, groups): the interval's lower and upper offsets from the estimate."""

    @staticmethod
    def from_holdout(holdout: BlockHoldout, group_count: int) -> ErrorProfile:
        truth = holdout.truth
        squares = holdout.compute_squared_errors(holdout.estimate), np.square(truth.values)
        by_group = _divide_or_one(*(np.bincount(truth.groups, square.sum(axis=0), group_count) for square in squares))
        order = np.argsort(holdout.support, kind="stable")
        max_buckets = _MAX_BUCKETS if np.ptp(holdout.support) else 1
        buckets = np.array_split(order, np.clip(len(order) // _MIN_BUCKET_ROWS, 1, max_buckets))
        by_support = _divide_or_one(*(np.array([square[rows].sum() for rows in buckets]) for square in squares))
        by_support /= max(holdout.compute_relative_error(holdout.estimate), 1e-9)
        supports = np.array([np.median(holdout.support[rows]) for rows in buckets])
        errors = truth.values - holdout.estimate
        members = (truth.groups == group for group in range(group_count))
        margins = np.column_stack(
            [compute_margins(errors[:, group_mask][truth.known[:, group_mask]]) for group_mask in members]
        )
        return ErrorProfile(by_group, supports, by_support, margins)

    def predict_confidence(self, support: np.ndarray) -> np.ndarray:
        """Return confidences of shape (nodes, groups) for nodes with this `support`."""
        by_node = np.interp(support, self.supports, self.by_support)
        gain = 1 - np.outer(by_node.astype(np.float32), self.by_group.astype(np.float32))
        return gain.clip(0, 0.99) * (self.by_group < 1)


def _compute_log_odds(probabilities: np.ndarray) -> np.ndarray:
    return special.logit(probabilities.clip(1e-3, 1 - 1e-3))


def _divide_or_one(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.ones(len(numerator)), where=denominator > 0)
