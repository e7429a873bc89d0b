"""The default classifier: logistic regression, label spreading and boosted trees, pooled by cross-validation."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from lacunary.attrs.boosting import BoostedTrees, TreeDataset
from lacunary.attrs.classification.kernel_weights import fit_view_weights
from lacunary.attrs.classification.label_spreading import LabelSpreading, cross_validate
from lacunary.attrs.data.labels import NodeLabels
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.sources import NormalScores, fit_node_sources
from lacunary.attrs.data.views import LandmarkKernels, ViewProjection
from lacunary.attrs.storage import stored
from lacunary.console import track
from lacunary.estimators import logistic
from lacunary.graph import Features
from lacunary.splitting import sample_holdout

_MAX_LANDMARKS, _MAX_VALIDATION_LABELS = 1_200, 20_000
_PENALTIES = (0.02, 0.08, 0.3, 1.2)
_TREE_MIN_LABELS, _TREE_MAX_CLASSES, _TREE_COMPONENTS, _TREE_ROUNDS = 100, 20, 24, 60


@stored("Ensemble", "projection", "intercepts", "spreading", "numbers", "trees", "tree_weight")
@dataclass(frozen=True)
class PooledClassifier:
    """A weighted sum of the logits of a linear model, label spreading and one-vs-rest trees."""

    projection: ViewProjection
    """Outputs the linear model's weighted logits, followed by the components that the trees read."""
    intercepts: np.ndarray
    spreading: LabelSpreading
    numeric_source: NormalScores | None
    trees: list[BoostedTrees]
    tree_weight: float

    def predict_probabilities(
        self,
        operators: GraphOperators,
        features: dict[str, Features],
        labels: NodeLabels,
        projected: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return probabilities of shape (nodes, classes).

        `labels` are the training labels, with index -1 for removed nodes.
        """
        node_type = self.projection.node_type
        projected = self.projection(operators, features) if projected is None else projected
        linear, components = np.hsplit(projected, [len(self.intercepts)])
        logits = linear + self.intercepts + self.spreading.predict_logits(operators, labels)
        if self.trees:
            tree_inputs = _build_tree_inputs(operators, features, node_type, components, self.numeric_source)
            logits += self.tree_weight * _predict_tree_logits(self.trees, tree_inputs)
        return logistic.compute_probabilities(logits, labels.is_multilabel)


@dataclass(frozen=True)
class EnsembleFit:
    """A fitted ensemble with its predictions on the training graph."""

    ensemble: PooledClassifier
    probabilities: np.ndarray
    """Shape (all nodes, classes)."""
    validation_labels: NodeLabels
    out_of_fold_probabilities: np.ndarray
    """One row for each of `validation_labels`."""


def fit_ensemble(
    operators: GraphOperators, features: dict[str, Features], node_type: str, labels: NodeLabels, seed: int
) -> EnsembleFit:
    """Fit the members, choosing the L2 penalty and the pooling weights by cross-validation."""
    projection = _fit_weighted_projection(operators, features, node_type, labels, seed)
    inputs = projection(operators, features)
    positions = np.sort(sample_holdout(np.arange(len(labels.nodes)), _MAX_VALIDATION_LABELS, seed)[0])
    validation_labels = labels.take(positions)
    logits_by_penalty = {
        candidate: cross_validate(partial(_predict_linear_logits, inputs, candidate), validation_labels, seed)
        for candidate in track(_PENALTIES, "Cross-validating")
    }
    penalty = min(
        logits_by_penalty,
        key=lambda candidate: logistic.compute_log_loss(
            logits_by_penalty[candidate], validation_labels.truth, labels.is_multilabel
        ),
    )
    spreading = LabelSpreading.fit(operators, node_type, labels, positions, seed)
    member_logits = [logits_by_penalty[penalty], *spreading.out_of_fold_logits[:, positions]]
    numeric_source = NormalScores.fit(node_type, features[node_type]) if node_type in features else None
    has_trees = len(labels.nodes) >= _TREE_MIN_LABELS and len(labels.classes) <= _TREE_MAX_CLASSES
    if has_trees:
        tree_inputs = _build_tree_inputs(operators, features, node_type, inputs[:, :_TREE_COMPONENTS], numeric_source)
        member_logits.append(
            cross_validate(
                lambda training_labels, nodes: _predict_tree_logits(
                    _fit_trees(tree_inputs, training_labels, seed), tree_inputs[nodes]
                ),
                validation_labels,
                seed,
            )
        )
    weights = logistic.fit_pooling_weights(
        np.stack(member_logits), validation_labels.truth, labels.is_multilabel, prior=np.eye(len(member_logits))[0]
    )

    slopes, intercepts = logistic.fit_regression(inputs[labels.nodes], labels.truth, labels.is_multilabel, penalty)
    outputs = np.hstack([weights[0] * slopes, np.eye(len(slopes))[:, :_TREE_COMPONENTS]], dtype=np.float32)
    spreading = spreading.with_weights(weights[1 : 1 + len(spreading.paths)])
    trees = _fit_trees(tree_inputs, labels, seed) if has_trees and weights[-1] > 0 else []
    ensemble = PooledClassifier(
        projection.compose(outputs), weights[0] * intercepts, spreading, numeric_source, trees, weights[-1]
    )
    out_of_fold = logistic.compute_probabilities(
        np.tensordot(weights, np.stack(member_logits), 1), labels.is_multilabel
    )
    return EnsembleFit(
        ensemble,
        ensemble.predict_probabilities(operators, features, labels, inputs @ outputs),
        validation_labels,
        out_of_fold,
    )


def _fit_weighted_projection(
    operators: GraphOperators, features: dict[str, Features], node_type: str, labels: NodeLabels, seed: int
) -> ViewProjection:
    """Return the principal components of the views, weighted by their relevance to `labels`."""
    sources = fit_node_sources(operators, features, node_type, seed)
    sample = labels.take(np.random.default_rng(seed).permutation(len(labels.nodes))[:_MAX_LANDMARKS])
    landmarks = LandmarkKernels.compute(operators, features, sources, node_type, sample.nodes)
    weights = fit_view_weights(landmarks.grams, sample.truth) if len(landmarks.grams) else np.zeros(0)
    return landmarks.build_projection(
        weights, min(_MAX_LANDMARKS, max(64, 2**27 // operators.graph.count_nodes(node_type)))
    )


def _predict_linear_logits(inputs: np.ndarray, penalty: float, labels: NodeLabels, nodes: np.ndarray) -> np.ndarray:
    """Fit a logistic regression on `labels` and return the logits of `nodes`."""
    weights, intercepts = logistic.fit_regression(inputs[labels.nodes], labels.truth, labels.is_multilabel, penalty)
    return inputs[nodes] @ weights + intercepts


def _build_tree_inputs(
    operators: GraphOperators,
    features: dict[str, Features],
    node_type: str,
    components: np.ndarray,
    numeric_source: NormalScores | None,
) -> np.ndarray:
    """Return the `components`, log degrees and numeric attributes of every node."""
    numeric_scores = [numeric_source(operators, features)] if numeric_source else []
    return np.hstack([components, operators.compute_log_degrees(node_type), *numeric_scores])


def _fit_trees(tree_inputs: np.ndarray, labels: NodeLabels, seed: int) -> list[BoostedTrees]:
    """Fit one binary model per class, to capture nonlinear effects."""
    datasets = (TreeDataset(tree_inputs[labels.nodes], truth.astype(np.int8)) for truth in labels.truth.T)
    return [BoostedTrees.fit(dataset, _TREE_ROUNDS, objective="binary", seed=seed) for dataset in datasets]


def _predict_tree_logits(trees: list[BoostedTrees], tree_inputs: np.ndarray) -> np.ndarray:
    return np.column_stack([model(tree_inputs) for model in trees]).clip(-8, 8)
