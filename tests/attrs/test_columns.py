import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal
from scipy import sparse

from lacunary import InputError, attrs
from lacunary.attrs.completion.columns.gaussian import RobustGaussian
from lacunary.attrs.completion.columns.inputs import average_other_nodes
from lacunary.attrs.completion.columns.target_encoding import encode_out_of_fold, select_row_top_k
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.paths import list_closed_paths
from lacunary.graph.simulate import simulate


def mask_cells(truth, fraction=0.25, only=None):
    rng = np.random.default_rng(1)
    is_missing = {name: pl.Series(rng.random(truth.height) < fraction) for name in only or truth.columns}
    return truth.with_columns(truth[name].set(hole, None) for name, hole in is_missing.items())


@pytest.fixture(scope="module")
def shops():
    """Sales span five orders of magnitude, the middle sizes are one kind, and luck follows from nothing."""
    size, noise, luck = np.random.default_rng(0).normal(size=(3, 1_600))
    kind = np.where(np.abs(size) < 0.7, "chain", "family")
    truth = pl.DataFrame(
        {"size": size, "sales": np.exp(8 + 2 * size + 0.4 * noise).round(), "kind": kind, "luck": luck}
    )
    inputs = mask_cells(truth, only=["sales", "kind", "luck"])
    return truth, inputs, attrs.complete(inputs)


def test_skewed_column_has_small_multiplicative_error_in_summary(shops):
    truth, inputs, done = shops
    factor = np.exp((done.table()["sales"] / truth["sales"]).log().abs().filter(inputs["sales"].is_null()).mean())
    score = done.columns.row(by_predicate=pl.col("column") == "sales", named=True)
    assert factor < 1.45
    assert (score["measure"], score["beats_median"]) == ("typical factor", True)
    assert score["error"] == pytest.approx(factor, abs=0.06)
    assert done.importance.filter(column="sales").row(0)[2:] == ("size", pytest.approx(1, abs=0.1))


def test_non_monotonic_class_is_predicted_with_calibrated_confidence(shops):
    truth, inputs, done = shops
    is_missing = inputs["kind"].is_null()
    right = (done.table()["kind"] == truth["kind"]).filter(is_missing).mean()
    assert right > 0.96
    assert done.confidence["table"][is_missing, 2].mean() == pytest.approx(right, abs=0.03)


def test_noise_column_falls_back_to_median_and_is_reported(shops):
    _, inputs, done = shops
    assert done.table()["luck"].filter(inputs["luck"].is_null()).abs().mean() < 0.1
    assert "no better than the median" in next(line for line in done.summary if line.startswith("  luck"))


@pytest.mark.parametrize("name", ["sales", "luck"])
def test_intervals_have_90_percent_coverage(shops, name):
    truth, inputs, done = shops
    low, high = (side[name] for side in done.interval())
    assert truth[name].is_between(low, high).filter(inputs[name].is_null()).mean() == pytest.approx(0.9, abs=0.04)
    assert done.table()[name].is_between(low, high).all()
    assert (low == high).equals(inputs[name].is_not_null())


@pytest.mark.parametrize("spell", [lambda code: f"c{code}", lambda code: 7 * int(code) + 100_000])
def test_dependent_high_cardinality_column_is_target_encoded(spell):
    types = np.random.default_rng(0).integers(800, size=2_000)
    truth = pl.DataFrame({"type": [f"t{each}" for each in types], "group": [spell(each * 31 % 607) for each in types]})
    inputs = mask_cells(truth, only=["group"])
    reachable = inputs.select(pl.col("group").is_null() & (pl.col("group").count().over("type") > 0)).to_series()
    assert (attrs.complete(inputs).table()["group"] == truth["group"]).filter(reachable).all()


def test_completed_table_preserves_rows_and_columns(lacunary, tmp_path):
    (tmp_path / "in.csv").write_text(
        "zip;day;n;ok\n02;2020-03-01;1,5;TRUE\n;;;\n01;2020-01-01;NA;TRUE\n02;;3,5;\n;;;\n"
    )
    assert lacunary("attrs", "complete", tmp_path / "in.csv", "-o", tmp_path / "out.csv").status == 0
    header, *rows = (line.split(",") for line in (tmp_path / "out.csv").read_text().splitlines())
    assert header == ["zip", "day", "n", "ok"]
    assert [(row[0], row[2], row[3]) for row in rows] == [
        ("02", "1.5", "TRUE"),
        ("02", "2.5", "TRUE"),
        ("01", "2.5", "TRUE"),
        ("02", "3.5", "TRUE"),
    ]
    assert "also an input" in lacunary("attrs", "complete", tmp_path / "in.csv", "-o", tmp_path / "in.csv").err


@pytest.mark.parametrize("method", ["auto", "mean"])
@pytest.mark.parametrize("form", ["C{:04}", "ann.{}@mail.example.org", "+49 171 555 {}"])
def test_identifier_columns_are_not_imputed(method, form, capsys):
    names = [None, *map(form.format, range(39))]
    notes = [None, *map("a review of order {}".format, range(39))]
    filled = attrs.complete(pl.DataFrame({"who": names, "note": notes, "size": range(40)}), method=method)
    assert filled.table()["who"].to_list() == names
    assert filled.filled["table"][0].tolist() == [False, True, False]
    assert "did not impute 'who'" in capsys.readouterr().err


