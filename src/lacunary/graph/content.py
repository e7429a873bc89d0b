"""Encodes node features as vectors for cosine similarity.

A fitted encoder also applies to nodes that are added later.
"""

import json
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.errors import InputError
from lacunary.graph.features import Features, MatrixFeatures
from lacunary.io.tables import cells

type Matrix = np.ndarray | sparse.csr_array
type Coding = Literal["counts", "raw", "numbers", "dates", "words", "tags", "categories"]

_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|\w\w+"
_MAX_VOCABULARY_SIZE = 50_000
_MAX_DENSE_WIDTH = 2_048
_SVD_ROWS = 100_000
_ERASED_TERM = "ERASED {}"
"""Holds the index of an erased term. Terms are lowercase, so it matches none."""


@dataclass(frozen=True)
class _ColumnEncoder:
    """Encodes one column of a table, or a whole matrix, as numbers."""

    column: str | None
    coding: Coding
    vocabulary: list[str] = field(default_factory=list)
    centres: np.ndarray = field(default_factory=lambda: np.zeros(0))
    scales: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """Standard deviations of numbers, or inverse document frequencies of counts."""

    def fit(self, features: Features) -> _ColumnEncoder:
        """Return the encoder with its centres and scales estimated from `features`."""
        values = self._extract_values(features)
        if self.coding in ("counts", "words", "tags"):
            frequencies = np.bincount(sparse.csr_array(values).indices, minlength=values.shape[1])
            return replace(self, scales=np.log((1 + values.shape[0]) / (1 + frequencies)) + 1)
        if self.coding in ("numbers", "dates"):
            known = ~np.isnan(values)
            counts = np.maximum(known.sum(axis=0), 1).astype(values.dtype)
            centres = np.where(known, values, 0).sum(axis=0) / counts
            deviations = np.sqrt((np.where(known, values - centres, 0) ** 2).sum(axis=0) / counts)
            return replace(self, centres=centres, scales=np.maximum(deviations, 1e-12))
        return self

    def __call__(self, features: Features) -> Matrix:
        values = self._extract_values(features)
        if self.coding in ("numbers", "dates"):
            scores = np.nan_to_num((values - self.centres) / self.scales, copy=False)
            return scores if self.column is None else sparse.csr_array(scores.clip(-3, 3) / 2)
        if self.coding in ("raw", "categories"):
            return values
        counts = sparse.csr_array(values)
        counts.data = np.log1p(counts.data) * self.scales[counts.indices]
        return normalize_rows(counts) * (2 if self.coding == "words" else 1)

    def erase_absent_values(self, features: Features) -> tuple[_ColumnEncoder, np.ndarray]:
        """Return this coder without what it stores of values that `features` lacks, and a mask of those outputs."""
        values = self._extract_values(features)
        if isinstance(values, np.ndarray):
            is_erased = np.isnan(values).all(axis=0) & (self.centres != 0)
            centres, scales = np.where(is_erased, 0, self.centres), np.where(is_erased, np.inf, self.scales)
            return replace(self, centres=centres, scales=scales), is_erased
        is_erased = np.zeros(values.shape[1], bool)
        vocabulary = list(self.vocabulary)
        for index in np.flatnonzero(np.bincount(values.indices, minlength=len(vocabulary))[: len(vocabulary)] == 0):
            vocabulary[index] = _ERASED_TERM.format(index)
            is_erased[index] = vocabulary[index] != self.vocabulary[index]
        return replace(self, vocabulary=vocabulary), is_erased

    def _extract_values(self, features: Features) -> Matrix:
        """Return dense numbers with NaN for missing values, or sparse term counts."""
        if isinstance(features, MatrixFeatures):
            return _extract_matrix_values(features, dense=self.coding == "numbers")
        column = features.frame.get_column(str(self.column), default=pl.Series([None] * features.frame.height))
        if self.coding == "dates":
            dates = cells.try_parse_dates(column.cast(pl.String))
            column = column.clear(len(column)) if dates is None else dates
        if self.coding in ("numbers", "dates"):
            return column.cast(pl.Float64, strict=False).to_numpy()[:, None]
        terms = _extract_terms(column, self.coding)
        codes = terms["term"].cast(pl.Enum(self.vocabulary), strict=False).to_physical()
        known_terms = terms.with_columns(term=codes).drop_nulls()
        cell = known_terms["row"].to_numpy(), known_terms["term"].to_numpy().astype(np.int32)
        return sparse.csr_array((np.ones(known_terms.height), cell), (len(column), max(len(self.vocabulary), 1)))


