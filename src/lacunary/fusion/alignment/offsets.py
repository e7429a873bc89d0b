"""Detects and shifts modalities whose timestamps have a different origin, as with unsynchronized sensors."""

from dataclasses import replace

import numpy as np

from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.fusion.alignment.clock import (
    MAX_GAP_RATIO,
    MIN_AGREEMENT,
    Clock,
    Span,
    are_disjoint,
    compute_gaps,
    compute_time_steps,
)
from lacunary.fusion.data.dataset import Dataset

_MIN_SAMPLES = 10
_REMEDY = "If they were recorded together, use the same time origin for all of them."


def synchronize_clocks(data: Dataset, fitted: Clock | None = None) -> Dataset:
    """Return `data` with all modalities on one time origin. `fitted` gives their relation in training."""
    extents = (fitted or Clock(compute_time_steps(data))).compute_extents(data)
    modalities = dict(data.modalities)
    other_extent = None
    for name, extent in extents.items():
        if (
            other_extent is not None
            and (shift := _compute_shift(data.origin, name, extent, other_extent, fitted)).any()
        ):
            rows = modalities[name]
            start, end = (None if edge is None else edge - shift[rows.sample] for edge in (rows.start, rows.end))
            modalities[name] = replace(rows, start=start, end=end)
            extent = (extent[0] - shift, extent[1] - shift)
        other_extent = (
            extent
            if other_extent is None
            else (np.fmin(other_extent[0], extent[0]), np.fmax(other_extent[1], extent[1]))
        )
    return replace(data, modalities=modalities)


def _compute_shift(origin: str, name: str, extent: Span, other_extent: Span, fitted: Clock | None) -> np.ndarray:
    """Return the seconds to subtract from each sample's timestamps."""
    gaps = compute_gaps(extent, other_extent)
    length = np.maximum(extent[1] - extent[0], other_extent[1] - other_extent[0])
    has_both = ~np.isnan(gaps)
    if not (gaps > 0).any():
        return np.zeros(len(gaps))
    length = np.maximum(length, fitted.median_duration if fitted and fitted.median_duration else np.nanmedian(length))
    is_distant = (gaps > MAX_GAP_RATIO * length) & (length > 0)
    message = f"{origin}: {name} lies about {np.median(gaps[gaps > 0]):.3g} s apart from the other modalities"
    if fitted is None:
        can_shift = _can_shift_in_training(gaps[has_both], is_distant[has_both], message)
    else:
        can_shift = _can_shift_in_prediction(gaps[has_both], is_distant[has_both], message, name, fitted)
    if not can_shift or not is_distant.any():
        return np.zeros(len(gaps))
    print_note(
        f"{message} in {format_count(int(is_distant.sum()), 'sample')}, so it is assumed to have a different time "
        "origin, and is shifted to start with them."
    )
    offset = extent[0] - np.where(has_both, other_extent[0], np.nanmedian(other_extent[0]))
    # A sample that lacks the other modalities is shifted like the other samples.
    is_isolated = (
        ~has_both & _is_nearly_all(is_distant[has_both]) & (np.abs(offset) > MAX_GAP_RATIO * length[is_distant].min())
    )
    return np.where(
        is_distant | is_isolated, _unify_offsets(offset, is_distant, float(np.median(length[is_distant]))), 0.0
    )


def _is_nearly_all(is_distant: np.ndarray) -> bool:
    return bool(is_distant.mean() >= MIN_AGREEMENT)


def _can_shift_in_training(gaps: np.ndarray, is_distant: np.ndarray, message: str) -> bool:
    if not _is_nearly_all(is_distant) and are_disjoint(gaps[~is_distant]):
        print_note(f"{message}, so they are treated as consecutive. {_REMEDY}")
        return False
    return True


def _can_shift_in_prediction(gaps: np.ndarray, is_distant: np.ndarray, message: str, name: str, fitted: Clock) -> bool:
    """Return whether to shift. Raise InputError for a gap unlike those of training whose correction is ambiguous."""
    # A model without a stored median duration may have been trained on such offsets.
    can_shift = bool(fitted.median_duration) and name not in fitted.consecutive
    max_gap = 1.1 * fitted.window or np.inf
    if can_shift:
        is_anomalous = not _is_nearly_all(is_distant) and are_disjoint(
            gaps[~is_distant] - (0 if len(gaps) >= _MIN_SAMPLES else max_gap)
        )
    else:
        is_anomalous = are_disjoint(gaps - max_gap) or (_is_nearly_all(is_distant) and bool(fitted.median_duration))
    if is_anomalous:
        raise InputError(f"{message}, unlike in training, so it probably has a different time origin. {_REMEDY}")
    if _is_nearly_all(is_distant) and not can_shift:
        print_note(f"{message}. {_REMEDY} Then fit again.")
    return can_shift


def _unify_offsets(offset: np.ndarray, is_distant: np.ndarray, length: float) -> np.ndarray:
    """Use the median offset for all samples that agree with it, so that a missing beginning remains a gap."""
    common = np.median(offset[is_distant])
    agree = np.abs(offset - common) < length
    return np.where(agree & (agree[is_distant].mean() >= MIN_AGREEMENT), common, offset)
