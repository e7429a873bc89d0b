"""A mixture of experts, one per subset of modalities. The router weights only experts whose inputs are present."""

from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor, nn

from lacunary.fusion.models.base import Modalities, ModelShape
from lacunary.fusion.models.neural.base import FusionNetwork
from lacunary.fusion.models.neural.layers import HIDDEN_WIDTH, build_encoders, build_mlp
from lacunary.fusion.models.neural.tensors import StoredParts


def list_expert_subsets(modality_count: int) -> list[tuple[int, ...]]:
    """Return all non-empty subsets of up to four modalities. For more: each alone, all but each, and all."""
    sizes = range(1, modality_count + 1) if modality_count <= 4 else (1, modality_count - 1, modality_count)
    return [subset for size in sizes for subset in combinations(range(modality_count), size)]


class Experts(FusionNetwork):
    def __init__(self, shape: ModelShape) -> None:
        super().__init__(shape)
        self.encoders = build_encoders(shape)
        self.subsets = list_expert_subsets(len(shape.channels))
        self.experts = nn.ModuleList(
            build_mlp(len(subset) * (HIDDEN_WIDTH + 1), shape.task.output_count) for subset in self.subsets
        )
        self.router = build_mlp(len(shape.channels) * (HIDDEN_WIDTH + 1), len(self.subsets))

    def get_stored_parts(self) -> StoredParts:
        return {"encoders": self.encoders, "experts": self.experts, "router": self.router}

    def encode(self, modality: int, values: Tensor, masks: Tensor) -> Tensor:
        summary, _ = self.encoders[modality](values, masks)
        return torch.cat([summary, masks.flatten(0, 1).float().mean(dim=1, keepdim=True)], dim=1)

    def route(self, codes: Sequence[Tensor], present: Tensor) -> Tensor:
        """Return rows x experts: weights that sum to one over the usable experts."""
        usable = torch.stack([present[:, list(subset)].all(dim=1) for subset in self.subsets], dim=1)
        return self.router(torch.cat(list(codes), dim=1)).masked_fill(~usable, -1e9).softmax(dim=1) * usable

    def compute_routing(self, codes: Sequence[Tensor], present: Tensor) -> dict[Modalities, Tensor]:
        return dict(zip(self.subsets, self.route(codes, present).T, strict=True))

    def fuse(self, codes: Sequence[Tensor], present: Tensor) -> Tensor:
        predictions = [
            expert(torch.cat([codes[index] for index in subset], dim=1))
            for expert, subset in zip(self.experts, self.subsets, strict=True)
        ]
        return (torch.stack(predictions, dim=1) * self.route(codes, present)[..., None]).sum(dim=1)
