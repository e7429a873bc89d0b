import numpy as np
import pytest

from lacunary.splitting import assign_group_folds, assign_stratified_folds, sample_holdout

every_seed = pytest.mark.parametrize("seed", range(5))


@every_seed
def test_group_folds_keep_groups_whole_and_balance_rows(seed):
    groups = np.random.default_rng(seed).zipf(1.5, 2_000) % 97
    folds = assign_group_folds(groups, 5, seed)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert np.ptp(np.bincount(folds, minlength=5)) <= np.bincount(groups).max()
    np.testing.assert_array_equal(folds, assign_group_folds(groups, 5, seed))
    assert (folds != assign_group_folds(groups, 5, seed + 1)).any()


@every_seed
def test_stratified_folds_balance_every_class(seed):
    classes = np.random.default_rng(seed).geometric(0.4, 500)
    folds = assign_stratified_folds(classes, 4, seed)
    assert np.ptp(np.bincount(folds)) <= 1
    assert all(np.ptp(np.bincount(folds[classes == value], minlength=4)) <= 1 for value in np.unique(classes))


@pytest.mark.parametrize("count", [0, 7, 100])
def test_holdout_and_remainder_partition_the_rows(count):
    rows = np.arange(10, 40)
    holdout, remainder = sample_holdout(rows, count, 0)
    assert len(holdout) == min(count, len(rows))
    assert sorted([*holdout, *remainder]) == rows.tolist()
