"""Checks on a path before its bytes are read."""

import zipfile
from os import PathLike
from pathlib import Path

from lacunary.errors import InputError
from lacunary.io import limits


def require_file(source: str | PathLike[str]) -> Path:
    """Return `source` as a Path. Raise InputError unless it is an existing file."""
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    return path


def check_archive(path: Path) -> None:
    """Check the sizes that a zip file (xlsx, npz) declares against the limits, before decompressing it."""
    with zipfile.ZipFile(path) as archive:
        limits.check_expansion(path, path.stat().st_size, sum(item.file_size for item in archive.infolist()))
