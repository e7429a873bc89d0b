"""Codecs that encode one table column as numbers that can be averaged, and decode estimates to valid values."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import stats

from lacunary.attrs.storage import stored
from lacunary.errors import InputError
from lacunary.graph.content import ContentEncoder
from lacunary.graph.features import ColumnKind, TableFeatures
from lacunary.io.tables.cells import extract_significant_digits, try_parse_dates

_MAX_ORDINAL_LEVELS, _FLOAT_DIGITS = 12, 15
_TEXT_WIDTH, _MAX_TEXT_CANDIDATES = 16, 1_000
_MIN_SKEWNESS, _MIN_SKEW_SAMPLE_SIZE = 1.5, 20
_MIN_IDENTIFIER_UNIQUENESS, _MIN_IDENTIFIER_COUNT = 0.95, 20
_PROSE_PATTERN = r"\p{L}\W*\s\W*\p{L}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"


@stored("Blank", "empty")
@dataclass(frozen=True)
class IgnoredCodec:
    """A column that is neither read nor imputed: it has no known value, or holds identifiers."""

    empty: pl.Series

    def encode(self, cells: pl.Series) -> np.ndarray:
        return np.zeros((len(cells), 1))

    def decode(self, encoded: np.ndarray) -> pl.Series:
        return self.empty.clear(len(encoded))


@stored("Number", "low", "high", "decimals", "digits", "unit")
@dataclass(frozen=True)
class NumberCodec:
    """A continuous column. Decoded values keep the range and precision of the known ones."""

    low: float
    high: float
    decimals: int | None
    digits: int
    """The number of significant digits, used when six decimals are too few."""
    asinh_scale: float | None
    """If set, values are encoded as asinh(x / asinh_scale), which reduces skew and accepts zero and negative values."""

    @staticmethod
    def fit(known: pl.Series, rescale: bool) -> NumberCodec:
        values = known.to_numpy()
        decimals = next(
            (decimal_count for decimal_count in range(7) if (values.round(decimal_count) == values).all()), None
        )
        digits = extract_significant_digits(known).str.len_bytes().to_numpy().max() if decimals is None else 0
        return NumberCodec(
            values.min(), values.max(), decimals, digits, choose_asinh_scale(values) if rescale else None
        )

    def encode(self, cells: pl.Series) -> np.ndarray:
        values = cells.fill_null(0).to_numpy()[:, None]
        return np.arcsinh(values / self.asinh_scale) if self.asinh_scale else values

    def decode(self, encoded: np.ndarray, rounding: Callable[[np.ndarray], np.ndarray] = np.round) -> pl.Series:
        values = np.sinh(encoded[:, 0].clip(-700, 700)) * self.asinh_scale if self.asinh_scale else encoded[:, 0]
        clipped = values.astype(np.float64).clip(self.low, self.high)
        if self.decimals is not None:
            return pl.Series(rounding((clipped * 10**self.decimals).round(6)) / 10**self.decimals)
        if self.digits > _FLOAT_DIGITS:
            return pl.Series(clipped)
        return pl.Series([float(f"{value:.{self.digits}g}") for value in clipped], dtype=pl.Float64)


@stored("Choice", "levels")
@dataclass(frozen=True)
class CategoryCodec:
    """A one-hot encoded column. An estimate holds the probability of each level."""

    levels: pl.Series

    @property
    def is_ordinal(self) -> bool:
        """Whether the levels are a few integers in ascending order, such as ratings."""
        return self.levels.dtype.is_numeric()

    def encode(self, cells: pl.Series) -> np.ndarray:
        return encode_levels(cells, self.levels)[:, None] == np.arange(len(self.levels))

    def decode(self, encoded: np.ndarray) -> pl.Series:
        return self.levels.gather(find_quantile_level(encoded, 0.5) if self.is_ordinal else encoded.argmax(axis=1))


@stored("Date", "dates", "seconds", "ranks")
@dataclass(frozen=True)
class DateCodec:
    """Encodes a date as its rank among the known dates, so that decoded dates keep the input's format."""

    dates: pl.Series
    seconds: np.ndarray
    ranks: np.ndarray

    @staticmethod
    def fit(known: pl.Series, seconds: pl.Series) -> DateCodec:
        unique_seconds, first_indices, counts = np.unique(seconds.to_numpy(), return_index=True, return_counts=True)
        return DateCodec(known.gather(first_indices), unique_seconds, counts.cumsum() - counts)

    def parse_seconds(self, cells: pl.Series) -> np.ndarray:
        """Return Unix times in seconds. The known dates determine whether the day or the month comes first."""
        seconds = try_parse_dates(pl.concat([self.dates, cells]))
        if seconds is None:
            raise InputError(
                f"Column {cells.name!r} had dates such as {self.dates[0]!r} in the training data. Use that format."
            )
        return seconds[len(self.dates) :].to_numpy()

    def encode(self, cells: pl.Series) -> np.ndarray:
        return np.interp(np.nan_to_num(self.parse_seconds(cells)), self.seconds, self.ranks)[:, None]

    def decode(self, encoded: np.ndarray) -> pl.Series:
        return self.dates.gather(np.searchsorted(self.ranks, encoded[:, 0].round().clip(min=0), "right") - 1)


