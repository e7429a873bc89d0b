"""Degrees of both ends in every relation, and their neighbours' mean degrees."""

from collections.abc import Iterator
from dataclasses import astuple
from functools import partial

import numpy as np
from scipy import sparse

from lacunary.graph.metapaths import Step, list_steps
from lacunary.links.features.plan import Parameters
from lacunary.links.features.rows import count_degrees
from lacunary.links.features.snapshot import Hop
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import CompositeSignal, Feature, FeatureGroup, PairBlock

POPULARITY = "popularity"
_MAX_STEPS = 12


class Degrees(CompositeSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters:
        return {
            "source": plan_steps_from(view, view.task.step.start, _MAX_STEPS),
            "target": plan_steps_from(view, view.task.step.end, _MAX_STEPS),
        }

    def iter_groups(self) -> Iterator[FeatureGroup]:
        yield FeatureGroup(
            [Feature(POPULARITY, "degrees", is_score=True), Feature("degree product", "degrees")],
            self._compute_popularity,
        )
        for end, compute in (("source", self._compute_source_features), ("target", self._compute_target_features)):
            for step in (Step(*fields) for fields in self.parameters[end]):
                names = (f"{end}: degree in {step}", f"{end}: mean log degree of neighbours in {step}")
                yield FeatureGroup([Feature(name, "degrees") for name in names], partial(compute, step))

    def _compute_popularity(self, pairs: PairBlock) -> list[np.ndarray]:
        popularity = self.view.target_degrees[pairs.targets]
        return [popularity, popularity * pairs.histories.degrees[pairs.groups]]

    def _compute_source_features(self, step: Step, pairs: PairBlock) -> list[np.ndarray]:
        return [
            values[pairs.groups]
            for values in self._compute_statistics(step, pairs.histories.get_first_hop(Hop(step, "count")))
        ]

    def _compute_target_features(self, step: Step, pairs: PairBlock) -> list[np.ndarray]:
        statistics = self.view.get_or_compute(
            ("degrees", step),
            lambda: self._compute_statistics(step, self.view.snapshot.get_operator(Hop(step, "count"))),
        )
        return [values[pairs.targets] for values in statistics]

    def _compute_statistics(self, step: Step, neighbours: sparse.csr_array) -> list[np.ndarray]:
        degree = count_degrees(neighbours)
        log_degrees = self.view.get_or_compute(("log degrees", step), lambda: np.log1p(self._get_end_degrees(step)))
        return [degree, (neighbours @ log_degrees / np.where(degree > 0, degree, np.nan)).astype(np.float32)]

    def _get_end_degrees(self, step: Step) -> np.ndarray:
        """Return the degrees of the nodes that a step reaches: in the predicted relation, if they take part in it."""
        if step.end == self.view.task.step.end:
            return self.view.target_degrees
        if step.end == self.view.task.step.start:
            return self.view.source_degrees
        return np.bincount(self.view.snapshot.get_matrix(step).indices, minlength=self.view.graph.count_nodes(step.end))


def plan_steps_from(view: View, node_type: str, max_count: int) -> list[list[str]]:
    steps = [
        step for step in list_steps(view.graph.drop_derived_relations(), directions=True) if step.start == node_type
    ]
    return [list(astuple(step)) for step in steps[:max_count]]
