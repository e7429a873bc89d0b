"""Validation splits that never divide a group."""

import numpy as np
import polars as pl

from lacunary.console import format_count
from lacunary.errors import InputError
from lacunary.fusion.data.dataset import Dataset
from lacunary.splitting import assign_group_folds

FOLD_COUNT = 5


def build_validation_masks(data: Dataset, seed: int) -> list[np.ndarray]:
    """Return disjoint validation masks. The user's `valid` split is first if it divides no group."""
    groups = data.samples["group"].to_numpy()
    valid = (data.samples["split"] == "valid").to_numpy()
    if len(np.unique(groups)) < 2:
        raise InputError(
            f"{data.origin}: validation needs labelled samples from at least two groups outside the test split. "
            "Add some, or remove the `group` column if the samples are independent."
        )
    fold = np.zeros(len(data), np.int64)
    if valid.any() and not valid.all() and not describe_divided_groups(data.samples):
        fold[~valid] = 1 + assign_group_folds(groups[~valid], FOLD_COUNT, seed)
    else:
        fold = assign_group_folds(groups, FOLD_COUNT, seed)
    return [fold == index for index in np.unique(fold)]


def describe_divided_groups(samples: pl.DataFrame) -> str | None:
    """Return a warning about the groups that the user's split divides, or None."""
    splits = samples.group_by("group", maintain_order=True).agg(pl.col("split").unique(maintain_order=True))
    divided = splits.filter(pl.col("split").list.len() > 1)
    if divided.is_empty():
        return None
    group, split_names = divided.row(0)
    return (
        f"The given split divides {format_count(divided.height, 'group')}, such as {group!r} between "
        f"{' and '.join(split_names)}. Validation still splits by group; test scores on a group that was "
        "also trained on will be optimistic."
    )