@stored("Text", "encoder", "choices")
@dataclass(frozen=True)
class TextCodec:
    """Encodes text as a content vector. Decoding returns the known text with the most similar vector."""

    encoder: ContentEncoder
    candidates: pl.Series

    @staticmethod
    def fit(known: pl.Series) -> TextCodec:
        texts = known.unique().sort()
        encoder = ContentEncoder.fit(TableFeatures(texts.to_frame(), {texts.name: "text"}), _TEXT_WIDTH)
        return TextCodec(encoder, texts.gather_every(-(-len(texts) // _MAX_TEXT_CANDIDATES)))

    def encode(self, cells: pl.Series) -> np.ndarray:
        name = self.candidates.name
        return self.encoder.reduce(self.encoder.transform(TableFeatures(cells.to_frame(name), {name: "text"})))

    def decode(self, encoded: np.ndarray) -> pl.Series:
        vectors = self.encode(self.candidates)
        parts = np.array_split(encoded, len(encoded) // 10_000 + 1)
        return self.candidates.gather(np.concatenate([(part @ vectors.T).argmax(axis=1) for part in parts]))


type ColumnCodec = IgnoredCodec | NumberCodec | CategoryCodec | DateCodec | TextCodec
"""`encode` returns shape (rows, width), with arbitrary values for null cells. `decode` returns column values."""


def fit_column_codec(column: pl.Series, kind: ColumnKind, max_levels: int, rescale: bool) -> ColumnCodec:
    """Return the codec that suits the kind and the values of `column`."""
    known = column.drop_nulls()
    if known.is_empty():
        return IgnoredCodec(known)
    if kind == "number":
        is_ordinal = known.n_unique() <= min(_MAX_ORDINAL_LEVELS, len(known) // 5) and (known == known.round()).all()
        return CategoryCodec(known.unique().sort()) if is_ordinal else NumberCodec.fit(known, rescale)
    if (seconds := try_parse_dates(known)) is not None:
        return DateCodec.fit(known, seconds)
    if _is_identifier_column(known, kind):
        return IgnoredCodec(known.clear())
    if kind == "text":
        return TextCodec.fit(known)
    counts = count_levels(known)
    recurring_count = max(_MAX_ORDINAL_LEVELS, int((counts["count"] > 1).sum()))
    return CategoryCodec(counts["value"].head(min(recurring_count, max_levels)))


def _is_identifier_column(known: pl.Series, kind: ColumnKind) -> bool:
    """Return whether the values are nearly all distinct and not prose, such as names or e-mail addresses."""
    if len(known) < _MIN_IDENTIFIER_COUNT or known.n_unique() < _MIN_IDENTIFIER_UNIQUENESS * len(known):
        return False
    return kind == "category" or (kind == "text" and 2 * known.str.contains(_PROSE_PATTERN).sum() < len(known))


def count_levels(cells: pl.Series) -> pl.DataFrame:
    """Return each non-null `value` and its `count`, most frequent first."""
    return cells.drop_nulls().rename("value").value_counts().sort(["count", "value"], descending=[True, False])


def encode_levels(cells: pl.Series, levels: pl.Series) -> np.ndarray:
    """Return each cell's index in `levels`, or -1."""
    positions = cells.replace_strict(levels, np.arange(len(levels)), default=-1, return_dtype=pl.Int64)
    return positions.fill_null(-1).to_numpy()


def find_quantile_level(probabilities: np.ndarray, quantile: float) -> np.ndarray:
    """Return each row's level index at `quantile`. A level with over half the probability is always the median."""
    cumulative = probabilities.clip(min=0).cumsum(axis=1)
    return (cumulative >= quantile * cumulative[:, -1:]).argmax(axis=1)


def choose_asinh_scale(values: np.ndarray) -> float | None:
    """Return the scale for an asinh transform, or None unless `values` are skewed and it halves their skewness."""
    if len(values) < _MIN_SKEW_SAMPLE_SIZE or np.ptp(values) <= 1e-6 * np.abs(values).max():
        return None
    skew = abs(stats.skew(values / np.abs(values).max()))
    unit = float(np.quantile(np.abs(values[values != 0]), 0.01))
    return unit if skew > _MIN_SKEWNESS and abs(stats.skew(np.arcsinh(values / unit))) < skew / 2 else None
