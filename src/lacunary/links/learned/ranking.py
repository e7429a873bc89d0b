"""The BPR objective on one relation: batches of edges with their negatives, and the gradient."""

from dataclasses import dataclass
from typing import Self

import numba
import numpy as np
from scipy import sparse

from lacunary.graph import Relation
from lacunary.kernels import bpr


@dataclass(frozen=True)
class RankingBatch:
    """The candidates of source s are candidates[starts[s]:starts[s + 1]], positives first."""

    starts: np.ndarray
    positives: np.ndarray
    candidates: np.ndarray

    def add_gradients(
        self, sources: np.ndarray, targets: np.ndarray, odds: float, source_out: np.ndarray, target_out: np.ndarray
    ) -> float:
        """Add the gradient of the summed loss to the two outputs, and return that loss."""
        losses, slopes = bpr.add_source_gradient(
            self.starts, self.positives, self.candidates, sources, targets, odds, source_out
        )
        lanes = numba.get_num_threads()
        bpr.add_target_gradient(self.starts, self.candidates, slopes, sources, lanes, target_out)
        return float(losses.sum())

    def compute_ndcg(self, sources: np.ndarray, targets: np.ndarray) -> float:
        """Return the mean NDCG of each positive among its source's negatives. It ignores the scale of the scores."""
        ranks = bpr.rank_positives(self.starts, self.positives, self.candidates, sources, targets)
        return float(np.mean(1 / np.log2(1 + ranks)))


@dataclass(frozen=True)
class EdgeSampler:
    """A relation's entries in CSR order, ready for sampling."""

    known: bpr.Csr
    transposed: bpr.Csr
    peers: bpr.Csr
    is_within_type: bool
    source: np.ndarray
    """The source of each entry."""
    edge: np.ndarray
    """Each entry's edge index. Within one node type, both directions are one edge."""
    edge_count: int
    usable: np.ndarray
    """Entries that can be ranked: their source has some unknown target."""

    @classmethod
    def from_relation(cls, relation: Relation, peers: sparse.csr_array) -> Self:
        """Build a sampler. `peers` links sources to sources; the targets of a peer are hard negatives."""
        matrix, (source, target) = relation.matrix, relation.get_endpoints()
        edge = np.arange(matrix.nnz)
        if relation.is_within_type:
            key = np.minimum(source, target).astype(np.int64) * matrix.shape[0] + np.maximum(source, target)
            edge = np.unique(key, return_inverse=True)[1]
        unknown = matrix.shape[1] - np.diff(matrix.indptr) - relation.is_within_type
        known, back, near = ((part.indptr, part.indices) for part in (matrix, matrix.T.tocsr(), peers))
        return cls(known, back, near, relation.is_within_type, source, edge, edge.max() + 1, unknown[source] > 0)

    def sample_batch(
        self,
        edge_mask: np.ndarray,
        rng: np.random.Generator,
        *,
        ratio: float = 0,
        min_negatives: int = 1,
        popular: float = 0,
        nearby: float = 0,
    ) -> RankingBatch:
        """Return the edges in `edge_mask`, with `ratio` negatives each and at least `min_negatives` per source."""
        entries = np.flatnonzero(edge_mask[self.edge] & self.usable)
        source = self.source[entries]
        positives = np.bincount(source, minlength=len(self.known[0]) - 1)
        negatives = np.maximum(np.ceil(ratio * positives).astype(np.int64), min_negatives * (positives > 0))
        starts = np.concatenate([[0], np.cumsum(positives + negatives)])
        candidates = np.empty(starts[-1], np.int32)
        earlier_negatives = np.cumsum(negatives) - negatives
        candidates[np.arange(len(entries)) + earlier_negatives[source]] = self.known[1][entries]
        bpr.draw_negatives(
            starts,
            positives,
            candidates,
            self.known,
            self.transposed,
            self.peers,
            float(popular),
            float(nearby),
            self.is_within_type,
            int(rng.integers(2**62)),
        )
        return RankingBatch(starts, positives, candidates)
