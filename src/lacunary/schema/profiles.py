"""What a column's values say about its role. Each test reads a sample, and the whole column only to confirm."""

from functools import cached_property

import polars as pl

from lacunary.io.tables import cells

_SAMPLE_ROWS = 1_000
_MIN_ROWS_FOR_COUNTS = 20
"""In fewer rows, a constant or a column of distinct values is no evidence."""
_NUMBER = r"^[-+]?[\d.,]+([eE][-+]?\d+)?$"
_AMOUNT = r"^-?\d+[.,]([1-9]\d?|0[1-9])$|^-?0[.,]\d*[1-9]|^-\d+\.\d*[1-9]|^\d{1,3}\.\d{3,}[1-9]$"
_EPOCH = r"^([89]\d{8}|1\d{9})(\d{3}){0,3}(\.\d+)?$"
"""Unix time from 1995 to 2033, in seconds to nanoseconds."""
_DATE_START = r"^\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}(\D|$)|^\w{3,9}\.? \w{1,9},? .*\d{4}"
_TOKEN = r"""['"]?[\w-]*\d[\w-]*['"]?"""
_MAX_RATING_LEVELS = 21
_MIN_LIST_LENGTH = 5
"""Fewer tokens than this, in every cell alike, may be one id, such as a telephone number."""


class ColumnProfile:
    def __init__(self, column: pl.Series) -> None:
        self.column = column

    @cached_property
    def _sample(self) -> pl.Series:
        sample = self.column.gather_every(len(self.column) // _SAMPLE_ROWS + 1).drop_nulls()
        if sample.dtype.is_nested() or sample.dtype in (pl.Binary, pl.Object):
            return pl.Series(dtype=pl.String)
        return cells.convert_duration_to_seconds(sample).cast(pl.String)

    def _mostly_matches(self, pattern: str) -> bool:
        return 2 * self._sample.str.contains(pattern).sum() > len(self._sample)

    @cached_property
    def is_numeric(self) -> bool:
        return self._mostly_matches(_NUMBER)

    @cached_property
    def is_date(self) -> bool:
        return self.column.dtype in (pl.Date, pl.Datetime) or (
            self._mostly_matches(_DATE_START) and cells.try_parse_dates(self._sample) is not None
        )

    @cached_property
    def is_epoch(self) -> bool:
        return self._mostly_matches(_EPOCH)

    @property
    def may_be_rating(self) -> bool:
        return self.is_numeric and 1 < self._sample.n_unique() <= _MAX_RATING_LEVELS

    @property
    def may_be_time(self) -> bool:
        """Whether the values are numbers or resemble dates in any format, so that a name may decide."""
        return self.is_numeric or self._mostly_matches(r"\d{4}|\d[-/. ]\w+[-/. ]\d")

    @cached_property
    def is_amount(self) -> bool:
        return bool(self._sample.str.contains(r"^-?[\d.,]+$").all() and self._sample.str.contains(_AMOUNT).any())

    @cached_property
    def is_list(self) -> bool:
        """Whether the cells hold several ids each, in brackets or between separators."""
        if self.column.dtype.is_nested() or self._mostly_matches(r"^\[.*,.*\]$"):
            return True
        if not self._mostly_matches(rf"^\[?{_TOKEN}(([ ;|]|, ?){_TOKEN})+\]?$") or self.is_date or self.is_amount:
            return False
        lengths = self._sample.str.count_matches(r"[\w-]+")
        return lengths.n_unique() > 2 or bool((lengths >= _MIN_LIST_LENGTH).all())

    @cached_property
    def is_constant(self) -> bool:
        return len(self.column) >= _MIN_ROWS_FOR_COUNTS and self._sample.n_unique() <= 1 and self.column.n_unique() == 1

    @cached_property
    def is_flag(self) -> bool:
        is_binary = self._sample.str.contains(r"(?i)^(0|1|true|false)$").all()
        return len(self._sample) >= _MIN_ROWS_FOR_COUNTS and bool(is_binary)

    @cached_property
    def is_unique(self) -> bool:
        """Whether no value repeats, as in a row key."""
        is_candidate = len(self._sample) >= _MIN_ROWS_FOR_COUNTS and self._sample.is_unique().all()
        return is_candidate and self.column.n_unique() == len(self.column)

    def is_attribute_of(self, ids: pl.Series) -> bool:
        """Whether each id always has the same value, as a film has its release date, although ids recur."""
        if self.is_constant or ids.dtype.is_nested():
            return False
        for row_count in (20 * _SAMPLE_ROWS, len(ids)):
            pairs = pl.DataFrame({"id": ids[:row_count], "value": self.column[:row_count]})
            if pairs.n_unique() > (id_count := pairs["id"].n_unique()):
                return False
        return len(ids) - id_count >= _MIN_ROWS_FOR_COUNTS
