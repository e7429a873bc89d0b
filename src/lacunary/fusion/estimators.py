"""scikit-learn estimators over `fit` and `predict`."""

import re
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from lacunary.console import format_count, quiet
from lacunary.errors import InputError
from lacunary.fusion.api import fit
from lacunary.fusion.data.columns import format_names
from lacunary.fusion.data.dataset import build_column_names
from lacunary.fusion.data.read import DataSource
from lacunary.fusion.settings import SettingsSource

_TARGET_COLUMN = "(target)"
_RESERVED_COLUMNS = ("id", "group", "split")


class _Estimator(BaseEstimator):
    def __init__(
        self,
        model: str = "auto",
        modality: Mapping[str, Any] | None = None,
        seed: int = 0,
        settings: SettingsSource = None,
    ) -> None:
        self.model = model
        self.modality = modality
        self.seed = seed
        self.settings = settings

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _clear_fit(self) -> None:
        """Delete the fitted attributes, so that a failed `fit` leaves the estimator unfitted."""
        for name in ("model_", "classes_", "n_features_in_", "feature_names_in_"):
            if hasattr(self, name):
                delattr(self, name)

    def _fit(self, X: Any, role: str, target: np.ndarray, groups: Any) -> Self:
        options: dict[str, Any] = {"modality": self.modality}
        self._modality_columns: dict[str, list[str]] | None = None
        if _is_modality_mapping(X):
            samples = _build_samples(X)
            modalities = {str(name): _convert_modality(str(name), array) for name, array in X.items()}
            self._modality_columns = {name: _list_features(table) for name, table in modalities.items()}
            modalities = {name: table for name, table in modalities.items() if table.width > 1}
            self.n_features_in_ = sum(map(len, self._modality_columns.values()))
            target_column = role
        else:
            samples = self._convert_table(X, reset=True)
            target_column = options[role] = _TARGET_COLUMN
        if samples.height != len(target):
            raise InputError(f"X has {samples.height:,} samples and y has {len(target):,}. Pass one target per sample.")
        if samples.height < 2:
            raise InputError(f"X has {format_count(samples.height, 'sample')}, and fit requires at least 2.")
        samples = samples.with_columns(pl.Series(target_column, target))
        if groups is not None:
            if np.shape(groups) != target.shape:
                raise InputError(f"groups has shape {np.shape(groups)}, expected {target.shape}: one value per sample.")
            samples = samples.with_columns(group=pl.Series(np.asarray(groups).astype(str)))
        source: DataSource = samples if self._modality_columns is None else {"samples": samples} | modalities
        with quiet():
            self.model_ = fit(source, settings=self.settings, model=self.model, seed=self.seed, **options)
        return self

    def _predict_table(self, X: Any) -> pl.DataFrame:
        check_is_fitted(self)
        columns = self._modality_columns
        if _is_modality_mapping(X) != (columns is not None):
            expected = "a frame or a matrix" if columns is None else f"a dict of modalities ({', '.join(columns)})"
            raise InputError(f"X is a {type(X).__name__}, but {type(self).__name__} was fitted on {expected}.")
        data = self._convert_table(X, reset=False) if columns is None else _match_modalities(X, columns)
        with quiet():
            return self.model_.predict(data)

    def _convert_table(self, X: Any, reset: bool) -> pl.DataFrame:
        """Validate `X` and return it as a wide table. `reset` records its columns, as in scikit-learn."""
        X = X if hasattr(X, "columns") else _check_matrix(X)
        try:
            validate_data(self, X, reset=reset, skip_check_array=True)
        except ValueError as error:
            raise InputError(str(error)) from None
        frame = _convert_to_frame(X)
        if reset:
            # Every column of X is a feature, even one that is named like a column of samples.csv.
            self._columns = [
                f"column {name}" if name.casefold() in _RESERVED_COLUMNS else name for name in frame.columns
            ]
        # validate_data has compared the names if both inputs have them. Otherwise, columns match by position.
        return frame.rename(dict(zip(frame.columns, self._columns, strict=True))).with_row_index("id")


