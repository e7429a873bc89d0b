"""Infers the type of each column of a table. All three tools start from these types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import polars as pl

from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.io.option_syntax import format_alternative
from lacunary.io.tables import Table, cells
from lacunary.io.tables.cells import extract_significant_digits, is_missing_word
from lacunary.io.tables.labels import warn_missing_words
from lacunary.schema.integer_codes import detect_integer_codes
from lacunary.schema.missing_values import detect_codes, format_code, mask_codes
from lacunary.schema.stated import get_declared_type, resolve_stated_codes, resolve_stated_types

type ColumnType = Literal["number", "boolean", "category", "tags", "text", "time", "nested"]

_MAX_CODE_LEVELS = 20
"""Numerals with at most this many values, and some words, are categories: 1, 2, 3+."""
_NUMBERS_PER_STRAY_WORD = 20


@dataclass(frozen=True)
class TypedColumn:
    values: pl.Series
    """Float64 for a number, unchanged if nested, and otherwise text. Tags are joined by bars."""
    type: ColumnType
    words: pl.Series | None = None
    """The stripped cells, if they hold words instead of numbers, codes or dates."""
    missing_values: tuple[str, ...] = ()
    """The stated and detected codes, including stray words, that are null in `values`."""
    is_declared: bool = False
    """Whether the user, the container or a fitted model gave the type."""


@dataclass(frozen=True)
class FittedColumns:
    """What a fit decided about a table. Later input follows it, and nothing is detected from that input's values."""

    types: Mapping[str, str] = field(default_factory=dict)
    """A column that was empty in training has none."""
    missing_values: Mapping[str, Sequence[str]] = field(default_factory=dict)


def infer_columns(
    table: Table, names: Sequence[str], fitted: FittedColumns | None = None, *, detects_integer_codes: bool = True
) -> dict[str, TypedColumn]:
    """Return the typed columns by name, without those stated as `id` or `ignore`.

    A type comes from the options, else from `fitted`, else from the container, else from the values.
    """
    stated_types, stated_codes = resolve_stated_types(table), resolve_stated_codes(table)
    fitted_types = _match_names(table, fitted.types) if fitted else {}
    fitted_codes = _match_names(table, fitted.missing_values) if fitted else {}
    types = {name: stated_types.get(name) or fitted_types.get(name) or get_declared_type(table, name) for name in names}
    if vectors := [name for name in names if types[name] == "vector"]:
        print_note(f"{table.origin}: did not use {', '.join(map(repr, vectors))}. Write one column per element.")
    codes = {
        name: [*stated_codes.get(None, ()), *stated_codes.get(name, ()), *fitted_codes.get(name, ())]
        for name in names
        if types[name] not in ("id", "ignore", "vector")
    }
    detects_codes = {name: fitted is None and "none" not in entries for name, entries in codes.items()}
    codes = {name: [code for code in dict.fromkeys(entries) if code != "none"] for name, entries in codes.items()}
    if masked := [mask_codes(table.frame[name], entries) for name, entries in codes.items() if entries]:
        table = replace(table, frame=table.frame.with_columns(masked))
    # Plain numbers are recognised in one pass, however wide the table is.
    numbers = table.parse_plain_numbers().to_dict()
    columns = {}
    for name, entries in codes.items():
        if name in numbers and types[name] in (None, "number"):
            column = TypedColumn(numbers[name], "number")
        elif column_type := types[name]:
            column = _parse_as_type(table, name, column_type, is_fitted=name in fitted_types)
        else:
            column = infer_column(table, name)
        column = replace(column, missing_values=(*entries, *column.missing_values), is_declared=bool(types[name]))
        if column.type == "number":
            # A code with a thousands separator matches only after parsing.
            column = replace(column, values=mask_codes(column.values, entries))
            column = _mask_detected_codes(column, table.origin) if detects_codes[name] else column
        columns[name] = column
    return _convert_integer_codes(columns, table.origin) if fitted is None and detects_integer_codes else columns


def _match_names[Value](table: Table, values: Mapping[str, Value]) -> dict[str, Value]:
    """Return `values` under the table's spelling of each name. An exact match takes precedence."""
    names = set(table.frame.columns)
    respelled = {table.find_column(name) or name: value for name, value in values.items() if name not in names}
    return respelled | {name: value for name, value in values.items() if name in names}


def _format_remedy(**option: str) -> str:
    alternative = format_alternative(**option).removeprefix(", or ")
    return alternative or f"pass a single table with the option {next(iter(option))}"


def _mask_detected_codes(column: TypedColumn, origin: str) -> TypedColumn:
    if not (codes := [format_code(code) for code in detect_codes(column.values)]):
        return column
    values = mask_codes(column.values, codes)
    others = values.drop_nulls().to_numpy()
    print_note(
        f"{origin}, column {values.name!r}: treated {', '.join(codes)} as missing in "
        f"{format_count(column.values.count() - values.count(), 'cell')}, because the other values range from "
        f"{others.min():g} to {others.max():g}. To keep such values, {_format_remedy(missing_values='none')}."
    )
    return replace(column, values=values, missing_values=(*column.missing_values, *codes))


