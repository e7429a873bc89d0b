"""Impute missing attributes of a graph's nodes or a table's rows, and classify and embed nodes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lacunary.attrs.api.classify import classify
    from lacunary.attrs.api.complete import complete
    from lacunary.attrs.api.embed import embed
    from lacunary.attrs.api.evaluate import AttrsEvaluation, evaluate
    from lacunary.attrs.classification.model import Classifier
    from lacunary.attrs.completion.model import CompletionModel
    from lacunary.attrs.completion.result import Completion
    from lacunary.attrs.imputer import Imputer
    from lacunary.attrs.settings import FitSettings, LabelSettings

__all__ = [
    "AttrsEvaluation",
    "Classifier",
    "Completion",
    "CompletionModel",
    "FitSettings",
    "Imputer",
    "LabelSettings",
    "classify",
    "complete",
    "embed",
    "evaluate",
]

_MODULES = {
    "Classifier": "classification.model",
    "Completion": "completion.result",
    "CompletionModel": "completion.model",
    "AttrsEvaluation": "api.evaluate",
    "FitSettings": "settings",
    "Imputer": "imputer",
    "LabelSettings": "settings",
    "classify": "api.classify",
    "complete": "api.complete",
    "embed": "api.embed",
    "evaluate": "api.evaluate",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that importing `attrs.content_imputation` loads no model code."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
