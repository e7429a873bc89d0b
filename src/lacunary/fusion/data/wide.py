"""Reads one wide table: a row per sample, with targets and features."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import polars as pl

from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.fusion.data.columns import (
    format_names,
    infer_layout,
    is_identifier,
    print_layouts,
    read_features,
    restrict_layout,
)
from lacunary.fusion.data.dataset import MAX_MODALITIES, Dataset, Layout, count_absent_samples, mask_infinities
from lacunary.fusion.data.directory import read_samples
from lacunary.fusion.data.options import DataOptions
from lacunary.io import limits
from lacunary.io.option_syntax import format_options
from lacunary.io.tables import Table, TableSource, read_table
from lacunary.schema.missing_values import mask_codes
from lacunary.schema.stated import resolve_stated_codes, resolve_stated_types

DEFAULT_MODALITY = "table"


def read_wide(
    source: TableSource, labelled: Collection[str], fitted_layouts: Mapping[str, Layout] | None, options: DataOptions
) -> Dataset:
    """Read a wide table. With `fitted_layouts`, features are matched by name and other columns are ignored."""
    table = read_table(source, min_column_count=1, header=True, table_format=options.format).drop_index_columns()
    table.print_layout()
    table = replace(table, frame=table.frame.with_columns(pl.col(pl.Duration).dt.total_microseconds() / 1e6))
    layouts = None if fitted_layouts is None else _restrict_layouts(table, fitted_layouts)
    features = {name for layout in (layouts or {}).values() for name in layout.features}
    roles = {
        role: name
        for role, name in _find_role_columns(table, options, fitted_layouts is None).items()
        if name not in features
    }
    if fitted_layouts is not None:
        _warn_renamed_columns(table, fitted_layouts, roles.values())
    if "id" not in roles:
        table = _restore_empty_rows(table, source)
    samples = read_samples(_select_sample_columns(table, roles), labelled, strict=fitted_layouts is None)
    rows = np.arange(table.frame.height)
    if layouts is None:
        groups = _group_columns(table, [name for name in table.frame.columns if name not in roles.values()], options)
        limits.check_size(table.origin, "the number of modalities", len(groups), MAX_MODALITIES)
        layouts = {name: infer_layout(table, columns, rows, timed=False) for name, columns in groups.items()}
        print_layouts(table.origin, layouts.values(), roles)
    layouts = {name: layout for name, layout in layouts.items() if layout.features}
    modalities = {name: read_features(table, layout, rows, rows) for name, layout in layouts.items()}
    audit = {
        name: mask_infinities(modality.values) | count_absent_samples(modality, len(rows))
        for name, modality in modalities.items()
    }
    targets: dict[str, str] = {role: roles[role] for role in ("label", "score") if role in roles}
    return Dataset(samples, modalities, table.origin, audit, layouts=layouts, targets=targets)


def _find_role_columns(table: Table, options: DataOptions, training: bool) -> dict[str, str]:
    """Return the column for each role. If a target is specified, a column merely named `score` is a feature."""
    roles = {role: table.find_column(role) for role in ("id", "group", "split", "text")}
    roles["id"] = roles["id"] or next((column.name for column in table.frame if _is_id_column(column)), None)
    stated_types = resolve_stated_types(table)
    # A stated type overrides the role that a column's name implies. A group may be stated as an id or a category.
    for role, allowed_types in (("id", ["id"]), ("text", ["text"]), ("group", ["id", "category"])):
        if stated_types.get(roles[role] or "", allowed_types[0]) not in allowed_types:
            roles[role] = None
    stated_ids = (name for name, value in stated_types.items() if value == "id" and table.frame[name].is_unique().all())
    roles["id"] = next(stated_ids, roles["id"])
    named = {role: name for role, name in (("label", options.label), ("score", options.score)) if name}
    if named:
        targets = {
            role: table.get_column(name).name if training else table.find_column(name) for role, name in named.items()
        }
        roles = {role: name for role, name in roles.items() if name not in targets.values()} | targets
    else:
        roles |= {role: table.find_column(role) for role in ("label", "score")}
    if training and not (roles.get("label") or roles.get("score")):
        raise InputError(
            f"{table.origin} has no column `label` or `score`. "
            f"Specify a class target with {format_options(label='COLUMN')}, "
            f"or a numeric target with {format_options(score='COLUMN')}. "
            f"Its columns are: {format_names(table.frame.columns, 20)}."
        )
    return {role: name for role, name in roles.items() if name}


def _warn_renamed_columns(table: Table, fitted_layouts: Mapping[str, Layout], role_columns: Collection[str]) -> None:
    """Print a note if a feature is absent and an unknown column is present. Each alone is valid input."""
    expected = {modality: list(layout.features) for modality, layout in fitted_layouts.items()}
    # The features of the `text` modality are usually the embedding of one column.
    if "text" in expected and not any(map(table.find_column, expected["text"])):
        expected["text"] = ["text"]
    absent = [name for names in expected.values() for name in names if not table.find_column(name)]
    known = {
        table.find_column(name) for layout in fitted_layouts.values() for name in (*layout.features, *layout.ignored)
    }
    unknown = [name for name in table.frame.columns if name not in known and name not in role_columns]
    if absent and unknown:
        print_note(
            f"{table.origin} lacks features of the model ({format_names(absent)}) and has columns that the model "
            f"does not use ({format_names(unknown)}). The absent features are treated as missing, which reduces "
            "accuracy. If a column was renamed, restore the name that it had in training."
        )


def _restore_empty_rows(table: Table, source: Any) -> Table:
    """Reinsert a frame's all-null rows, since samples without ids are identified by position."""
    if not hasattr(source, "shape") or source.shape[0] == table.frame.height:
        return table
    filled = pl.DataFrame(source).select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    if filled.sum() != table.frame.height:
        return table
    return replace(table, frame=table.frame.select(pl.all().gather((filled.cum_sum() - 1).set(~filled, None))))


