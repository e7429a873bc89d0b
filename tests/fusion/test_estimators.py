import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from lacunary import InputError, fusion

FAST = {"model": "linear", "settings": {"replicas": 1, "slots": 10}}
ESTIMATORS = [fusion.FusionClassifier(**FAST), fusion.FusionRegressor(**FAST)]
CODES = np.arange(80) % 2
MATRIX = np.random.default_rng(0).normal(size=(80, 3)) + np.outer(CODES, [10, 0, 0])
FRAME = pd.DataFrame(MATRIX, columns=["signal", "group", "noise"])


def fit_classifier(X, y=CODES):
    return fusion.FusionClassifier(**FAST).fit(X, y)


@parametrize_with_checks(ESTIMATORS)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_scikit_learn_column_name_check(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_changed_columns_are_rejected(convert):
    classifier = pickle.loads(pickle.dumps(fit_classifier(convert(FRAME))))
    assert classifier.feature_names_in_.tolist() == list(FRAME) and classifier.n_features_in_ == 3
    assert classifier.score(convert(FRAME), CODES) == 1
    for changed, message in [
        (FRAME.rename(columns={"signal": "renamed"}), "unseen at fit time:\n- renamed"),
        (FRAME.drop(columns="signal"), "now missing:\n- signal"),
        (FRAME.assign(extra=1), "unseen at fit time:\n- extra"),
        (FRAME.iloc[:, ::-1], "same order"),
    ]:
        with pytest.raises(InputError, match=message):
            classifier.predict(convert(changed))


def test_unnamed_columns_match_by_position():
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert fit_classifier(FRAME).score(MATRIX, CODES) == 1
    with pytest.warns(UserWarning, match="fitted without feature names"):
        assert fit_classifier(MATRIX).score(FRAME, CODES) == 1
    assert fit_classifier(pd.DataFrame(MATRIX)).score(MATRIX, CODES) == 1


def test_nan_in_a_list_of_strings_is_missing():
    rows = [[np.nan if index < 4 else "ab"[code], 0.5 * (index % 7)] for index, code in enumerate(CODES)]
    assert [*fit_classifier(rows).model_.adapter.inputs["table"].levels.values()] == [["a", "b"]]


@pytest.mark.parametrize(
    "classes",
    [
        ["0.0", "1.0"],
        ["1", "1.0"],
        ["0,0", "1,0"],
        ["a", " a"],
        ["", " "],
        ["A", "a"],
        ["NA", "null"],
        ["nan", "None"],
        ["true", "false"],
        [False, True],
        [0.0, 1.0],
        [-1, 2**60],
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
    ],
    ids=str,
)
def test_classes_are_returned_unchanged(classes):
    y = np.array(classes)[CODES]
    predictions = fit_classifier(MATRIX, y).predict(MATRIX)
    assert predictions.dtype == y.dtype and (predictions == y).all()


def test_class_with_one_sample_has_a_probability():
    assert fit_classifier(MATRIX, pd.Categorical([7, *CODES[1:]])).predict_proba(MATRIX).shape == (80, 3)


def test_failed_fit_leaves_the_estimator_unfitted():
    classifier = fit_classifier(FRAME)
    for X, y, groups, message in [
        (MATRIX, CODES[1:], None, "y has 79"),
        (MATRIX, CODES, [1, 2], "groups has shape"),
        (MATRIX, ["a", None] * 40, None, "y contains None"),
        ([[1, 2], [3]] * 40, CODES, None, "1 to 2 values"),
    ]:
        with pytest.raises(InputError, match=message):
            classifier.fit(X, y, groups)
        with pytest.raises(NotFittedError):
            classifier.predict(MATRIX)
    assert clone(classifier).get_params() == classifier.get_params()


@pytest.fixture(scope="module")
def multimodal():
    return fit_classifier({"labs": FRAME, "ecg": MATRIX[:, None, :2].repeat(4, axis=1)})


@pytest.mark.parametrize(
    "X",
    [
        {"labs": FRAME.iloc[:, ::-1]},
        {"labs": MATRIX, "ecg": None},
        {"labs": FRAME, "ecg": [np.nan, [], None, MATRIX[3:4, :2], *[None] * 76]},
    ],
)
def test_modality_may_be_absent(multimodal, X):
    assert multimodal.score(X, CODES) == 1 and multimodal.n_features_in_ == 5


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"lab": FRAME}, "unseen at fit time: lab"),
        ({"labs": FRAME.rename(columns={"signal": "other"})}, "differ in: other, signal"),
        ({"labs": MATRIX[:, :2]}, "has 2 features, but had 3"),
        ({"ecg": MATRIX}, "has 3 features, but had 2"),
        ({"ecg": [np.ones((4, 2)), np.ones((4, 3))]}, r"\[1\] has 3 features, but X\['ecg'\]\[0\] has 2"),
        ({"ecg": [[[1, 2], [3]]]}, "not a rectangular array"),
        ({"ecg": np.ones((2, 2, 2, 2))}, "has shape"),
        ({"labs": FRAME, "ecg": [None]}, "labs has 80, ecg has 1"),
        ({}, "no modality"),
        (MATRIX, "fitted on a dict of modalities"),
    ],
)
def test_invalid_modalities_are_rejected(multimodal, X, message):
    with pytest.raises(InputError, match=message):
        multimodal.predict(X)
