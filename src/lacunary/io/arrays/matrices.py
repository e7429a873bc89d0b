"""Feature matrices from .npy, SciPy .npz and pickle files."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from lacunary.errors import InputError
from lacunary.io import limits
from lacunary.io.arrays.pickles import read_pickle
from lacunary.io.paths import check_archive, require_file

MATRIX_SUFFIXES = {".npy", ".npz", ".pkl", ".pickle", ".pt"}


def read_matrix(source: str | Path) -> np.ndarray | sparse.csr_array:
    path = require_file(source)
    suffix = path.suffix.lower()
    if suffix not in {".npy", ".npz"}:
        return as_matrix(read_pickle(path), str(path))
    try:
        if suffix == ".npz":
            check_archive(path)
        values = sparse.load_npz(path) if suffix == ".npz" else np.array(np.load(path, mmap_mode="r"))
        return as_matrix(values, str(path))
    except InputError:
        raise
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        writer = "scipy.sparse.save_npz" if suffix == ".npz" else "numpy.save"
        raise InputError(f"{path} is not a readable matrix ({error}). Write it with {writer}.") from None


def as_matrix(values: Any, origin: str) -> np.ndarray | sparse.csr_array:
    """Validate a numeric matrix, and return it as floats that hold every value exactly. NaN is a missing cell."""
    if not (sparse.issparse(values) or isinstance(values, np.ndarray)):
        raise InputError(f"{origin} holds a {type(values).__name__}. It must hold one array or tensor.")
    if values.ndim != 2 or values.dtype.kind not in "biuf" or 0 in values.shape:
        raise InputError(f"{origin} holds {values.dtype} in the shape {values.shape}. Expected a 2-D numeric array.")
    limits.check_size(origin, "the larger dimension of the matrix", max(values.shape), limits.MATRIX_SIDE)
    if sparse.issparse(values):
        values = sparse.csr_array(values)
        values.check_format(full_check=True)
    if values.dtype.kind in "iu" and max(int(values.max()), -int(values.min())) > 2**53:
        raise InputError(
            f"{origin} holds integers too large for a float. If they are ids, put them in a table instead."
        )
    values = values.astype(np.result_type(values.dtype, np.float32))
    cells = values.data if sparse.issparse(values) else values
    cells[np.isinf(cells)] = np.nan
    return values