def _is_id_column(column: pl.Series) -> bool:
    return not column.dtype.is_nested() and is_identifier(column)


def _select_sample_columns(table: Table, roles: Mapping[str, str]) -> Table:
    """Return the role columns. Without an id column, rows are numbered from 0."""
    columns = {"id": pl.int_range(table.frame.height, eager=True)}
    columns |= {role: table.frame[name] for role, name in roles.items()}
    codes = resolve_stated_codes(table)
    for role in columns.keys() & {"label", "score"}:
        entries = [*codes.get(None, ()), *codes.get(roles[role], ())]
        columns[role] = mask_codes(columns[role], [code for code in entries if code != "none"])
    return replace(table, frame=pl.DataFrame(columns))


def _group_columns(table: Table, names: Sequence[str], options: DataOptions) -> dict[str, list[str]]:
    """Assign each column to the first modality with a matching pattern, or to DEFAULT_MODALITY."""
    groups = {}
    for modality, patterns in options.modality.items():
        groups[modality] = [name for name in names if any(_match_pattern(name, pattern) for pattern in patterns)]
        if not groups[modality]:
            raise InputError(
                f"{table.origin}: no feature matches {','.join(patterns)!r}, the pattern of the modality {modality}. "
                f"The unassigned columns are: {format_names(names, 20) or 'none'}."
            )
        for pattern in patterns:
            if not any(_match_pattern(name, pattern) for name in table.frame.columns):
                raise InputError(
                    f"{table.origin}: no column matches {pattern!r}, in the modality {modality}. "
                    f"Choose from: {format_names(names, 20)}."
                )
        names = [name for name in names if name not in groups[modality]]
    if names:
        groups[DEFAULT_MODALITY] = [*groups.get(DEFAULT_MODALITY, ()), *names]
    return groups


def _match_pattern(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name.casefold(), pattern.casefold())


def _restrict_layouts(table: Table, fitted_layouts: Mapping[str, Layout]) -> dict[str, Layout]:
    """Return each layout restricted to the columns of `table`."""
    layouts = {name: restrict_layout(table, layout) for name, layout in fitted_layouts.items()}
    if not any(layout.features for layout in layouts.values()) and not (
        "text" in fitted_layouts and table.find_column("text")
    ):
        expected = [name for layout in fitted_layouts.values() for name in layout.features]
        raise InputError(
            f"{table.origin} has none of the model's features ({format_names(expected)}). "
            "Pass data with the same columns as the training data."
        )
    return layouts