class FusionClassifier(ClassifierMixin, _Estimator):
    """A classifier that tolerates missing values and modalities.

    X is a data frame or a matrix with a row a sample, or a dict of arrays by modality. Such an array is samples x
    features, or samples x steps x features, or a list with a steps x features matrix or None for each sample.
    At prediction, X must have the columns that it had in `fit`. Only a dict may omit a modality.

    Args:
        model: As for `fit`.
        modality: For a frame, patterns of the columns that make each modality.
        seed: As for `fit`.
        settings: Any other settings of `fit`.

    Attributes:
        model_: The fitted `Model`, which can be saved and explained.
        classes_: The classes, in the order of `predict_proba`'s columns.
        n_features_in_: The number of columns in `fit`; for a dict, the total over its modalities.
        feature_names_in_: The column names, if X was a frame whose column names are strings.

    Example:
        >>> FusionClassifier().fit({"labs": labs, "ecg": ecg}, died).predict_proba({"labs": new_labs})
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the classifier. No group in `groups` is divided between training and validation."""
        self._clear_fit()
        y = column_or_1d(y, warn=True)
        if y.dtype == object and any(map(_is_missing, y)):
            raise InputError("y contains None or NaN. Remove the samples that have no label.")
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) == 1:
            raise InputError(f"y has 1 class, {classes[0]}, and fit requires at least 2.")
        self._fit(X, "label", _build_class_names(classes)[codes], groups)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return calibrated probabilities, samples x classes."""
        predictions = self._predict_table(X)
        return np.column_stack([predictions[f"p_{name}"] for name in _build_class_names(self.classes_)])

    def predict(self, X: Any) -> np.ndarray:
        """Return each sample's most probable class."""
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]


class FusionRegressor(RegressorMixin, _Estimator):
    """A regressor that tolerates missing values and modalities. X and the arguments are as for `FusionClassifier`.

    Example:
        >>> low, high = FusionRegressor().fit(stones, prices).predict_interval(new_stones).T
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit the regressor. No group in `groups` is divided between training and validation."""
        self._clear_fit()
        return self._fit(X, "score", column_or_1d(y, dtype=np.float64, warn=True), groups)

    def predict(self, X: Any) -> np.ndarray:
        """Return each sample's predicted score."""
        return self._predict_table(X)["score"].to_numpy(writable=True)

    def predict_interval(self, X: Any) -> np.ndarray:
        """Return the bounds of a 90% prediction interval, samples x 2."""
        return self._predict_table(X).select("score_low", "score_high").to_numpy(writable=True)


def _build_class_names(classes: np.ndarray) -> np.ndarray:
    """Return a distinct string for each class, which the table reader leaves unchanged.

    The reader strips whitespace, rewrites "1.0" as "1", and rejects many numbers as a continuous target.
    """
    if not all(isinstance(name, str) for name in classes):
        return np.array([f"class {name}" for name in classes])
    if all(name and name == name.strip() and not re.fullmatch(r"[-+.,\deE]*\d[.,]?", name) for name in classes):
        return classes.astype(str)
    return np.array([f"class {str(name)!r}" for name in classes])


