"""Resamples sequences of any length to a fixed number of slots, with masks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.fusion.alignment.clock import Clock, Span, fit_clock
from lacunary.fusion.alignment.inputs import Input, fit_input
from lacunary.fusion.alignment.offsets import synchronize_clocks
from lacunary.fusion.data.dataset import MAX_SLOT_CELLS, Dataset, Modality
from lacunary.io import limits

_BLOCK_CELLS = 2**22


@dataclass(frozen=True)
class Slots:
    values: list[np.ndarray]
    """For each modality, samples x slots x channels in float16; zero where the mask is False.

    A static modality has one slot, which is broadcast to all slots. Unless the modality is a signal, an empty cell is
    NaN.
    """
    masks: np.ndarray
    """Samples x modalities x slots; true where something was observed."""

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, rows: np.ndarray | slice) -> Slots:
        return Slots([values[rows] for values in self.values], self.masks[rows])

    def select_modalities(self, modalities: tuple[int, ...]) -> Slots:
        return Slots([self.values[index] for index in modalities], self.masks[:, list(modalities)])


@dataclass(frozen=True)
class Adapter:
    """The fitted preprocessing: converts a Dataset to Slots."""

    slots: int
    clock: Clock
    inputs: Mapping[str, Input]

    @property
    def alignment(self) -> dict[str, str]:
        return {name: "time" if name in self.clock.steps else "progress" for name in self.inputs}

    def preprocess(self, data: Dataset) -> Dataset:
        """Return `data` with only the model's modalities, on one clock, and with columns encoded as the model's
        channels.
        """
        modalities = {name: data.modalities[name] for name in self.inputs if name in data.modalities}
        for name in self.inputs:
            if name not in modalities:
                print_note(f"{data.origin} has no {name}; it is treated as missing.")
            elif name in self.clock.steps and modalities[name].start is None:
                raise InputError(
                    f"{data.origin}: {name} has no timestamps, and the model aligns it by time. "
                    "Add `time` or `start` and `end`, or fit on data without them."
                )
            elif name not in self.clock.steps and modalities[name].start is not None and self.get_slot_count(name) > 1:
                print_note(
                    f"{data.origin}: the model aligns {name} by relative progress, so its timestamps are ignored."
                )
        matched = {
            name: self.inputs[name].match_columns(rows, f"{data.origin}: {name}") for name, rows in modalities.items()
        }
        return synchronize_clocks(self.encode(replace(data, modalities=matched)), self.clock)

    def encode(self, data: Dataset) -> Dataset:
        """Return `data`, which has the model's columns, with padding removed and categories one-hot encoded."""
        modalities = {name: rows for name, rows in data.modalities.items() if name in self.inputs}
        return replace(data, modalities={name: self.inputs[name].encode(rows) for name, rows in modalities.items()})

    def get_slot_count(self, name: str) -> int:
        return 1 if self.inputs[name].kind == "static" else self.slots

    def __call__(self, data: Dataset) -> Slots:
        cells = len(data) * sum(self.get_slot_count(name) * spec.channels for name, spec in self.inputs.items())
        limits.check_size(data.origin, "samples x slots x features", cells, MAX_SLOT_CELLS)
        spans = self.clock.normalize_spans(data).spans
        filled = [self.resample(name, data.modalities.get(name), spans.get(name), len(data)) for name in self.inputs]
        return Slots([values for values, _ in filled], np.stack([mask for _, mask in filled], axis=1))

    def resample(
        self, name: str, rows: Modality | None, span: Span | None, sample_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each slot's overlap-weighted mean of the rows, and the mask of observed slots."""
        spec = self.inputs[name]
        length = self.get_slot_count(name)
        values = np.zeros((sample_count, length, spec.channels), np.float16)
        mask = np.zeros((sample_count, self.slots), bool)
        if rows is None or span is None:
            return values, mask
        bounds = rows.compute_offsets(sample_count)
        block = max(1, _BLOCK_CELLS // (spec.channels * max(length, len(rows.sample) // max(sample_count, 1))))
        fill_value = 0.0 if spec.kind == "signal" and not spec.forward_fills else np.nan
        for first in range(0, sample_count, block):
            last = min(first + block, sample_count)
            part = slice(bounds[first], bounds[last])
            weights = compute_overlaps(rows.sample[part] - first, span[0][part], span[1][part], last - first, length)
            pooled, is_observed = pool_rows(weights, spec.scaler(rows.values[part]), spec.dense, fill_value)
            pooled = pooled.reshape(last - first, length, -1)
            is_observed = is_observed.reshape(last - first, length)
            if spec.forward_fills and np.isnan(pooled[is_observed]).any():
                pooled = forward_fill(pooled)
            pooled[~is_observed] = 0
            values[first:last] = pooled
            mask[first:last] = is_observed
        return values, mask


def fit_adapter(data: Dataset, train: np.ndarray, slots: int) -> Adapter:
    """Learn the clock and the inputs from the samples where `train` is true."""
    # A single row's timestamp is informative only relative to a timestamped sequence.
    has_timed_sequence = any(
        rows.start is not None and (np.diff(rows.sample) == 0).any() for rows in data.modalities.values()
    )
    inputs = {}
    timing_only = {}
    for name, rows in sorted(data.modalities.items()):
        spec = fit_input(rows, train[rows.sample], slots, has_timed_sequence and rows.start is not None)
        if spec is None:
            print_note(f"{data.origin}: no training sample has {name}, so the model ignores it.")
            continue
        inputs[name] = spec
        if spec.kind != "static":
            timing_only[name] = replace(rows, values=rows.values[:, :0])
    if not inputs:
        raise InputError(
            f"{data.origin}: the training samples have no features. "
            "Add a table such as audio.csv beside samples.csv, or a `text` column."
        )
    return Adapter(slots, fit_clock(replace(data, modalities=timing_only).take(np.flatnonzero(train))), inputs)


def forward_fill(values: np.ndarray) -> np.ndarray:
    """Replace each NaN in samples x slots x channels by the channel's previous value, else its first, else 0."""
    is_observed = ~np.isnan(values)
    positions = np.where(is_observed, np.arange(values.shape[1])[:, None], is_observed.argmax(axis=1)[:, None])
    return np.nan_to_num(np.take_along_axis(values, np.maximum.accumulate(positions, axis=1), axis=1))


def compute_overlaps(
    sample: np.ndarray, start: np.ndarray, end: np.ndarray, sample_count: int, slot_count: int
) -> sparse.csr_array:
    """Return (samples x slots) x rows: the fraction of each slot that each row covers.

    An instant counts in its slot.
    """
    start = start * slot_count
    end = end * slot_count
    epsilon = 1e-3
    first = np.clip(np.floor(start + epsilon), 0, slot_count - 1).astype(np.int64)
    last = np.clip(np.ceil(end - epsilon) - 1, first, slot_count - 1).astype(np.int64)
    counts = last - first + 1
    row = np.repeat(np.arange(len(sample)), counts)
    slot = first[row] + np.arange(len(row)) - (np.cumsum(counts) - counts)[row]
    fraction = np.maximum(np.minimum(end[row], slot + 1) - np.maximum(start[row], slot), epsilon)
    shape = (sample_count * slot_count, len(sample))
    return sparse.csr_array((fraction.astype(np.float32), (sample[row] * slot_count + slot, row)), shape)


def pool_rows(
    weights: sparse.csr_array, values: np.ndarray, with_std: bool = False, fill_value: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return weighted means of the observed cells (`fill_value` if there are none), and which output rows have any."""
    is_observed = ~np.isnan(values)
    is_complete = is_observed.all()
    values = values if is_complete else np.where(is_observed, values, np.float32(0))
    total = weights @ (is_observed[:, :1] if is_complete else is_observed).astype(np.float32)
    divisor = np.maximum(total, np.float32(1e-12))
    mean = weights @ values / divisor
    parts = [mean, np.sqrt(np.maximum(weights @ values**2 / divisor - mean**2, 0))] if with_std else [mean]
    mean = np.hstack([np.where(total > 0, part, np.float32(fill_value)) for part in parts])
    return mean, (total > 0).any(axis=1)
