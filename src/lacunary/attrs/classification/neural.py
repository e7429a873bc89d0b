"""A neural method as a classifier: the network's logits, pooled with label spreading."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lacunary.attrs.classification.label_spreading import LabelSpreading
from lacunary.attrs.data.labels import NodeLabels
from lacunary.attrs.storage import stored
from lacunary.estimators import logistic
from lacunary.graph import Graph

if TYPE_CHECKING:
    from lacunary.attrs.neural.fitted import FittedHgnnAc, NeuralWeights


@stored("NeuralEnsemble", "network", "weight", "spreading")
@dataclass(frozen=True)
class NeuralEnsemble:
    """A weighted sum of the logits of a network and of label spreading."""

    network: NeuralWeights
    weight: float
    spreading: LabelSpreading

    def predict_probabilities(self, graph: Graph, labels: NodeLabels, fitted: FittedHgnnAc | None = None) -> np.ndarray:
        """Return probabilities of shape (nodes, classes).

        `fitted` is the network already bound to `graph`, if available.
        """
        fitted = fitted or self.network.bind(graph)
        logits = self.weight * fitted.predict_logits(self.spreading.node_type)
        return logistic.compute_probabilities(
            logits + self.spreading.predict_logits(fitted.data.operators, labels), labels.is_multilabel
        )


def fit_neural_ensemble(
    graph: Graph, node_type: str, labels: NodeLabels, method: str, seed: int
) -> tuple[NeuralEnsemble, np.ndarray]:
    """Return the model and every node's probabilities. The pooling weights are fitted on the early-stopping labels."""
    from lacunary.attrs.neural import fit

    fitted = fit(graph, method, node_type, labels, seed=seed)
    spreading = LabelSpreading.fit(fitted.data.operators, node_type, labels, np.arange(len(labels.nodes)), seed)
    weights = np.eye(1 + len(spreading.paths))[0]
    if validation := fitted.validation:
        positions = np.searchsorted(labels.nodes, validation.nodes)
        member_logits = np.concatenate([validation.logits[None], spreading.out_of_fold_logits[:, positions]])
        weights[1] = 1
        weights = logistic.fit_pooling_weights(
            member_logits, labels.truth[positions], labels.is_multilabel, prior=weights
        )
    model = NeuralEnsemble(fitted.weights, weights[0], spreading.with_weights(weights[1:]))
    return model, model.predict_probabilities(graph, labels, fitted)
