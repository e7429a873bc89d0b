"""EASE (Steck, 2019) among the most popular targets: an exact ridge regression of each on all the others."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from lacunary.kernels.inverse import invert_matrix
from lacunary.kernels.linalg import multiply_sparse
from lacunary.kernels.sparse_products import find_largest_columns
from lacunary.links.features import rows
from lacunary.links.features.context import Arrays, TrainingContext
from lacunary.links.features.histories import Histories, get_all_histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals import queries
from lacunary.links.signals.base import (
    CompositeSignal,
    Feature,
    FeatureGroup,
    PairBlock,
    Retrieval,
    RetrievalRequest,
    Work,
)

_MAX_TARGETS = 3_500
_MIN_COVERED_FRACTION = 0.7
_MIN_DEGREE = 3
_RIDGE_PER_DEGREE = 3.0
"""Longer histories add more noise to each regression."""
_MIN_DENSITY_FOR_DENSE_PRODUCT = 0.004
_MAX_ROW_RATIO_FOR_WOODBURY = 0.6


class EASE(CompositeSignal):
    is_single_threaded = True

    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters | None:
        """Applies if a few thousand targets hold most of the edges."""
        degrees = np.sort(view.target_degrees)[::-1][:_MAX_TARGETS]
        degrees = degrees[degrees >= _MIN_DEGREE]
        if len(degrees) < 2 or degrees.sum() < _MIN_COVERED_FRACTION * view.source_matrix.nnz:
            return None
        queries_by_name = {"the history": queries.build_channel_query(view, max_count=2_000)} | (
            {"a long memory": queries.LONG} if view.task.ordered_relations else {}
        )
        models = {"EASE": {"channel": "edges", "queries": queries_by_name}}
        if view.relation.disliked is not None:
            queries_by_name["the disliked"] = queries.build_channel_query(view, "disliked", 2_000)
            models["seen EASE"] = {
                "channel": "seen",
                "queries": {"all that was seen": queries.build_channel_query(view, "seen", 2_000)},
            }
        ridge = max(20.0, _RIDGE_PER_DEGREE * view.source_matrix.nnz / np.count_nonzero(view.source_degrees))
        return {"models": models, "targets": len(degrees), "ridge": ridge, "dropout": 0.5, "source_power": 0.5}

    @classmethod
    def train(cls, view: View, parameters: Parameters, context: TrainingContext) -> Arrays:
        head = np.sort(np.argsort(-view.target_degrees, kind="stable")[: parameters["targets"]]).astype(np.int32)
        learned = {"head": head}
        for name, fields in parameters["models"].items():
            lists = get_all_histories(view).get_channel(fields["channel"])
            # The scale keeps the mean weight of an edge at one, so that the ridge means the same on any graph.
            weights = rows.count_degrees(lists).clip(1) ** -parameters["source_power"]
            weights *= lists.nnz / max(weights @ rows.count_degrees(lists), 1e-9)
            learned[name] = solve_ease(
                sparse.csr_array(lists[:, head] * np.sqrt(weights)[:, None]), parameters["ridge"], parameters["dropout"]
            )
        return learned

    @cached_property
    def head_indices(self) -> np.ndarray:
        """Each target's index among the popular targets, or -1."""
        head_indices = np.full(self.view.shape[1], -1, np.int32)
        head_indices[self.learned["head"]] = np.arange(len(self.learned["head"]))
        return head_indices

    def iter_groups(self) -> Iterator[FeatureGroup]:
        self._retrievals = {}
        for model, fields in self.parameters["models"].items():
            for name, query in fields["queries"].items():
                is_dislike = query.get("channel") == "disliked"
                feature = Feature(
                    f"{model} of {name}", "opinions" if is_dislike else "factors", is_score=not is_dislike
                )
                work = partial(self._estimate_work, feature.name, query)
                yield FeatureGroup([feature], partial(self._compute, model, query), partial(_estimate_pair_work, work))
                if feature.is_score:
                    self._retrievals[feature.name] = Retrieval(partial(self._find, model, query), work)

    def get_retrievals(self) -> dict[str, Retrieval]:
        return self._retrievals

    def _get_scores(self, model: str, query: queries.HistoryQuery, histories: Histories) -> np.ndarray:
        def compute() -> np.ndarray:
            weights = queries.compute_query_weights(query, histories)
            weights = rows.filter_entries(weights, self.head_indices[weights.indices] >= 0)
            shape = (len(histories), len(self.learned["head"]))
            return multiply_sparse(
                sparse.csr_array((weights.data, self.head_indices[weights.indices], weights.indptr), shape),
                self.learned[model],
            )

        return histories.get_or_compute((self, model, *query.items()), compute)

    def _compute(self, model: str, query: queries.HistoryQuery, pairs: PairBlock) -> list[np.ndarray]:
        head_indices = self.head_indices[pairs.targets]
        return [
            np.where(
                head_indices >= 0, self._get_scores(model, query, pairs.histories)[pairs.groups, head_indices], np.nan
            )
        ]

    def _find(self, model: str, query: queries.HistoryQuery, request: RetrievalRequest) -> np.ndarray:
        scores = self._get_scores(model, query, request.histories)
        best = find_largest_columns(
            scores, self.learned["head"], request.allowed, rows.to_arrays(request.blocked), request.count
        )
        return np.where(scores.any(axis=1, keepdims=True), best, -1)

    def _estimate_work(self, name: str, query: queries.HistoryQuery, histories: Histories) -> Work:
        return {
            name: len(self.learned["head"])
            * (0.1 * queries.compute_query_weights(query, histories).nnz + 4 * len(histories))
        }