def test_a_frame_keeps_its_types():
    days = pl.Series(["2020-01-01", None, "2020-01-03"]).str.to_date()
    inputs = pl.DataFrame(
        {
            "day": days,
            "flag": [True, True, None],
            "n": pl.Series([1, None, 3], dtype=pl.Int8),
            "tags": [["a"], None, ["a"]],
        }
    )
    filled = attrs.complete(inputs).table()
    assert filled.schema == inputs.schema
    assert filled[1, 2:].row(0) == (2, ["a"]) and not filled.null_count().sum_horizontal().item()
    with pytest.raises(InputError, match="requires a graph"):
        attrs.complete(inputs, method="kriging")


def test_a_very_wide_table_is_filled_from_its_factors():
    rng = np.random.default_rng(0)
    truth = pl.DataFrame(rng.normal(size=(150, 2)) @ rng.normal(size=(2, 70)), orient="row")
    errors = attrs.complete(mask_cells(truth)).table().to_numpy() - truth.to_numpy()
    assert np.square(errors).mean() < 0.01 * truth.to_numpy().var()


def test_imputer_handles_columns_complete_at_fit(shops):
    frame = shops[0].drop("luck", "sales").to_pandas()
    later = frame[300:400].assign(kind=None)
    filled = attrs.Imputer().fit(frame[:300]).transform(later)
    assert isinstance(filled, pd.DataFrame) and filled.index.equals(later.index)
    assert (filled["kind"] == frame["kind"][300:400]).mean() > 0.9


def test_the_same_seed_gives_the_same_table(shops):
    assert_frame_equal(*(attrs.complete(shops[1][:150], seed=3).table() for _ in range(2)), check_exact=True)


def test_gaussian_recovers_linear_relation_and_detects_outlier():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(800, 1)) * [1, 1, -1] + 0.02 * rng.normal(size=(800, 3))
    gaussian = RobustGaussian.fit(np.where(rng.random(values.shape) < 0.2, np.nan, values))
    means, spreads = gaussian.predict_last(np.array([[1, np.nan], [np.nan, np.nan]])).T
    np.testing.assert_allclose(means, [-1, 0], atol=0.1)
    assert spreads[0] < 0.1 * spreads[1]
    assert gaussian.find_outliers(np.array([[1, -6.0], [5, 5]])).tolist() == [[False, True], [False, False]]


def test_conditional_outlier_is_detected_within_marginal_range():
    rng = np.random.default_rng(0)
    gaussian = RobustGaussian.fit(rng.normal(size=(800, 1)) + 0.02 * rng.normal(size=(800, 4)))
    assert gaussian.find_outliers(np.array([[0, 0, 2.0], [2, 2, 2]])).tolist() == [[False, False, True], [False] * 3]


def test_leave_self_out_mean_matches_dense_reference():
    network = GraphOperators(simulate(20, 40, 120, width=0).graph())
    cells = np.random.default_rng(0).normal(size=(network.graph.count_nodes("paper"), 2)).astype(np.float32)
    cells[::3] = np.nan
    for path in list_closed_paths(network, "paper"):
        walks = np.eye(len(cells))
        for matrix in (network.get_step_matrix(step).toarray() for step in path):
            walks = walks @ (matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-30))
        np.fill_diagonal(walks, 0)
        expected = walks @ np.nan_to_num(cells) / (walks @ ~np.isnan(cells) + 0.05)
        np.testing.assert_allclose(average_other_nodes(network, path, cells), expected, atol=1e-4)


def test_out_of_fold_target_encoding_matches_dense_reference():
    rng = np.random.default_rng(0)
    groups, targets = np.eye(5)[rng.integers(5, size=40)], np.eye(3)[rng.integers(3, size=40)]
    folds = np.arange(40) % 4
    same = (groups @ groups.T) * (folds[:, None] != folds)
    votes = encode_out_of_fold(sparse.csr_array(groups), sparse.csr_array(targets), folds, np.arange(40))
    np.testing.assert_allclose(votes.toarray(), same @ targets / (same.sum(axis=1, keepdims=True) + 1))
    np.testing.assert_allclose(select_row_top_k(votes, 1).sum(axis=1), votes.toarray().max(axis=1))


def test_title_and_empty_row_above_text_sheet_are_skipped(tmp_path):
    table = pl.DataFrame({"cut": ["good", "fair", "good"] * 20, "colour": ["D", "E", "D"] * 19 + ["D", "E", None]})
    with xlsxwriter.Workbook(tmp_path / "stones.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "Export 2024")
        for index, row in enumerate([table.columns, *table.rows()], 2):
            sheet.write_row(index, 0, row)
    assert_frame_equal(attrs.complete(tmp_path / "stones.xlsx", method="mean").table(), table.fill_null("D"))
