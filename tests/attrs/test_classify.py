from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression

from lacunary import InputError, attrs
from lacunary.attrs.data.labels import read_labels
from lacunary.graph import Attributes, Edges, build_graph


def compute_accuracy(result, labels):
    return (result["label"] == labels["label"])[200:].mean()


def test_every_node_gets_a_label_and_probabilities(whole, incomplete_graph):
    result = attrs.classify(incomplete_graph, "paper", whole[1][:200])
    assert result.columns == ["paper", "label", "p_climate", "p_geology", "p_oceans", "p_space"]
    assert result["paper"].equals(incomplete_graph.ids["paper"])
    np.testing.assert_allclose(result[:, 2:].sum_horizontal(), 1)
    assert compute_accuracy(result, whole[1]) > 0.85
    assert_frame_equal(result, attrs.classify(incomplete_graph, "paper", whole[1][:200].reverse()), check_exact=True)


def test_classify_works_without_attributes(whole):
    assert compute_accuracy(attrs.classify(replace(whole[0], features={}), "paper", whole[1][:200]), whole[1]) > 0.8


def test_a_type_with_no_attributes_is_classified(whole, incomplete_graph):
    votes = incomplete_graph.get_relation().matrix @ whole[1]["label"].to_dummies().to_numpy()
    labels = pl.DataFrame({"author": incomplete_graph.ids["author"], "label": votes.argmax(axis=1).astype(str)})
    assert (attrs.classify(incomplete_graph, "author", labels[:80])["label"] == labels["label"])[80:].mean() > 0.75


def test_a_nodes_own_label_is_not_among_its_features(whole, incomplete_graph):
    noise = whole[1].with_columns(pl.col("label").shuffle(0))
    assert (attrs.classify(incomplete_graph, "paper", noise)["label"] == noise["label"]).mean() < 0.5


def test_classify_supports_multilabel_data(whole, incomplete_graph):
    labels = whole[1].with_columns(pl.col("label").replace({"oceans": "oceans|wet", "climate": "climate|wet"}))
    assert compute_accuracy(attrs.classify(incomplete_graph, "paper", labels[:200]), labels) > 0.75


def test_classify_works_with_two_labelled_nodes(whole, incomplete_graph):
    labels = pl.DataFrame({"paper": ["P0", "P1"], "label": ["a", "b"]})
    assert set(attrs.classify(incomplete_graph, "paper", labels)["label"]) <= {"a", "b"}


def test_embeddings_separate_the_classes(whole, incomplete_graph):
    vectors, labels = attrs.embed(incomplete_graph, "paper", dimensions=16), whole[1]["label"]
    assert vectors.shape == (incomplete_graph.count_nodes("paper"), 17)
    assert LogisticRegression().fit(vectors[:200, 1:], labels[:200]).score(vectors[200:, 1:], labels[200:]) > 0.8


