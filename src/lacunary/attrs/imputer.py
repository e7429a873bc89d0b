"""`complete` on one table, as a scikit-learn transformer."""

from contextlib import suppress
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from lacunary.attrs.completion.model import CompletionModel
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.table import read_graph_or_table
from lacunary.attrs.settings import FitSettings
from lacunary.console import quiet
from lacunary.runtime.forks import reject_forked_child


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Impute each column's missing values from the rest of the row.

    Numbers come back as an array, or as `set_output` asks. A pandas or Polars frame with other columns too, such as
    categories and dates, is returned as the same type of frame. A column with no known value in `fit` stays empty.
    A categorical column has the categories that it had in `fit`, in the same order, followed by any new ones.

    Args:
        random_state: The random seed.

    Attributes:
        model_: The fitted `CompletionModel`, which can be saved, and also gives intervals and confidences.
        n_features_in_: The number of columns in `fit`.
        feature_names_in_: The column names, if X was a frame whose column names are strings.

    Example:
        >>> make_pipeline(Imputer(), Ridge()).fit(X, y)
    """

    def __init__(self, random_state: int | np.random.RandomState | None = 0) -> None:
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit a model for every column, including those with no missing values. `y` is ignored."""
        reject_forked_child()
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        if hasattr(self, "model_"):
            delattr(self, "model_")
        self._is_numeric = not _has_non_numeric_columns(X)
        self._pandas_dtypes = list(X.dtypes) if _is_pandas_frame(X) else None
        table = self._to_frame(X, reset=True)
        self._schema = table.schema
        with quiet():
            graph, _ = read_graph_or_table(table)
            self.model_ = CompletionModel.fit(
                graph, GraphOperators(graph), FitSettings(seed=seed), model_all_columns=True
            )
        return self

    def transform(self, X: Any) -> Any:
        """Return `X` with its missing values imputed. Each row's result is independent of the other rows."""
        reject_forked_child()
        check_is_fitted(self)
        table = self._to_frame(X, reset=False)
        with quiet():
            filled = self.model_.complete(table).table()
        if self._is_numeric:
            return filled.cast(pl.Float64).to_numpy(order="c", writable=True)
        # `set_output` would convert through an array, which loses the dtypes.
        container = getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])
        if container == "polars":
            return filled
        if _is_pandas_frame(X):
            return _convert_to_pandas(filled, X, self._pandas_dtypes or list(X.dtypes))
        if container == "pandas":
            return filled.to_pandas()
        return filled if isinstance(X, pl.DataFrame) else filled.to_numpy(order="c", writable=True)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _to_frame(self, X: Any, reset: bool) -> pl.DataFrame:
        """Validate `X` and return it as a Polars frame. `reset` records its columns, as in scikit-learn."""
        if self._is_numeric:
            values = validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan")
            table = pl.DataFrame(values, orient="row")
        elif isinstance(X, pl.DataFrame) or _is_pandas_frame(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            table = X if isinstance(X, pl.DataFrame) else _convert_from_pandas(X)
        else:
            values = validate_data(self, X, reset=reset, dtype=object, ensure_all_finite=False)
            rows = [
                [None if isinstance(value, float) and np.isnan(value) else value for value in row] for row in values
            ]
            table = pl.DataFrame(rows, orient="row", infer_schema_length=None, strict=False)
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(table.width)])
        table = table.rename(dict(zip(table.columns, names, strict=True)))
        if reset or self._is_numeric:
            return table
        return pl.DataFrame([_match_dtype(column, self._schema[column.name]) for column in table])


def _is_pandas_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "iloc")


def _is_categorical(pandas_dtype: Any) -> bool:
    return pandas_dtype.name == "category"


def _has_non_numeric_columns(X: Any) -> bool:
    """Return whether `X` is a data frame with a non-numeric column."""
    if isinstance(X, pl.DataFrame):
        return not all(dtype.is_numeric() for dtype in X.dtypes)
    return _is_pandas_frame(X) and any(dtype.kind not in "fiu" for dtype in X.dtypes)


