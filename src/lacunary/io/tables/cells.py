"""Parsing of columns into ids, numbers and times, in their common spellings."""

import re

import polars as pl

from lacunary.errors import InputError
from lacunary.io import limits
from lacunary.io.option_syntax import format_alternative
from lacunary.io.tables.table_format import AUTO_FORMAT, TableFormat

_MISSING_WORDS = ["", "na", "n/a", "nan", "null", "none", "-", "?", "#n/a", "#div/0!", "#value!", "#ref!", "#num!"]
_MISSING_WORDS += ["n.a.", "k.a.", "n.d.", "--", "\N{EN DASH}", "\N{EM DASH}", "#nv", "#n/d", "#n/b", "#wert!"]
_GROUPED_NUMBER = r"^[-+]?[1-9]\d{{0,2}}(\{group}\d{{3}})+(\{point}\d+)?$"
_DATE_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"]
_DATE_FORMATS += ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y年%m月%d日"]
_TIME_FORMATS = ["", " %H:%M:%S%.f", " %H:%M", " %H:%M:%S%.f%#z", " %H:%M%#z", " %I:%M:%S %p", " %I:%M %p"]
_MAX_PYTHON_LOOP_CELLS = 200
"""Up to this many cells, a Python loop is faster than a Polars query."""
_TIME_DIRECTIVE = re.compile(r"%-?[HIklRTXrsc+]")
_BOOLEAN_WORDS = dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y"), 1)
_BOOLEAN_WORDS |= dict.fromkeys(("0", "0.0", "0,0", "-1", "false", "no", "n"), 0)


def reject_cells(origin: str, column: pl.Series, is_invalid: pl.Series, problem: str, offset: int = 0) -> None:
    """Raise InputError for the first cell of `is_invalid`, if any. `offset` is the number of earlier data rows."""
    if is_invalid.any():
        row = is_invalid.arg_true()[0]
        cell_text = "the empty cell" if column[row] is None else repr(str(column[row])[:60])
        raise InputError(f"{origin}, column {column.name!r}, data row {offset + row + 1}: {cell_text} {problem}")


def convert_duration_to_seconds(column: pl.Series) -> pl.Series:
    """Return a Duration column as Float64 seconds, and any other column unchanged."""
    return column.dt.total_seconds(fractional=True) if column.dtype == pl.Duration else column


def strip_decimal_zeros(text: pl.Series) -> pl.Series:
    """Remove trailing zeros after the decimal point: `1.500` becomes `1.5`, and `10.000` becomes `10`."""
    return text.str.replace(r"(?:(\.\d*[1-9])|\.)0*$", "${1}")


def parse_ids(column: pl.Series, origin: str, offset: int = 0, optional: bool = False) -> pl.Series:
    """Return ids as trimmed text. Integers keep all digits and have no decimal point."""
    if column.dtype == pl.String and len(column) <= _MAX_PYTHON_LOOP_CELLS and all(map(is_clean_id, column)):
        return column
    if column.dtype.is_nested():
        raise InputError(f"{origin}, column {column.name!r} holds lists or records. Use one row per id.")
    column = convert_duration_to_seconds(column)
    if column.dtype == pl.Decimal:
        column = strip_decimal_zeros(column.cast(pl.String))
    if column.dtype.is_float():
        column = column.fill_nan(None)
        inexact = column.abs() > 2 ** (53 if column.dtype == pl.Float64 else 24)
        reject_cells(origin, column, inexact, "has lost digits as a float. Store ids as text or integers.", offset)
        if (column == column.round()).all():
            column = column.cast(pl.Int64)
    text = column.cast(pl.String).str.strip_chars()
    text = text.replace("", None)
    if not optional:
        reject_cells(origin, column, text.is_null(), "is not an id. Fill it in or remove the row.", offset)
    too_long = text.str.len_bytes() > limits.ID_LENGTH
    reject_cells(origin, text, too_long, f"exceeds the limit of {limits.ID_LENGTH:,} bytes for an id.", offset)
    return text


def is_clean_id(cell: object) -> bool:
    """Whether `cell` is a string that `parse_ids` would return unchanged."""
    return isinstance(cell, str) and 0 < len(cell) <= limits.ID_LENGTH // 4 and cell == cell.strip()


