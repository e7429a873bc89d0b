"""Dataclasses as stored records, under keys that do not depend on the names of their fields."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any


def encode_record(instance: Any, keys: Sequence[str]) -> dict[str, Any]:
    """Return the fields of a dataclass under `keys`, which has one key for each field, in order."""
    return {key: getattr(instance, field.name) for key, field in zip(keys, fields(instance), strict=True)}


def decode_record[Instance](cls: type[Instance], keys: Sequence[str], record: Mapping[str, Any]) -> Instance:
    """Invert `encode_record`. A key that `record` lacks leaves its field at the default."""
    dataclass: Any = cls
    return cls(**{field.name: record[key] for key, field in zip(keys, fields(dataclass), strict=True) if key in record})
