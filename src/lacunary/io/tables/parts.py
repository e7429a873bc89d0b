"""Expansion of a directory, glob or list of paths into the parts of one table, with their Hive partition values."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from os import PathLike
from pathlib import Path
from urllib.parse import unquote

from lacunary.errors import InputError
from lacunary.io.paths import require_file
from lacunary.io.tables.lakehouse import detect_table_format

_PART_NAME = re.compile(
    r".*\.(csv|tsv|parquet|pq|feather|arrow|jsonl?|ndjson)(\.\w+)?|part-.*|\d+\.part|\d{6}_\d+", re.IGNORECASE
)
_GLOB_CHARACTERS = frozenset("*?[")


@dataclass(frozen=True)
class Part:
    """A data file, or the root directory of a table that has a transaction log."""

    path: Path
    partition_directories: tuple[str, ...] = ()
    """The `key=value` directory names from the given directory, inclusive, down to `path`."""

    def parse_partition_values(self) -> dict[str, str | None]:
        """Return the partition columns in path order. Values are strings, so that `007` keeps its zeros."""
        if not self.partition_directories:
            return {}
        import pyarrow as pa
        import pyarrow.dataset as ds

        names = dict.fromkeys(unquote(directory.partition("=")[0]) for directory in self.partition_directories)
        partitioning = ds.HivePartitioning(pa.schema((name, pa.string()) for name in names))
        try:
            values = ds.get_partition_keys(partitioning.parse("/".join(self.partition_directories) + "/"))
        except ValueError as error:
            raise InputError(f"{self.path} has an invalid partition directory ({error}). Rename it.") from None
        return {name: values.get(name) or None for name in names}


def list_table_files(source: object) -> list[Path]:
    """Return every file that backs `source`: none for a table in memory, all files for a table with a log."""
    return [
        file
        for part in find_parts(source)
        for file in (sorted(filter(Path.is_file, part.path.rglob("*"))) if part.path.is_dir() else [part.path])
    ]


def find_parts(source: object) -> list[Part]:
    """Return the parts of `source`. A list keeps its order; a directory or glob is in natural order."""
    if isinstance(source, str | PathLike):
        if Path(source).is_file():
            return [Part(Path(source))]
        source = [source]
    if not (isinstance(source, list | tuple) and source and all(isinstance(path, str | PathLike) for path in source)):
        return []
    expansions = [_expand_path(Path(path)) for path in source]
    base_directories = [_normalize_path(directory).parts for directory, _ in expansions]
    common_depth = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*base_directories, strict=False)))
    base_index = max(common_depth - 1, 0)
    return [
        Part(path, tuple(filter(_is_partition_name, _normalize_path(path).parts[base_index:-1])))
        for _, paths in expansions
        for path in paths
    ]


def _expand_path(path: Path) -> tuple[Path, list[Path]]:
    """Return the deepest directory that `path` names literally, and the parts that `path` matches."""
    if path.is_dir():
        directory = path
        paths = [part for part in _walk_directory(path) if _PART_NAME.fullmatch(part.name) or part.is_dir()]
    elif not path.exists() and _GLOB_CHARACTERS & set(str(path)):
        directory = next(parent for parent in path.parents if not _GLOB_CHARACTERS & set(str(parent)))
        paths = _match_glob(path, directory)
    else:
        return path.parent, [require_file(path)]
    if not paths:
        raise InputError(f"{path} holds no CSV or Parquet file. Check the path.")
    return directory, sorted(paths, key=build_natural_sort_key)


def _match_glob(pattern: Path, directory: Path) -> list[Path]:
    if "**" not in pattern.parts:
        return [path for path in map(Path, glob.glob(str(pattern))) if path.is_file()]  # noqa: PTH207
    # The standard library's `**` either skips symbolic links or follows their cycles.
    paths = _walk_directory(directory, enter_tables=True) if directory.is_dir() else ()
    return [path for path in paths if path.full_match(pattern)]


def _walk_directory(directory: Path, ancestors: tuple[Path, ...] = (), enter_tables: bool = False) -> Iterator[Path]:
    """Yield the visible files, following symbolic links. A table with a log is one path unless `enter_tables`."""
    if not enter_tables and detect_table_format(directory):
        yield directory
        return
    ancestors = (*ancestors, directory.resolve())
    for path in directory.iterdir():
        if _is_hidden_name(path.name):
            continue
        if path.is_file():
            yield path
        elif path.is_dir():
            if not (path.is_symlink() and _is_redundant_link(path, ancestors)):
                yield from _walk_directory(path, ancestors, enter_tables)
        elif path.is_symlink() and (_is_partition_name(path.name) or _PART_NAME.fullmatch(path.name)):
            raise InputError(f"{path} is a broken symbolic link. Restore its target or remove it.")


def _is_redundant_link(link: Path, ancestors: tuple[Path, ...]) -> bool:
    """Whether `link` closes a cycle, or is an alias such as `latest` of a directory that is read anyway."""
    target, root = link.resolve(), ancestors[0]
    if any(ancestor.is_relative_to(target) for ancestor in ancestors):
        return True
    is_alias = not _is_partition_name(link.name) and target.is_relative_to(root)
    return is_alias and not any(map(_is_hidden_name, target.relative_to(root).parts))


def build_natural_sort_key(path: Path) -> list[tuple[list[str | int], str]]:
    """Compare runs of digits as integers: `part.2` sorts before `part.10`."""
    return [
        ([int(token) if index % 2 else token for index, token in enumerate(re.split(r"([0-9]+)", name))], name)
        for name in path.parts
    ]


def _normalize_path(path: Path) -> Path:
    """Make `path` absolute without resolving symbolic links, whose names may be partition values."""
    return Path(os.path.normpath(path.absolute()))


def _is_partition_name(name: str) -> bool:
    return "=" in name[1:]


def _is_hidden_name(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and not _is_partition_name(name))