def is_row_number_column(column: pl.Series) -> bool:
    """Whether the cells are distinct non-negative integers."""
    if column.dtype.is_nested() or column.dtype == pl.Duration:
        return False
    return column.cast(pl.String).str.contains(r"^\d+$").sum() == column.n_unique() == len(column)


def is_sequence_from(start: int, text: pl.Series) -> bool:
    """Whether `text` spells start, start + 1, and so on."""
    return (text == pl.int_range(start, start + len(text), eager=True).cast(pl.String)).all(ignore_nulls=False) is True


def find_float_spellings(ids: pl.Series, known: pl.Series) -> pl.Series:
    """Return the ids like `12.0` for which `12` is in `known`. pandas writes them once a column has a null."""
    floats = ids.filter(ids.str.ends_with(".0"))
    return floats if floats.is_empty() else floats.filter(floats.str.extract(r"^(-?\d+)\.0$").is_in(known.implode()))


def parse_numbers(column: pl.Series, origin: str, decimal: str | None = None) -> pl.Series:
    """Return Float64 values, null where the cell is empty or NA. Any other cell raises InputError."""
    values, is_unparsed = cast_numbers(column, origin, decimal)
    reject_cells(
        origin,
        column,
        is_unparsed,
        "is not a number, unlike the rest of the column. Correct it, or empty it if it is missing.",
    )
    return values


def try_parse_numbers(column: pl.Series, origin: str, decimal: str | None = None) -> pl.Series | None:
    """Like `parse_numbers`, but return None for a column of words. A few words among many numbers still raise."""
    if column.dtype.is_nested() or column.dtype.is_temporal():
        return None
    values, is_unparsed = cast_numbers(column, origin, decimal)
    if not is_unparsed.any():
        return values
    is_numeric = 20 * is_unparsed.sum() <= values.count() and values.n_unique() > 20
    return parse_numbers(column, origin, decimal) if is_numeric else None


def cast_numbers(column: pl.Series, origin: str, decimal: str | None = None) -> tuple[pl.Series, pl.Series]:
    """Return the values, and a mask of the cells that hold something other than a number."""
    column = convert_duration_to_seconds(column)
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64).fill_nan(None), pl.repeat(False, len(column), eager=True)
    text = column.cast(pl.String).str.strip_chars()
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count() or decimal == ",":
        text = text.str.normalize("NFKC").str.to_lowercase().str.replace("\N{MINUS SIGN}", "-")
        text = text.set(text.is_in(_MISSING_WORDS).fill_null(False), None).replace({"true": "1", "false": "0"})
        values = _normalize_decimal_mark(text, origin, decimal).cast(pl.Float64, strict=False)
    return values.fill_nan(None), values.is_null() & text.is_not_null()


def _normalize_decimal_mark(text: pl.Series, origin: str, decimal: str | None) -> pl.Series:
    """Remove thousands separators and write the decimal mark as a point, by the evidence of the whole column."""
    has_space_groups = text.str.contains(r"^[-+]?\d{1,3}([ ']\d{3})+([.,]\d+)?$").fill_null(False)
    text = text.str.replace_all("[ ']", "").zip_with(has_space_groups, text)
    has_comma_groups = text.str.contains(_GROUPED_NUMBER.format(group=",", point=".")).fill_null(False)
    has_point_groups = text.str.contains(_GROUPED_NUMBER.format(group=".", point=",")).fill_null(False)
    decimal_comma = (text.str.contains(r"^[-+]?[\d.]*,\d+(e[-+]?\d+)?$") & ~has_comma_groups).any()
    several_points = (has_point_groups & (text.str.count_matches(".", literal=True) > 1)).any()
    if decimal == "," or (decimal is None and (decimal_comma or several_points)):
        return text.str.replace_all(".", "", literal=True).zip_with(has_point_groups, text).str.replace(",", ".")
    if decimal is None and not text.str.contains(r"\.\d|,\d{3},").any():
        remedy = f"Write it without the comma{format_alternative(decimal='.')}."
        reject_cells(origin, text, has_comma_groups, f"may have a decimal comma or a thousands comma. {remedy}")
    return text.str.replace_all(",", "").zip_with(has_comma_groups, text)


