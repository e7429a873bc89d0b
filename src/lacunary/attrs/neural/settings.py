"""Settings of both HGNN-AC methods.

The paper specifies the attribute drop rate, completion loss weight, head count, dimensions, dropout and learning rate.
"""

from typing import Any, Literal

from pydantic import Field

from lacunary.settings import Settings


class NeuralSettings(Settings):
    completer: Literal["pool", "mlp"] = "pool"
    """`pool` is a weighted mean of attributed neighbours; `mlp` also reads the node's own known values."""
    attention: bool = True
    """If False, the completer uses an unweighted mean instead of attention."""
    drop: float = Field(default=0.3, gt=0, lt=1)
    """The fraction of attributed nodes that each epoch masks and reconstructs."""
    reconstruction_weight: float = Field(default=0.5, ge=0)
    edge_weight: float = Field(default=0, ge=0)
    """The initial weight of the edge loss. It decays to 10% of this once the classification loss is enabled."""
    heads: int = Field(default=8, ge=1, le=64)
    dimensions: int = Field(default=64, ge=1, le=512)
    """The encoder's output dimension."""
    dropout: float = Field(default=0.5, ge=0, lt=1)
    learning_rate: float = Field(default=0.005, gt=0)
    weight_decay: float = Field(default=0.001, ge=0)
    """Not applied to the attention layers, where it would dominate their small gradients."""
    epochs: int = Field(default=100, ge=1)
    patience: int = Field(default=30, ge=1)
    """Stop after this many epochs without improvement on the validation labels."""
    final_epochs: int = Field(default=12, ge=0)
    """The number of final epochs on all labels, including the validation labels."""
    seed: int = Field(default=0, ge=0)


_STORED_KEYS = (
    "completer", "attention", "drop", "reconstruction_weight", "edge_weight", "heads", "dimensions", "dropout",
    "learning_rate", "weight_decay", "epochs", "patience", "final_epochs", "seed",
)  # fmt: skip
"""The file format's key for each field of `NeuralSettings`, in field order. These strings must never change."""
_FIELD_NAMES = dict(zip(_STORED_KEYS, NeuralSettings.model_fields, strict=True))


def serialize_settings(settings: NeuralSettings) -> dict[str, Any]:
    """Return the values of `settings` by their stored keys."""
    return {key: getattr(settings, name) for key, name in _FIELD_NAMES.items()}


def deserialize_settings(values: dict[str, Any]) -> NeuralSettings:
    """Validate and return the settings that `serialize_settings` wrote."""
    return NeuralSettings.parse({_FIELD_NAMES.get(key, key): value for key, value in values.items()})


PRESETS = {
    "hgnn-ac": NeuralSettings(),
    "hgnn-ac-edges": NeuralSettings(completer="mlp", edge_weight=1, reconstruction_weight=0.1, epochs=125),
}
