"""Each column's held-out error in its own units, compared with median and k-nearest-neighbour imputation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from lacunary.attrs.data.codec import EncodedBlock, TableCodec
from lacunary.attrs.data.columns import CategoryCodec, DateCodec, TextCodec, choose_asinh_scale, count_levels
from lacunary.graph import TableFeatures

ERROR_RATE, ERROR_FACTOR, ABSOLUTE_ERROR, ERROR_IN_DAYS = (
    "share wrong",
    "typical factor",
    "mean absolute error",
    "mean error in days",
)
SCORE_SCHEMA: dict[str, Any] = {"type": str, "column": str, "measure": str, "cells": int}
SCORE_SCHEMA |= {
    "error": float,
    "median": float,
    "nearest_rows": float,
    "beats_median": bool,
    "beats_nearest_rows": bool,
}
_NEIGHBOUR_COUNT, _MAX_SCORED_ROWS, _MAX_DONORS = 5, 1_500, 3_000


@dataclass(frozen=True)
class ColumnHoldout:
    """The held-out cells of one column, in random order, and their imputed values."""

    column: int
    rows: np.ndarray
    filled: pl.Series
    masked_inputs: np.ndarray | None = None
    """Shape (rows, columns): the other cells of each row that were masked."""
    alternatives: dict[str, pl.Series] = field(default_factory=dict)
    """The values that other methods imputed, by method name."""
    importance: Callable[[], dict[str, float]] = dict


class ColumnScorer:
    """Scores the imputed values of one column with the error measure that suits its type."""

    def __init__(self, features: TableFeatures, codec: TableCodec, block: EncodedBlock, column: int) -> None:
        """`features` holds the true values, and `block` the values that the baselines may read."""
        self.cells = features.frame.to_series(column)
        self.codec = codec
        self.block = block
        self.column = column
        self.column_codec = codec.column_codecs[column]
        known = self.cells.drop_nulls()
        is_flag = isinstance(self.column_codec, CategoryCodec) and len(self.column_codec.levels) <= 2
        self.asinh_scale = None
        if isinstance(self.column_codec, DateCodec):
            self.measure = ERROR_IN_DAYS
        elif known.dtype.is_numeric() and not is_flag:
            self.asinh_scale = (
                None if isinstance(self.column_codec, CategoryCodec) else choose_asinh_scale(known.to_numpy())
            )
            self.measure = ERROR_FACTOR if self.asinh_scale else ABSOLUTE_ERROR
        else:
            self.measure = ERROR_RATE

    def score(self, holdout: ColumnHoldout) -> dict[str, Any]:
        """Return a row of `SCORE_SCHEMA` without `type`.

        Beating a baseline requires a gain above two standard errors.
        """
        rows = holdout.rows[:_MAX_SCORED_ROWS]
        model_losses = self.compute_losses(rows, holdout.filled[:_MAX_SCORED_ROWS])
        score = {
            "column": self.cells.name,
            "measure": self.measure,
            "cells": len(rows),
            "error": self._aggregate_losses(model_losses),
        }
        for name, baseline_losses in {
            "median": self._compute_median_losses(rows),
            "nearest_rows": self._compute_knn_losses(holdout),
        }.items():
            gain = baseline_losses - model_losses
            score[name] = self._aggregate_losses(baseline_losses)
            score[f"beats_{name}"] = bool(gain.mean() > 2 * gain.std() / np.sqrt(len(gain)))
        return score

    def compute_relative_error(self, rows: np.ndarray, filled: pl.Series) -> float:
        """Return the squared error relative to the column mean's; for categories, the errors relative to the mode's."""
        squared_error = np.square(self.compute_losses(rows, filled)).sum()
        if self.measure == ERROR_RATE:
            return float(squared_error / max(self._compute_median_losses(rows).sum(), 1))
        truth = self._to_measure_scale(self.cells[rows])
        return float(squared_error / np.square(truth - truth.mean()).sum()) if np.ptp(truth) else 1.0

    def compute_losses(self, rows: np.ndarray, filled: pl.Series) -> np.ndarray:
        """Return each row's 0/1 loss, or its absolute error on the measure's scale."""
        if self.measure == ERROR_RATE:
            return self.cells[rows].ne_missing(filled).to_numpy().astype(float)
        return np.abs(self._to_measure_scale(self.cells[rows]) - self._to_measure_scale(filled))

    def _to_measure_scale(self, cells: pl.Series) -> np.ndarray:
        if isinstance(self.column_codec, DateCodec):
            return self.column_codec.parse_seconds(cells) / 86_400
        return np.arcsinh(cells.to_numpy() / self.asinh_scale) if self.asinh_scale else cells.to_numpy()

    def _aggregate_losses(self, losses: np.ndarray) -> float:
        return float(np.exp(losses.mean()) if self.asinh_scale else losses.mean())

    def _find_donor_rows(self) -> np.ndarray:
        return np.flatnonzero(self.block.known[:, self.codec.get_slice(self.column).start])

    def _compute_median_losses(self, rows: np.ndarray) -> np.ndarray:
        known = self.cells[self._find_donor_rows()]
        if self.measure == ERROR_RATE:
            return (self.cells[rows] != count_levels(known)["value"][0]).to_numpy().astype(float)
        return np.abs(self._to_measure_scale(self.cells[rows]) - np.median(self._to_measure_scale(known)))

    def _compute_knn_losses(self, holdout: ColumnHoldout) -> np.ndarray:
        """Return the losses of the mean or mode of the five rows that are nearest in the other columns."""
        rows = holdout.rows[:_MAX_SCORED_ROWS]
        donors = np.random.default_rng(0).permutation(self._find_donor_rows())[:_MAX_DONORS]
        fields = self.block.fields
        used = fields != self.column
        if not used.any() or len(donors) <= _NEIGHBOUR_COUNT:
            return self._compute_median_losses(rows)
        observed = self.block.known[rows][:, used]
        if holdout.masked_inputs is not None:
            observed &= ~holdout.masked_inputs[:_MAX_SCORED_ROWS, fields[used]]
        donor_values = self.block.values[donors][:, used]
        # A donor's missing cell contributes the expected distance of a random value.
        squares = np.where(
            self.block.known[donors][:, used], np.square(donor_values), 2 * np.square(donor_values).mean(axis=0)
        )
        distances = (
            observed.astype(np.float32) @ squares.T - 2 * (self.block.values[rows][:, used] * observed) @ donor_values.T
        )
        distances[rows[:, None] == donors] = np.inf
        nearest = donors[np.argpartition(distances, _NEIGHBOUR_COUNT, axis=1)[:, :_NEIGHBOUR_COUNT]]
        if self.measure == ERROR_RATE:
            codes = self.cells[nearest.ravel()].rank("dense").to_numpy().reshape(nearest.shape)
            mode_positions = (codes[:, :, None] == codes[:, None]).sum(axis=2).argmax(axis=1)
            losses = self.compute_losses(rows, self.cells[nearest[np.arange(len(rows)), mode_positions]])
        else:
            means = self._to_measure_scale(self.cells[nearest.ravel()]).reshape(nearest.shape).mean(axis=1)
            losses = np.abs(self._to_measure_scale(self.cells[rows]) - means)
        return np.where(observed.any(axis=1), losses, self._compute_median_losses(rows))


def is_scored(features: TableFeatures, codec: TableCodec, column: int) -> bool:
    """Return whether `column` has an error measure. Free text and columns that are not imputed have none."""
    cells = features.frame.to_series(column)
    is_free = isinstance(codec.column_codecs[column], TextCodec) and cells.n_unique() >= 0.8 * cells.count()
    return bool(codec.fillable[column]) and not is_free


def format_error(value: float, measure: str) -> str:
    """Return an error as text, such as `12.0% wrong` or `off by 3.5`."""
    if measure == ERROR_RATE:
        return f"{value:.1%} wrong"
    if measure == ERROR_FACTOR:
        return f"off by a factor of {value:,.2f}"
    size = f"{value:,.0f}" if 100 <= value < 1e12 else f"{value:.3g}"
    return f"off by {size}" + " days" * (measure == ERROR_IN_DAYS)


def describe_column_score(score: dict[str, Any]) -> str:
    """Return a sentence that compares a column's error with both baselines."""
    model_error, median, nearest = (
        format_error(score[key], score["measure"]) for key in ("error", "median", "nearest_rows")
    )
    baseline = "the most frequent value" if score["measure"] == ERROR_RATE else "the median"
    text = f"{score['column']}: {model_error}; {baseline} is {median}, and 5-NN imputation is {nearest}."
    if not score["beats_median"]:
        return f"{text} That is no better than {baseline}."
    return text if score["beats_nearest_rows"] else f"{text} That is no better than 5-NN imputation."
