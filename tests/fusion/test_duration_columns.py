from datetime import timedelta

import polars as pl
import pytest

from lacunary.fusion.data.read import read_data

DURATIONS = pl.Series([timedelta(seconds=1 + index) for index in range(30)])
FEATURES = [index * 7 % 11 / 2 for index in range(30)]


@pytest.mark.parametrize("is_wide", [True, False])
@pytest.mark.parametrize("role", ["id", "label", "group", "score"])
def test_duration_column_is_read_as_seconds(role, is_wide):
    def read_samples(column):
        table = pl.DataFrame({"id": range(30), "label": ["a", "b"] * 15, "x": FEATURES} | {role: column})
        return read_data(table if is_wide else {"samples": table.drop("x"), "facts": table.select("id", "x")}).samples

    assert read_samples(DURATIONS).equals(read_samples(DURATIONS.dt.total_seconds().cast(pl.Float64)))
