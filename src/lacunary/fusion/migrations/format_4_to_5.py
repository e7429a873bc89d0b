"""Upgrade format 4 to format 5."""

from collections.abc import Mapping
from typing import Any


def upgrade_details(details: Mapping[str, Any]) -> dict[str, Any]:
    """Add the layout rules of format 5, all turned off.

    Format 4 read a pickle's leading zero rows as lost frames, and recorded no missing-value codes or empty columns.
    """
    rules: dict[str, Any] = {"detects_left_padding": False, "missing_values": {}, "empty": []}
    layouts = {name: layout | rules for name, layout in details["layouts"].items()}
    return {**details, "layouts": layouts}
