"""The model's specification of one modality, and the encoding of its columns as channels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.fusion.alignment.scaler import Scaler, fit_scaler
from lacunary.fusion.data.columns import format_names
from lacunary.fusion.data.dataset import Modality, find_zero_rows

Kind = Literal["signal", "irregular", "static"]
"""A regularly sampled sequence; a sequence whose features have different timestamps; or one row per sample."""

MAX_LEVELS = 256
EMBEDDING_WIDTH = 256
"""A modality with more channels is treated as a pretrained embedding."""
_MAX_DENSE_FEATURES = 16
_IRREGULAR_MISSING_FRACTION = 1 / 3
_SAMPLED_ROWS = 5_000


@dataclass(frozen=True)
class Input:
    """One modality's columns, scaler and missing-value rules."""

    columns: tuple[str, ...]
    scaler: Scaler
    dense: bool
    """Whether a slot stores its rows' standard deviation as well as their mean. For narrow, high-rate signals."""
    zero_padding: bool
    """Whether an all-zero row is treated as missing."""
    kind: Kind = "signal"
    forward_fills: bool = False
    """Whether a signal's missing cell takes the previous value. Otherwise it takes the median."""
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each category column, the values that have a channel."""

    @property
    def feature_indices(self) -> tuple[int, ...]:
        """For each channel, the index of its source column."""
        widths = [len(self.levels[name]) if name in self.levels else 1 for name in self.columns]
        return tuple(np.repeat(np.arange(len(widths)), widths).tolist()) * (2 if self.dense else 1)

    @property
    def channels(self) -> int:
        return len(self.feature_indices)

    def encode(self, rows: Modality) -> Modality:
        """Return `rows`, which have this input's columns, with padding removed and categories one-hot encoded."""
        return encode_one_hot(mask_zero_rows(rows) if self.zero_padding else rows, self.levels)

    def match_columns(self, rows: Modality, origin: str) -> Modality:
        """Return `rows` with this input's columns in order. An absent column is filled with NaN."""
        if rows.columns != self.columns:
            rows = self._reorder_columns(rows, origin)
        is_empty = np.isnan(rows.values).all(axis=0)
        if is_empty.any() and not is_empty.all():
            names = format_names([name for name, absent in zip(self.columns, is_empty, strict=True) if absent])
            print_note(f"{origin} has no value at all for {names}; they are treated as missing.")
        for name, trained_levels in self.levels.items():
            input_levels = rows.levels.get(name, ())
            if unseen := [
                level
                for level, index in zip(input_levels, _find_indices(input_levels, trained_levels), strict=True)
                if index is None
            ]:
                print_note(
                    f"{origin}, {name}: {format_names(unseen, 5)} had too few training examples, and are treated "
                    "as missing."
                )
        return rows

    def _reorder_columns(self, rows: Modality, origin: str) -> Modality:
        order = _find_indices(self.columns, rows.columns)
        absent = [name for name, index in zip(self.columns, order, strict=True) if index is None]
        extra = [rows.columns[index] for index in sorted(set(range(len(rows.columns))) - set(order))]
        # An embedding that lacks many columns comes from a different encoder.
        max_absent = (
            len(order) // 10
            if len(order) > EMBEDDING_WIDTH
            else len(order)
            if self.kind != "signal" or self.forward_fills
            else 0
        )
        if extra or len(absent) > max_absent:
            raise InputError(
                f"{origin} has {format_count(len(rows.columns), 'feature')} and the model was fitted on {len(order)}; "
                f"they differ in {format_names(absent + extra, 5)}. Provide the same features, or refit the model."
            )
        padded = np.pad(rows.values, ((0, 0), (0, 1)), constant_values=np.nan)
        sources = {
            name: rows.columns[index] for name, index in zip(self.columns, order, strict=True) if index is not None
        }
        levels = {name: rows.levels[source] for name, source in sources.items() if source in rows.levels}
        values = padded[:, [-1 if index is None else index for index in order]]
        return replace(rows, columns=self.columns, values=values, levels=levels)


