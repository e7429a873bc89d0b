"""Pair features from any embedding of the sources and targets."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from scipy import sparse

from lacunary.kernels.similarity import compute_neighbour_similarities, compute_pair_dots, multiply_deterministically
from lacunary.kernels.sparse_products import find_largest_columns
from lacunary.links.features import rows
from lacunary.links.features.histories import Channel, Histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.signals.base import Feature, FeatureGroup, PairBlock, Retrieval, RetrievalRequest, Work

_STATISTICS = ("max", "top-3 mean", "mean", "spread")


def plan_history_limits(view: View) -> Parameters:
    """Return the parameters that bound a long history: it is represented by its latest targets, if events have an
    order.

    A deviation of cosines below `least_spread` is rounding error, which differs between CPUs, and counts as zero. So
    does a cosine's distance from 1 below the square of that.
    """
    return {"history": 64, "by_recency": bool(view.task.ordered_relations), "least_spread": 0.002}


def compute_norms(vectors: np.ndarray) -> np.ndarray:
    """Return the norm of each row; NaN for a zero row, so that a division by it gives a missing value."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.where(norms > 1e-9, norms, np.nan)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return np.nan_to_num(vectors / compute_norms(vectors)[:, None], copy=False)


def pad_rows(vectors: np.ndarray, row_count: int) -> np.ndarray:
    """Append zero rows for the nodes that were folded in after the vectors were learned."""
    return vectors if len(vectors) == row_count else np.pad(vectors, ((0, row_count - len(vectors)), (0, 0)))