def _match_dtype(column: pl.Series, fitted_dtype: pl.DataType) -> pl.Series:
    """Return `column` in a dtype that can represent the values imputed from a column of `fitted_dtype`."""
    # The dtype of a column with no values is arbitrary.
    if (column.fill_nan(None) if column.dtype.is_float() else column).is_null().all():
        return pl.Series(column.name, [None] * len(column), fitted_dtype)
    if isinstance(fitted_dtype, pl.Enum) and isinstance(column.dtype, pl.Enum):
        categories = list(dict.fromkeys([*fitted_dtype.categories, *column.dtype.categories]))
        return column.cast(pl.String).cast(pl.Enum(categories))
    if fitted_dtype == pl.Categorical and column.dtype.is_numeric():
        labels = [None if value is None or np.isnan(value) else _format_category(value) for value in column]
        return pl.Series(column.name, labels, pl.Categorical)
    return column


def _format_category(value: Any) -> str:
    """Return a category as a string. 1.0 equals 1, since pandas converts integers with missing values to floats."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _convert_from_pandas(X: Any) -> pl.DataFrame:
    """Return `X` as a Polars frame in which every categorical column is categorical, whatever its categories' dtype."""
    columns = []
    for index, (_, column) in enumerate(X.items()):
        if _is_categorical(column.dtype):
            labels = pl.Series([*map(_format_category, column.cat.categories), None], dtype=pl.Categorical)
            # The code of a missing value is -1.
            converted = labels.gather(column.cat.codes.to_numpy(np.int64))
        else:
            converted = pl.Series(pl.from_pandas(column.rename(None)))
        columns.append(converted.rename(str(index)))
    return pl.DataFrame(columns)


def _convert_to_pandas(filled: pl.DataFrame, X: Any, fitted_dtypes: list[Any]) -> Any:
    """Return `filled` with the index, column labels, categories and extension dtypes of the pandas frame `X`."""
    result = filled.to_pandas().set_axis(X.index).set_axis(X.columns, axis="columns")
    for index, ((_, column), fitted_dtype) in enumerate(zip(X.items(), fitted_dtypes, strict=True)):
        dtype = fitted_dtype if column.isna().all() else column.dtype
        if _is_categorical(fitted_dtype) or _is_categorical(dtype):
            result.isetitem(index, _build_categorical(filled.to_series(index), column, fitted_dtype))
        elif not isinstance(dtype, np.dtype):
            # A column of numbers stored as text is imputed as numbers, which its dtype may not accept.
            with suppress(TypeError, ValueError):
                result.isetitem(index, result.iloc[:, index].astype(dtype).array)
    return result


def _build_categorical(filled: pl.Series, original: Any, fitted_dtype: Any) -> Any:
    """Return `filled` as a pandas Categorical: the categories of `fitted_dtype` first, then those of `original`."""
    import pandas as pd

    batch_dtype = original.astype("category").dtype
    dtype = fitted_dtype if _is_categorical(fitted_dtype) else batch_dtype
    # An ordered batch that has all the categories specifies the rank of the new ones.
    if batch_dtype.ordered and set(batch_dtype.categories) > set(dtype.categories):
        dtype = batch_dtype
    labels = [None if value is None else _format_category(value) for value in filled]
    categories: dict[str, Any] = {}
    for value in (*dtype.categories, *batch_dtype.categories, *filled.drop_nulls().unique().sort()):
        categories.setdefault(_format_category(value), value)
    if len(categories) > len(dtype.categories):
        dtype = pd.CategoricalDtype(list(categories.values()), dtype.ordered)
    codes = {label: code for code, label in enumerate(categories)}
    return pd.Categorical.from_codes([-1 if label is None else codes[label] for label in labels], dtype=dtype)
