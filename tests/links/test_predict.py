import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from lacunary import InputError, links
from lacunary.links.commands import predict as prediction
from lacunary.links.inference.cutoffs import apply_cutoff, estimate_positive_fraction
from lacunary.links.inputs import id_tables
from lacunary.metrics.classification import compute_best_f1, compute_decision_metrics


def test_a_score_depends_on_the_pair_alone(academic, monkeypatch):
    all_scores = links.predict(academic.model, academic.pairs)
    assert all_scores.columns == ["author", "paper", "score", "predicted", "label"]
    assert all_scores.select(academic.pairs.columns).equals(academic.pairs)
    subset = academic.pairs[::-7].select("label", PAPER="paper", Author="author")
    assert links.predict(academic.model, subset)["score"].equals(all_scores["score"][::-7])
    monkeypatch.setattr(prediction, "_MAX_PAIRS_PER_PASS", 500)
    monkeypatch.setattr(id_tables, "_BATCH_ROWS", 300)
    assert (
        links.predict(academic.model, academic.directory / "pairs.csv").drop("label").equals(all_scores.drop("label"))
    )


def test_saved_model_gives_the_same_scores_in_a_new_process(academic, tmp_path):
    arguments = [
        "links",
        "predict",
        academic.directory / "model",
        academic.directory / "pairs.csv",
        "-o",
        tmp_path / "s.parquet",
    ]
    subprocess.run([sys.executable, "-m", "lacunary", *arguments], check=True)
    assert pl.read_parquet(tmp_path / "s.parquet")["score"].equals(
        links.predict(academic.model, academic.pairs)["score"]
    )


def test_known_edges_are_always_predicted_and_count_toward_the_rate(academic):
    known, new_pairs = academic.simulation.tables["reads"], academic.pairs.drop("label")
    predicted = links.predict(academic.model, pl.concat([known[:100], new_pairs[:300]]), positive_rate=0.5)["predicted"]
    assert (predicted[:100].sum(), predicted.sum()) == (100, 200)
    predicted = links.predict(academic.model, pl.concat([known[:300], new_pairs[:100]]), positive_rate=0.5)["predicted"]
    assert predicted.to_list() == [1] * 300 + [0] * 100
    assert links.predict(academic.model, known[:9], threshold=1)["predicted"].sum() == 9


def test_a_few_unknown_ids_are_counted_and_many_are_an_error(academic, capsys):
    pairs = academic.pairs.drop("label")
    scores = links.predict(academic.model, pl.concat([pairs[:9], pl.DataFrame({"author": "new", "paper": "P1"})]))
    assert 0 < scores["score"][-1] < 1
    assert "1 pair with an unknown id" in (notes := capsys.readouterr().err)
    assert "too few to estimate" in notes
    with pytest.raises(InputError, match="swapped"):
        links.predict(academic.model, pairs.select(a="paper", b="author"))
    with pytest.raises(InputError, match="right file"):
        links.predict(academic.model, pairs.select(pl.all() + "x"))


def test_no_pairs_give_no_rows(academic):
    assert links.predict(academic.model, academic.pairs[:0]).shape == (0, 5)


@pytest.mark.parametrize(
    "rule",
    [{"positive_rate": 2}, {"positive_rate": "half"}, {"threshold": -1}, {"threshold": 0.5, "positive_rate": 0.5}],
)
def test_invalid_cutoff_is_rejected(academic, rule):
    with pytest.raises(InputError, match=r"rate|threshold"):
        links.predict(academic.model, academic.pairs, **rule)


@pytest.mark.parametrize("positive_fraction", [0.02, 0.05, 0.5, 0.9])
def test_default_cutoff_estimates_positive_fraction_and_reaches_best_f1(positive_fraction):
    rng = np.random.default_rng(0)
    labels = rng.random(50_000) < positive_fraction
    # For unit normals at -1.5 and 1.5, the log-odds of x is 3x.
    log_odds = 3 * rng.normal(np.where(labels, 1.5, -1.5))
    assert estimate_positive_fraction(log_odds) == pytest.approx(labels.mean(), rel=0.05)
    assert (
        compute_decision_metrics(labels, apply_cutoff(log_odds).predicted)["f1"]
        > compute_best_f1(labels, log_odds) - 0.01
    )


@pytest.mark.parametrize("drift", [-4, 0, 3])
def test_the_default_cutoff_holds_when_the_scores_have_drifted(drift):
    rng = np.random.default_rng(0)
    labels = np.arange(10_000) < 500
    log_odds = rng.normal(np.where(labels, 2, -2) + drift, 2)
    predicted = apply_cutoff(log_odds, null_scores=rng.normal(-2 + drift, 2, 60_000)).predicted
    assert compute_decision_metrics(labels, predicted)["f1"] > compute_best_f1(labels, log_odds) - 0.03


@pytest.mark.parametrize("bias", [-0.04, 0.06])
def test_slightly_biased_null_scores_do_not_move_the_cutoff(bias):
    rng = np.random.default_rng(0)
    labels = np.arange(70_000) < 3_500
    log_odds = 4 * rng.normal(np.where(labels, 2, -2))
    predicted = apply_cutoff(log_odds, null_scores=4 * rng.normal(-2 + bias, 1, 60_000)).predicted
    assert compute_decision_metrics(labels, predicted)["f1"] > compute_best_f1(labels, log_odds) - 0.01


def test_ties_at_the_rate_are_not_broken_by_position():
    predicted = apply_cutoff(np.zeros(1_000), 0.5).predicted
    assert predicted.sum() == 500
    assert 200 < predicted[:500].sum() < 300
