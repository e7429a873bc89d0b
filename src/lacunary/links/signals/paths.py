"""Meta-path counts, high-order propagation, and features of the absence of paths."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from scipy import sparse

from lacunary.graph.events import pack_pairs, unpack_pairs
from lacunary.kernels.lanes import LANES, pull
from lacunary.links.features import rows
from lacunary.links.features.chains import Chain, plan_chains, plan_latest_item_chains
from lacunary.links.features.plan import Parameters
from lacunary.links.features.propagation import PrefixTree, Propagator
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import Feature, PairBlock, Signal, Work, estimate_read_work

UNREACHED = "no short path reaches the target"
"""The name of the feature that is 1 for a pair that no short path connects."""
_ABSENCE_FEATURES = (
    UNREACHED,
    "kinds of short path with no support",
    "popularity of a target that no short path reaches",
    "popularity of a target that no peer has",
)
_SCORE_CHAIN_COUNT = 8
_LATEST_ITEM_CHAIN_COUNT = 4


class MetaPaths(Signal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters:
        chains = plan_chains(view, settings.chains) + (
            plan_latest_item_chains(view, _LATEST_ITEM_CHAIN_COUNT) if view.task.ordered_relations else []
        )
        bounds = {"exact_edges": settings.exact_edges, "budget": settings.budget, "thin_single_hops": False}
        return {"chains": [chain.to_record() for chain in chains], "key_chains": _SCORE_CHAIN_COUNT} | bounds

    def prepare(self) -> list[Feature]:
        self.chains = chains = [Chain.from_record(fields) for fields in self.parameters["chains"]]
        self.propagator = Propagator(self.view, self.parameters["exact_edges"], self.parameters["budget"])
        score_count = self.parameters["key_chains"]
        self.general = [index for index, chain in enumerate(chains) if _is_general(chain)]
        self.local = [
            index for index in self.general if len(chains[index].hops) <= 3 and chains[index].family == "meta-paths"
        ]
        long_chains = [index for index in self.general if len(chains[index].hops) > 2][:score_count]
        score_chains = {
            1,
            *self.general[:score_count],
            *(index for index, chain in enumerate(chains) if chain.norm in ("recent", "latest")),
        }
        required_chains = {
            Feature(chain.name, chain.family, is_score=index in score_chains): [index]
            for index, chain in enumerate(chains)
        }
        required_chains |= {
            Feature(_format_max_term_name(chains[index]), chains[index].family): [index] for index in long_chains
        }
        required_chains |= {Feature(name, "negative evidence"): self.local for name in _ABSENCE_FEATURES}
        self.required_chains = {feature.name: chain_indices for feature, chain_indices in required_chains.items()}
        return list(required_chains)

    def compute_outputs(self, pairs: PairBlock, names: Collection[str]) -> dict[str, np.ndarray]:
        chain_indices = sorted({index for name in names for index in self.required_chains[name]})
        totals, max_terms = self._compute_chains(pairs, chain_indices)
        # Without the source's own normalisation, a value grows with the source's activity, as the odds of a link do.
        activity = np.sqrt(np.maximum(pairs.histories.degrees, 1))[pairs.groups]
        outputs = {
            self.chains[index].name: totals[index] * activity if index in self.general else totals[index]
            for index in chain_indices
        }
        outputs |= {_format_max_term_name(self.chains[index]): max_terms[index] for index in chain_indices}
        if any(name in names for name in _ABSENCE_FEATURES):
            zero_counts = np.sum([totals[index] == 0 for index in self.local], axis=0)
            unreached = zero_counts == len(self.local)
            popularity = self.view.target_degrees[pairs.targets]
            absences = (unreached, zero_counts, popularity * unreached, popularity * (totals[0] == 0))
            outputs |= dict(zip(_ABSENCE_FEATURES, absences, strict=True))
        return outputs

    def estimate_work(self, pairs: PairBlock) -> dict[str, Work]:
        pushes = self.propagator.estimate_work(pairs.histories, [chain.hops[:-1] for chain in self.chains])
        # A block of lanes pulls a target once.
        pulled = unpack_pairs(np.unique(pack_pairs(pairs.groups // LANES, pairs.targets)))[1]

        def estimate_chain_work(chain: Chain) -> Work:
            work: Work = {chain.hops[:depth]: pushes[chain.hops[:depth]] for depth in range(1, len(chain.hops))}
            edges = (
                rows.count_degrees(self.view.snapshot.get_incoming_operator(chain.hops[-1]))[pulled].sum()
                if work
                else 0
            )
            read = estimate_read_work(4 * LANES * self.view.graph.count_nodes(chain.hops[-1].step.start))
            return work | {chain.name: read * float(edges) + 30 * len(pulled) + 8 * len(pairs)}

        chains = [estimate_chain_work(chain) for chain in self.chains]
        return {
            name: dict(piece for index in chain_indices for piece in chains[index].items())
            for name, chain_indices in self.required_chains.items()
        }

    def _compute_chains(
        self, pairs: PairBlock, chain_indices: list[int]
    ) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray]]:
        """Return, for each chain, its sum over all paths and the largest term of its last hop."""
        totals = {index: np.zeros(len(pairs), np.float32) for index in chain_indices}
        max_terms = {index: np.zeros(len(pairs), np.float32) for index in chain_indices}
        endings = defaultdict(list)
        for index in chain_indices:
            endings[self.chains[index].hops[:-1]].append((index, self.chains[index].hops[-1]))
        for index, _ in endings.pop((), []):
            totals[index] = self._compute_single_hop(self.chains[index], pairs)
        tree = self.view.get_or_compute(tuple(endings), lambda: PrefixTree.from_prefixes(endings))
        lasts = {last.step: last for ending in endings.values() for _, last in ending}
        orders = {
            step: _sort_by_degree(self.view.snapshot.get_incoming_operator(last), pairs) for step, last in lasts.items()
        }
        for start in range(0, len(pairs.sources), LANES):
            pair_slice = slice(*pairs.bounds[[start, min(start + LANES, len(pairs.sources))]])
            for prefix, state in self.propagator.propagate(pairs.histories, start, tree):
                for index, last in endings[prefix]:
                    targets, order = orders[last.step]
                    incoming = rows.to_arrays(self.view.snapshot.get_incoming_operator(last))
                    requests = (targets[pair_slice], order[pair_slice], pairs.groups)
                    pull(*incoming, state.values, *requests, totals[index], max_terms[index], state.lanes)
        return totals, max_terms

    def _compute_single_hop(self, chain: Chain, pairs: PairBlock) -> np.ndarray:
        hop = chain.hops[0]
        weights = pairs.histories.get_first_hop(hop)
        if self.parameters["thin_single_hops"] and hop.step.relation not in pairs.histories.fresh:
            subsampled = self.view.get_or_compute(
                ("thinned", hop), lambda: self.view.snapshot.get_incoming_operator(hop).T.tocsr()
            )
            weights = rows.take_rows(subsampled, pairs.sources)
        return rows.get_values(weights, pairs.groups, pairs.targets)


def _sort_by_degree(incoming: sparse.csr_array, pairs: PairBlock) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets and the pairs' indices in the order in which `pull` is fastest, within each block of lanes."""
    sizes = incoming.indptr[pairs.targets + 1] - incoming.indptr[pairs.targets]
    order = np.argsort(((pairs.groups // LANES).astype(np.int64) << 12 | sizes) << 32 | pairs.targets)
    return pairs.targets[order], order


def _format_max_term_name(chain: Chain) -> str:
    return f"strongest last hop of {chain.name}"


def _is_general(chain: Chain) -> bool:
    return chain.norm == "symmetric" and chain.family != "directed paths"
