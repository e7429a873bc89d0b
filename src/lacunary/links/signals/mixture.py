"""Candidate retrieval from a weighted mixture of meta-paths. This signal has no features."""

from functools import partial

import numpy as np

from lacunary.kernels import lanes
from lacunary.kernels.lanes import LANES
from lacunary.links.features.chains import Chain
from lacunary.links.features.histories import Histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.propagation import Prefix, PrefixTree, Propagator, mask_blocked
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import Feature, PairBlock, Retrieval, RetrievalRequest, Signal, Work


class PathMixture(Signal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters:
        """The fit adds the `mixtures`, each a list of chains with their weights, once it has hidden edges."""
        return {"mixtures": {}, "exact_edges": settings.exact_edges, "budget": settings.budget}

    def prepare(self) -> list[Feature]:
        self.propagator = Propagator(self.view, self.parameters["exact_edges"], self.parameters["budget"])
        return []

    def compute(self, pairs: PairBlock) -> list[np.ndarray]:
        return []

    def get_retrievals(self) -> dict[str, Retrieval]:
        retrievals = {}
        for name, chains in self.parameters["mixtures"].items():
            weights = {Chain.from_record(chain).hops: chain["weight"] for chain in chains}
            retrievals[name] = Retrieval(
                partial(self._find, weights, PrefixTree.from_prefixes(weights)),
                partial(self._estimate_work, name, weights),
            )
        return retrievals

    def _find(self, weights: dict[Prefix, float], tree: PrefixTree, request: RetrievalRequest) -> np.ndarray:
        blocks = []
        for start in range(0, len(request.histories), LANES):
            with self.propagator.acquire_state(self.view.task.step.end, len(request.histories)) as mixed:
                mixed.clear()
                for prefix, state in self.propagator.propagate(request.histories, start, tree):
                    with mask_blocked(state, request.blocked, start):
                        lanes.add_normalized(
                            state.values, state.rows, weights[prefix], mixed.values, mixed.touched, mixed.lanes
                        )
                mixed.collect_rows()
                blocks.append(
                    lanes.find_largest_rows(mixed.values, mixed.rows, request.allowed, request.count, mixed.lanes)
                )
        return np.vstack(blocks)[: len(request.histories)]

    def _estimate_work(self, name: str, weights: dict[Prefix, float], histories: Histories) -> Work:
        """Summing the normalized states and selecting the top cost about as much again as the hops."""
        return {name: 2 * sum(self.propagator.estimate_work(histories, weights).values())}
