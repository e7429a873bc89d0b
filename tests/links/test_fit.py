import pickle
from dataclasses import replace

import lightgbm
import numpy as np
import polars as pl
import pytest
import torch

from lacunary import InputError, links
from lacunary.graph import Attributes, Edges, build_graph, read_graph
from lacunary.graph.simulate import simulate
from lacunary.links.inference.scorer import Scorer, fill_missing
from lacunary.links.training.caps import is_capped
from lacunary.links.training.classifier import compute_balanced_weights, sample_hard_examples, train_classifier
from lacunary.links.training.examples import PairExamples
from lacunary.links.training.trees import build_tree_settings
from lacunary.metrics.classification import compute_auc, compute_calibration_error

FAST_SETTINGS = {"rounds": 1}


def test_model_beats_popularity_and_reports_its_test_auc(academic, auc_of):
    reported, measured = academic.model.summary.pairs, auc_of(academic.model, academic.pairs)
    # Over six seeds, the AUC of popularity is 0.751 to 0.763.
    assert measured > 0.9 > 0.78 > reported["popularity"]["auc"]
    assert reported["model"]["auc"] == pytest.approx(measured, abs=0.02)
    scored = links.predict(academic.model, academic.pairs)
    assert compute_calibration_error(scored["label"].to_numpy(), scored["score"].to_numpy()) < 0.04


def test_random_edges_give_auc_of_one_half(auc_of, hold_out):
    edges, pairs = hold_out(pl.DataFrame(np.random.default_rng(0).integers(600, size=(15_000, 2)), ["user", "item"]))
    model = links.fit(edges, settings={"rounds": 2})
    assert model.summary.pairs["model"]["auc"] == pytest.approx(0.5, abs=0.035)
    assert auc_of(model, pairs) == pytest.approx(0.5, abs=0.035)


def test_hashed_ids_give_the_same_auc(academic, auc_of):
    def hash_ids(table):
        return table.with_columns(pl.col(pl.String).hash(1).cast(pl.String))

    relations = {
        name: Edges(file=hash_ids(table), source=relation.source, target=relation.target, directed=relation.directed)
        for (name, table), relation in zip(
            academic.simulation.tables.items(), academic.model.graph.relations.values(), strict=False
        )
    }
    original_model = links.fit(replace(academic.simulation, vectors=np.zeros(0)).graph(), settings={"rounds": 2})
    model = links.fit(build_graph(relations), settings={"rounds": 2})
    assert auc_of(model, hash_ids(academic.pairs)) == pytest.approx(auc_of(original_model, academic.pairs), abs=0.01)


def test_same_seed_gives_identical_model(tmp_path):
    graph = simulate(100, 400, 3_000).graph()
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        links.fit(graph, tmp_path / name, seed=seed, settings=FAST_SETTINGS)
    a, b, c = ((tmp_path / name / "model.json").read_text() for name in "abc")
    assert a == b != c


@pytest.mark.parametrize("directed", [True, False])
def test_a_relation_within_one_type(academic, auc_of, hold_out, directed):
    edges, pairs = hold_out(academic.simulation.tables["cites"].select(a="citing", b="cited"))
    model = links.fit(read_graph(edges, same_type=True, directed=directed), settings={"rounds": 2})
    assert auc_of(model, pairs) > 0.8
    forward, backward = (
        links.predict(model, pairs.select(a=first, b=second))["score"] for first, second in ("ab", "ba")
    )
    assert forward.equals(backward) != directed
    lists = links.recommend(model, 3)
    assert not (lists["a"] == lists["b"]).any()


def test_timed_model_prefers_recently_popular_targets():
    rng = np.random.default_rng(0)
    days = rng.integers(200, size=12_000)
    table = pl.DataFrame(
        {"user": rng.integers(400, size=12_000), "item": days * 2 - rng.poisson(40, 12_000) + 100, "day": days}
    )
    model = links.fit(read_graph(table, time="day"))
    assert "recency" in {feature.family for feature in model.engine.extractor.plan.features.values()}
    assert links.recommend(model, 5)["item"].cast(int).median() > 430


def test_tiny_graph_uses_heuristic_scores_and_reports_it():
    model = links.fit(pl.DataFrame({"user": list("aabbbccdd"), "item": list("xyxyzvwvw")}))
    assert "too small" in str(model.summary)
    near, far = links.predict(model, pl.DataFrame({"user": ["a", "a"], "item": ["z", "w"]}))["score"]
    assert 1 > near > 0.5 > far > 0
    assert links.recommend(model, 1, sources=["a"])["item"].to_list() == ["z"]


