"""On random data, every reported AUC is 0.5 for every schema, while real evidence is still used."""

import numpy as np
import polars as pl
import pytest

from lacunary import links
from lacunary.graph import Edges, build_graph, read_graph
from lacunary.graph.simulate import simulate
from lacunary.links.extractor import FeatureExtractor, train_signals
from lacunary.links.features.context import TrainingContext
from lacunary.links.features.view import View
from lacunary.links.pairs import Pairs
from lacunary.links.split_kind import SplitKind
from lacunary.links.training import splits
from lacunary.links.training.holdout import plan_operators
from lacunary.links.training.mirrors import find_mirrors

FAST_SETTINGS = {"rounds": 3, "candidates": 20, "chains": 16}


def generate_random_edges(rng, sources, targets, density):
    return pl.DataFrame(dict(zip("ab", np.nonzero(rng.random((sources, targets)) < density), strict=True)))


def build_edges(table, source="user", target="item", **options):
    return Edges(file=table, source=source, target=target, **options)


def build_random_relations(name, rng):
    table = generate_random_edges(rng, 200, 200, rng.uniform(0.08, 0.15))
    reversed_table = table.select(a="b", b="a")
    timed = table.with_columns(day=rng.integers(50, size=table.height))
    return {
        "reversed copy": lambda: {"r": build_edges(table), "back": build_edges(reversed_table, "item", "user")},
        "subset": lambda: {"r": build_edges(table), "part": build_edges(table.sample(fraction=0.5, seed=0))},
        "reversed subset": lambda: {
            "r": build_edges(table),
            "back": build_edges(reversed_table.sample(fraction=0.6, seed=0), "item", "user"),
        },
        "both directions": lambda: {
            "r": build_edges(pl.concat([table, reversed_table]).sample(fraction=1, seed=0), "node", "node")
        },
        "undirected copy": lambda: {
            "r": build_edges(table, "node", "node"),
            "copy": build_edges(table, "node", "node", directed=False),
        },
        "untimed copy": lambda: {
            "r": build_edges(timed, time="day"),
            "back": build_edges(reversed_table, "item", "user"),
        },
        "ordered, with a copy": lambda: {"r": build_edges(timed, order="day"), "copy": build_edges(table)},
        "nearly full": lambda: {"r": build_edges(generate_random_edges(rng, 90, 90, 0.95))},
        "many relations": lambda: (
            {"r": build_edges(table)}
            | {f"r{index}": build_edges(generate_random_edges(rng, 200, 200, 0.005)) for index in range(32)}
        ),
    }[name]()


SCHEMAS = ["reversed copy", "subset", "reversed subset", "both directions", "undirected copy", "untimed copy"]
SCHEMAS += ["ordered, with a copy", "nearly full", "many relations"]


@pytest.mark.parametrize("name", SCHEMAS)
def test_fit_finds_nothing_in_noise(name):
    model = links.fit(
        build_graph(build_random_relations(name, np.random.default_rng(SCHEMAS.index(name)))), settings=FAST_SETTINGS
    )
    assert model.summary.pairs["model"]["auc"] == pytest.approx(0.5, abs=0.06)


def test_too_few_distinct_non_edges_give_no_metric():
    assert not links.fit(generate_random_edges(np.random.default_rng(0), 40, 40, 0.97)).summary.pairs


@pytest.mark.parametrize("name", ["reversed copy", "both directions"])
def test_evaluate_finds_nothing_in_noise(name):
    result = links.evaluate(build_graph(build_random_relations(name, np.random.default_rng(0))), settings=FAST_SETTINGS)
    assert result.metrics["test"]["auc"] == pytest.approx(0.5, abs=0.06)


def test_views_before_buys_and_returned_follows_are_evidence():
    rng = np.random.default_rng(0)
    views = generate_random_edges(rng, 200, 200, 0.2)
    graph = build_graph({"buys": build_edges(views.sample(fraction=0.4, seed=0)), "views": build_edges(views)})
    assert links.fit(graph, settings=FAST_SETTINGS).summary.pairs["model"]["auc"] > 0.9
    follows = read_graph(pl.concat([views, views.select(a="b", b="a").sample(fraction=0.6, seed=0)]), same_type=True)
    assert find_mirrors(follows, follows.get_relation()) == []


@pytest.mark.parametrize("relation", ["reads", "coauthors"])
def test_a_hidden_edge_is_gone_in_both_directions(relation):
    graph = simulate(60, 200, 900).graph()
    for split in splits.iter_training_splits(
        graph, relation, SplitKind.RANDOM, 0.2, 3, False, np.random.default_rng(0)
    ):
        visible = split.visible.relations[relation]
        assert (visible.matrix + split.hidden.matrix != graph.relations[relation].matrix).nnz == 0
        assert visible.directed or (visible.matrix != visible.matrix.T).nnz == 0


def test_a_time_split_never_divides_a_timestamp_and_hides_later_side_edges():
    table = pl.DataFrame({"a": range(100), "b": range(1, 101), "day": np.arange(100) // 15})
    split = splits.split_by_time(
        build_graph(dict.fromkeys(("main", "side"), build_edges(table, "n", "n", time="day"))), "main", 0.2
    )
    assert split.hidden.edge_count == 25
    assert all(relation.times.max() < split.hidden.times.min() for relation in split.visible.relations.values())


def test_degenerate_times_fall_back_to_random_split():
    reads = simulate(150, 500, 6_000).tables["reads"].sample(fraction=1, shuffle=True, seed=0)
    model = links.fit(
        reads.with_columns(date=(pl.int_range(pl.len()) < 8).cast(int)), time="date", settings=FAST_SETTINGS
    )
    assert model.summary.split == "random"
    assert model.summary.pairs["model"]["auc"] > 0.8


def test_future_events_do_not_change_earlier_features():
    rng = np.random.default_rng(0)
    table = generate_random_edges(rng, 60, 60, 0.3)
    table = table.with_columns(day=rng.integers(100, size=table.height), stars=rng.integers(1, 6, size=table.height))
    is_late = pl.col("day") >= 92
    burst = table.with_columns(
        b=pl.when(is_late).then(7).otherwise("b"), stars=pl.when(is_late).then(5).otherwise("stars")
    )

    def compute_features(log):
        graph = read_graph(log, columns=("a", "b"), time="day", rating="stars")
        view = View.from_graph(
            splits.split_by_time(graph, "edges", (graph.get_relation().times >= 85).mean()).visible, "edges"
        )
        operators = plan_operators(view, links.LinkSettings(repeats=True))
        extractor = FeatureExtractor.from_operators(view, operators, train_signals(view, operators, TrainingContext()))
        return extractor.extract_pair_features(
            Pairs.from_lists(np.arange(60), [np.arange(60)] * 60), list(extractor.plan.features)
        )

    np.testing.assert_array_equal(compute_features(table), compute_features(burst))


def test_later_events_of_a_pair_do_not_leak_in_a_random_split():
    """Most purchases are reviewed later, and so are as many items that were bought elsewhere."""
    rng = np.random.default_rng(0)
    bought, elsewhere = (generate_random_edges(rng, 200, 200, 0.1).with_columns(time=pl.lit(1)) for _ in range(2))
    reviews = pl.concat([bought.sample(fraction=0.8, seed=0), elsewhere]).with_columns(time=pl.lit(2))
    log = pl.concat([bought.with_columns(event=pl.lit("buy")), reviews.with_columns(event=pl.lit("review"))])
    model = links.fit(log, event="event", relation="buy", settings=FAST_SETTINGS)
    assert model.summary.split == "random"
    assert model.summary.lists["model"] < 0.2