@pytest.mark.parametrize(
    "text",
    [
        "P1,1\nP2,2\nP3,1\n",
        "\ufeffPaper;LABEL\r\n P1 ;1\r\n\r\nP2;2\r\nP3;1\r\n",
        "label\tpaper\n1\tP1\n2\tP2\n1\tP3\n",
        ",paper,label\n0,P1,1.0\n1,P2,2.0\n2,P3,1.0\n3,P4,\n",
        ";paper;label\n0;P1;1,0\n1;P2;2,0\n2;P3;1,0\n3;P4;\n",
        "index,node,label\n0,P1,1\n1,P2,2\n2,P3,1\n",
        "paper,topic\nP3,1\nP1,1\nP2,2\nP1,1\n",
    ],
)
def test_labels_accept_common_file_formats(incomplete_graph, tmp_path, text):
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8", newline="")
    labels = read_labels(tmp_path / "labels.csv", incomplete_graph, "paper")
    assert incomplete_graph.ids["paper"][labels.nodes].to_list() == ["P1", "P2", "P3"]
    assert (labels.classes, labels.truth.argmax(axis=1).tolist(), labels.is_multilabel) == (
        ["1", "2"],
        [0, 1, 0],
        False,
    )


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"paper": ["A1", "A2"], "label": ["a", "b"]}, "is not among the graph's paper ids"),
        ({"paper": ["P1", "P2"], "label": ["a", "a"]}, "two different labels"),
        ({"paper": ["P1", "P2"], "x": ["a", "b"], "y": ["a", "b"]}, "no column 'label'"),
        ({"split": ["train", "train"], "label": ["a", "b"]}, "no id column"),
        ({"paper": ["P1", "P2"], "label": [None, ""]}, "every cell of column 'label' is empty"),
        ({"paper": [f"P{index}" for index in range(9)], "label": np.arange(9) / 7}, "9 different numbers"),
        ({"paper": [f"P{index}" for index in range(30)], "label": range(30)}, "30 different numbers"),
        ({"paper": [], "label": []}, "has no rows"),
    ],
)
def test_invalid_labels_raise_descriptive_error(incomplete_graph, columns, message):
    with pytest.raises(InputError, match=message):
        read_labels(pl.DataFrame(columns), incomplete_graph, "paper")


def test_split_names_match_fusion(incomplete_graph):
    table = pl.DataFrame({"paper": ["P1", "P2", "P3"], "label": list("aba"), "split": ["Testing ", "dev", None]})
    assert read_labels(table, incomplete_graph, "paper").splits.tolist() == ["test", "valid", ""]


def test_accents_are_unified_and_other_lookalikes_are_reported(incomplete_graph, capsys):
    table = pl.DataFrame({"paper": ["P1", "P2", "P3"], "label": ["caf\u00e9", "cafe\u0301", "CAF\u00c9"]})
    assert len(read_labels(table, incomplete_graph, "paper").classes) == 2
    assert "use one spelling" in capsys.readouterr().err


@pytest.mark.parametrize("classes", [np.arange(10) / 2, np.arange(40)])
def test_ratings_and_numbered_topics_are_classes(incomplete_graph, classes):
    table = pl.DataFrame({"paper": incomplete_graph.ids["paper"][:200], "label": np.resize(classes, 200)})
    assert len(read_labels(table, incomplete_graph, "paper").classes) == len(classes)


def test_a_label_na_is_a_class_and_is_reported(incomplete_graph, capsys):
    table = pl.DataFrame({"paper": ["P1", "P2"], "label": ["EU", "NA"]})
    assert read_labels(table, incomplete_graph, "paper").classes == ["EU", "NA"]
    assert "treated 'NA' as a value" in capsys.readouterr().err


def test_classifier_uses_edge_direction():
    """Each node points to the next class, so its neighbours both ways are an even mix of the other two."""
    rng, nodes = np.random.default_rng(0), np.arange(600)
    starts = np.repeat(nodes, 5)
    edges = pl.DataFrame({"from": starts, "to": 3 * rng.integers(200, size=len(starts)) + (starts + 1) % 3})
    relations = {"points": Edges(file=edges, source="node", target="node")}
    labels = pl.DataFrame({"node": nodes, "label": np.array(list("abc"))[nodes % 3]})
    assert compute_accuracy(attrs.classify(build_graph(relations), "node", labels[:200]), labels) > 0.95
    done = attrs.complete(build_graph(relations, {"node": Attributes(file=labels[:200])}))
    assert compute_accuracy(done.table("node"), labels) > 0.95


def test_never_predicted_class_is_reported(whole, incomplete_graph, capsys):
    labels = whole[1][:200].with_columns(label=np.where(np.arange(200) % 40, "usual", "rare"))
    attrs.classify(incomplete_graph, "paper", labels.to_pandas().set_index("paper")["label"])
    notes = capsys.readouterr().err
    assert "the majority baseline gets 97.5%" in notes
    assert "No node is predicted as 'rare'" in notes
