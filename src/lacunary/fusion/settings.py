"""Settings for fitting, and their merging with keywords."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from lacunary.fusion.data.options import DataOptions
from lacunary.fusion.models import MODELS
from lacunary.fusion.pretrained import TEXT_ENCODER
from lacunary.settings import Settings


class FitSettings(Settings):
    model: str = "auto"
    """`auto`, or a key of `MODELS`."""
    seed: int = Field(0, ge=0, lt=2**31)
    slots: int = Field(50, ge=10, le=1_000)
    """The number of time bins that every sequence is resampled to."""
    budget: float = Field(300, gt=0)
    """Approximate training seconds for `auto` on two cores. It is applied to a cost estimate, not to elapsed time."""
    epochs: int | None = Field(None, ge=1, le=10_000)
    """Epochs for each neural model. The default depends on the number of samples and features."""
    replicas: int | None = Field(None, ge=1, le=5)
    """Training runs to average, each with its own seed. By default 2; for `auto`, up to 3, or 5 on small tables."""
    text_encoder: str = TEXT_ENCODER
    """A Hugging Face name or a directory."""
    embed_text: bool = False
    """Embed the raw text even where the data has text features of its own."""
    device: Literal["auto", "cpu", "cuda"] = "auto"

    @field_validator("model")
    @classmethod
    def _validate_model(cls, name: str) -> str:
        if name != "auto" and name not in MODELS:
            raise ValueError(f"there is no model {name!r}; choose from auto, {', '.join(MODELS)}")
        return name


type SettingsSource = Settings | Mapping[str, Any] | str | PathLike[str] | None
"""A `FitSettings`, a mapping of its fields, or the path of a TOML file."""


def merge_settings[Kind: Settings](kind: type[Kind], settings: SettingsSource, overrides: Mapping[str, Any]) -> Kind:
    """Return `settings` as an instance of `kind`, with `overrides` applied."""
    if isinstance(settings, str | PathLike):
        settings = kind.read(Path(settings))
    base_values = settings.model_dump(exclude_unset=True) if isinstance(settings, Settings) else settings or {}
    return kind.parse({**base_values, **overrides})


def split_options(settings: SettingsSource, keywords: Mapping[str, Any]) -> tuple[FitSettings, DataOptions]:
    """Split a call's keywords into FitSettings and DataOptions."""
    read_options = {name: value for name, value in keywords.items() if name in DataOptions.model_fields}
    overrides = {name: value for name, value in keywords.items() if name not in read_options}
    return merge_settings(FitSettings, settings, overrides), DataOptions.parse(read_options, "options")