@pytest.mark.parametrize("shape", ["one edge", "star", "complete", "matching", "nearly complete"])
def test_degenerate_graphs_fit_predict_and_recommend(shape):
    users, items = np.divmod(np.arange(1_600), 40)
    endpoints = {
        "one edge": ([0], [0]),
        "star": (np.arange(500), np.zeros(500, int)),
        "complete": (users, items),
        "matching": (np.arange(500), np.arange(500)),
        "nearly complete": (users[users != items], items[users != items]),
    }[shape]
    model = links.fit(pl.DataFrame(dict(zip(("user", "item"), endpoints, strict=True))), settings=FAST_SETTINGS)
    assert links.predict(model, pl.DataFrame({"user": [0], "item": [0]}))["score"].is_between(0, 1).all()
    expected_counts = np.minimum(model.view.shape[1] - model.view.source_degrees, 2)
    assert links.recommend(model, 2).height == expected_counts.sum()


def test_course_directory_gives_a_valid_submission(tmp_path, lacunary):
    simulation, pairs = simulate(100, 400, 3_000).with_test_pairs()
    files = {"reads": "bipartite_train", "coauthors": "author_file", "cites": "paper_file", "test": "bipartite_test"}
    for name, table in (simulation.tables | {"test": pairs.drop("label")}).items():
        numbered = table.select(pl.all().str.slice(1))
        numbered.write_csv(tmp_path / f"{files[name]}_ann.txt", separator=" ", include_header=False)
    (tmp_path / "feature.pkl").write_bytes(pickle.dumps(torch.tensor(simulation.vectors)))
    assert "popularity" in lacunary("links", "fit", tmp_path, "-o", tmp_path / "m").out
    assert "content" in {
        feature.family for feature in links.load(tmp_path / "m").engine.extractor.plan.features.values()
    }
    test, output_path = tmp_path / "bipartite_test_ann.txt", tmp_path / "out.csv"
    lacunary("links", "predict", tmp_path / "m", test, "-o", output_path, "--submission", "--positive-rate", 0.5)
    written = pl.read_csv(output_path)
    assert written.columns == ["Index", "Predicted"]
    assert written["Index"].to_list() == list(range(pairs.height))
    assert (written["Predicted"] == pairs["label"]).mean() > 0.7


def test_bad_settings_are_named(tmp_path):
    (tmp_path / "s.toml").write_text("holdout = 2\n[[lightgcn]]\nlayrs = 2\n")
    with pytest.raises(InputError, match=r"holdout: .*lightgcn.0.layrs: no such setting; check its spelling\.$"):
        links.fit(None, settings=tmp_path / "s.toml")


@pytest.mark.parametrize(("depth", "min_leaf_rows"), [(6, 20), (1, 20), (11, 5), (6, 2_000)])
def test_tree_predictions_and_contributions_match_lightgbm(depth, min_leaf_rows):
    rng = np.random.default_rng(0)
    columns = rng.standard_normal((6, 3_000), np.float32).round(1)
    labels = columns[0] * columns[1] + columns[2] > 0
    columns[2, ::5] = np.nan
    settings = build_tree_settings(
        0, objective="binary", feature_fraction=1, max_depth=depth, min_data_in_leaf=min_leaf_rows
    )
    booster = lightgbm.train(settings, lightgbm.Dataset(fill_missing(columns).T, labels), 20)
    scorer = Scorer(tuple("abcdef"), (booster.model_to_string(),), 0.5, {"d": 2.0}, 1.0)
    expected = 0.5 * booster.predict(fill_missing(columns).T, raw_score=True) + 2 * columns[3] + 1
    np.testing.assert_allclose(scorer(columns), expected, atol=1e-6)
    np.testing.assert_allclose(scorer.compute_contributions(columns).sum(axis=0), expected, atol=1e-6)
    by_feature = booster.predict(fill_missing(columns).T, pred_contrib=True).T
    np.testing.assert_allclose(
        Scorer.from_booster("abcdef", *scorer.boosters).compute_contributions(columns), by_feature, atol=1e-9
    )


def test_example_sample_keeps_hard_examples_and_class_weights():
    rng = np.random.default_rng(0)
    labels = np.arange(250_000) < 50_000
    columns = rng.normal(np.where(labels, 2, -2), size=(1, len(labels))).astype(np.float32).repeat(4, axis=0)
    rows, weights = sample_hard_examples(columns, labels, compute_balanced_weights(labels), 0)
    assert len(rows) < 0.2 * len(labels)
    assert np.isin(np.flatnonzero((columns[0] > 0) != labels), rows).all()
    assert np.bincount(labels[rows], weights) == pytest.approx([50_000, 50_000], rel=0.03)


