"""Learn from incomplete data: `lacunary.links`, `lacunary.attrs` and `lacunary.fusion`."""

from importlib import import_module
from typing import Any

from lacunary.errors import InputError
from lacunary.runtime import forks as forks
from lacunary.runtime import openmp as openmp

__all__ = ["InputError", "__version__"]
__version__ = "0.5.0"


def __getattr__(name: str) -> Any:
    """Import a tool, or `inspect`, on first use, so that the command line starts without NumPy."""
    if name in {"links", "attrs", "fusion", "graph", "report"}:
        return import_module(f"{__name__}.{name}")
    if name == "inspect":
        return import_module(f"{__name__}.graph").inspect
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
