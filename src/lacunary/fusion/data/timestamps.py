"""Detects clock columns. As features they would leak the recording time, and often the class with it."""

import re

import numpy as np
import polars as pl

from lacunary.errors import InputError
from lacunary.io.tables import Table, cells
from lacunary.schema.column_types import are_stray_words

_TIMESTAMP_NAME = re.compile(
    r"(.* )?(time ?stamps?|date ?time|(unix|epoch|utc) ?time)( .*)?|(.* )?date|time|(created|updated) at"
)
_ELAPSED_NAME = re.compile(
    r"(.* )?(time|uptime|elapsed)( .*)?|t( [mun]?s)?|ts|epoch|frame|[mun]s|secs?|(milli|micro|nano)?seconds|millis"
    r"|micros|nanos|minutes?|hours?|days?"
)
_TIME_WITH_UNIT = re.compile(r"time (in )?([mun]?s|m?secs?|(milli|micro|nano)?seconds|min|minutes|h|hours|days)")
_TIME_TEXT = r"^(\d{1,2}[-/.]\d{1,2}[-/.]\d{4}|\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}:\d\d:\d\d)"
_UNITS = {"ms|msec|millis|milliseconds": 1e-3, "us|micros|microseconds": 1e-6, "ns|nanos|nanoseconds": 1e-9}
_UNITS |= {"min|minutes?": 60.0, "h|hours?": 3_600.0, "days?": 86_400.0}
_EPOCH_RANGE = (6e8, 2.3e9)
"""The years 1989 to 2042, in seconds."""
_MIN_SAMPLES = 3
_MIN_STEPS = 4
_MIN_DISTINCT_TIMESTAMPS = 20


def infer_clock_unit(table: Table, name: str, sample: np.ndarray) -> float | None:
    """Return the column's unit in seconds if it is a clock, else None. `sample` is each row's sample index."""
    column = table.frame[name]
    if column.dtype.is_nested():
        return None
    if column.dtype.is_temporal():
        return 1.0
    words = normalize_name(name)
    numbers, is_word = table.parse_numbers_and_words(name)
    if is_word.any() and not (numbers.count() and are_stray_words(int(is_word.sum()), numbers.count())):
        dated = column.dtype == pl.String and _contains_dates(column, table.table_format.time_format)
        return (
            1.0
            if dated or (_TIMESTAMP_NAME.fullmatch(words) and column.cast(pl.String).str.contains(r"\d").all())
            else None
        )
    values = numbers.drop_nulls().to_numpy()
    if not len(values):
        return None
    epoch = _infer_epoch_unit(values)
    named_unit = next((unit for names, unit in _UNITS.items() if re.search(rf"\b({names})$", words)), 1.0)
    if _TIMESTAMP_NAME.fullmatch(words):
        return epoch or named_unit
    sample_indices = sample[numbers.is_not_null().to_numpy()]
    steps = _compute_steps(values, sample_indices)
    if steps.is_empty():
        # With one row per sample there are no steps, so only the magnitude can identify a clock.
        narrow = values.max() < 1.25 * values.min() and len(np.unique(values)) > _MIN_DISTINCT_TIMESTAMPS
        return epoch if narrow or _ELAPSED_NAME.fullmatch(words) else None
    if epoch and np.median(np.abs(steps["step"].to_numpy())) < 1e-3 * values.min():
        return epoch
    if _TIME_WITH_UNIT.fullmatch(words) or (_ELAPSED_NAME.fullmatch(words) and _is_monotonic(steps)):
        return named_unit
    return named_unit if _has_constant_rate(steps) else None


def read_seconds(table: Table, name: str, unit: float = 1.0) -> np.ndarray:
    numbers = table.try_parse_numbers(name)
    if numbers is None:
        return table.parse_times(name).to_numpy()
    unknown = ~numbers.is_finite().fill_null(False)
    cells.reject_cells(
        table.origin, table.get_column(name), unknown, "is not a time. Give it in seconds, or remove the row."
    )
    return numbers.to_numpy() * unit


def read_time_columns(table: Table) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return (start, end) in seconds from the columns `start` and `end`, or `time`. None for what is absent."""
    if table.find_column("start") and table.find_column("end"):
        start, end = read_seconds(table, "start"), read_seconds(table, "end")
        backwards = pl.Series(end < start)
        cells.reject_cells(table.origin, table.get_column("end"), backwards, "is before its start. Correct the row.")
        return start, end
    if table.find_column("time"):
        return read_seconds(table, "time"), None
    if table.find_column("start") or table.find_column("end"):
        raise InputError(
            f"{table.origin} has only one of `start` and `end`. Provide both, or rename the column to `time`."
        )
    return None, None


def normalize_name(name: str) -> str:
    """Return `time ms` for `Time (ms)`, `time_ms` and `timeMs`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()))


def _contains_dates(column: pl.Series, time_format: str | None) -> bool:
    """Whether the cells look like dates or times of day, even if it is not clear how to read them."""
    if time_format and column.str.to_datetime(time_format, strict=False).count() == column.count():
        return True
    return bool(column.str.contains(_TIME_TEXT).all()) or cells.try_parse_dates(column) is not None


def _infer_epoch_unit(values: np.ndarray) -> float | None:
    """Return the unit in which all `values` are Unix times within _EPOCH_RANGE, or None."""
    units = (1.0, 1e-3, 1e-6, 1e-9)
    return next(
        (unit for unit in units if _EPOCH_RANGE[0] < unit * values.min() and unit * values.max() < _EPOCH_RANGE[1]),
        None,
    )


def _compute_steps(values: np.ndarray, sample: np.ndarray) -> pl.DataFrame:
    """Return the differences between consecutive rows of each sample."""
    order = np.argsort(sample, kind="stable")
    within = np.diff(sample[order]) == 0
    return pl.DataFrame({"sample": sample[order][1:][within], "step": np.diff(values[order])[within]})


def _is_monotonic(steps: pl.DataFrame) -> bool:
    step = steps["step"].to_numpy()
    return bool(min((step < 0).mean(), (step > 0).mean()) < 0.02 and step.any())


def _has_constant_rate(steps: pl.DataFrame) -> bool:
    """Return whether the column increases at the same rate in all samples, which no measurement does."""
    if (steps["step"].to_numpy() > 0).mean() < 0.98:
        return False
    median_steps = steps.group_by("sample").agg(pl.median("step"), pl.len()).filter(pl.col("len") >= _MIN_STEPS)["step"]
    if len(median_steps) < _MIN_SAMPLES:
        return False
    return bool(np.isclose(median_steps, np.median(median_steps.to_numpy()), rtol=0.1, atol=0).mean() >= 0.9)
