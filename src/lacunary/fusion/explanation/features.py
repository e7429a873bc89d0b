"""Owen values of the features within each modality. A feature outside the coalition is set to NaN."""

import numpy as np

from lacunary.fusion.alignment.inputs import EMBEDDING_WIDTH
from lacunary.fusion.explanation.permutations import PermutationSampler
from lacunary.fusion.explanation.value_function import ValueFunction, select_code_rows

PERMUTATION_PAIRS = 6
"""The number of permutations, each used forward and reversed."""
EMBEDDING_PERMUTATION_PAIRS = 1
_INITIAL_BLOCKS = 16
_SPLITS_PER_ROUND = 6
_ROUNDS = 6
_BATCH_CELLS = 2**22
_BATCH_ROWS = 2_048


def attribute_features(
    value_function: ValueFunction, feature_indices: tuple[tuple[int, ...], ...], shapley: np.ndarray, seed: int
) -> list[np.ndarray]:
    """Return samples x features for each modality. Each row sums to the modality's Shapley value."""
    sampler = PermutationSampler(seed)
    attributions = []
    for index, channels in enumerate(map(np.array, feature_indices)):
        values = value_function.slots.values[index]
        features = int(channels.max()) + 1
        gains = np.zeros((len(values), features))
        pairs = EMBEDDING_PERMUTATION_PAIRS if features > EMBEDDING_WIDTH and values.shape[1] > 1 else PERMUTATION_PAIRS
        for _ in range(pairs if value_function.ensemble.uses_modality(index) and features > 1 else 0):
            modality_ranks = sampler.sample(len(feature_indices))
            rank = sampler.sample(features)
            for before, feature_ranks in (
                (modality_ranks < modality_ranks[index], rank),
                (modality_ranks > modality_ranks[index], features - 1 - rank),
            ):
                gains += _compute_marginal_gains(value_function, index, before, feature_ranks[channels])[
                    :, feature_ranks
                ] / (2 * pairs)
        measured = (~np.isnan(values) & value_function.slots.masks[:, index, : values.shape[1], None]).any(axis=1)
        is_observed = np.zeros(gains.shape, bool)
        np.logical_or.at(is_observed.T, channels, measured.T)
        attributions.append(_distribute_residual(shapley[:, index], gains * is_observed, is_observed))
    return attributions


def _distribute_residual(total: np.ndarray, gains: np.ndarray, is_observed: np.ndarray) -> np.ndarray:
    """Add `total` minus the sum of `gains` to the features, in proportion to their absolute values."""
    sizes = np.where(gains.any(axis=1, keepdims=True), np.abs(gains), is_observed.astype(np.float64))
    fractions = sizes / sizes.sum(axis=1, keepdims=True).clip(min=1e-300)
    return gains + (total - gains.sum(axis=1))[:, None] * fractions


def _compute_marginal_gains(
    value_function: ValueFunction, modality: int, before: np.ndarray, rank: np.ndarray
) -> np.ndarray:
    """Return samples x features of marginal contributions, in permutation order.

    `rank` is each channel's position in it.

    Many features are added in blocks. The most important blocks are halved repeatedly; others share their gain
    evenly.
    """
    features = int(rank.max()) + 1
    is_exact = features <= _INITIAL_BLOCKS + _SPLITS_PER_ROUND * _ROUNDS
    stops = np.linspace(0, features, 1 + (features if is_exact else _INITIAL_BLOCKS)).round().astype(int)
    stops = np.tile(stops, (len(value_function.slots), 1))
    coalition_values = _evaluate_prefixes(value_function, modality, before, rank, stops)
    for _ in range(0 if is_exact else _ROUNDS):
        priority = np.where(np.diff(stops) < 2, -1, np.abs(np.diff(coalition_values)))
        # Round, so that floating-point error does not break ties between blocks with zero gain.
        blocks = np.argsort(-priority.round(5), kind="stable")[:, :_SPLITS_PER_ROUND]
        middles = np.take_along_axis(stops[:, :-1] + stops[:, 1:], blocks, 1) // 2
        middle_values = _evaluate_prefixes(value_function, modality, before, rank, middles)
        stops, coalition_values = np.hstack([stops, middles]), np.hstack([coalition_values, middle_values])
        order = np.argsort(stops, kind="stable")
        stops, coalition_values = np.take_along_axis(stops, order, 1), np.take_along_axis(coalition_values, order, 1)
    sizes = np.diff(stops)
    return (np.diff(coalition_values) / sizes.clip(min=1)).ravel().repeat(sizes.ravel()).reshape(len(stops), features)


def _evaluate_prefixes(
    value_function: ValueFunction, modality: int, before: np.ndarray, rank: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """Return samples x stops: the value of the modalities `before` plus this modality's features up to each stop."""
    values = value_function.slots.values[modality]
    present = value_function.present & (before | (np.arange(len(before)) == modality))
    sample = np.arange(len(stops)).repeat(stops.shape[1])
    size = min(_BATCH_ROWS, max(1, _BATCH_CELLS // values[0].size))
    outputs = []
    for start in range(0, len(sample), size):
        rows, prefix_lengths = sample[start : start + size], stops.ravel()[start : start + size]
        masked_values = np.where((rank >= prefix_lengths[:, None])[:, None], np.nan, values[rows])
        codes = [select_code_rows(modality_codes, rows) for modality_codes in value_function.codes]
        codes[modality] = value_function.ensemble.encode(
            modality, masked_values, value_function.slots.masks[rows, modality, None]
        )
        outputs.append(value_function.ensemble.fuse(codes, present[rows]))
    return value_function.compute_value(np.concatenate(outputs))
