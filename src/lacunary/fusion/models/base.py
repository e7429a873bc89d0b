"""The interface of every model: encode each modality alone, then fuse the codes.

Keeping the two apart lets an explanation reuse the codes of the modalities that it is not varying.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lacunary.fusion.alignment.adapter import Adapter, Slots
from lacunary.fusion.alignment.inputs import Kind
from lacunary.fusion.alignment.masks import FEATURE_MASK_PROBABILITY, mask_features
from lacunary.fusion.arrays import merge_leading_axes
from lacunary.fusion.task import TargetSpec
from lacunary.runtime.threads import map_concurrently

type Modalities = tuple[int, ...]

_BATCH_ROWS = 1_024


@dataclass(frozen=True)
class ModelShape:
    """The dimensions of a model's inputs and outputs."""

    channels: tuple[int, ...]
    """Of each modality."""
    slots: int
    task: TargetSpec
    kinds: tuple[Kind, ...]
    feature_indices: tuple[tuple[int, ...], ...]
    """For each modality and channel, the index of its feature."""

    @classmethod
    def from_adapter(cls, adapter: Adapter, task: TargetSpec) -> ModelShape:
        inputs = adapter.inputs.values()
        channels = tuple(spec.channels for spec in inputs)
        return cls(
            channels, adapter.slots, task, tuple(s.kind for s in inputs), tuple(s.feature_indices for s in inputs)
        )

    def select_modalities(self, modalities: Sequence[int]) -> ModelShape:
        channels, kinds, feature_indices = (
            tuple(values[index] for index in modalities) for values in (self.channels, self.kinds, self.feature_indices)
        )
        return ModelShape(channels, self.slots, self.task, kinds, feature_indices)  # type: ignore[arg-type]

    def mask_features(
        self,
        slots: Slots,
        rng: np.random.Generator,
        probability: float = FEATURE_MASK_PROBABILITY,
        kinds: Sequence[Kind] = ("static", "irregular"),
    ) -> Slots:
        """Return `slots` with random features set to NaN, in modalities of `kinds`.

        Signals are imputed earlier, so never have NaN.
        """
        values = [
            mask_features(part, feature_indices, rng, probability) if kind in kinds else part
            for part, kind, feature_indices in zip(slots.values, self.kinds, self.feature_indices, strict=True)
        ]
        return Slots(values, slots.masks)


class FusionModel:
    """Base class of every model, neural or not. Its inputs and outputs are NumPy arrays."""

    log_score = False
    """Whether `fuse` gives the score on the scale of its logarithm."""
    is_anchored = False
    """Whether the logits are the sum of `compute_terms`, each of which is zero without its modalities."""

    def __init__(self, shape: ModelShape) -> None:
        self.shape = shape

    def encode(self, modality: int, values: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Return a code per sample and view, from samples x slots x channels under samples x views x slots of masks.

        Any cell may be NaN.
        """
        raise NotImplementedError

    def fuse(self, codes: Sequence[np.ndarray], present: np.ndarray) -> np.ndarray:
        """Return rows x outputs. `present` is rows x modalities, and an absent modality's code is zero."""
        raise NotImplementedError

    def count_parameters(self) -> int:
        """Return the number of parameters. A tree has one per leaf."""
        raise NotImplementedError

    def get_stored_arrays(self) -> dict[str, np.ndarray]:
        """Return the learned state. The keys are part of the model format, and must never change."""
        raise NotImplementedError

    def restore_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Copy `arrays` into those of `get_stored_arrays`. Raise ValueError if the keys or shapes differ."""
        stored = self.get_stored_arrays()
        if mismatched_keys := stored.keys() ^ arrays.keys():
            raise ValueError(f"Missing or unexpected arrays: {sorted(mismatched_keys)}.")
        for key, array in stored.items():
            if array.shape != arrays[key].shape:
                raise ValueError(f"Array {key} has shape {arrays[key].shape}; expected {array.shape}.")
            array[...] = arrays[key]

    def compute_terms(self, codes: Sequence[np.ndarray], present: np.ndarray) -> dict[Modalities, np.ndarray]:
        """Return an additive model's terms of shape (rows, outputs), by their modalities. Other models have none."""
        return {}

    def compute_routing(self, codes: Sequence[np.ndarray], present: np.ndarray) -> dict[Modalities, np.ndarray]:
        """Return a mixture of experts' weight per row for each expert, by its modalities. Other models have none."""
        return {}

    def compute_outputs(self, codes: Sequence[np.ndarray], present: np.ndarray) -> np.ndarray:
        """Return the result of `fuse`, with the score converted back from the log scale if necessary."""
        fused = self.fuse(codes, present)
        return np.hstack([fused[:, :-1], self.shape.task.from_log_scale(fused[:, -1:])]) if self.log_score else fused

    def encode_modalities(self, values: Sequence[np.ndarray], masks: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the arguments of `fuse`, for masks of samples x modalities x views x slots."""
        present = find_present_modalities(masks)
        codes = [self.encode(index, part.astype(np.float32), masks[:, index]) for index, part in enumerate(values)]
        return mask_absent_codes(codes, present), present

    def map_batches(
        self, function: Callable[[list[np.ndarray], np.ndarray], np.ndarray], slots: Slots, views: np.ndarray
    ) -> np.ndarray:
        """Return `function(codes, present)` for every sample and view, computed in batches."""
        return np.concatenate(
            list(
                self._map(
                    lambda rows: function(*self.encode_modalities(slots[rows].values, views[rows])),
                    iterate_batch_slices(views),
                )
            )
        )

    def predict(self, slots: Slots, views: np.ndarray) -> np.ndarray:
        """Return (samples x views) x outputs; zero where a view has no data."""
        return self.map_batches(
            lambda codes, present: self.compute_outputs(codes, present) * present.any(axis=1, keepdims=True),
            slots,
            views,
        )

    def _map(self, function: Callable[[slice], np.ndarray], batches: Iterator[slice]) -> Iterator[np.ndarray]:
        return map_concurrently(function, batches)


def find_present_modalities(views: np.ndarray) -> np.ndarray:
    """Return (samples x views) x modalities, from masks of samples x modalities x views x slots."""
    return merge_leading_axes(views.any(axis=3).swapaxes(1, 2))


def add_key_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}.{key}": array for key, array in arrays.items()}


def mask_absent_codes(codes: Sequence[np.ndarray], present: np.ndarray) -> list[np.ndarray]:
    return [code * present[:, index].reshape(-1, *[1] * (code.ndim - 1)) for index, code in enumerate(codes)]


def iterate_batch_slices(views: np.ndarray) -> Iterator[slice]:
    size = max(1, _BATCH_ROWS // max(4, views.shape[2]))
    return (slice(first, first + size) for first in range(0, len(views), size))
