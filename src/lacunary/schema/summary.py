"""The roles and types that a table's columns were read with, for display."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from lacunary.console import print_note

UNUSED = "not used"
_MAX_LISTED_COLUMNS = 8


@dataclass(frozen=True)
class TableSchema:
    origin: str
    """The path or description of the table."""
    columns: Mapping[str, str]
    """The role or type of each column, under the user's name for it."""

    def __str__(self) -> str:
        names_by_role: dict[str, list[str]] = {}
        for name, role in sorted(self.columns.items(), key=lambda item: item[1] == UNUSED):
            names_by_role.setdefault(role, []).append(name)
        lines = [f"Columns of {self.origin}:"]
        for role, names in names_by_role.items():
            hidden_count = len(names) - _MAX_LISTED_COLUMNS
            more = f" and {hidden_count:,} more" if hidden_count > 0 else ""
            lines.append(f"  {role:<9} {', '.join(names[:_MAX_LISTED_COLUMNS])}{more}")
        return "\n".join(lines)


def print_schemas(schemas: Iterable[TableSchema]) -> None:
    for schema in schemas:
        print_note(str(schema))
