"""Settings and method names of the attrs commands."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from lacunary.errors import InputError
from lacunary.runtime import extras
from lacunary.settings import Settings

NEURAL_METHODS = ("hgnn-ac", "hgnn-ac-edges")
COMPLETION_METHODS = ("auto", "mean", "neighbours", "propagate", "kriging", *NEURAL_METHODS)
CLASSIFICATION_METHODS = ("auto", *NEURAL_METHODS)


class FitSettings(Settings):
    """The `settings=` argument of `complete` and `embed`, such as `FitSettings(method="kriging")`."""

    method: str = "auto"
    """auto, hgnn-ac or hgnn-ac-edges; for `complete` also mean, neighbours, propagate or kriging."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """The random seed."""


class LabelSettings(FitSettings):
    """The `settings=` argument of `classify` and `evaluate`, such as `LabelSettings(minus_one="unlabelled")`."""

    minus_one: Literal["unlabelled", "class"] | None = None
    """What a label of -1 means. By default it is inferred."""
    keep_copies: bool = False
    """Keep the columns that leak the labels as inputs."""


type SettingsSource = FitSettings | Mapping[str, Any] | str | Path | None
"""A settings object, a mapping of its fields, or the path of a TOML file."""


def resolve_settings[SettingsT: FitSettings](
    settings_class: type[SettingsT], settings: SettingsSource, allowed: Collection[str], **keywords: Any
) -> SettingsT:
    """Return validated settings, in which each of `keywords` that is not None overrides its field."""
    if isinstance(settings, str | Path):
        settings = settings_class.read(settings)
    overrides = {name: value for name, value in keywords.items() if value is not None}
    resolved = settings_class.parse(dict(settings or {}) | overrides)
    check_method(resolved.method, allowed)
    return resolved


def check_method(name: str, allowed: Collection[str] = COMPLETION_METHODS) -> None:
    """Raise InputError if method `name` is not in `allowed`, or needs an extra that is not installed."""
    if name not in allowed:
        raise InputError(f"Method {name!r} is not available for this operation. Choose from: {', '.join(allowed)}.")
    if name in NEURAL_METHODS:
        extras.require_extras("neural")


def reject_fit_options(**options: object) -> None:
    """Raise InputError if any of `options` is set. They apply to fitting, not to a saved model."""
    if set_options := [name for name, value in options.items() if value is not None and value is not False]:
        raise InputError(
            f"A saved model's settings cannot be changed. Omit either the model or the option {set_options[0]}."
        )


def check_table_method(method: str) -> None:
    """Raise InputError unless `method` works on a single table."""
    if method not in ("auto", "mean"):
        raise InputError(
            f"The method {method!r} requires a graph, but the input is a single table. Choose auto or mean."
        )
