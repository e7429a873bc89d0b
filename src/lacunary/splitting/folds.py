"""Seeded assignments of rows to folds and hold-outs."""

import heapq

import numpy as np


def assign_group_folds(groups: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Return each row's fold, keeping the rows of a group together.

    Groups go in random order to the fold with the fewest rows. With few groups, the last folds stay empty.
    """
    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(sizes))
    folds = np.empty(len(sizes), np.int64)
    fold_sizes = [(0, fold) for fold in range(fold_count)]
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        row_count, fold = fold_sizes[0]
        folds[group] = fold
        heapq.heapreplace(fold_sizes, (row_count + size, fold))
    return folds[group_indices]


def assign_stratified_folds(classes: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Return each row's fold. The folds' sizes differ by at most one, in total and within each class."""
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    order = shuffled[np.argsort(classes[shuffled], kind="stable")]
    return np.argsort(order) % fold_count


def sample_holdout(rows: np.ndarray, count: int, seed: int | np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a uniform sample of up to `count` of `rows`, and the remaining rows, both in random order."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    return shuffled[:count], shuffled[count:]
