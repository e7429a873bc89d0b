"""Tables as CSV, TSV or Parquet."""

import gzip
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, cast

import polars as pl

from lacunary.errors import InputError
from lacunary.io.output.atomic import write_file_atomically

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ","}


def check_output_table(path: str | Path, *inputs: object) -> str:
    """Return the extension of an output table. Raise InputError if it is unknown, or `path` is among `inputs`."""
    path = Path(path)
    extension = Path(path.name.lower().removesuffix(".gz")).suffix
    if extension not in _SEPARATORS and path.suffix.lower() != ".parquet":
        raise InputError(f"{path}: the file extension determines the format. Use .csv, .tsv or .parquet.")
    if any(isinstance(other, str | Path) and Path(other).resolve() == path.resolve() for other in inputs):
        raise InputError(f"{path} is also an input. Choose another name for the output.")
    return extension


def write_table(frames: pl.DataFrame | Iterable[pl.DataFrame], path: str | Path) -> int:
    """Write one frame, or a non-empty stream of frames, with the cells unchanged. Return the row count."""
    extension = check_output_table(path)
    frames = [frames] if isinstance(frames, pl.DataFrame) else frames
    with write_file_atomically(path) as draft, ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(draft.open("wb"))
        if str(path).lower().endswith(".gz"):
            file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 4, file, mtime=0)))
        writer, row_count = None, 0
        for index, frame in enumerate(frames):
            row_count += frame.height
            if extension == ".parquet":
                import pyarrow.parquet as pq

                table = frame.to_arrow()
                writer = writer or stack.enter_context(pq.ParquetWriter(file, table.schema, compression="zstd"))
                writer.write_table(table)
            else:
                file.write(frame.write_csv(include_header=index == 0, separator=_SEPARATORS[extension]).encode())
    return row_count


def collect_frames(frames: Iterable[pl.DataFrame], path: str | Path | None, *inputs: object) -> pl.DataFrame:
    """Concatenate a stream of frames, and also write the result if `path` is given."""
    if path is None:
        return pl.concat(frames)
    check_output_table(path, *inputs)
    write_table(frame := pl.concat(frames), path)
    return frame


def escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula. For reports, not data files."""
    formula = r"^([=+@\t\r]|-[^\d.]|-.*[^\d.])"
    names = pl.Series(frame.columns, dtype=pl.String).str.replace(formula, "'$1")
    escaped = frame.with_columns(pl.col(pl.String).str.replace(formula, "'$1"))
    return escaped.rename(dict(zip(frame.columns, names, strict=True)))
