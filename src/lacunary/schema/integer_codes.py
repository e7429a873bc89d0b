"""Detects integer columns whose values are codes, such as postcodes, from their relation to the other columns.

A column holds codes if no other column varies smoothly with it, and one of these holds:

- Rows with the same value are alike, and rows with adjacent values are as different as any others.
- Another column usually has the same value, and where the two differ, they are no closer than by chance.
"""

import re
from collections.abc import Mapping
from itertools import islice
from typing import Literal

import numpy as np
import polars as pl

_MAX_ROWS, _MAX_CANDIDATES, _MAX_EVIDENCE_COLUMNS, _MAX_CHANNELS = 10_000, 100, 50, 16
_MIN_ROWS, _MIN_GROUP_SIZE, _MIN_MISMATCHES = 100, 3, 15
_MIN_LEVELS, _MIN_CONSECUTIVE_LEVELS = 5, 8
_MIN_EXPLAINED_VARIANCE = 0.1
_MAX_SMOOTH_RATIO, _MIN_ROUGH_RATIO = 0.3, 0.5
"""Bounds on the von Neumann ratio of group means: near 0 for a smooth trend, and near 1 for a random order."""
_QUANTITY_NAME = re.compile(
    r"\b(age|amount|cost|count|days?|duration|height|hours?|length|minutes|months?|n|num|price|qty|quantity|rating"
    r"|score|seconds|size|total|weight|width|years?)\b"
)


