"""Early fusion: the modalities and their masks side by side, then a bidirectional GRU."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lacunary.fusion.models.base import ModelShape
from lacunary.fusion.models.neural.base import FusionNetwork
from lacunary.fusion.models.neural.layers import (
    HIDDEN_WIDTH,
    STRIDE,
    ChannelProjection,
    Convolution,
    build_mlp,
    compute_masked_mean,
    downsample,
)
from lacunary.fusion.models.neural.tensors import StoredParts


class ConcatGRU(FusionNetwork):
    def __init__(self, shape: ModelShape) -> None:
        super().__init__(shape)
        projections = list(map(ChannelProjection, shape.channels, shape.kinds, strict=True))
        self.projections = nn.ModuleList(projections)
        width = sum(projection.width + 1 for projection in projections)
        # Each GRU step covers several slots, because the number of steps dominates the cost.
        self.gather = Convolution(width, HIDDEN_WIDTH, 2 * STRIDE - 1, STRIDE)
        self.gru = nn.GRU(HIDDEN_WIDTH, HIDDEN_WIDTH, batch_first=True, bidirectional=True)
        self.head = build_mlp(2 * HIDDEN_WIDTH + width, shape.task.output_count)

    def get_stored_parts(self) -> StoredParts:
        return {"projections": self.projections, "gather": self.gather, "gru": self.gru, "head": self.head}

    def encode(self, modality: int, values: Tensor, masks: Tensor) -> Tensor:
        return torch.cat([self.projections[modality](values, masks), masks.flatten(0, 1)[..., None]], dim=2)

    def fuse(self, codes: Sequence[Tensor], present: Tensor) -> Tensor:
        states, _ = self.gru(self.gather(torch.cat(list(codes), dim=2)))
        coverage = downsample(torch.stack([code[..., -1:] for code in codes]).amax(dim=0))
        levels = [compute_masked_mean(code, code[..., -1:]) for code in codes]
        return self.head(torch.cat([compute_masked_mean(states, coverage), *levels], dim=1))
