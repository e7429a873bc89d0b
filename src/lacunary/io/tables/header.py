"""Detects title rows and the header in a grid of text cells."""

import re
from collections.abc import Sequence
from itertools import pairwise

import polars as pl

from lacunary.io.tables.cells import is_missing_word, is_sequence_from

TITLE_ROWS = 12
_NUMERAL = re.compile(r"[-+]?[\d.,:/ T-]*\d([eE][-+]?\d+|Z)?")
COLUMN_WORD = re.compile(
    r"(\w+[ _-])?(user|item|tag|source|target|node|customer|product|author|paper|movie|label|category|name|id|word)"
    r"s?([ _-]?id)?|from|to|head|tail",
    re.IGNORECASE,
)


def count_title_rows(grid: pl.DataFrame) -> int:
    """Return the number of rows above the header."""
    top = grid.head(TITLE_ROWS + 1).rows()
    cell_counts = [sum(cell is not None for cell in row) for row in top]
    for row_index in range(len(top) - 1, 0, -1):
        if (
            all(size <= 1 for size in cell_counts[:row_index])
            and cell_counts[row_index] > 1
            and is_header(grid[row_index:])
        ):
            return row_index
        if (
            None not in top[row_index]
            and _is_digitless_header(top[row_index], grid[row_index + 1 :])
            and not _has_data_above(grid, row_index)
        ):
            return row_index
    has_single_cell = grid.height > 1 and top[0][0] is not None and cell_counts[0] == 1 < cell_counts[1]
    return int(_is_group_header(grid) or (has_single_cell and " " in top[0][0] and is_header(grid)))


def is_header(grid: pl.DataFrame, known: Sequence[pl.Series] = ()) -> bool:
    """Whether the first row holds column names. `known` holds the ids that the caller expects in the table."""
    first, body = grid.row(0), grid[1:]
    numerals = [cell for cell in first if cell and _NUMERAL.fullmatch(cell) and not cell.startswith("...")]
    if numerals and not (_is_consecutive(numerals) and first[0] not in numerals):
        return False
    if known and all(cell and any(cell in ids for ids in known) for cell in first[: len(known)]):
        return False
    if all(cell is None or COLUMN_WORD.fullmatch(cell) for cell in first[:2]) and not numerals:
        body = drop_repeated_headers(body, first)
    names = [(cell, column) for cell, column in zip(first, body, strict=True) if cell and cell not in numerals]
    if unique_names := [(cell, column) for cell, column in names if not (column == cell).any()]:
        if len(unique_names) < len(names):
            # One tag may be `tag`, but then the rest of the row must clearly be column names.
            return not numerals and any(_is_evident_name(cell, column) for cell, column in unique_names)
        return not (any(_is_numbered_id(*name) for name in names[:2]) or _has_node_of_other_column(first, body))
    return False


def build_column_names(labels: Sequence[str | None]) -> list[str]:
    """Return distinct column names. A column without a label is named after its position."""
    names: dict[str, None] = {}
    for position, label in enumerate(labels, 1):
        name = (label or f"column{position}").removeprefix("# " if position == 1 else "")
        while name in names:
            name += f"_{position}"
        names[name] = None
    return list(names)


def drop_repeated_headers(body: pl.DataFrame, header: Sequence[str | None]) -> pl.DataFrame:
    """Drop rows that equal the header, as concatenated exports have."""
    named = [(column, name) for column, name in zip(body, header, strict=True) if name]
    if not named or not (named[0][0] == named[0][1]).any():
        return body
    return body.filter(~pl.all_horizontal(column.eq_missing(name) for column, name in named))


def is_short_header(names: Sequence[str], grid: pl.DataFrame) -> bool:
    """Whether a line above the grid names all its columns but a first one of row names, as R's write.table does."""
    if len(names) != grid.width - 1 or any(map(_NUMERAL.fullmatch, names)) or grid.is_empty():
        return False
    rows = grid.to_series(0).str.strip_chars()
    # A single cell is more likely a title than a header.
    are_row_names = rows.is_unique().all() if len(names) > 1 else is_sequence_from(1, rows)
    return bool(are_row_names) and not is_header(grid)


def _is_group_header(grid: pl.DataFrame) -> bool:
    """Whether the first row is merged cells over a header: it has gaps, and the next has words above numbers."""
    if grid.height < 4:
        return False
    (groups, names), body = grid.head(2).rows(), grid[2:]
    if groups[0] is None or None not in groups or None in names or is_missing_word(pl.Series(names)).any():
        return False
    numeric = (column.count() and column.str.contains(f"^{_NUMERAL.pattern}$").all() for column in body)
    return any(numeric) and is_header(grid[1:])


def _is_consecutive(numerals: list[str]) -> bool:
    """Whether the numerals are numbered columns, such as `id,0,1,2` or `id,2019,2020,2021`."""
    if len(numerals) < 3 or not all(cell.isdecimal() for cell in numerals):
        return False
    return all(int(right) - int(left) == 1 for left, right in pairwise(numerals))


def _mask_digits(column: pl.Series) -> pl.Series:
    """Return a sample of the cells with each run of digits replaced by 0."""
    return column.head(5_000).drop_nulls().str.replace_all(r"\d+", "0")


def _is_evident_name(cell: str, column: pl.Series) -> bool:
    """Whether `cell` is a common column name, or a word above only numbers."""
    if COLUMN_WORD.fullmatch(cell):
        return True
    numeric = column.count() > 2 and column.head(5_000).str.contains(f"^{_NUMERAL.pattern}$").all()
    return bool(numeric) and not re.search(r"\d", cell) and not is_missing_word(pl.Series([cell])).any()


def _is_numbered_id(cell: str, column: pl.Series) -> bool:
    """Whether `cell` follows the column's pattern: `u17` above `u3` and `u40` is an id, though it appears once."""
    shapes = _mask_digits(column)
    return bool(re.search(r"\d", cell)) and 2 * (shapes == re.sub(r"\d+", "0", cell)).sum() > len(shapes)


def _has_node_of_other_column(first: tuple[str, ...], body: pl.DataFrame) -> bool:
    """Whether a first-row value recurs in the other id column, as it may in a table of friends."""
    if body.width < 2:
        return False
    left, right = body.to_series(0), body.to_series(1)
    crosses = (first[1] and (left == first[1]).any()) or (first[0] and (right == first[0]).any())
    return bool(crosses) and 5 * left.is_in(right.implode()).sum() >= len(left) - 1


def _is_digitless_header(row: tuple[str, ...], body: pl.DataFrame) -> bool:
    """Whether a row has no digits, above a first column that has digits in every cell."""
    if body.height < 3 or body.width < 2 or any(re.search(r"\d", cell) for cell in row):
        return False
    return body.to_series(0).str.contains(r"\d").all() and is_header(pl.concat([_build_row_frame(row, body), body]))


def _build_row_frame(row: tuple[str, ...], body: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([row], schema=body.schema, orient="row")


def _has_data_above(grid: pl.DataFrame, row_index: int) -> bool:
    """Whether a row above `row_index` starts like the rows below it."""
    column = grid.to_series(0)
    return _mask_digits(column[:row_index]).is_in(_mask_digits(column[row_index + 1 :]).implode()).any()
