"""Learns the candidate generator: the path mixtures, each retrieval's weight, and the kind of popularity."""

from dataclasses import replace
from itertools import product

import numpy as np

from lacunary.kernels.lanes import LANES
from lacunary.links.extractor import FeatureExtractor
from lacunary.links.features import rows
from lacunary.links.features.chains import Chain
from lacunary.links.features.plan import Parameters
from lacunary.links.features.propagation import PrefixTree, Propagator, mask_blocked
from lacunary.links.features.view import View
from lacunary.links.inference.candidates import CandidateGenerator, Retriever
from lacunary.links.pairs import BLOCK_SOURCES
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import RetrievalRequest, Work
from lacunary.links.signals.conversions import SOURCE_OTHER_EVENTS
from lacunary.links.training.lists import build_query_request
from lacunary.links.training.queries import LabelledQueries
from lacunary.links.training.selection import compute_cost_penalty
from lacunary.links.training.splits import EdgeSplit
from lacunary.runtime.threads import map_concurrently

SHORT_PATHS, ALL_PATHS = "short paths", "all paths"
_POPULAR_FRACTION = 0.1
_MAX_CHAINS = 4
_MIN_WEIGHT = 0.02
_POPULARITY_GRID = [*product((0.1, 0.01, 0.03, 0.3), (0, 0.5)), (None, 0)]
"""Pairs of half-life and damping."""
_MIN_COLD_SOURCES = 10
_WEIGHTS = (0.4, 1.0, 2.5)
_MAX_RETRIEVERS = 5
_MAX_WORK_PER_SOURCE = 900_000
"""A retrieval that costs more is not tried."""
_MIN_GAIN = 0.001
_RECALL_ELASTICITY = 1.0
"""The relative gain in list quality per relative gain in candidate recall."""


def fit_mixtures(view: View, chains: list[Chain], settings: LinkSettings, queries: LabelledQueries) -> Parameters:
    """Weight the chains by the likelihood that each gives the hidden edges, and keep the few that matter."""
    chains = [
        chain
        for chain in chains
        if chain.norm != "count" and (len(chain.hops) <= 2 or chain.family != "directed paths")
    ]
    propagator = Propagator(view, settings.exact_edges, settings.budget)
    tree = PrefixTree.from_prefixes([chain.hops for chain in chains])
    request = build_query_request(view, queries, 0, settings.repeats)

    def compute_densities(start: int) -> np.ndarray:
        """Return, for each chain and hidden edge, the fraction of the chain's mass on new targets that is on that
        edge.
        """
        lane, targets = queries.relevant[start : start + LANES].nonzero()
        densities_by_prefix = {}
        for prefix, state in propagator.propagate(request.histories, start, tree):
            with mask_blocked(state, request.blocked, start):
                densities_by_prefix[prefix] = state.values[targets, lane] / state.values[state.rows].sum(axis=0)[
                    lane
                ].clip(1e-30)
        return np.array([densities_by_prefix[chain.hops] for chain in chains])

    densities = np.hstack(
        [np.zeros((len(chains), 0)), *map_concurrently(compute_densities, range(0, len(queries), LANES))]
    )
    short = [index for index, chain in enumerate(chains) if len(chain.hops) <= 2]
    mixtures = {ALL_PATHS: _fit_mixture(chains, densities, view.shape[1])}
    if short:
        mixtures[SHORT_PATHS] = _fit_mixture([chains[index] for index in short], densities[short], view.shape[1])
    return mixtures


def _fit_mixture(chains: list[Chain], densities: np.ndarray, target_count: int) -> list[Parameters]:
    """Fit maximum-likelihood weights by EM. A uniform component takes the edges that no chain reaches."""
    densities = np.vstack([densities, np.full(densities.shape[1], 1 / target_count)])
    weights = np.full(len(densities), 1 / len(densities))
    for _ in range(60):
        credit = weights[:, None] * densities
        weights = (credit / credit.sum(axis=0)).sum(axis=1) + 0.1
        weights /= weights.sum()
    best = [chains[index] for index in np.argsort(-weights[:-1], kind="stable")]
    # A node with no history is only reached by the chains that start or end off the predicted relation.
    by_start = {chain.path[0].relation: chain for chain in reversed(best)}
    by_end = {chain.path[-1].relation: chain for chain in reversed(best) if len(chain.hops) <= 2}
    selected = {*best[:_MAX_CHAINS], *by_start.values(), *by_end.values()}
    named = zip(chains, weights.clip(_MIN_WEIGHT).tolist(), strict=False)
    return [chain.to_record() | {"weight": weight} for chain, weight in named if chain in selected]


def build_default_generator(settings: LinkSettings) -> CandidateGenerator:
    return CandidateGenerator(
        (Retriever("mixture", ALL_PATHS),), settings.candidates, _POPULAR_FRACTION, *_POPULARITY_GRID[0]
    )


