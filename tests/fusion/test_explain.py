import re
from itertools import permutations, product
from math import comb

import numpy as np
import polars as pl
import pytest

from lacunary import fusion
from lacunary.fusion import simulate
from lacunary.fusion.data.read import read_data
from lacunary.fusion.explanation import owen, shapley
from lacunary.fusion.explanation.value_function import build_value_function
from lacunary.report.fusion_explanation import write_explanation


@pytest.fixture(scope="module")
def explained(planted, anchored):
    return fusion.explain(anchored, planted[0], ids=planted[0]["samples"].filter(split="test").select("id")[:24])


def _build_test_value_function(model, tables, rows):
    return build_value_function(model.ensemble, model.task, model.adapter(read_data(tables))[rows])


def test_enumeration_matches_the_definition():
    table = np.random.default_rng(0).normal(size=(5, 16))
    expected = np.zeros((5, 4))
    for order in permutations(range(4)):
        coalition = 0
        for player in order:
            expected[:, player] += (table[:, coalition | 1 << player] - table[:, coalition]) / 24
            coalition |= 1 << player
    np.testing.assert_allclose(shapley.enumerate_shapley_values(table), expected)


def test_closed_form_matches_enumeration(planted, anchored):
    slots = anchored.adapter(read_data(planted[0]))
    slots.masks[::3, 0] = False
    value_function = build_value_function(anchored.ensemble, anchored.task, slots)
    table = value_function.compute_value(
        shapley.evaluate_coalitions(value_function).reshape(-1, anchored.task.output_count)
    )
    assert abs(shapley.compute_closed_form(value_function) - shapley.enumerate_shapley_values(table)).max() < 1e-5


@pytest.mark.parametrize(("segments", "draws"), [((2, 7), 64), ((1, 4, 5, 8), 160)])
def test_owen_values_match_brute_force(planted, anchored, segments, draws):
    """Two modalities with a few segments each, so that every coalition can be listed."""
    slots = anchored.adapter(read_data(planted[0]))[17:18]
    players = list(product((0, 2), segments))
    cells = np.zeros((len(players), 3, 50), bool)
    for index, (modality, segment) in enumerate(players):
        cells[index, modality, 5 * segment : 5 * segment + 5] = True
    slots.masks[0] = cells.any(axis=0)
    value_function = build_value_function(anchored.ensemble, anchored.task, slots)
    subsets = list(product((False, True), repeat=len(players)))
    views = np.stack([cells[list(subset)].any(axis=0) for subset in subsets], axis=1)[None]
    coalition_values = dict(
        zip(subsets, value_function.compute_value(anchored.ensemble.predict(slots, views))[0].tolist(), strict=True)
    )
    expected = np.zeros((3, 10))
    size = len(segments)
    for (index, (modality, segment)), subset in product(enumerate(players), subsets):
        same_modality, other = (subset[:size], subset[size:]) if modality == 0 else (subset[size:], subset[:size])
        if not subset[index] and len(set(other)) == 1:
            gain = coalition_values[(*subset[:index], True, *subset[index + 1 :])] - coalition_values[subset]
            expected[modality, segment] += gain / 2 / size / comb(size - 1, sum(same_modality))
    result = shapley.compute_attribution(value_function, schedule=(draws,))
    assert (abs(result.owen[0] - expected) <= 4 * result.error[0] + 1e-5).all()
    assert result.error.max() < 0.1 * abs(expected).max()


def test_redundant_segments_converge_immediately():
    """Whichever segment comes first takes all the credit, so plain sampling would need thousands of orders."""
    rng = np.random.default_rng(0)
    level = rng.normal(size=60)
    sensor = pl.DataFrame({"id": np.arange(60).repeat(10), **{f"x{index}": level.repeat(10) for index in range(20)}})
    sensor = sensor.with_columns(pl.when(pl.int_range(pl.len()) % 10 < 9).then(pl.exclude("id")))
    tables = {"samples": pl.DataFrame({"id": range(60), "score": level}), "sensor": sensor}
    result = shapley.compute_attribution(
        _build_test_value_function(fusion.fit(tables, model="linear"), tables, slice(5))
    )
    assert result.permutations.tolist() == [8] * 5
    np.testing.assert_allclose(result.owen[..., :9], result.shapley[..., None].repeat(9, axis=2) / 9, atol=1e-3, rtol=0)


def test_single_row_gets_no_timeline(planted, anchored):
    tables = planted[0] | {"room": planted[0]["room"].unique("id").with_columns(start=0.0, end=5.0)}
    room = fusion.explain(anchored, tables, ids=["s00017"]).evidence.filter(modality="room")
    assert room["value"].n_unique() == 1 and room["value"][0] != 0


@pytest.mark.parametrize(
    ("scale", "tick"), [(1, "2023-11-14 22:13:20.50<"), (86_400 * 2, "2023-11-15<"), (-34_560, ">43.2 h<")]
)
def test_timeline_ticks_use_suitable_unit(planted, tmp_path, scale, tick):
    tables = {
        name: table.with_columns(pl.col("^time$") * abs(scale) + 1.7e9 * (scale > 0))
        for name, table in planted[0].items()
    }
    result = fusion.explain(fusion.fit(tables, model="linear", replicas=1), tables, ids=["s00017"])
    assert tick in write_explanation(result, tmp_path / "page").read_text()


