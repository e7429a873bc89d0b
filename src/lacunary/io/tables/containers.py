"""File type detection and decompression."""

import bz2
import gzip
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lacunary.errors import InputError
from lacunary.io import limits

_SIGNATURES = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d1AY&SY": "bzip2",
    rb"\xfd7zXZ": "xz",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"PK\x03\x04": "zip",
    rb"PAR1\x15": "Parquet",
    rb"ARROW1\0|\xff\xff\xff\xff": "Feather",
    rb"%%MatrixMarket": "Matrix Market",
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"[^"]*"\s*:': "JSON",
}
_UNSUPPORTED_SIGNATURES = {
    rb"SQLite format 3": "a SQLite database",
    rb".{8}DUCK\W": "a DuckDB database",
    rb"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"\x89HDF": "an HDF5 file",
    rb"%PDF-": "a PDF",
    rb"\s*<(\?xml|!DOCTYPE|html)": "XML or HTML",
    rb".{257}ustar": "a tar archive",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive",
}
_COMPRESSION_SUFFIXES = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "zstd", ".zip": "zip"}
_SUFFIXES = _COMPRESSION_SUFFIXES | {".parquet": "Parquet", ".pq": "Parquet", ".feather": "Feather", ".xlsx": "xlsx"}
_SUFFIXES |= dict.fromkeys((".json", ".jsonl", ".ndjson"), "JSON")


@contextmanager
def decompress_file(path: Path) -> Iterator[tuple[Path, str]]:
    """Yield the path of the file, or of a temporary decompressed copy, and its file type."""
    file_type = _detect_file_type(path, path)
    if file_type not in _COMPRESSION_SUFFIXES.values():
        yield path, file_type
        return
    with tempfile.TemporaryDirectory(prefix="lacunary-") as directory:
        decompressed_path = Path(directory, path.stem if path.suffix.lower() in _COMPRESSION_SUFFIXES else path.name)
        with decompressed_path.open("wb") as copy:
            for block in _iter_decompressed_blocks(path, file_type):
                limits.check_expansion(path, path.stat().st_size, copy.tell() + len(block))
                copy.write(block)
        yield decompressed_path, _detect_file_type(decompressed_path, path)


def _detect_file_type(path: Path, origin: Path) -> str:
    """Return the file type by the first bytes, or by the extension if they match no signature."""
    with path.open("rb") as file:
        start = file.read(512)
    for signature, name in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"{origin} is {name}, which is not read as a table. Save its table as CSV or Parquet.")
    type_by_suffix = _SUFFIXES.get(path.suffix.lower(), "text")
    file_type = next((name for signature, name in _SIGNATURES.items() if re.match(signature, start)), type_by_suffix)
    return "xlsx" if file_type == "zip" and type_by_suffix == "xlsx" else file_type


def _iter_decompressed_blocks(path: Path, file_type: str) -> Iterator[bytes]:
    openers: dict[str, Any] = {
        "gzip": gzip.open,
        "bzip2": bz2.open,
        "xz": lzma.open,
        "zstd": zstd.open,
        "zip": _open_zip_member,
    }
    try:
        with openers[file_type](path) as file:
            yield from iter(lambda: file.read(2**22), b"")
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is a truncated or invalid {file_type} file ({error}). Copy or compress it again."
        ) from None


def _open_zip_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"/$|__MACOSX|(^|/)\.", name)]
        if len(names) != 1:
            raise InputError(
                f"{path} holds {len(names)} files ({', '.join(names[:5])}). Extract it, and pass one file."
            )
        return archive.open(names[0])
