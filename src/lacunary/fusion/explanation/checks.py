"""Faithfulness and stability checks of an explanation."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy.stats import rankdata

from lacunary.fusion.alignment.masks import find_observed_segments, map_slots_to_segments
from lacunary.fusion.arrays import flatten_rows
from lacunary.fusion.explanation.features import attribute_features
from lacunary.fusion.explanation.shapley import compute_attribution, compute_shapley_values
from lacunary.fusion.explanation.value_function import ValueFunction, build_value_function

DELETION_FRACTIONS = (0.1, 0.2, 0.3)
NOISE_STD = 0.01
TOP_COUNT = 5
TRAINING_SEED = "another training seed"
_RANDOM_DRAWS = 5


def measure_faithfulness(value_function: ValueFunction, owen: np.ndarray, seed: int) -> pl.DataFrame:
    """Return each sample's drop in output when the top segments are deleted, or are the only ones retained.

    The control selects as many random observed segments from each modality. Static modalities are never masked.
    """
    masks = value_function.slots.masks
    segment = map_slots_to_segments(masks.shape[2])
    sequences = np.array([values.shape[1] > 1 for values in value_function.slots.values])[:, None]
    observed = find_observed_segments(masks) & sequences
    output = value_function.compute_value(value_function.ensemble.predict(value_function.slots))
    # Rank segments by how much they raise a margin, or move a score in its direction from the baseline.
    direction = np.ones((len(masks), 1)) if value_function.task.classes else np.sign(owen.sum(axis=(1, 2)))[:, None]
    rank = _rank_descending(flatten_rows(np.where(observed, owen * direction[..., None], -np.inf))).reshape(owen.shape)
    rng = np.random.default_rng(seed)
    frames = []
    for fraction in DELETION_FRACTIONS:
        top = observed & (rank < (fraction * observed.sum(axis=(1, 2), keepdims=True)).round().clip(min=1))
        random_keys = np.where(observed, rng.random((_RANDOM_DRAWS, *owen.shape)), -1)
        selected = np.stack([top, *(_rank_descending(random_keys) < top.sum(axis=2, keepdims=True))], axis=2)[
            ..., segment
        ]
        for test, keep_mask in (("deletion", ~selected), ("retention", selected | ~sequences[..., None])):
            drop = direction * (
                output
                - value_function.compute_value(
                    value_function.ensemble.predict(value_function.slots, masks[:, :, None] & keep_mask)
                )
            )
            columns = {"top": drop[:, 0], "random": drop[:, 1:].mean(axis=1)}
            frames.append(pl.DataFrame({"test": test, "share": fraction, "sample": np.arange(len(masks))} | columns))
    return pl.concat(frames)


def measure_stability(
    value_function: ValueFunction, feature_indices: tuple[tuple[int, ...], ...], owen: np.ndarray, seed: int
) -> pl.DataFrame:
    """Return each sample's agreement between replicas, between sets of permutations, and under 1% input noise."""
    timed = [index for index, values in enumerate(value_function.slots.values) if values.shape[1] > 1]
    pairs = {}
    if halves := value_function.ensemble.split_replicas():
        half_functions = [
            build_value_function(half, value_function.task, value_function.slots, value_function.contrast)
            for half in halves
        ]
        # Use independent permutations, as two separate explanations would.
        pairs[TRAINING_SEED, "features"] = [
            _attribute_all_features(half_function, feature_indices, seed + index)
            for index, half_function in enumerate(half_functions)
        ]
        if timed:
            pairs[TRAINING_SEED, "segments"] = [
                compute_attribution(g, seed + index).owen[:, timed] for index, g in enumerate(half_functions)
            ]
    if timed:
        rng = np.random.default_rng(seed)
        noisy = [
            values + NOISE_STD * rng.standard_normal(values.shape, np.float32) for values in value_function.slots.values
        ]
        perturbed = build_value_function(
            value_function.ensemble,
            value_function.task,
            replace(value_function.slots, values=noisy),
            value_function.contrast,
        )
        pairs["other permutations", "segments"] = [
            owen[:, timed],
            compute_attribution(value_function, seed + 1).owen[:, timed],
        ]
        pairs["1% input noise", "segments"] = [owen[:, timed], compute_attribution(perturbed, seed).owen[:, timed]]
    frames = [
        pl.DataFrame({"change": change, "of": of} | measure_agreement(*(flatten_rows(values) for values in pair)))
        for (change, of), pair in pairs.items()
    ]
    return pl.concat(frames) if frames else pl.DataFrame()


def measure_agreement(first: np.ndarray, second: np.ndarray) -> dict[str, np.ndarray]:
    """Return each row's rank correlation and top overlap, ignoring values that are zero in both."""
    is_nonzero = (first != 0) | (second != 0)
    ranks = [rankdata(np.where(is_nonzero, values, np.nan), axis=1, nan_policy="omit") for values in (first, second)]
    middle = (is_nonzero.sum(axis=1, keepdims=True) + 1) / 2
    left, right = (np.nan_to_num(rank - middle) for rank in ranks)
    scale = np.sqrt((left**2).sum(axis=1) * (right**2).sum(axis=1))
    positions = [_rank_descending(np.abs(values)) for values in (first, second)]
    shared = ((positions[0] < TOP_COUNT) & (positions[1] < TOP_COUNT) & is_nonzero).sum(axis=1)
    return {
        "rank_correlation": (left * right).sum(axis=1) / np.where(scale > 0, scale, np.nan),
        "top_5_overlap": shared / np.where(is_nonzero.any(axis=1), is_nonzero.sum(axis=1).clip(max=TOP_COUNT), np.nan),
        "same_top": np.abs(first).argmax(axis=1) == np.abs(second).argmax(axis=1),
    }


def _attribute_all_features(
    value_function: ValueFunction, feature_indices: tuple[tuple[int, ...], ...], seed: int
) -> np.ndarray:
    return np.concatenate(
        attribute_features(value_function, feature_indices, compute_shapley_values(value_function), seed), axis=1
    )


def _rank_descending(values: np.ndarray) -> np.ndarray:
    """0 for the largest, along the last dimension."""
    return np.argsort(-values, kind="stable").argsort()
