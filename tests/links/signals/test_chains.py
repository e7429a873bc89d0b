"""The planning of meta-path chains, and propagation along them."""

from dataclasses import replace
from functools import reduce

import numpy as np
import polars as pl
import pytest

from lacunary import links
from lacunary.graph import Edges, build_graph
from lacunary.graph.simulate import simulate
from lacunary.links.features.chains import plan_chains
from lacunary.links.features.histories import Histories
from lacunary.links.features.view import View
from lacunary.links.inference.engine import Engine
from lacunary.links.inference.query import ListRules, Queries
from lacunary.links.inference.scorer import Scorer
from lacunary.links.pairs import Pairs
from lacunary.links.signals import get_preset_signals
from lacunary.links.signals.base import PairBlock
from lacunary.links.training.retrieval import build_default_generator

from .event_log import build_all_pairs, build_extractor


@pytest.mark.parametrize("relation", ["reads", "cites", "coauthors"])
def test_every_chain_equals_its_product_of_dense_matrices(relation):
    view = View.from_graph(simulate(40, 60, 500, width=0).graph(), relation)
    signal_class = get_preset_signals("standard")["paths"]
    signal = signal_class(view, signal_class.plan(view, links.LinkSettings()), {})
    pairs = build_all_pairs(view)
    actual = signal.compute_outputs(
        PairBlock.from_pairs(pairs, Histories(view, pairs.sources)), [chain.name for chain in signal.chains]
    )

    def propagate(reached, hop):
        reached = reached @ view.snapshot.get_operator(hop).toarray()
        return reached * (1 - np.eye(len(reached))) if hop.step.end == view.task.step.start else reached

    for index, chain in enumerate(signal.chains):
        expected = reduce(propagate, chain.hops[:-1], np.eye(view.shape[0])) @ view.snapshot.get_operator(
            chain.hops[-1]
        )
        if index in signal.general:
            expected *= np.sqrt(view.source_degrees.clip(1))[:, None]
        np.testing.assert_allclose(
            actual[chain.name].reshape(view.shape), expected, rtol=1e-4, atol=1e-7, err_msg=chain.name
        )


def test_budgeted_hop_is_independent_of_other_pairs():
    extractor = build_extractor(
        simulate(40, 60, 500, width=0).graph(), links.LinkSettings(relation="reads", exact_edges=0, budget=30)
    )
    ids = list(extractor.plan.features)
    pairs, _ = Pairs.group_by_source(np.array([3, 31, 31]), np.array([7, 0, 50]))
    all_features = extractor.extract_pair_features(build_all_pairs(extractor.view), ids)
    np.testing.assert_array_equal(
        extractor.extract_pair_features(pairs, ids),
        all_features[:, pairs.pair_sources * extractor.view.shape[1] + pairs.targets],
    )


@pytest.mark.parametrize("exact_edges", [0, 10**6])
def test_single_source_matches_batch(monkeypatch, exact_edges):
    monkeypatch.setattr("lacunary.links.features.propagation._MIN_EDGES_FOR_ONE_LANE", 0)
    settings = links.LinkSettings(relation="reads", exact_edges=exact_edges, budget=30)
    extractor = build_extractor(simulate(40, 60, 500, width=0).graph(), settings)
    ids = [name for name, feature in extractor.plan.features.items() if feature.operator == "paths"]
    ranker = Scorer.from_weights(dict.fromkeys(ids, 1.0))
    engine = Engine(extractor, replace(build_default_generator(settings), size=12), ranker, ranker, (0, 0, 0))
    together = engine.recommend(Queries(np.arange(20)), ListRules(8))
    alone = [engine.recommend(Queries(np.array([source])), ListRules(8)) for source in range(20)]
    np.testing.assert_array_equal(np.hstack([result.pairs.targets for result in alone]), together.pairs.targets)
    np.testing.assert_array_equal(np.hstack([result.columns for result in alone]), together.columns)


def test_planned_chains_include_standard_metapaths():
    view = View.from_graph(simulate(40, 60, 500).graph(), "reads")
    names = {chain.name.removesuffix(" [symmetric]") for chain in plan_chains(view, 48)}
    assert names >= {"coauthors reads>", "reads> <reads reads>", "reads> <cites cites>", "reads> cites> <cites"}
    assert names >= {"reads> cites> cites> cites>", "coauthors reads> <cites <cites", "reads> cites cites cites cites"}


def test_chain_budget_covers_every_relation():
    table = pl.DataFrame({"a": [1, 2], "b": [2, 1]})
    node_types = [("user", "item"), ("user", "user"), ("item", "item"), ("item", "tag")] * 3
    graph = build_graph({f"r{index}": Edges(file=table, source=a, target=b) for index, (a, b) in enumerate(node_types)})
    chains = plan_chains(View.from_graph(graph, "r0"), 48)
    assert len(chains) == 48
    assert {step.relation for chain in chains for step in chain.path} == set(graph.relations)
