import numpy as np
import polars as pl
import pytest

from lacunary import InputError
from lacunary.fusion.alignment.adapter import compute_overlaps, fit_adapter, pool_rows
from lacunary.fusion.alignment.masks import apply_random_gaps
from lacunary.fusion.data.read import read_data


def _build_dataset(**tables):
    ids = pl.concat([table["id"] for table in tables.values()]).unique().sort()
    return read_data({"samples": ids.to_frame()} | tables)


def _build_ramp(name, times):
    return pl.DataFrame({"id": name, "time": times, "x": times, "y": -times})


def _fit_test_adapter(data, slots=10):
    return fit_adapter(data, np.ones(len(data), bool), slots)


@pytest.mark.parametrize("seed", range(5))
def test_pooling_matches_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    sample = np.sort(rng.integers(3, size=12))
    start, end = np.sort(rng.integers(0, 41, (2, 12)), axis=0) / 41
    end = end + 1 / 41
    values = rng.normal(size=(12, 2)).astype(np.float32)
    values[rng.random(values.shape) < 0.3] = np.nan
    pooled, seen = pool_rows(compute_overlaps(sample, start, end, 3, 10), values)
    for cell in range(30):
        fraction = (np.minimum(end * 10, cell % 10 + 1) - np.maximum(start * 10, cell % 10)).clip(0)
        weights = (fraction * (sample == cell // 10))[:, None] * ~np.isnan(values)
        assert seen[cell] == (weights.sum() > 1e-9)
        expected = (weights * np.nan_to_num(values)).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-9)
        np.testing.assert_allclose(pooled[cell], expected, atol=1e-5)


@pytest.mark.parametrize("is_dropped", [slice(0, 5), slice(3, 7), slice(5, 10)])
def test_missing_rows_leave_gap_without_moving_others(is_dropped):
    times = np.arange(10) / 4
    adapter = _fit_test_adapter(whole := _build_dataset(a=_build_ramp("s", times)))
    cut = adapter(_build_dataset(a=_build_ramp("s", np.delete(times, is_dropped))))
    keep_mask = np.ones(10, bool)
    keep_mask[is_dropped] = False
    assert cut.masks[0, 0].tolist() == keep_mask.tolist()
    assert np.array_equal(cut.values[0][0, keep_mask], adapter(whole).values[0][0, keep_mask])


def test_modalities_use_common_clock_for_any_origin():
    times = 1.7e9 + np.arange(10.0)
    data = _build_dataset(a=_build_ramp("s", times), b=_build_ramp("s", times[6:]))
    assert _fit_test_adapter(data)(data).masks[0].sum(axis=1).tolist() == [10, 4]


def test_without_timestamps_rows_are_spread_by_progress():
    data = _build_dataset(a=pl.DataFrame({"id": "s", "x": [1.0, None, 3.0, 4.0, 5.0]}))
    adapter = _fit_test_adapter(data)
    assert adapter.alignment == {"a": "progress"}
    assert adapter(data).masks[0, 0].tolist() == [True] * 2 + [False] * 2 + [True] * 6


def test_time_and_progress_are_never_mixed_silently(capsys):
    ramp = _build_ramp("s", np.arange(10.0))
    timed = _build_dataset(a=ramp)
    untimed = _build_dataset(a=ramp.drop("time"))
    with pytest.raises(InputError, match="no timestamps"):
        _fit_test_adapter(timed).preprocess(untimed)
    _fit_test_adapter(untimed).preprocess(timed)
    assert "timestamps are ignored" in capsys.readouterr().err


def test_columns_are_matched_by_name():
    ramp = _build_ramp("s", np.arange(10.0))
    adapter = _fit_test_adapter(data := _build_dataset(a=ramp))
    shuffled = adapter.preprocess(_build_dataset(a=ramp.select("y", "time", "id", X="x")))
    assert np.array_equal(adapter(shuffled).values[0], adapter(data).values[0])
    with pytest.raises(InputError, match="differ in y"):
        adapter.preprocess(_build_dataset(a=ramp.rename({"y": "z"})))


def test_scaler_uses_training_rows_and_is_robust_to_outliers():
    values = np.random.default_rng(0).normal(5, 2, 2_000)
    values[:10] = 1e12
    data = _build_dataset(
        a=pl.concat([pl.DataFrame({"id": "s", "x": values}), pl.DataFrame({"id": "t", "x": values + 99})])
    )
    scaler = fit_adapter(data, np.array([True, False]), 10).inputs["a"].scaler
    np.testing.assert_allclose([scaler.centre[0], scaler.spread[0]], [5, 2], rtol=0.08)


@pytest.mark.parametrize("masking", ["spans", "points"])
def test_training_masks_keep_nonempty_subset(masking):
    rng = np.random.default_rng(0)
    masks = rng.random((500, 3, 50)) < 0.9
    keep_mask = apply_random_gaps(masks, rng, masking)
    assert not (keep_mask & ~masks).any() and keep_mask.any(axis=(1, 2)).all()
    assert 0.05 < (~keep_mask.any(axis=2)).mean() < 0.3
    assert 0.2 < (keep_mask == masks).all(axis=(1, 2)).mean() < 0.6
