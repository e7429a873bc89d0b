"""Upgrade formats 1, 2 and 3 to format 4."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_MIN_ZERO_PADDING_COLUMNS = 8
_POOL_CENTRE_KEY = re.compile(r"(member\d+\.pools\.\d+)\.centre")


def upgrade_details(details: Mapping[str, Any]) -> dict[str, Any]:
    """Return the manifest's `details` with the implicit rules of formats 1 to 3 written out.

    Every modality was a numeric signal whose missing cells took the median, and an all-zero row of eight or more
    columns was padding. Format 1 lacks the clock's `usual` and `consecutive`; the values given here disable both.
    """
    input_rules = {"kind": "signal", "carry": False, "levels": {}}
    layout_rules: dict[str, Any] = {"categories": [], "clock": None, "clock_unit": 1.0, "ignored": []}
    inputs = details["inputs"]
    candidates = [(member["name"], member["reads"]) for member in details["members"]]
    return {
        **details,
        "settings": {"replicas": None} | details["settings"],
        "clock": {"usual": 0.0, "consecutive": []} | details["clock"],
        "inputs": {
            name: input_rules | record | {"zero_padding": len(record["columns"]) >= _MIN_ZERO_PADDING_COLUMNS}
            for name, record in inputs.items()
        },
        "layouts": {name: {"features": record["columns"]} | layout_rules for name, record in inputs.items()},
        "members": [
            member | {"replica": candidates[:index].count(candidates[index]), "log_score": False}
            for index, member in enumerate(details["members"])
        ],
        "targets": {},
        "intervals": None,
        "validation": {},
    }


def upgrade_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Add infinite `bounds` to each pool that has none. Formats 1 and 2 did not clip pooled statistics."""
    infinite_bounds = np.array([[-np.inf], [np.inf]], np.float32)
    added_arrays = {
        f"{match[1]}.bounds": infinite_bounds.repeat(len(array), axis=1)
        for key, array in arrays.items()
        if (match := _POOL_CENTRE_KEY.fullmatch(key))
    }
    return added_arrays | dict(arrays)
