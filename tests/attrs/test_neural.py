from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from scipy import sparse

from lacunary import attrs
from lacunary.attrs.data.labels import read_labels
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.neural import fit
from lacunary.attrs.neural.attention import EdgeIndex
from lacunary.attrs.neural.completer import Completer
from lacunary.attrs.neural.inputs import TOPOLOGY_WIDTH
from lacunary.attrs.neural.pairs import HardNegativeSampler
from lacunary.attrs.neural.settings import PRESETS
from lacunary.attrs.neural.training import compute_loss_weights
from lacunary.graph import Attributes, Edges, Graph, MatrixFeatures, build_graph

METHODS = pytest.mark.parametrize("method", list(PRESETS))


@pytest.fixture(autouse=True)
def short(monkeypatch):
    for name, settings in PRESETS.items():
        monkeypatch.setitem(PRESETS, name, settings.model_copy(update={"epochs": 25, "final_epochs": 2}))


def test_sparse_attention_matches_dense():
    matrix = sparse.random_array((30, 20), density=0.1, format="csr", rng=0)
    links, scores, vectors = EdgeIndex.from_matrix(matrix), torch.randn(matrix.nnz, 1), torch.randn(20, 4)
    dense = torch.full(matrix.shape, -torch.inf).index_put((links.rows, links.columns), scores[:, 0])
    torch.testing.assert_close(
        links.aggregate(links.normalize_scores(scores)[:, 0], vectors), dense.softmax(1).nan_to_num() @ vectors
    )


@METHODS
def test_completion_beats_the_mean_and_keeps_known_values(whole, incomplete_graph, method):
    result, truth = attrs.complete(incomplete_graph, method=method), whole[0].features["paper"].frame["year"].to_numpy()
    is_missing, errors = result.filled["paper"][:, 0], result.table("paper")["year"].to_numpy() - truth
    assert not errors[~is_missing].any()
    assert np.square(errors[is_missing]).mean() < 0.7 * truth.var()
    assert result.table("author")["year"].std() > 0.3 * truth.std()


@METHODS
def test_classification(whole, incomplete_graph, method):
    result = attrs.classify(incomplete_graph, "paper", whole[1][:200], method=method)
    assert (result["label"] == whole[1]["label"])[200:].mean() > 0.8


@METHODS
def test_unsupervised_embeddings_cluster_by_class(whole, incomplete_graph, method):
    vectors, labels = (
        attrs.embed(incomplete_graph, "paper", method=method, dimensions=20)[:, 1:].to_numpy(),
        whole[1]["label"],
    )
    nearest = np.square(vectors[200:, None] - vectors[:200]).sum(axis=2).argmin(axis=1)
    assert (labels[nearest] == labels[200:]).mean() > 0.6


@METHODS
def test_the_same_seed_gives_the_same_model_even_with_no_attributes(whole, method):
    graph = replace(whole[0], features={})
    labels = read_labels(whole[1], graph, "paper")
    first, second = (fit(graph, method, "paper", labels, epochs=4).embed("paper") for _ in range(2))
    assert first.std() > 0
    assert (first == second).all()


def test_the_edge_loss_reaches_the_completer_through_the_encoder(incomplete_graph):
    common = {"reconstruction_weight": 0, "weight_decay": 0, "epochs": 2}
    still, moved = (fit(incomplete_graph, "hgnn-ac-edges", edge_weight=weight, **common).model for weight in (0, 1))
    for before, after in zip(
        still.completers["paper"].parameters(), moved.completers["paper"].parameters(), strict=True
    ):
        assert not torch.equal(before, after)


