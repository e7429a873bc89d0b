"""Classification and regression metrics, vectorized over bootstrap draws, and the area under an error curve."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lacunary.metrics.classification import SortedScores, bin_probabilities, compute_macro_f1

METRIC_LABELS = {"accuracy": "accuracy", "macro_f1": "Macro-F1", "auc": "AUC", "average_precision": "average precision"}
METRIC_LABELS |= {"calibration_error": "calibration error", "mae": "MAE", "rmse": "RMSE", "pearson": "Pearson"}
MAX_AUC_CLASSES = 50
_BLOCK_CELLS = 2**22


@dataclass(frozen=True)
class Outcomes:
    """True or predicted targets. A label is a class index, or -1 if missing; a missing score is NaN."""

    label: np.ndarray
    score: np.ndarray
    probabilities: np.ndarray | None = None
    """Samples x classes."""

    @classmethod
    def concatenate(cls, parts: Sequence[Outcomes]) -> Outcomes:
        probabilities = [part.probabilities for part in parts if part.probabilities is not None]
        label = np.concatenate([part.label for part in parts])
        score = np.concatenate([part.score for part in parts])
        return cls(label, score, np.concatenate(probabilities) if probabilities else None)


def select_primary_metric(fractions: Sequence[float]) -> str:
    """Return the metric that suits these class fractions. Accuracy would reward ignoring rare classes."""
    if not fractions or max(fractions) < 2 * min(fractions):
        return "accuracy"
    return "auc" if max(fractions) > 0.65 and len(fractions) <= MAX_AUC_CLASSES else "macro_f1"


def compute_confusion_matrix(truth: np.ndarray, predicted: np.ndarray, class_count: int) -> np.ndarray:
    """Return counts, true classes x predicted classes."""
    is_labelled = (truth >= 0) & (predicted >= 0)
    return np.bincount(truth[is_labelled] * class_count + predicted[is_labelled], minlength=class_count**2).reshape(
        class_count, class_count
    )


def compute_point_metrics(truth: Outcomes, predicted: Outcomes) -> dict[str, float]:
    """Return the metrics that are defined on these samples, without resampling."""
    results = compute_metrics(truth, predicted, sparse.csr_array(np.ones((1, len(truth.label)))), np.ones((1, 1)))
    return {name: float(values[0]) for name, values in results.items() if np.isfinite(values[0])}


def compute_metrics(
    truth: Outcomes, predicted: Outcomes, weights: sparse.csr_array, draws: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each metric under each row of `draws` (draws x groups). `weights` (groups x samples) marks membership."""

    def sum_by_draw(columns: np.ndarray) -> np.ndarray:
        return (draws @ (weights @ columns.astype(np.float64))).T

    results = {}
    with np.errstate(invalid="ignore", divide="ignore"):
        if (has_target := truth.label >= 0).any():
            classes = np.arange(max(truth.label.max(), predicted.label.max()) + 1)
            is_true = truth.label[:, None] == classes
            is_predicted = (predicted.label[:, None] == classes) & has_target[:, None]
            true_positives = sum_by_draw(is_true & is_predicted)
            true_counts = sum_by_draw(is_true)
            predicted_counts = sum_by_draw(is_predicted)
            results["accuracy"] = true_positives.sum(axis=0) / true_counts.sum(axis=0)
            results["macro_f1"] = compute_macro_f1(true_positives, true_counts, predicted_counts)
            if predicted.probabilities is not None and predicted.probabilities.shape[1] <= MAX_AUC_CLASSES:
                blocks = np.array_split(draws, min(len(draws), len(draws) * len(has_target) // _BLOCK_CELLS + 1))
                counts = ((block @ weights)[:, has_target] for block in blocks)
                parts = [
                    _compute_probability_metrics(
                        truth.label[has_target], predicted.probabilities[has_target], block_counts
                    )
                    for block_counts in counts
                ]
                results |= {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if (has_target := np.isfinite(truth.score)).any():
            centre = truth.score[has_target].mean()
            y, p = (np.where(has_target, outcomes.score - centre, 0) for outcomes in (truth, predicted))
            size, *sums = sum_by_draw(
                np.column_stack([has_target, np.abs(y - p), (y - p) ** 2, y, p, y * y, p * p, y * p])
            )
            absolute, squared, my, mp, yy, pp, yp = (column / size for column in sums)
            varies = np.minimum(pp - mp**2, yy - my**2) > 1e-12 * yy
            results["mae"] = absolute
            results["rmse"] = np.sqrt(squared)
            results["pearson"] = np.where(varies, (yp - my * mp) / np.sqrt((yy - my**2) * (pp - mp**2)), np.nan)
    return results


def _compute_probability_metrics(
    label: np.ndarray, probabilities: np.ndarray, counts: np.ndarray
) -> dict[str, np.ndarray]:
    """Return AUC, average precision and calibration error under `counts` (draws x samples).

    With two classes the minority class is scored; with more, each class against the rest.
    """
    class_counts = np.bincount(label, minlength=probabilities.shape[1])
    scored = [int(class_counts.argmin())] if len(class_counts) == 2 else np.flatnonzero(class_counts).tolist()
    areas = np.array(
        [
            SortedScores(label == index, probabilities[:, index]).compute_curve(counts).compute_areas()
            for index in scored
        ]
    )
    auc, average_precision = np.nansum(areas, axis=0) / np.isfinite(areas).sum(axis=0)
    confidence, is_correct = get_confidence(label, probabilities)
    residuals = (is_correct - confidence)[:, None] * np.eye(10)[bin_probabilities(confidence)]
    calibration_error = np.abs(counts @ residuals).sum(axis=1) / counts.sum(axis=1)
    return {"auc": auc, "average_precision": average_precision, "calibration_error": calibration_error}


def get_confidence(label: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probability of the minority class (binary) or the top class, and whether that class is the true
    one.
    """
    is_binary = probabilities.shape[1] == 2
    scored_class = (
        np.full(len(label), np.bincount(label, minlength=2).argmin()) if is_binary else probabilities.argmax(axis=1)
    )
    return probabilities[np.arange(len(label)), scored_class], scored_class == label


def convert_to_error(name: str, values: np.ndarray) -> np.ndarray:
    """Return the metric oriented so that lower is better."""
    return values if name in {"mae", "rmse", "calibration_error"} else 1 - values


def compute_aurc(rates: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return the mean height of an error curve (rates x ...), by the trapezoid rule over the added missing rate."""
    order = np.argsort(rates, kind="stable")
    width = np.ptp(rates)
    return np.trapezoid(errors[order], rates[order], axis=0) / width if width > 0 else errors.mean(axis=0)
