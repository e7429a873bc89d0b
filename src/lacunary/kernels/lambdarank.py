"""LambdaRank gradients (Burges, 2010), normalised as LightGBM's own objective does, in a fraction of its time."""

import numpy as np

from lacunary.kernels.jit import kernel

_MAX_SCORE_GAP = 40
"""Scores are clipped to this distance below their list's best, which keeps their odds within float32."""
_MAX_RANK = 2_000


@kernel(fastmath=True)
def compute_lambdas(
    scores: np.ndarray, gains: np.ndarray, weights: np.ndarray, bounds: np.ndarray, cutoff: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and Hessian of each row, for NDCG at `cutoff`. List k is `bounds[k]:bounds[k + 1]`.

    A row of weight w counts as w identical rows, in the ranks of other rows and in its pairs.
    """
    gradients = np.zeros(len(scores), np.float32)
    hessians = np.zeros(len(scores), np.float32)
    rank_discounts = (1 / np.log2(np.arange(_MAX_RANK + 1) + 2)).astype(np.float32)
    discounts = np.empty(len(scores), np.float32)
    odds = np.empty(len(scores), np.float32)
    for group in range(len(bounds) - 1):
        rows = slice(bounds[group], bounds[group + 1])
        score, gain, gradient, hessian = scores[rows], gains[rows], gradients[rows], hessians[rows]
        weight = weights[rows]
        best = score.max()
        min_gain = gain.min()
        ideal = np.float32(0)
        for row in range(len(score)):
            discounts[row] = rank_discounts[_rank(score, weight, row)]
            odds[row] = np.exp(max(score[row] - best, np.float32(-_MAX_SCORE_GAP)))
            if gain[row] > 0:
                ideal_rank = _rank(gain, weight, row)
                ideal += gain[row] * rank_discounts[ideal_rank] * (ideal_rank < cutoff)
        floor = np.float32(0.01 if score.min() < best else 1)
        total = np.float32(0)
        for high in range(len(score)):
            if gain[high] == min_gain:
                continue
            lambda_sum = hessian_sum = np.float32(0)
            for low in range(len(score)):
                is_counted = (gain[high] > gain[low]) & (max(discounts[high], discounts[low]) > rank_discounts[cutoff])
                change = (gain[high] - gain[low]) * abs(discounts[high] - discounts[low]) * is_counted
                change *= weight[high] * weight[low]
                swap_probability = odds[low] / (odds[high] + odds[low])
                pair_lambda = swap_probability * change / (ideal * (floor + abs(score[high] - score[low])))
                pair_hessian = pair_lambda * (np.float32(1) - swap_probability)
                gradient[low] += pair_lambda
                hessian[low] += pair_hessian
                lambda_sum += pair_lambda
                hessian_sum += pair_hessian
            gradient[high] -= lambda_sum
            hessian[high] += hessian_sum
            total += 2 * lambda_sum
        if total > 0:
            scale = np.float32(np.log2(1 + total) / total)
            gradient *= scale
            hessian *= scale
    return gradients, hessians


@kernel(fastmath=True)
def _rank(values: np.ndarray, weights: np.ndarray, row: int) -> int:
    """Return the rounded total weight of the rows that rank above `row`. In a tie, the earlier row ranks higher."""
    value, row_index = values[row], np.int32(row)
    weight_ahead = np.float32(0.5)
    for other in range(len(values)):
        weight_ahead += weights[other] * (
            (values[other] > value) | ((values[other] == value) & (np.int32(other) < row_index))
        )
    return min(int(weight_ahead), _MAX_RANK)
