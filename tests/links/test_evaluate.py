import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.metrics import f1_score, roc_auc_score

from lacunary import InputError, links
from lacunary.graph import read_graph
from lacunary.links.evaluation import baselines
from lacunary.links.evaluation.protocols import make_protocol, sample_test_pairs
from lacunary.links.features.histories import Histories
from lacunary.links.features.view import View
from lacunary.links.signals.base import RetrievalRequest
from lacunary.links.signals.ease import solve_ease
from lacunary.links.split_kind import SplitKind
from lacunary.report import links as report


@pytest.fixture(scope="module")
def evaluation(academic):
    """Evaluate a graph that also contains the test edges, which must be removed before the fit."""
    reads = pl.concat([academic.simulation.tables["reads"], academic.pairs.filter(label=1).drop("label")])
    graph = type(academic.simulation)(
        **vars(academic.simulation) | {"tables": academic.simulation.tables | {"reads": reads}}
    )
    return links.evaluate(graph.graph(), test=academic.pairs, settings={"rounds": 3})


def test_test_edges_do_not_affect_the_model(academic, evaluation):
    assert evaluation.test_scores.equals(links.predict(academic.model, academic.pairs))


def test_the_headline_agrees_with_scikit_learn(evaluation):
    scores, headline = evaluation.test_scores, evaluation.metrics["test"]
    assert headline["auc"] == pytest.approx(roc_auc_score(scores["label"], scores["score"]))
    assert headline["f1"] == pytest.approx(f1_score(scores["label"], scores["predicted"]))


def test_list_metrics_are_those_of_recommend(academic, evaluation):
    edges = academic.pairs.filter(label=1)
    result = edges.join(links.recommend(academic.model), on=["author", "paper"], how="left")
    recall = result.group_by("author").agg(pl.col("rank").is_not_null().mean())["rank"].mean()
    assert evaluation.metrics["lists"]["model"]["recall"]["value"] == pytest.approx(recall, abs=1e-6)


def test_hard_negatives_lower_auc_and_model_beats_baselines(evaluation):
    aucs = {
        kind: {name: row["auc"] for name, row in rows.items()} for kind, rows in evaluation.metrics["pairs"].items()
    }
    assert aucs["degree-matched"]["popularity"]["value"] == pytest.approx(0.5, abs=0.01)
    assert aucs["hard"]["model"]["high"] < aucs["uniform"]["model"]["low"]
    assert all(rows[name]["lead"] > 0 for rows in aucs.values() for name in ("popularity", "RP3beta", "ALS"))


@pytest.mark.parametrize("relation", ["reads", "coauthors"])
@pytest.mark.parametrize("split", ["random", "cold"])
def test_sampled_test_pairs_are_labelled_correctly_and_not_in_training_data(academic, relation, split):
    graph, rng = academic.simulation.graph(), np.random.default_rng(0)
    protocol = make_protocol(graph, relation, split, None, rng)
    view = View.from_graph(protocol.visible, relation)
    for pairs in sample_test_pairs(protocol, view, rng).values():
        np.testing.assert_array_equal(graph.relations[relation].contains(pairs.sources, pairs.targets), pairs.labels)
        assert not view.relation.contains(pairs.sources, pairs.targets).any()
        assert split == "random" or not view.target_degrees[pairs.targets].any()


def test_node_with_only_hidden_edges_does_not_leak_them():
    rng = np.random.default_rng(0)
    edges = pl.DataFrame({"user": rng.integers(500, size=15_000), "item": rng.integers(20_000, size=15_000)})
    result = links.evaluate(edges, course=True, settings={"rounds": 2})
    assert result.model.summary.pairs["model"]["auc"] == pytest.approx(0.5, abs=0.04)
    assert result.metrics["test"]["auc"] == pytest.approx(0.5, abs=0.04)
    assert result.course["auc"] == pytest.approx(0.5, abs=0.06)


def test_a_graph_with_times_is_split_by_time(academic):
    reads = academic.simulation.tables["reads"].sample(fraction=1, shuffle=True, seed=0)
    result = links.evaluate(
        read_graph(reads.with_columns(day=pl.int_range(pl.len()) // 500), time="day"),
        course=True,
        settings={"rounds": 1},
    )
    assert result.split == "time"
    assert result.test_edges + result.model.relation.edge_count == reads.height
    assert result.model.relation.edge_count % 500 == 0
    assert result.course["optimistic_f1"] > 0.7


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"split": "time"}, "time column"), ({"split": "cold"}, "side edges"), ({"split": "later"}, "Choose from")],
)
def test_impossible_split_is_rejected(academic, options, cause):
    with pytest.raises(InputError, match=cause):
        links.evaluate(academic.simulation.tables["reads"], **options)


