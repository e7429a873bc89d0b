import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from lacunary import InputError, fusion
from lacunary.fusion import simulate
from lacunary.fusion.alignment.adapter import forward_fill


@pytest.fixture(scope="module")
def stones():
    """A price from a grade and a size, which `width` nearly repeats."""
    rng = np.random.default_rng(0)
    size = rng.normal(size=3_000)
    grade = rng.integers(3, size=3_000)
    columns = {"size": size, "width": size + rng.normal(0, 0.1, 3_000), "grade": np.array(["b", "c", "a"])[grade]}
    return pl.DataFrame(columns | {"price": 2 * size + grade + rng.normal(0, 0.2, 3_000)})


@pytest.fixture(scope="module")
def priced(stones):
    return fusion.fit(stones[:1_500], score="price", modality={"grades": "grade"}, model="boosted", replicas=3)


def _compute_error(model, frame):
    return (model.predict(frame)["score"] - frame["price"]).abs().mean()


def test_category_is_one_feature_in_any_order_of_its_values(stones, priced, tmp_path):
    priced.save(tmp_path / "model")
    new = stones[1_500:].filter(grade="c")
    assert _compute_error(fusion.load(tmp_path / "model"), new.with_columns(grade=pl.lit("C"))) < 0.3
    assert priced.explain(new[:1]).features["feature"].to_list() == ["grade", "size", "width"]


def test_unseen_category_is_treated_as_missing(stones, priced, capsys):
    unseen, empty = (priced.predict(stones[:9].with_columns(grade=pl.lit(grade, pl.String))) for grade in ("z", None))
    assert unseen.equals(empty) and "grade: z had too few training examples" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["linear", "boosted", "anchored"])
def test_feature_missing_only_at_prediction_is_imputed(stones, name, capsys):
    model = fusion.fit(stones[:600], score="price", model=name, replicas=1)
    # Over 30 seeds, `boosted` has errors of 0.29 to 0.50. Ignoring `width` would give 1.6.
    assert _compute_error(model, stones[600:].drop("size")) < 0.55
    assert "no value at all for size" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["size", "grade"])
def test_renamed_feature_is_reported_with_both_names(stones, priced, name, capsys):
    priced.predict(stones[:9].with_columns(comment=pl.lit("new")))
    priced.predict(stones[:9].drop(name))
    assert "renamed" not in capsys.readouterr().err
    priced.predict(stones[:9].rename({name: "other"}))
    expected = f"lacks features of the model ({name}) and has columns that the model does not use (other)"
    assert expected in capsys.readouterr().err


def test_intervals_cover_and_widen_with_missing_modalities(stones, priced):
    new = stones[1_500:]
    widths = []
    for dropped in ([], ["grade"], ["size", "width"]):
        result = priced.predict(new.drop(dropped))
        assert 0.87 <= new["price"].is_between(result["score_low"], result["score_high"]).mean() <= 0.93
        widths.append((result["score_high"] - result["score_low"]).mean())
    assert widths[0] < widths[1] < widths[2]


def test_all_zero_flag_rows_are_not_padding():
    flags = np.random.default_rng(0).random((300, 12)) < 0.08
    frame = pl.DataFrame(flags.astype(int)).with_columns(label=flags.any(axis=1))
    result = fusion.fit(frame, model="linear").predict(frame)
    assert not result["prior_only"].any() and (result["label"] == frame["label"].cast(pl.String)).mean() > 0.98


def test_ids_and_dates_of_a_sorted_table_are_no_features():
    frame = simulate.wide_table(60, 2, relevant=1).drop("id", "score").sort("label").with_row_index("n")
    frame = frame.with_columns(PatientId=7 * pl.col("n"), seen=pl.col("n").cast(pl.Date), note=pl.format("no. {}", "n"))
    model = fusion.fit(frame, model="linear")
    assert model.adapter.inputs["table"].columns == ("x0", "x1")
    assert model.predict(frame)["id"][:2].to_list() == ["0", "7"]


