"""Per-class classification metrics and their summaries."""

import numpy as np
import polars as pl

from lacunary.attrs.data.labels import NodeLabels
from lacunary.console import format_count
from lacunary.metrics.classification import compute_auc

RARE_CLASS_FRACTION = 0.15
_MAX_LISTED_CLASSES = 5


def compute_class_scores(labels: NodeLabels, probabilities: np.ndarray) -> pl.DataFrame:
    """Return `nodes`, `recall`, `precision` and `auc` for each class that has both positive and negative nodes."""
    predicted = labels.select_classes(probabilities)
    rows = [
        (
            name,
            int(truth.sum()),
            is_predicted[truth].mean(),
            truth[is_predicted].mean() if is_predicted.any() else None,
            compute_auc(truth, scores),
        )
        for name, truth, is_predicted, scores in zip(
            labels.classes, labels.truth.T, predicted.T, probabilities.T, strict=True
        )
        if truth.any() and not truth.all()
    ]
    return pl.DataFrame(
        rows, {"class": str, "nodes": int, "recall": float, "precision": float, "auc": float}, orient="row"
    )


def describe_rare_classes(scores: pl.DataFrame, node_count: int) -> list[str]:
    """Return a sentence with the recall and AUC of each of the rarest classes."""
    rare = scores.filter(
        pl.col("nodes") < RARE_CLASS_FRACTION * node_count, pl.col("nodes") < pl.col("nodes").max() / 3
    )
    return [
        f"The rare class {row['class']!r} ({format_count(row['nodes'], 'node')}) has recall {row['recall']:.1%} "
        f"and AUC {row['auc']:.3f}."
        for row in rare.sort("nodes", "class").head(_MAX_LISTED_CLASSES).to_dicts()
    ]


def summarize_cross_validation(labels: NodeLabels, validation_labels: NodeLabels, out_of_fold: np.ndarray) -> list[str]:
    """Return sentences that compare the cross-validated accuracy with the majority baseline."""
    accuracy = (validation_labels.select_classes(out_of_fold) == validation_labels.truth).all(axis=1).mean()
    majority_accuracy = np.unique(labels.truth, axis=0, return_counts=True)[1].max() / len(labels.nodes)
    return [
        f"Trained on {len(labels.classes):,} classes and {format_count(len(labels.nodes), 'labelled node')}. "
        f"Cross-validated {'exact-match ' * labels.is_multilabel}accuracy is {accuracy:.1%}; the majority baseline "
        f"gets {majority_accuracy:.1%}.",
        *describe_rare_classes(compute_class_scores(validation_labels, out_of_fold), len(validation_labels.nodes)),
    ]
