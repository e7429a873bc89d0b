"""Temperature scaling of a model's outputs."""

import numpy as np

from lacunary.estimators.calibration import fit_temperature
from lacunary.fusion.task import Targets, TargetSpec


def fit_output_temperature(outputs: np.ndarray, task: TargetSpec, truth: Targets, views: int = 1) -> float:
    """Return the temperature that maximizes the likelihood of `truth`. Each sample occupies `views` rows."""
    is_labelled = truth.label >= 0
    if not task.classes or not is_labelled.any():
        return 1.0
    return fit_temperature(outputs[is_labelled, :-1], truth.label[is_labelled], np.log(task.prior), views)


def apply_temperature(outputs: np.ndarray, temperature: float) -> np.ndarray:
    return np.hstack([outputs[:, :-1] / temperature, outputs[:, -1:]])
