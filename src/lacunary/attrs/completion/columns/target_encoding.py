"""Target encoding: the mean target among rows with the same value, word or quantile bin of another column."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.attrs.data.columns import encode_levels
from lacunary.attrs.storage import stored
from lacunary.graph import TableFeatures

MAX_DENSE_LEVELS = 12
_MAX_GROUPINGS, _BIN_COUNT, _MAX_OUTPUTS_PER_GROUP = 16, 32, 50


@stored("Keys", "column", "by", "levels")
@dataclass(frozen=True)
class RowGrouping:
    """Groups rows by the value, words or quantile bin of one column."""

    column: int
    by: Literal["value", "word", "range"]
    levels: pl.Series

    def __call__(self, frame: pl.DataFrame) -> sparse.csr_array:
        """Return memberships of shape (rows, groups). Each row sums to 1, or to 0 if it is in no group."""
        cells = frame.to_series(self.column)
        rows = np.arange(len(cells))
        if self.by == "word":
            rows, cells = _tokenize(cells)
        if self.by == "range":
            codes = np.where(cells.is_null(), -1, np.searchsorted(self.levels.to_numpy()[:-1], cells.to_numpy()))
        else:
            codes = encode_levels(cells, self.levels)
        rows = rows[codes >= 0]
        weights = 1 / np.bincount(rows)[rows]
        return sparse.csr_array((weights, (rows, codes[codes >= 0])), (frame.height, len(self.levels)))


@stored("Lookup", "keys", "table")
@dataclass(frozen=True)
class TargetEncoding:
    """The smoothed target means of one grouping."""

    grouping: RowGrouping
    group_means: sparse.csr_array
    """Shape (groups, outputs): each group's target sums, divided by its size plus one."""


def list_groupings(features: TableFeatures) -> list[RowGrouping]:
    """Return every informative grouping of `features`, by descending number of groups."""
    groupings = []
    for index, cells in enumerate(features.frame):
        known = cells.drop_nulls()
        levels = known.unique().sort()
        is_number = features.kinds[cells.name] == "number"
        if 1 < len(levels) < 0.9 * len(known) and (not is_number or (levels == levels.round()).all()):
            groupings.append(RowGrouping(index, "value", levels))
        if is_number and len(levels) > MAX_DENSE_LEVELS:
            groupings.append(
                RowGrouping(
                    index, "range", pl.Series(np.quantile(known.to_numpy(), np.arange(1, _BIN_COUNT + 1) / _BIN_COUNT))
                )
            )
        if not is_number and len(levels) > MAX_DENSE_LEVELS and levels.str.contains(r"\p{L}[ |]").any():
            groupings.append(RowGrouping(index, "word", _tokenize(levels)[1].unique().sort()))
    return sorted(groupings, key=lambda grouping: -len(grouping.levels))


def select_groupings(column: int, groupings: list[RowGrouping], has_many_classes: bool) -> list[int]:
    """Return the indices of the `groupings` to encode for `column`.

    Trees learn bins and low-cardinality groups directly, unless the target has many classes.
    """
    usable = [index for index, grouping in enumerate(groupings) if grouping.column != column]
    high_cardinality = [
        index for index in usable if groupings[index].by != "range" and len(groupings[index].levels) > MAX_DENSE_LEVELS
    ]
    return (usable if has_many_classes else high_cardinality)[:_MAX_GROUPINGS]


def compute_group_means(groups: sparse.csr_array, targets: sparse.csr_array) -> sparse.csr_array:
    """Return `TargetEncoding.group_means` from the memberships and `targets` of the same rows."""
    members = sparse.csr_array((groups > 0).T, dtype=np.float64)
    return select_row_top_k(
        sparse.csr_array(members @ targets / (members.sum(axis=1)[:, None] + 1)), _MAX_OUTPUTS_PER_GROUP
    )


def encode_out_of_fold(
    groups: sparse.csr_array, targets: sparse.csr_array, folds: np.ndarray, rows: np.ndarray
) -> sparse.csr_array:
    """Return the target encoding of each of `rows`, computed from the other folds."""
    fold_positions = [np.flatnonzero(folds[rows] == fold) for fold in np.unique(folds[rows])]
    training_rows = (np.flatnonzero(folds != folds[rows[positions[0]]]) for positions in fold_positions)
    votes = [
        groups[rows[positions]] @ compute_group_means(groups[fold_training_rows], targets[fold_training_rows])
        for positions, fold_training_rows in zip(fold_positions, training_rows, strict=True)
    ]
    return sparse.vstack(votes, format="csr")[np.argsort(np.concatenate(fold_positions))]


def select_row_top_k(matrix: sparse.csr_array, k: int) -> sparse.csr_array:
    """Return `matrix` with only the `k` largest entries of each row. Ties go to the lower column index."""
    sizes = np.diff(matrix.indptr)
    if sizes.max(initial=0) <= k:
        return matrix
    rows = np.repeat(np.arange(len(sizes)), sizes)
    order = np.lexsort((matrix.indices, -matrix.data, rows))
    entries = order[np.arange(matrix.nnz) - matrix.indptr[rows] < k]
    return sparse.csr_array((matrix.data[entries], (rows[entries], matrix.indices[entries])), matrix.shape)


def _tokenize(cells: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """Return the row index and the lower-case text of each token."""
    words = cells.str.to_lowercase().str.extract_all(r"[\p{Han}\p{Hiragana}\p{Katakana}]|\w\w+")
    tokens = words.to_frame("word").with_row_index("row").explode("word").drop_nulls()
    return tokens["row"].to_numpy().astype(np.int64), tokens["word"]
