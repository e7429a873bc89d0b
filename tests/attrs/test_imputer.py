import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.utils import estimator_checks

from lacunary import attrs


@estimator_checks.parametrize_with_checks([attrs.Imputer()])
def test_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_scikit_learn_frame_check(check):
    check("Imputer", attrs.Imputer())


@pytest.fixture(scope="module")
def frame():
    codes = np.arange(90) % 3
    columns = {
        "weight": 10 * codes + np.random.default_rng(0).normal(size=90),
        "size": pd.Categorical.from_codes(codes, ["small", "medium", "large", "unused"], ordered=True),
        "class": pd.Categorical.from_codes(codes, [30, 10, 700]),
        "count": pd.array(codes + 1, "Int64"),
        "flag": pd.array(codes == 2, "boolean"),
    }
    return pd.DataFrame(columns, index=np.arange(90)[::-1])


@pytest.fixture(scope="module")
def imputer(frame):
    return pickle.loads(pickle.dumps(attrs.Imputer().fit(frame)))


@pytest.mark.parametrize("rows", [[2, 1, 0], [1, 2], [0]])
@pytest.mark.parametrize("name", ["size", "class", "count", "flag"])
def test_dtypes_are_the_same_in_every_batch(frame, imputer, rows, name):
    expected = frame.iloc[rows]
    batch = expected.copy()
    batch.loc[batch.index[0], name] = None
    pd.testing.assert_frame_equal(imputer.transform(batch), expected)


@pytest.mark.parametrize("empty", [None, np.nan])
@pytest.mark.parametrize("name", ["size", "class", "flag"])
def test_empty_column_gets_the_fitted_dtype(frame, imputer, name, empty):
    batch = frame[:3].assign(**{name: empty})
    pd.testing.assert_frame_equal(imputer.transform(batch), frame[:3])


def test_batch_categories_follow_the_fitted_ones(frame, imputer):
    batch = frame[:3].assign(size=pd.Categorical([None, "medium", "huge"]), **{"class": [30, np.nan, 700]})
    filled = imputer.transform(batch)
    assert filled["size"].tolist() == ["small", "medium", "huge"]
    assert filled["size"].cat.categories.tolist() == ["small", "medium", "large", "unused", "huge"]
    pd.testing.assert_series_equal(filled["class"], frame["class"][:3])


def test_integer_categories_are_imputed_with_known_codes(frame):
    table = frame[["weight"]].assign(code=pd.Categorical(np.random.default_rng(0).integers(25, size=90) * 100))
    filled = attrs.Imputer().fit(table).transform(table.assign(code=None))
    assert filled["code"].dtype == table["code"].dtype and filled["code"].notna().all()


def test_object_array_is_accepted_after_a_fit_on_a_frame(imputer):
    with pytest.warns(UserWarning, match="valid feature names"):
        assert imputer.transform([[10.0, np.nan, 10, 2, True]])[0, 1] == "medium"


def test_polars_enum_keeps_the_fitted_categories(frame):
    dtype = pl.Enum(frame["size"].cat.categories.tolist())
    table = pl.from_pandas(frame[["weight", "size"]]).cast({"size": dtype})
    imputer = attrs.Imputer().fit(table)
    for sizes in (pl.Series([None, None]), pl.Series([None, "medium"], dtype=pl.Enum(["medium"]))):
        filled = imputer.transform(table[:2].with_columns(size=sizes))
        assert filled.schema == table.schema and filled.equals(table[:2])
    filled = imputer.set_output(transform="pandas").transform(table[:2])
    assert filled["weight"].dtype == float and filled["size"].tolist() == ["small", "medium"]


@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_set_output_accepts_categorical_columns(frame, imputer, container):
    filled = pickle.loads(pickle.dumps(imputer)).set_output(transform=container).transform(frame[:3])
    assert type(filled).__module__.startswith(container) and list(filled.columns) == list(frame)
    assert list(filled["size"]) == ["small", "medium", "large"]
