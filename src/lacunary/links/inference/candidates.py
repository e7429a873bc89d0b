"""Candidate generation: the targets that several retrievals rank high, filled up with popular ones."""

from dataclasses import dataclass, replace

import numpy as np

from lacunary.kernels.sparse_products import fuse_rankings
from lacunary.links.extractor import FeatureExtractor
from lacunary.links.features import rows
from lacunary.links.features.view import View
from lacunary.links.pairs import Pairs
from lacunary.links.signals.base import RetrievalRequest

_RANK_OFFSET = 20


@dataclass(frozen=True)
class Retriever:
    """One retrieval of one operator, and its weight in the rank fusion."""

    operator: str
    retrieval: str
    weight: float = 1.0


@dataclass(frozen=True)
class CandidateGenerator:
    retrievers: tuple[Retriever, ...]
    size: int
    """The number of candidates per list, unless the list is longer."""
    popular_fraction: float
    half_life: float | None
    """The half-life of an edge in a target's popularity, as a fraction of the edges. None weighs all edges equally."""
    damping: float = 0
    """The power of a source's degree that divides its edges in that popularity."""
    rank_offset: float = _RANK_OFFSET
    """A retrieval gives its target at rank r (from 0) the credit weight / (r + rank_offset)."""

    def get_popularity(self, view: View) -> np.ndarray:
        return view.get_or_compute(
            ("popularity", self.half_life, self.damping), lambda: view.compute_popularity(self.half_life, self.damping)
        )

    def get_popular_targets(self, view: View) -> np.ndarray:
        """Return all targets, the most popular first."""
        return view.get_or_compute(
            ("popular", self.half_life, self.damping),
            lambda: np.argsort(-self.get_popularity(view), kind="stable").astype(np.int32),
        )

    def generate(self, extractor: FeatureExtractor, request: RetrievalRequest) -> Pairs:
        """Return `request.count` targets per source in index order, or all that it may get."""
        retrieval_request = replace(request, count=self.count_retrieved(request.count))
        rankings = [
            extractor.get_retrievals(retriever.operator)[retriever.retrieval].find(retrieval_request)
            for retriever in self.retrievers
        ]
        return self.merge_rankings(
            extractor.view,
            np.array(rankings, np.int32).reshape(len(rankings), len(request.histories), retrieval_request.count),
            request,
        )

    def count_retrieved(self, candidate_count: int) -> int:
        """Return how many of the candidates come from retrievals, and not from popularity."""
        return candidate_count - int(self.popular_fraction * candidate_count)

    def merge_rankings(self, view: View, rankings: np.ndarray, request: RetrievalRequest) -> Pairs:
        """Return the candidates by reciprocal rank fusion (Cormack et al., 2009) of each retriever's ranking."""
        weights = np.array([retriever.weight for retriever in self.retrievers], np.float32)
        credits = weights[:, None] / (np.arange(rankings.shape[2], dtype=np.float32) + np.float32(self.rank_offset))
        popular = self.get_popular_targets(view)
        popular = popular if request.allowed.all() else popular[request.allowed[popular]]
        candidates = fuse_rankings(
            rankings,
            credits,
            self.count_retrieved(request.count),
            popular,
            view.shape[1],
            rows.to_arrays(request.blocked),
            request.count,
        )
        candidates.sort(axis=1)
        return Pairs.from_padded(request.histories.sources, candidates)