def _convert_integer_codes(columns: dict[str, TypedColumn], origin: str) -> dict[str, TypedColumn]:
    """Return `columns` with the undeclared numbers that are codes converted to categories."""
    evidence = {name: column.values for name, column in columns.items() if column.type not in ("nested", "text")}
    names = [name for name, column in columns.items() if column.type == "number" and not column.is_declared]
    converted = {}
    for name in detect_integer_codes(evidence, names):
        print_note(
            f"{origin}, column {name!r}: read as categories, because the other columns are unrelated to the order of "
            f"its integers. If they are quantities, {_format_remedy(column_types=f'{name}=number')}."
        )
        values = columns[name].values.cast(pl.Int128).cast(pl.String)
        converted[name] = replace(columns[name], values=values, type="category", is_declared=True)
    return columns | converted


def _parse_as_type(table: Table, name: str, column_type: str, is_fitted: bool) -> TypedColumn:
    """Return the column as `column_type`. If `is_fitted`, a word among numbers raises InputError."""
    column = table.frame[name]
    if column.dtype.is_nested():
        return infer_column(table, name)
    if column_type == "number":
        return parse_number_column(table, name, allows_words=not is_fitted)
    text = to_text(cells.convert_duration_to_seconds(column.fill_nan(None) if column.dtype.is_float() else column))
    if column_type == "tags":
        if get_declared_type(table, name) == "tags":
            return TypedColumn(text.str.replace_all(r"\s+", "|"), "tags")
        tags = _try_parse_tags(text)
        return TypedColumn(text if tags is None else tags, "tags")
    if column_type == "text":
        return TypedColumn(text, "text")
    if (dates := _try_format_dates(text, table.table_format.time_format)) is not None:
        return TypedColumn(dates, "time")
    present = text.set(is_missing_word(text), None)
    if column_type == "time":
        seconds, are_dates = replace(table, frame=present.to_frame()).parse_optional_times(name)
        return TypedColumn(present, "time") if are_dates else TypedColumn(seconds.alias(name), "number")
    if present.str.contains(r"(?i)^(true|false)$").all():
        return TypedColumn(present, "category")
    if not (numbers := present.cast(pl.Float64, strict=False)).count() < present.count():
        # 79.0 and 7.9E+01 are the code 79, but 079 is another code.
        is_respelled = (present.str.contains("[.eE]") & (numbers % 1 == 0) & (numbers.abs() < 2**53)).fill_null(False)
        return TypedColumn(
            numbers.cast(pl.Int64, strict=False).cast(pl.String).zip_with(is_respelled, present), "category"
        )
    if cells.try_parse_dates(present) is not None:
        return TypedColumn(present, "time")
    return TypedColumn(text, "category", words=text)


def parse_number_column(table: Table, name: str, allows_words: bool) -> TypedColumn:
    """Return the column as numbers. Other cells are missing, with a note, if `allows_words`, and else an error."""
    values, is_word = table.parse_numbers_and_words(name)
    if not is_word.any():
        return TypedColumn(_drop_infinities(values), "number")
    text = to_text(table.frame[name])
    if not allows_words:
        remedy = f"Correct it, empty it{format_alternative(missing_values=f'{name}={text.filter(is_word)[0][:60]}')}."
        cells.reject_cells(table.origin, text, is_word, f"is not a number, unlike the rest of the column. {remedy}")
    words = text.filter(is_word).unique(maintain_order=True)
    if not values.count():
        raise InputError(
            f"{table.origin}, column {name!r} has the type number, but only cells such as {words[0][:60]!r}. "
            "Correct the cells or the type."
        )
    print_note(
        f"{table.origin}, column {name!r}: treated {format_count(int(is_word.sum()), 'non-numeric cell')} as missing, "
        f"such as {words[0][:60]!r} in data row {is_word.arg_true()[0] + 1}."
    )
    return TypedColumn(_drop_infinities(values), "number", missing_values=tuple(words))


def to_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.List(pl.String):
        column = column.list.join("|")
    return column.cast(pl.String).str.strip_chars().replace("", None)


def infer_column(table: Table, name: str) -> TypedColumn:
    """Return the column's type, from its declared dtype and otherwise from its values."""
    column, origin = table.frame[name], table.origin
    if column.dtype == pl.List(pl.String):
        return TypedColumn(to_text(column), "tags")
    if column.dtype.is_nested() or column.dtype == pl.Object:
        return TypedColumn(column, "nested")
    if column.dtype.is_float() or column.dtype == pl.Duration:
        return TypedColumn(_drop_infinities(table.parse_numbers(name)), "number")
    column = to_text(column)
    if (dates := _try_format_dates(column, table.table_format.time_format)) is not None:
        return TypedColumn(dates, "time")
    present = column.set(is_missing_word(column), None)
    is_code = column.str.contains(r"(?i)^(0\d+|true|false)$").any()
    if not is_code and _is_numeric(table, name):
        numbers = parse_number_column(table, name, allows_words=True)
        if not _is_lossy_as_float(column, numbers.values):
            return numbers
        print_note(
            f"{origin}, column {name!r}: read as categories, because a float cannot represent its integers exactly."
        )
        return TypedColumn(present, "category")
    if present.str.contains(r"(?i)^(true|false)$").all():
        return TypedColumn(present, "boolean")
    if present.str.contains(r"(?i)^(\d+|true|false)$").all():
        return TypedColumn(present, "category")
    if cells.try_parse_dates(present) is not None:
        return TypedColumn(present, "time")
    if (tags := _try_parse_tags(column)) is not None:
        return TypedColumn(tags, "tags", words=column)
    known = column.drop_nulls()
    mean_word_count = known.str.count_matches(r"[\p{Han}\p{Hiragana}\p{Katakana}]|\w+").sum() / len(known)
    is_prose = mean_word_count > 2 and 2 * known.n_unique() > len(known)
    return TypedColumn(column, "text" if is_prose else "category", words=column)


