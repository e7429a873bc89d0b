"""Model directories: plain files under a manifest that holds their format version and checksums."""

import glob
import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lacunary import __version__
from lacunary.errors import InputError
from lacunary.io.output import write_directory_atomically, write_json
from lacunary.runtime.forks import reject_forked_child

MANIFEST = "model.json"
_SWAP_WAIT_SECONDS = 0.5
"""The wait for a directory that is between two renames, on systems with no atomic swap."""


@dataclass(frozen=True)
class StoredModel:
    """A consistent snapshot of a model directory, with every checksum verified."""

    format: int
    details: dict[str, Any]
    fingerprint: str
    """A SHA-256 of the manifest, and so of every file."""
    files: dict[str, bytes]
    """The contents by path within the directory, with forward slashes."""


@contextmanager
def write_model(path: str | Path, kind: str, version: int, details: dict[str, Any]) -> Iterator[Path]:
    """Yield a directory to fill with a model's files. `details` goes into the manifest, and `read_model` returns it."""
    with write_directory_atomically(path, kind) as directory:
        yield directory
        files = sorted(file for file in directory.rglob("*") if file.is_file())
        checksums = {file.relative_to(directory).as_posix(): hash_file(file) for file in files}
        manifest = {"kind": kind, "format": version, "lacunary": __version__, "files": checksums}
        write_json(manifest | {"details": details}, directory / MANIFEST)
        stored = json.loads((directory / MANIFEST).read_bytes())
        write_json(stored | {"checksum": _hash_manifest(stored)}, directory / MANIFEST)


def read_model(path: str | Path, kind: str, version: int) -> StoredModel:
    """Read a whole model of `kind`, in a format no newer than `version`.

    A directory that is replaced meanwhile gives the old model or the new one, never a mixture.
    """
    reject_forked_child()
    directory = Path(path)
    while True:
        identity = _get_directory_identity(directory)
        try:
            return _read_snapshot(directory, kind, version)
        except InputError:
            if identity is None and any(directory.parent.glob(f".{glob.escape(directory.name[:80])}.previous-*")):
                time.sleep(_SWAP_WAIT_SECONDS)
            if _get_directory_identity(directory) == identity:
                raise


def build_damage_error(directory: str | Path, name: str) -> InputError:
    """Return the error for a model whose file `name` is missing or fails its checksum."""
    return InputError(f"The model {directory} is damaged: {name} is missing or changed. Copy it again, or refit.")


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_snapshot(directory: Path, kind: str, version: int) -> StoredModel:
    text = _read_optional_file(directory / MANIFEST)
    if text is None:
        raise InputError(f"{directory} is not a model: it has no {MANIFEST}. Pass the directory that `fit` wrote.")
    try:
        manifest = json.loads(text)
        stored_kind = manifest["kind"]
        is_newer = manifest["format"] > version
    except ValueError, KeyError, TypeError:
        raise build_damage_error(directory, MANIFEST) from None
    if stored_kind != kind:
        raise InputError(f"{directory} is a {stored_kind}, and this command needs a {kind}.")
    if is_newer:
        raise InputError(
            f"{directory} has format {manifest['format']}, newer than the {version} that this lacunary reads. "
            "Upgrade lacunary."
        )
    stored_checksum = manifest.pop("checksum", None)  # Releases up to 0.3.0 wrote none.
    fingerprint = _hash_manifest(manifest)
    is_complete = all(isinstance(manifest.get(key), dict) for key in ("files", "details"))
    if not is_complete or stored_checksum not in (None, fingerprint):
        raise build_damage_error(directory, MANIFEST)
    files = {}
    for name, checksum in manifest["files"].items():
        contents = _read_optional_file(directory / name)
        if contents is None or hashlib.sha256(contents).hexdigest() != checksum:
            raise build_damage_error(directory, name)
        files[name] = contents
    return StoredModel(manifest["format"], manifest["details"], fingerprint, files)


def _hash_manifest(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest).encode()).hexdigest()


def _read_optional_file(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.is_file() else None
    except FileNotFoundError:
        return None


def _get_directory_identity(directory: Path) -> tuple[int, int] | None:
    """Return the inode and change time, which differ once the directory is replaced; None if it is absent."""
    try:
        status = directory.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