def has_decimal_commas(text: pl.Series) -> bool:
    """Whether the cells are numbers, some with a comma that cannot be a thousands separator."""
    return text.str.contains(r",(\d\d?|\d{4,})$").any() and text.str.contains(r"^[-+]?[\d.]+(,\d+)?$").all()


def reject_ambiguous_points(text: pl.Series, origin: str) -> None:
    """Raise InputError for a cell like 1.234, unless another cell shows what the point means."""
    is_ambiguous = text.str.contains(r"^[-+]?[1-9]\d{0,2}\.\d{3}$").fill_null(False)
    if not text.filter(~is_ambiguous).str.contains(r"[.,]|\d{4}").any():
        reject_cells(
            origin,
            text,
            is_ambiguous,
            "may have a thousands point, as other columns have decimal commas. "
            f"Write it without the point or with a decimal comma{format_alternative(decimal=',')}.",
        )


def extract_significant_digits(numbers: pl.Series) -> pl.Series:
    """Return `23` for each of 2.3e-09, 0.023 and 2,300."""
    return numbers.cast(pl.String).str.replace_all(r"e.*|\D", "").str.strip_chars("0")


def is_missing_word(text: pl.Series) -> pl.Series:
    """Return a mask of the cells, such as NA, that mean a missing value in a numeric column."""
    return text.str.normalize("NFKC").str.to_lowercase().is_in(_MISSING_WORDS).fill_null(False)


def try_parse_flags(column: pl.Series) -> pl.Series | None:
    """Return a Boolean column in any spelling as integers 0 and 1, or None for any other column."""
    if (
        column.dtype.is_nested()
        or column.dtype == pl.Duration
        or column.n_unique() > len(_BOOLEAN_WORDS)
        or not column.count()
    ):
        return None
    words = column.cast(pl.String).str.to_lowercase()
    return words.replace_strict(_BOOLEAN_WORDS, default=None) if words.is_in(list(_BOOLEAN_WORDS)).all() else None


def parse_times(column: pl.Series, origin: str, table_format: TableFormat = AUTO_FORMAT) -> pl.Series:
    """Like `parse_optional_times`, but an empty cell raises InputError."""
    seconds, _ = parse_optional_times(column, origin, table_format)
    reject_cells(origin, column, seconds.is_null(), "is not a time. Fill it in or remove the row.")
    return seconds


def parse_optional_times(
    column: pl.Series, origin: str, table_format: TableFormat = AUTO_FORMAT
) -> tuple[pl.Series, bool]:
    """Return times as Float64, and whether they are dates.

    Dates become Unix seconds in UTC, durations become seconds, and numbers are unchanged. An empty cell is null, and
    any other cell that holds no time raises InputError.
    """
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6, False
    if column.dtype in (pl.Date, pl.Datetime):
        return column.cast(pl.Datetime("us")).dt.epoch("us") / 1e6, True
    if column.dtype.is_nested():
        raise InputError(f"{origin}, column {column.name!r} holds lists or records. Use one row per time.")
    text = column.cast(pl.String).str.strip_chars()
    if not column.dtype.is_integer():
        text = text.set(is_missing_word(text) | text.is_in(["NaT", "0000-00-00"]).fill_null(False), None)
    seconds, are_dates = _parse_text_times(text, origin, table_format)
    example = (
        f"It must match {table_format.time_format}" if table_format.time_format else "Write it as 2024-03-31 18:05"
    )
    remedy = example + ("" if table_format.time_format else format_alternative(time_format="FORMAT"))
    is_unparsed = text.is_not_null() & ~seconds.is_finite().fill_null(False)
    reject_cells(origin, column, is_unparsed, f"does not match the column's time format. {remedy}.")
    return seconds.alias(column.name), are_dates


def _parse_text_times(text: pl.Series, origin: str, table_format: TableFormat) -> tuple[pl.Series, bool]:
    if table_format.time_format:
        try:
            return _parse_with_formats(
                text,
                table_format.time_format,
                _TIME_FORMATS[: 1 if _TIME_DIRECTIVE.search(table_format.time_format) else None],
            ), True
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{origin}: the time format {table_format.time_format!r} is unusable: {error}") from None
    if text.str.contains(r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\.0)?$").all():
        return _parse_dates(text.str.replace(r"^(.{4})(..)(..).*", "$1-$2-$3"), origin), True
    numbers, is_unparsed = cast_numbers(text, origin, table_format.decimal)
    return (
        (_parse_dates(text, origin, table_format.day_first), True)
        if 2 * is_unparsed.sum() > text.count()
        else (numbers, False)
    )


