"""The imputed attributes of one node type."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from lacunary.attrs.data.codec import Codec
from lacunary.graph import Features, TableFeatures

type BoundsFunction = Callable[[int], Features]
"""Maps 0 to the lower and 1 to the upper 90% bounds, so that those of a large matrix are computed on demand."""


@dataclass(frozen=True)
class ImputedFeatures:
    """Imputed features with their known mask, confidences and bounds."""

    features: Features
    known: np.ndarray
    """Nodes x columns, or x 1."""
    confidence: np.ndarray
    """Nodes x columns, or x 1; read only where not `known`."""
    codec: Codec
    bounds: BoundsFunction | None = None

    @property
    def imputed_mask(self) -> np.ndarray:
        """Shape (nodes, columns): the cells that were imputed."""
        return self._broadcast_to_columns(self._compact_imputed_mask)

    @property
    def full_confidence(self) -> np.ndarray:
        """Nodes x columns. A known cell has 1, and one left empty has 0."""
        return self._broadcast_to_columns(
            np.where(self._compact_imputed_mask, self.confidence.astype(np.float16), self.known)
        )

    @property
    def _compact_imputed_mask(self) -> np.ndarray:
        return ~self.known if self.codec.fillable.all() else ~self.known & self.codec.fillable

    def _broadcast_to_columns(self, cells: np.ndarray) -> np.ndarray:
        return np.broadcast_to(cells, (len(cells), self.codec.fillable.size))


def build_table_bounds(
    observed: TableFeatures, filled: TableFeatures, bounds: dict[str, list[pl.Series]]
) -> BoundsFunction | None:
    """Return the bounds of the numeric columns, or None.

    A known value is its own bound; one with no measured error has null.
    """
    names = [name for name, kind in observed.kinds.items() if kind == "number"]

    def compute_bound(is_upper: int) -> Features:
        columns = []
        for name in names:
            bound = bounds[name][is_upper] if name in bounds else observed.frame[name]
            value = filled.frame[name]
            excludes_value = (bound < value) if is_upper else (bound > value)
            columns.append(value.zip_with(excludes_value.fill_null(False), bound))
        return TableFeatures(pl.DataFrame(columns), dict.fromkeys(names, "number"), observed.id_column)

    return compute_bound if names else None