def test_mlp_completer_adam_step_is_small_on_wide_rows():
    torch.manual_seed(0)
    settings, size, width = PRESETS["hgnn-ac-edges"], 100, 512
    completer, values = Completer(width, 1, settings), torch.randn(size, width) + 2 * torch.randn(width)
    links = EdgeIndex.from_matrix(sparse.random_array((size, size), density=0.05, format="csr", rng=0))
    inputs = links, torch.randn(size, TOPOLOGY_WIDTH), values, torch.ones(size, 1, dtype=torch.bool), torch.arange(size)
    before = completer(*inputs)
    (before - values).square().mean().backward()
    torch.optim.Adam(completer.parameters(), settings.learning_rate).step()
    assert (completer(*inputs) - before).norm() < 0.2 * values.norm()


def test_class_determined_by_own_attributes_is_learned(whole):
    graph = whole[0]
    rows = np.random.default_rng(0).normal(size=(graph.count_nodes("paper"), 3)).astype(np.float32)
    graph = replace(graph, features={"paper": MatrixFeatures(rows, np.ones(len(rows), bool))})
    labels = whole[1].with_columns(label=rows.argmax(axis=1).astype(str))
    assert (attrs.classify(graph, "paper", labels[:400], method="hgnn-ac")["label"] == labels["label"])[
        400:
    ].mean() > 0.7


def test_a_type_with_no_attributes_learns_from_a_type_two_steps_away():
    """Each author writes alone, for the venues of one area, and the papers' attributes say nothing."""
    rng, papers = np.random.default_rng(0), np.arange(400)
    relations = {
        "writes": Edges(file=pl.DataFrame({"author": papers % 200, "paper": papers})),
        "in": Edges(file=pl.DataFrame({"paper": papers, "venue": papers % 4 + 4 * rng.integers(2, size=400)})),
    }
    graph = build_graph(relations, {"paper": Attributes(file=rng.normal(size=(400, 4)))})
    labels = pl.DataFrame({"author": graph.ids["author"], "label": np.array(list("abcd"))[papers[:200] % 4]})
    inputs = read_labels(labels[:80], graph, "author")
    answers = fit(graph, "hgnn-ac", "author", inputs, epochs=40).predict_logits("author").argmax(axis=1)
    assert (answers == papers[:200] % 4)[80:].mean() > 0.9


def test_loss_schedule_shifts_from_edges_to_labels():
    settings = PRESETS["hgnn-ac-edges"]
    first, last = (compute_loss_weights(settings, epoch, labelled=True) for epoch in (0, settings.epochs - 1))
    assert (first["nodes"], first["edges"], last["nodes"]) == (0, 1, 1)
    assert last["edges"] < 0.15


def test_negatives_are_nearby_non_edges_of_matching_type(incomplete_graph):
    network = GraphOperators(incomplete_graph)
    pairs, linked = HardNegativeSampler(network).draw(np.random.default_rng(0)), network.adjacency.toarray() > 0
    is_paper, two_hops = (
        pairs >= network.type_slices["paper"].start,
        (network.adjacency @ network.adjacency).toarray() > 0,
    )
    assert linked[pairs[:, 0], pairs[:, 1]].all()
    assert not linked[pairs[:, :1], pairs[:, 2:]].any()
    assert two_hops[pairs[:, :1], pairs[:, 2:]].mean() > 0.8
    assert (is_paper[:, 1:2] == is_paper[:, 2:]).all()


def test_new_nodes_are_completed_with_no_training(whole):
    graph, old = whole[0], 700
    sizes = {"paper": old, "author": graph.count_nodes("author")}
    relations = {
        name: replace(each, matrix=each.matrix[: sizes[each.source], : sizes[each.target]])
        for name, each in graph.relations.items()
    }
    table, positions = graph.features["paper"], np.arange(graph.count_nodes("paper"))
    before = Graph(graph.ids | {"paper": graph.ids["paper"][:old]}, relations, {"paper": table.take(positions[:old])})
    grown = replace(graph, features={"paper": table.take(np.where(positions < old, positions, -1))})
    errors = fit(before, "hgnn-ac-edges").complete(grown, "paper").frame["year"] - table.frame["year"]
    assert errors[old:].pow(2).mean() < 0.7 * table.frame["year"].var()