def score_popularity_grid(view: View, split: EdgeSplit) -> np.ndarray:
    """Return, for each kind of popularity, the quality of its list for cold-start sources, or for all if those are
    few.
    """
    sources, targets = split.hidden.get_endpoints()
    is_cold = view.source_degrees[sources] == 0
    weights = np.where(is_cold, 1, 0.1 if len(np.unique(sources[is_cold])) >= _MIN_COLD_SOURCES else 1)
    relevance = np.bincount(
        targets, weights / rows.count_degrees(split.hidden.matrix)[sources].clip(max=20), view.shape[1]
    )
    tops = (np.argsort(-view.compute_popularity(*setting), kind="stable")[:30] for setting in _POPULARITY_GRID)
    return np.array([relevance[top] @ (1 / np.log2(np.arange(len(top)) + 2)) for top in tops]) / max(
        relevance.sum(), 1e-9
    )


def with_best_popularity(generator: CandidateGenerator, grid_scores: list[np.ndarray]) -> CandidateGenerator:
    half_life, damping = _POPULARITY_GRID[int(np.sum(grid_scores, axis=0).argmax())]
    return replace(generator, half_life=half_life, damping=damping)


def choose_retrievers(
    extractor: FeatureExtractor, queries: LabelledQueries, start: CandidateGenerator, repeats: bool, weighs_cost: bool
) -> CandidateGenerator:
    """Greedily add the retrieval that finds the most additional hidden edges for its cost."""
    view = extractor.view
    retrievals = {
        (name, retrieval_name): retrieval
        for name in extractor.plan.operators
        for retrieval_name, retrieval in extractor.get_retrievals(name).items()
    }

    sample = build_query_request(view, queries.take_first(2 * LANES), start.size, repeats).histories
    costs = {
        key: {(key[0], piece): steps / len(sample) for piece, steps in retrieval.estimate_work(sample).items()}
        for key, retrieval in retrievals.items()
    }
    if weighs_cost:
        retrievals = {
            key: retrieval
            for key, retrieval in retrievals.items()
            if sum(costs[key].values()) <= _MAX_WORK_PER_SOURCE or key[1] == SHORT_PATHS
        }

    def retrieve_block(indices: np.ndarray) -> list[np.ndarray]:
        request = build_query_request(view, queries.take(indices), start.count_retrieved(start.size), repeats)
        return [retrieval.find(request) for retrieval in retrievals.values()]

    blocks = np.split(np.arange(len(queries)), range(BLOCK_SOURCES, len(queries), BLOCK_SOURCES))
    rankings_by_key = dict(
        zip(
            retrievals,
            np.concatenate(list(map_concurrently(retrieve_block, blocks)), axis=1).astype(np.int32),
            strict=True,
        )
    )
    request = build_query_request(view, queries, start.size, repeats)

    def compute_utility(weights: dict[tuple[str, str], float]) -> float:
        generator = replace(start, retrievers=tuple(Retriever(*key, weight) for key, weight in weights.items()))
        recall = _compute_recall(generator, np.stack([rankings_by_key[key] for key in weights]), view, request, queries)
        work: Work = {piece: steps for key in weights for piece, steps in costs[key].items()}
        return _RECALL_ELASTICITY * np.log(recall + 1e-3) - (
            compute_cost_penalty(sum(work.values()), view.shape[0]) if weighs_cost else 0
        )

    # Only side edges and content can reach a cold-start node, and few hidden edges test that.
    selected = {key: _WEIGHTS[0] for key in retrievals if key[1] == SHORT_PATHS}
    # Other retrievals may find a stored source's own views too, but not an unknown source's.
    selected |= {key: _WEIGHTS[1] for key in retrievals if key[1] == SOURCE_OTHER_EVENTS}
    best = compute_utility(selected) if selected else -np.inf
    candidates = list(retrievals)
    while candidates and len(selected) < _MAX_RETRIEVERS:
        trials = [selected | {key: _WEIGHTS[1]} for key in candidates]
        utilities = list(map_concurrently(compute_utility, trials))
        ranked = [candidates[index] for index in np.argsort(utilities, kind="stable")[::-1]]
        trials = [selected | {ranked[0]: weight} for weight in _WEIGHTS]
        utilities = list(map_concurrently(compute_utility, trials))
        if max(utilities) < best + _RECALL_ELASTICITY * _MIN_GAIN:
            break
        best, selected = max(utilities), trials[int(np.argmax(utilities))]
        candidates = ranked[1 : 1 + max(3, len(ranked) // 2)]
    return replace(start, retrievers=tuple(Retriever(*key, weight) for key, weight in selected.items()))


def _compute_recall(
    generator: CandidateGenerator, rankings: np.ndarray, view: View, request: RetrievalRequest, queries: LabelledQueries
) -> float:
    """Return the recall of hidden edges among the candidates, blended with that of their top quarter."""
    recalls = []
    for count in (request.count, request.count // 4):
        candidates = generator.merge_rankings(view, rankings, replace(request, count=count))
        hits = np.bincount(
            candidates.groups, rows.get_values(queries.relevant, candidates.groups, candidates.targets), len(queries)
        )
        recalls.append(
            (hits / np.sqrt(rows.count_degrees(queries.relevant))).sum()
            / np.sqrt(rows.count_degrees(queries.relevant)).sum()
        )
    return float(0.7 * recalls[0] + 0.3 * recalls[1])
