"""Multiple kernel learning: view weights that maximise a Gaussian process's marginal likelihood."""

import numpy as np
from scipy import linalg, optimize
from threadpoolctl import threadpool_limits

_PRIOR_STRENGTH = 0.3
_MAX_ITERATIONS = 12


def fit_view_weights(grams: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return weights that sum to 1 for the kernel sum_v w_v grams[v]: the mean of the learned and the uniform
    weights.
    """
    view_count = len(grams)
    landmark_count = len(truth)
    targets = (truth - truth.mean(axis=0)) / (truth.std(axis=0).mean() + 1e-9)
    flat = grams.reshape(view_count, -1)
    initial_log_weights = np.log([*[0.3 / view_count] * view_count, 0.4])

    def compute_objective(log_weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log posterior and its gradient. The last weight is the noise variance."""
        weights = np.exp(log_weights)
        deviation = log_weights - initial_log_weights
        kernel = (weights[:-1].astype(np.float32) @ flat).reshape(landmark_count, landmark_count) + weights[
            -1
        ] * np.eye(landmark_count)
        cholesky = linalg.cholesky(kernel, lower=True)
        inverse = linalg.lapack.dpotri(cholesky, lower=True)[0]
        inverse += np.tril(inverse, -1).T
        duals = inverse @ targets
        kernel_gradient = truth.shape[1] * inverse - duals @ duals.T
        loss = (targets * duals).sum() / 2 + truth.shape[1] * np.log(np.diag(cholesky)).sum()
        gradient = weights * np.append(flat @ kernel_gradient.astype(np.float32).ravel(), np.trace(kernel_gradient)) / 2
        return loss + _PRIOR_STRENGTH / 2 * deviation @ deviation, gradient + _PRIOR_STRENGTH * deviation

    bounds = [(-12, 2)] * view_count + [(-4, 1)]
    options = {"maxiter": _MAX_ITERATIONS}
    with threadpool_limits(1, "blas"):  # as in `logistic.fit_regression`
        learned = np.exp(
            optimize.minimize(compute_objective, initial_log_weights, jac=True, bounds=bounds, options=options).x[:-1]
        )
    return (learned / learned.sum() + 1 / view_count) / 2
