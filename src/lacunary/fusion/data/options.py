"""Options for reading one wide table."""

from typing import Any

from pydantic import Field, field_validator

from lacunary.io.tables import TableFormat
from lacunary.schema.spec import ColumnTypes, MissingValues
from lacunary.settings import Settings


class DataOptions(Settings):
    label: str | None = None
    """The column of the class target."""
    score: str | None = None
    """The column of the numeric target."""
    modality: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Column name patterns for each modality: `{"labs": "lab_*"}` or `["labs=lab_*"]`."""
    separator: str | None = None
    """The field separator. This and the following options override automatic detection."""
    encoding: str | None = None
    skip_rows: int | None = Field(default=None, ge=0)
    """The number of lines to skip before the header."""
    decimal: str | None = None
    time_format: str | None = None
    missing_values: MissingValues = ()
    """Codes that mean "no value": `[-999, "pulse=255"]` or `{"pulse": 255}`. "none" turns their detection off."""
    column_types: ColumnTypes = Field(default_factory=dict)
    """`{"zip": "category"}` or `["zip=category"]`. This and `missing_values` also apply to a directory's modalities."""

    @property
    def format(self) -> TableFormat:
        return TableFormat(
            self.separator,
            self.encoding,
            self.skip_rows,
            self.decimal,
            self.time_format,
            missing_values=self.missing_values,
            column_types=self.column_types,
        )

    @field_validator("modality", mode="before")
    @classmethod
    def _parse_patterns(cls, specification: Any) -> dict[str, list[str]]:
        specification = [specification] if isinstance(specification, str) else specification or {}
        pairs = (
            specification.items()
            if hasattr(specification, "items")
            else [str(item).partition("=")[::2] for item in specification]
        )
        patterns: dict[str, list[str]] = {}
        for name, value in pairs:
            if not name or not value:
                raise ValueError("write each as NAME=PATTERN, such as labs='lab_*'")
            parts = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
            patterns.setdefault(name, []).extend(parts)
        return patterns