def test_hard_negatives_are_added_only_when_a_baseline_wins_on_them():
    """Feature a separates edges from uniform negatives but is highest on hard negatives, which feature b identifies."""
    rng, kinds = np.random.default_rng(0), np.repeat([0, 1, 3], 3_000)
    columns = rng.normal(np.array([[3, 0, 0, 4], [0, 0, 0, -2]])[:, kinds]).astype(np.float32)
    examples = PairExamples(
        columns, kinds, np.zeros((2, len(kinds)), int), np.zeros((2, len(kinds))), np.ones(len(kinds))
    )

    def compute_aucs(baseline_auc):
        scores = train_classifier("ab", examples, np.arange(len(kinds)) % 5, {3: baseline_auc}, 0).scorer(columns)
        return [compute_auc(examples.labels[kinds != other], scores[kinds != other]) for other in (3, 1)]

    (uniform, hard), (mixed_uniform, mixed_hard) = compute_aucs(0), compute_aucs(0.5)
    assert hard < 0.5 < 0.7 < mixed_hard
    assert mixed_uniform > uniform - 0.01


def test_fit_logs_its_input_and_suspicious_columns(capsys):
    links.fit(pl.DataFrame({"loan": range(30), "user": ["ann", "bob"] * 15}))
    assert "30 edges from 2 user to 30 loan nodes" in (notes := capsys.readouterr().err)
    assert "'loan' never repeats" in notes


def test_relation_disconnected_by_a_misspelled_type_is_rejected():
    table = pl.DataFrame({"user": [1, 2], "item": [2, 1]})
    with pytest.raises(InputError, match=r"'friends'.*users"):
        links.fit(
            build_graph({"reads": Edges(file=table), "friends": Edges(file=table, source="users", target="users")})
        )


@pytest.mark.parametrize("capped_fraction", [1, 0.5])
@pytest.mark.parametrize("columns", [["user", "item"], ["item", "user"]])
def test_nodes_at_a_degree_cap_still_get_links(capped_fraction, columns):
    """Users list up to twelve items from one of five groups. The test pairs contain the thirteenth."""
    rng, edges, pairs = np.random.default_rng(0), [], []
    for user in range(300):
        capped, group_items = user < 300 * capped_fraction, 5 * rng.permutation(40) + user % 5
        edges += [(f"u{user}", f"i{item}") for item in group_items[: 12 if capped else rng.integers(2, 12)]]
        pairs += [(f"u{user}", f"i{group_items[12]}", 1), (f"u{user}", f"i{(group_items[12] + 1) % 200}", 0)] * capped
    model = links.fit(pl.DataFrame(edges, ["user", "item"], orient="row"), columns=columns)
    scored = links.predict(model, pl.DataFrame(pairs, ["user", "item", "label"], orient="row"))
    assert (scored["predicted"] == scored["label"]).mean() > 0.9
    assert links.predict(model, pl.DataFrame({"user": ["stranger"], "item": ["i0"]}))["score"][0] < 0.75
    if columns[0] == "item":
        assert links.recommend(model, 5)["user"].is_in(scored["user"].implode()).mean() > 0.4


@pytest.mark.parametrize("seed", range(5))
def test_only_truncated_degree_distributions_count_as_capped(seed):
    rng = np.random.default_rng(seed)
    natural = [rng.poisson(mean, 5_000) for mean in (0.3, 1, 8)] + [rng.zipf(power, 5_000) for power in (2, 3)]
    natural += [10 + rng.geometric(0.1, 5_000), np.ones(500, int), np.zeros(0, int)]
    assert not any(map(is_capped, natural))
    assert all(map(is_capped, [rng.zipf(2, 5_000).clip(max=20), np.full(50, 2), rng.binomial(12, 0.85, 500)]))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"categorical_column": "0"}, "categorical split"),
        ({"zero_as_missing": True}, "zero as missing"),
        ({"linear_tree": True}, "linear models"),
    ],
)
def test_tree_with_an_unsupported_split_is_rejected(options, cause):
    values = np.random.default_rng(0).integers(6, size=(500, 1))
    booster = lightgbm.train({"verbose": -1} | options, lightgbm.Dataset(values, values[:, 0] % 2), 2)
    with pytest.raises(InputError, match=cause):
        Scorer.from_booster("a", booster.model_to_string())(np.float32(values.T))


def test_relation_named_like_a_derived_one_is_kept(tmp_path):
    simulation = simulate(60, 200, 900, width=4)
    relations = {
        "reads": Edges(file=simulation.tables["reads"]),
        "content of paper": Edges(file=simulation.tables["cites"], source="paper", target="paper"),
    }
    graph = build_graph(relations, {"paper": Attributes(file=simulation.vectors, ids=simulation.paper_ids)})
    links.fit(graph, tmp_path / "model", settings=FAST_SETTINGS)
    stored = links.load(tmp_path / "model").update(graph).graph.relations
    assert [relation.is_derived for relation in stored.values()] == [False, False, True]
    assert stored["content of paper"].edge_count == graph.relations["content of paper"].edge_count
