import numpy as np
import pytest

from lacunary.kernels.inverse import invert_matrix


@pytest.mark.parametrize("size", [1, 31, 100])
def test_inverse_matches_numpy(size):
    rows = np.random.default_rng(size).normal(size=(size, 2 * size))
    matrix = rows @ rows.T + np.eye(size)
    np.testing.assert_allclose(invert_matrix(matrix), np.linalg.inv(matrix), atol=1e-6)


def test_indefinite_matrix_is_rejected():
    with pytest.raises(np.linalg.LinAlgError):
        invert_matrix(np.array([[1.0, 2], [2, 1]]))
