"""Segments, and random masking for training. Masks are samples x modalities x slots; true means kept."""

from typing import Literal

import numpy as np

Masking = Literal["spans", "points", "none"]

UNMASKED_FRACTION = 0.3
GAP_PROBABILITY = 0.7
MODALITY_DROP_PROBABILITY = 0.2
SCATTER_PROBABILITY = 0.2
MAX_GAP_FRACTION = 0.75
FEATURE_MASK_PROBABILITY = 0.4
SEGMENT_COUNT = 10


def map_slots_to_segments(slot_count: int) -> np.ndarray:
    return (2 * np.arange(slot_count) + 1) * SEGMENT_COUNT // (2 * slot_count)


def find_observed_segments(masks: np.ndarray) -> np.ndarray:
    """Return samples x modalities x segments: whether any slot of the segment is observed."""
    return (masks[:, :, None] & (map_slots_to_segments(masks.shape[2]) == np.arange(SEGMENT_COUNT)[:, None])).any(
        axis=3
    )


def apply_random_gaps(masks: np.ndarray, rng: np.random.Generator, masking: Masking = "spans") -> np.ndarray:
    """Mask a span of some modalities and drop others entirely. Every sample keeps some data."""
    if masking == "none":
        return masks
    samples, modalities, slots = masks.shape

    def draw_uniform(*shape: int) -> np.ndarray:
        return rng.random((samples, *shape), np.float32)

    def draw_correlated() -> np.ndarray:
        """Sensors often fail together, so a third of the samples get one draw for all modalities."""
        draws = draw_uniform(modalities, 1)
        return np.where(is_correlated, draws[:, :1], draws)

    is_correlated = draw_uniform(1, 1) < 1 / 3
    rate = MAX_GAP_FRACTION * draw_correlated() * (draw_correlated() < GAP_PROBABILITY)
    if masking == "points":
        is_masked = draw_uniform(modalities, slots) < rate
    else:
        # Overshooting the ends makes gaps that touch the start or the end common, as in real data.
        start = (1.2 * draw_correlated() - 0.1).clip(0, 1) * (1 - rate)
        middle = (np.arange(slots) + 0.5) / slots
        is_masked = (middle >= start) & (middle < start + rate)
        # Explanations evaluate arbitrary sets of segments, so training must include such masks.
        scattered = (draw_uniform(modalities, SEGMENT_COUNT) < draw_uniform(modalities, 1))[
            ..., map_slots_to_segments(slots)
        ]
        is_masked = np.where(draw_uniform(1, 1) < SCATTER_PROBABILITY, scattered, is_masked)
    is_masked |= draw_uniform(modalities, 1) < MODALITY_DROP_PROBABILITY
    keep_mask = masks & ~(is_masked & (draw_uniform(1, 1) >= UNMASKED_FRACTION))
    return np.where(keep_mask.any(axis=(1, 2), keepdims=True), keep_mask, masks)


def mask_features(
    values: np.ndarray,
    feature_indices: tuple[int, ...],
    rng: np.random.Generator,
    probability: float = FEATURE_MASK_PROBABILITY,
) -> np.ndarray:
    """Set random features to NaN in a fraction `probability` of the samples. Most of these lose few features."""
    selection_draws, severity = rng.random((2, len(values), 1))
    is_masked = rng.random((len(values), max(feature_indices) + 1)) < (selection_draws < probability) * severity**2
    return np.where(is_masked[:, None, list(feature_indices)], np.nan, values)


def build_fixed_views(masks: np.ndarray, view_count: int, masking: Masking = "spans") -> np.ndarray:
    """Return samples x modalities x views x slots: `masks`, then copies with gaps that are the same for every model and
    seed.
    """
    rng = np.random.default_rng(0)
    return np.stack([masks, *(apply_random_gaps(masks, rng, masking) for _ in range(view_count - 1))], axis=2)
