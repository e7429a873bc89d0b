"""Node features as the user gave them, with one row per node in the graph's order."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl
from scipy import sparse

type ColumnKind = Literal["number", "category", "text", "tags"]
"""A cell of tags holds several categories, with `|` between them."""


@dataclass(frozen=True)
class MatrixFeatures:
    values: np.ndarray | sparse.csr_array
    """NaN is a missing cell. The row of a node that is not `present` is zero."""
    present: np.ndarray

    @staticmethod
    def from_values(values: np.ndarray | sparse.csr_array) -> MatrixFeatures:
        """Wrap a matrix. A row of only zeros and NaN is a node with no features."""
        if isinstance(values, np.ndarray):
            is_missing = np.isnan(values)
            present = ((values != 0) & ~is_missing).any(axis=1) | (is_missing.any(axis=1) & ~is_missing.all(axis=1))
            return MatrixFeatures(np.where(present[:, None], values, 0), present)
        return MatrixFeatures(values, (values != 0).sum(axis=1) > 0)

    def take(self, rows: np.ndarray) -> MatrixFeatures:
        """Return these rows. Row -1 is a node with no features."""
        known_rows = np.flatnonzero(rows >= 0)
        shape = (len(rows), len(self.present))
        selector = sparse.csr_array(
            (np.ones(len(known_rows), self.values.dtype), (known_rows, rows[known_rows])), shape
        )
        return MatrixFeatures(selector @ self.values, self.present[rows] & (rows >= 0))

    def to_bytes(self) -> bytes:
        values = self.values
        arrays = [values] if isinstance(values, np.ndarray) else [values.indptr, values.indices, values.data]
        return b"".join(array.tobytes() for array in arrays)


@dataclass(frozen=True)
class TableFeatures:
    frame: pl.DataFrame
    """Float64 for numbers, text otherwise; null is a missing cell. The id column is not here."""
    kinds: dict[str, ColumnKind]
    id_column: str = "id"
    missing_values: dict[str, list[str]] = field(default_factory=dict)
    """For each column, the codes that were read as null. A model applies them to later input."""

    @property
    def present(self) -> np.ndarray:
        return self.frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy()

    def take(self, rows: np.ndarray) -> TableFeatures:
        """Return these rows. Row -1 is a node with no features."""
        frame = self.frame.select(pl.all().gather(pl.Series(rows).replace(-1, None)))
        return replace(self, frame=frame)

    def to_bytes(self) -> bytes:
        return self.frame.write_csv().encode()


type Features = MatrixFeatures | TableFeatures
