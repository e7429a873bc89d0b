"""Reads a table from files or from memory, whole or in batches."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from os import PathLike
from pathlib import Path

import polars as pl

from lacunary.console import format_count, print_note
from lacunary.errors import EmptyTableError, InputError
from lacunary.io import limits
from lacunary.io.option_syntax import format_alternative
from lacunary.io.tables import delimited, formats
from lacunary.io.tables.arrow import list_categorical_columns
from lacunary.io.tables.containers import decompress_file
from lacunary.io.tables.delta import read_delta_batches
from lacunary.io.tables.dialect import detect_dialect, detect_encoding, read_lines
from lacunary.io.tables.footer import drop_total_rows
from lacunary.io.tables.header import build_column_names, count_title_rows, drop_repeated_headers, is_header
from lacunary.io.tables.lakehouse import reject_table_data_files, reject_unsupported_table
from lacunary.io.tables.parts import Part, find_parts
from lacunary.io.tables.table import Table, TableSource
from lacunary.io.tables.table_format import AUTO_FORMAT, TableFormat
from lacunary.runtime.forks import reject_forked_child

BATCH_ROWS = 1_000_000
_HEADER_SAMPLE_COLUMNS = 200
"""The number of columns that header detection looks at."""


def read_table(
    source: TableSource,
    *,
    min_column_count: int = 2,
    header: bool | None = None,
    known: Sequence[pl.Series] = (),
    name: str | None = None,
    table_format: TableFormat = AUTO_FORMAT,
) -> Table:
    """Read a whole table of at least `min_column_count` columns.

    `header` states whether the first row holds names. `known` holds the ids expected in the first columns: a first
    row made of them is data. Columns with no header are named column1, column2 and so on. `name` identifies a data
    frame in messages.
    """
    first, *rest = read_batches(
        source,
        min_column_count=min_column_count,
        header=header,
        known=known,
        name=name,
        table_format=table_format,
        batch_size=20 * BATCH_ROWS,
    )
    frame = _concatenate_frames([first.frame, *(table.frame for table in rest)], first.origin)
    return replace(first, frame=drop_total_rows(frame, first.origin, known))


def read_batches(
    source: TableSource,
    *,
    min_column_count: int = 2,
    header: bool | None = None,
    known: Sequence[pl.Series] = (),
    name: str | None = None,
    table_format: TableFormat = AUTO_FORMAT,
    batch_size: int = BATCH_ROWS,
) -> Iterator[Table]:
    """Like `read_table`, in batches of about `batch_size` rows. At least one batch is yielded."""
    reject_forked_child()
    reader = _FileReader(min_column_count, header, known, table_format, batch_size)
    if parts := find_parts(source):
        reject_table_data_files(part.path for part in parts)
        tables = reader.read_parts(parts, source) if len(parts) > 1 else reader.read_part(parts[0])
    else:
        tables = iter([_from_memory(source, "the data frame" if name is None else f"the data frame {name!r}")])
    offset = 0
    for table in tables:
        limits.check_size(table.origin, "the number of columns", table.frame.width, limits.COLUMNS)
        if not table.frame.width:
            raise EmptyTableError(f"{table.origin} is empty. Check that the export finished.")
        if table.frame.width < min_column_count:
            raise InputError(
                f"{table.origin} has {format_count(table.frame.width, 'column')} and needs {min_column_count}. "
                f"Separate them with commas, semicolons, tabs or spaces{format_alternative(separator='MARK')}."
            )
        text_columns = (formats.as_text(column.alias(_escape_column_name(column.name))) for column in table.frame)
        frame = pl.DataFrame([formats.reduce_decimal_scale(column) for column in text_columns])
        frame = frame if table_format.keeps_empty_rows else _drop_empty_rows(frame)
        yield replace(table, frame=frame, offset=offset, table_format=table_format)
        offset += frame.height


@dataclass(frozen=True)
class _FileReader:
    """Reads the files of one table with the same options."""

    min_column_count: int
    header: bool | None
    known: Sequence[pl.Series]
    table_format: TableFormat
    batch_size: int

    def read_parts(self, parts: list[Part], source: TableSource) -> Iterator[Table]:
        """Read several parts as one table. They must have the first part's header and columns."""
        files = [part.path for part in parts]
        origin = str(source) if isinstance(source, str | PathLike) else f"{files[0]} and the parts after it"
        print_note(f"{origin}: read {len(files):,} files as one table, from {files[0].name} to {files[-1].name}.")
        first = None
        for part in [part for part in parts if part.path.is_dir() or part.path.stat().st_size]:
            with suppress(EmptyTableError):
                for table in replace(self, header=first.has_header if first else self.header).read_part(part):
                    table = replace(table, origin=origin)
                    first = first or replace(table, frame=table.frame.clear())
                    if set(table.frame.columns) != set(first.frame.columns):
                        raise InputError(
                            f"{part.path} has different columns from {files[0]}, so they are not parts of one table. "
                            "Pass one file, or list the tables of a graph in a graph.toml."
                        )
                    yield replace(table, frame=table.frame[first.frame.columns])
        if first is None:
            raise EmptyTableError(f"{origin} is empty. Check that the export finished.")

    def read_part(self, part: Part) -> Iterator[Table]:
        """Read a file or Delta table, and append the partition columns that it does not store."""
        if part.path.is_dir():
            reject_unsupported_table(part.path)
            tables: Iterator[Table] = (
                Table(frame, str(part.path)) for frame in read_delta_batches(part.path, self.batch_size)
            )
        else:
            tables = self.read_file(part.path)
        values = part.parse_partition_values()
        for table in tables:
            added = {name: pl.lit(value, pl.String) for name, value in values.items() if name not in table.frame}
            yield replace(table, frame=table.frame.with_columns(**added)) if added else table

    def read_file(self, path: Path) -> Iterator[Table]:
        origin = str(path)
        with decompress_file(path) as (decompressed_path, file_type):
            try:
                if file_type == "Parquet":
                    categorical = formats.read_categorical_columns(decompressed_path, file_type)
                    yield from (
                        Table(frame, origin, categorical_columns=categorical)
                        for frame in formats.read_parquet_batches(decompressed_path, self.batch_size)
                    )
                elif file_type == "Feather":
                    frame = formats.read_feather(decompressed_path)
                    categorical = formats.read_categorical_columns(decompressed_path, file_type)
                    yield Table(frame, origin, categorical_columns=categorical)
                elif file_type == "Matrix Market":
                    yield Table(formats.read_matrix_market(decompressed_path), origin)
                elif file_type == "xlsx":
                    yield from self._apply_header(
                        iter([formats.read_sheet(decompressed_path, origin, self.table_format.skip_rows)]), origin
                    )
                else:
                    yield from self._read_text(decompressed_path, origin, file_type)
            except InputError:
                raise
            except (ValueError, TypeError, NotImplementedError, pl.exceptions.PolarsError, zipfile.BadZipFile) as error:
                reason = str(error).partition("\n")[0]
                raise InputError(f"{origin} is not a readable {file_type} file ({reason}). Save it again.") from None

    def _read_text(self, path: Path, origin: str, file_type: str) -> Iterator[Table]:
        encoding = self.table_format.encoding or detect_encoding(path, origin)
        if not self.table_format.encoding and not encoding.startswith("utf"):
            remedy = f"save it as UTF-8{format_alternative(encoding='NAME')}"
            print_note(f"{origin}: read as {encoding}. If its characters look wrong, {remedy}.")
        if file_type == "JSON":
            yield Table(formats.parse_json(path.read_text(encoding).removeprefix("\ufeff"), origin), origin)
            return
        top = (line for line in read_lines(path, origin, encoding) if line.strip() and line[0] != "#")
        if pl.Series([next(top, "")]).str.contains(formats.NETWORKX_LINE).item():
            text = "\n".join(read_lines(path, origin, encoding))
            yield Table(formats.parse_networkx_edges(text, origin), origin, has_header=False)
            return
        dialect = detect_dialect(path, origin, encoding, self.table_format, self.min_column_count)
        grids = delimited.read_grids(path, origin, dialect, self.batch_size)
        first = next(grids)
        if self.table_format.skip_rows is None:
            delimited.check_title(path, origin, dialect, first)
        is_plain_csv = dialect.separator == "," and encoding == "utf-8"
        for table in self._apply_header(chain([first], grids), origin):
            yield replace(table, layout="" if is_plain_csv else str(dialect))

    def _apply_header(self, grids: Iterator[pl.DataFrame], origin: str) -> Iterator[Table]:
        """Skip title rows, detect the header in the first grid, and yield the data rows under its names."""
        trimmed = map(_strip_empty_rows if self.table_format.keeps_empty_rows else _drop_empty_rows, grids)
        grid = next(trimmed)
        if grid.is_empty():
            raise EmptyTableError(f"{origin} is empty. Check that the export finished.")
        may_have_title = self.header is not False and self.table_format.skip_rows is None
        if may_have_title and (title := count_title_rows(grid[:, :_HEADER_SAMPLE_COLUMNS])):
            print_note(f"{origin}: skipped {format_count(title, 'row')} above the header.")
            grid = grid[title:]
        used = [column.name for column in grid if column.count()]
        grid = grid[used]
        has_header = is_header(grid[:, :_HEADER_SAMPLE_COLUMNS], self.known) if self.header is None else self.header
        labels = grid.row(0) if has_header else [None] * grid.width
        for part in chain([grid[int(has_header) :]], trimmed):
            rows = drop_repeated_headers(part[used], labels)
            if repeats := part.height - rows.height:
                print_note(f"{origin}: skipped {format_count(repeats, 'repeat')} of the header.")
            rows.columns = build_column_names(labels)
            yield Table(rows, origin, has_header)


