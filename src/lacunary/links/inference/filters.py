"""Filters and quotas on the targets' attributes.

Names and values are only compared, never evaluated or used as patterns.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.graph import TableFeatures
from lacunary.links.features import rows
from lacunary.links.features.view import View
from lacunary.links.inference.query import Quota

type Value = str | float | bool
type Where = Mapping[str, Value | Sequence[Value]] | Sequence[str] | str
"""By column, a value or a list of alternative values; or strings of the form `COLUMN=VALUE`."""
type QuotaRules = Mapping[str, int] | Sequence[str] | str
"""By column, how many targets of a list may share a value; or texts of the form `COLUMN=N`."""


def build_filter_mask(view: View, where: Where) -> np.ndarray:
    """Return a mask of the targets that have one of the requested values in every column."""
    mask = np.ones(view.shape[1], bool)
    for column, requested in _parse_rules(where, "genre=Drama").items():
        values, members = _get_attribute_index(view, column)
        value_rows = [values[key] for value in requested for key in _list_match_keys(value) if key in values]
        if absent := [value for value in requested if not any(key in values for key in _list_match_keys(value))]:
            is_numeric = isinstance(next(iter(values), None), float)
            if is_numeric and (words := [value for value in absent if len(_list_match_keys(value)) == 1]):
                raise InputError(f"The column {column!r} holds numbers, and cannot equal {str(words[0])[:60]!r}.")
            examples = ", ".join(str(value)[:30] for value in islice(values, 8))
            print_note(
                f"No {view.task.step.end} has the {column} {str(absent[0])[:60]!r}. Its values start: {examples}."
            )
        passed = np.zeros(view.shape[1], bool)
        passed[members.indices[rows.get_row_entries(members.indptr, np.array(value_rows, int))[1]]] = True
        mask &= passed
    return mask


def build_quotas(view: View, at_most: QuotaRules) -> tuple[Quota, ...]:
    quotas = []
    for column, limits in _parse_rules(at_most, "brand=2").items():
        if (
            not all(str(limit).strip().isdecimal() and len(str(limit)) < 10 and int(limit) > 0 for limit in limits)
            or not limits
        ):
            raise InputError(
                f"The at_most limit for {column!r} must be a whole number of at least 1, such as {column}=2."
            )
        members = _get_attribute_index(view, column)[1]
        quotas.append(Quota(view.get_or_compute(("groups", id(members)), members.T.tocsr), min(map(int, limits))))
    return tuple(quotas)


def list_attributes(view: View) -> list[str]:
    """Return the columns of the targets' table, and the relations from a target to nodes of a third type."""
    table = view.graph.features.get(view.task.step.end)
    relations = view.graph.drop_derived_relations().relations.values()
    sides = [
        side.name
        for side in relations
        if side.source == view.task.step.end and side.target not in (view.task.step.start, view.task.step.end)
    ]
    return [*(table.kinds if isinstance(table, TableFeatures) else ()), *sides]


def _parse_rules(rules: Where | QuotaRules, example: str) -> dict[str, list[Value]]:
    if isinstance(rules, Mapping):
        return {
            name: [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
            for name, value in rules.items()
        }
    values_by_column: dict[str, list[Value]] = {}
    for text in [rules] if isinstance(rules, str) else rules:
        column, sign, value = text.partition("=")
        if not sign:
            raise InputError(f"The rule {text!r} has no `=`. Write it as COLUMN=VALUE, such as {example}.")
        values_by_column.setdefault(column.strip(), []).append(value)
    return values_by_column


def _list_match_keys(value: Value) -> list[str | float]:
    text = str(value).strip().lower()
    try:
        return [text, float(value)]
    except ValueError, OverflowError:
        return [text]


def _get_attribute_index(view: View, column: str) -> tuple[dict[str | float, int], sparse.csr_array]:
    """Return a column's lowercase values, and a matrix with a row for each that marks the targets that have it."""
    names = list_attributes(view)
    by_type = {view.graph.relations[name].target: name for name in names if name in view.graph.relations}
    matches = {name.lower(): name for name in names} | {
        node_type.lower(): name for node_type, name in by_type.items() if node_type not in names
    }
    name = column if column in names else matches.get(column.lower())
    if name is None:
        remedy = f"Choose from: {', '.join(names[:20])}." if names else "Fit again with a table of their features."
        raise InputError(f"The model knows no column {column!r} of {view.task.step.end} nodes. {remedy}")
    return view.get_or_compute(("attribute", name), lambda: _build_attribute_index(view, name))


def _build_attribute_index(view: View, name: str) -> tuple[dict[str | float, int], sparse.csr_array]:
    table = view.graph.features.get(view.task.step.end)
    if isinstance(table, TableFeatures) and name in table.kinds:
        cells = table.frame[name].rename("value").to_frame().with_row_index("target")
        if table.kinds[name] == "tags":
            cells = cells.with_columns(pl.col("value").str.split("|")).explode("value")
    else:
        relation = view.graph.relations[name]
        targets, values = relation.get_endpoints()
        cells = pl.DataFrame({"target": targets, "value": view.graph.ids[relation.target].gather(values)})
    cells = cells.drop_nulls().with_columns(pl.col(pl.String).str.to_lowercase()).unique().sort("value", "target")
    codes = cells["value"].rle_id().to_numpy()
    distinct = cells["value"].unique(maintain_order=True)
    members = rows.from_entries(codes, cells["target"].to_numpy(), np.ones(len(codes)), (len(distinct), view.shape[1]))
    return {value: index for index, value in enumerate(distinct)}, members
