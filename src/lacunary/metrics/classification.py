"""Classification metrics. Each takes row weights, so the bootstrap can resample without sorting again."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ThresholdCurve:
    """Weighted counts of true and false positives at each distinct score threshold, from the highest down."""

    thresholds: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return _divide_or_zero(self.true_positives, self.true_positives + self.false_positives)

    @property
    def recall(self) -> np.ndarray:
        return _divide_or_zero(self.true_positives, self.true_positives[-1])

    @property
    def f1(self) -> np.ndarray:
        return compute_f1(self.true_positives, self.true_positives[-1], self.true_positives + self.false_positives)

    @property
    def auc(self) -> float:
        """The area under the ROC curve; NaN unless both classes are present."""
        return float(self.compute_areas()[0])

    @property
    def average_precision(self) -> float:
        return float(np.nan_to_num(self.compute_areas()[1]))

    def compute_areas(self) -> np.ndarray:
        """Return the AUC and the average precision, with a column for each weighting. An undefined area is NaN."""
        new_positives = np.diff(self.true_positives, prepend=0)
        new_negatives = np.diff(self.false_positives, prepend=0)
        positive_count, negative_count = self.true_positives[..., -1], self.false_positives[..., -1]
        ordered_pairs = (new_negatives * (self.true_positives - new_positives / 2)).sum(axis=-1)
        with np.errstate(invalid="ignore", divide="ignore"):
            auc = ordered_pairs / (positive_count * negative_count)
            return np.stack([auc, (new_positives * self.precision).sum(axis=-1) / positive_count])


class SortedScores:
    """Scores that are sorted once, for curves under many row weightings."""

    def __init__(self, labels: np.ndarray, scores: np.ndarray) -> None:
        self.order = np.argsort(-scores, kind="stable")
        self.labels = labels[self.order].astype(np.float64)
        ordered = scores[self.order]
        self.ends = np.append(np.flatnonzero(ordered[1:] != ordered[:-1]), len(scores) - 1)
        self.thresholds = ordered[self.ends]

    def compute_curve(self, weights: np.ndarray | None = None) -> ThresholdCurve:
        """Return the curve under row `weights` of shape (rows,), or (weightings, rows) for `compute_areas`."""
        weights = np.ones(len(self.order)) if weights is None else weights[..., self.order]
        true_positives = np.cumsum(weights * self.labels, axis=-1)[..., self.ends]
        false_positives = np.cumsum(weights * (1 - self.labels), axis=-1)[..., self.ends]
        return ThresholdCurve(self.thresholds, true_positives, false_positives)


def compute_f1(true_positives: np.ndarray, positive_count: np.ndarray, predicted_count: np.ndarray) -> np.ndarray:
    """Return F1 from the counts of true positives, positives and predicted positives; 0 if all are 0."""
    return _divide_or_zero(2 * true_positives, positive_count + predicted_count)


def compute_macro_f1(
    true_positives: np.ndarray, positive_counts: np.ndarray, predicted_counts: np.ndarray
) -> np.ndarray:
    """Return the mean F1 of the classes that occur or are predicted. The first axis of the counts is the class."""
    class_counts = (positive_counts + predicted_counts > 0).sum(axis=0)
    return compute_f1(true_positives, positive_counts, predicted_counts).sum(axis=0) / class_counts


def compute_f1_scores(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None) -> dict[str, float]:
    """Return macro-F1, micro-F1 and exact-match accuracy, for class indicators of shape (rows, classes)."""
    weights = np.ones(len(truth)) if weights is None else weights
    true_positives = weights @ (truth & predicted)
    actual_counts = weights @ truth
    predicted_counts = weights @ predicted
    return {
        "macro_f1": float(compute_macro_f1(true_positives, actual_counts, predicted_counts)),
        "micro_f1": float(compute_f1(true_positives.sum(), actual_counts.sum(), predicted_counts.sum())),
        "accuracy": float(np.average((truth == predicted).all(axis=1), weights=weights)),
    }


def compute_curve(labels: np.ndarray, scores: np.ndarray) -> ThresholdCurve:
    return SortedScores(labels, scores).compute_curve()


def compute_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the area under the ROC curve; NaN unless both classes are present."""
    return compute_curve(labels, scores).auc


def compute_best_f1(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return F1 at the best threshold for these labels, which is an optimistic estimate."""
    return float(compute_curve(labels, scores).f1.max())


def compute_decision_metrics(
    labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, float]:
    """Return the F1, precision and recall of 0/1 predictions."""
    weights = np.ones(len(labels)) if weights is None else weights
    true_positives, positive_count, predicted_count = (
        weights @ (labels * predicted),
        weights @ labels,
        weights @ predicted,
    )
    return {
        "f1": float(compute_f1(true_positives, positive_count, predicted_count)),
        "precision": float(_divide_or_zero(true_positives, predicted_count)),
        "recall": float(_divide_or_zero(true_positives, positive_count)),
    }


def compute_calibration_error(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None = None, bin_count: int = 10
) -> float:
    """Return the expected calibration error: the mean gap between probability and frequency over equal-width bins."""
    weights = np.ones(len(labels)) if weights is None else weights
    gaps = np.bincount(bin_probabilities(probabilities, bin_count), weights * (labels - probabilities))
    return float(np.abs(gaps).sum() / weights.sum())


def bin_probabilities(probabilities: np.ndarray, bin_count: int = 10) -> np.ndarray:
    return np.minimum((probabilities * bin_count).astype(np.int64), bin_count - 1)


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, 1)