def try_parse_dates(column: pl.Series) -> pl.Series | None:
    """Return Unix seconds if every non-empty cell is an unambiguous date, and otherwise None."""
    if not column.count() or not column.str.contains(r"^\w+[-/. ]+\w+[-/., ]+\d\d").all():
        return None
    try:
        seconds = _parse_dates(column, "")
    except InputError:
        return None
    return seconds if seconds.count() == column.count() else None


def is_day_first(column: pl.Series, table_format: TableFormat = AUTO_FORMAT) -> bool | None:
    """Whether dates like 31/12/2011 have the day before the month; None for other formats."""
    if column.dtype != pl.String:
        return None
    if table_format.time_format:
        return {"%d": True, "%m": False}.get(table_format.time_format[:2])
    parts = column.unique().str.extract_groups(r"^(\d\d?)[-/](\d\d?)[-/]").struct.unnest().cast(pl.Int8)
    first, second = ((part > 12).any() for part in parts)
    return first if first != second else table_format.day_first


def _parse_dates(text: pl.Series, origin: str, day_first: bool | None = None) -> pl.Series:
    distinct = text.drop_nulls().unique(maintain_order=True)
    if _may_start_with_year(distinct):
        remedy = f"Write dates as 2024-03-31{format_alternative(time_format='%y-%m-%d')}."
        reject_cells(origin, text, text.is_not_null(), f"may have the year first or last. {remedy}")
    normalized = distinct.str.replace(r"(\d)(?:T|, )(\d\d?:)", "$1 $2").str.replace(r" ?(Z|UTC)$", "+00:00")
    normalized = normalized.str.replace(r"^(\d\d?[./-]\w+[./-])([0-6]\d)( |$)", "${1}20$2$3")
    normalized = normalized.str.replace(r"^(\d\d?[./-]\w+[./-])([7-9]\d)( |$)", "${1}19$2$3")
    year_first = normalized.str.contains(r"^\d{4}")
    candidates = []
    for date_format in sorted(
        _DATE_FORMATS, key=lambda date_format: date_format.startswith("%d" if day_first is False else "%m")
    ):
        cells = normalized.set(year_first != date_format.startswith("%Y"), None)
        if _parse_with_formats(cells.drop_nulls().head(200), date_format).count():
            candidates.append(_parse_with_formats(cells, date_format))
    if not candidates:
        return pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    best, *others = sorted(candidates, key=pl.Series.null_count)
    for other in others:
        if other.null_count() == best.null_count() and day_first is None:
            differs = text.is_in(distinct.filter((other != best).fill_null(False)).implode())
            remedy = f"Write dates as 2024-03-31{format_alternative(time_format='%d/%m/%Y')}."
            reject_cells(origin, text, differs, f"may have the day or the month first. {remedy}")
        if not (other.is_not_null() & best.is_not_null()).any():
            best = best.fill_null(other)
    return text.replace_strict(distinct, best, default=None, return_dtype=pl.Float64)


def _may_start_with_year(dates: pl.Series) -> bool:
    """Whether dates like 23-05-30 may start with the year, which usually varies less than the day."""
    ends = dates.str.extract_groups(r"^(\d\d)[-./](?:0\d|1[0-2])[-./]([0-2]\d|3[01])(?:\D|$)").struct.unnest()
    if ends.is_empty() or ends.to_series().has_nulls():
        return False
    first, last = (end.cast(pl.Int8).sort() for end in ends)
    return first[-1] - first[0] < last[-1] - last[0] or first[-1] > 31


def _parse_with_formats(text: pl.Series, date_format: str, time_formats: list[str] = _TIME_FORMATS) -> pl.Series:
    seconds = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    for time_format in time_formats:
        if seconds.count() < text.count():
            timestamps = text.str.to_datetime(date_format + time_format, time_unit="us", strict=False)
            seconds = seconds.fill_null(timestamps.dt.epoch("us") / 1e6)
    return seconds
