"""A weighted average of trained models. A single model is an ensemble of one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lacunary.fusion.alignment.adapter import Slots
from lacunary.fusion.models.base import (
    FusionModel,
    Modalities,
    find_present_modalities,
    iterate_batch_slices,
    mask_absent_codes,
)

Codes = list[np.ndarray | None]
"""One modality's code for each member; None for a member that was not trained on it."""


@dataclass(frozen=True)
class Member:
    name: str
    network: FusionModel
    modalities: Modalities
    """The modalities that it was trained on."""
    subset_weights: dict[Modalities, float]
    """The weight of its prediction from each subset of its modalities."""
    replica: int = 0
    """Members of one replica were trained with one seed, on the same samples."""

    def uses_modality(self, modality: int) -> bool:
        return any(modality in subset for subset in self.subset_weights)

    def encode(self, modality: int, values: np.ndarray, masks: np.ndarray) -> np.ndarray | None:
        if modality not in self.modalities:
            return None
        if self.uses_modality(modality):
            return self.network.encode(self.modalities.index(modality), values, masks)
        # No subset includes this modality, so only its shape is needed.
        code = self.network.encode(self.modalities.index(modality), values[:1], masks[:1, :1])
        return code.repeat(masks.shape[0] * masks.shape[1], axis=0)


@dataclass(frozen=True)
class ModelEnsemble:
    members: Sequence[Member]
    temperature: float = 1.0

    def encode(self, modality: int, values: np.ndarray, masks: np.ndarray) -> Codes:
        values = values.astype(np.float32)
        return [member.encode(modality, values, masks) for member in self.members]

    def uses_modality(self, modality: int) -> bool:
        return any(member.uses_modality(modality) for member in self.members)

    def split_replicas(self) -> tuple[ModelEnsemble, ModelEnsemble] | None:
        """Return two ensembles that share no replica; None if there is only one."""
        even, odd = ([member for member in self.members if member.replica % 2 == side] for side in (0, 1))
        return (ModelEnsemble(even, self.temperature), ModelEnsemble(odd, self.temperature)) if odd else None

    def fuse(self, codes: Sequence[Codes], present: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the predictions that have any input. With none, zeros: the prior."""
        predictions = []
        weights = []
        for index, member in enumerate(self.members):
            member_codes = [code for modality in codes if (code := modality[index]) is not None]
            for subset, weight in member.subset_weights.items():
                is_input = present[:, list(member.modalities)] & np.array([m in subset for m in member.modalities])
                predictions.append(member.network.compute_outputs(mask_absent_codes(member_codes, is_input), is_input))
                weights.append(weight * is_input.any(axis=1).astype(np.float64))
        outputs = average_outputs(np.stack(predictions).astype(np.float64), np.stack(weights))
        outputs[:, :-1] /= self.temperature
        return outputs

    def predict(self, slots: Slots, views: np.ndarray | None = None) -> np.ndarray:
        """Return (samples x views) x outputs.

        `views` is samples x modalities x views x slots; by default `slots.masks`.
        """
        views = slots.masks[:, :, None] if views is None else views
        outputs = []
        for rows in iterate_batch_slices(views):
            codes = [self.encode(index, values[rows], views[rows, index]) for index, values in enumerate(slots.values)]
            outputs.append(self.fuse(codes, find_present_modalities(views[rows])))
        return np.concatenate(outputs)


def average_outputs(predictions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Average predictors x rows x outputs, with `weights` of predictors x rows."""
    return (predictions * weights[..., None]).sum(axis=0) / weights.sum(axis=0).clip(min=1e-12)[:, None]
