"""Load a stored model, importing PyTorch only if its method is neural."""

from pathlib import Path
from typing import Any

from lacunary.attrs import storage
from lacunary.attrs.settings import NEURAL_METHODS
from lacunary.runtime import extras


def load_model(path: str | Path, kind: str) -> Any:
    """Return the model stored at `path`, which must be of this `kind`."""
    return storage.load(path, kind, _import_neural_classes)


def _import_neural_classes(method: str) -> None:
    if method in NEURAL_METHODS:
        extras.require_extras("neural")
        import lacunary.attrs.neural.fitted  # noqa: F401 (the import registers the stored classes)
