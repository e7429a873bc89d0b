from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as reference

from lacunary import fusion
from lacunary.fusion import simulate
from lacunary.fusion.alignment.clock import compute_progress_spans
from lacunary.fusion.data.dataset import Modality, build_sample_table
from lacunary.fusion.evaluation.scenarios import build_scenarios, select_gap_rows
from lacunary.fusion.evaluation.scoring import Bootstrap, summarize_difference
from lacunary.fusion.metrics import Outcomes, compute_aurc
from lacunary.report.fusion import summarize_evaluation


def test_metrics_of_a_draw_match_scikit_learn_on_the_resampled_rows():
    rng = np.random.default_rng(0)
    group = rng.integers(8, size=90)
    label, called = rng.integers(3, size=(2, 90))
    score, predicted = rng.normal(size=(2, 90))
    bootstrap = Bootstrap(build_sample_table({"id": range(90), "group": group, "label": label, "score": score}), "012")
    probabilities = rng.dirichlet([1, 1, 1], 90).round(1)
    result = bootstrap([Outcomes(called, predicted, probabilities)])
    del result["calibration_error"]
    true = np.eye(3)[label]
    assert len(result["mae"]) == 1_001
    for draw in range(3):
        rows = np.arange(90).repeat(bootstrap.draws[draw].astype(int)[group])
        assert {name: values[draw] for name, values in result.items()} == pytest.approx(
            {
                "accuracy": reference.accuracy_score(label[rows], called[rows]),
                "macro_f1": reference.f1_score(label[rows], called[rows], average="macro"),
                "auc": reference.roc_auc_score(true[rows], probabilities[rows]),
                "average_precision": reference.average_precision_score(true[rows], probabilities[rows]),
                "mae": reference.mean_absolute_error(score[rows], predicted[rows]),
                "rmse": reference.root_mean_squared_error(score[rows], predicted[rows]),
                "pearson": np.corrcoef(score[rows], predicted[rows])[0, 1],
            }
        )
    assert summarize_difference(result["mae"], result["mae"])["spans_zero"]
    assert not summarize_difference(result["mae"] + 1e-3, result["mae"])["spans_zero"]


def test_aurc_is_the_mean_height_over_the_rates_reached():
    assert compute_aurc(np.array([0, 0.1, 0.4]), np.array([1.0, 1.0, 3.0])) == pytest.approx(1.75)
    assert compute_aurc(np.zeros(3), np.full(3, 0.2)) == pytest.approx(0.2)


def test_gaps_have_the_rate_and_the_overlap_of_their_pattern():
    rows = Modality(("x",), np.ones((20_000, 1)), np.arange(200).repeat(100))
    overlap = {}
    for scenario in build_scenarios(["a", "b"]):
        if scenario.rate == 0.3 and len(scenario.gaps) == 2:
            a, b = (
                select_gap_rows(rows, compute_progress_spans(rows, 200), 200, cut, index)
                for index, (_, cut) in enumerate(scenario.gaps)
            )
            assert (a.mean(), b.mean()) == pytest.approx((0.3, 0.3), abs=0.005)
            overlap[scenario.pattern] = (a & b).reshape(200, 100).sum(axis=1) / 30
    assert overlap["synchronous"].min() > 0.9
    assert overlap["cut short"] == pytest.approx(1)
    assert overlap["overlapping"] == pytest.approx(0.5, abs=0.07)
    assert overlap["asynchronous"].min() == 0 and overlap["asynchronous"].max() > 0.9
    assert len(build_scenarios(["audio", "text", "vision"])) == 42


def test_without_a_test_split_every_sample_is_scored_by_cross_validation():
    tables = simulate.generate_planted_evidence(200)[0]
    tables["samples"] = tables["samples"].drop("split")
    result = fusion.evaluate(tables, "linear", seeds=1, slots=10)
    accuracy = result.scores.scenarios.filter(metric="accuracy")
    curve = accuracy.filter(pattern="synchronous")
    assert "200 samples by 5-fold" in result.protocol
    assert curve["value"][0] > 0.8 and curve["value"][-1] < curve["value"][0] - 0.15
    assert curve["added"][0] == 0 and (curve["added"] <= curve["rate"]).all()
    assert accuracy.filter(pattern="only room")["value"].item() < 0.5


def test_difference_comes_with_the_error_due_to_seeds():
    scores = fusion.evaluate(
        simulate.generate_planted_evidence(60)[0], "linear,concat-gru", seeds=2, slots=10, epochs=1
    ).scores
    spreads = scores.aurc.filter(pattern="all", metric="mae")["seed_spread"]
    result = scores.comparisons.filter(quantity="aurc", metric="mae")["seed_error"].item()
    assert result == pytest.approx(np.sqrt((spreads**2).sum() / 2)) and result > 0


def test_whole_clip_pooling_ranks_last_when_the_label_depends_on_timing():
    ranking = fusion.compare_alignments(simulate.generate_timed_words(200)).ranking
    assert ranking.height == 5 and ranking["alignment"][-1] == "whole-clip pooling"
    assert ranking["value"][-1] < 0.65 and not ranking["gain_spans_zero"][:-1].any()


def test_alignments_that_need_times_or_words_are_left_out_with_a_reason(planted):
    tables = {name: table.select(pl.exclude("time")) for name, table in planted[0].items()}
    assert set(fusion.compare_alignments(tables).omitted.values()) == {"face has no timestamps"}


def test_verdict_covers_both_targets_and_omits_insignificant_winner():
    result = fusion.evaluate(simulate.generate_planted_evidence(120)[0], models="linear,kernel", seeds=1, slots=10)
    for doubt in (True, False):
        scores = replace(result.scores, pairs=result.scores.pairs.with_columns(spans_zero=doubt))
        said = " ".join(summarize_evaluation(replace(result, scores=scores)))
        assert "its Macro-F1 is" in said and "its MAE is" in said
        assert (said.count("not significantly different from"), said.count("is the most robust")) == (
            (2, 0) if doubt else (0, 2)
        )


def test_verdict_says_when_nothing_was_learned():
    tables = simulate.generate_planted_evidence(200)[0]
    tables["samples"] = tables["samples"].drop("score").with_columns(label=np.random.default_rng(0).random(200) < 0.2)
    said, *_ = summarize_evaluation(fusion.evaluate(tables, "linear", seeds=1, slots=10))
    assert "not clearly better than" in said


def test_imbalanced_classes_are_scored_by_auc():
    frame = (
        simulate.wide_table(900, 2, relevant=1).with_columns(label=pl.col("x0") + pl.col("x1") > 2).drop("x1", "score")
    )
    result = fusion.evaluate(frame.with_columns(split=pl.Series(["train", "test"] * 450)), "linear", seeds=1)
    said = summarize_evaluation(result)[0]
    assert "its AUC is" in said and "against 0.500" in said
    assert result.confusion["count"].sum() == result.calibration["count"].sum() == 450
