"""The migration from format 2 (lacunary 0.4.0) to format 3."""

from typing import Any


def migrate_format_2(details: dict[str, Any]) -> dict[str, Any]:
    """Add an empty list of applied batches, and flag the derived relations, which format 2 marked by their name."""
    relations = [
        fields | {"derived": fields["name"].startswith("content of ")} for fields in details["graph"]["relations"]
    ]
    return details | {"batches": [], "graph": details["graph"] | {"relations": relations}}
