"""Label spreading along meta-paths, which is a member of every classifier."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from lacunary.attrs.completion.methods.kriging import estimate_by_kriging
from lacunary.attrs.data.codec import EncodedBlock
from lacunary.attrs.data.labels import NodeLabels
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.paths import list_closed_paths, list_directed_paths
from lacunary.attrs.storage import stored
from lacunary.console import track
from lacunary.graph.metapaths import MetaPath

type FitPredict = Callable[[NodeLabels, np.ndarray], np.ndarray]
"""Maps training labels and node indices to the logits of those nodes."""

_FOLD_COUNT = 5
_PRIOR_WEIGHT = 0.02
"""The pseudo-count of the class prior, which dominates where few labels are near."""


@stored("LabelSpreading", "node_type", "paths", "left_out", "weights")
@dataclass(frozen=True)
class LabelSpreading:
    """A weighted sum of the logits from spreading the labels along each path."""

    node_type: str
    paths: list[MetaPath | None]
    """None means kriging over all relations."""
    out_of_fold_logits: np.ndarray
    """Shape (paths, labelled nodes, classes). Used for labelled nodes, so that none sees its own label."""
    weights: np.ndarray

    @staticmethod
    def fit(
        operators: GraphOperators, node_type: str, labels: NodeLabels, validation_rows: np.ndarray, seed: int
    ) -> LabelSpreading:
        """Return a model with unit weights, cross-validated on the `validation_rows` of `labels`."""
        paths = [None, *list_closed_paths(operators, node_type), *list_directed_paths(operators, node_type)]
        out_of_fold = np.zeros((len(paths), *labels.truth.shape), np.float32)
        for index, path in enumerate(track(paths, "Spreading labels")):
            out_of_fold[index, validation_rows] = cross_validate(
                partial(_compute_spread_logits, operators, node_type, path), labels.take(validation_rows), seed
            )
        return LabelSpreading(node_type, paths, out_of_fold, np.ones(len(paths)))

    def with_weights(self, weights: np.ndarray) -> LabelSpreading:
        """Return a copy with `weights`, without the paths of zero weight."""
        path_indices = np.flatnonzero(weights > 0)
        return replace(
            self,
            paths=[self.paths[index] for index in path_indices],
            out_of_fold_logits=self.out_of_fold_logits[path_indices],
            weights=weights[path_indices],
        )

    def predict_logits(self, operators: GraphOperators, labels: NodeLabels) -> np.ndarray:
        """Return logits of shape (nodes, classes).

        `labels` are the training labels, with index -1 for removed nodes.
        """
        total = np.zeros((operators.graph.count_nodes(self.node_type), len(labels.classes)))
        is_present = labels.nodes >= 0
        for path, out_of_fold, weight in zip(self.paths, self.out_of_fold_logits, self.weights, strict=True):
            path_logits = _compute_spread_logits(
                operators, self.node_type, path, labels.take(is_present), np.arange(len(total))
            )
            path_logits[labels.nodes[is_present]] = out_of_fold[is_present]
            total += weight * path_logits
        return total


def cross_validate(fit_predict: FitPredict, labels: NodeLabels, seed: int) -> np.ndarray:
    """Return out-of-fold logits of shape (labelled nodes, classes)."""
    folds = labels.assign_folds(_FOLD_COUNT, seed)
    logits = np.zeros(labels.truth.shape)
    for fold in np.unique(folds):
        logits[folds == fold] = fit_predict(labels.take(folds != fold), labels.nodes[folds == fold])
    return logits


def _compute_spread_logits(
    operators: GraphOperators, node_type: str, path: MetaPath | None, labels: NodeLabels, nodes: np.ndarray
) -> np.ndarray:
    """Return the log ratio of local class frequency to the prior for `nodes`: along `path`, or by kriging if it is
    None.
    """
    votes = np.zeros((operators.graph.count_nodes(node_type), len(labels.classes) + 1))
    votes[labels.nodes] = np.pad(labels.truth, ((0, 0), (0, 1)), constant_values=True)
    if path is None:
        votes = estimate_by_kriging(operators, node_type, EncodedBlock.from_rows(votes, votes[:, -1] > 0)).clip(min=0)
    for step in reversed(path or ()):
        votes = operators.average_neighbours(step, votes)
    prior = (labels.truth.sum(axis=0) + 1) / (len(labels.nodes) + 2)
    fraction = ((votes[nodes, :-1] + _PRIOR_WEIGHT * prior) / (votes[nodes, -1:] + _PRIOR_WEIGHT)).clip(1e-4, 1 - 1e-4)
    return special.logit(fraction) - special.logit(prior) if labels.is_multilabel else np.log(fraction / prior)
