"""Encodes features of any kind as standardized numbers, and decodes estimates."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.attrs.data.columns import ColumnCodec, IgnoredCodec, NumberCodec, fit_column_codec
from lacunary.attrs.storage import stored
from lacunary.graph import Features, MatrixFeatures, TableFeatures
from lacunary.graph.features import ColumnKind

_MAX_BLOCK_CELLS = 2**23
MAX_NARROW_WIDTH = 256
"""A matrix of at most this many columns is one block, with separate weights and scores per column."""


@dataclass(frozen=True)
class EncodedBlock:
    """A subset of the encoded columns, with a row for each node of one type."""

    values: np.ndarray
    """float32, centred: unknown cells hold zero, the column mean."""
    known: np.ndarray
    fields: np.ndarray
    """For each encoded column, the index of its input column."""
    groups: np.ndarray
    """For each column, the group that shares its fitted weights and its score: its field, or all 0."""

    @staticmethod
    def from_rows(values: np.ndarray, present: np.ndarray) -> EncodedBlock:
        """Return a block in which each row is entirely known (`present`) or entirely unknown."""
        known = np.repeat(present[:, None], values.shape[1], axis=1)
        columns = np.arange(values.shape[1])
        return EncodedBlock(np.ascontiguousarray(values * known, np.float32), known, columns, np.zeros_like(columns))

    def mask(self, hidden: np.ndarray) -> EncodedBlock:
        """Return a copy with the `hidden` cells unknown.

        `hidden` has the block's shape, or one column to mask whole rows.
        """
        return replace(self, values=self.values * ~hidden, known=self.known & ~hidden)

    def take(self, rows: np.ndarray) -> EncodedBlock:
        return replace(self, values=self.values[rows], known=self.known[rows])


@stored("MatrixCodec", "mean", "scale", "low", "high", "is_counts", "columns")
@dataclass(frozen=True)
class MatrixCodec:
    """Standardizes a matrix. Count columns share one scale, so that rare words stay small; others become z-scores."""

    mean: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray
    is_counts: bool
    columns: list[np.ndarray]
    """The columns of each block. The first, on which methods are tuned, holds the most frequent words."""

    @staticmethod
    def fit(features: MatrixFeatures, node_count: int) -> MatrixCodec:
        """Return the codec for `features`, with blocks sized for a graph of `node_count` nodes."""
        width = features.values.shape[1]
        block_count = -(-width // max(MAX_NARROW_WIDTH, _MAX_BLOCK_CELLS // node_count))
        moments = [
            _compute_column_statistics(*_get_dense_columns(features, columns))
            for columns in np.array_split(np.arange(width), block_count)
        ]
        mean, deviation, low, high, density = map(np.concatenate, zip(*moments, strict=True))
        is_counts = bool(width > 16 and not (low < 0).any() and density.mean() < 0.25)
        scale = np.full(width, np.sqrt(np.mean(deviation**2))) if is_counts else deviation
        order = np.argsort(-deviation if is_counts else np.zeros(width), kind="stable")
        columns = [np.sort(columns) for columns in np.array_split(order, block_count)]
        return MatrixCodec(mean, np.where(scale > 0, scale, 1), low, high, is_counts, columns)

    @property
    def groups(self) -> np.ndarray:
        """For each column, the group that shares its fitted weights."""
        return np.arange(len(self.mean)) * (len(self.mean) <= MAX_NARROW_WIDTH and not self.is_counts)

    @property
    def fillable(self) -> np.ndarray:
        """For each column, whether it has a known value."""
        return self.low <= self.high

    def iter_blocks(self, features: Any) -> Iterator[EncodedBlock]:
        """Yield the encoded blocks of `features`."""
        for columns in self.columns:
            cells, known = _get_dense_columns(features, columns)
            values = _standardize(cells, known, self.mean[columns], self.scale[columns])
            yield EncodedBlock(values, known, columns, self.groups[columns])

    def fill_missing(self, features: Any, estimates: Iterable[np.ndarray]) -> Features:
        """Return `features` with missing values taken from `estimates` (one per block), clipped to the known range."""
        filled = np.empty(features.values.shape, features.values.dtype)
        for columns, estimate in zip(self.columns, estimates, strict=True):
            cells, known = _get_dense_columns(features, columns)
            values = estimate * self.scale[columns].astype(filled.dtype)
            values += self.mean[columns]
            np.clip(values, self.low[columns], self.high[columns], out=values)
            np.copyto(values, cells, where=known)
            filled[:, columns] = values
        filled[:, ~self.fillable] = np.nan
        return MatrixFeatures(filled, np.ones(len(filled), bool))

    def create_empty(self, row_count: int) -> Features:
        """Return features with `row_count` rows and no known value."""
        return MatrixFeatures(
            sparse.csr_array((row_count, len(self.mean)), dtype=np.float32), np.zeros(row_count, bool)
        )


@stored("TableCodec", "kinds", "id_column", "coders", "fields", "mean", "scale")
@dataclass(frozen=True)
class TableCodec:
    """Encodes a table as one block, in which each input column has a total variance of 1."""

    kinds: dict[str, ColumnKind]
    id_column: str
    column_codecs: list[ColumnCodec]
    fields: np.ndarray
    """For each encoded column, the index of its input column."""
    mean: np.ndarray
    scale: np.ndarray
    is_counts: ClassVar[bool] = False

    @staticmethod
    def fit(features: TableFeatures, node_count: int, rescale: bool) -> TableCodec:
        """Return the codec for `features`. `rescale` log-transforms skewed numeric columns."""
        max_levels = int(np.clip(2 * _MAX_BLOCK_CELLS // node_count, 16, 500))
        column_codecs = [
            fit_column_codec(cells, features.kinds[cells.name], max_levels, rescale) for cells in features.frame
        ]
        means, scales = [], []
        for column_codec, cells in zip(column_codecs, features.frame, strict=True):
            mean, deviation, *_ = _compute_column_statistics(
                column_codec.encode(cells), cells.is_not_null().to_numpy()[:, None]
            )
            means.append(mean)
            scales.append(float(np.linalg.norm(deviation)) or 1.0)
        fields = np.repeat(np.arange(len(column_codecs)), [len(mean) for mean in means])
        kinds = {name: features.kinds[name] for name in features.frame.columns}
        return TableCodec(
            kinds, features.id_column, column_codecs, fields, np.concatenate(means), np.array(scales)[fields]
        )

    @property
    def groups(self) -> np.ndarray:
        return np.arange(len(self.column_codecs))

    @property
    def fillable(self) -> np.ndarray:
        """For each input column, whether it can be imputed."""
        return np.array([not isinstance(column_codec, IgnoredCodec) for column_codec in self.column_codecs])

    @property
    def columns(self) -> list[np.ndarray]:
        return [np.arange(len(self.fields))]

    def get_slice(self, column_index: int) -> slice:
        """Return the slice of encoded columns for one input column."""
        return slice(*np.searchsorted(self.fields, [column_index, column_index + 1]))

    def iter_blocks(self, features: Any) -> Iterator[EncodedBlock]:
        """Yield the single encoded block of `features`."""
        known = get_known_mask(features)
        parts = [
            _standardize(
                column_codec.encode(cells),
                known[:, [column_index]],
                self.mean[self.get_slice(column_index)],
                self.scale[self.get_slice(column_index)],
            )
            for column_index, (column_codec, cells) in enumerate(zip(self.column_codecs, features.frame, strict=True))
        ]
        yield EncodedBlock(np.hstack(parts), known.take(self.fields, axis=1), self.fields, self.fields)

    def fill_missing(self, features: Any, estimates: Iterable[np.ndarray]) -> Features:
        """Return `features` with missing values decoded from `estimates`."""
        (estimate,) = estimates
        filled = [
            cells.fill_null(self.decode(estimate[:, self.get_slice(column_index)], column_index))
            for column_index, cells in enumerate(features.frame)
        ]
        return replace(features, frame=pl.DataFrame(filled))

    def create_empty(self, row_count: int) -> Features:
        """Return features with `row_count` rows and no known value."""
        schema = {name: pl.Float64 if kind == "number" else pl.String for name, kind in self.kinds.items()}
        return TableFeatures(pl.DataFrame(schema=schema).clear(row_count), self.kinds, self.id_column)

    def decode(self, estimate: np.ndarray, column_index: int) -> pl.Series:
        """Return the values of one input column, from an `estimate` of its encoded columns."""
        return self.column_codecs[column_index].decode(self.invert_scaling(estimate, column_index))

    def decode_bounds(self, bounds: np.ndarray, column_index: int) -> list[pl.Series]:
        """Return the lower and upper bounds of a numeric column from encoded `bounds` (rows, 2), rounded inward."""
        column_codec = self.column_codecs[column_index]
        assert isinstance(column_codec, NumberCodec)
        low, high = np.hsplit(self.invert_scaling(bounds, column_index), 2)
        return [column_codec.decode(low, np.ceil).fill_nan(None), column_codec.decode(high, np.floor).fill_nan(None)]

    def invert_scaling(self, estimate: np.ndarray, column_index: int) -> np.ndarray:
        """Return `estimate` in the column codec's units, before standardization."""
        return (
            estimate.astype(np.float64) * self.scale[self.get_slice(column_index)]
            + self.mean[self.get_slice(column_index)]
        )


