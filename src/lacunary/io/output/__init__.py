"""Atomic output: a file or directory is written completely or not at all."""

from lacunary.io.output.atomic import (
    MARKER,
    check_output_directory,
    lock_directory,
    write_directory_atomically,
    write_file_atomically,
)
from lacunary.io.output.documents import write_json
from lacunary.io.output.tables import check_output_table, collect_frames, escape_formulas, write_table

__all__ = [
    "MARKER",
    "check_output_directory",
    "check_output_table",
    "collect_frames",
    "escape_formulas",
    "lock_directory",
    "write_directory_atomically",
    "write_file_atomically",
    "write_json",
    "write_table",
]
