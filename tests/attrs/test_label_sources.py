from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from lacunary import InputError, attrs
from lacunary.attrs.classification.leakage import split_labels_from_inputs
from lacunary.attrs.data.labels import read_labels
from lacunary.graph import TableFeatures


def with_column(graph, cells):
    attributes = graph.features["paper"]
    kinds = attributes.kinds | {cells.name: "number" if cells.dtype.is_numeric() else "category"}
    return replace(
        graph, features={"paper": TableFeatures(attributes.frame.with_columns(cells), kinds, attributes.id_column)}
    )


def take_first(cells, count=200):
    return cells[:count].extend_constant(None, len(cells) - count)


def test_label_column_is_excluded_from_inputs_and_explanations_work(whole, incomplete_graph, tmp_path):
    truth = whole[1]["label"]
    graph = with_column(incomplete_graph, take_first(truth).rename("field"))
    result = attrs.classify(graph, "paper", column="Field", save=tmp_path / "model")
    assert (result["label"] == truth)[200:].mean() > 0.85
    model = attrs.Classifier.load(tmp_path / "model")
    inputs = model.importance(graph)["input"]
    assert inputs[0] == "paper.venue" and "relation reads" in inputs and "paper.field" not in inputs
    node, label = result.sort("p_oceans").row(-1)[:2]
    neighbours = model.neighbours(graph, node, k=3)
    assert neighbours["label"].to_list() == [label] * 3 and node not in neighbours["neighbour"]


@pytest.mark.parametrize(
    ("make", "left_out"),
    [
        (lambda truth: take_first(truth), True),
        (lambda truth: truth.rank("dense").cast(float), True),
        (lambda truth: take_first(truth.rank("dense") + pl.Series(np.random.default_rng(0).random(len(truth)))), True),
        (lambda truth: take_first((truth == "space").cast(float)), True),
        (lambda truth: truth + pl.Series(np.arange(len(truth)) % 3).cast(str), False),
        (lambda truth: take_first(truth.shuffle(0)), False),
    ],
    ids=["copy", "codes", "the number that was binned", "indicator", "finer and known everywhere", "unrelated"],
)
def test_column_that_leaks_labels_is_dropped(whole, incomplete_graph, make, left_out):
    graph = with_column(incomplete_graph, make(whole[1]["label"]).rename("more"))
    for keep, expected in (False, not left_out), (True, True):
        _, inputs = split_labels_from_inputs(
            graph, "paper", whole[1][:200], None, attrs.LabelSettings(keep_copies=keep)
        )
        assert inputs.features["paper"].frame.columns == ["year", "pages", "megabytes", "venue"] + ["more"] * expected


def test_continuous_labels_are_rejected(incomplete_graph):
    with pytest.raises(InputError, match="attrs complete"):
        attrs.classify(incomplete_graph, "paper", column="megabytes")


def test_minus_one_is_inferred_as_class_or_unlabelled(whole, incomplete_graph):
    fields = whole[1]["label"].rank("dense").cast(int).to_numpy() - 1
    unlabelled = np.random.default_rng(0).random(len(fields)) < 0.3

    def read_classes(values, **options):
        return read_labels(
            whole[1][: len(values)].with_columns(label=values), incomplete_graph, "paper", **options
        ).classes

    assert read_classes(np.where(unlabelled, -1, fields)) == ["0", "1", "2", "3"]
    assert read_classes(fields % 2 * 2 - 1) == ["-1", "1"]
    assert read_classes(fields % 3 - 1 + (fields == 3)) == ["-1", "0", "1"]
    assert read_classes(fields - 2) == ["-2", "-1", "0", "1"]
    marked = np.where(unlabelled, -1, fields % 2)
    with pytest.raises(InputError, match="-1 could mean unlabelled"):
        read_classes(marked)
    assert read_classes(marked, minus_one="unlabelled") == ["0", "1"]
    assert read_classes(marked, minus_one="class") == ["-1", "0", "1"]
