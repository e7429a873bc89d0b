"""Inverts a positive definite matrix with SciPy's LAPACK through ctypes, since SciPy's wrappers hold the GIL."""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address

from lacunary.kernels.jit import kernel

_Routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)
_TILE = 32


def invert_matrix(matrix: np.ndarray) -> np.ndarray:
    """Return the inverse in float32. A C-ordered float32 input is overwritten."""
    matrix = np.ascontiguousarray(matrix, np.float32)
    size, status = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int()
    for name in ("spotrf", "spotri"):
        routine = _Routine(get_cython_function_address("scipy.linalg.cython_lapack", name))
        routine(b"L", size, matrix.ctypes.data, size, ctypes.byref(status))
        if status.value:
            raise np.linalg.LinAlgError(f"LAPACK's {name} failed with status {status.value}.")
    _copy_upper_triangle(matrix)
    return matrix


@kernel()
def _copy_upper_triangle(matrix: np.ndarray) -> None:
    """Copy the upper triangle to the lower, in strips that fit in the cache."""
    for start in range(0, len(matrix), _TILE):
        for row in range(start, len(matrix)):
            for column in range(start, min(start + _TILE, row)):
                matrix[row, column] = matrix[column, row]
