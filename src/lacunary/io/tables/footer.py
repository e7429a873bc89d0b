"""Detects rows of totals under a table. `Total` may also be an id, so the sums are verified."""

import re
from collections.abc import Sequence
from itertools import takewhile

import polars as pl

from lacunary.console import format_count, print_note
from lacunary.io.tables import cells

_MAX_TOTAL_ROWS = 4
_SUMMARY = re.compile(r"((grand |sub)?totals?|totale|sum|summe|gesamt|average|mean|合计|总计|合計):?", re.IGNORECASE)


def drop_total_rows(frame: pl.DataFrame, origin: str, known: Sequence[pl.Series]) -> pl.DataFrame:
    """Drop the last rows if they are named like summaries and one holds the column sums. `known` ids are kept."""
    if frame.width < 2 or frame.dtypes[0] != pl.String:
        return frame
    names = frame.to_series(0)

    def is_summary_name(name: str | None) -> bool:
        return bool(_SUMMARY.fullmatch(name or "")) and (names == name).sum() == 1 and all(name not in k for k in known)

    summary_names = list(takewhile(is_summary_name, names.tail(_MAX_TOTAL_ROWS).reverse()))
    height = frame.height - len(summary_names)
    if any(_is_sum_row(frame, row_index, height, origin) for row_index in range(height, frame.height)):
        print_note(
            f"{origin}: skipped {format_count(len(summary_names), 'row')} of totals below the table, from "
            f"{summary_names[-1]!r} on."
        )
        return frame[:height]
    if summary_names:
        print_note(f"{origin}: treated {summary_names[-1]!r} as an id. If it is a totals row, remove it.")
    return frame


def _is_sum_row(frame: pl.DataFrame, row_index: int, height: int, origin: str) -> bool:
    """Whether each non-empty cell of the row equals the sum of its column's first `height` cells, up to rounding."""
    filled = (column for column in frame[:, 1:] if column[row_index] is not None)
    is_conclusive = False
    for values in (cells.try_parse_numbers(column, origin) for column in filled):
        if values is None or values[row_index] is None:
            return False
        above = values[:height].drop_nulls().to_numpy()
        if abs(values[row_index] - above.sum()) > 1e-3 * abs(above).sum():
            return False
        # Zeros, or a repeat of one other cell, may be a sum by chance.
        is_conclusive = is_conclusive or (above != 0).sum() > 1
    return is_conclusive
