"""Fuses modalities at each time step, weighted by each one's distance from its nearest observation."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lacunary.fusion.models.base import ModelShape
from lacunary.fusion.models.neural.base import FusionNetwork
from lacunary.fusion.models.neural.layers import (
    HIDDEN_WIDTH,
    build_encoders,
    build_mlp,
    compute_masked_mean,
    downsample,
)
from lacunary.fusion.models.neural.tensors import StoredParts

RECONSTRUCTION_WEIGHT = 0.2


def measure_gaps(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return each slot's distance to the nearest observed slot, and the length of its gap; 0 where observed."""
    slots = mask.shape[1]
    index = torch.arange(slots, device=mask.device)
    before = torch.where(mask, index, -1).cummax(dim=1).values
    after = torch.where(mask, index, slots).flip(1).cummin(dim=1).values.flip(1)
    distance_before = torch.where(before < 0, slots, index - before)
    distance_after = torch.where(after == slots, slots, after - index)
    return torch.minimum(distance_before, distance_after), (after - before - 1).clamp(min=0)


class ReliabilityFusion(FusionNetwork):
    def __init__(self, shape: ModelShape, penalty: bool = True, reconstruct: bool = True) -> None:
        super().__init__(shape)
        self.penalty = penalty
        self.encoders = build_encoders(shape)
        self.decay = nn.Parameter(torch.tensor([[8.0, 1.0]] * len(shape.channels)))
        self.gates = nn.ModuleList(nn.Linear(HIDDEN_WIDTH, 1) for _ in shape.channels)
        self.mix = nn.Sequential(nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH), nn.GELU())
        self.decoders = nn.ModuleList(nn.Linear(HIDDEN_WIDTH, width) for width in shape.channels if reconstruct)
        self.head = build_mlp((len(shape.channels) + 1) * HIDDEN_WIDTH, shape.task.output_count)

    def get_stored_parts(self) -> StoredParts:
        return {
            "encoders": self.encoders,
            "decay": self.decay,
            "gates": self.gates,
            "mix": self.mix,
            "decoders": self.decoders,
            "head": self.head,
        }

    def compute_reliability(self, modality: int, mask: Tensor) -> Tensor:
        """Return exp(-a distance - b gap length), with both as fractions of the sequence and a, b > 0 learned."""
        geometry = torch.stack(measure_gaps(mask), dim=2) / mask.shape[1]
        return torch.exp(-geometry @ (functional.softplus(self.decay[modality]) * self.penalty))

    def encode(self, modality: int, values: Tensor, masks: Tensor) -> Tensor:
        """Each step's state, with the modality's summary added, and last its reliability."""
        summary, sequence = self.encoders[modality](values, masks)
        reliability = downsample(self.compute_reliability(modality, masks.flatten(0, 1))[..., None])
        return torch.cat([sequence + summary[:, None], reliability], dim=2)

    def fuse(self, codes: Sequence[Tensor], present: Tensor) -> Tensor:
        fused, weight = self._fuse_steps(codes)
        modality_means = [compute_masked_mean(code[..., :-1], code[..., -1:]) for code in codes]
        return self.head(torch.cat([compute_masked_mean(fused, weight), *modality_means], dim=1))

    def compute_auxiliary_loss(
        self, codes: Sequence[Tensor], values: Sequence[np.ndarray], is_masked: Tensor
    ) -> Tensor | float:
        """Return the error in reconstructing the masked slots from the fused steps."""
        if not self.decoders:
            return 0.0
        fused, _ = self._fuse_steps(codes)
        errors = []
        for index, decoder in enumerate(self.decoders):
            weights = is_masked[:, index, :, None].to(fused)
            fraction = downsample(weights)
            truth = downsample(self.to_tensor(values[index]).float().nan_to_num() * weights) / fraction.clamp(min=1e-6)
            error = functional.smooth_l1_loss(decoder(fused), truth, reduction="none").mean(dim=2, keepdim=True)
            errors.append((error * fraction).sum() / fraction.sum().clamp(min=1))
        return RECONSTRUCTION_WEIGHT * torch.stack(errors).mean()

    def _fuse_steps(self, codes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        states = torch.stack([code[..., :-1] for code in codes])
        gates = torch.stack([gate(state) for gate, state in zip(self.gates, states, strict=True)]).sigmoid()
        weights = gates * torch.stack([code[..., -1:] for code in codes])
        total = weights.sum(dim=0)
        return self.mix((states * weights).sum(dim=0) / total.clamp(min=1e-6)), total
