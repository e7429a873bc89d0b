"""Masking experiments: hide values, impute them by each method, and score the values and a downstream classifier."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.preprocessing import normalize

from lacunary.attrs.completion.fit import fit_and_impute
from lacunary.attrs.data.codec import MAX_NARROW_WIDTH, Codec, EncodedBlock, fit_codec, get_known_mask
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.schema import get_observed_features
from lacunary.attrs.data.source_types import NeighbourMean, find_attribute_source_types
from lacunary.attrs.evaluation.classification import LabelSplit, predict_test_probabilities
from lacunary.attrs.evaluation.missingness import (
    CELL_PATTERNS,
    MISSING_CELL_FRACTION,
    MISSING_FRACTIONS,
    NEIGHBOUR_COVERAGE_BUCKETS,
    ROW_COVERAGE_BUCKETS,
    ROW_PATTERNS,
    assign_coverage_buckets,
    mask_features,
    sample_hidden_cells,
)
from lacunary.estimators import logistic
from lacunary.graph import Features, Graph, MatrixFeatures
from lacunary.kernels.linalg import multiply_sparse
from lacunary.metrics.classification import compute_f1_scores

MAX_COLUMNS = 512
ZERO_FILL = "zero fill"
CLASSIFY = "classify"
ALL_NODES_BUCKET = "all"
_RECALL_K = 10
_PROBE_PENALTY = 0.3
_MIN_BUCKET_SIZE = 30


@dataclass(frozen=True)
class MaskingSweep:
    """The masking experiments on one graph and node type."""

    graph: Graph
    node_type: str
    source: str
    """The type whose values are hidden: `node_type`, or the type whose columns it is imputed in."""
    methods: Sequence[str]

    @cached_property
    def operators(self) -> GraphOperators:
        return GraphOperators(self.graph)

    @cached_property
    def features(self) -> Features:
        """The source's features; of a wide matrix, only the columns that vary most."""
        features = self.graph.features[self.source]
        if not isinstance(features, MatrixFeatures) or features.values.shape[1] <= MAX_COLUMNS:
            return features
        codec = fit_codec(features, self.operators.node_count)
        variances = [np.square(block.values).sum(axis=0) for block in codec.iter_blocks(features)]
        columns = np.concatenate(codec.columns)[np.argsort(-np.concatenate(variances), kind="stable")[:MAX_COLUMNS]]
        return MatrixFeatures(features.values[:, np.sort(columns)], features.present)

    @cached_property
    def codec(self) -> Codec:
        """The encoding in which errors are measured. Each method fits its own codec, without the hidden rows."""
        return fit_codec(self.features, 1, rescale=True)

    @cached_property
    def truth(self) -> EncodedBlock:
        return next(self.codec.iter_blocks(self.features))

    @cached_property
    def known(self) -> np.ndarray:
        """The mask of known values, of shape (nodes, input columns)."""
        return np.broadcast_to(get_known_mask(self.features), (len(self.features.present), self.codec.fillable.size))

    @property
    def experiments(self) -> list[tuple[str, float]]:
        """The (pattern, fraction) pairs. Word counts and wide vectors are hidden only as whole rows."""
        has_cells = 1 < self.known.shape[1] <= MAX_NARROW_WIDTH and not self.codec.is_counts
        by_row = [(pattern, fraction) for pattern in ROW_PATTERNS for fraction in MISSING_FRACTIONS]
        return by_row + [(pattern, MISSING_CELL_FRACTION) for pattern in CELL_PATTERNS if has_cells]

    def run(
        self, fraction: float, pattern: str, seed: int, split: LabelSplit | None
    ) -> Iterator[tuple[str, str, str, float]]:
        """Run one experiment, and yield (coverage bucket, method, metric, value) for each score."""
        operators = self.operators
        hidden = sample_hidden_cells(
            operators.degree[operators.type_slices[self.source]], self.known, fraction, pattern, seed
        )
        visible = mask_features(self.features, hidden)
        row_buckets = np.digitize((self.known & ~hidden).mean(axis=1), [1e-9, 0.5])
        rows = np.flatnonzero(hidden.any(axis=1))
        truth = self.truth.take(rows).mask(~np.broadcast_to(hidden, self.known.shape)[rows][:, self.truth.fields])
        hidden_groups = _build_bucket_masks(
            assign_coverage_buckets(operators, self.source, self.source, visible.present)[rows], row_buckets[rows]
        )
        filled = dict(self._impute_by_each_method(visible, seed))
        constant = next(
            self.codec.iter_blocks(self.codec.fill_missing(visible, [self._compute_column_means(visible)]))
        ).values
        baseline = np.square(constant[rows] * truth.known - truth.values).sum(axis=1)
        for method, values in filled.items():
            errors = np.square(values[rows] * truth.known - truth.values).sum(axis=1)
            recalls = self._compute_word_recalls(values[rows], truth) if self.codec.is_counts else None
            for bucket, members in hidden_groups.items():
                yield (
                    bucket,
                    method,
                    "relative_error",
                    float((errors[members].sum() + 1e-9) / (baseline[members].sum() + 1e-9)),
                )
                if recalls is not None and not np.isnan(recalls[members]).all():
                    yield bucket, method, "recall", float(np.nanmean(recalls[members]))
        if split:
            predictions = {method: self._predict_with_linear_probe(values, split) for method, values in filled.items()}
            masked_features = self.graph.features | {
                self.source: mask_features(self.graph.features[self.source], hidden)
            }
            predictions[CLASSIFY] = split.train.select_classes(
                predict_test_probabilities(
                    replace(self.graph, features=masked_features), self.node_type, split, "auto", seed
                )
            )
            nodes = split.test.nodes
            neighbour_buckets = assign_coverage_buckets(operators, self.node_type, self.source, visible.present)[nodes]
            for bucket, members in _build_bucket_masks(
                neighbour_buckets, row_buckets[nodes] if self.node_type == self.source else None
            ).items():
                for method, predicted in predictions.items():
                    yield (
                        bucket,
                        method,
                        "macro_f1",
                        compute_f1_scores(split.test.truth[members], predicted[members])["macro_f1"],
                    )

    def _compute_column_means(self, visible: Features) -> np.ndarray:
        """Return the encoded column means of `visible`, repeated for every node."""
        block = next(self.codec.iter_blocks(visible))
        return np.tile(block.values.sum(axis=0) / np.maximum(block.known.sum(axis=0), 1), (len(block.values), 1))

    def _impute_by_each_method(self, visible: Features, seed: int) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each method's name and its imputed values, encoded like `truth`."""
        block = next(self.codec.iter_blocks(visible))
        yield ZERO_FILL, np.where(block.known, block.values, -self.codec.mean / self.codec.scale).astype(np.float32)
        features = get_observed_features(self.graph) | {self.source: visible}
        for method in self.methods:
            yield (
                method,
                next(
                    self.codec.iter_blocks(fit_and_impute(self.operators, features, self.source, method, seed))
                ).values,
            )

    def _compute_word_recalls(self, values: np.ndarray, truth: EncodedBlock) -> np.ndarray:
        """Return each row's Recall@10 of its true words, or NaN for a row with none."""
        zero = (-self.codec.mean / self.codec.scale).astype(np.float32)
        words = truth.known & (truth.values > zero + 1e-5)
        top = np.argsort(zero - values, axis=1, kind="stable")[:, :_RECALL_K]
        return np.take_along_axis(words, top, axis=1).sum(axis=1) / np.where(
            words.any(axis=1), words.sum(axis=1), np.nan
        )

    def _predict_with_linear_probe(self, values: np.ndarray, split: LabelSplit) -> np.ndarray:
        """Return the test predictions of a logistic regression on each node's imputed row alone."""
        rows = self._propagate_to_type(values, self.node_type)
        labels = split.train
        rows = rows - rows.mean(axis=0)
        rows = normalize(rows) if self.codec.is_counts else rows / (rows.std(axis=0) * rows.shape[1] ** 0.5 + 1e-6)
        weights, intercepts = logistic.fit_regression(
            rows[labels.nodes], labels.truth, labels.is_multilabel, _PROBE_PENALTY
        )
        return labels.select_classes(
            logistic.compute_probabilities(rows[split.test.nodes] @ weights + intercepts, labels.is_multilabel)
        )

    def _propagate_to_type(self, values: np.ndarray, node_type: str) -> np.ndarray:
        """Return the source type's `values`, averaged over neighbours until they reach `node_type`."""
        if node_type == self.source:
            return values
        neighbour = find_attribute_source_types(self.graph)[node_type][0]
        return multiply_sparse(
            NeighbourMean(self.operators, node_type, neighbour).weights, self._propagate_to_type(values, neighbour)
        )


def _build_bucket_masks(neighbour_buckets: np.ndarray, row_buckets: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return a node mask for all nodes, and for each coverage bucket of sufficient size."""
    members = {name: neighbour_buckets == index for index, name in enumerate(NEIGHBOUR_COVERAGE_BUCKETS)}
    if row_buckets is not None:
        members |= {name: row_buckets == index for index, name in enumerate(ROW_COVERAGE_BUCKETS)}
    large = {name: mask for name, mask in members.items() if mask.sum() >= _MIN_BUCKET_SIZE}
    return {ALL_NODES_BUCKET: np.ones(len(neighbour_buckets), bool)} | large
