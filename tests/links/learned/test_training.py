from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from lacunary.graph import read_graph
from lacunary.graph.simulate import simulate
from lacunary.graph.union import build_adjacency, get_type_slices, normalize_adjacency
from lacunary.links.learned import BPR
from lacunary.links.learned.propagation import GraphEncoder, Parameter, ProjectedContent
from lacunary.links.learned.ranking import EdgeSampler
from lacunary.links.learned.training import BPRTrainer


@pytest.fixture(scope="module")
def graph():
    return simulate(80, 300, 1_500, width=5).graph()


def sample_full_batch(relation, peers=None, **options):
    edges = EdgeSampler.from_relation(
        relation, sparse.csr_array((relation.matrix.shape[0],) * 2) if peers is None else peers
    )
    return edges.sample_batch(np.ones(edges.edge_count, bool), np.random.default_rng(0), **options)


def unpack_batch(batch):
    sources = np.repeat(np.arange(len(batch.positives)), np.diff(batch.starts))
    return (sources, batch.candidates, np.arange(len(sources)) < (batch.starts[:-1] + batch.positives)[sources])


@pytest.mark.parametrize(("name", "layers"), [("reads", 0), ("reads", 1), ("reads", 3), ("cites", 2)])
def test_gradient_matches_autograd(graph, name, layers):
    torch = pytest.importorskip("torch")
    rng, rows, relation = np.random.default_rng(0), get_type_slices(graph), graph.get_relation(name)
    sources, targets = rows[relation.source], rows[relation.target]
    matrix, batch = normalize_adjacency(build_adjacency(graph)), sample_full_batch(relation, ratio=1.5)
    content = ProjectedContent(rows["paper"], graph.features["paper"].values, Parameter(5, 11, 0))
    encoder = GraphEncoder(Parameter(matrix.shape[0], 11, 0), [content], layers, carry=0.5)
    for parameter in encoder.parameters:
        parameter.values[:] = rng.normal(0, 0.3, parameter.values.shape)
    vectors = encoder.forward(matrix)
    gradient = np.zeros_like(vectors)
    loss = batch.add_gradients(vectors[sources], vectors[targets], 3.0, gradient[sources], gradient[targets])
    gradients = encoder.backward(matrix, gradient)

    free, projection = (torch.tensor(parameter.values, requires_grad=True) for parameter in encoder.parameters)
    start, dense = free.clone(), torch.tensor(matrix.toarray())
    start[content.rows] += torch.tensor(content.vectors) @ projection
    final = sum(0.5 ** (layers - k) * dense.matrix_power(k) @ start for k in range(layers + 1))
    expected = 0
    for source, (first, stop) in enumerate(pairwise(batch.starts)):
        scores = final[targets][batch.candidates[first:stop]] @ final[sources][source]
        true, false = (scores[: batch.positives[source]], scores[batch.positives[source] :])
        expected += torch.log1p(3 * torch.exp(false - true[:, None]).mean(dim=1)).sum()
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    for actual, reference in zip(gradients, (free, projection), strict=True):
        assert actual == pytest.approx(reference.grad.numpy(), rel=1e-3, abs=1e-3)


def test_adam_matches_pytorch():
    torch = pytest.importorskip("torch")
    parameter, reference = Parameter(6, 5, 0.1), torch.zeros(6, 5)
    optimiser = torch.optim.Adam([reference], 0.05, betas=(0.8, 0.99), weight_decay=0.1)
    for gradient in np.random.default_rng(0).normal(size=(8, 6, 5)).astype(np.float32):
        parameter.apply_gradient(gradient, 0.05)
        reference.grad = torch.tensor(gradient)
        optimiser.step()
    assert parameter.values == pytest.approx(reference.numpy(), abs=1e-5)


@pytest.mark.parametrize("name", ["reads", "cites", "coauthors"])
def test_a_negative_is_never_an_edge_or_the_source_itself(graph, name):
    relation = graph.get_relation(name)
    sources, targets, positive = unpack_batch(sample_full_batch(relation, ratio=5, popular=0.4, nearby=0.4))
    assert (relation.contains(sources, targets) == positive).all()
    assert positive.sum() == relation.matrix.nnz
    assert not (relation.is_within_type and (sources == targets).any())


def test_negative_samplers_follow_their_distributions(graph):
    reads, peers = graph.get_relation("reads"), graph.get_relation("coauthors").matrix
    degree, by_peers = reads.matrix.sum(axis=0), (peers @ reads.matrix).toarray() > 0

    def summarize_negatives(**mix):
        sources, targets, positive = unpack_batch(sample_full_batch(reads, peers, ratio=3, **mix))
        return degree[targets[~positive]].mean(), by_peers[sources[~positive], targets[~positive]].mean()

    uniform, popular, nearby = summarize_negatives(), summarize_negatives(popular=1), summarize_negatives(nearby=1)
    assert popular[0] > 1.5 * uniform[0]
    assert nearby[1] > 0.9
    assert uniform[1] < 0.4


def test_training_stops_early_when_there_is_nothing_to_learn(monkeypatch):
    rate_factors, step = [], BPRTrainer.run_step
    monkeypatch.setattr(
        BPRTrainer, "run_step", lambda self, *arguments: (rate_factors.append(arguments[2:]), step(self, *arguments))
    )
    noise = read_graph(pl.DataFrame(np.random.default_rng(0).integers(300, size=(4_000, 2))))
    BPR(dimensions=8, steps=3_000).fit(noise)
    assert len(rate_factors) < 200
    assert rate_factors[-1] < rate_factors[-2] < (1,)
