"""Small operations on the arrays of samples, views and slots."""

import numpy as np


def merge_leading_axes(values: np.ndarray) -> np.ndarray:
    """Reshape (a, b, ...) to (a * b, ...), as from samples x views to rows."""
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])


def flatten_rows(values: np.ndarray) -> np.ndarray:
    """Reshape (rows, ...) to (rows, cells)."""
    return values.reshape(len(values), int(np.prod(values.shape[1:])))


def replace_nan(values: np.ndarray) -> np.ndarray:
    """Return a copy with 0 in place of NaN. `np.nan_to_num` also looks for infinities, in several passes."""
    return np.where(np.isnan(values), 0, values)
