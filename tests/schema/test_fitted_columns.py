"""Each tool reads later input with the column types and missing-value codes of its fit."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from lacunary import attrs, fusion, links
from lacunary.errors import InputError
from lacunary.fusion.data.directory import read_tables

FORMAT_2 = Path(__file__).parents[1] / "attrs" / "format_2"


def simulate_wells(row_count=300):
    rng = np.random.default_rng(0)
    depth = rng.uniform(10, 90, row_count).round(1)
    temperature = (8 + depth / 10 + rng.normal(0, 0.2, row_count)).round(1)
    temperature[::7] = -9999
    depth_text = ["unknown", *map(str, depth[1:])]
    return pl.DataFrame(
        {"depth": depth_text, "temperature": temperature, "remark": pl.Series([None] * row_count, dtype=str)}
    )


def test_completion_model_applies_its_codes_and_detects_none(tmp_path):
    wells = simulate_wells()
    assert attrs.complete(wells, save=tmp_path / "model").table()["temperature"].is_between(8, 18).all()
    assert attrs.complete(wells, model=tmp_path / "model").table()["depth"].null_count() == 0
    row = pl.DataFrame({"depth": [50], "temperature": [-9999], "remark": ["dry"]})
    depth, temperature, remark = attrs.complete(row, model=tmp_path / "model").table().row(0)
    assert (depth, remark) == (50, "dry")
    assert temperature == pytest.approx(13, abs=1)
    assert attrs.complete(row.drop("remark"), model=tmp_path / "model").table().row(0) == (depth, temperature)
    other_code = wells.with_columns(pl.col("temperature").replace(-9999, 999))
    assert attrs.complete(other_code, model=tmp_path / "model").table()["temperature"].max() == 999
    with pytest.raises(InputError, match="'deep' is not a number"):
        attrs.complete(row.with_columns(depth=pl.lit("deep")), model=tmp_path / "model")


def test_format_2_model_gives_stored_output():
    assert json.loads((FORMAT_2 / "model" / "model.json").read_text())["format"] == 2
    completed = attrs.complete(FORMAT_2 / "data.csv", model=FORMAT_2 / "model").table()
    assert_frame_equal(completed, pl.read_csv(FORMAT_2 / "expected.csv"), check_dtypes=False, abs_tol=0.11)


def test_integer_codes_are_filled_with_known_codes():
    rng = np.random.default_rng(1)
    codes = rng.choice(np.arange(100, 900), 25, replace=False)
    origin = rng.choice(codes, 800)
    destination = np.where(rng.random(800) < 0.85, origin, rng.choice(codes, 800))
    frame = pl.DataFrame({"origin": origin, "destination": destination, "ticket": np.arange(800)})
    frame = frame.with_columns(frame["destination"].scatter(range(150), None))
    completed = attrs.complete(frame, column_types=["ticket=ignore"]).table()
    assert completed.schema == frame.schema
    assert completed["ticket"].equals(frame["ticket"])
    assert np.isin(completed["destination"], codes).all()
    assert (completed["destination"].to_numpy() == destination)[:150].mean() > 0.75


def test_imputer_keeps_an_integer_categorical():
    frame = pd.DataFrame({"zone": pd.Categorical([10, 30] * 30 + [None]), "rent": [1.0, 5.0] * 30 + [5.0]})
    imputer = attrs.Imputer().fit(frame)
    assert imputer.model_.schema.kinds["table"]["zone"] == "category"
    assert int(imputer.transform(frame)["zone"].iloc[-1]) == 30


@pytest.mark.parametrize("is_wide", [True, False])
def test_fusion_model_applies_its_codes(tmp_path, is_wide):
    def build_data(features, **targets):
        features = features.with_row_index("id")
        return (
            features.with_columns(**targets)
            if is_wide
            else {"samples": features.select("id", **targets), "well": features}
        )

    wells = simulate_wells().with_columns(zone=pl.int_range(pl.len()) % 3, cost=pl.int_range(pl.len()) % 11)
    data = build_data(wells, score=pl.col("depth").cast(float, strict=False).fill_null(50))
    options = {"column_types": ["zone=category"], "missing_values": ["cost=10"]}
    fusion.fit(data, model="linear", **options).save(tmp_path / "model")
    model = fusion.load(tmp_path / "model")
    (layout,) = model.layouts.values()
    assert list(layout.categories) == ["zone"]
    row = pl.DataFrame({"depth": ["unknown"], "temperature": [-9999], "remark": ["dry"], "zone": [1], "cost": [10]})
    emptied = row.with_columns(pl.lit(None, float).alias(name) for name in row.columns if name != "zone")
    assert_frame_equal(model.predict(build_data(row)), model.predict(build_data(emptied)))
    with pytest.raises(InputError, match="column 'price'"):
        fusion.fit(data, model="linear", column_types=["price=number"])


def test_no_codes_are_detected_in_extracted_features():
    wells = simulate_wells().select("temperature").with_row_index("id")
    sources = {"samples": wells.select("id", score=1.0), "well": wells}
    assert read_tables(sources, ["train"], None).layouts["well"].missing_values == {"temperature": ["-9999"]}
    assert read_tables(sources, ["train"], None, extractor={"version": 1}).layouts["well"].missing_values == {}


def test_link_model_applies_its_codes_in_an_update(tmp_path):
    rng = np.random.default_rng(2)
    features = '[features.well]\nfile = "wells.csv"\n'
    relation = '[relations.uses]\nfile = "uses.csv"\nsource = "farm"\ntarget = "well"\n'
    (tmp_path / "graph.toml").write_text(relation + features)
    edges = {
        "farm": [f"f{n}" for n in rng.integers(60, size=900)],
        "well": [f"w{n}" for n in rng.integers(70, size=900)],
    }
    pl.DataFrame(edges).write_csv(tmp_path / "uses.csv")
    simulate_wells(70).insert_column(0, pl.Series("well", [f"w{n}" for n in range(70)])).write_csv(
        tmp_path / "wells.csv"
    )
    links.fit(tmp_path).save(tmp_path / "model")
    (tmp_path / "batch").mkdir()
    (tmp_path / "batch" / "graph.toml").write_text(features)
    (tmp_path / "batch" / "wells.csv").write_text("well,depth,temperature,remark\nw99,40,-9999,dry\n")
    graph = links.load(tmp_path / "model").update(tmp_path / "batch", add=True).graph
    assert graph.features["well"].frame.row(graph.ids["well"].index_of("w99")) == (40, None, None)
