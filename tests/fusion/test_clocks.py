from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from lacunary import InputError, fusion
from lacunary.console import quiet
from lacunary.fusion.alignment.adapter import fit_adapter
from lacunary.fusion.alignment.drift import warn_about_drift
from lacunary.fusion.alignment.offsets import synchronize_clocks
from lacunary.fusion.data.read import read_data

SAMPLE, STEP = np.divmod(np.arange(60 * 20), 20)
TIME = pl.col("time")


def _build_dataset(*changes):
    """Two sensors over two seconds. The changed one loses its first rows in one sample, and is alone in another."""
    x, y = np.random.default_rng(0).normal(size=(2, len(STEP)))
    rows = pl.DataFrame({"id": SAMPLE, "time": STEP / 10, "x": x, "y": y})
    changed = rows.filter((pl.col("id") != 3) | (TIME > 0.5)).with_columns(*changes)
    with quiet():
        return read_data(
            {"samples": rows.select("id").unique().sort("id"), "a": changed, "b": rows.filter(SAMPLE != 5)}
        )


def _fit_test_adapter(data):
    return fit_adapter(synchronize_clocks(data), np.ones(len(data), bool), 10)


def _assert_same(result, expected):
    assert np.array_equal(result.masks, expected.masks)
    for values, expected_values in zip(result.values, expected.values, strict=True):
        np.testing.assert_allclose(values, expected_values, atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    "time",
    [
        TIME + 100,
        TIME - 100,
        (TIME * 1_000 + 1.7e12).round().cast(pl.Int64).cast(pl.Datetime("ms")),
        TIME + 1_000 * (pl.col("id") > 30),
        TIME + 1_000 * pl.col("id") * (pl.col("id") != 3),
    ],
)
def test_sensor_with_other_time_origin_is_synchronized(time, capsys):
    clean = _build_dataset()
    offset = _build_dataset(time)
    expected = _fit_test_adapter(clean)(clean)
    assert not capsys.readouterr().err
    for adapter in (_fit_test_adapter(clean), _fit_test_adapter(offset)):
        _assert_same(adapter(adapter.preprocess(offset)), expected)
    assert "is shifted to start with them" in capsys.readouterr().err


def test_ambiguous_offset_is_rejected():
    with pytest.raises(InputError, match="probably has a different time origin"):
        _fit_test_adapter(_build_dataset()).preprocess(_build_dataset(TIME + 3))


def test_consecutive_modalities_are_not_shifted():
    adapter = _fit_test_adapter(data := _build_dataset(TIME + 3))
    answer, question = adapter(adapter.preprocess(data)).masks[0]
    assert not answer[:6].any() and not question[4:].any()
    with pytest.raises(InputError, match="probably has a different time origin"):
        adapter.preprocess(_build_dataset(TIME + 1_000))


def test_model_without_stored_duration_does_not_shift():
    offset = _build_dataset(TIME + 100)
    trained, clean = (fit_adapter(data, np.ones(60, bool), 10) for data in (offset, _build_dataset()))
    trained, clean = (replace(a, clock=replace(a.clock, median_duration=0, consecutive=())) for a in (trained, clean))
    _assert_same(trained(trained.preprocess(offset)), trained(offset))
    with pytest.raises(InputError, match="probably has a different time origin"):
        clean.preprocess(offset)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.col("x") * 9.81, "a is far outside the training range in x."),
        (pl.col("x", "y") * 9.81, "a is far outside the training range in x, y."),
        (pl.col("y") / 9.81, "a varies far less than in training in y."),
    ],
)
def test_each_feature_in_other_units_is_named(change, message, capsys):
    warn_about_drift(_fit_test_adapter(_build_dataset()), _build_dataset(change))
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("name", ["TimeStamp", "datetime", "Time (s)", "time_ms"])
def test_clock_is_detected_by_name(name):
    table = pl.DataFrame({"id": "s", name: [2.0, 1.0], "x": [5.0, 7.0]})
    rows = read_data({"samples": pl.DataFrame({"id": ["s"]}), "a": table}).modalities["a"]
    assert rows.columns == ("x",) and rows.values[:, 0].tolist() == [7, 5]
    assert rows.start.tolist() == ([0.001, 0.002] if name == "time_ms" else [1, 2])


_ROW = pl.int_range(pl.len())


@pytest.mark.parametrize(
    ("column", "is_clock"),
    [
        (1.7e12 + 20 * _ROW, True),
        (pl.from_epoch(1_700_000_000 + _ROW).cast(pl.String), True),
        (pl.from_epoch(1_700_000_000 + _ROW), True),
        (500 + _ROW / 50, True),
        (_ROW * (1 + pl.col("id")), False),
        (1.2e9 + 4e8 * pl.col("x").sin(), False),
    ],
)
def test_clock_is_detected_by_values(column, is_clock):
    table = pl.DataFrame({"id": np.arange(6).repeat(10), "x": np.random.default_rng(0).normal(size=60)})
    rows = read_data({"samples": pl.DataFrame({"id": range(6)}), "a": table.with_columns(k=column)}).modalities["a"]
    assert (rows.start is not None, "k" in rows.columns) == (is_clock, not is_clock)


@pytest.mark.parametrize("steps", [1, 10])
def test_recording_time_does_not_leak_label(steps):
    samples = pl.DataFrame({"id": range(100), "label": ["a"] * 50 + ["b"] * 50})
    noise = np.random.default_rng(0).normal(size=100 * steps)
    sensor = pl.DataFrame({"id": np.arange(100).repeat(steps), "x": noise}).with_columns(timestamp=1.7e9 + _ROW)
    model = fusion.fit({"samples": samples, "sensor": sensor}, model="linear", slots=10)
    assert model.validation["model"]["accuracy"] < 0.75


def test_feature_count_message_uses_singular():
    tables = {"samples": pl.DataFrame({"id": [0]}), "a": pl.DataFrame({"id": [0], "time": 0, "other": 1})}
    with pytest.raises(InputError, match="a has 1 feature and"):
        _fit_test_adapter(_build_dataset()).preprocess(read_data(tables))
