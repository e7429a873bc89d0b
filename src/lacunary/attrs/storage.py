"""Serializes a model as a directory of JSON and plain arrays.

Loading instantiates only classes registered with `stored`.
"""

import io
import json
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.errors import InputError
from lacunary.graph.content import ContentEncoder
from lacunary.graph.metapaths import Step
from lacunary.io.output import check_output_directory
from lacunary.storage.model_directory import build_damage_error, read_model, write_model

FORMAT = 2
_OPTIONAL_KEYS = {"Schema": ("missing_values", "empty_columns")}
"""The keys that format 2 added, by tag. An absent key means an empty dict, so format 1 needs no conversion."""
_PARTS_FILE, _ARRAYS_FILE = "parts.json", "arrays.npz"
_DTYPES = {"String": pl.String, "Float64": pl.Float64}
_CLASSES: dict[str, type] = {}
_LAYOUTS: dict[type, tuple[str, dict[str, str]]] = {}
"""For each stored class, its tag and the field name for each stored key."""


def stored[Stored: type](tag: str, *keys: str) -> Callable[[Stored], Stored]:
    """Register a dataclass for serialization under `tag`, with one of `keys` for each field, in field order.

    The strings are the file format, and must never change. The class and its fields may be renamed; if the fields
    are reordered, reorder `keys` with them.
    """

    def register_class(cls: Stored) -> Stored:
        field_names = [field.name for field in fields(cls)]
        if len(keys) != len(field_names) or len(set(keys)) != len(keys):
            raise TypeError(f"Tag {tag!r} needs one distinct key for each of the fields {field_names}; got {keys}.")
        if tag in _CLASSES:
            raise TypeError(f"Tag {tag!r} is already registered for {_CLASSES[tag]}.")
        _CLASSES[tag] = cls
        _LAYOUTS[cls] = tag, dict(zip(keys, field_names, strict=True))
        return cls

    return register_class


stored("Step", "relation", "direction", "start", "end")(Step)


def get_stored_tags() -> set[str]:
    """Return the tags of the stored classes whose modules have been imported."""
    return set(_CLASSES)


def check_save_path(path: str | Path | None, output: str | Path | None, kind: str) -> None:
    """Raise InputError if a model cannot be saved to `path`, or if `path` and `output` overlap."""
    if path is None:
        return
    check_output_directory(path, kind)
    if output is not None:
        directory, output_path = Path(path).resolve(), Path(output).resolve()
        if directory.is_relative_to(output_path) or output_path.is_relative_to(directory):
            raise InputError(
                f"The model {path} and the output {output} would overwrite each other. Use separate paths."
            )


def save(model: Any, path: str | Path, kind: str) -> None:
    """Write `model` to the directory `path` atomically."""
    arrays: dict[str, Any] = {}
    parts = _serialize(model, arrays)
    with write_model(path, kind, FORMAT, {"method": model.method}) as directory:
        (directory / _PARTS_FILE).write_text(json.dumps(parts), encoding="utf-8")
        np.savez(directory / _ARRAYS_FILE, **arrays)


def load(path: str | Path, kind: str, import_classes: Callable[[str], None]) -> Any:
    """Read a model. `import_classes` receives its method name first, to import the stored classes that it needs."""
    directory = read_model(path, kind, FORMAT)
    import_classes(directory.details.get("method", ""))
    try:
        with np.load(io.BytesIO(directory.files[_ARRAYS_FILE]), allow_pickle=False) as arrays:
            return _deserialize(json.loads(directory.files[_PARTS_FILE]), arrays)
    except KeyError, TypeError, ValueError:
        raise build_damage_error(path, _PARTS_FILE) from None


def _serialize(value: Any, arrays: dict[str, Any]) -> Any:
    """Return `value` as JSON data, in which each list starts with a type tag.

    Arrays are added to `arrays` and referenced by key.
    """

    def serialize_tagged(tag: str, *parts: Any) -> list[Any]:
        return [tag, *(_serialize(part, arrays) for part in parts)]

    match value:
        case np.generic():
            return value.item()
        case None | int() | float() | str():
            return value
        case np.ndarray():
            key = str(len(arrays))
            arrays[key] = value
            return ["array", key]
        case list():
            return serialize_tagged("list", *value)
        case tuple():
            return serialize_tagged("tuple", *value)
        case dict():
            return serialize_tagged("dict", *value.items())
        case sparse.csr_array():
            return serialize_tagged("sparse", (value.data, value.indices, value.indptr), value.shape)
        case pl.Series():
            return ["series", value.name, str(value.dtype), value.to_list()]
        case ContentEncoder():
            return serialize_tagged("content", value.to_arrays())
    tag, field_names = _LAYOUTS[type(value)]
    record = {key: getattr(value, name) for key, name in field_names.items()}
    optional_keys = _OPTIONAL_KEYS.get(tag, ())
    return serialize_tagged(tag, {key: part for key, part in record.items() if key not in optional_keys or part})


def _deserialize(value: Any, arrays: Any) -> Any:
    """Return the object that `_serialize` converted to `value`."""
    if not isinstance(value, list):
        return value
    tag, *parts = value
    if tag == "series":
        return pl.Series(parts[0], parts[2], _DTYPES[parts[1]])
    parts = [_deserialize(part, arrays) for part in parts]
    match tag:
        case "array":
            return arrays[parts[0]]
        case "list":
            return parts
        case "tuple":
            return tuple(parts)
        case "dict":
            return dict(parts)
        case "sparse":
            matrix = sparse.csr_array(*parts)
            matrix.check_format()
            return matrix
        case "content":
            return ContentEncoder.from_arrays(parts[0])
    cls = _CLASSES[tag]
    _, field_names = _LAYOUTS[cls]
    record: dict[str, Any] = {key: {} for key in _OPTIONAL_KEYS.get(tag, ())} | dict(parts[0])
    return cls(**{field_names[key]: field_value for key, field_value in record.items()})