@pytest.mark.parametrize("repeats", [False, True])
def test_list_metrics_match_independent_computation(shop, repeats, tmp_path):
    pair_columns = ["customer", "product"]
    test_orders = pl.concat(
        [shop.later_orders, shop.later_orders[:120].with_columns(customer="new " + pl.col("customer"))]
    )
    user_lists = shop.model.recommend(7)
    result = links.evaluate(
        shop.directory / "graph",
        test=test_orders,
        k=5,
        repeats=repeats,
        compare={"own": user_lists},
        settings={"rounds": 1},
    )
    hits = (
        test_orders.select(pair_columns).unique()
        if repeats
        else test_orders.select(pair_columns).unique().join(shop.data.orders, on=pair_columns, how="anti")
    )
    assert result.model.relation.edge_count == shop.model.relation.edge_count
    for name, lists in (
        ("model", result.model.recommend(5, sources=hits["customer"])),
        ("own", user_lists.filter(pl.col("rank") <= 5)),
    ):
        recall = (
            hits.join(lists, on=pair_columns, how="left")
            .group_by("customer")
            .agg(pl.col("rank").is_not_null().mean())["rank"]
            .mean()
        )
        assert result.metrics["lists"][name]["recall"]["value"] == pytest.approx(recall, abs=1e-6)
    expected = {"recent popularity", "last item's followers", "item-kNN", "EASE", "RP3beta", "ALS"}
    assert set(result.metrics["lists"]) >= expected | ({"own most frequent"} if repeats else set())
    assert ("recall_repeated" in result.metrics["lists"]["model"]) == repeats
    assert bool(result.left_out) != repeats
    page = report.write(result, tmp_path / "report").read_text()
    assert page.index("for whom?") < page.index("Contents") < page.index("tell edges from non-edges")
    assert "have no history" in page
    assert "LightGCN" not in page


def test_verdict_does_not_claim_a_lead_when_only_popularity_is_informative():
    rng = np.random.default_rng(0)
    days = rng.integers(100, size=8_000)
    log = pl.DataFrame(
        {"user": rng.integers(600, size=8_000), "item": days // 25 * 60 + rng.zipf(1.3, 8_000) % 60, "date": days}
    )
    [verdict] = report.build_verdict(links.evaluate(log, same_type=False, settings={"rounds": 1}))
    assert "not ahead of" in verdict


def test_leave_last_out_split_excludes_dislikes_from_hits():
    rows = [
        (f"u{user}", f"i{(user + step) % 50}", step, 1 if step == 9 else 5) for user in range(200) for step in range(10)
    ]
    graph = read_graph(pl.DataFrame(rows, ["user", "item", "step", "stars"], orient="row"), order="step")
    protocol = make_protocol(graph, "edges", "last", None, None)
    assert (protocol.hidden.edge_count, protocol.visible.get_relation().edge_count) == (200, 1_600)
    assert protocol.left_out == ["200 pairs that were rated down or returned"]


@pytest.mark.parametrize("shape", [(30, 50), (50, 30), (20, 50)])
def test_ease_is_exact_through_either_side(shape):
    x = (np.random.default_rng(0).random(shape) < 0.3).astype(float)
    view = View.from_graph(read_graph(sparse.csr_array(x)), "edges")
    precision = np.linalg.inv(x.T @ x + 5 * np.eye(shape[1]))
    histories = Histories(view, np.arange(shape[0]))
    result = baselines._build_ease(view, 5)(RetrievalRequest(histories, 3, np.ones(shape[1], bool), histories.edges))
    np.testing.assert_array_equal(result, np.argsort(x @ (precision / precision.diagonal()) + 9 * x)[:, :3])
    precision = np.linalg.inv(x.T @ x + np.diag(5 + 0.5 * x.sum(axis=0)))
    expected = np.eye(shape[1]) - precision / precision.diagonal()
    np.testing.assert_allclose(solve_ease(view.source_matrix, 5, 0.5), expected, atol=1e-5)


def test_tuned_item_knn_is_robust_to_rare_targets():
    """Four user groups share 200 items, and each user also has 30 items that nobody else has."""
    rng = np.random.default_rng(0)
    shared = (np.arange(400)[:, None] % 4 == np.arange(200) % 4) & (rng.random((400, 200)) < 0.15)
    private = np.repeat(np.eye(400, dtype=bool), 30, axis=1)
    graph = read_graph(sparse.csr_array(np.hstack([shared, private]).astype(float)))
    tuned = baselines.iter_baseline_lists(
        graph, "edges", SplitKind.RANDOM, np.arange(400), 10, np.ones(12_200, bool), False, 0
    )
    lists = next(ranked_lists for label, _, ranked_lists in tuned if label == "item-kNN")
    assert np.mean((lists.targets < 200) & (lists.targets % 4 == lists.pair_sources % 4)) > 0.9


def test_undirected_test_edge_is_a_hit_for_both_endpoints():
    graph = read_graph(pl.DataFrame({"a": range(50), "b": range(1, 51)}), directed=False)
    test = pl.DataFrame({"a": [*range(20), 3, 4], "b": [*range(2, 22), 99, 5]})
    reversed_test = test.select(a="b", b="a")
    expected = set(pl.concat([test[:-1], reversed_test[:-1]]).cast(pl.String).rows())
    for rows in (test, reversed_test, pl.concat([test, reversed_test])):
        protocol = make_protocol(graph, "edges", None, rows, None)
        hits = protocol.hits
        assert (
            set(zip(hits.source_ids.gather(hits.sources), hits.target_ids.gather(hits.targets), strict=True))
            == expected
        )
        assert [reason.split()[0] for reason in protocol.left_out] == ["1"]
