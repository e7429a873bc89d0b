"""The types and missing-value codes of feature columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from lacunary.errors import InputError
from lacunary.graph import Attributes, Edges, build_graph
from lacunary.io.tables import read_table
from lacunary.schema.column_types import infer_columns
from lacunary.schema.missing_values import detect_codes
from lacunary.schema.spec import TableSettings

SEEDS = range(10)


def infer_table(source, **options):
    table = read_table(source, min_column_count=1, table_format=TableSettings.parse(options).format)
    return infer_columns(table, table.frame.columns)


def infer_types(source, **options):
    return {name: column.type for name, column in infer_table(source, **options).items()}


def append_spikes(values, codes):
    return pl.Series(np.append(values, np.repeat(codes, 25)), dtype=pl.Float64)


@pytest.mark.parametrize("seed", SEEDS)
def test_isolated_spikes_are_codes(seed):
    rng = np.random.default_rng(seed)
    for values, codes in [
        (rng.normal(5, 10, 400).round(1), [-999]),
        (rng.normal(5, 10, 400).round(1), [-9999, 999.9]),
        (rng.normal(120, 18, 400).round(), [255]),
        (rng.lognormal(10, 1, 400).round(), [-999]),
        (rng.integers(1, 6, 400), [98, 99]),
        (rng.integers(1, 6, 400), [-9]),
        (rng.integers(18, 90, 400), [999]),
        (-rng.integers(1, 9_000, 400), [365_243]),
    ]:
        assert detect_codes(append_spikes(values, codes)) == codes


@pytest.mark.parametrize("seed", SEEDS)
def test_zeros_caps_and_ordinary_values_are_not_codes(seed):
    rng = np.random.default_rng(seed)
    for values in [
        np.append(rng.normal(500, 10, 400), np.zeros(80)),
        rng.normal(220, 30, 400).round().clip(0, 255),
        rng.lognormal(8, 1.2, 400).round().clip(max=9_999),
        rng.normal(0, 1, 400).round(2).clip(-1, 1),
        rng.integers(18, 100, 400),
        rng.integers(-1, 30, 400),
        rng.choice([-1, 0, 1], 400),
        rng.choice([0, 255], 400),
        rng.choice([9, 19, 29, 99], 400),
        rng.choice([12, 24, 36, 360], 400),
        rng.zipf(1.7, 400),
    ]:
        assert detect_codes(pl.Series(values).cast(pl.Float64)) == []


def test_stated_codes_apply_and_none_turns_detection_off(capsys):
    depth = [*range(40), *[-999] * 5]
    frame = pl.DataFrame(
        {"depth": depth, "level": [str(float(value)) for value in depth], "soil": ["clay"] * 44 + ["?!"]}
    )

    def count_nulls(**options):
        return [column.values.null_count() for column in infer_table(frame, **options).values()]

    assert count_nulls() == [5, 5, 0]
    assert "'depth': treated -999 as missing in 5 cells" in capsys.readouterr().err
    assert count_nulls(missing_values="none") == [0, 0, 0]
    assert count_nulls(missing_values=["none", 7, "?!"]) == [1, 1, 1]
    assert count_nulls(missing_values={"Depth": ["none", 3, 4]}) == [2, 5, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column_types": ["depth=float"]}, "expected COLUMN=TYPE"),
        ({"column_types": ["depth=id", "depth=text"]}, "two types"),
        ({"column_types": {"height": "number"}}, "no column 'height'"),
        ({"column_types": {"soil": "number"}}, "only cells such as 'clay'"),
        ({"column_types": {"soil": "time"}}, "column 'soil'"),
        ({"missing_values": ["depth="]}, "expected CODE"),
        ({"missing_values": ["height=1"]}, "no column 'height'"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        infer_table(pl.DataFrame({"depth": [1, 2], "soil": ["clay", "sand"]}), **options)


def test_numbers_in_any_spelling_and_stray_words(capsys):
    columns = infer_table(pl.DataFrame({"mass": ["5.0E+00", "+6", ".7e1", "unknown", *map(str, range(30))]}))
    assert columns["mass"].values[:4].to_list() == [5, 6, 7, None]
    assert "'unknown' in data row 4" in capsys.readouterr().err
    codes = infer_table(pl.DataFrame({"zone": ["79", "79.0", "7.9E+01", "079"]}), column_types="zone=category")
    assert codes["zone"].values.to_list() == ["79", "79", "79", "079"]


@pytest.mark.parametrize("container", ["pandas", "parquet", "feather", "polars"])
def test_categorical_dtype_is_a_category(tmp_path, container):
    source = pd.DataFrame({"zone": pd.Categorical([3, 10, None, 3]), "rooms": [3, 10, 4, 3]})
    if container == "polars":
        source = pl.DataFrame({"zone": pl.Series(["3", "10", None, "3"], dtype=pl.Categorical), "rooms": [3, 10, 4, 3]})
    elif container != "pandas":
        getattr(source, f"to_{container}")(tmp_path / f"t.{container}")
        source = tmp_path / f"t.{container}"
    assert infer_table(source)["zone"].values.to_list() == ["3", "10", None, "3"]
    assert infer_types(source) == {"zone": "category", "rooms": "number"}
    assert infer_types(source, column_types={"zone": "number", "rooms": "ignore"}) == {"zone": "number"}


def test_typed_headers_and_stated_id_in_a_node_table(tmp_path):
    (tmp_path / "books.item").write_text(
        "shelf:token\tbook:token\ttopics:token_seq\tmass:float\tshape:float_seq\n"
        "12\tb1\twar sea\t1.5\t1 2\n7\tb2\tsea\theavy\t3 4\n"
    )
    edges = Edges(file=pl.DataFrame({"reader": ["r1", "r2"], "book": ["b1", "b2"]}))
    spec = Attributes(file=tmp_path / "books.item", column_types={"book": "id"})
    features = build_graph({"reads": edges}, {"book": spec}).features["book"]
    assert list(features.kinds.values()) == ["category", "tags", "number", "number", "number"]
    assert features.frame.rows() == [("12", "war|sea", 1.5, 1, 2), ("7", "sea", None, 3, 4)]


@pytest.mark.parametrize("level_count", [12, 40, 150])
@pytest.mark.parametrize("is_consecutive", [False, True])
def test_integers_with_unordered_effects_are_categories(level_count, is_consecutive):
    detected_count = 0
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        codes = np.arange(level_count) if is_consecutive else rng.choice(80_000, level_count, replace=False) + 10_000
        indices = rng.integers(level_count, size=1_500)
        rent = rng.normal(size=level_count)[indices] + rng.normal(size=1_500)
        types = infer_types(pl.DataFrame({"a": codes[indices], "b": rent, "c": rng.poisson(4, 1_500)}))
        assert types["c"] == "number"
        detected_count += types["a"] == "category"
    assert detected_count >= 8


@pytest.mark.parametrize("seed", SEEDS)
def test_quantities_stay_numbers(seed):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(4, 2_000))
    count, hour, patient = rng.poisson(6, 2_000), rng.integers(24, size=2_000), rng.integers(60, size=2_000)
    visits = rng.geometric(0.3, 2_000) - 1
    columns = {
        "a": count,
        "b": np.where(rng.random(2_000) < 0.8, count, count + rng.choice([1, 2], 2_000)),
        "c": count + noise[0],
        "d": hour,
        "e": np.sin(hour / 24 * 2 * np.pi) + noise[1] / 3,
        "f": visits,
        "g": (visits > 0) * 3 + noise[2],
        "h": rng.integers(20, 70, 60)[patient],
        "i": rng.normal(170, 9, 60)[patient],
        "j": rng.integers(50, size=2_000),
    }
    assert set(infer_types(pl.DataFrame(columns)).values()) == {"number"}
