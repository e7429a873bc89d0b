"""Feature selection, and the subsampling of the ranker's negative examples."""

from types import SimpleNamespace

import numpy as np
import pytest

from lacunary.links.inference.scorer import Scorer
from lacunary.links.training.lists import HIT, MISS, ListExamples
from lacunary.links.training.selection import PilotSample, select_features


def run_selection(columns, labels, work, negative_features=(), sources=20_000):
    plan = SimpleNamespace(features={name: SimpleNamespace(is_penalty=name in negative_features) for name in columns})
    pilot = PilotSample(np.float32(list(columns.values())), labels, np.ones(len(labels)))
    return select_features(plan, list(columns), work, sources, pilot)


@pytest.mark.parametrize("seed", range(5))
def test_costly_feature_is_dropped_if_a_cheap_one_is_equivalent(seed):
    rng = np.random.default_rng(seed)
    strong, weak, noise = rng.normal(size=(3, 8_000))
    labels = 3 * strong + weak + rng.logistic(size=8_000) > 0
    noisy_copy = np.where(strong < -3, np.nan, np.exp(strong + 0.02 * noise))
    columns = {"strong": strong, "its cheap copy": noisy_copy, "weak": weak, "noise": noise}
    work = {name: {name + " work": 1e4 if "cheap" in name else 5e5} for name in columns}
    assert run_selection(columns, labels, work) == ["its cheap copy", "weak"]
    assert "noise" in run_selection(columns, labels, work, negative_features=["noise"])


def test_shared_work_is_not_charged_to_a_second_feature():
    rng = np.random.default_rng(0)
    strong, slight, twin = rng.normal(size=(3, 40_000))
    labels = 3 * strong + 0.4 * slight + 0.4 * twin + rng.logistic(size=40_000) > 0
    work = {"strong": {"prefix": 2e6}, "slight": {"prefix": 2e6}, "twin": {"another prefix": 2e6}}
    assert run_selection({"strong": strong, "slight": slight, "twin": twin}, labels, work) == ["strong", "slight"]


def test_small_job_keeps_all_features():
    rng = np.random.default_rng(0)
    columns = dict(zip(["strong", "slight"], rng.normal(size=(2, 40_000)), strict=True))
    labels = 3 * columns["strong"] + 0.1 * columns["slight"] + rng.logistic(size=40_000) > 0
    work = {name: {name + " work": 2e5} for name in columns}
    assert run_selection(columns, labels, work) == ["strong"]
    assert run_selection(columns, labels, work, sources=5_000) == ["strong", "slight"]


@pytest.mark.parametrize("pilot_scorer", [None, Scorer.from_weights({"score": 1.0})])
def test_subsampled_misses_are_unbiased_and_validation_lists_are_complete(pilot_scorer):
    rng = np.random.default_rng(0)
    count, size = 2_000, 200
    scores = rng.random((1, count * size), np.float32)
    grades = np.where(rng.random(count * size) < 0.02, HIT, MISS)
    is_validation = np.arange(count) < 100
    examples = ListExamples(scores, grades, np.ones(len(grades)), np.full(count, size), np.ones(count), is_validation)
    subsample = examples.subsample_misses(pilot_scorer, rng)
    assert (subsample.sizes[is_validation] == size).all()
    assert subsample.sizes[~is_validation].mean() == pytest.approx(44 if pilot_scorer is None else 20, abs=1)
    assert subsample.labels.sum() == examples.labels.sum()
    counts, _ = np.histogram(subsample.columns[0], 4, (0, 1), weights=subsample.weights)
    np.testing.assert_allclose(counts, count * size / 4, rtol=0.05)
