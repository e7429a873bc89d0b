"""The data and step count of one training run."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lacunary.fusion.alignment.adapter import Slots
from lacunary.fusion.alignment.masks import build_fixed_views
from lacunary.fusion.models.base import ModelShape
from lacunary.fusion.task import Targets

BATCH_SIZE = 64
VALIDATION_VIEWS = 4
CHECKPOINT_COUNT = 8
_LARGE_TABLE_ROWS = 2_000


@dataclass(frozen=True)
class Job:
    """The data, step count and seed of one training run."""

    shape: ModelShape
    slots: Slots
    targets: Targets
    valid: np.ndarray
    """True for the samples that are held out."""
    steps: int
    seed: int
    device: str = "cpu"

    @property
    def training_set(self) -> tuple[Slots, Targets]:
        return self.slots[~self.valid], self.targets[~self.valid]

    @cached_property
    def validation_set(self) -> tuple[Slots, Targets, np.ndarray]:
        """The validation samples, their targets, and the fixed masks that they are scored under."""
        slots = self.slots[self.valid]
        views = 1 if self.shape.kinds == ("static",) else VALIDATION_VIEWS
        return slots, self.targets[self.valid], build_fixed_views(slots.masks, views)

    def select_modalities(self, modalities: tuple[int, ...]) -> Job:
        return replace(
            self, shape=self.shape.select_modalities(modalities), slots=self.slots.select_modalities(modalities)
        )

    def to_log_scale(self) -> Job:
        return replace(self, targets=replace(self.targets, score=self.shape.task.to_log_scale(self.targets.score)))


def choose_batch_size(sample_count: int, shape: ModelShape) -> int:
    """Return the batch size. It is doubled for large tables, where a step's cost is mostly overhead."""
    return 2 * BATCH_SIZE if set(shape.kinds) == {"static"} and sample_count >= _LARGE_TABLE_ROWS else BATCH_SIZE


def choose_step_count(sample_count: int, shape: ModelShape, epochs: int | None) -> int:
    """Return the number of optimizer steps. Embeddings overfit in far fewer epochs than raw signals."""
    batch = choose_batch_size(sample_count, shape)
    if epochs is not None:
        return max(2 * CHECKPOINT_COUNT, epochs * -(-sample_count // batch))
    epoch_count, min_steps = (10, 150) if max(shape.channels) > 256 else (30, 300)
    return min(max(epoch_count * sample_count // batch, min(min_steps, 30 + sample_count)), 2_500)
