"""Evaluates a forest of small trees, and a linear term, over many rows."""

from typing import NamedTuple

import numpy as np

from lacunary.kernels.jit import kernel
from lacunary.kernels.rows import allocate_aligned
from lacunary.kernels.simd import broadcast, load, select_if_above, select_if_equal, store

_TILE = 256


class FlatForest(NamedTuple):
    """A forest as arrays. Leaves are numbered left to right through all trees, and a split precedes its descendants."""

    bounds: np.ndarray
    """Tree t has the splits `bounds[t]:bounds[t + 1]`, and one leaf more than that."""
    features: np.ndarray
    thresholds: np.ndarray
    lefts: np.ndarray
    """For each split, the first leaf of its left branch, as a float32."""
    rights: np.ndarray
    leaves: np.ndarray


@kernel()
def evaluate_forest(forest: FlatForest, columns: np.ndarray) -> np.ndarray:
    """Return the sum of each row's leaves. `columns` has shape (features, rows). NaN goes left.

    Each row holds the first leaf of the branch that it has reached. Each split is applied to a whole tile of rows
    and moves some of them right, so the loop is branch-free and the leaf indices stay in registers.
    """
    out = np.zeros(columns.shape[1])
    tile = allocate_aligned(len(columns), _TILE).ravel()
    reached = np.empty(_TILE, np.float32)
    for start in range(0, len(out), _TILE):
        size = min(_TILE, len(out) - start)
        for feature in range(len(columns)):
            for row in range(size):
                tile[np.uint64(feature * _TILE + row)] = columns[feature, np.uint64(start + row)]
        for tree in range(len(forest.bounds) - 1):
            leaf_indices = broadcast(forest.bounds[tree] + tree, _TILE)
            for split in range(np.uint64(forest.bounds[tree]), np.uint64(forest.bounds[tree + 1])):
                values = load(tile, forest.features[split], _TILE)
                threshold = broadcast(forest.thresholds[split], _TILE)
                moved = select_if_above(values, threshold, broadcast(forest.rights[split], _TILE), leaf_indices)
                leaf_indices = select_if_equal(leaf_indices, broadcast(forest.lefts[split], _TILE), moved, leaf_indices)
            store(reached, 0, leaf_indices)
            for row in range(size):
                out[np.uint64(start + row)] += forest.leaves[np.uint32(reached[row])]
    return out


@kernel()
def add_weighted(columns: np.ndarray, features: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Add weights @ columns[features] to `out`. NaN adds nothing."""
    for index, feature in enumerate(features):
        for row in range(len(out)):
            value = columns[feature, row]
            out[row] += weights[index] * value if value == value else 0.0
