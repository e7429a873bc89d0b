"""Lists the clips of a table, a directory or one file."""

import hashlib
import json
import os
from collections import Counter
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.fusion.data.directory import read_samples
from lacunary.io.tables import Table, TableSource, read_table
from lacunary.storage.model_directory import hash_file

VIDEO_SUFFIXES = {
    ".mp4",
    ".m4v",
    ".mov",
    ".mkv",
    ".webm",
    ".avi",
    ".mpg",
    ".mpeg",
    ".mts",
    ".ts",
    ".flv",
    ".wmv",
    ".3gp",
}
VIDEO_SUFFIXES |= {".ogv"}
AUDIO_SUFFIXES = {".wav", ".flac", ".mp3", ".m4a", ".aac", ".ogg", ".opus", ".aiff", ".aif", ".wma", ".amr"}
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
MEDIA_SUFFIXES = VIDEO_SUFFIXES | AUDIO_SUFFIXES | IMAGE_SUFFIXES


@dataclass(frozen=True)
class Clip:
    id: str
    file: Path | None
    text: str | None = None
    openface: Path | None = None
    image: Path | None = None

    @property
    def source(self) -> Path | None:
        return self.file or self.image

    @property
    def may_have_video(self) -> bool:
        return self.file is not None and self.file.suffix.lower() not in AUDIO_SUFFIXES

    def hash_source(self) -> str | None:
        try:
            return hash_file(self.source) if self.source else None
        except OSError:
            return None

    def hash_sidecars(self) -> str:
        """Return a hash of the transcript, the OpenFace table and the image."""
        hashes = [hash_file(path) if path and path.is_file() else None for path in (self.openface, self.image)]
        return hashlib.sha256(json.dumps([self.text, *hashes]).encode()).hexdigest()


def is_media(source: object) -> bool:
    """Whether `source` is a clip, or a directory of clips that is not a data set."""
    if not isinstance(source, str | PathLike):
        return False
    path = Path(source)
    if not path.is_dir():
        return path.suffix.lower() in MEDIA_SUFFIXES
    return not any(file.name.lower().startswith("samples.") for file in path.iterdir()) and bool(
        _list_media_files(path)
    )


def list_clips(source: TableSource, openface: Path | None = None) -> tuple[list[Clip], pl.DataFrame]:
    """Return the clips and their table of samples. `openface` is a directory of CSV files named like the clips."""
    path = Path(source) if isinstance(source, str | PathLike) else None
    if path is not None and (path.is_dir() or path.suffix.lower() in MEDIA_SUFFIXES):
        table = _build_clip_table(path)
        base = path if path.is_dir() else path.parent
    else:
        table = read_table(source, min_column_count=1).drop_index_columns()
        base = path.parent if path else Path()
    main = next((name for name in ("file", "audio", "image") if table.find_column(name)), "file")
    named = _resolve_paths(table.get_column(main), base)
    files = [None if file and file.suffix.lower() in IMAGE_SUFFIXES else file for file in named]
    images = [None if file else name for file, name in zip(files, named, strict=True)]
    if table.find_column("image"):
        images = [
            explicit or implied
            for explicit, implied in zip(_resolve_paths(table.get_column("image"), base), images, strict=True)
        ]
        files = files if main != "image" else [None] * len(files)
    if not table.find_column("id"):
        fallback_ids = table.get_column("image" if table.find_column("image") else main)
        table = replace(table, frame=table.frame.with_columns(id=table.get_column(main).fill_null(fallback_ids)))
    samples = read_samples(table, labelled=("train", "valid", "test"))
    faces = (
        _resolve_paths(table.get_column("openface"), base)
        if table.find_column("openface")
        else _find_openface_files(files, openface)
    )
    clips = [Clip(*fields) for fields in zip(samples["id"], files, samples["text"], faces, images, strict=True)]
    sample_columns = [name for name in ("id", "group", "split", "label", "score") if table.find_column(name)]
    return clips, samples.select(*sample_columns, "text")


def _find_openface_files(files: list[Path | None], directory: Path | None) -> list[Path | None]:
    """Return each clip's CSV file, named by a path suffix that is unique among the clips.

    With `A/1.mp4` and `B/1.mp4`, the first matches `A/1.csv` or `A_1.csv`.
    """
    if directory is None:
        return [None] * len(files)
    parts = {file: file.with_suffix(".csv").parts[1:] for file in files if file}
    suffix_counts = Counter(
        path_parts[first:] for path_parts in set(parts.values()) for first in range(len(path_parts))
    )

    def find(path_parts: tuple[str, ...]) -> Path:
        tails = [path_parts[first:] for first in range(len(path_parts)) if suffix_counts[path_parts[first:]] == 1] or [
            path_parts
        ]
        paths = (path for tail in tails for path in (directory.joinpath(*tail), directory / "_".join(tail)))
        return next((path for path in paths if os.path.isfile(path)), directory.joinpath(*tails[-1]))  # noqa: PTH113

    return [file and find(parts[file]) for file in files]


def _build_clip_table(path: Path) -> Table:
    """Return a table of the clips at `path`.

    NAME.txt is a clip's transcript, and an image is paired with the audio file of its name.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    names = [file.relative_to(path) for file in _list_media_files(path)] if path.is_dir() else [Path(path.name)]
    if not names:
        raise InputError(
            f"{path} contains no video, sound or image file. Pass a directory of clips, or a table of them."
        )
    if (path / "clips.csv").is_file():
        print_note(
            f"{path}: using every clip in the directory. "
            "To use the labels and transcripts in clips.csv, pass that file."
        )
    images = {name.with_suffix(""): name for name in names if name.suffix.lower() in IMAGE_SUFFIXES}
    joined = {
        name: images[stem]
        for name in names
        if name.suffix.lower() in AUDIO_SUFFIXES and (stem := name.with_suffix("")) in images
    }
    paired_images = set(joined.values())
    names = [name for name in names if name not in paired_images]
    stems = [name.with_suffix("").as_posix() for name in names]
    files = [name.as_posix() for name in names]
    base = path if path.is_dir() else path.parent
    texts = [_read_transcript(base / name.with_suffix(".txt")) for name in names]
    columns: dict[str, Any] = {"id": stems if len(set(stems)) == len(stems) else files, "file": files, "text": texts}
    columns["image"] = [joined[name].as_posix() if name in joined else None for name in names]
    return Table(pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)), str(path))


def _list_media_files(directory: Path) -> list[Path]:
    files = (file for file in directory.rglob("*") if file.suffix.lower() in MEDIA_SUFFIXES and file.is_file())
    visible = sorted(file for file in files if not file.name.startswith("."))
    # In a directory with videos, images are assumed to be thumbnails.
    videos = any(file.suffix.lower() in VIDEO_SUFFIXES for file in visible)
    return [file for file in visible if not (videos and file.suffix.lower() in IMAGE_SUFFIXES)]


def _read_transcript(path: Path) -> str | None:
    try:
        return " ".join(path.read_text(encoding="utf-8-sig").split()) if path.is_file() else None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _resolve_paths(column: pl.Series, base: Path) -> list[Path | None]:
    return [(base / Path(name).expanduser()).absolute() if name else None for name in column.cast(pl.String)]
