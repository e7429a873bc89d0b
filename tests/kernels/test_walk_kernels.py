import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

from lacunary.kernels.skipgram import apply_adagrad, compute_tile_gradients
from lacunary.kernels.walks import sample_biased_walks


@pytest.mark.parametrize(("p", "q", "weighted"), [(1, 1, True), (0.25, 4, False), (4, 0.25, True), (2, 2, False)])
def test_second_order_steps_have_node2vecs_distribution(p, q, weighted):
    rng = np.random.default_rng(0)
    dense = np.triu((rng.random((7, 7)) < 0.6) * (rng.uniform(1, 4, (7, 7)) if weighted else 1.0), 1)
    dense += dense.T
    matrix = sparse.csr_array(dense)
    totals = np.append(0, np.cumsum(matrix.data)) if weighted else np.zeros(0)
    starts = np.tile(np.arange(7), 300)
    walks = sample_biased_walks(matrix.indptr, matrix.indices, totals, starts, 200, float(p), float(q), 1)

    seen = np.zeros((7, 7, 7))
    np.add.at(seen, (walks[:, :-2], walks[:, 1:-1], walks[:, 2:]), 1)
    for previous, node in zip(*dense.nonzero(), strict=True):
        bias = np.where(dense[previous] > 0, 1, 1 / q)
        bias[previous] = 1 / p
        expected, visits = dense[node] * bias, seen[previous, node].sum()
        assert seen[previous, node] / visits == pytest.approx(expected / expected.sum(), abs=2.5 / visits**0.5)


def test_tile_gradients_match_a_plain_loop():
    rng = np.random.default_rng(0)
    inputs, outputs = rng.normal(size=(2, 30, 9)).astype(np.float32)
    window, size, shared, negatives = 2, 5, 3, 2.0
    contexts = rng.integers(30, size=(4, size + 2 * window + shared), dtype=np.int32)
    contexts[0, :window] = contexts[1, 5 : size + 2 * window] = -1
    centres = np.ascontiguousarray(contexts[:, window : window + size])
    left, right = (np.empty((*centres.shape, 9), np.float32), np.empty((*contexts.shape, 9), np.float32))
    compute_tile_gradients(inputs, outputs, centres, contexts, window, negatives, left, right)

    expected_left, expected_right = np.zeros_like(left), np.zeros_like(right)
    for tile, i in zip(*(centres >= 0).nonzero(), strict=True):
        near = [j for j in range(i, i + 2 * window + 1) if j != i + window and contexts[tile, j] >= 0]
        terms = [(j, 1, (window + 1 - abs(j - i - window)) / window) for j in near]
        weight = negatives * sum(term[2] for term in terms) / shared
        for j, label, fraction in terms + [(j, 0, weight) for j in range(-shared, 0)]:
            u, v = inputs[centres[tile, i]], outputs[contexts[tile, j]]
            expected_left[tile, i] += fraction * (expit(u @ v) - label) * v
            expected_right[tile, j] += fraction * (expit(u @ v) - label) * u
    assert left == pytest.approx(expected_left, abs=0.01)
    assert right == pytest.approx(expected_right, abs=0.01)


@pytest.mark.parametrize("lanes", [1, 3])
def test_adagrad_matches_a_plain_loop(lanes):
    rng = np.random.default_rng(0)
    nodes, gradients = (rng.integers(-1, 60, 400, np.int32), rng.normal(size=(400, 6)).astype(np.float32))
    table, expected, sums = (np.zeros((60, 6), np.float32), np.zeros((60, 6)), np.ones(60))
    apply_adagrad(table, np.ones(60, np.float32), nodes, gradients, 0.5, lanes)
    for node, gradient in zip(nodes[nodes >= 0], gradients[nodes >= 0], strict=True):
        sums[node] += gradient @ gradient
        expected[node] -= 0.5 * gradient / np.sqrt(sums[node])
    assert table == pytest.approx(expected, abs=1e-5)
