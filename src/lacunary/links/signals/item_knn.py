"""Item-kNN: the items of the source's history that co-occur most with the target."""

from functools import cached_property

import numpy as np
from scipy import sparse

from lacunary.kernels.item_knn import ITEM_KNN_FEATURES, MAX_HISTORY_ITEMS, compute_item_knn_features
from lacunary.links.features import rows
from lacunary.links.features.plan import Parameters
from lacunary.links.features.snapshot import NEIGHBOUR_LIMIT
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import Feature, PairBlock, Signal, Work


class ItemKNN(Signal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters:
        return {"history": MAX_HISTORY_ITEMS, "limit": NEIGHBOUR_LIMIT, "by_recency": bool(view.task.ordered_relations)}

    def prepare(self) -> list[Feature]:
        return [Feature(f"item-kNN: {name}", "peers", is_score=name.startswith("root")) for name in ITEM_KNN_FEATURES]

    @cached_property
    def target_sources(self) -> sparse.csr_array:
        return rows.with_data(rows.subsample_rows(self.view.target_matrix, self.parameters["limit"]))

    @cached_property
    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Each source's weight, which falls with its degree, and each item's sum of those weights."""
        weights = 1 / np.sqrt(self.view.source_degrees.clip(1))
        return weights, self.target_sources @ weights

    def compute(self, pairs: PairBlock) -> list[np.ndarray]:
        matrices = (*rows.to_arrays(self._truncate_histories(pairs))[:2], *rows.to_arrays(self.target_sources)[:2])
        return list(compute_item_knn_features(*matrices, *self.weights, pairs.bounds, pairs.targets))

    def estimate_work(self, pairs: PairBlock) -> dict[str, Work]:
        sizes = rows.count_degrees(self.target_sources)
        history = self._truncate_histories(pairs)
        marked = history @ sizes
        # A target's sources are far likelier than others to share an item with the history.
        shared = np.minimum(5 * marked / self.view.shape[0], rows.count_degrees(history) / 3)[pairs.groups]
        steps = 4 * marked.sum() + sizes[pairs.targets] @ (6 + 1.5 * shared) + 120 * len(pairs)
        return {feature.name: {"all": float(steps)} for feature in self.features}

    def _truncate_histories(self, pairs: PairBlock) -> sparse.csr_array:
        histories = pairs.histories
        return rows.with_data(
            histories.truncate_rows(histories.edges, self.parameters["history"], self.parameters["by_recency"])
        )