def test_values_sum_to_the_output_minus_the_baseline(explained):
    change = explained.predictions["output"] - explained.predictions["baseline"]
    for table in (explained.modalities, explained.evidence, explained.features, explained.effects):
        assert (table.group_by("id", maintain_order=True).agg(pl.sum("value"))["value"] - change).abs().max() < 1e-5
    assert (explained.evidence.filter(~pl.col("observed"))["value"] == 0).all()
    assert set(explained.predictions["permutations"]) <= {8, 16, 32, 64}


def test_output_is_the_margin_of_the_stated_probabilities(explained):
    for row in explained.predictions.to_dicts():
        assert row["output"] == pytest.approx(np.log(row[f"p_{row['label']}"] / row[f"p_{row['runner_up']}"]))


def test_planted_evidence_ranks_first_and_is_placed_in_seconds(planted, explained):
    truth = planted[1]
    top = explained.evidence.sort("value").group_by("id").last()
    assert top.join(truth, truth.columns).height >= 0.9 * top.height
    assert (top["start"] == top["segment"] / 2).all()


def test_top_segments_are_faithful_and_stable(planted, anchored):
    # The random control is noisy, so its mean needs the whole test split.
    explained = fusion.explain(anchored, planted[0], split="test")
    deletion, retention = (explained.faithfulness.filter(test=test) for test in ("deletion", "retention"))
    assert (deletion["top"] > 3 * deletion["random"]).all() and (retention["top"] < retention["random"]).all()
    assert explained.stability["same_top"].min() > 0.9


def test_unconverged_samples_are_flagged(planted, anchored, monkeypatch):
    monkeypatch.setattr(owen, "TOLERANCE", 0)
    result = shapley.compute_attribution(_build_test_value_function(anchored, planted[0], slice(2)))
    assert result.permutations.tolist() == [64, 64] and not result.converged.any()


def test_without_classes_the_score_is_explained(planted):
    tables = planted[0] | {"samples": planted[0]["samples"].drop("label")}
    model = fusion.fit(tables, model="linear")
    result = fusion.explain(model, tables, ids=pl.DataFrame({"id": ["s00003"]}))
    assert result.predictions["output"].item() == pytest.approx(fusion.predict(model, tables)["score"][3], abs=1e-5)
    assert result.evidence["value"].sum() == pytest.approx(result.predictions["output"].item() - model.task.score_mean)


def test_feature_that_carries_the_evidence_ranks_first(planted, explained):
    top = explained.features.sort("value").group_by("id").last().join(planted[0]["samples"], "id")
    carrier = top["label"].replace_strict({"negative": "f0", "neutral": "f1", "positive": "f2"})
    assert (top["feature"] == carrier).mean() >= 0.9


def test_planted_column_among_hundreds_ranks_first_and_has_no_timeline(tmp_path):
    frame = simulate.wide_table(260, 200, relevant=1).drop("score")
    result = fusion.fit(frame[:240], model="lasso").explain(frame[240:].filter(pl.col("x0").abs() > 0.2))
    assert set(result.features.sort(pl.col("value").abs()).group_by("id").last()["feature"]) == {"x0"}
    page = write_explanation(result, tmp_path / "page").read_text()
    assert 'class="timeline"' not in page and "rightly" in page
    # The one feature that matters is blue for one class and orange for the other.
    shades = re.findall(r'</b>:\s+(\w+) \(.*?<div class="(\w)5"', page, re.DOTALL)
    assert len(set(shades)) == len({shade for _, shade in shades}) == 2


def test_linear_model_attributions_match_its_terms():
    frame = simulate.wide_table(400, 70).drop("label")
    frame = frame.with_columns(score=3 * pl.col("x7") - pl.col("x50"))
    sample = frame[:1].with_columns(x7=1.0, x50=1.0)
    values = fusion.fit(frame, model="linear", replicas=1).explain(sample).features["value"]
    expected = [3 * (1 - frame["x7"].mean()), frame["x50"].mean() - 1]
    assert values.gather([7, 50]).to_list() == pytest.approx(expected, abs=0.15)


def test_explanations_of_noise_are_unstable_across_seeds():
    rng = np.random.default_rng(0)
    sensor = pl.DataFrame(rng.normal(size=(600, 3))).with_columns(id=np.arange(60).repeat(10))
    tables = {"samples": pl.DataFrame({"id": range(60), "score": rng.normal(size=60)}), "sensor": sensor}
    result = fusion.fit(tables, model="experts", slots=10, epochs=2).explain(tables, ids=pl.DataFrame({"id": range(8)}))
    correlations = dict(result.stability.filter(of="segments").select("change", "rank_correlation").rows())
    assert correlations["another training seed"] < correlations["other permutations"] - 0.2
    assert result.routing.group_by("id").agg(pl.sum("weight"))["weight"].to_list() == pytest.approx([1] * 8)