def fit_input(rows: Modality, train: np.ndarray, slots: int, timed: bool) -> Input | None:
    """Fit on the rows where `train` is true; None if all are missing. A `timed` single row is not static."""
    one_row = bool(np.bincount(rows.sample[train], minlength=1).max() == 1)
    zero_padding = detect_zero_padding(rows, train, one_row)
    rows = mask_zero_rows(rows) if zero_padding else rows
    row_indices = np.flatnonzero(train & rows.observed)
    if not len(row_indices):
        return None
    levels = {name: _select_frequent_levels(rows, name, row_indices) for name in rows.levels}
    encoded = encode_one_hot(rows, levels)
    missing_fraction = float(np.isnan(rows.values[_subsample(row_indices)]).mean())
    length = np.median(np.unique(rows.sample[row_indices], return_counts=True)[1])
    dense = bool(length * (1 - missing_fraction) >= 2 * slots and len(encoded.columns) <= _MAX_DENSE_FEATURES)
    kind: Kind = "signal"
    if one_row and not timed:
        kind = "static"
    elif missing_fraction >= _IRREGULAR_MISSING_FRACTION and not dense and len(encoded.columns) <= EMBEDDING_WIDTH:
        kind = "irregular"
    return Input(
        rows.columns, fit_scaler(encoded.values, row_indices), dense, zero_padding, kind, kind == "signal", levels
    )


def detect_zero_padding(rows: Modality, train: np.ndarray, one_row: bool) -> bool:
    """Return whether enough features are continuous and rarely zero that an all-zero row must be padding.

    Flags, counts and categories can be all zero. So can a few per-sample amounts, such as spending.
    """
    values = rows.values[_subsample(np.flatnonzero(train & rows.observed))]
    values = values[~find_zero_rows(values)]
    if rows.levels or not len(values):
        return False
    observed_counts = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    is_rarely_zero = (values == 0).sum(axis=0) < 0.05 * observed_counts
    has_many_values = (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0) >= np.minimum(20, observed_counts // 2)
    is_real_valued = ((values < 0) | (values % 1 > 0)).any(axis=0)
    # In an irregular sequence, a row may contain a single measurement, which may be zero.
    is_mostly_observed = observed_counts > (1 - _IRREGULAR_MISSING_FRACTION) * len(values)
    return bool(
        (is_rarely_zero & has_many_values & is_real_valued & is_mostly_observed).sum()
        >= max(8 if one_row else 3, values.shape[1] / 3)
    )


def mask_zero_rows(rows: Modality) -> Modality:
    zero = find_zero_rows(rows.values)
    return replace(rows, values=np.where(zero[:, None], np.nan, rows.values)) if zero.any() else rows


def encode_one_hot(rows: Modality, levels: Mapping[str, Sequence[str]]) -> Modality:
    """Replace each category column by one column per level. An unknown level gives NaN in all of them."""
    if not levels:
        return rows
    blocks = []
    columns = []
    for name, cells in zip(rows.columns, rows.values.T, strict=True):
        if name in levels:
            size = len(levels[name])
            table = np.vstack([np.eye(size, dtype=np.float32), np.full(size, np.nan, np.float32)])
            positions = np.array(
                [-1 if index is None else index for index in _find_indices(rows.levels.get(name, ()), levels[name])]
            )
            blocks.append(table[np.append(positions, -1).astype(int)[np.nan_to_num(cells, nan=-1).astype(int)]])
            columns += [f"{name}={level}" for level in levels[name]]
        else:
            blocks.append(cells[:, None])
            columns.append(name)
    return replace(rows, columns=tuple(columns), values=np.hstack(blocks), levels={})


def _select_frequent_levels(rows: Modality, name: str, row_indices: np.ndarray) -> list[str]:
    cells = rows.values[row_indices, rows.columns.index(name)]
    counts = Counter(cells[~np.isnan(cells)].astype(int).tolist())
    return sorted(rows.levels[name][index] for index, _ in counts.most_common(MAX_LEVELS)) or [""]


def _find_indices(names: Sequence[str], candidates: Sequence[str]) -> list[int | None]:
    """Return each name's index in `candidates`, or None. An exact match precedes a case-insensitive one."""
    position = {name.casefold(): index for index, name in enumerate(candidates)} | {
        name: index for index, name in enumerate(candidates)
    }
    return [position.get(name, position.get(name.casefold())) for name in names]


def _subsample(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // _SAMPLED_ROWS + 1]
