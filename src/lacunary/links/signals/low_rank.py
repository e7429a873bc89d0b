"""A low-pass graph filter: the history, projected on the leading singular vectors of the normalized relation."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from lacunary.kernels.linalg import compute_gram, multiply_dense, multiply_sparse
from lacunary.links.features.context import Arrays, TrainingContext
from lacunary.links.features.plan import Parameters
from lacunary.links.features.snapshot import Hop
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import CompositeSignal, Feature, FeatureGroup, PairBlock, Retrieval
from lacunary.links.signals.vectors import EmbeddingPair, pad_rows

_RANK = 256
_MAX_CELLS = 100_000_000
"""The rank falls on large graphs, to keep the vectors of all nodes within this many numbers."""
_PASSES = 3


class LowRank(CompositeSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters:
        rank = max(1, min(_RANK, min(view.shape) // 8, max(32, _MAX_CELLS // sum(view.shape))))
        return {"rank": rank, "seed": settings.seed}

    @classmethod
    def train(cls, view: View, parameters: Parameters, context: TrainingContext) -> Arrays:
        start = context.copy_target_start("basis") if context.warm_start else None
        return {
            "basis": compute_leading_vectors(
                view.snapshot.get_operator(Hop(view.task.step)), parameters["rank"], parameters["seed"], start
            )
        }

    def iter_groups(self) -> Iterator[FeatureGroup]:
        basis = pad_rows(self.learned["basis"], self.view.shape[1])
        self.embedding = EmbeddingPair(
            lambda histories: multiply_sparse(histories.get_first_hop(Hop(self.view.task.step)), basis), lambda: basis
        )
        group = self.embedding.build_group("low-rank filter", "factors")
        scaled = Feature("low-rank filter: scaled by popularity", "factors", is_score=True)
        yield FeatureGroup([*group.features, scaled], self._compute, group.estimate_work)

    def get_retrievals(self) -> dict[str, Retrieval]:
        return {"low-rank filter": self.embedding.build_retrieval()}

    def _compute(self, pairs: PairBlock) -> list[np.ndarray]:
        dot, cosine = self.embedding.compute(pairs)
        return [dot, cosine, dot * np.sqrt(self.view.target_degrees[pairs.targets])]


def compute_leading_vectors(
    matrix: sparse.csr_array, rank: int, seed: int, start: np.ndarray | None = None
) -> np.ndarray:
    """Return an orthonormal basis near the leading right singular vectors, by subspace iteration from noise or `start`.

    Only the span matters to a filter, so the final SVD is skipped, and QR is done through the small Gram matrix.
    """
    transposed = matrix.T.tocsr()
    if start is not None:
        return _normalize_basis(multiply_sparse(transposed, _normalize_basis(multiply_sparse(matrix, start))))
    left = np.random.default_rng(seed).standard_normal((matrix.shape[0], rank), np.float32)
    for _ in range(_PASSES):
        left = _normalize_basis(multiply_sparse(matrix, multiply_sparse(transposed, left)))
    return _normalize_basis(multiply_sparse(transposed, left))


def _normalize_basis(vectors: np.ndarray) -> np.ndarray:
    """Orthonormalize the columns in place."""
    values, axes = np.linalg.eigh(compute_gram(vectors))
    scales = np.where(values > 1e-6 * values[-1], 1 / np.sqrt(values.clip(1e-30)), 0)
    return multiply_dense(vectors, (axes * scales).astype(np.float32), out=vectors)
