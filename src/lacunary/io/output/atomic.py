"""Files and directories that are written under a temporary sibling name, and then renamed."""

import ctypes
import glob
import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.io.output.documents import write_json

MARKER = ".lacunary"
"""A file in each output directory that lists its kind and files, so that no other directory is ever replaced."""
_IGNORED_FILES = {MARKER, ".DS_Store", "Thumbs.db", "desktop.ini"}
_EXCHANGE = 2
"""Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP."""


@contextmanager
def write_file_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block raises no exception."""
    path = Path(path).resolve()
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file. Specify an output file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _build_sibling_path(path, "partial")
    try:
        yield draft
        _flush_file(draft)
        draft.replace(path)
    except OSError as error:
        error.add_note(f"{path} was not written.")
        raise
    finally:
        draft.unlink(missing_ok=True)


def check_output_directory(path: str | Path, kind: str) -> None:
    """Raise InputError if `path` holds anything but an earlier output of `kind`. Call it before long work."""
    path = Path(path)
    if not path.exists():
        return
    if not path.is_dir():
        raise InputError(f"{path} is a file, and the output is a directory. Choose another name.")
    try:
        marker = json.loads((path / MARKER).read_text(encoding="utf-8"))
        existing_kind, listed_files = marker["kind"], set(marker["files"])
    except OSError, ValueError, KeyError, TypeError:
        existing_kind, listed_files = kind, set()
    if existing_kind != kind:
        raise InputError(f"{path} holds another kind of output ({existing_kind}). Choose another directory.")
    if unlisted_files := [name for name in _list_files(path) if name not in listed_files]:
        raise InputError(
            f"{path} holds {unlisted_files[0]}, which lacunary did not write, so it will not be replaced. "
            "Choose another directory, or move that file."
        )


@contextmanager
def write_directory_atomically(path: str | Path, kind: str) -> Iterator[Path]:
    """Yield an empty directory, which replaces `path` if the block raises no exception."""
    with lock_directory(path):
        check_output_directory(path, kind)
        yield from _write_and_swap(Path(path).resolve(), kind)


@contextmanager
def lock_directory(path: str | Path) -> Iterator[None]:
    """Exclude other processes and threads from writing the directory `path`. The lock is reentrant.

    The operating system releases the lock of a killed process, and the next holder cleans up after it.
    """
    import filelock

    path = Path(path).resolve()
    lock_path = path.with_name(f".{path.name[:80]}.lock")
    lock = filelock.FileLock(lock_path, is_singleton=True)
    if lock.is_locked:
        yield
        return
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        print_note(f"Waiting for another process to finish writing {path}.")
        lock.acquire()
    except OSError as error:
        error.add_note(f"{path} was not written.")
        raise
    try:
        _recover_from_kill(path)
        yield
    finally:
        with suppress(OSError):  # filelock retries if the file that it locked was unlinked. Windows unlinks on release.
            lock_path.unlink()
        lock.release()


def _recover_from_kill(path: Path) -> None:
    """Restore an output that was moved aside, and delete drafts, which may hold data that was deleted since."""
    for purpose in ("previous", "partial"):
        for leftover in path.parent.glob(f".{glob.escape(path.name[:80])}.{purpose}-{'[0-9a-f]' * 8}"):
            if purpose == "previous" and not path.exists():
                leftover.rename(path)
            else:
                shutil.rmtree(leftover, ignore_errors=True)


def _write_and_swap(path: Path, kind: str) -> Iterator[Path]:
    draft, previous = _build_sibling_path(path, "partial"), _build_sibling_path(path, "previous")
    draft.mkdir(parents=True)
    try:
        yield draft
        write_json({"kind": kind, "files": _list_files(draft)}, draft / MARKER)
        for name in _list_files(draft):
            _flush_file(draft / name)
        check_output_directory(path, kind)
        if not path.exists():
            draft.rename(path)
        elif not _swap_paths(draft, path):
            path.rename(previous)
            draft.rename(path)
    except OSError as error:
        error.add_note(f"{path} was not written.")
        raise
    finally:
        if previous.exists() and not path.exists():
            previous.rename(path)
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)


def _swap_paths(one: Path, other: Path) -> bool:
    """Swap two absolute paths atomically, and return whether that worked. Windows and NFS do not support it."""
    name = {"linux": "renameat2", "darwin": "renameatx_np"}.get(sys.platform)
    rename = getattr(ctypes.CDLL(None), name, None) if name else None
    return rename is not None and rename(0, bytes(one), 0, bytes(other), _EXCHANGE) == 0


def _build_sibling_path(path: Path, purpose: str) -> Path:
    return path.with_name(f".{path.name[:80]}.{purpose}-{secrets.token_hex(4)}")


def _list_files(directory: Path) -> list[str]:
    paths = (path for path in directory.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(directory).as_posix() for path in paths if path.name not in _IGNORED_FILES)


def _flush_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
