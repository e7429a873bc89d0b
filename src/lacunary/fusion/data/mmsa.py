"""MMSA's and MulT's pickles (`aligned_50.pkl`, `senti_data.pkl`): padded arrays under train, valid and test."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from lacunary.errors import InputError
from lacunary.fusion.data.dataset import (
    Dataset,
    Modality,
    build_column_names,
    build_sample_table,
    check_size,
    count_absent_samples,
    find_zero_rows,
    mask_infinities,
)
from lacunary.fusion.data.padding import find_nonzero_rows, find_sequence_starts
from lacunary.io.arrays import read_pickle
from lacunary.io.tables import cells

CLASSES = ("negative", "neutral", "positive")
_SPLITS = ("train", "valid", "test")
_MODALITIES = ("audio", "text", "vision")


def read_mmsa(path: Path, labelled: Collection[str], detect_left_padding: bool = True) -> Dataset:
    content = read_pickle(path)
    splits = [name for name in _SPLITS if isinstance(content, dict) and name in content]
    if not splits or not all(isinstance(content[name], dict) and "id" in content[name] for name in splits):
        raise InputError(
            f"{path} is not an MMSA pickle: expected a dict of train, valid and test, each a dict with `id` "
            "and arrays of features. Pass such a file, or a directory with samples.csv."
        )
    parts = {name: _PickledSplit(f"{path}, {name}", content[name]) for name in splits if len(content[name]["id"])}
    if not parts:
        raise InputError(f"{path} lists no samples. Check that the file is complete.")
    samples = pl.concat(part.read_samples(name, name in labelled) for name, part in parts.items())
    ids = samples["id"]
    cells.reject_cells(
        str(path), ids, ~ids.is_first_distinct(), "is a duplicate id. Each sample must have a unique id."
    )
    modalities = {}
    audit = {}
    if detect_left_padding:
        for part in parts.values():
            part.detect_left_padding()
    for name in _MODALITIES:
        if any(name in part.fields for part in parts.values()):
            modalities[name], audit[name] = _read_modality(name, list(parts.values()))
    return Dataset(samples, modalities, str(path), audit)


class _PickledSplit:
    """One split's fields, each validated on access."""

    def __init__(self, origin: str, fields: dict[str, Any]) -> None:
        self.origin = origin
        self.fields = fields
        self.size = len(fields["id"])
        self.sequence_starts: dict[str, np.ndarray] = {}

    def detect_left_padding(self) -> None:
        """Set `sequence_starts`. Files with lengths or an attention mask are MMSA's, and always right-padded."""
        if self.fields.keys().isdisjoint(["text_bert", *(f"{name}_lengths" for name in _MODALITIES)]):
            masks = {name: find_nonzero_rows(self.read_array(name, 3)) for name in _MODALITIES if name in self.fields}
            self.sequence_starts = find_sequence_starts(masks)

    def read_array(self, key: str, dimensions: int) -> np.ndarray:
        try:
            array = np.asarray(self.fields[key])
            array = array if array.dtype.kind in "biuf" else array.astype(np.float64)
        except TypeError, ValueError:
            raise InputError(
                f"{self.origin}: `{key}` is not an array of numbers. Save it as a numeric array."
            ) from None
        array = array.reshape(-1) if dimensions == 1 else array
        if array.ndim != dimensions or len(array) != self.size:
            raise InputError(
                f"{self.origin}: `{key}` has shape {array.shape}. It needs {dimensions} dimensions, "
                f"the first of size {self.size} like `id`."
            )
        return array

    def read_scores(self) -> pl.Series | None:
        """Return the scores: MMSA's `regression_labels`, or MulT's `labels`."""
        key = next((key for key in ("regression_labels", "labels") if key in self.fields), None)
        if key is None:
            return None
        if (values_per_sample := np.size(self.fields[key]) // self.size) > 1:
            raise InputError(
                f"{self.origin}: `{key}` has {values_per_sample} values for each sample, and a model predicts one "
                "score. "
                "Save the one that you want as `regression_labels`."
            )
        scores = self.read_array(key, 1).astype(np.float64)
        return pl.Series(np.where(np.isfinite(scores), scores, np.nan)).fill_nan(None)

    def read_ids(self) -> pl.Series:
        """Return the sample ids. MulT may give each as a video, a start and an end."""
        parts = np.asarray(self.fields["id"], dtype=object).reshape(self.size, -1)
        return cells.parse_ids(pl.Series("id", ["$_$".join(map(_decode_string, row)) for row in parts]), self.origin)

    def read_strings(self, key: str) -> pl.Series:
        items = np.asarray(self.fields[key], dtype=object).reshape(-1)
        if len(items) != self.size:
            raise InputError(f"{self.origin}: `{key}` needs one entry for each of the {self.size} samples.")
        return pl.Series(key, [_decode_string(item) for item in items])

    def read_samples(self, split: str, labelled: bool) -> pl.DataFrame:
        ids = self.read_ids()
        columns = {"id": ids, "group": ids.str.split("$_$").list.first(), "split": [split] * self.size}
        if "raw_text" in self.fields:
            columns["text"] = self.read_strings("raw_text")
        if labelled and (scores := self.read_scores()) is not None:
            columns["score"] = scores
        if labelled and "classification_labels" in self.fields:
            codes = pl.Series("classification_labels", self.read_array("classification_labels", 1))
            codes = codes.cast(pl.Float64).fill_nan(None)
            labels = codes.replace_strict([0.0, 1.0, 2.0], CLASSES, default=None, return_dtype=pl.String)
            cells.reject_cells(
                self.origin, codes, labels.is_null() & codes.is_not_null(), "is not 0, 1 or 2. Correct it."
            )
            columns["label"] = labels
        return build_sample_table(columns)

    def read_bert_inputs(self, steps: int) -> np.ndarray | None:
        """Return samples x (token ids, attention mask, segment) x steps; None if absent or of another length."""
        if "text_bert" not in self.fields:
            return None
        inputs = self.read_array("text_bert", 3)
        if inputs.shape[1] != 3 and inputs.shape[2] == 3:
            inputs = inputs.transpose(0, 2, 1)
        if inputs.shape[1] != 3:
            raise InputError(
                f"{self.origin}: `text_bert` has shape {inputs.shape}. It needs token ids, an attention mask and "
                "segments, as samples x 3 x steps or samples x steps x 3."
            )
        return inputs if inputs.shape[2] == steps else None

    def find_sequence_rows(self, name: str, values: np.ndarray) -> tuple[np.ndarray, dict[str, int]]:
        """Return a samples x steps mask of the rows that are not padding, and audit counts."""
        steps = np.arange(values.shape[1])
        if name in self.sequence_starts:
            return steps >= self.sequence_starts[name][:, None], {}
        is_nonzero = find_nonzero_rows(values)
        attention = None if (bert := self.read_bert_inputs(len(steps))) is None else bert[:, 1] > 0
        if name == "text" and attention is not None:
            return attention, {"rows outside the attention mask": int((is_nonzero & ~attention).sum())}
        last = (is_nonzero * (steps + 1)).max(axis=1, initial=0)
        if f"{name}_lengths" in self.fields:
            declared_lengths = self.read_array(f"{name}_lengths", 1)
            beyond = is_nonzero & (steps >= declared_lengths[:, None])
            return steps < np.fmax(declared_lengths, last)[:, None], {
                "rows kept beyond the stated length": int(beyond.sum()),
                "samples with such rows": int(beyond.any(axis=1).sum()),
            }
        # In an aligned file step i is token i, so missing trailing frames still count towards the length.
        return steps < np.maximum(last, 0 if attention is None else attention.sum(axis=1))[:, None], {}


def _decode_string(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def _read_modality(name: str, parts: list[_PickledSplit]) -> tuple[Modality, dict[str, int]]:
    audit: Counter[str] = Counter()
    blocks: list[np.ndarray] = []
    sample_indices = []
    tokens = []
    split_offsets = np.cumsum([0, *(part.size for part in parts)])
    for part, first in zip(parts, split_offsets, strict=False):
        if name not in part.fields:
            continue
        padded = part.read_array(name, 3)
        check_size(f"{part.origin}, {name}", padded.shape[2], [padded.shape[1]])
        if blocks and blocks[0].shape[1] != padded.shape[2]:
            raise InputError(
                f"{part.origin}: `{name}` has a different number of features than in the other splits. "
                "Use the same features in every split."
            )
        keep_mask, counts = part.find_sequence_rows(name, padded)
        with np.errstate(over="ignore"):
            blocks.append(padded[keep_mask].astype(np.float32, copy=False))
        sample_indices.append(first + np.nonzero(keep_mask)[0])
        if name == "text" and (bert := part.read_bert_inputs(padded.shape[1])) is not None:
            tokens.append(np.nan_to_num(bert[:, 0][keep_mask], posinf=0, neginf=0).astype(np.int64))
        audit.update(mask_infinities(blocks[-1]) | {"padding rows": int((~keep_mask).sum())} | counts)
        blocks[-1][find_zero_rows(blocks[-1])] = np.nan
        # The padded float64 arrays are most of the peak memory.
        del part.fields[name]
    values = np.concatenate(blocks)
    ids = np.concatenate(tokens) if len(tokens) == len(blocks) else None
    modality = Modality(build_column_names(name, values.shape[1]), values, np.concatenate(sample_indices), tokens=ids)
    return modality, dict(audit) | count_absent_samples(modality, int(split_offsets[-1]))
