import numpy as np
import pytest
from sklearn import metrics as reference

from lacunary.metrics import classification, ranking
from lacunary.metrics.bootstrap import bootstrap, estimate_mean_interval


@pytest.mark.parametrize("seed", range(10))
def test_pair_metrics_agree_with_scikit_learn_under_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    labels, weights = rng.random(200) < 0.3, rng.integers(4, size=200).astype(float)
    scores = (labels + rng.normal(size=200)).round(1)
    curve, weighted = classification.SortedScores(labels, scores).compute_curve(weights), {"sample_weight": weights}
    assert curve.auc == pytest.approx(reference.roc_auc_score(labels, scores, **weighted))
    assert curve.average_precision == pytest.approx(reference.average_precision_score(labels, scores, **weighted))
    precision, recall, f1, _ = reference.precision_recall_fscore_support(
        labels, scores > 0, average="binary", **weighted
    )
    expected = {"f1": f1, "precision": precision, "recall": recall}
    assert classification.compute_decision_metrics(labels, scores > 0, weights) == pytest.approx(expected)
    assert classification.compute_best_f1(labels, scores) == pytest.approx(
        max(reference.f1_score(labels, scores >= s) for s in set(scores))
    )


def test_calibration_error_matches_known_values():
    labels, stated = np.array([0, 1, 1, 1]), np.array([0.25, 0.25, 0.95, 0.95])
    assert classification.compute_calibration_error(labels, stated) == pytest.approx((0.25 + 0.05) / 2)


def test_list_metrics_match_known_values():
    # Source 0 wants three targets and has hits at 1 and 3; source 1 has its one hit past the cutoff.
    inputs = np.array([0, 0, 1]), np.array([1, 3, 4]), np.array([3, 1]), 3
    assert ranking.compute_recall(*inputs) == pytest.approx([2 / 3, 0])
    assert ranking.compute_ndcg(*inputs) == pytest.approx([1.5 / (1.5 + 1 / np.log2(3)), 0])
    assert ranking.compute_reciprocal_rank(*inputs) == pytest.approx([1, 0])


def test_tied_hits_get_last_ranks_of_tie():
    assert ranking.compute_reciprocal_rank(np.array([0, 0]), np.array([5, 5]), np.array([2]), 20) == pytest.approx(
        [1 / 4]
    )


def test_ndcg_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    truth, scores = rng.random((30, 50)) < 0.2, rng.random((30, 50))
    row_indices, targets = truth.nonzero()
    ranks = (-scores).argsort().argsort()[row_indices, targets] + 1
    actual = ranking.compute_ndcg(row_indices, ranks, truth.sum(axis=1), 10).mean()
    assert actual == pytest.approx(reference.ndcg_score(truth, scores, k=10))


def test_intervals_keep_coverage_with_correlated_groups():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(60), 5)

    def is_covered(resampled, seed):
        values = rng.normal(size=60)[groups] + 0.3 * rng.normal(size=300)
        estimates = bootstrap(lambda weights: {"mean": weights @ values / weights.sum()}, resampled, 200, seed)
        return estimates["mean"].interval.spans_zero

    assert 0.9 <= np.mean([is_covered(groups, seed) for seed in range(300)]) <= 0.98
    assert np.mean([is_covered(np.arange(300), seed) for seed in range(100)]) < 0.8


def test_a_paired_difference_cancels_shared_noise():
    values = np.random.default_rng(0).normal(size=100)
    estimates = bootstrap(lambda w: {"a": w @ values / 100, "b": w @ (values - 0.01) / 100}, np.arange(100))
    lead = (estimates["a"] - estimates["b"]).interval
    assert (lead.low, lead.high) == pytest.approx((0.01, 0.01))


def test_student_t_interval_matches_known_values():
    assert estimate_mean_interval([1, 2, 3]).high == pytest.approx(2 + 4.3027 / np.sqrt(3), abs=1e-3)
