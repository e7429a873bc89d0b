"""Parses delimited text into grids of text cells. Every line becomes a row, is counted as skipped, or is rejected."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import polars as pl

from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.io import limits
from lacunary.io.option_syntax import format_alternative
from lacunary.io.tables.dialect import (
    COMMENT,
    SPACED_CELL,
    Dialect,
    read_blocks,
    read_lines,
    split_unquoted,
    unwrap_line,
)
from lacunary.io.tables.header import is_short_header

_CHARACTERS_PER_ROW = 16


def read_grids(path: Path, origin: str, dialect: Dialect, batch_size: int) -> Iterator[pl.DataFrame]:
    """Yield the cells below the title as frames of about `batch_size` rows."""
    blocks = read_blocks(path, origin, dialect.encoding, min(_CHARACTERS_PER_ROW * batch_size, limits.LINE_BYTES // 4))
    pending: list[pl.DataFrame] = []
    line_offset = comment_count = 0
    for block in blocks:
        records, line_count = _split_records(block, blocks, line_offset, origin, dialect)
        line_offset += line_count
        data_records = _drop_comments(records, dialect.width)
        comment_count += records.height - data_records.height
        pending.append(_validate_row_widths(data_records, origin, dialect.width))
        if sum(part.height for part in pending) >= batch_size:
            yield _build_grid(pl.concat(pending)["cells"], dialect.width)
            pending = []
    if pending:
        yield _build_grid(pl.concat(pending)["cells"], dialect.width)
    if comment_count:
        print_note(f"{origin}: skipped {format_count(comment_count, 'comment line')}.")


def check_title(path: Path, origin: str, dialect: Dialect, grid: pl.DataFrame) -> None:
    """Print a note for the lines above the table. Raise InputError if the last is a header of R's write.table."""
    above = islice(read_lines(path, origin, dialect.encoding), dialect.skipped_line_count)
    if title := [line for line in above if line.strip()]:
        names = split_unquoted(title[-1], dialect.separator)
        if title[-1][0] not in "#%" and is_short_header(names, grid):
            raise InputError(
                f"{origin}: the line that starts with {names[0][:60]!r} has one cell fewer than the rows below it. "
                "If it is the header of R's write.table, save the table with write.csv. "
                f"If it is a title, remove it{format_alternative(skip_rows=dialect.skipped_line_count)}."
            )
        print_note(f"{origin}: skipped {format_count(len(title), 'line')} above the table.")


def _split_records(
    block: str, later_blocks: Iterator[str], line_offset: int, origin: str, dialect: Dialect
) -> tuple[pl.DataFrame, int]:
    """Return a frame of each record's first `line`, its line `number` and its `cells`; and the count of lines used."""
    if dialect.is_rewrapped:
        block = "\n".join(map(unwrap_line, block.split("\n")))
    lines = pl.Series("line", [block]).str.split("\n").explode()
    records = lines.to_frame().with_row_index("number", line_offset + 1)[
        max(dialect.skipped_line_count - line_offset, 0) :
    ]
    if dialect.separator == " ":
        cells = pl.col("line").str.extract_all(SPACED_CELL).list.eval(pl.element().str.strip_chars('"'))
    elif dialect.has_quoting and '"' in block:
        first = max(line_offset, dialect.skipped_line_count) + 1
        record_lines = records["line"].to_list()
        parsed = pl.DataFrame(
            _parse_quoted_records(record_lines, later_blocks, first, origin, dialect),
            records.schema | {"cells": pl.String},
        )
        return parsed.with_columns(pl.col("cells").str.split("\0")), len(lines) - records.height + len(record_lines)
    else:
        cells = pl.col("line").str.split(dialect.separator)
    return records.with_columns(cells=cells), len(lines)


