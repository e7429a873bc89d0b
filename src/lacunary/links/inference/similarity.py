"""Item-to-item similarity, from shared sources, event order, side edges and content."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from lacunary.graph.metapaths import list_steps
from lacunary.kernels.similarity import multiply_deterministically
from lacunary.kernels.sparse_products import find_largest_columns, find_largest_products
from lacunary.links.extractor import FeatureExtractor
from lacunary.links.features import rows
from lacunary.links.features.histories import get_all_histories
from lacunary.links.features.snapshot import Hop
from lacunary.links.signals.transitions import build_basket_matrix, build_successor_matrix
from lacunary.links.signals.vectors import pad_rows

_MAX_ROW_ENTRIES = 1_000
_WINDOW, _DECAY, _SAME_BASKET = 8, 0.8, 4.0
_SHRINKAGE_DEGREE = 3.0
"""With this many sources, a target's behavioural similarity gets half of its full weight."""
_WEIGHTS = {"behaviour": 1.3, "order": 1.0, "sides": 0.3, "content": 0.3}
_BLOCK_CELLS = 4_000_000


class _SparseProduct:
    """Rows of left @ right, with each column divided by a power of its mass, so that bestsellers do not match
    everything.
    """

    def __init__(self, left: sparse.csr_array, right: sparse.csr_array, power: float) -> None:
        self.left = rows.subsample_rows(left, _MAX_ROW_ENTRIES)
        self.right = rows.to_arrays(rows.subsample_rows(right, _MAX_ROW_ENTRIES))
        masses = left.sum(axis=0) @ right
        self.scales = ((masses + 0.2 * masses.mean()).clip(1e-9) ** -power).astype(np.float32)

    def find_largest(
        self, targets: np.ndarray, allowed: np.ndarray, blocked: sparse.csr_array, count: int
    ) -> sparse.csr_array:
        queries = rows.to_arrays(rows.take_rows(self.left, targets))
        columns, values = find_largest_products(
            queries, self.right, self.scales * allowed, rows.to_arrays(blocked), count
        )
        return rows.from_padded(columns, values / values[:, :1].clip(1e-30), len(allowed))


class TargetSimilarity:
    """Computes each row on request, with bounded work, so a model stores nothing for it."""

    def __init__(self, extractor: FeatureExtractor) -> None:
        self.view = extractor.view
        self.learned = extractor.learned

    @staticmethod
    def from_extractor(extractor: FeatureExtractor) -> TargetSimilarity:
        return extractor.get_or_compute(TargetSimilarity, lambda: TargetSimilarity(extractor))

    @cached_property
    def vectors(self) -> np.ndarray | None:
        """The targets' content vectors as unit rows, or None."""
        candidates = (arrays["target-vectors"] for arrays in self.learned.values() if "target-vectors" in arrays)
        vectors = next(candidates, None)
        return None if vectors is None else pad_rows(vectors, self.view.shape[1])

    @cached_property
    def products(self) -> list[tuple[str, _SparseProduct]]:
        return list(self._iter_products())

    def compute_scores(self, targets: np.ndarray, allowed: np.ndarray, count: int) -> sparse.csr_array:
        """Return scores from 0 to 1 for at least each target's `count` most similar `allowed` targets, if it has that
        many.
        """
        width = self.view.shape[1]
        diagonal = rows.from_entries(np.arange(len(targets)), targets, np.ones(len(targets)), (len(targets), width))
        degrees = self.view.target_degrees[targets]
        reliability = degrees / (degrees + _SHRINKAGE_DEGREE)
        total = sparse.csr_array(diagonal.shape, dtype=np.float32)
        weights = np.zeros(len(targets))
        parts = [
            (component, product.find_largest(targets, allowed, diagonal, count)) for component, product in self.products
        ]
        if self.vectors is not None:
            parts.append(("content", self._compute_content_scores(self.vectors, targets, allowed, diagonal, count)))
        for component, part in parts:
            weight = (
                _WEIGHTS[component]
                * (reliability if component in ("behaviour", "order") else 1)
                * (rows.count_degrees(part) > 0)
            )
            total = total + part * weight[:, None]
            weights += weight
        total = sparse.csr_array(total * (1 / weights.clip(1e-9))[:, None])
        total.sum_duplicates()
        return total

    def _iter_products(self) -> Iterator[tuple[str, _SparseProduct]]:
        view = self.view
        lists = sparse.csr_array(view.source_matrix * (view.source_degrees.clip(1) ** -0.5)[:, None])
        yield "behaviour", _SparseProduct(lists.T.tocsr(), view.source_matrix, 0.37)
        if view.task.ordered_relations:
            sequences = get_all_histories(view).get_sequences(None)
            baskets = build_basket_matrix(sequences, view.shape[1], liked_only=True)
            later = build_successor_matrix(sequences, _WINDOW, _DECAY)
            near = later + 0.5 * later.T + _SAME_BASKET * sparse.eye_array(later.shape[0])
            yield "order", _SparseProduct(sparse.csr_array(baskets.T @ near), baskets, 0.15)
        for step in list_steps(view.graph):
            if (
                step.start == view.task.step.end
                and step.relation not in view.task.event_relations
                and not self.view.graph.relations[step.relation].is_derived
            ):
                outgoing = view.snapshot.get_operator(Hop(step))
                incoming = (
                    sparse.eye_array(outgoing.shape[1], format="csr")
                    if step.end == step.start
                    else view.snapshot.get_operator(Hop(step.reverse()))
                )
                yield "sides", _SparseProduct(outgoing, incoming, 0)

    def _compute_content_scores(
        self, vectors: np.ndarray, targets: np.ndarray, allowed: np.ndarray, blocked: sparse.csr_array, count: int
    ) -> sparse.csr_array:
        target_ids = np.arange(len(vectors), dtype=np.int32)
        transposed = self.view.get_or_compute("transposed content", lambda: np.ascontiguousarray(vectors.T))
        blocks = []
        for block_rows in np.array_split(np.arange(len(targets)), 1 + len(targets) * len(vectors) // _BLOCK_CELLS):
            cosines = multiply_deterministically(vectors[targets[block_rows]], transposed)
            best = find_largest_columns(
                cosines, target_ids, allowed, rows.to_arrays(rows.take_rows(blocked, block_rows)), count
            )
            values = np.take_along_axis(cosines, best, axis=1)
            blocks.append(rows.from_padded(np.where(values > 0, best, -1), values, len(vectors)))
        return sparse.vstack(blocks, "csr")
