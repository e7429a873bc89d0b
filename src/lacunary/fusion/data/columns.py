"""Infers whether each column of a table is numeric, categorical, a clock or unused, and reads the features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from lacunary.errors import InputError
from lacunary.fusion.data.dataset import Layout, Modality, check_size
from lacunary.fusion.data.timestamps import infer_clock_unit, normalize_name
from lacunary.io.tables import Table, cells
from lacunary.io.tables.labels import strip_float_suffix
from lacunary.schema.column_types import FittedColumns, TypedColumn, are_stray_words, infer_columns, parse_number_column
from lacunary.schema.missing_values import mask_codes
from lacunary.schema.stated import get_declared_type, resolve_stated_codes, resolve_stated_types
from lacunary.schema.summary import UNUSED, TableSchema, print_schemas

_SMALL_LEVEL_COUNT = 20


def infer_layout(
    table: Table, names: Sequence[str], sample: np.ndarray, timed: bool, fitted: FittedColumns | None = None
) -> Layout:
    """Assign a role to each column in `names`. No clock is selected if the table is already `timed`."""
    check_size(table.origin, len(names), np.bincount(sample))
    one_row = bool(np.bincount(sample).max() == 1)
    stated_types = resolve_stated_types(table)
    clocks = {
        name: unit
        for name in names
        if (unit := _select_clock_unit(table, name, sample, stated_types.get(name))) is not None
    }
    candidates = [name for name in names if name not in clocks and table.frame[name].dtype != pl.Binary]
    # The rows of one sequence are alike for reasons other than a shared code.
    typed = infer_columns(table, candidates, fitted, detects_integer_codes=one_row)
    kinds = {name: _select_feature_kind(table, name, column, one_row) for name, column in typed.items()}
    clock = None if timed or one_row else _select_clock(table, list(clocks), sample)
    features = [name for name, kind in kinds.items() if kind]
    ignored = [name for name in names if name != clock and not kinds.get(name)]
    categories = [name for name in features if kinds[name] == "category"]
    codes = {name: _list_missing_values(table, typed[name], name in categories) for name in features}
    return Layout(
        features,
        categories,
        clock,
        clocks[clock] if clock else 1.0,
        ignored,
        missing_values={name: entries for name, entries in codes.items() if entries},
        empty=[name for name in features if name not in categories and not typed[name].values.count()],
    )


def restrict_layout(table: Table, fitted: Layout) -> Layout:
    """Return the features of `fitted` that `table` has, under the table's names and with its stated codes added."""
    stated_codes = resolve_stated_codes(table)
    codes = {
        column: [*fitted.missing_values.get(name, ()), *stated_codes.get(None, ()), *stated_codes.get(column, ())]
        for name in fitted.features
        if (column := table.find_column(name))
    }
    return Layout(
        _find_columns(table, fitted.features),
        _find_columns(table, fitted.categories),
        missing_values={
            name: [code for code in entries if code != "none"] for name, entries in codes.items() if entries
        },
        empty=_find_columns(table, fitted.empty),
    )


def apply_layout(table: Table, names: Sequence[str], sample: np.ndarray, timed: bool, fitted: Layout) -> Layout:
    """Like `infer_layout`, but a column seen in training keeps its role from `fitted`."""
    known = restrict_layout(table, fitted)
    clock = None if timed or fitted.clock is None else table.find_column(fitted.clock)
    assigned = {*known.features, *_find_columns(table, fitted.ignored), clock}
    unknown = [name for name in names if name not in assigned]
    inferred = infer_layout(table, unknown, sample, timed or clock is not None, FittedColumns())
    # Keep unknown numeric columns so that the model can reject them: they may be renamed features.
    features = [*known.features, *(name for name in inferred.features if name not in inferred.categories)]
    unit = fitted.clock_unit if clock else inferred.clock_unit
    return replace(known, features=features, clock=clock or inferred.clock, clock_unit=unit)


def print_layouts(origin: str, layouts: Iterable[Layout], roles: Mapping[str, str]) -> None:
    """Print what each column of a table is read as. `roles` has the columns that are no features, by role."""
    columns = {name: role for role, name in roles.items()}
    for layout in layouts:
        columns |= {layout.clock: "time"} if layout.clock else {}
        columns |= {name: "category" if name in layout.categories else "number" for name in layout.features}
        columns |= dict.fromkeys(layout.ignored, UNUSED)
    print_schemas([TableSchema(origin, columns)])


