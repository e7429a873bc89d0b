"""The errors that users are meant to see."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager


class InputError(ValueError):
    """A fault that the user can correct. The message names the file, the row or column, and the remedy."""


class EmptyTableError(InputError):
    """A table has no data rows. `header` holds its column names, if it has any."""

    def __init__(self, message: str, header: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.header = header


@contextmanager
def allow_empty_table(expected_columns: Collection[str]) -> Iterator[None]:
    """Suppress EmptyTableError, unless the header has none of `expected_columns` and so may be one row of data."""
    try:
        yield
    except EmptyTableError as error:
        if error.header and not {*map(str.casefold, error.header)} & {*map(str.casefold, expected_columns)}:
            raise