def test_auto_fits_a_skewed_score_by_its_logarithm(stones):
    frame = stones[:500].with_columns(price=(pl.col("price") / 2).exp())
    model = fusion.fit(frame[:300], score="price", replicas=1, epochs=2)
    assert "logarithm" in model.describe()
    assert (model.predict(frame[300:])["score"] / frame["price"][300:]).log().abs().mean() < 0.1


def test_measurement_time_is_predictive():
    rng = np.random.default_rng(0)
    late = np.arange(200) % 2 == 0
    step = np.tile(np.arange(10), 200)
    labs = pl.DataFrame({"id": np.arange(200).repeat(10), "time": step, "a": rng.normal(size=2_000)})
    measured = pl.Series(step == (rng.integers(4, size=200) + 6 * late).repeat(10))
    tables = {
        "samples": pl.DataFrame({"id": range(200), "label": late}),
        "labs": labs.with_columns(b=pl.when(measured).then(1.0)),
    }
    # Seeds 0 to 4 give 0.925 to 0.988.
    assert fusion.fit(tables, model="linear", slots=10).validation["model"]["accuracy"] > 0.9


def test_missing_signal_value_is_forward_filled():
    values = np.array([[np.nan, 1, np.nan, 3, np.nan], [np.nan] * 5]).T[None]
    assert forward_fill(values)[0].T.tolist() == [[1, 1, 1, 3, 3], [0] * 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, 'Specify a class target with label="COLUMN"'),
        ({"score": "price", "modality": ["labs=lab_*"]}, "no feature matches 'lab_"),
        ({"score": "price", "modality": ["all=*,typo"]}, "no column matches 'typo'"),
        ({"score": "price", "modality": ["labs"]}, "NAME=PATTERN"),
        ({"label": "price"}, 'state score="price"'),
    ],
)
def test_unfittable_table_raises_input_error(stones, options, message):
    with pytest.raises(InputError, match=message):
        fusion.fit(stones, **options)


def test_estimators_take_frames_and_work_with_scikit_learn(stones):
    points = stones[:300].drop("price").to_pandas()
    regressor = fusion.FusionRegressor(settings={"replicas": 1}, model="boosted")
    assert cross_val_score(regressor, points, stones["price"][:300], cv=2).min() > 0.85
    fitted = clone(regressor).fit(points, stones["price"][:300])
    low, high = pickle.loads(pickle.dumps(fitted)).predict_interval(points).T
    assert ((low <= fitted.predict(points)) & (fitted.predict(points) <= high)).all()


def test_classifier_accepts_arrays_and_preserves_class_values():
    rng = np.random.default_rng(0)
    classes = rng.choice([2, 10, 33], 450)
    arrays = {
        "row": classes[:, None] + rng.normal(size=(450, 2)),
        "steps": classes[:, None, None] + rng.normal(size=(450, 6, 1)),
    }
    classifier = fusion.FusionClassifier("kernel", settings={"slots": 10, "replicas": 1}).fit(arrays, classes)
    assert classifier.score(arrays, classes) > 0.95
    assert classifier.score({"steps": list(arrays["steps"]), "row": [None] * 450}, classes) > 0.95


def test_all_null_frame_row_keeps_its_position(stones, priced):
    frame = stones[:3].with_columns(pl.when(pl.int_range(3) != 1).then(pl.all()))
    result = priced.predict(frame.to_pandas())
    assert result["prior_only"].to_list() == [False, True, False]
    assert result["score"][2] == pytest.approx(priced.predict(stones[2:3])["score"].item())


def test_zero_padded_codes_are_categories_as_in_the_other_tools(tmp_path):
    codes = [f"{index % 30:05}" for index in range(300)]
    table = pl.DataFrame({"postcode": codes, "score": [int(code) % 2 for code in codes]})
    table.write_csv(tmp_path / "table.csv")
    model = fusion.fit(tmp_path / "table.csv", model="linear", replicas=1)
    assert (model.predict(tmp_path / "table.csv")["score"] - table["score"]).abs().mean() < 0.1
