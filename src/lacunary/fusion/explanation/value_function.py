"""The Shapley value function: the explained quantity, with everything outside a coalition masked as missing.

Models are trained with such masks, so no baseline values are needed.
"""

from dataclasses import dataclass

import numpy as np

from lacunary.fusion.alignment.adapter import Slots
from lacunary.fusion.models.ensemble import Codes, ModelEnsemble
from lacunary.fusion.task import TargetSpec


@dataclass(frozen=True)
class ValueFunction:
    """The inputs and cached codes needed to evaluate coalitions for a batch of samples."""

    ensemble: ModelEnsemble
    task: TargetSpec
    slots: Slots
    codes: list[Codes]
    """Each modality's codes, unmasked."""
    contrast: np.ndarray
    """Samples x classes: +1 for the predicted class and -1 for the runner-up, fixed on the whole input."""

    @property
    def present(self) -> np.ndarray:
        return self.slots.masks.any(axis=2)

    def __getitem__(self, rows: np.ndarray) -> ValueFunction:
        codes = [select_code_rows(codes, rows) for codes in self.codes]
        return ValueFunction(self.ensemble, self.task, self.slots[rows], codes, self.contrast[rows])

    def compute_value(self, outputs: np.ndarray) -> np.ndarray:
        """Convert (samples x views) x outputs to samples x views of the explained quantity."""
        outputs = outputs.reshape(len(self.slots), -1, outputs.shape[1])
        if not self.task.classes:
            return self.task.compute_score(outputs)
        return (self.task.compute_logits(outputs) * self.contrast[:, None]).sum(axis=2)


def build_value_function(
    ensemble: ModelEnsemble, task: TargetSpec, slots: Slots, contrast: np.ndarray | None = None
) -> ValueFunction:
    """Encode `slots`. `contrast` defaults to the predicted class against the runner-up."""
    codes = [ensemble.encode(index, values, slots.masks[:, index, None]) for index, values in enumerate(slots.values)]
    if contrast is None:
        logits = task.compute_logits(ensemble.fuse(codes, slots.masks.any(axis=2)))
        contrast = np.zeros_like(logits)
        if task.classes:
            ranked = np.argsort(-logits, axis=1, kind="stable")[:, :2]
            np.put_along_axis(contrast, ranked, [1, -1], 1)
    return ValueFunction(ensemble, task, slots, codes, contrast)


def select_code_rows(codes: Codes, rows: np.ndarray) -> Codes:
    return [None if code is None else code[rows] for code in codes]
