"""Optional dependencies."""

from importlib.util import find_spec

from lacunary.errors import InputError

MODULES = {
    "neural": ("torch", "transformers"),
    "media": ("av", "skimage"),
    "serve": ("fastapi", "uvicorn"),
    "cluster": ("distributed",),
    "delta": ("deltalake",),
}


def require_extras(*extras: str) -> None:
    """Raise InputError with the install command unless the named extras are installed."""
    missing = [extra for extra in extras if not all(find_spec(module) for module in MODULES[extra])]
    if missing:
        names = ",".join(missing)
        raise InputError(f'This needs lacunary[{names}]. In a clone of lacunary, run: pip install ".[{names}]"')