def read_features(table: Table, layout: Layout, sample: np.ndarray, order: np.ndarray) -> Modality:
    """Return the features of `table` as a Modality, with rows in `order`."""
    if not layout.features:
        raise InputError(
            f"{table.origin} has no numeric or categorical column. Add features, or move it out of the directory; "
            "raw text goes in the `text` column of the samples."
        )
    values = np.empty((len(order), len(layout.features)), np.float32, order="F")
    levels = {}
    if masked := [mask_codes(table.frame[name], codes) for name, codes in layout.missing_values.items()]:
        table = replace(table, frame=table.frame.with_columns(masked))
    for index, name in enumerate(layout.features):
        if name in layout.empty:
            numbers = pl.repeat(None, table.frame.height, dtype=pl.Float32, eager=True)
        elif name in layout.categories:
            words = strip_float_suffix(read_text_column(table, name))
            levels[name] = words.drop_nulls().unique().sort().to_list()
            numbers = words.rank("dense").cast(pl.Int64) - 1
        else:
            numbers = mask_codes(table.parse_numbers(name), layout.missing_values.get(name, ()))
        values[:, index] = numbers.cast(pl.Float32).to_numpy()[order]
    return Modality(tuple(layout.features), np.ascontiguousarray(values), sample[order], levels=levels)


def read_text_column(table: Table, name: str) -> pl.Series:
    """Return a column as stripped text; null where the cell is empty or the column is absent."""
    if not table.find_column(name):
        return pl.repeat(None, table.frame.height, dtype=pl.String, eager=True)
    column = cells.convert_duration_to_seconds(table.get_column(name))
    column = column.fill_nan(None) if column.dtype.is_float() else column
    return column.cast(pl.String).str.strip_chars().replace("", None)


def is_identifier(column: pl.Series) -> bool:
    """Return whether the column is named like an id and is unique in every row."""
    has_id_name = normalize_name(column.name).split()[-1:] in (["id"], ["uuid"])
    return has_id_name and not column.has_nulls() and column.n_unique() == len(column)


def format_names(names: Sequence[str], max_count: int = 10) -> str:
    """Join up to `max_count` names with commas, and count the rest."""
    return ", ".join(names[:max_count]) + f" and {len(names) - max_count:,} more" * (len(names) > max_count)


def _find_columns(table: Table, names: Sequence[str]) -> list[str]:
    return [column for name in names if (column := table.find_column(name))]


def _select_clock_unit(table: Table, name: str, sample: np.ndarray, stated_type: str | None) -> float | None:
    """Return the unit in seconds of a column that is stated or inferred to be a time, and otherwise None."""
    if stated_type == "time":
        return infer_clock_unit(table, name, sample) or 1.0
    if stated_type or get_declared_type(table, name) == "category":
        return None
    return infer_clock_unit(table, name, sample)


def _list_missing_values(table: Table, column: TypedColumn, is_category: bool) -> list[str]:
    """Return the codes of a feature. They include the stray words of a number that has only a few values."""
    if is_category or column.words is None:
        return list(column.missing_values)
    name = column.values.name
    numbers = replace(table, frame=column.words.to_frame())
    is_word = numbers.parse_numbers_and_words(name)[1]
    are_stray = are_stray_words(int(is_word.sum()), column.words.count() - int(is_word.sum()))
    return [*column.missing_values, *parse_number_column(numbers, name, allows_words=are_stray).missing_values]


def _select_feature_kind(table: Table, name: str, typed: TypedColumn, one_row: bool) -> str | None:
    """Return "number", "category", or None for a column that is not a feature."""
    column, column_type = table.frame[name], typed.type
    if column_type == "nested" or column.dtype.is_nested():
        return None
    if typed.is_declared:
        return {"number": "number", "text": None}.get(column_type, "category")
    if one_row and len(column) > _SMALL_LEVEL_COUNT and (is_identifier(column) or _is_row_number(column)):
        return None
    if column_type in ("number", "boolean"):
        return "number"
    words = mask_codes(read_text_column(table, name), typed.missing_values).drop_nulls()
    numeric = words.str.contains(r"^[-+.,\d]+$")
    # Text among numbers is a category only if it is one of a few recurring levels: 1, 2, 3+.
    if len(words) < 2 * numeric.sum() and not numeric.all():
        recurring = words.n_unique() <= _SMALL_LEVEL_COUNT and words.filter(~numeric).is_duplicated().all()
        return "category" if recurring else "number"
    return "category" if words.n_unique() <= max(_SMALL_LEVEL_COUNT, len(words) / 2) else None


def _is_row_number(column: pl.Series) -> bool:
    text = cells.convert_duration_to_seconds(column).cast(pl.String)
    return any(cells.is_sequence_from(start, text) for start in (0, 1))


def _select_clock(table: Table, names: list[str], sample: np.ndarray) -> str | None:
    """Return the finest clock that varies within a sample, preferring one without missing values."""

    def rank_clock(name: str) -> tuple[bool, int]:
        column = table.frame[name]
        return not column.has_nulls(), pl.DataFrame({"sample": sample, "value": column}).n_unique()

    sample_count = len(np.unique(sample))
    usable = [name for name in names if table.frame[name].dtype != pl.Time]
    varying = [
        name for name in usable if rank_clock(name)[1] > sample_count and 2 * table.frame[name].count() > len(sample)
    ]
    return max(varying, key=rank_clock, default=None)
