"""Models of every released format load, and reproduce the scores and lists of the release that wrote them.

Each archive holds a model of simulated data and its output. Format 1 was written by lacunary 0.3.0, and format 2 by
0.4.0.
"""

import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from lacunary import InputError, links
from lacunary.links import signals
from lacunary.links.pairs import Pairs
from lacunary.links.signals import als, paths
from lacunary.links.signals.base import Feature, Signal
from lacunary.links.storage.directory import FORMAT

ARCHIVES = {path.name.removesuffix(".tar.xz"): path for path in sorted(Path(__file__).parent.glob("formats/*.xz"))}


def extract_archive(name, directory):
    with tarfile.open(ARCHIVES[name]) as archive:
        archive.extractall(directory, filter="data")
    return directory / "model"


def assert_matches_stored_output(model, directory):
    model = links.load(model)
    expected = pl.read_csv(directory / "scores.csv")
    errors = np.abs(model.predict(expected.drop("score"))["score"] - expected["score"])
    np.testing.assert_array_less(errors, np.where(is_rounding_sensitive(model, expected), 0.02, 1e-5))
    expected = pl.read_csv(directory / "lists.csv")
    actual = model.recommend(5, sources=expected.to_series().unique(maintain_order=True))
    assert actual.drop("score").equals(expected.drop("score"))
    np.testing.assert_allclose(actual["score"], expected["score"], atol=1e-5)


def is_rounding_sensitive(model, pairs):
    """Mark pairs with an endpoint of degree 1 in format 1, where the spread of one cosine is a processor-dependent
    rounding error.
    """
    if model.engine.extractor.plan.operators["als"].parameters["least_spread"]:
        return np.zeros(pairs.height, bool)
    sources = model.graph.find_indices(model.relation.source, pairs[:, 0])
    targets = model.graph.find_indices(model.relation.target, pairs[:, 1])
    return (model.view.source_degrees[sources] == 1) | (model.view.target_degrees[targets] == 1)


def test_every_format_has_an_archive():
    assert {int(name.partition("-")[0]) for name in ARCHIVES} == set(range(1, FORMAT + 1))


def test_every_signal_occurs_in_an_archive(tmp_path):
    plans = (links.load(extract_archive(name, tmp_path / name)).engine.extractor.plan for name in ARCHIVES)
    assert {operator.signal for plan in plans for operator in plan.operators.values()} == {
        *signals.get_preset_signals("full")
    }


@pytest.mark.parametrize("name", ARCHIVES)
def test_stored_model_reproduces_its_output_before_and_after_saving(name, tmp_path):
    model = links.load(extract_archive(name, tmp_path))
    assert_matches_stored_output(model, tmp_path)
    model.save(tmp_path / "again")
    assert_matches_stored_output(tmp_path / "again", tmp_path)


class Gap(Signal):
    """The example signal of docs/architecture.md."""

    def prepare(self) -> list[Feature]:
        return [Feature("degree gap", "degrees")]

    def compute(self, pairs: Pairs) -> list[np.ndarray]:
        return [self.view.source_degrees[pairs.pair_sources] - self.view.target_degrees[pairs.targets]]


def test_new_signal_or_constant_does_not_change_stored_models(academic, tmp_path, monkeypatch):
    before = links.predict(academic.directory / "model", academic.pairs)
    with monkeypatch.context() as patch:
        patch.setitem(signals.STANDARD, "gap", Gap)
        patch.setattr(paths, "_SCORE_CHAIN_COUNT", 2)
        patch.setattr(als, "_DEFAULT_FACTORS", 8)
        assert links.predict(academic.directory / "model", academic.pairs).equals(before)
        assert_matches_stored_output(extract_archive("1-timed", tmp_path), tmp_path)
        model = links.fit(academic.simulation.tables["reads"][:4_000], tmp_path / "new", settings={"rounds": 1})
        assert "gap/degree gap" in model.engine.classifier.features
        assert model.recommend(3, sources=["new"], history=[("new", model.graph.ids["paper"][0])]).height == 3
    with pytest.raises(InputError, match="signal 'gap'"):
        links.load(tmp_path / "new")


@pytest.mark.parametrize("name", ["1-timed", "1-full", "1-weighted"])
def test_format_1_takes_histories_and_has_similar_targets(name, tmp_path):
    model = links.load(extract_archive(name, tmp_path))
    history = pl.DataFrame({"author": "new", "paper": ["P1", "P2"]})
    for lists in (
        model.recommend(5, sources=["new"], history=history, explain=True),
        model.fold_in(history).recommend(5, sources=["new"]),
    ):
        assert lists["basis"].to_list() == ["personal"] * 5
        assert not {"P1", "P2"} & set(lists["paper"])
    assert model.similar(3, targets=["P1"])["score"].min() > 0


def test_format_1_asks_for_a_refit_when_data_is_not_stored(tmp_path):
    model = links.load(extract_archive("1-text", tmp_path))
    with pytest.raises(InputError, match="Fit it again"):
        model.update(pl.DataFrame({"author": ["A1"], "paper": ["P2"]}), add=True)
    with pytest.raises(InputError, match="Fit again"):
        model.recommend(where={"year": 2000})