def warn_about_words(column: TypedColumn, origin: str) -> None:
    """Print a note if a column that was read as words has cells such as "NA", or is nearly numeric."""
    if column.words is not None:
        warn_missing_words(column.words, origin)
        if column.type != "tags" and not column.is_declared:
            _warn_nearly_numeric(column.words.set(is_missing_word(column.words), None), origin)


def _is_numeric(table: Table, name: str) -> bool:
    """Whether all cells are numbers or missing, apart from a few stray words among many different numbers."""
    if table.frame[name].dtype.is_temporal():
        return False
    values, is_word = table.parse_numbers_and_words(name)
    word_count = int(is_word.sum())
    if not word_count:
        return True
    # Many different words among numerals are ids, such as the invoice numbers 536378 and C536379.
    distinct_word_count = table.frame[name].filter(is_word).n_unique()
    return are_stray_words(word_count, values.count()) and distinct_word_count <= _MAX_CODE_LEVELS < values.n_unique()


def are_stray_words(word_count: int, number_count: int) -> bool:
    """Whether so few words among numbers are missing values, instead of a sign that the column is not numeric."""
    return word_count <= max(1, number_count // _NUMBERS_PER_STRAY_WORD)


def _try_format_dates(column: pl.Series, time_format: str | None) -> pl.Series | None:
    """Return the dates in ISO format if every non-empty cell matches `time_format`, and otherwise None."""
    if not time_format or not column.count():
        return None
    timestamps = column.str.to_datetime(time_format, strict=False)
    if timestamps.count() < column.count():
        return None
    return timestamps.dt.to_string("%Y-%m-%d %H:%M:%S").str.strip_suffix(" 00:00:00")


def _try_parse_tags(column: pl.Series) -> pl.Series | None:
    """Return lists such as `Drama|War`, `Drama; War` or `['Drama', 'War']` joined by bars, or None for other text.

    The items must recur. Commas and semicolons also occur in names, addresses and prose, so they count only if most
    items that follow one also start a cell.
    """
    is_bracketed = column.str.contains(r"^\[.*\]$").all()
    text = column.str.strip_chars("[]") if is_bracketed else column
    for separator in "," if is_bracketed else "|;,":
        if not text.str.contains(separator, literal=True).any():
            continue
        item = pl.element().str.strip_chars(" '\"" if is_bracketed else None)
        lists = text.str.split(separator).list.eval(item.filter(item != ""))
        items = lists.explode().drop_nulls()
        later_items = lists.list.slice(1).explode().drop_nulls()
        if len(later_items) and separator == "|":
            is_list = 2 * later_items.is_in(items.filter(items.is_duplicated()).implode()).sum() > len(later_items)
        else:
            leading_count = later_items.is_in(lists.list.first().implode()).sum()
            is_list = 2 * leading_count > len(later_items) and not items.str.contains(r"^[-+.\d]+$").any()
        if is_list or is_bracketed:
            return lists.list.join("|").replace("", None)
    return None


def _warn_nearly_numeric(text: pl.Series, origin: str) -> None:
    """Print a note if units, currency signs or remarks keep a column from being read as numbers."""
    non_numeric = text.filter(~text.str.contains(r"^[-+]?[\d.,]+$"))
    if len(non_numeric) and 2 * text.str.contains(r"^[-+(]?\p{Sc}? ?\d[\d.,]* ?[^\d\s]{0,4}$").sum() > text.count():
        cause = f"not read as numbers, because of cells such as {non_numeric[0][:60]!r}"
        print_note(f"{origin}, column {text.name!r}: {cause}. Write those as plain numbers, or empty them.")


def _drop_infinities(values: pl.Series) -> pl.Series:
    return values.set(values.is_infinite().fill_null(False), None)


def _is_lossy_as_float(text: pl.Series, values: pl.Series) -> bool:
    """Whether some number in `text` differs from its Float64 value. Floats skip integers above 2^53."""
    is_large = (values.abs() >= 2**53) & ~text.str.contains("[eE]")
    return bool(
        (extract_significant_digits(text.filter(is_large)) != extract_significant_digits(values.filter(is_large))).any()
    )
