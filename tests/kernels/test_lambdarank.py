import lightgbm
import numpy as np
import pytest

from lacunary.kernels.lambdarank import compute_lambdas


@pytest.mark.parametrize("grades", [[0, 1], [0, 0.1, 1.1]])
def test_custom_objective_matches_lightgbm_builtin(grades):
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 60, 200)
    columns = rng.normal(size=(sizes.sum(), 4))
    labels = np.digitize(columns[:, 0] + rng.normal(size=len(columns)), [-2, 1.5][1 - len(grades) :])
    settings = {"num_leaves": 4, "verbose": -1, "num_threads": 1}
    gains, bounds = np.float32(grades)[labels], np.append(0, np.cumsum(sizes))

    def grown(**objective):
        return lightgbm.train(settings | objective, lightgbm.Dataset(columns, labels, group=sizes), 3).predict(columns)

    ours = grown(
        objective=lambda scores, _: compute_lambdas(scores.astype(np.float32), gains, np.ones_like(gains), bounds, 20)
    )
    theirs = grown(objective="lambdarank", lambdarank_truncation_level=20, label_gain=grades)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert np.corrcoef(ours, columns[:, 0])[0, 1] > 0.7


def test_large_score_differences_give_finite_gradients():
    actual = compute_lambdas(
        np.float32([500, -500, -600]), np.float32([0, 1, 0]), np.ones(3, np.float32), np.array([0, 3]), 20
    )
    assert np.isfinite(actual).all()
    assert actual[0][1] < 0 < actual[0][0]


def compute_reference_lambdas(scores, gains, weights, cutoff):
    """LambdaRank for one list, in which a row of weight w takes w ranks and is at the first of them."""

    def compute_ranks(values):
        order = np.argsort(-values, kind="stable")
        return (np.cumsum(weights[order]) - weights[order])[np.argsort(order)]

    ranks, ideal_ranks = compute_ranks(scores), compute_ranks(gains)
    discounts = 1 / np.log2(ranks + 2)
    ideal = (gains / np.log2(ideal_ranks + 2))[ideal_ranks < cutoff].sum()
    gradients, hessians, total = np.zeros(len(scores)), np.zeros(len(scores)), 0
    for high, low in np.argwhere((gains[:, None] > gains) & (np.minimum.outer(ranks, ranks) < cutoff)):
        gap = scores[high] - scores[low]
        ndcg_change = (gains[high] - gains[low]) * abs(discounts[high] - discounts[low]) / ideal
        probability = 1 / (1 + np.exp(gap))
        pair_lambda = weights[high] * weights[low] * probability * ndcg_change / (0.01 + abs(gap))
        gradients[[high, low]] += -pair_lambda, pair_lambda
        hessians[[high, low]] += pair_lambda * (1 - probability)
        total += 2 * pair_lambda
    return np.array([gradients, hessians]) * np.log2(1 + total) / total


@pytest.mark.parametrize("seed", range(5))
def test_weighted_lambdas_match_reference(seed):
    rng = np.random.default_rng(seed)
    scores, gains = rng.standard_normal(30, np.float32), np.float32(rng.permutation(np.arange(30) < 4))
    weights = np.float32(np.where(gains > 0, 1, rng.integers(1, 6, 30)))
    actual = compute_lambdas(scores, gains, weights, np.array([0, 30]), 60)
    np.testing.assert_allclose(actual, compute_reference_lambdas(scores, gains, weights, 60), rtol=1e-4, atol=1e-7)
