"""The units of times and the scales of ratings, and checks that later data uses the same ones."""

import math
from typing import Literal

import numpy as np

from lacunary.errors import InputError

type TimeUnit = Literal["s", "ms", "us", "ns", "excel", "year"]

_SECONDS_AND_EPOCH: dict[TimeUnit, tuple[float, float]] = {
    "s": (1, 0),
    "ms": (1e-3, 0),
    "us": (1e-6, 0),
    "ns": (1e-9, 0),
    "excel": (86_400, 25_569),
    "year": (365.2425 * 86_400, 1970),
}
"""For each unit, its length in seconds and its value at the start of 1970."""
_MIN_EPOCH_TIME = 1e8
_MAX_TIME_RATIO = 100
_COMMON_SCALE_MAXIMA = (5, 10, 100)
_MIN_ZERO_COUNT = 10
_MIN_ZERO_EXCESS = 3
"""A real lowest rating is rarely more than twice as frequent as the next two."""


def convert_to_seconds(times: np.ndarray, unit: TimeUnit) -> np.ndarray:
    """Return Unix seconds."""
    seconds, epoch = _SECONDS_AND_EPOCH[unit]
    return (times - epoch) * seconds


def reject_other_time_unit(fitted_time: float, times: np.ndarray, origin: str) -> None:
    """Raise InputError if `times` and a typical time of the model, at least one of them Unix time, differ 100-fold."""
    if len(times := times[~np.isnan(times)]):
        smaller, larger = sorted((fitted_time, median := float(np.median(times))))
        if larger > _MIN_EPOCH_TIME and larger > _MAX_TIME_RATIO * smaller:
            raise InputError(
                f"The times are near {fitted_time:,.0f} in the model, and near {median:,.0f} in {origin}. "
                "Convert them to the unit of the fit."
            )


def infer_liked_threshold(ratings: np.ndarray) -> float:
    """Return the lowest rating above the middle of the scale: 4 of five stars, 3.5 with half stars, and 6 of ten."""
    values = np.unique(ratings[~np.isnan(ratings)])
    if not len(values):
        return 0.0
    low, high = float(values[0]), float(values[-1])
    if low > 1:  # The lowest rating does not occur, so the highest may not occur either.
        high = _round_up_to_scale(high)
    middle = 0 if low < 0 < high else (high + (1 if high > 2 else min(low, 1))) / 2
    step = next((step for step in (1, 0.5) if not (values % step).any()), None)
    above = [step * (math.floor(middle / step) + 1)] if step else values[values > middle]
    return float(min([*above[:1], values[-1]]))


def has_unrated_zeros(ratings: np.ndarray) -> bool:
    """Whether 0 is an isolated mass below a scale of at least three levels, and so means "not rated"."""
    zero_count = np.count_nonzero(ratings == 0)
    if zero_count < _MIN_ZERO_COUNT or (ratings < 0).any() or len(levels := np.unique(ratings[ratings > 0])) < 3:
        return False
    return bool(zero_count > _MIN_ZERO_EXCESS * np.count_nonzero((ratings > 0) & (ratings <= 0.4 * levels[-1])))


def reject_ratings_off_scale(fitted_range: tuple[float, float], ratings: np.ndarray, origin: str) -> None:
    """Raise InputError for a rating outside the scale that the lowest and highest fitted ratings imply."""
    low, high = fitted_range
    top = 1 if high <= 1 else _round_up_to_scale(high)
    is_outside = (ratings < min(low, -top if low < 0 or top == 1 else 0)) | (ratings > top)
    if is_outside.any() and high <= _COMMON_SCALE_MAXIMA[-1]:
        raise InputError(
            f"The model's ratings run from {low:g} to {high:g}, and {origin} has {ratings[is_outside][0]:g}. "
            "Convert the ratings to the scale of the fit, or fit again."
        )


def _round_up_to_scale(rating: float) -> float:
    return next((top for top in _COMMON_SCALE_MAXIMA if top >= rating), rating)
