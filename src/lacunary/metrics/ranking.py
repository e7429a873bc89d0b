"""Top-k ranking metrics, with one value per list.

The input describes the hits: `list_indices[i]` is the list of hit i, and `ranks[i]` its rank from 1, last among its
ties. `relevant_counts` has each list's number of relevant items, ranked or not.
"""

import numpy as np


def compute_recall(list_indices: np.ndarray, ranks: np.ndarray, relevant_counts: np.ndarray, k: int) -> np.ndarray:
    return np.bincount(list_indices, _break_ties(list_indices, ranks) <= k, len(relevant_counts)) / relevant_counts


def compute_precision(list_indices: np.ndarray, ranks: np.ndarray, relevant_counts: np.ndarray, k: int) -> np.ndarray:
    return np.bincount(list_indices, _break_ties(list_indices, ranks) <= k, len(relevant_counts)) / k


def compute_ndcg(list_indices: np.ndarray, ranks: np.ndarray, relevant_counts: np.ndarray, k: int) -> np.ndarray:
    ranks = _break_ties(list_indices, ranks)
    ideal = np.cumsum(1 / np.log2(np.arange(2, k + 2)))[np.minimum(relevant_counts, k) - 1]
    return np.bincount(list_indices, (ranks <= k) / np.log2(ranks + 1), len(relevant_counts)) / ideal


def compute_reciprocal_rank(
    list_indices: np.ndarray, ranks: np.ndarray, relevant_counts: np.ndarray, k: int
) -> np.ndarray:
    ranks, best = _break_ties(list_indices, ranks), np.zeros(len(relevant_counts))
    np.maximum.at(best, list_indices, (ranks <= k) / ranks)
    return best


def _break_ties(list_indices: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Give hits that share a rank the last ranks of their tie, one each."""
    keys = (list_indices.astype(np.int64) << 32) | ranks
    order = np.argsort(keys, kind="stable")
    distinct_ranks = ranks.copy()
    distinct_ranks[order] -= np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return distinct_ranks


def compute_gini(counts: np.ndarray) -> float:
    """Return the Gini coefficient of the items' recommendation counts: 0 if equal, near 1 if a few items have all."""
    cumulative_fractions = np.cumsum(np.sort(counts)) / max(counts.sum(), 1)
    return float((len(counts) + 1 - 2 * cumulative_fractions.sum()) / len(counts)) if counts.any() else 0.0