def detect_integer_codes(columns: Mapping[str, pl.Series], names: list[str]) -> list[str]:
    """Return those of `names` that hold codes. `columns` has the numbers (Float64) and categories of one table."""
    sample = {name: column.gather_every(len(column) // _MAX_ROWS + 1) for name, column in columns.items()}
    matches = (name for name in names if _is_candidate(name, sample[name]))
    candidates = list(islice(matches, _MAX_CANDIDATES + 1))
    if not candidates or len(candidates) > _MAX_CANDIDATES:  # So many integer columns are a matrix of counts.
        return []
    evidence = dict(islice(sample.items(), _MAX_EVIDENCE_COLUMNS)) | {name: sample[name] for name in candidates}
    encoded = {name: _encode_column(column) for name, column in evidence.items()}
    return [name for name in candidates if _holds_codes(name, evidence, encoded)]


def _is_candidate(name: str, column: pl.Series) -> bool:
    """Whether the values are recurring integers, with neither the name nor the histogram of a quantity."""
    values = column.drop_nulls().to_numpy()
    if len(values) < _MIN_ROWS or values.min() < 0 or (values % 1).any():
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]", " ", name).lower()
    if _QUANTITY_NAME.search(words) and not re.search(r"\b(code|class|type|id)\b", words):
        return False
    levels, counts = np.unique(values, return_counts=True)
    is_recurring = counts >= _MIN_GROUP_SIZE
    if is_recurring.sum() < _MIN_LEVELS or counts[is_recurring].sum() < 0.7 * len(values):
        return False
    steps = np.diff(levels[is_recurring])
    if np.median(steps) > steps.min() or 3 * (steps == steps.min()).sum() < 2 * len(steps):
        return True
    # On a regular grid, a histogram that is smooth and not flat shows that the order has a meaning.
    roots = np.sqrt(counts)
    is_smooth = roots.var() > 1 and np.square(np.diff(roots)).mean() < 2 * _MAX_SMOOTH_RATIO * roots.var()
    return bool(is_recurring.sum() >= _MIN_CONSECUTIVE_LEVELS and not is_smooth)


def _encode_column(column: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's level index (-1 for null), and its channels: a number's rank, or a category's indicators."""
    indices = column.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
    if column.dtype.is_float():
        return indices, column.rank().fill_null(0).to_numpy()[:, None] / len(column)
    frequent = np.argsort(-np.bincount(indices[indices >= 0], minlength=1), kind="stable")[:_MAX_CHANNELS]
    return indices, (indices[:, None] == frequent).astype(np.float32)


def _holds_codes(
    name: str, columns: Mapping[str, pl.Series], encoded: Mapping[str, tuple[np.ndarray, np.ndarray]]
) -> bool:
    levels = encoded[name][0]
    others = [other for other in columns if other != name]
    rows = _select_independent_rows(levels, [encoded[other][0] for other in others])
    has_evidence = False
    for other in others:
        other_levels, channels = encoded[other]
        known = rows[other_levels[rows] >= 0]
        if len(known) < _MIN_ROWS:
            continue
        if columns[other].dtype.is_float():
            values, other_values = columns[name].to_numpy()[known], columns[other].to_numpy()[known]
            if _is_near_copy(values, other_values):
                mismatches = known[values != other_values]
                if len(mismatches) >= _MIN_MISMATCHES:
                    if not _are_unrelated(encoded[name][1][mismatches, 0], channels[mismatches, 0]):
                        return False
                    has_evidence = True
                continue
        dependence = _classify_dependence(levels[known], channels[known])
        if dependence == "smooth":
            return False
        has_evidence |= dependence == "rough"
    return has_evidence


def _select_independent_rows(levels: np.ndarray, other_columns: list[np.ndarray]) -> np.ndarray:
    """Return the rows with a known level, but one per entity if a finer column, such as a patient id, determines it.

    Otherwise a patient's repeated visits would make rows of the same age look alike.
    """
    rows = np.flatnonzero(levels >= 0)
    for entities in sorted(other_columns, key=lambda column: -column.max()):
        known = rows[entities[rows] >= 0]
        if levels.max() < entities.max() < len(known) / 2:
            first_rows = np.unique(entities[known] * (levels.max() + 1) + levels[known], return_index=True)[1]
            if len(first_rows) <= 1.2 * (entities.max() + 1):
                return known[first_rows]
    return rows


def _is_near_copy(values: np.ndarray, other_values: np.ndarray) -> bool:
    """Whether the two columns agree in far more rows than by chance: Cohen's kappa is above 0.3."""
    agreement = (values == other_values).mean()
    if agreement < 0.3:
        return False
    chance = np.square(np.unique(values, return_counts=True)[1] / len(values)).sum()
    return bool(agreement - chance > 0.3 * (1 - chance))


def _are_unrelated(ranks: np.ndarray, other_ranks: np.ndarray) -> bool:
    """Whether paired ranks differ in both directions, and by about as much as random pairs do."""
    random_distance = np.abs(ranks[:500, None] - other_ranks[:500]).mean()
    is_two_sided = 0.15 < (ranks > other_ranks).mean() < 0.85
    return bool(is_two_sided and np.abs(ranks - other_ranks).mean() > 0.8 * random_distance)


def _classify_dependence(levels: np.ndarray, channels: np.ndarray) -> Literal["smooth", "rough"] | None:
    """Return how the means of `channels` vary over the ordered `levels`, or None if that is not significant."""
    is_recurring = np.bincount(levels)[levels] >= _MIN_GROUP_SIZE
    _, groups, sizes = np.unique(levels[is_recurring], return_inverse=True, return_counts=True)
    group_count, row_count = len(sizes), len(groups)
    if group_count < _MIN_LEVELS:
        return None
    centred = channels[is_recurring] - channels[is_recurring].mean(axis=0, dtype=np.float64)
    means = np.column_stack([np.bincount(groups, channel) for channel in centred.T]) / sizes[:, None]
    total, between = np.square(centred).sum(), sizes @ np.square(means).sum(axis=1)
    noise = max((total - between) / (row_count - group_count), 1e-12)
    positions = np.arange(group_count) - np.average(np.arange(group_count), weights=sizes)
    trend = np.square((sizes * positions) @ means).sum() / (sizes @ np.square(positions))
    excess = between - (group_count - 1) * noise
    if excess < 6 * np.sqrt(2 * (group_count - 1)) * noise:
        return "smooth" if trend > 25 * noise else None
    group_variance = excess / (row_count - sizes @ sizes / row_count)
    weights = 1 / (1 / sizes[1:] + 1 / sizes[:-1])
    steps = weights * np.square(np.diff(means, axis=0)).sum(axis=1)
    ratio = (steps - noise).sum() / weights.sum() / (2 * group_variance)
    if ratio < _MAX_SMOOTH_RATIO or trend > 0.6 * between:
        return "smooth"
    # The median ignores a single step, such as that between a count of zero and all other counts.
    is_rough = ratio > _MIN_ROUGH_RATIO and np.median(steps) > 1.5 * noise
    return "rough" if is_rough and group_variance > _MIN_EXPLAINED_VARIANCE * total / row_count else None
