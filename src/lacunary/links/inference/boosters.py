"""Parses LightGBM's text format into arrays for the kernels, so that scoring need not import LightGBM."""

from collections.abc import Iterator, Sequence

import numpy as np

from lacunary.errors import InputError
from lacunary.kernels.shap import Leaves
from lacunary.kernels.trees import FlatForest

type TreeFields = dict[str, list[str]]
"""A tree's fields by name. A negative node is leaf ~node."""
type Conditions = dict[int, tuple[float, float, float]]
"""By feature: the low and high end of its interval, and the fraction of training rows that its splits keep."""


def parse_forest(boosters: Sequence[str]) -> FlatForest:
    splits: list[list[float]] = []
    leaves: list[float] = []
    bounds = [0]
    for tree, root in _iter_trees(boosters):
        _flatten_subtree(tree, root, splits, leaves)
        bounds.append(len(splits))
    features, thresholds, lefts, rights = np.reshape(splits, (-1, 4)).T
    # Rounded down, a float32 threshold divides float32 values exactly as the float64 one does.
    rounded = thresholds.astype(np.float32)
    rounded = np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)
    lefts, rights = lefts.astype(np.float32), rights.astype(np.float32)
    return FlatForest(np.array(bounds, np.int32), features.astype(np.int32), rounded, lefts, rights, np.array(leaves))


def parse_leaves(boosters: Sequence[str]) -> Leaves:
    """Return every leaf with the conditions on its path, for TreeSHAP."""
    leaves = [leaf for tree, root in _iter_trees(boosters) for leaf in _iter_leaves(tree, root, {})]
    table = [(feature, *condition) for _, conditions in leaves for feature, condition in conditions.items()]
    features, lows, highs, fractions = np.reshape(table, (-1, 4)).T.copy()
    bounds = np.cumsum([0, *(len(conditions) for _, conditions in leaves)])
    return Leaves(np.array([value for value, _ in leaves]), bounds, features.astype(np.int32), lows, highs, fractions)


def _iter_trees(boosters: Sequence[str]) -> Iterator[tuple[TreeFields, int]]:
    """Yield each tree with its root node."""
    for text in boosters:
        for section in text.partition("end of trees")[0].split("\nTree=")[1:]:
            lines = (line.partition("=") for line in section.splitlines())
            tree = {name: values.split() for name, _, values in lines}
            _check_split_types(tree)
            yield tree, 0 if tree["split_feature"] else ~0


def _check_split_types(tree: TreeFields) -> None:
    """Reject a tree that the kernels would misread: they only compare a value, never NaN, with a threshold.

    In LightGBM's `decision_type` (include/LightGBM/tree.h), bit 0 marks a categorical split, and bits 2 and 3 say
    which value is missing: 0 for none, 1 for zero, 2 for NaN.
    """
    decision_types = [int(value) for value in tree["decision_type"]]
    unsupported = {
        "linear models in its leaves": tree.get("is_linear") == ["1"],
        "a categorical split": any(value & 1 for value in decision_types),
        "a split that treats zero as missing": any(value >> 2 == 1 for value in decision_types),
    }
    if names := [name for name, is_present in unsupported.items() if is_present]:
        raise InputError(f"A tree of this model has {names[0]}, which lacunary cannot evaluate. Fit the model again.")


def _flatten_subtree(tree: TreeFields, node: int, splits: list[list[float]], leaves: list[float]) -> None:
    """Append the splits and leaves from `node` down."""
    if node < 0:
        leaves.append(float(tree["leaf_value"][~node]))
        return
    split = [int(tree["split_feature"][node]), float(tree["threshold"][node]), len(leaves)]
    splits.append(split)
    _flatten_subtree(tree, int(tree["left_child"][node]), splits, leaves)
    split.append(len(leaves))
    _flatten_subtree(tree, int(tree["right_child"][node]), splits, leaves)


def _iter_leaves(tree: TreeFields, node: int, conditions: Conditions) -> Iterator[tuple[float, Conditions]]:
    if node < 0:
        yield float(tree["leaf_value"][~node]), conditions
        return
    feature = int(tree["split_feature"][node])
    threshold = float(tree["threshold"][node])
    low, high, fraction = conditions.get(feature, (-np.inf, np.inf, 1.0))
    for side, ends in (("left_child", (low, min(high, threshold))), ("right_child", (max(low, threshold), high))):
        child = int(tree[side][node])
        child_fraction = fraction * _count_training_rows(tree, child) / _count_training_rows(tree, node)
        yield from _iter_leaves(tree, child, conditions | {feature: (*ends, child_fraction)})


def _count_training_rows(tree: TreeFields, node: int) -> int:
    return int(tree["leaf_count"][~node] if node < 0 else tree["internal_count"][node])
