"""Item-kNN features: co-occurrence of a target with each item of the source's history."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from lacunary.kernels.jit import kernel

MAX_HISTORY_ITEMS = 64
"""One bit per item in a 64-bit word."""
ITEM_KNN_FEATURES = (
    "largest cosine",
    "second cosine",
    "third cosine",
    "root of summed squared cosines",
    "largest share of the item's sources",
    "largest share of the target's sources",
    "share of the history that goes with it",
)
"""The names of the output rows. Stored models refer to them."""


@kernel()
def compute_item_knn_features(
    indptr: np.ndarray,
    items: np.ndarray,
    item_indptr: np.ndarray,
    item_sources: np.ndarray,
    weights: np.ndarray,
    masses: np.ndarray,
    bounds: np.ndarray,
    targets: np.ndarray,
) -> np.ndarray:
    """Return ITEM_KNN_FEATURES for each pair, shape (7, pair_count); NaN where either end has no edge.

    Each group's history has at most MAX_HISTORY_ITEMS items. The overlap of two items is the sum of `weights` over
    the sources that have both; `masses` is each item's overlap with itself.
    """
    out = np.full((len(ITEM_KNN_FEATURES), len(targets)), np.nan, np.float32)
    history_bits = np.zeros(len(weights), np.uint64)
    overlaps = np.zeros(MAX_HISTORY_ITEMS, np.float32)
    for group in range(len(bounds) - 1):
        history = items[indptr[group] : indptr[group + 1]]
        for bit, item in enumerate(history):
            for peer in item_sources[item_indptr[item] : item_indptr[item + 1]]:
                history_bits[peer] |= np.uint64(1) << np.uint64(bit)
        inverses = 1 / masses[history]
        for pair in range(bounds[group], bounds[group + 1]):
            target = targets[pair]
            overlap_bits: Any = np.uint64(0)
            for peer in item_sources[item_indptr[target] : item_indptr[target + 1]]:
                bits = history_bits[peer]
                overlap_bits |= bits
                while bits:
                    overlaps[trailing_zeros(bits)] += weights[peer]
                    bits &= bits - np.uint64(1)
            first = second = third = squares = max_fraction = largest = count = 0.0
            while overlap_bits:
                bit = trailing_zeros(overlap_bits)
                overlap_bits &= overlap_bits - np.uint64(1)
                overlap, overlaps[bit] = overlaps[bit], 0
                squared = overlap * overlap * inverses[bit] / masses[target]
                first, second, third = (
                    max(first, squared),
                    max(second, min(first, squared)),
                    max(third, min(second, squared)),
                )
                squares, count = squares + squared, count + 1
                max_fraction, largest = max(max_fraction, overlap * inverses[bit]), max(largest, overlap)
            if len(history) and masses[target]:
                for row, squared in enumerate((first, second, third, squares)):
                    out[row, pair] = np.sqrt(squared)
                out[4, pair], out[5, pair], out[6, pair] = max_fraction, largest / masses[target], count / len(history)
        for item in history:
            for peer in item_sources[item_indptr[item] : item_indptr[item + 1]]:
                history_bits[peer] = 0
    return out
