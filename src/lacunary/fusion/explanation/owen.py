"""Owen values of each modality's segments, by sampling permutations until convergence."""

import numpy as np

from lacunary.fusion.alignment.adapter import Slots
from lacunary.fusion.alignment.masks import SEGMENT_COUNT, find_observed_segments, map_slots_to_segments
from lacunary.fusion.arrays import merge_leading_axes, replace_nan
from lacunary.fusion.explanation.permutations import PermutationSampler
from lacunary.fusion.explanation.value_function import ValueFunction, select_code_rows

PERMUTATIONS = (8, 16, 32, 64)
TOLERANCE = 0.025
"""A sample has converged when no standard error exceeds this fraction of its total absolute attribution."""
_CONSTANT_TOLERANCE = 0.005


def estimate_owen_values(
    value_function: ValueFunction,
    coalition_values: np.ndarray,
    shapley: np.ndarray,
    seed: int,
    schedule: tuple[int, ...],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return values, standard errors, permutation counts, and which samples converged."""
    observed = find_observed_segments(value_function.slots.masks)
    is_constant = _find_constant_modalities(value_function.slots)
    sampler = PermutationSampler(seed)
    values, errors = np.zeros((2, *observed.shape))
    permutation_counts = np.zeros(len(observed), dtype=np.int64)
    converged = np.zeros(len(observed), dtype=bool)
    gains = np.zeros((schedule[-1] // 2, 2, *observed.shape))
    ranks = np.zeros_like(gains, dtype=np.int64)
    done = 0
    for permutations in schedule:
        active = np.flatnonzero(~converged)
        active_function = value_function[active]
        for pair in range(done, permutations // 2):
            gains[pair][:, active], ranks[pair][:, active] = _sample_antithetic_pair(
                active_function, coalition_values[active], sampler
            )
        done = permutations // 2
        permutation_counts[active] = permutations
        drawn = gains[:done, :, active], ranks[:done, :, active]
        values[active], errors[active] = _estimate(*drawn, observed[active], shapley[active])
        values[is_constant] = shapley[is_constant][:, None] / SEGMENT_COUNT
        errors[is_constant] = 0
        converged = errors.max(axis=(1, 2)) <= TOLERANCE * np.abs(values).sum(axis=(1, 2)) + 1e-6
        if converged.all():
            break
    return values, errors, permutation_counts, converged


def _find_constant_modalities(slots: Slots) -> np.ndarray:
    """Return samples x modalities: whether all slots are equal. The segments then share the value evenly."""
    same = [
        np.abs(replace_nan(values - values[:, :1])).max(axis=(1, 2)) < _CONSTANT_TOLERANCE for values in slots.values
    ]
    return np.stack(same, axis=1) & slots.masks.all(axis=2)


def _sample_antithetic_pair(
    value_function: ValueFunction, coalition_values: np.ndarray, sampler: PermutationSampler
) -> tuple[np.ndarray, np.ndarray]:
    """Return gains and ranks, 2 x samples x modalities x segments, for a random permutation and its reverse."""
    samples, modalities, slots = value_function.slots.masks.shape
    modality_ranks = sampler.sample(modalities)
    repeated = np.arange(samples).repeat(2 * (SEGMENT_COUNT - 1))
    codes = [select_code_rows(modality_codes, repeated) for modality_codes in value_function.codes]
    gains = np.zeros((samples, 2, modalities, SEGMENT_COUNT))
    forward = np.stack([sampler.sample(SEGMENT_COUNT) for _ in range(modalities)])
    ranks = np.stack([forward, SEGMENT_COUNT - 1 - forward])
    sequences = [index for index, values in enumerate(value_function.slots.values) if values.shape[1] > 1]
    for index in filter(value_function.ensemble.uses_modality, sequences):
        before = np.stack([modality_ranks < modality_ranks[index], modality_ranks > modality_ranks[index]])
        prefixes = ranks[:, index][:, None, map_slots_to_segments(slots)] < np.arange(1, SEGMENT_COUNT)[:, None]
        masks = value_function.slots.masks[:, index, None] & merge_leading_axes(prefixes)
        present = value_function.present[:, None] & before.repeat(SEGMENT_COUNT - 1, axis=0)
        present[:, :, index] = masks.any(axis=2)
        partial = [
            *codes[:index],
            value_function.ensemble.encode(index, value_function.slots.values[index], masks),
            *codes[index + 1 :],
        ]
        inner = value_function.compute_value(
            value_function.ensemble.fuse(partial, merge_leading_axes(present))
        ).reshape(samples, 2, -1)
        outer = (before * 2 ** np.arange(modalities)).sum(axis=1)
        path = np.concatenate(
            [coalition_values[:, outer, None], inner, coalition_values[:, outer + 2**index, None]], axis=2
        )
        gains[:, :, index] = np.take_along_axis(np.diff(path, axis=2), ranks[None, :, index], 2)
    return gains.swapaxes(0, 1), ranks[:, None].repeat(samples, axis=1)


def _estimate(
    gains: np.ndarray, ranks: np.ndarray, observed: np.ndarray, shapley: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return means and standard errors over pairs. Each modality uses the control variate if that lowers its error."""
    gains = gains * observed
    fractions = observed.astype(np.float64) / observed.sum(axis=2, keepdims=True).clip(min=1)
    positions = (ranks + SEGMENT_COUNT * ~observed).argsort(axis=-1).argsort(axis=-1)
    draws = np.stack([gains, gains - _compute_position_effect(gains, positions)]).mean(axis=2)
    # A modality's segments sum to its Shapley value in expectation. That value is known exactly,
    # so spreading the difference over them removes noise and adds no bias.
    draws += (shapley - draws.sum(axis=-1))[..., None] * fractions
    means = draws.mean(axis=1)
    errors = draws.std(axis=1, ddof=1) / len(gains) ** 0.5
    plain, controlled = np.linalg.norm(errors, axis=-1, keepdims=True)
    return np.where(controlled < plain, means[1], means[0]), np.where(controlled < plain, errors[1], errors[0])


def _compute_position_effect(gains: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return a control variate: the gain expected from a segment's position alone, estimated from the other pairs.

    Among redundant segments the first takes nearly all the gain, which is most of the variance. Every segment is
    equally
    likely at each position, so subtracting this adds no bias.
    """
    totals = gains.sum(axis=-1, keepdims=True)
    by_position = np.take_along_axis(gains, positions.argsort(axis=-1), -1)
    moment, norm = ((product * totals).sum(axis=1, keepdims=True) for product in (by_position, totals))
    profile = (moment.sum(axis=0) - moment) / (norm.sum(axis=0) - norm + 1e-9)
    return np.take_along_axis(profile * totals, positions, -1)
