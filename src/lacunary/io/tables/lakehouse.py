"""Table formats with a transaction log. Their data files also contain deleted and replaced rows."""

from collections.abc import Iterable
from pathlib import Path

from lacunary.errors import InputError

DELTA = "a Delta table"
_MARKER_GLOBS = {
    DELTA: "_delta_log",
    "an Iceberg table": "metadata/*.metadata.json*",
    "a Hudi table": ".hoodie",
    "a Paimon table": "snapshot/snapshot-[0-9]*",
}
_EXPORT_REMEDY = "Export its current snapshot to Parquet, outside the table's directory."


def detect_table_format(directory: Path) -> str | None:
    """Return a description such as "a Delta table" if `directory` is the root of a table with a log."""
    return next((name for name, pattern in _MARKER_GLOBS.items() if any(directory.glob(pattern))), None)


def reject_unsupported_table(directory: Path) -> None:
    if (table_format := detect_table_format(directory)) != DELTA:
        raise InputError(f"{directory} is {table_format}, which is not supported. {_EXPORT_REMEDY}")


def reject_table_data_files(paths: Iterable[Path]) -> None:
    """Raise InputError if a path is a data file or log file of a table, since reading it would bypass the log."""
    checked_directories: set[Path] = set()
    for path in paths:
        if path.is_dir() or not (path.suffix == ".parquet" or path.parent.name == "_delta_log"):
            continue
        for directory in (*path.resolve().parents, *path.parent.resolve().joinpath(path.name).parents):
            if directory in checked_directories:
                continue
            checked_directories.add(directory)
            if table_format := detect_table_format(directory):
                remedy = f"Pass the table's directory, {directory}." if table_format == DELTA else _EXPORT_REMEDY
                raise InputError(f"{path} is a file of {table_format}, and may contain deleted rows. {remedy}")