def _concatenate_frames(frames: list[pl.DataFrame], source_name: str) -> pl.DataFrame:
    """Timestamp columns whose type differs among `frames` are converted to UTC. Naive timestamps count as UTC."""
    if len(frames) == 1:
        return frames[0]
    for name, *dtypes in zip(frames[0].columns, *(frame.dtypes for frame in frames), strict=True):
        if len(set(dtypes)) > 1 and pl.Datetime in dtypes:
            in_utc = pl.col(name).cast(pl.Datetime("us", "UTC"))
            frames = [
                frame.with_columns(in_utc) if dtype in (pl.Date, pl.Datetime) else frame
                for frame, dtype in zip(frames, dtypes, strict=True)
            ]
        dtypes = [frame[name].dtype for frame in frames]
        is_temporal = {dtype.is_temporal() for dtype in dtypes if dtype.is_temporal() or dtype.is_numeric()}
        if len(is_temporal) > 1:
            raise InputError(
                f"{source_name}, column {name!r} has times in some parts and numbers in others. Write it with one type."
            )
    try:
        return pl.concat(frames, how="vertical_relaxed")
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"{source_name}: the parts have incompatible column types ({reason}). Write them with one schema."
        ) from None


def _from_memory(source: TableSource, origin: str) -> Table:
    try:
        return Table(formats.from_memory(source), origin, categorical_columns=list_categorical_columns(source))
    except (TypeError, ValueError, NotImplementedError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"Expected a path or a data frame with one type per column; cannot read {origin}: {error}"
        ) from None


def _escape_column_name(name: str) -> str:
    """Append a space to names such as `*` and `^a.*$`, which Polars would take for patterns."""
    return name + " " if re.fullmatch(r"\*|\^.*\$", name, re.DOTALL) else name


def _strip_empty_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """Drop the empty rows with which a spreadsheet may pad a table, above and below."""
    filled_rows = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series().arg_true()
    return frame[filled_rows[0] : filled_rows[-1] + 1] if len(filled_rows) else frame.clear()


def _drop_empty_rows(frame: pl.DataFrame) -> pl.DataFrame:
    if frame.width and frame.to_series(0).has_nulls():
        return frame.filter(~pl.all_horizontal(pl.all().is_null()))
    return frame
