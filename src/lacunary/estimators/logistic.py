"""Logistic models: softmax for single-label tasks, and one sigmoid per class for multi-label tasks."""

import numpy as np
from scipy import optimize, special
from threadpoolctl import ThreadpoolController

_THREADPOOL_CONTROLLER = ThreadpoolController()
"""Finding the loaded libraries takes longer than a small fit, so it is done once."""


def compute_probabilities(logits: np.ndarray, is_multilabel: bool) -> np.ndarray:
    """Return class probabilities for `logits` of shape (rows, classes)."""
    return special.expit(logits) if is_multilabel else special.softmax(logits, axis=1)


def compute_log_loss(logits: np.ndarray, truth: np.ndarray, is_multilabel: bool) -> float:
    """Return the cross-entropy summed over rows. Its gradient in `logits` is probabilities - truth."""
    normalisers = np.logaddexp(0, logits) if is_multilabel else special.logsumexp(logits, axis=1)
    return float(normalisers.sum(dtype=np.float64) - logits.sum(dtype=np.float64, where=truth))


def fit_regression(
    inputs: np.ndarray, truth: np.ndarray, is_multilabel: bool, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights (features, classes) and intercepts of an L2-penalised logistic regression.

    scikit-learn takes two to four times as long to reach the same optimum, because it does not precondition the
    weights.
    """
    inputs = np.pad(inputs, ((0, 0), (0, 1)), constant_values=3)
    # Principal components differ in size by orders of magnitude; equal curvature lets L-BFGS end early.
    scale = (0.1 * np.square(inputs).sum(axis=0) + penalty)[:, None] ** -0.5

    def compute_objective(flat_weights: np.ndarray) -> tuple[float, np.ndarray]:
        weights = (flat_weights.reshape(len(scale), -1) * scale).astype(np.float32)
        logits = inputs @ weights
        gradient = ((compute_probabilities(logits, is_multilabel) - truth).T @ inputs).T + penalty * weights
        loss = compute_log_loss(logits, truth, is_multilabel) + penalty / 2 * float(np.square(weights).sum())
        return loss, (gradient * scale).ravel().astype(np.float64)

    initial_weights = np.zeros(len(scale) * truth.shape[1])
    options = {"maxiter": 100, "ftol": 1e-5}
    with _THREADPOOL_CONTROLLER.limit(limits=1, user_api="blas"):  # NumPy's and SciPy's idle threads spin
        solution = optimize.minimize(compute_objective, initial_weights, jac=True, method="L-BFGS-B", options=options).x
    weights = (solution.reshape(len(scale), -1) * scale).astype(np.float32)
    return weights[:-1], 3 * weights[-1]


def fit_pooling_weights(logits: np.ndarray, truth: np.ndarray, is_multilabel: bool, prior: np.ndarray) -> np.ndarray:
    """Return non-negative weights, shrunk toward `prior`, for summing `logits` of shape (models, rows, classes)."""
    prior_strength = 10.0

    def compute_objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        pooled_logits = np.tensordot(weights, logits, 1)
        deviation = weights - prior
        gradient = (
            np.tensordot(logits, compute_probabilities(pooled_logits, is_multilabel) - truth, 2)
            + prior_strength * deviation
        )
        return compute_log_loss(
            pooled_logits, truth, is_multilabel
        ) + prior_strength / 2 * deviation @ deviation, gradient

    return optimize.minimize(compute_objective, prior, jac=True, bounds=[(0, 10)] * len(prior)).x
