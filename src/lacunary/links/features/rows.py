"""Operations on the rows of CSR matrices."""

import numpy as np
from scipy import sparse

from lacunary.graph.events import pack_pairs
from lacunary.kernels.sparse_products import Csr


def count_degrees(matrix: sparse.csr_array) -> np.ndarray:
    """Return the number of entries in each row, as float32."""
    return np.diff(matrix.indptr).astype(np.float32)


def expand_row_indices(indptr: np.ndarray) -> np.ndarray:
    """Return the row index of each entry."""
    return np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))


def concatenate_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate the ranges `starts[i]:stops[i]`. Return their bounds in the result, and the result."""
    bounds = np.zeros(len(starts) + 1, np.int32)
    np.cumsum(stops - starts, out=bounds[1:])
    return bounds, np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], stops - starts)


def get_row_entries(indptr: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `concatenate_ranges`, for the entries of these rows. Row -1 is empty."""
    return concatenate_ranges(np.where(rows < 0, 0, indptr[rows]), indptr[rows + 1])


def take_rows(matrix: sparse.csr_array, rows: np.ndarray) -> sparse.csr_array:
    """Return these rows of the matrix. Row -1 is empty."""
    indptr, entries = get_row_entries(matrix.indptr, rows)
    return sparse.csr_array((matrix.data[entries], matrix.indices[entries], indptr), (len(rows), matrix.shape[1]))


def from_entries(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Build a matrix from entries that are sorted by row. Duplicates are not summed."""
    indptr = np.searchsorted(rows, np.arange(shape[0] + 1)).astype(np.int32)
    return sparse.csr_array((values.astype(np.float32), columns.astype(np.int32), indptr), shape)


def from_padded(columns: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_array:
    """Build a matrix from rows of column indices that are padded with -1."""
    is_entry = columns >= 0
    return from_entries(np.nonzero(is_entry)[0], columns[is_entry], values[is_entry], (len(columns), width))


def with_data(matrix: sparse.csr_array, data: np.ndarray | None = None) -> sparse.csr_array:
    """Return a matrix with the same entries and other values; by default, ones."""
    data = np.ones(len(matrix.indices), np.float32) if data is None else data.astype(np.float32, copy=False)
    indices, indptr = (part.astype(np.int32, copy=False) for part in (matrix.indices, matrix.indptr))
    return sparse.csr_array((data, indices, indptr), matrix.shape)


def filter_entries(matrix: sparse.csr_array, keep_mask: np.ndarray) -> sparse.csr_array:
    """Return the matrix with only the entries in `keep_mask`."""
    indptr = np.append(0, np.cumsum(keep_mask))[matrix.indptr].astype(np.int32)
    return sparse.csr_array((matrix.data[keep_mask], matrix.indices[keep_mask], indptr), matrix.shape)


def subsample_rows(matrix: sparse.csr_array, max_entries: int) -> sparse.csr_array:
    """Cut longer rows to `max_entries` evenly spaced entries, scaled up so that each row's sum is about unchanged."""
    sizes = np.diff(matrix.indptr)
    if sizes.max(initial=0) <= max_entries:
        return matrix
    new_sizes = np.minimum(sizes, max_entries)
    indptr = np.append(0, np.cumsum(new_sizes)).astype(np.int32)
    rows = expand_row_indices(indptr)
    entries = matrix.indptr[rows] + (np.arange(indptr[-1]) - indptr[rows]) * sizes[rows] // new_sizes[rows]
    data = matrix.data[entries] * (sizes[rows] / new_sizes[rows]).astype(np.float32)
    return sparse.csr_array((data, matrix.indices[entries], indptr), matrix.shape)


def pack_entries(matrix: sparse.csr_array) -> np.ndarray:
    """Return the pair key of each entry."""
    return pack_pairs(expand_row_indices(matrix.indptr), matrix.indices)


def find_keys(keys: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the index of each of `queries` in the sorted `keys`, or -1."""
    indices = np.searchsorted(keys, queries)
    return np.where(np.append(keys, -1)[indices] == queries, indices, -1)


def get_values(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return matrix[rows, columns], for a matrix with sorted indices."""
    return np.append(matrix.data, np.float32(0))[find_keys(pack_entries(matrix), pack_pairs(rows, columns))]


def to_arrays(matrix: sparse.csr_array) -> Csr:
    """Return (indptr, indices, data) in the dtypes that the kernels take."""
    indptr, indices = (part.astype(np.int32, copy=False) for part in (matrix.indptr, matrix.indices))
    return indptr, indices, matrix.data.astype(np.float32, copy=False)
