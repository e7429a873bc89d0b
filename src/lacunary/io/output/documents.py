"""JSON documents."""

import json
import math
from pathlib import Path
from typing import Any


def write_json(value: Any, path: Path) -> None:
    """Write strict JSON: NumPy values become Python values, and NaN and infinities become null."""
    path.write_text(json.dumps(_to_json_value(value), indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def _to_json_value(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