type Codec = MatrixCodec | TableCodec


def fit_codec(features: Features, node_count: int, rescale: bool = False) -> Codec:
    """Return the codec for `features`. `node_count` is the size of the whole graph, which bounds the block width.

    `rescale` log-transforms a table's skewed numeric columns.
    """
    if isinstance(features, MatrixFeatures):
        return MatrixCodec.fit(features, node_count)
    return TableCodec.fit(features, node_count, rescale)


def get_known_mask(features: Features) -> np.ndarray:
    """Return the mask of known values: shape (nodes, input columns), or (nodes, 1) if a matrix lacks only whole
    rows.
    """
    if isinstance(features, TableFeatures):
        return features.frame.select(pl.all().is_not_null()).to_numpy(order="c")
    values = features.values
    present = features.present[:, None]
    if not np.isnan(values if isinstance(values, np.ndarray) else values.data).any():
        return present
    return present & ~np.isnan(values if isinstance(values, np.ndarray) else values.toarray())


def _get_dense_columns(features: MatrixFeatures, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the dense values of `columns` and their known mask."""
    values = features.values
    cells = values.take(columns, axis=1) if isinstance(values, np.ndarray) else values[:, columns].toarray()
    return cells, features.present[:, None] & ~np.isnan(cells)


def _compute_column_statistics(cells: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each column's mean, standard deviation, minimum, maximum and nonzero fraction over `known` cells."""
    count = np.maximum(np.broadcast_to(known, cells.shape).sum(axis=0), 1)
    cells = cells.astype(np.result_type(cells, np.float32), copy=False)
    mean = cells.sum(axis=0, dtype=np.float64, where=known) / count
    deviation = np.sqrt(np.square(cells - mean).sum(axis=0, where=known) / count)
    low = cells.min(axis=0, where=known, initial=np.inf)
    high = cells.max(axis=0, where=known, initial=-np.inf)
    return mean, np.where(low < high, deviation, 0), low, high, (known & (cells != 0)).sum(axis=0) / count


def _standardize(cells: np.ndarray, known: np.ndarray, mean: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """Return (cells - mean) / scale as float32, with zero where not `known`."""
    values = cells - mean
    values /= scale
    return np.where(known, values.astype(np.float32), np.float32(0))
