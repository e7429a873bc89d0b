"""Binary logistic regression on a few columns, by Newton's method.

`logistic` handles many columns and classes. This module needs only NumPy, and also returns the Hessian.
"""

import numpy as np

from lacunary.estimators.log_odds import expit

_MAX_NEWTON_STEPS = 50


def fit_balanced_logistic(
    inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Return the slopes and intercept of a class-balanced logistic regression on a few columns, with a ridge of 1."""
    weights = np.ones(len(labels)) if weights is None else weights
    weights = weights * len(labels) / 2 / np.where(labels, weights[labels].sum(), weights[~labels].sum())
    return fit_binary_logistic(inputs, labels, weights)


def fit_binary_logistic(inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the slopes and intercept for `inputs` (rows, columns) and `targets` in [0, 1], with a ridge of 1."""
    design = np.vstack([inputs.T, np.ones(len(targets))])
    coefficients, _ = solve_logistic_newton(design, targets, weights, 1e-8 * len(targets))
    return coefficients[:-1], float(coefficients[-1])


def solve_logistic_newton(
    design: np.ndarray, labels: np.ndarray, weights: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a logistic regression's coefficients and the Hessian of its loss, by Newton's method.

    `design` has shape (coefficient_count, row_count), with the intercept last. Iteration stops when a step gains
    less than `tolerance`, in far less time than importing scikit-learn takes.
    """
    ridge = np.append(np.ones(len(design) - 1), 1e-9)
    weights = weights.astype(design.dtype)
    coefficients = np.zeros(len(ridge))
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = expit(coefficients.astype(design.dtype) @ design)
        gradient = design @ (weights * (probabilities - labels)) + ridge * coefficients
        scaled = design * np.sqrt(weights * probabilities * (1 - probabilities))
        hessian = scaled @ scaled.T + np.diag(ridge)
        step = np.linalg.solve(hessian, gradient)
        coefficients -= step
        if gradient @ step < tolerance:
            break
    return coefficients, hessian
