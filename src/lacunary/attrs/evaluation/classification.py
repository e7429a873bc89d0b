"""Node classification metrics: on held-out labels, and by the HGNN-AC paper's SVM protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from sklearn.svm import LinearSVC

from lacunary.attrs.classification.model import Classifier
from lacunary.attrs.classification.scores import compute_class_scores
from lacunary.attrs.data.labels import NodeLabels
from lacunary.console import quiet, track
from lacunary.graph import Graph
from lacunary.metrics.bootstrap import Interval, bootstrap
from lacunary.metrics.classification import compute_f1_scores
from lacunary.splitting import sample_holdout

SVM_TRAINING_FRACTIONS = (0.2, 0.4, 0.6, 0.8)
MAJORITY_BASELINE = "commonest class"


@dataclass(frozen=True)
class LabelSplit:
    """Disjoint training and test labels."""

    train: NodeLabels
    test: NodeLabels


@dataclass(frozen=True)
class ClassScores:
    """Overall metrics by method, and the default classifier's per-class metrics and importances."""

    overall: pl.DataFrame
    by_class: pl.DataFrame
    importance: pl.DataFrame


def get_interval_columns(interval: Interval) -> dict[str, float]:
    """Return the `value`, `low` and `high` columns of a result table's row."""
    return {"value": interval.value, "low": interval.low, "high": interval.high}


def predict_test_probabilities(graph: Graph, node_type: str, split: LabelSplit, method: str, seed: int) -> np.ndarray:
    """Fit `method` on the training labels, and return probabilities of shape (test nodes, classes)."""
    if method == MAJORITY_BASELINE:
        return np.tile(split.train.truth.mean(axis=0), (len(split.test.nodes), 1))
    with quiet():
        return Classifier.fit(graph, node_type, split.train, method, seed)[1][split.test.nodes]


def evaluate_classifiers(
    graph: Graph, node_type: str, splits: dict[int, LabelSplit], methods: Sequence[str]
) -> ClassScores:
    """Return metrics pooled over the `splits` of all seeds, with bootstrap intervals over test nodes."""
    first_seed, *other_seeds = splits
    nodes = np.concatenate([split.test.nodes for split in splits.values()])
    truth = np.concatenate([split.test.truth for split in splits.values()])
    with quiet():
        model, all_probabilities = Classifier.fit(graph, node_type, splits[first_seed].train, "auto", first_seed)
    probabilities: dict[str, list[np.ndarray]] = {method: [] for method in [*methods, MAJORITY_BASELINE]}
    probabilities["auto"].append(all_probabilities[splits[first_seed].test.nodes])
    for method, seed_probabilities in probabilities.items():
        seeds = track(other_seeds if method == "auto" else list(splits), method)
        seed_probabilities += [
            predict_test_probabilities(graph, node_type, splits[seed], method, seed) for seed in seeds
        ]
    pooled = replace(splits[first_seed].test, nodes=nodes, truth=truth)
    predicted = {
        method: splits[first_seed].train.select_classes(np.concatenate(predictions))
        for method, predictions in probabilities.items()
    }

    def compute_statistics(weights: np.ndarray) -> dict[tuple[str, str], float]:
        scores = {method: compute_f1_scores(truth, predictions, weights) for method, predictions in predicted.items()}
        return {(method, metric): value for method in scores for metric, value in scores[method].items()}

    estimates = bootstrap(compute_statistics, nodes, draws=300)
    overall = pl.DataFrame(
        {"method": key[0], "metric": key[1], **get_interval_columns(estimates[key].interval)} for key in estimates
    )
    by_class = compute_class_scores(
        replace(pooled, is_multilabel=splits[first_seed].train.is_multilabel), np.concatenate(probabilities["auto"])
    )
    by_class = by_class.with_columns((pl.col("nodes") / len(splits)).ceil().cast(int))
    return ClassScores(overall, by_class, model.importance(graph))


def score_linear_svm(vectors: np.ndarray, test: NodeLabels, fraction: float, seed: int, repeats: int = 10) -> float:
    """Return the mean macro-F1 of a linear SVM trained on `fraction` of the test nodes and scored on the rest."""
    rng = np.random.default_rng(seed)
    rows = vectors[test.nodes]
    scores = []
    for _ in range(repeats):
        train_rows, test_rows = sample_holdout(np.arange(len(rows)), max(1, int(fraction * len(rows))), rng)
        has_both_outcomes = test.truth[train_rows].any(axis=0) & ~test.truth[train_rows].all(axis=0)
        margins = np.tile(np.where(test.truth[train_rows].all(axis=0), 1.0, -np.inf), (len(test_rows), 1))
        for column in np.flatnonzero(has_both_outcomes):
            svm = LinearSVC(dual=False).fit(rows[train_rows], test.truth[train_rows, column])
            margins[:, column] = svm.decision_function(rows[test_rows])
        scores.append(compute_f1_scores(test.truth[test_rows], test.select_classes(margins + 0.5))["macro_f1"])
    return float(np.mean(scores))