def _estimate_pair_work(work: Callable[[Histories], Work], pairs: PairBlock) -> Work:
    return work(pairs.histories)


def solve_ease(matrix: sparse.csr_array, ridge: float, dropout: float = 0.0) -> np.ndarray:
    """Return the weights from each column to each other.

    `dropout` adds that fraction of a column's mass to its ridge.
    """
    ridges = ridge + dropout * (matrix**2).sum(axis=0)
    has_few_rows = matrix.shape[0] <= _MAX_ROW_RATIO_FOR_WOODBURY * matrix.shape[1]
    weights = _compute_precision_by_rows(matrix, ridges) if has_few_rows else compute_precision_matrix(matrix, ridges)
    weights /= -weights.diagonal()
    np.fill_diagonal(weights, 0)
    return weights


def compute_precision_matrix(matrix: sparse.csr_array, ridges: np.ndarray | float) -> np.ndarray:
    """Return (X'X + diag(ridges))^-1."""
    gram = compute_sparse_gram(matrix)
    gram[np.diag_indices_from(gram)] += ridges
    return invert_matrix(gram)


def _compute_precision_by_rows(matrix: sparse.csr_array, ridges: np.ndarray) -> np.ndarray:
    """Return the precision matrix by Woodbury's identity, which inverts only a matrix of rows by rows."""
    kernel = compute_precision_matrix(sparse.csr_array((matrix / np.sqrt(ridges)).T), 1.0)
    scaled = sparse.csr_array((matrix / ridges).T)
    precision = multiply_sparse(-scaled, multiply_sparse(scaled, kernel).T)
    precision[np.diag_indices_from(precision)] += 1 / ridges
    return precision


def compute_sparse_gram(matrix: sparse.csr_array) -> np.ndarray:
    matrix = matrix.astype(np.float32)
    if matrix.nnz < _MIN_DENSITY_FOR_DENSE_PRODUCT * matrix.shape[0] * matrix.shape[1]:
        return (matrix.T @ matrix).toarray(order="C")
    gram = np.zeros((matrix.shape[1], matrix.shape[1]), np.float32)
    for start in range(0, matrix.shape[0], 4_096):
        block = sparse.csr_array(matrix[start : start + 4_096])
        gram += multiply_sparse(block.T.tocsr(), block.toarray())
    return gram
