"""The JSON objects that pandas' to_json writes, for the orients `columns`, `index`, `split` and `table`."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from lacunary.console import print_note

_INTEGER = re.compile(r"-?\d+")


def parse_pandas_json(document: dict[str, Any], source_name: str) -> pl.DataFrame | None:
    """Return None if `document` has none of these layouts."""
    if document.keys() == {"schema", "data"} and "fields" in document["schema"]:
        names = [field["name"] for field in document["schema"]["fields"]]
        columns = {str(name): [row.get(str(name)) for row in document["data"]] for name in names}
        return _build_frame(columns, columns.pop("index") if document["schema"].get("primaryKey") == ["index"] else [])
    if document.keys() - {"index"} == {"columns", "data"} and _is_split_layout(document):
        columns = {
            str(name): [row[index] for row in document["data"]] for index, name in enumerate(document["columns"])
        }
        return _build_frame(columns, document.get("index", []))
    if not all(isinstance(value, dict) for value in document.values()):
        return None
    inner_keys = list(dict.fromkeys(key for value in document.values() for key in value))
    by_outer_key = {name: [values.get(key) for key in inner_keys] for name, values in document.items()}
    by_inner_key = {key: [values.get(key) for values in document.values()] for key in inner_keys}
    if _is_index_orient(by_outer_key, by_inner_key, source_name):
        return _build_frame(by_inner_key, list(document))
    return _build_frame(by_outer_key, inner_keys)


def _is_split_layout(document: dict[str, Any]) -> bool:
    names, rows = document["columns"], document["data"]
    return isinstance(names, list) and all(isinstance(row, list) and len(row) == len(names) for row in rows)


def _is_index_orient(by_outer_key: dict[str, list[Any]], by_inner_key: dict[str, list[Any]], source_name: str) -> bool:
    """Decide by the value types, then by which keys are integers, then by which axis is longer."""
    if not by_inner_key:
        return False
    if (is_index := _has_uniform_types(by_inner_key)) != _has_uniform_types(by_outer_key):
        return is_index
    has_more_outer_keys = len(by_outer_key) > len(by_inner_key)
    if (is_index := _are_integers(by_outer_key)) == _are_integers(by_inner_key):
        is_index = has_more_outer_keys
    elif is_index == has_more_outer_keys:
        return is_index
    print_note(
        f"{source_name}: read as pandas' orient={'index' if is_index else 'columns'!r}. "
        "If rows and columns are transposed, write it with orient='table'."
    )
    return is_index


def _has_uniform_types(columns: dict[str, list[Any]]) -> bool:
    value_types = (set(map(type, values)) - {type(None)} for values in columns.values())
    return all(len(types) <= 1 or types == {int, float} for types in value_types)


def _are_integers(keys: Iterable[str]) -> bool:
    return all(map(_INTEGER.fullmatch, keys))


def _build_frame(columns: dict[str, list[Any]], row_labels: Sequence[Any]) -> pl.DataFrame:
    """Row labels other than 0, 1, 2, ... become the first column, under the name that reset_index gives them."""
    if any(str(label) != str(index) for index, label in enumerate(row_labels)):
        columns = {"level_0" if "index" in columns else "index": list(row_labels)} | columns
    return pl.DataFrame(columns, strict=False)
