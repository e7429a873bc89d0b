"""Conversion rates from other kinds of event, such as views, to edges: per target and per source."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from lacunary.links.features import rows
from lacunary.links.features.histories import Histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import CompositeSignal, Feature, FeatureGroup, PairBlock, Retrieval
from lacunary.links.signals.queries import build_identity_query

_MEASURES = ("share of {} that are edges", "share of edges with no {}", "open {}")
_MAX_RELATIONS = 4
SOURCE_OTHER_EVENTS = "own other events"


def build_other_events_retrieval(view: View, decay: float = 0.8) -> Retrieval:
    """Retrieve the targets that a source has only other events with: the latest, or those that convert most often."""

    def compute_conversion(relation_name: str) -> np.ndarray:
        others = rows.with_data(view.graph.relations[relation_name].matrix)
        both = (view.source_matrix * others).sum(axis=0)
        return (both + 3 * (both.sum() + 1) / (others.nnz + 1)) / (others.sum(axis=0) + 3)

    def compute_weights(histories: Histories) -> sparse.csr_array:
        total = (
            histories.get_decayed_weights(decay)
            if len(view.task.ordered_relations) > 1
            else sparse.csr_array(histories.edges.shape)
        )
        for relation_name in view.task.event_relations[1:]:
            matrix = histories.get_relation(relation_name).matrix
            total = total + rows.with_data(
                matrix,
                view.get_or_compute(("conversion", relation_name), partial(compute_conversion, relation_name))[
                    matrix.indices
                ],
            )
        return total

    return build_identity_query(view, compute_weights).build_retrieval()


class Conversions(CompositeSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters | None:
        return (
            {"kinds": view.task.event_relations[1 : 1 + _MAX_RELATIONS], "prior": 3.0}
            if len(view.task.event_relations) > 1
            else None
        )

    def iter_groups(self) -> Iterator[FeatureGroup]:
        for relation_name in self.parameters["kinds"]:
            names = [f"{end}: {measure.format(relation_name)}" for end in ("source", "target") for measure in _MEASURES]
            features = [Feature(name, "degrees") for name in names]
            yield FeatureGroup(
                [*features, Feature(f"chance after {relation_name}", "degrees", is_score=True)],
                partial(self._compute, relation_name),
            )

    def get_retrievals(self) -> dict[str, Retrieval]:
        return {SOURCE_OTHER_EVENTS: build_other_events_retrieval(self.view)}

    def _compute(self, relation_name: str, pairs: PairBlock) -> list[np.ndarray]:
        all_events = self.view.graph.relations[relation_name].matrix
        block_events = pairs.histories.get_relation(relation_name).matrix
        source_rates = self._compute_rates(relation_name, pairs.histories.edges, block_events, axis=1)[:, pairs.groups]
        target_rates = self.view.get_or_compute(
            (self, relation_name),
            lambda: self._compute_rates(relation_name, self.view.source_matrix, all_events, axis=0),
        )[:, pairs.targets]
        has_event = rows.get_values(block_events, pairs.groups, pairs.targets) > 0
        return [*source_rates, *target_rates, np.where(has_event, target_rates[0], 0)]

    def _compute_rates(
        self, relation_name: str, edges: sparse.csr_array, others: sparse.csr_array, axis: int
    ) -> np.ndarray:
        """Return rows of rates, each shrunk towards that of the whole graph."""
        global_rate, global_fraction = self.view.get_or_compute(
            (self, relation_name, "usual"), lambda: self._compute_global_rates(relation_name)
        )
        others = rows.with_data(others)
        both, edge_counts, event_counts = (matrix.sum(axis=axis) for matrix in (edges * others, edges, others))
        prior = self.parameters["prior"]
        rate = (both + prior * global_rate) / (event_counts + prior)
        return np.array(
            [rate, 1 - (both + prior * global_fraction) / (edge_counts + prior), event_counts - both], np.float32
        )

    def _compute_global_rates(self, relation_name: str) -> tuple[float, float]:
        others = self.view.graph.relations[relation_name].matrix
        both = (self.view.source_matrix * others).nnz
        return both / max(others.nnz, 1), both / max(self.view.source_matrix.nnz, 1)
