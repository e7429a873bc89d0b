"""Conversion between probabilities and log-odds. Importing `scipy.special` would slow the start of every command."""

import numpy as np
from numpy.typing import ArrayLike


def expit(log_odds: ArrayLike) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(np.negative(log_odds)))


def logit(probabilities: ArrayLike) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(np.divide(probabilities, np.subtract(1, probabilities)))
