"""The in-memory data set: a table of samples, and rows of features for each modality."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from lacunary.io import limits

MAX_MODALITIES = 12
MAX_FEATURES = 8_192
MAX_SEQUENCE = 1_000_000
MAX_WORDS = 20_000
MAX_CLASSES = 1_000
MAX_SLOT_CELLS = 2**32

SAMPLE_SCHEMA = dict.fromkeys(("id", "group", "split", "label", "text"), pl.String) | {"score": pl.Float64}


@dataclass(frozen=True)
class Layout:
    """The roles of a modality's columns. A model reads later tables with the same roles."""

    features: Sequence[str]
    categories: Sequence[str] = ()
    """The categorical features."""
    clock: str | None = None
    """The name of the time column, if it is not `time`."""
    clock_unit: float = 1.0
    """In seconds."""
    ignored: Sequence[str] = ()
    detects_left_padding: bool = True
    """False for models before format 5, which read a pickle's leading zero rows as missing frames."""
    missing_values: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each feature, the codes that mean a missing value."""
    empty: Sequence[str] = ()
    """The features with no value in training. They are read as missing, whatever they hold."""


@dataclass(frozen=True)
class Modality:
    """Rows of features, sorted by sample and in sequence order within each."""

    columns: tuple[str, ...]
    values: np.ndarray
    """Rows x columns. NaN is a missing value; an all-NaN row is a dropped frame that keeps its position."""
    sample: np.ndarray
    """The index in `Dataset.samples` of each row's sample."""
    start: np.ndarray | None = None
    """Seconds, where the rows have timestamps."""
    end: np.ndarray | None = None
    words: np.ndarray | None = None
    tokens: np.ndarray | None = None
    """The id of each row's token, where the rows are an encoder's vectors of them."""
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each categorical column, its values. The column's cells are indices into them."""

    @property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.values).all(axis=1)

    def compute_offsets(self, sample_count: int) -> np.ndarray:
        """Return offsets such that sample i has the rows offsets[i]:offsets[i + 1]."""
        return np.searchsorted(self.sample, np.arange(sample_count + 1))

    def select_rows(self, rows: np.ndarray) -> Modality:
        arrays = {name: getattr(self, name) for name in ("values", "sample", "start", "end", "words", "tokens")}
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})


@dataclass(frozen=True)
class Dataset:
    samples: pl.DataFrame
    """The columns of `SAMPLE_SCHEMA`. All but id, group and split may be null."""
    modalities: Mapping[str, Modality]
    origin: str = "the data"
    """The name of the data source, for messages."""
    audit: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """For each modality, counts of missing and anomalous values in the input."""
    extractor: Mapping[str, Any] | None = None
    """The settings of `extract`, if it made this data."""
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    """The layout of each modality that was read from a table."""
    targets: Mapping[str, str] = field(default_factory=dict)
    """The columns of a wide table that contain the `label` and the `score`."""

    def __len__(self) -> int:
        return self.samples.height

    def take(self, indices: np.ndarray) -> Dataset:
        """Return the samples at the ascending `indices`."""
        if len(indices) == len(self):
            return self
        position = np.full(len(self), -1)
        position[indices] = np.arange(len(indices))
        selected = {name: rows.select_rows(position[rows.sample] >= 0) for name, rows in self.modalities.items()}
        return replace(
            self,
            samples=self.samples[indices],
            modalities={name: replace(rows, sample=position[rows.sample]) for name, rows in selected.items()},
        )

    def filter(self, condition: pl.Expr) -> Dataset:
        return self.take(np.flatnonzero(self.samples.select(condition).to_series().to_numpy()))


def build_sample_table(columns: Mapping[str, Any]) -> pl.DataFrame:
    """Return a table with every column of SAMPLE_SCHEMA. `group` defaults to `id`, and `split` to "train"."""
    frame = pl.DataFrame(dict(columns))
    absent = [pl.lit(None).alias(name) for name in SAMPLE_SCHEMA if name not in columns]
    frame = frame.with_columns(absent).select(pl.col(name).cast(kind) for name, kind in SAMPLE_SCHEMA.items())
    return frame.with_columns(pl.col("group").fill_null(pl.col("id")), pl.col("split").fill_null("train"))


def build_column_names(prefix: str, width: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{index}" for index in range(width))


def find_zero_rows(values: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose observed cells are all zero, and that have at least one."""
    zero = values == 0
    return (zero | np.isnan(values)).all(axis=1) & zero.any(axis=1)


def mask_infinities(values: np.ndarray) -> dict[str, int]:
    """Replace infinities by NaN in place, and return the audit counts."""
    missing_count = int(np.isnan(values).sum())
    infinite = np.isinf(values)
    values[infinite] = np.nan
    return {
        "rows": len(values),
        "empty or NaN cells": missing_count,
        "infinite cells": int(infinite.sum()),
        "all-zero rows": int(find_zero_rows(values).sum()),
    }


def count_absent_samples(modality: Modality, sample_count: int) -> dict[str, int]:
    return {"absent samples": sample_count - len(np.unique(modality.sample[modality.observed]))}


def check_size(origin: str, features: int, lengths: Sequence[int] | np.ndarray) -> None:
    limits.check_size(origin, "the number of features", features, MAX_FEATURES)
    limits.check_size(origin, "the number of rows of one sample", int(np.max(lengths, initial=0)), MAX_SEQUENCE)
