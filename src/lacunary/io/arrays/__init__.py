"""Matrices and tensors from NumPy, SciPy and pickle files."""

from lacunary.io.arrays.matrices import MATRIX_SUFFIXES, as_matrix, read_matrix
from lacunary.io.arrays.pickles import read_pickle

__all__ = ["MATRIX_SUFFIXES", "as_matrix", "read_matrix", "read_pickle"]