@dataclass(frozen=True)
class ContentEncoder:
    """TF-IDF for counts, words and tags; one-hot categories; z-scores for numbers. Wide output is reduced by SVD."""

    column_encoders: tuple[_ColumnEncoder, ...]
    basis: np.ndarray | None = None

    @staticmethod
    def fit(features: Features, width: int | None = None, seed: int = 0) -> ContentEncoder:
        """Learn the vocabularies and scales and, for a `width`, a basis of at most that many columns."""
        if isinstance(features, MatrixFeatures):
            coders = [_ColumnEncoder(None, _select_matrix_coding(features))]
        else:
            coders = [_build_column_encoder(features.frame[name], kind) for name, kind in features.kinds.items()]
        encoder = ContentEncoder(tuple(coder.fit(features) for coder in coders))
        return (
            encoder if width is None else replace(encoder, basis=_fit_basis(encoder.transform(features), width, seed))
        )

    def transform(self, features: Features) -> Matrix:
        """Return unit rows at full width. A node with no features is zero, and terms unseen in training are ignored."""
        self._check(features)
        blocks = [coder(features) for coder in self.column_encoders]
        return normalize_rows(blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csr"))

    def reduce(self, vectors: Matrix) -> np.ndarray:
        """Project the output of `transform` onto the fitted basis, as dense unit rows."""
        return _project(vectors, self.basis)

    def erase_absent_values(self, features: Features) -> ContentEncoder:
        """Return the encoder without the terms that no node of `features` has, or itself if there are none.

        A deleted node's name is then in no file of the model. The other terms keep their output columns.
        """
        self._check(features)
        coders, masks = zip(*(coder.erase_absent_values(features) for coder in self.column_encoders), strict=True)
        is_erased = np.concatenate(masks)
        if not is_erased.any():
            return self
        return ContentEncoder(coders, None if self.basis is None else self.basis * ~is_erased)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Serialize the encoder to plain arrays."""
        descriptions = [[coder.column, coder.coding, coder.vocabulary] for coder in self.column_encoders]
        arrays = {"coders": np.frombuffer(json.dumps(descriptions).encode(), np.uint8)}
        arrays["sizes"] = np.array([[len(coder.centres), len(coder.scales)] for coder in self.column_encoders])
        arrays["centres"] = np.concatenate([coder.centres for coder in self.column_encoders])
        arrays["scales"] = np.concatenate([coder.scales for coder in self.column_encoders])
        return arrays if self.basis is None else arrays | {"basis": self.basis}

    @staticmethod
    def from_arrays(arrays: dict[str, np.ndarray]) -> ContentEncoder:
        ends = arrays["sizes"].cumsum(axis=0)
        centres = np.split(arrays["centres"], ends[:, 0])
        scales = np.split(arrays["scales"], ends[:, 1])
        descriptions = enumerate(json.loads(arrays["coders"].tobytes()))
        coders = (
            _ColumnEncoder(column, coding, words, centres[index], scales[index])
            for index, (column, coding, words) in descriptions
        )
        return ContentEncoder(tuple(coders), arrays.get("basis"))

    def _check(self, features: Features) -> None:
        coder = self.column_encoders[0]
        if isinstance(features, MatrixFeatures) != (coder.column is None):
            raise InputError(
                "The feature format (matrix or table) differs from that of the training data. Refit the model."
            )
        if isinstance(features, MatrixFeatures):
            width = len(coder.scales) or (features.values.shape[1] if self.basis is None else self.basis.shape[1])
            if features.values.shape[1] != width:
                raise InputError(
                    f"The feature matrix has {features.values.shape[1]} columns, but had {width} in the training data."
                )


def encode_features(features: Features) -> Matrix:
    """Fit an encoder on `features`, and return their unit rows."""
    return ContentEncoder.fit(features).transform(features)


def encode_dense(features: Features, width: int, seed: int = 0) -> np.ndarray:
    """Like `encode_features`, reduced by SVD to at most `width` columns."""
    vectors = encode_features(features)
    return _project(vectors, _fit_basis(vectors, width, seed))


def normalize_rows(vectors: Matrix) -> Matrix:
    """Return float32 rows of length one. Zero rows stay zero."""
    lengths = np.sqrt((vectors * vectors).sum(axis=1))
    scaled = (vectors * (1 / np.where(lengths > 1e-15, lengths, 1))[:, None]).astype(np.float32, copy=False)
    return scaled if isinstance(scaled, np.ndarray) else sparse.csr_array(scaled)


def _fit_basis(vectors: Matrix, width: int, seed: int) -> np.ndarray | None:
    if vectors.shape[1] <= width:
        return None
    from sklearn.utils.extmath import randomized_svd

    sample = vectors[:: -(-vectors.shape[0] // _SVD_ROWS)]
    return randomized_svd(sample, min(width, sample.shape[0]), n_iter=3, random_state=seed)[2]


def _project(vectors: Matrix, basis: np.ndarray | None) -> np.ndarray:
    if basis is not None:
        vectors = vectors @ basis.T
    return np.ascontiguousarray(normalize_rows(vectors if isinstance(vectors, np.ndarray) else vectors.toarray()))


def _select_matrix_coding(features: MatrixFeatures) -> Coding:
    values = features.values
    entries = values if isinstance(values, np.ndarray) else values.data
    if (
        not (entries < 0).any()
        and 4 * np.count_nonzero(np.nan_to_num(entries)) < features.present.sum() * values.shape[1]
    ):
        return "counts"
    return "raw" if sparse.issparse(values) and values.shape[1] > _MAX_DENSE_WIDTH else "numbers"


def _extract_matrix_values(features: MatrixFeatures, dense: bool) -> Matrix:
    values = features.values
    if dense:
        return np.where(
            features.present[:, None], values if isinstance(values, np.ndarray) else values.toarray(), np.nan
        )
    counts = sparse.csr_array(values, copy=True)
    counts.data = np.nan_to_num(counts.data)
    counts.eliminate_zeros()
    return counts


def _build_column_encoder(column: pl.Series, kind: str) -> _ColumnEncoder:
    if kind == "number":
        return _ColumnEncoder(column.name, "numbers")
    if kind == "category" and cells.try_parse_dates(column) is not None:
        return _ColumnEncoder(column.name, "dates")
    coding: Coding = "tags" if kind == "tags" else "categories"
    if kind == "text" and column.str.contains(_WORD).any():
        coding = "words"
    counts = _extract_terms(column, coding)["term"].value_counts().sort(["count", "term"], descending=[True, False])
    vocabulary = counts.head(_MAX_VOCABULARY_SIZE) if coding == "words" else counts
    return _ColumnEncoder(column.name, coding, vocabulary["term"].sort().to_list())


def _extract_terms(column: pl.Series, coding: Coding) -> pl.DataFrame:
    """Return a frame with each word, tag or category as `term`, and the `row` that has it."""
    terms = column.cast(pl.String).str.to_lowercase().rename("term")
    if coding == "categories":
        return terms.to_frame().with_row_index("row").drop_nulls()
    lists = terms.str.extract_all(_WORD) if coding == "words" else terms.str.split("|")
    return lists.to_frame().with_row_index("row").explode("term").drop_nulls()
