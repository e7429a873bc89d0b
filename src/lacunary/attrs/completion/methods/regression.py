"""The small regressions with which `auto` combines and refines its estimates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from lacunary.attrs.data.codec import EncodedBlock
from lacunary.attrs.storage import stored

_PRIOR_ROWS = 10
_PROFILE_WIDTH = 128
_MAX_LANDMARKS = 1_000
_KERNEL_GAMMA = 1.5


def fit_blend_weights(estimates: Sequence[np.ndarray], truth: EncodedBlock) -> np.ndarray:
    """Return non-negative least-squares weights of shape (estimates, groups), shrunk toward the pooled solution."""
    stack = np.stack([*(estimate * truth.known for estimate in estimates), truth.values]).transpose(2, 0, 1).copy()
    grams = np.zeros((truth.groups.max() + 1, stack.shape[1], stack.shape[1]))
    np.add.at(grams, truth.groups, stack @ stack.transpose(0, 2, 1))
    grams += grams.mean(axis=0) * _PRIOR_ROWS / len(truth.values)
    weights = []
    for gram in grams:
        ridge = np.diag(gram)[:-1] / len(truth.values) + 1e-6 * gram[-1, -1] + 1e-12
        cholesky = linalg.cholesky(gram[:-1, :-1] + np.diag(ridge + 1e-5 * np.diag(gram)[:-1]))
        weights.append(optimize.nnls(cholesky, linalg.solve_triangular(cholesky, gram[:-1, -1], trans="T"))[0])
    return np.array(weights, np.float32).T


@dataclass(frozen=True)
class RidgeSolver:
    """A ridge regression that is linear in its targets, so one fit serves any further columns."""

    solver: np.ndarray
    """Coefficients are solver @ targets."""
    leave_one_out: np.ndarray
    """For each training row, the prediction of a fit without it."""

    @staticmethod
    def fit(inputs: np.ndarray, targets: np.ndarray) -> RidgeSolver:
        """Fit with the penalty that minimizes the leave-one-out error."""
        eigenvalues, axes = linalg.eigh((inputs.T @ inputs).astype(np.float64))
        eigenvalues = eigenvalues.clip(min=0).astype(np.float32)
        axes = axes.astype(np.float32)
        rotated = inputs @ axes
        moments = rotated.T @ targets
        fits = []
        for penalty in (eigenvalues.sum() / len(inputs) + 1e-9) * np.array([0.1, 0.5, 2, 8, 32, 500], np.float32):
            shrunk = rotated / (eigenvalues + penalty)
            leverage = np.einsum("ij,ij->i", shrunk, rotated)[:, None]
            leave_one_out = (shrunk @ moments - leverage * targets) / np.maximum(1 - leverage, 1e-3)
            fits.append((np.square(leave_one_out - targets).sum(), penalty, leave_one_out))
        _, penalty, leave_one_out = min(fits, key=lambda fit: fit[0])
        return RidgeSolver(axes @ (rotated / (eigenvalues + penalty)).T, leave_one_out)


@stored("Nystrom", "axes", "constant", "landmarks", "whitening")
@dataclass(frozen=True)
class Nystrom:
    """The Nystrom feature map of a Gaussian kernel."""

    axes: np.ndarray
    constant: float
    """Appended before normalization, so that rows with equal direction and different norms stay distinct."""
    landmarks: np.ndarray
    whitening: np.ndarray

    @staticmethod
    def fit(rows: np.ndarray, seed: int) -> Nystrom:
        *_, axes = randomized_svd(rows, min(_PROFILE_WIDTH, *rows.shape), n_iter=2, random_state=seed)
        constant = float(0.5 * np.sqrt(np.square(rows @ axes.T).sum(axis=1).mean()) + 1e-9)
        landmarks = _project_to_sphere(rows[:_MAX_LANDMARKS], axes, constant)
        cholesky = linalg.cholesky(
            _compute_kernel(landmarks, landmarks).astype(np.float64) + 1e-2 * np.eye(len(landmarks))
        )
        return Nystrom(axes, constant, landmarks, linalg.inv(cholesky).astype(np.float32))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return _compute_kernel(_project_to_sphere(rows, self.axes, self.constant), self.landmarks) @ self.whitening


def _project_to_sphere(rows: np.ndarray, axes: np.ndarray, constant: float) -> np.ndarray:
    """Return `rows` projected onto `axes`, extended by `constant`, at unit length."""
    return normalize(np.pad(rows @ axes.T, ((0, 0), (0, 1)), constant_values=constant))


def _compute_kernel(profiles: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    return np.exp(_KERNEL_GAMMA * (profiles @ landmarks.T - 1))
