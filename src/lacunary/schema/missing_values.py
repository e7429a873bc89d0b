"""Missing-value codes, such as -999: their detection in a numeric column, and their replacement by null."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

_CONVENTIONAL_CODE = re.compile(
    r"-?(9+(\.9+)?|9+[678]|7{3,}|8{3,})|-[178]|-10{2,}|255|127|-128|-?3276[78]|65535|-?214748364[78]|4294967295"
)
_MAX_CODES_PER_SIDE = 4
_MIN_SPIKE_COUNT = 3
_MIN_VALUE_COUNT = 10
"""The number of other values below which their range is not known well enough."""
_MIN_CONTINUOUS_LEVELS = 10
_MIN_GAP_IN_TAIL_SCALES = 3
_MIN_GAP_IN_DEVIATIONS = 1.5
_MIN_GAP_IN_RANGES = 3


def format_code(value: float) -> str:
    return str(float(value)).removesuffix(".0")


def mask_codes(column: pl.Series, codes: Sequence[str]) -> pl.Series:
    """Return `column` with null where it holds one of `codes`. A numeric code matches any spelling of its number."""
    if not codes or not (column.dtype.is_numeric() or column.dtype in (pl.String, pl.Categorical, pl.Enum)):
        return column
    text_codes = pl.Series(list(codes), dtype=pl.String)
    numeric_codes = text_codes.cast(pl.Float64, strict=False).drop_nulls()
    if column.dtype.is_numeric():
        dtype = pl.Float32 if column.dtype == pl.Float32 else pl.Float64
        is_code = column.cast(dtype).is_in(numeric_codes.cast(dtype).implode())
    else:
        text = column.cast(pl.String).str.strip_chars()
        # A comma before exactly three digits may be a thousands separator.
        numbers = text.str.replace(r",(\d\d?|\d{4,})$", ".${1}").cast(pl.Float64, strict=False)
        is_code = text.is_in(text_codes.implode()) | numbers.is_in(numeric_codes.implode())
    return pl.select(pl.when(~is_code.fill_null(False)).then(column)).to_series().alias(column.name)


def detect_codes(column: pl.Series) -> list[float]:
    """Return the extreme values of a Float64 column that are codes: spikes that a wide gap separates from the rest.

    Zero is never a code. Neither is a cap, since the other values reach up to it.
    """
    values = column.drop_nulls().to_numpy()
    if len(values) <= _MIN_VALUE_COUNT or not any(_may_be_code(values, end) for end in (values.min(), values.max())):
        return []
    levels, counts = np.unique(values, return_counts=True)
    low_count, high_count = _count_candidates(levels), _count_candidates(levels[::-1])
    codes: list[float] = []
    for sign, candidate_count, opposite_count in ((1, high_count, low_count), (-1, low_count, high_count)):
        # With the sign applied, the candidates are the largest levels.
        signed_levels, signed_counts = (sign * levels[::sign])[opposite_count:], counts[::sign][opposite_count:]
        for code_count in range(max(candidate_count, 1), 0, -1):
            if _is_isolated(signed_levels, signed_counts, code_count, sign):
                codes += (sign * signed_levels[-code_count:]).tolist()
                break
    return sorted(codes)


def _is_conventional(value: float) -> bool:
    """Whether `value` is a customary code. It is rounded first, because a Float32 cannot represent 999.9."""
    return any(_CONVENTIONAL_CODE.fullmatch(text) for text in (format_code(value), f"{value:.7g}"))


def _may_be_code(values: np.ndarray, value: float) -> bool:
    return _is_conventional(value) or bool(abs(value) > 1 and (values == value).sum() >= _MIN_SPIKE_COUNT)


def _count_candidates(levels: np.ndarray) -> int:
    """Return the number of leading `levels` that are conventional codes."""
    is_conventional = [_is_conventional(level) for level in levels[:_MAX_CODES_PER_SIDE]]
    return [*is_conventional, False].index(False)


def _is_isolated(levels: np.ndarray, counts: np.ndarray, code_count: int, sign: int) -> bool:
    """Whether the last `code_count` of the ascending `levels` are codes. `sign` restores their original values."""
    other_levels, other_counts = levels[:-code_count], counts[:-code_count]
    if len(other_levels) < 2 or other_counts.sum() < _MIN_VALUE_COUNT:
        return False
    others = np.repeat(other_levels, other_counts)
    code, spike_count = sign * levels[-code_count], counts[-code_count:].sum()
    gap = levels[-code_count] - others[-1]
    is_continuous = len(other_levels) >= _MIN_CONTINUOUS_LEVELS
    is_far = gap >= _MIN_GAP_IN_RANGES * (others[-1] - others[0])
    if not _is_conventional(code):
        is_spike = spike_count >= max(2 * _MIN_SPIKE_COUNT, len(others) / 100)
        return bool(code != 0 and code == round(code) and is_spike and is_far and is_continuous)
    is_only_negative = sign < 0 and code < 0 and others[-1] <= 0
    if is_only_negative and code <= -99:
        return True
    if spike_count < _MIN_SPIKE_COUNT:
        return bool(is_far and is_continuous and abs(code) >= 999)
    if not is_continuous:
        # In a price list such as 9, 19, 29, 99, the last value is as real as the others.
        is_price_list = 2 * sum(format_code(level).endswith("9") for level in other_levels) > len(other_levels)
        return bool((is_far or (is_only_negative and gap >= 7)) and abs(code) > 1 and code != 9 and not is_price_list)
    tail = others[-int(np.clip(len(others) // 20, 5, 50)) - 1 :]
    tail_scale = max((tail[1:] - tail[0]).mean(), np.median(np.diff(other_levels[-6:])))
    is_beyond_tail = gap >= _MIN_GAP_IN_TAIL_SCALES * tail_scale
    return bool(is_beyond_tail and (is_only_negative or gap >= _MIN_GAP_IN_DEVIATIONS * others.std()))
