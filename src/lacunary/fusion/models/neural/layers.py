"""Layers shared by the neural models."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lacunary.fusion.alignment.inputs import EMBEDDING_WIDTH, Kind
from lacunary.fusion.models.base import ModelShape
from lacunary.fusion.models.neural.tensors import KeyedModule, StoredParts

HIDDEN_WIDTH = 64
PROJECTION_WIDTH = 32
"""A modality of more channels is projected down to this many."""
STRIDE = 4


class ChannelProjection(KeyedModule):
    """Projects slots to at most PROJECTION_WIDTH channels and masks them: (samples x views) x slots x width."""

    def __init__(self, channels: int, kind: Kind) -> None:
        super().__init__()
        self.flagged = kind != "signal" and channels <= EMBEDDING_WIDTH
        channels *= 1 + self.flagged
        self.linear = nn.Linear(channels, PROJECTION_WIDTH) if channels > PROJECTION_WIDTH else None
        self.width = min(channels, PROJECTION_WIDTH)

    def get_stored_parts(self) -> StoredParts:
        return {"linear": self.linear}

    def forward(self, values: Tensor, masks: Tensor) -> Tensor:
        values = _append_missing_indicators(values) if self.flagged else values.nan_to_num()
        if self.linear is not None:
            channels = functional.dropout(torch.ones_like(values[:, :1]), 0.3, self.training)
            values = self.linear(values * channels if self.training else values)
        elif self.training:
            # Sensors differ in gain, offset and mounting from one person or device to the next.
            mixing = min(0.1, 0.25 / self.width**0.5) * torch.randn(len(values), self.width, self.width).to(values)
            values = values + values @ mixing + 0.1 * torch.randn_like(values[:, :1])
        return (values[:, None] * masks[..., None]).flatten(0, 1)


class Convolution(KeyedModule):
    """Convolution, batch norm and ReLU over rows x steps x channels."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int) -> None:
        super().__init__()
        convolution = nn.Conv2d(inputs, outputs, (1, size), (1, stride), (0, size // 2), bias=False)
        self.layers = nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    def get_stored_parts(self) -> StoredParts:
        return {"layers": self.layers}

    def forward(self, sequence: Tensor) -> Tensor:
        # As a channels-last image of height 1, which runs twice as fast on a CPU as Conv1d does.
        return self.layers(sequence[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]


class ConvEncoder(KeyedModule):
    """Convolutions over one modality: a summary, and a sequence `STRIDE` times shorter than the slots."""

    def __init__(self, channels: int, kind: Kind) -> None:
        super().__init__()
        self.project = ChannelProjection(channels, kind)
        width = self.project.width
        self.convolve = nn.Sequential(
            Convolution(2 * width + 2, HIDDEN_WIDTH, 5, 2),
            Convolution(HIDDEN_WIDTH, HIDDEN_WIDTH, 5, 2),
            Convolution(HIDDEN_WIDTH, HIDDEN_WIDTH, 3, 1),
        )
        self.summarise = nn.Sequential(nn.Dropout(0.1), nn.Linear(2 * HIDDEN_WIDTH + width, HIDDEN_WIDTH), nn.GELU())

    def get_stored_parts(self) -> StoredParts:
        return {"project": self.project, "convolve": self.convolve, "summarise": self.summarise}

    def forward(self, values: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        slots = self.project(values, masks)
        mask = masks.flatten(0, 1)[..., None].float()
        level = compute_masked_mean(slots, mask)
        position = torch.linspace(-1, 1, mask.shape[1], device=mask.device)[:, None]
        # Deviations from the mean get separate channels, because they can be far smaller than the mean.
        movement = (slots - level[:, None]) * mask
        movement = 2 * movement * (movement.abs() + 0.1).rsqrt()
        inputs = torch.cat([slots, movement, mask, position * mask], dim=2)
        sequence = self.convolve(inputs)
        coverage = downsample(mask)
        peak = (sequence * (coverage > 0)).amax(dim=1)
        return self.summarise(torch.cat([compute_masked_mean(sequence, coverage), peak, level], dim=1)), sequence


class RowEncoder(KeyedModule):
    """An MLP for a static modality. Its output sequence repeats its summary."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Dropout(0.3 * (channels > EMBEDDING_WIDTH)),
            nn.Linear(2 * channels, 2 * HIDDEN_WIDTH),
            nn.GELU(),
            nn.Linear(2 * HIDDEN_WIDTH, HIDDEN_WIDTH),
            nn.GELU(),
        )

    def get_stored_parts(self) -> StoredParts:
        return {"layers": self.layers}

    def forward(self, values: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        summary = (self.layers(_append_missing_indicators(values)) * masks.any(dim=2, keepdim=True)).flatten(0, 1)
        return summary, summary[:, None].expand(-1, -(-masks.shape[2] // STRIDE), -1)


def build_encoders(shape: ModelShape) -> nn.ModuleList:
    return nn.ModuleList(
        RowEncoder(channels) if kind == "static" else ConvEncoder(channels, kind)
        for channels, kind in zip(shape.channels, shape.kinds, strict=True)
    )


def _append_missing_indicators(values: Tensor) -> Tensor:
    """Return the channels with NaN replaced by zero, followed by a missing indicator for each."""
    return torch.cat([values.nan_to_num(), values.isnan().to(values)], dim=-1)


def build_mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, HIDDEN_WIDTH), nn.GELU(), nn.Dropout(0.1), nn.Linear(HIDDEN_WIDTH, outputs))


def compute_masked_mean(sequence: Tensor, weights: Tensor) -> Tensor:
    return (sequence * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1e-6)


def downsample(sequence: Tensor) -> Tensor:
    """Average rows x slots x channels over every STRIDE slots, to match an encoder's sequence."""
    return functional.avg_pool1d(sequence.transpose(1, 2), STRIDE, ceil_mode=True).transpose(1, 2)
