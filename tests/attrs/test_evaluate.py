import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score

from lacunary import InputError, attrs
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.evaluation import sweep as sweep_module
from lacunary.attrs.evaluation.missingness import (
    CELL_PATTERNS,
    ROW_PATTERNS,
    assign_coverage_buckets,
    sample_hidden_cells,
    sample_hidden_rows,
)
from lacunary.attrs.evaluation.sweep import MaskingSweep
from lacunary.graph import Edges, MatrixFeatures, build_graph
from lacunary.metrics.classification import compute_f1_scores
from lacunary.report import attrs as report


def test_f1_agrees_with_scikit_learn():
    truth, decided = np.random.default_rng(0).random((2, 50, 4)) < 0.4
    for kind in "macro", "micro":
        assert compute_f1_scores(truth, decided)[f"{kind}_f1"] == pytest.approx(f1_score(truth, decided, average=kind))


def test_biased_masking_selects_low_degree_nodes():
    degree, present = np.arange(1_000), np.arange(1_000) % 2 == 0
    even, biased = (sample_hidden_rows(degree, present, 0.3, pattern, 0) for pattern in ROW_PATTERNS)
    assert len(even) == len(biased) == 150
    assert present[biased].all()
    assert biased.mean() < 0.75 * even.mean()


def test_low_degree_masking_keeps_one_or_two_fields():
    known = np.random.default_rng(0).random((1_000, 6)) < 0.9
    hidden = sample_hidden_cells(np.arange(1_000), known, 0.3, CELL_PATTERNS[1], 0)
    rows = np.flatnonzero(hidden.any(axis=1))
    assert set((known & ~hidden)[rows].sum(axis=1)) == {1, 2}
    assert rows.mean() < 400 and not (hidden & ~known).any()


def test_neighbour_coverage_excludes_own_node():
    edges = pl.DataFrame({"film": ["a", "b", "c"], "actor": ["x", "x", "y"]})
    network = GraphOperators(build_graph({"stars": Edges(file=edges)}))
    assert assign_coverage_buckets(network, "film", "film", np.array([True, False, True])).tolist() == [0, 3, 0]


def test_masked_values_do_not_leak_to_methods(incomplete_graph):
    noise = MatrixFeatures.from_values(np.random.default_rng(0).normal(size=(incomplete_graph.count_nodes("paper"), 8)))
    sweep = MaskingSweep(
        replace(incomplete_graph, features={"paper": noise}), "paper", "paper", ["auto", "mean", "kriging"]
    )
    assert min(value for bucket, *_, value in sweep.run(0.5, ROW_PATTERNS[0], 0, None) if bucket == "all") > 0.99


def test_word_recall_uses_highest_variance_columns(whole):
    fields = whole[1]["label"].rank("dense").to_numpy()[:, None] - 1
    baseline = np.where(np.arange(600) // 10 == fields, 0.5, 0.001)
    words = MatrixFeatures.from_values((np.random.default_rng(0).random(baseline.shape) < baseline).astype(np.float32))
    sweep = MaskingSweep(replace(whole[0], features={"paper": words}), "paper", "paper", ["mean", "propagate"])
    scores = {
        key[1]: value for *key, value in sweep.run(0.5, ROW_PATTERNS[0], 0, None) if key[::2] == ["all", "recall"]
    }
    assert scores["propagate"] > 2 * scores["mean"]


def test_report_has_expected_sections_and_metrics(directory, lacunary, tmp_path, monkeypatch):
    monkeypatch.setattr(sweep_module, "MISSING_FRACTIONS", (0.5, 0.9))
    monkeypatch.setattr(sweep_module, "ROW_PATTERNS", ROW_PATTERNS[:1])
    inputs = ["--type", "paper", "--labels", directory / "labels.csv", "--test", directory / "test_labels.csv"]
    run = lacunary("attrs", "evaluate", directory, *inputs, "--seeds", 1, "--svm", "-o", tmp_path / "report")
    metrics = json.loads((tmp_path / "report" / "metrics.json").read_text())
    errors = pl.DataFrame(metrics["sweep"]).filter(method="auto", metric="relative_error", missing="at random")["value"]
    assert "(the rows of the test table), classify reaches Macro-F1" in run.out
    assert min(metrics["test"]["macro_f1"], metrics["svm"][0]["value"]) > 0.8
    assert [row["column"] for row in metrics["columns"] if row["beats_median"]] == [
        "year",
        "pages",
        "megabytes",
        "venue",
    ]
    assert metrics["test"]["auc"] > 0.9 and min(row["recall"] for row in metrics["classes"]) > 0.7
    assert errors[0] < errors[-1] < 0.85
    assert len(list((tmp_path / "report" / "figures").glob("*.svg"))) == 5


def test_with_no_attributes_only_classification_is_reported(whole, tmp_path):
    evaluation = attrs.evaluate(replace(whole[0], features={}), "paper", whole[1], seeds=1)
    assert (evaluation.sweep, evaluation.test_nodes) == (None, -(-whole[1].height // 5))
    assert "a random 20% of the labelled nodes" in report.build_verdict(evaluation)[0]
    page = report.write(evaluation, tmp_path / "report").read_text()
    assert "How well is each class predicted?" in page and "Left out" not in page and "Which method fills" not in page


def test_test_nodes_are_never_fitted_on(whole):
    with pytest.raises(InputError, match="Too few labels"):
        attrs.evaluate(whole[0], "paper", whole[1], test=whole[1])
