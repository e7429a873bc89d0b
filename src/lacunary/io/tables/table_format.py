"""The format options that a user can set for a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class TableFormat:
    """A field that is None is detected from the table."""

    separator: str | None = None
    """The cell separator. A space means runs of spaces and tabs."""
    encoding: str | None = None
    skip_rows: int | None = None
    """The number of lines above the header, or above the data where there is none."""
    decimal: str | None = None
    time_format: str | None = None
    keeps_empty_rows: bool = False
    """Whether a row of only empty cells is data."""
    day_first: bool | None = None
    """How to read dates like 01/12/2011 if the column itself is ambiguous."""
    missing_values: tuple[str, ...] = ()
    """Missing-value codes, each as `CODE` or `COLUMN=CODE`. The code `none` turns their detection off."""
    column_types: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The stated type of each column: number, category, text, time, id or ignore."""


AUTO_FORMAT = TableFormat()