def _parse_quoted_records(
    lines: list[str], later_blocks: Iterator[str], first_line_number: int, origin: str, dialect: Dialect
) -> dict[str, list]:
    """Return records whose cells are joined by NUL.

    If the last quoted cell is open, `lines` is extended from `later_blocks`.
    """
    separator = dialect.separator.replace("\0", "\x1f")
    padding = re.compile(rf'(?<!")" +(?={re.escape(separator)}|$)')
    records: dict[str, list] = {"number": [], "line": [], "cells": []}
    start = 0

    def iter_lines() -> Iterator[str]:
        for index, line in enumerate(lines, 1):
            yield (padding.sub('"', line) if '" ' in line else line) + "\n"
            if index == len(lines) > start and (block := next(later_blocks, None)) is not None:
                lines.extend(block.split("\n"))

    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    reader = csv.reader(iter_lines(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if reader.line_num > start + 1:
                _check_span(lines[start : reader.line_num], first_line_number + start, origin, dialect)
            records["number"].append(first_line_number + start)
            records["line"].append(lines[start])
            records["cells"].append("\0".join(cells))
            start = reader.line_num
    except csv.Error:
        raise _build_quote_error(origin, first_line_number + start) from None
    return records


def _check_span(lines: list[str], line_number: int, origin: str, dialect: Dialect) -> None:
    """Reject a multi-line cell whose lines all look like rows: two stray quotes would merge those rows."""
    if all(line.count(dialect.separator) == dialect.width - 1 for line in lines):
        if len(lines) > 2:
            raise _build_quote_error(origin, line_number)
        print_note(
            f"{origin}, line {line_number}: a quoted cell spans a line break, so both lines are read as one row."
        )


def _build_quote_error(origin: str, line_number: int) -> InputError:
    return InputError(
        f"{origin}, line {line_number}: a quote is not closed at the end of its cell. "
        "Put the whole cell in quotes, and double any quote inside it."
    )


def _drop_comments(records: pl.DataFrame, width: int) -> pl.DataFrame:
    """Drop comment lines. `#python` may be an id, and a first line such as `# user,item` is NumPy's header."""
    line, has_width = pl.col("line"), pl.col("cells").list.len() == width
    has_marker = line.str.starts_with("#") | line.str.starts_with("%")
    if not records.select(has_marker.any()).item():
        return records
    above_numbers = line.shift(-1).str.contains(r"^[^#%]?\d")
    is_header = (pl.col("number") == 1) & has_width & above_numbers & line.str.contains(r"^[#%] [^\d]*[,;\t|][^\d]*$")
    return records.filter(~(has_marker & (line.str.contains(COMMENT) | ~has_width)) | is_header.fill_null(False))


def _validate_row_widths(records: pl.DataFrame, origin: str, width: int) -> pl.DataFrame:
    """Drop blank lines. Raise InputError for a row without `width` cells, apart from a trailing separator."""
    size = pl.col("cells").list.len()
    irregular = records.filter(size != width)
    if irregular.is_empty():
        return records.select("cells")
    is_filled = pl.col("cells").list.eval(pl.element().str.strip_chars() != "")
    last_empty = records.filter(size == width).select((~is_filled.list.last()).all() & (pl.len() > 0)).item()
    min_width = width - last_empty
    irregular = irregular.filter(is_filled.list.any() & ((size < min_width) | is_filled.list.slice(width).list.any()))
    if irregular.height:
        raise InputError(
            f"{origin}, line {irregular['number'][0]}: {format_count(len(irregular['cells'][0]), 'cell')} where "
            f"other lines have {width}. "
            "Correct or remove that line, and quote any cell that holds the "
            f"separator{format_alternative(separator='MARK')}."
        )
    return records.filter(size >= min_width).select("cells")


def _build_grid(cells: pl.Series, width: int) -> pl.DataFrame:
    """Return a frame of trimmed cells, null where empty."""
    trimmed = cells.list.eval(pl.element().str.strip_chars().replace("", None))
    return trimmed.list.to_struct(fields=[f"column{index + 1}" for index in range(width)]).struct.unnest()
