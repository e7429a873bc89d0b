"""LightGBM settings and data sets for link models."""

from typing import Any

import numpy as np

from lacunary.estimators import boosting
from lacunary.estimators.lightgbm_runtime import lightgbm
from lacunary.links.inference.scorer import fill_missing
from lacunary.runtime.openmp import IS_WAIT_POLICY_PASSIVE
from lacunary.runtime.threads import get_core_count


def count_tree_threads() -> int:
    """Return the threads for LightGBM: one if waiting OpenMP threads would spin."""
    return get_core_count() if IS_WAIT_POLICY_PASSIVE else 1


def build_tree_settings(seed: int, **overrides: Any) -> dict[str, Any]:
    """Return the shared parameters. Two models train concurrently, each on half of the cores."""
    return {
        "max_depth": 6,
        "max_bin": 63,
        "feature_fraction": 0.3,
        "lambda_l2": 10,
        "use_missing": False,
        "feature_pre_filter": False,
        "bin_construct_sample_cnt": 4_000,
        "enable_bundle": False,
        "num_threads": max(1, count_tree_threads() // 2),
        "seed": seed,
    } | overrides


def build_dataset(
    columns: np.ndarray, labels: np.ndarray, settings: dict[str, Any], **options: Any
) -> lightgbm.Dataset:
    """Bin the columns. To avoid a copy, this overwrites their missing values with `fill_missing`."""
    return boosting.build_dataset(fill_missing(columns, out=columns).T, labels, settings, **options)


def take_subset(data: lightgbm.Dataset, mask: np.ndarray) -> lightgbm.Dataset:
    return data.subset(np.flatnonzero(mask).tolist()).construct()