def with_rows(vectors: np.ndarray, row_count: int, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return a copy padded to `row_count` rows, with the rows at `indices` replaced by `values`."""
    copy = pad_rows(vectors, row_count).copy()
    copy[indices] = values
    return copy


def take_stored_rows(vectors: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return the rows of these sources, with zeros for a source that has none."""
    is_stored = (sources >= 0) & (sources < len(vectors))
    return vectors[np.where(is_stored, sources, 0)] * is_stored[:, None]


def estimate_dot_work(width: int) -> float:
    return 15 + width / 3


class EmbeddingPair:
    """Computes the dot product and cosine of source and target vectors. Both sets are built on first use."""

    def __init__(self, sources: Callable[[Histories], np.ndarray], targets: Callable[[], np.ndarray]) -> None:
        self._compute_sources = sources
        self._compute_targets = targets

    @cached_property
    def targets(self) -> np.ndarray:
        return np.ascontiguousarray(self._compute_targets(), np.float32)

    @cached_property
    def _transposed(self) -> np.ndarray:
        return np.ascontiguousarray(self.targets.T)

    @cached_property
    def _norms(self) -> np.ndarray:
        return compute_norms(self.targets)

    @cached_property
    def present(self) -> np.ndarray:
        """A mask of the targets that have a vector."""
        return ~np.isnan(self._norms)

    def get_sources(self, histories: Histories) -> np.ndarray:
        return histories.get_or_compute(
            self, lambda: np.ascontiguousarray(self._compute_sources(histories), np.float32)
        )

    def compute(self, pairs: PairBlock) -> list[np.ndarray]:
        sources = self.get_sources(pairs.histories)
        dot = compute_pair_dots(sources, pairs.groups, self.targets, pairs.targets)
        return [dot, dot / (compute_norms(sources)[pairs.groups] * self._norms[pairs.targets])]

    def estimate_work(self, pairs: PairBlock) -> Work:
        return {self: estimate_dot_work(self.targets.shape[1]) * (len(pairs) + pairs.histories.edges.nnz)}

    def build_group(self, name: str, family: str) -> FeatureGroup:
        """Return the group of the dot product and the cosine."""
        return FeatureGroup(
            [Feature(f"{name}: dot", family, is_score=True), Feature(f"{name}: cosine", family)],
            self.compute,
            self.estimate_work,
        )

    def build_cosine_group(self, name: str, family: str, is_score: bool = False) -> FeatureGroup:
        return FeatureGroup(
            [Feature(name, family, is_score)], lambda pairs: self.compute(pairs)[1:], self.estimate_work
        )

    def build_retrieval(self) -> Retrieval:
        """Return a retrieval of the targets with the highest dot product, by a scan of all."""

        def find(request: RetrievalRequest) -> np.ndarray:
            sources = self.get_sources(request.histories)
            target_ids = np.arange(len(self.targets), dtype=np.int32)
            best = find_largest_columns(
                multiply_deterministically(sources, self._transposed),
                target_ids,
                request.allowed,
                rows.to_arrays(request.blocked),
                request.count,
            )
            return np.where(sources.any(axis=1, keepdims=True), best, -1)

        return Retrieval(
            find, lambda histories: {(self, "scan"): len(histories) * (self.targets.size / 30 + 2 * len(self.targets))}
        )


def build_dislike_group(name: str, vectors: Callable[[], np.ndarray]) -> FeatureGroup:
    """Return a feature of how much more a target resembles the source's dislikes than its likes, times its dislike
    rate.
    """

    def compute(pairs: PairBlock) -> list[np.ndarray]:
        to_disliked, to_liked = (np.nan_to_num(embedding.compute(pairs)[1]) for embedding in (disliked, liked))
        dislikes = rows.count_degrees(pairs.histories.get_channel("disliked"))
        fraction = dislikes / (dislikes + pairs.histories.degrees).clip(1)
        return [(to_disliked - to_liked.clip(0)).clip(0) * fraction[pairs.groups]]

    targets = cache(lambda: normalize_vectors(vectors()))
    liked = EmbeddingPair(lambda histories: histories.edges @ targets(), targets)
    disliked = EmbeddingPair(lambda histories: histories.get_channel("disliked") @ targets(), targets)
    return FeatureGroup([Feature(name, "opinions", is_penalty=True)], compute, liked.estimate_work)


class NeighbourSimilarity:
    """Cosine statistics between one end of a pair and the other end's neighbours. Zero vectors are left out."""

    def __init__(self, name: str, family: str, vectors: Callable[[], np.ndarray], parameters: Parameters) -> None:
        self.features = [Feature(f"{name}: {statistic}", family) for statistic in _STATISTICS]
        self._vectors = vectors
        self._max_neighbours = parameters["history"]
        self._by_recency = parameters["by_recency"]
        self._min_deviation = parameters["least_spread"]

    @cached_property
    def vectors(self) -> np.ndarray:
        return normalize_vectors(self._vectors())

    @cached_property
    def present(self) -> np.ndarray:
        return ~np.isnan(compute_norms(self.vectors))

    def build_history_group(self, channel: Channel = "edges") -> FeatureGroup:
        """Compare the target with the targets in the source's history."""

        def get_history(histories: Histories) -> sparse.csr_array:
            return histories.truncate_rows(
                self._drop_zero_vectors(histories.get_channel(channel)), self._max_neighbours, self._by_recency
            )

        def compute(pairs: PairBlock) -> np.ndarray:
            statistics = self._compute_statistics(
                get_history(pairs.histories), pairs.groups, self.vectors, pairs.targets
            )
            return np.where(self.present[pairs.targets], statistics, np.nan)

        return FeatureGroup(
            self.features, compute, lambda pairs: self._estimate_work(get_history(pairs.histories), pairs.groups, 0.3)
        )

    def build_audience_group(self, view: View, sources: Callable[[Histories], np.ndarray]) -> FeatureGroup:
        """Compare the source with the target's sources."""

        def get_audience() -> sparse.csr_array:
            return view.get_or_compute(
                self, lambda: rows.subsample_rows(self._drop_zero_vectors(view.target_matrix), self._max_neighbours)
            )

        def compute(pairs: PairBlock) -> np.ndarray:
            source_vectors = normalize_vectors(sources(pairs.histories))
            statistics = self._compute_statistics(get_audience(), pairs.targets, source_vectors, pairs.groups)
            return np.where(np.isnan(compute_norms(source_vectors))[pairs.groups], np.nan, statistics)

        return FeatureGroup(
            self.features, compute, lambda pairs: self._estimate_work(get_audience(), pairs.targets, 0.35)
        )

    def _compute_statistics(
        self, neighbours: sparse.csr_array, row_indices: np.ndarray, others: np.ndarray, nodes: np.ndarray
    ) -> np.ndarray:
        statistics = compute_neighbour_similarities(
            *rows.to_arrays(neighbours)[:2], self.vectors, row_indices, others, nodes
        )
        if self._min_deviation:
            cosines, deviation = statistics[:-1], statistics[-1]
            cosines[cosines > 1 - self._min_deviation**2] = 1
            deviation[deviation < self._min_deviation] = 0
        return statistics

    def _drop_zero_vectors(self, neighbours: sparse.csr_array) -> sparse.csr_array:
        return rows.filter_entries(neighbours, self.present[neighbours.indices])

    def _estimate_work(self, neighbours: sparse.csr_array, row_indices: np.ndarray, miss_factor: float) -> Work:
        return {
            self: miss_factor
            * estimate_dot_work(self.vectors.shape[1])
            * float(rows.count_degrees(neighbours)[row_indices].sum())
        }
