"""Alternating least squares on the predicted relation (Hu, Koren and Volinsky, 2008)."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from lacunary.kernels.als import solve_rows
from lacunary.kernels.linalg import compute_gram, map_row_blocks, multiply_dense
from lacunary.kernels.similarity import multiply_deterministically
from lacunary.links.features import rows
from lacunary.links.features.context import Arrays, TrainingContext
from lacunary.links.features.histories import Histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import CompositeSignal, FeatureGroup, Retrieval
from lacunary.links.signals.vectors import (
    EmbeddingPair,
    NeighbourSimilarity,
    build_dislike_group,
    pad_rows,
    plan_history_limits,
    take_stored_rows,
    with_rows,
)

_DEFAULT_FACTORS, _MAX_FACTORS = 64, 256
_NODES_PER_FACTOR = 128
_MAX_CELLS = 16_000_000
_WARM_PASSES = 2
_INITIAL_SCALE = 0.01
_REGULARISATION = 20.0
_APPROXIMATE_SOLVE, _EXACT_SOLVE = (5, 0.03), (30, 1e-4)
"""The maximum number of conjugate-gradient steps, and the relative residual at which a solve stops."""


class ALS(CompositeSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters:
        fitting: Parameters = {"factors": choose_factor_count(*view.shape), "passes": 7, "seed": settings.seed}
        fitting |= {"regularisation": _REGULARISATION, "confidence": _choose_confidence(view)}
        return fitting | {"disliked": view.relation.disliked is not None} | plan_history_limits(view)

    @classmethod
    def train(cls, view: View, parameters: Parameters, context: TrainingContext) -> Arrays:
        if not context.warm_start:
            return factorize(view.source_matrix, parameters)
        return factorize(
            view.source_matrix, parameters | {"passes": _WARM_PASSES}, context.copy_source_start("sources")
        )

    def fold_in(self, histories: Histories, size: int) -> Arrays:
        solved = self._solve_sources(histories.edges)
        return self.learned | {"sources": with_rows(self.learned["sources"], size, histories.sources, solved)}

    def iter_groups(self) -> Iterator[FeatureGroup]:
        self.embedding = EmbeddingPair(
            self._compute_source_vectors, lambda: pad_rows(self.learned["targets"], self.view.shape[1])
        )
        yield self.embedding.build_group("ALS", "factors")
        yield NeighbourSimilarity(
            "ALS likeness to the history", "factors", lambda: self.embedding.targets, self.parameters
        ).build_history_group()
        likeness = NeighbourSimilarity(
            "ALS likeness to the target's sources", "factors", lambda: self.learned["sources"], self.parameters
        )
        yield likeness.build_audience_group(self.view, self.embedding.get_sources)
        if self.parameters["disliked"]:
            yield build_dislike_group("ALS likeness to the disliked", lambda: self.embedding.targets)

    def get_retrievals(self) -> dict[str, Retrieval]:
        return {"ALS": self.embedding.build_retrieval()}

    @cached_property
    def _whitened(self) -> tuple[np.ndarray, np.ndarray]:
        """The whitened target vectors, and the matrix that maps a solved source vector back."""
        whitening = _compute_whitening(self.embedding.targets, self.parameters["regularisation"])
        return multiply_dense(self.embedding.targets, whitening.T), whitening

    def _compute_source_vectors(self, histories: Histories) -> np.ndarray:
        vectors = take_stored_rows(self.learned["sources"], histories.sources)
        if histories.is_changed.any():
            vectors[histories.is_changed] = self._solve_sources(
                rows.take_rows(histories.edges, np.flatnonzero(histories.is_changed))
            )
        return vectors

    def _solve_sources(self, edges: sparse.csr_array) -> np.ndarray:
        targets, whitening = self._whitened
        indptr, indices, _ = rows.to_arrays(edges)
        solved = solve_rows(
            indptr, indices, pad_rows(targets, edges.shape[1]), self.parameters["confidence"], *_EXACT_SOLVE
        )
        return multiply_deterministically(solved, whitening)


def _choose_confidence(view: View) -> float:
    """Return the weight of an edge.

    It falls with density, as a missing edge then says more, but must outweigh the ridge.
    """
    edge_count = max(view.source_matrix.nnz, 1)
    density = edge_count / (view.shape[0] * view.shape[1])
    singular_value = sum((edge_count / size) ** 0.5 for size in view.shape)
    return float(np.clip(max(0.05 / density, 2.7 * _REGULARISATION / singular_value), 2, 20))


def choose_factor_count(source_count: int, target_count: int) -> int:
    """Return the number of factors: more if both sides are large, within a bound on memory."""
    smaller = min(source_count, target_count)
    factor_count = (
        min(_MAX_FACTORS, smaller // _NODES_PER_FACTOR, _MAX_CELLS // (source_count + target_count)) // 16 * 16
    )
    return min(max(factor_count, _DEFAULT_FACTORS), max(2, smaller // 4))


def factorize(edges: sparse.csr_array, parameters: Parameters, start: np.ndarray | None = None) -> Arrays:
    """Return the `sources` and `targets` vectors, from a random start or from the source vectors `start`."""
    shape = (edges.shape[0], parameters["factors"])
    sources = (
        _INITIAL_SCALE * np.random.default_rng(parameters["seed"]).random(shape, np.float32) if start is None else start
    )
    transposed = edges.T.tocsr()
    for _ in range(parameters["passes"]):
        targets = _solve_side(transposed, sources, parameters)
        sources = _solve_side(edges, targets, parameters)
    return {"sources": sources, "targets": targets}


def _solve_side(edges: sparse.csr_array, others: np.ndarray, parameters: Parameters) -> np.ndarray:
    whitening = _compute_whitening(others, parameters["regularisation"])
    whitened = multiply_dense(others, whitening.T)
    indptr, indices, _ = rows.to_arrays(edges)
    solved = np.empty((edges.shape[0], others.shape[1]), np.float32)

    def solve(row_slice: slice) -> None:
        bounds = indptr[row_slice.start : row_slice.stop + 1]
        np.matmul(
            solve_rows(bounds, indices, whitened, parameters["confidence"], *_APPROXIMATE_SOLVE),
            whitening,
            out=solved[row_slice],
        )

    map_row_blocks(solve, len(solved))
    return solved


def _compute_whitening(vectors: np.ndarray, ridge: float) -> np.ndarray:
    """Return W with W (Y'Y + ridge) W' = I, for the vectors Y."""
    return np.linalg.inv(np.linalg.cholesky(compute_gram(vectors) + ridge * np.eye(vectors.shape[1]))).astype(
        np.float32
    )
