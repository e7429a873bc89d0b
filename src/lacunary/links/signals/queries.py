"""Weightings of a source's history, for signals that go from its targets to other targets."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from lacunary.kernels.sparse_products import compute_products_at, find_largest_products
from lacunary.links.features import rows
from lacunary.links.features.histories import Histories
from lacunary.links.features.view import View
from lacunary.links.signals.base import Feature, FeatureGroup, PairBlock, Retrieval, RetrievalRequest, Work

HistoryQuery = dict[str, Any]
"""A stored weighting: a `channel` cut to `most` targets, or a `fade` per basket with optional `skip` and
`disliked_too`.
"""

LAST: HistoryQuery = {"fade": 0.0}
PREVIOUS: HistoryQuery = {"fade": 0.0, "skip": 1}
SHORT: HistoryQuery = {"fade": 0.6}
LONG: HistoryQuery = {"fade": 0.9}
_ENTRY_WORK = 60


def build_channel_query(view: View, channel: str = "edges", max_count: int = 500) -> HistoryQuery:
    return {"channel": channel, "most": max_count, "by_recency": bool(view.task.ordered_relations)}


def compute_query_weights(query: HistoryQuery, histories: Histories) -> sparse.csr_array:
    """Return the weights of a query, as a matrix of shape (block_size, target_count)."""
    if "channel" not in query:
        return histories.get_decayed_weights(query["fade"], query.get("skip", 0), query.get("disliked_too", False))
    max_count, by_recency = query["most"], query["by_recency"]
    return histories.get_or_compute(
        tuple(query.values()),
        lambda: histories.truncate_rows(histories.get_channel(query["channel"]), max_count, by_recency),
    )


class TableQuery:
    """The product of per-source weights and a sparse table whose columns are the targets."""

    def __init__(
        self, compute_weights: Callable[[Histories], sparse.csr_array], get_table: Callable[[], sparse.csr_array]
    ) -> None:
        self.compute_weights = compute_weights
        self.get_table = get_table

    def build_group(self, name: str, family: str, is_score: bool, includes_max_term: bool = False) -> FeatureGroup:
        features = [Feature(name, family, is_score), Feature(f"{name}: largest term", family)][: 1 + includes_max_term]

        def compute(pairs: PairBlock) -> np.ndarray:
            weights, table = rows.to_arrays(self.compute_weights(pairs.histories)), self.get_table()
            return compute_products_at(weights, rows.to_arrays(table), table.shape[1], pairs.bounds, pairs.targets)[
                : len(features)
            ]

        return FeatureGroup(
            features, compute, lambda pairs: {self: 3 * self._count_cells(pairs.histories) + 10 * len(pairs)}
        )

    def find(self, request: RetrievalRequest) -> np.ndarray:
        weights = rows.to_arrays(self.compute_weights(request.histories))
        return find_largest_products(
            weights, rows.to_arrays(self.get_table()), request.scales, rows.to_arrays(request.blocked), request.count
        )[0]

    def estimate_work(self, histories: Histories) -> Work:
        return {(self, "largest"): 9 * self._count_cells(histories) + 12_000 * len(histories)}

    def build_retrieval(self) -> Retrieval:
        return Retrieval(self.find, self.estimate_work)

    def _count_cells(self, histories: Histories) -> float:
        entries = self.compute_weights(histories).indices
        indptr = self.get_table().indptr
        return float((indptr[entries + 1] - indptr[entries]).sum()) + _ENTRY_WORK / 3 * len(entries)


def build_identity_query(view: View, compute_weights: Callable[[Histories], sparse.csr_array]) -> TableQuery:
    """Return a query that ranks a source's own targets by their weights."""
    identity = partial(sparse.eye_array, view.shape[1], dtype=np.float32, format="csr")
    return TableQuery(compute_weights, lambda: view.get_or_compute("identity", identity))
