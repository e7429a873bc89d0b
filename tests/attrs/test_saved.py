import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from lacunary import InputError, attrs
from lacunary.attrs.neural.settings import PRESETS
from lacunary.attrs.simulate import add_missing_values, simulate_paper_graph
from lacunary.graph import Graph, MatrixFeatures

OLD = 240
FORMAT_1 = Path(__file__).with_name("format_1")


@pytest.fixture(autouse=True)
def short(monkeypatch):
    for name, settings in PRESETS.items():
        monkeypatch.setitem(PRESETS, name, settings.model_copy(update={"epochs": 20, "final_epochs": 2}))


@pytest.fixture(scope="module")
def growing():
    """The whole graph with no missing values, the labels, the graph before its last papers came, and after."""
    graph, labels = simulate_paper_graph(300)
    after = replace(graph, features={"paper": add_missing_values(graph.features["paper"], rows=0.1)})
    sizes = {"paper": OLD, "author": graph.count_nodes("author")}
    relations = {
        name: replace(each, matrix=each.matrix[: sizes[each.source], : sizes[each.target]])
        for name, each in graph.relations.items()
    }
    features = {"paper": after.features["paper"].take(np.arange(OLD))}
    return graph, labels, Graph(graph.ids | {"paper": graph.ids["paper"][:OLD]}, relations, features), after


@pytest.mark.parametrize("method", ["auto", "kriging", "hgnn-ac-edges"])
def test_a_saved_completion_reproduces_its_output_and_fills_new_nodes(growing, tmp_path, method):
    graph, _, before, after = growing
    first = attrs.complete(before, method=method, save=tmp_path / "model")
    again = attrs.complete(before, model=tmp_path / "model")
    assert (again.graph.compute_hashes(), again.summary) == (first.graph.compute_hashes(), first.summary)
    assert_frame_equal(again.interval("paper")[0], first.interval("paper")[0])
    emptied = after.features["paper"].take(
        np.where(np.arange(graph.count_nodes("paper")) < OLD, np.arange(graph.count_nodes("paper")), -1)
    )
    years = attrs.complete(replace(after, features={"paper": emptied}), model=tmp_path / "model").table("paper")["year"]
    truth = graph.features["paper"].frame["year"]
    assert (years - truth)[OLD:].pow(2).mean() < 0.85 * truth.var()


def test_saved_completion_model_supports_matrix_features(growing, tmp_path):
    values = np.random.default_rng(0).normal(size=(OLD, 4)) * (np.arange(OLD) % 3 > 0)[:, None]
    graph = replace(growing[2], features={"paper": MatrixFeatures.from_values(values)})
    first = attrs.complete(graph, tmp_path / "out", save=tmp_path / "model")
    assert attrs.complete(graph, model=tmp_path / "model").graph.compute_hashes() == first.graph.compute_hashes()
    width = np.load(tmp_path / "out" / "paper_high.npy") - np.load(tmp_path / "out" / "paper_low.npy")
    assert width[::3].mean() == pytest.approx(2 * 1.645, rel=0.15) and not width[1::3].any()


@pytest.mark.parametrize("method", ["auto", "hgnn-ac"])
def test_a_saved_classifier_reproduces_its_output_and_labels_new_nodes(growing, tmp_path, method):
    _, labels, before, after = growing
    first = attrs.classify(before, "paper", labels[:150], method=method, save=tmp_path / "model")
    assert_frame_equal(attrs.classify(before, model=tmp_path / "model"), first, abs_tol=1e-4)
    assert (attrs.classify(after, model=tmp_path / "model")["label"] == labels["label"])[OLD:].mean() > 0.7
    with pytest.raises(InputError, match="needs the attributes of 'paper'"):
        attrs.classify(replace(after, features={}), model=tmp_path / "model")
    with pytest.raises(InputError, match="is a model of attrs classify"):
        attrs.complete(after, model=tmp_path / "model")


def test_saved_model_accepts_extra_columns_and_unseen_values(tmp_path):
    sizes = np.arange(50.0)
    attrs.complete(pl.DataFrame({"size": sizes, "price": 2 * sizes, "zip": "a1"}), save=tmp_path / "model")
    later = pl.DataFrame({"note": ["x", None], "zip": [7, 8], "price": [None, 30.0], "size": [10.0, None]})
    filled = attrs.complete(later, model=tmp_path / "model").table()
    assert filled.rows() == [("x", 7, pytest.approx(20, abs=2), 10), (None, 8, 30, pytest.approx(15, abs=1))]
    with pytest.raises(InputError, match="needs a column 'size'"):
        attrs.complete(later.drop("size"), model=tmp_path / "model")
    with pytest.raises(InputError, match="settings cannot be changed"):
        attrs.complete(later, model=tmp_path / "model", method="mean")
    assert json.loads((tmp_path / "model" / "model.json").read_text())["format"] == 2


@pytest.mark.parametrize("method", ["auto", "hgnn-ac"])
def test_models_of_format_1_reproduce_their_outputs(method):
    classes = attrs.classify(FORMAT_1 / "graph", model=FORMAT_1 / f"classify-{method}")
    assert_frame_equal(classes, pl.read_csv(FORMAT_1 / f"classify-{method}.csv"), abs_tol=1e-4)
    filled = attrs.complete(FORMAT_1 / "graph", model=FORMAT_1 / f"complete-{method}").table("paper")
    assert_frame_equal(filled, pl.read_csv(FORMAT_1 / f"complete-{method}.csv"), abs_tol=0.011)
