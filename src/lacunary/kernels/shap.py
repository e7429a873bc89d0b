"""TreeSHAP values (Lundberg et al., 2020) for many rows at once.

On the way to a leaf, let feature j keep the fraction z[j] of the training rows, and let o[j] be 1 if this row passes
its splits. The leaf then gives feature i its value times (o[i] - z[i]) times the integral from 0 to 1 of the product,
over
the other features, of z[j] (1 - t) + o[j] t. That is a polynomial, so a few Gauss-Legendre points give it exactly.
"""

from typing import NamedTuple

import numpy as np

from lacunary.kernels.jit import kernel

_TILE = 256


class Leaves(NamedTuple):
    """Each leaf of a forest, with one condition for each feature on the way to it: low < value <= high."""

    values: np.ndarray
    bounds: np.ndarray
    """Leaf k has the conditions `bounds[k]:bounds[k + 1]`."""
    features: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    fractions: np.ndarray
    """For each condition, the fraction of the training rows that satisfy it."""


def compute_shap_values(leaves: Leaves, columns: np.ndarray) -> np.ndarray:
    """Return a row for each feature of `columns`, then one for the forest's mean. No value may be missing."""
    max_depth = int(np.diff(leaves.bounds).max(initial=1))
    points, weights = np.polynomial.legendre.leggauss((max_depth + 1) // 2)
    return _integrate_shap_values(leaves, columns, (points + 1) / 2, weights / 2)


@kernel()
def _integrate_shap_values(leaves: Leaves, columns: np.ndarray, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    out = np.zeros((len(columns) + 1, columns.shape[1]))
    passes = np.empty((2 * len(points), _TILE))
    products = np.empty(_TILE)
    for start in range(0, columns.shape[1], _TILE):
        tile = columns[:, start : start + _TILE].copy()
        sums = np.zeros(tile.shape)
        size = tile.shape[1]
        mean = 0.0
        for leaf, value in enumerate(leaves.values):
            conditions = range(leaves.bounds[leaf], leaves.bounds[leaf + 1])
            leaf_fraction = 1.0
            for depth, condition in enumerate(conditions):
                feature, low, high = (
                    np.uint32(leaves.features[condition]),
                    leaves.lows[condition],
                    leaves.highs[condition],
                )
                leaf_fraction *= leaves.fractions[condition]
                for row in range(size):
                    passes[depth, row] = (low < tile[feature, row]) & (tile[feature, row] <= high)
            mean += leaf_fraction * value
            for number, point in enumerate(points):
                products[:] = value * weights[number]
                for depth, condition in enumerate(conditions):
                    absent = leaves.fractions[condition] * (1 - point)
                    for row in range(size):
                        products[row] *= absent + passes[depth, row] * point
                for depth, condition in enumerate(conditions):
                    feature, fraction = np.uint32(leaves.features[condition]), leaves.fractions[condition]
                    # (o - z) over the feature's own factor of the product, for each o.
                    if_failed = -1 / (1 - point)
                    if_passed = (1 - fraction) / (fraction * (1 - point) + point)
                    for row in range(size):
                        sums[feature, row] += products[row] * (if_passed if passes[depth, row] else if_failed)
        for row in range(size):
            out[-1, start + row] = mean
            for condition in range(len(sums)):
                out[condition, start + row] = sums[condition, row]
    return out
