"""Summary statistics of a sequence, over its observed slots."""

import numpy as np

from lacunary.fusion.alignment.inputs import EMBEDDING_WIDTH, Kind
from lacunary.fusion.arrays import merge_leading_axes, replace_nan

_LAGS = (1, 2, 3, 5, 8, 12)
_MAX_DETAILED_CHANNELS = 16


def compute_statistics(values: np.ndarray, masks: np.ndarray, kind: Kind) -> np.ndarray:
    """Return (samples x views) x statistics in float32; NaN where a statistic has no observed value."""
    if kind == "static":
        return values[:, 0].repeat(masks.shape[1], axis=0)
    return _summarize_irregular(values, masks) if kind == "irregular" else _summarize_signal(replace_nan(values), masks)


def count_statistics(slots: int, channels: int, kind: Kind) -> int:
    values = np.zeros((1, 1 if kind == "static" else slots, channels), np.float32)
    return compute_statistics(values, np.ones((1, 1, slots), bool), kind).shape[1]


def _summarize_irregular(values: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return each channel's mean, extremes, first and last value, change, and count and recency of measurements."""
    slots = values.shape[1]
    weights = merge_leading_axes(~np.isnan(values)[:, None] & masks[..., None]).astype(np.float32)
    # Irregular measurements are often heavy-tailed.
    cells = np.arcsinh(replace_nan(values)).repeat(masks.shape[1], axis=0) * weights
    position = np.arange(1, slots + 1, dtype=np.float32)
    count = weights.sum(axis=1)
    divisor = np.where(count > 0, count, np.nan)
    mean = cells.sum(axis=1) / divisor
    recency_weights = np.exp(6 * (position / slots - 1))
    recent = recency_weights @ cells / (recency_weights @ weights).clip(min=1e-30)
    deviations = (cells - replace_nan(mean)[:, None]) * weights
    latest = (weights * position[:, None]).max(axis=1)
    earliest = slots - (weights * position[::-1, None]).max(axis=1)
    first, last = (
        np.take_along_axis(cells, index.astype(int).clip(0, slots - 1)[:, None], 1)[:, 0]
        for index in (earliest, latest - 1)
    )
    std = np.sqrt(np.einsum("rsc,rsc->rc", deviations, deviations) / divisor + 1e-4)
    low, high = mean + deviations.min(axis=1), mean + deviations.max(axis=1)
    levels = [np.where(count > 0, level, np.nan) for level in (mean, recent, first, last, low, high, std, last - first)]
    return np.hstack([*levels, np.log1p(count), latest / slots])


def _summarize_signal(values: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return more statistics per channel for fewer channels.

    Always the mean; up to 256 channels, the standard deviation; up to 16, also extremes, skew, trend, correlations
    and autocorrelations.
    """
    slots, channels = values.shape[1:]
    mask = masks.astype(np.float32)
    weights = mask / mask.sum(axis=2, keepdims=True).clip(min=1)
    mean = merge_leading_axes(weights @ values)
    if channels > EMBEDDING_WIDTH:
        return mean
    if channels > _MAX_DETAILED_CHANNELS:
        # The floor is far above the rounding error of this difference, which the root would magnify.
        return np.hstack([mean, np.sqrt((merge_leading_axes(weights @ values**2) - mean**2).clip(min=1e-3))])
    mask, weights = merge_leading_axes(mask), merge_leading_axes(weights)
    series = np.ascontiguousarray(values.swapaxes(1, 2)).repeat(masks.shape[1], axis=0)
    deviations = (series - mean[..., None]) * mask[:, None]
    std = np.sqrt(np.matvec(deviations * deviations, weights) + 1e-4)
    standardised = deviations / std[..., None]
    parts = [mean, std, np.log(std), mean + deviations.min(axis=2), mean + deviations.max(axis=2)]
    parts.append(np.arcsinh(np.matvec(standardised * standardised * standardised, weights)))
    parts.append(np.matvec(deviations, weights * np.linspace(-1, 1, slots, dtype=np.float32)))
    upper = np.triu_indices(channels, 1)
    parts.append(((standardised * weights[:, None]) @ standardised.swapaxes(1, 2))[:, upper[0], upper[1]])
    for lag in (lag for lag in _LAGS if lag < slots):
        pair_counts = np.vecdot(mask[:, lag:], mask[:, :-lag])[:, None]
        parts.append(np.vecdot(standardised[..., lag:], standardised[..., :-lag]) / (pair_counts + 3))
    return np.hstack(parts)