def _is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN or `pandas.NA`."""
    return (
        value is None
        or type(value).__name__ == "NAType"
        or (isinstance(value, float | np.floating) and np.isnan(value))
    )


def _is_modality_mapping(X: Any) -> bool:
    # SciPy's DOK matrices are dicts.
    return isinstance(X, Mapping) and not sparse.issparse(X)


def _check_matrix(X: Any) -> np.ndarray:
    if isinstance(X, list | tuple) and all(isinstance(row, list | tuple | np.ndarray) for row in X):
        if len(widths := sorted({len(row) for row in X})) > 1:
            raise InputError(f"The rows of X have {widths[0]} to {widths[-1]} values. Use NaN for a missing value.")
        # NumPy would convert the numbers and NaN in a row with a string to strings.
        if any(isinstance(value, str) for row in X for value in row):
            X = np.array(X, dtype=object)
    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")


def _convert_to_frame(X: Any) -> pl.DataFrame:
    """Return a data frame or a two-dimensional array as a Polars frame."""
    if hasattr(X, "columns"):
        return pl.DataFrame(X)
    rows = [[None if _is_missing(value) else value for value in row] for row in X] if X.dtype == object else X
    return pl.DataFrame(rows, build_column_names("x", X.shape[1]), orient="row", infer_schema_length=None, strict=False)


def _build_samples(X: Mapping[Any, Any]) -> pl.DataFrame:
    """Return the table of sample ids for a dict of modalities."""
    sample_counts = {}
    for name, array in X.items():
        if str(name).casefold() == "samples":
            raise InputError(f"The modality name {name!r} is reserved. Rename it.")
        if array is None:
            continue
        if sparse.issparse(array) or not hasattr(array, "__len__"):
            raise InputError(f"X[{name!r}] is a {type(array).__name__}. Pass a dense array, a list or a data frame.")
        sample_counts[name] = len(array)
    if not sample_counts:
        raise InputError("X has no modality. Pass at least one array.")
    if len(set(sample_counts.values())) > 1:
        counts = ", ".join(f"{name} has {count:,}" for name, count in sample_counts.items())
        raise InputError(
            f"The modalities differ in their numbers of samples: {counts}. "
            "Use NaN or None where a sample lacks a modality."
        )
    return pl.DataFrame({"id": range(max(sample_counts.values()))})


def _match_modalities(X: Mapping[Any, Any], fitted_columns: Mapping[str, list[str]]) -> dict[str, pl.DataFrame]:
    """Return the tables of `X` by name, with the columns that they had in `fit`. A modality may be absent."""
    if unknown := [str(name) for name in X if str(name) not in fitted_columns]:
        raise InputError(
            f"X has modalities unseen at fit time: {format_names(unknown)}. "
            f"Expected any of: {', '.join(fitted_columns)}."
        )
    tables = {"samples": _build_samples(X)}
    for key, array in X.items():
        name = str(key)
        table = _convert_modality(name, array)
        columns, expected = _list_features(table), fitted_columns[name]
        if not columns or not expected:
            continue
        if _has_names(columns) and _has_names(expected):
            if differences := sorted(set(columns) ^ set(expected)):
                raise InputError(
                    f"The feature names of X[{key!r}] should match those that were passed during fit. "
                    f"They differ in: {format_names(differences)}."
                )
        elif len(columns) != len(expected):
            raise InputError(f"X[{key!r}] has {format_count(len(columns), 'feature')}, but had {len(expected)} in fit.")
        else:
            table = table.rename(dict(zip(columns, expected, strict=True)))
        tables[name] = table
    return tables


def _has_names(columns: list[str]) -> bool:
    """Return whether `columns` differ from the default names of an array's or a pandas frame's columns."""
    return tuple(columns) not in (tuple(build_column_names("x", len(columns))), tuple(map(str, range(len(columns)))))


def _list_features(table: pl.DataFrame) -> list[str]:
    return [name for name in table.columns if name != "id"]


def _convert_modality(name: str, array: Any) -> pl.DataFrame:
    """Return one modality's array as a table with a row per step and an `id` column."""
    if hasattr(array, "columns"):
        return _convert_to_frame(array).with_columns(id=pl.int_range(pl.len()))
    steps: dict[int, np.ndarray] = {}
    for index, sample_values in enumerate(() if array is None else array):
        if _is_missing(sample_values):
            continue
        try:
            matrix = np.atleast_2d(np.asarray(sample_values, np.float32))
        except (TypeError, ValueError) as error:
            raise InputError(f"X[{name!r}][{index}] is not a rectangular array of numbers: {error}") from None
        if matrix.ndim > 2:
            raise InputError(f"X[{name!r}][{index}] has shape {matrix.shape}. Pass features, or steps x features.")
        if not matrix.size:
            continue
        first_index = next(iter(steps), index)
        steps[index] = matrix
        if matrix.shape[1] != steps[first_index].shape[1]:
            raise InputError(
                f"X[{name!r}][{index}] has {format_count(matrix.shape[1], 'feature')}, but X[{name!r}][{first_index}] "
                f"has {steps[first_index].shape[1]}. Use NaN for a missing value, and steps x features for a sequence."
            )
    if not steps:
        return pl.DataFrame(schema=["id"])
    sample_indices = np.repeat(list(steps), [len(sample_values) for sample_values in steps.values()])
    return _convert_to_frame(np.concatenate(list(steps.values()))).with_columns(id=sample_indices)
