"""Fits each column's model on its known cells. Every input derived from the target is computed out of fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.attrs.completion.columns.categorical import CategoryModel
from lacunary.attrs.completion.columns.examples import ColumnExamples
from lacunary.attrs.completion.columns.gaussian import RobustGaussian
from lacunary.attrs.completion.columns.inputs import ColumnInputs
from lacunary.attrs.completion.columns.model import ColumnModel, TableInputs, TableModel
from lacunary.attrs.completion.columns.numeric import NumberModel
from lacunary.attrs.completion.columns.target_encoding import (
    MAX_DENSE_LEVELS,
    RowGrouping,
    TargetEncoding,
    compute_group_means,
    encode_out_of_fold,
    list_groupings,
    select_groupings,
)
from lacunary.attrs.completion.scores import ColumnHoldout
from lacunary.attrs.completion.task import MIN_ROWS_FOR_HOLDOUT, CompletionTask
from lacunary.attrs.data.codec import TableCodec
from lacunary.attrs.data.columns import CategoryCodec, TextCodec, count_levels, encode_levels
from lacunary.attrs.data.paths import list_closed_paths, list_directed_paths
from lacunary.attrs.data.sources import fit_sources
from lacunary.attrs.data.views import fit_principal_projection
from lacunary.console import track
from lacunary.runtime.threads import map_concurrently

_FOLD_COUNT, _MAX_TRAINING_ROWS, _CONTEXT_WIDTH = 10, 20_000, 16
_MAX_TEN_FOLD_COST = 10**8
"""In edges x encoded columns. Above it, graph estimates use five folds."""
_MAX_GAUSSIAN_WIDTH, _MAX_GAUSSIAN_ROWS, _MIN_ROWS_PER_VARIABLE = 40, 4_000, 10
_MAX_IMPORTANCE_ROWS, _MAX_IMPORTANCE_SOURCES = 500, 80


def fit_columns(task: CompletionTask, columns: Sequence[int]) -> tuple[TableModel, list[ColumnHoldout]]:
    """Return the models of `columns` and their out-of-fold predictions.

    Constant and nearly empty columns are skipped.
    """
    operators = task.operators
    assert isinstance(task.codec, TableCodec)
    paths = [*list_closed_paths(operators, task.node_type), *list_directed_paths(operators, task.node_type)]
    other_features = {name: features for name, features in task.features.items() if name != task.node_type}
    sources = fit_sources(operators, other_features, 32, task.seed) if other_features else []
    context = fit_principal_projection(operators, other_features, sources, task.node_type, _CONTEXT_WIDTH, task.seed)
    table = TableInputs(task, task.codec, paths, context)
    counts = table.known.sum(axis=0)
    columns = [
        column_index
        for column_index in columns
        if task.codec.fillable[column_index]
        and counts[column_index] >= MIN_ROWS_FOR_HOLDOUT
        and table.frame.to_series(column_index).drop_nulls().n_unique() > 1
    ]
    if not columns:
        return TableModel(task.codec, paths, context, {}), []
    training = _ColumnTrainer.prepare(table)
    fitted = list(track(map_concurrently(training.fit, columns), f"Modelling {task.node_type}'s columns", len(columns)))
    models = {column_index: model for column_index, (model, _) in zip(columns, fitted, strict=True)}
    return TableModel(task.codec, paths, context, models), [cells for _, cells in fitted]


@dataclass(frozen=True)
class _ColumnTrainer:
    """The training state that all columns of one table share."""

    table: TableInputs
    order: np.ndarray
    """A random permutation of the rows. Each column trains on its first known rows."""
    sample: np.ndarray
    """The rows that any column learns from, ascending."""
    smoothed: list[np.ndarray]
    """Each smoother's out-of-fold estimates for `sample`."""
    gaussian: RobustGaussian | None

    @staticmethod
    def prepare(table: TableInputs) -> _ColumnTrainer:
        """Sample the training rows, and compute their out-of-fold graph estimates and the Gaussian."""
        order = np.random.default_rng(table.task.seed).permutation(table.frame.height)
        known = table.known[order, :-1]
        used = known & (known.cumsum(axis=0) <= _MAX_TRAINING_ROWS)
        sample = np.sort(order[used.any(axis=1)])
        fold_count = (
            _FOLD_COUNT
            if table.task.operators.adjacency.nnz * table.block.values.shape[1] < _MAX_TEN_FOLD_COST
            else _FOLD_COUNT // 2
        )
        fold_count = max(1, int(np.ceil(fold_count * (used.sum(axis=0) / np.maximum(known.sum(axis=0), 1)).max())))
        row_folds = np.full(len(order), -1)
        row_folds[order[used.any(axis=1)]] = np.arange(len(sample)) % fold_count
        smoothed = [np.zeros((len(sample), table.block.values.shape[1]), np.float32) for _ in table.smoothers]
        for fold in track(range(fold_count * bool(smoothed)), f"Evaluating graph estimators on {table.task.node_type}"):
            visible = table.block.mask((row_folds == fold)[:, None])
            for estimates, smoother in zip(smoothed, table.smoothers.values(), strict=True):
                estimates[row_folds[sample] == fold] = smoother(visible)[row_folds == fold]
        scalars = table.shared.take(order[known.any(axis=1)][:_MAX_GAUSSIAN_ROWS]).to_matrix("scalar")
        can_fit_gaussian = 1 < scalars.shape[1] <= min(_MAX_GAUSSIAN_WIDTH, len(scalars) // _MIN_ROWS_PER_VARIABLE)
        return _ColumnTrainer(table, order, sample, smoothed, RobustGaussian.fit(scalars) if can_fit_gaussian else None)

    @cached_property
    def groupings(self) -> list[RowGrouping]:
        return list_groupings(self.table.features)

    def fit(self, column_index: int) -> tuple[ColumnModel, ColumnHoldout]:
        """Return one column's model and its out-of-fold predictions."""
        table = self.table
        cells = table.frame.to_series(column_index)
        known = self.order[table.known[self.order, column_index]]
        rows = known[:_MAX_TRAINING_ROWS]
        levels = _get_category_levels(table.codec, cells, column_index)
        if levels is None:
            column_slice = table.codec.get_slice(column_index)
            truth = (
                table.codec.column_codecs[column_index].encode(cells[known]) - table.codec.mean[column_slice]
            ) / table.codec.scale[column_slice]
            targets = sparse.csr_array(np.pad(truth, ((0, 0), (0, 1)), constant_values=1))
        else:
            truth = encode_levels(cells[known], levels)
            targets = sparse.csr_array((np.ones(len(truth)), (np.arange(len(truth)), truth)), (len(truth), len(levels)))
        encodings, votes = [], []
        for grouping_index in select_groupings(
            column_index, self.groupings, levels is not None and len(levels) > MAX_DENSE_LEVELS
        ):
            groups = self.groupings[grouping_index](table.frame)[known]
            encodings.append(TargetEncoding(self.groupings[grouping_index], compute_group_means(groups, targets)))
            votes.append(encode_out_of_fold(groups, targets, np.arange(len(known)) % _FOLD_COUNT, np.arange(len(rows))))
        positions = np.searchsorted(self.sample, rows)
        smoothed = [estimates[positions, table.codec.get_slice(column_index)] for estimates in self.smoothed]
        inputs = table.build_column_inputs(column_index, rows, levels, smoothed, encodings, votes)
        rng = np.random.default_rng([table.task.seed, column_index])
        examples = ColumnExamples.build(inputs, table.known[rows], table.known[~table.known[:, column_index]], rng)
        truth = truth[: len(rows)]
        scored = examples.scored_rows
        predictor: NumberModel | CategoryModel
        if levels is None:
            coverage = (
                partial(_compute_coverage, table.codec, column_index, cells[rows[scored]])
                if cells.dtype.is_numeric()
                else None
            )
            predictor, estimates = NumberModel.fit(examples, truth, self._get_column_gaussian(column_index), coverage)
            filled = table.codec.decode(estimates, column_index)
        else:
            predictor, selected = CategoryModel.fit(examples, truth, levels)
            filled = levels.gather(selected)
        alternatives = {
            name: table.codec.decode(estimate[scored], column_index)
            for name, estimate in zip(table.smoothers, smoothed, strict=True)
        }
        importance = partial(_compute_importance, predictor, examples, truth)
        hidden = ColumnHoldout(
            column_index, rows[scored], filled, examples.hidden[scored, :-1], alternatives, importance
        )
        return ColumnModel(predictor, encodings), hidden

    def _get_column_gaussian(self, column_index: int) -> RobustGaussian | None:
        """Return the Gaussian with this column as its last variable, or None if it does not cover the column."""
        scalars = [part.column for part in self.table.shared.groups if part.role == "scalar"]
        if self.gaussian is None or column_index not in scalars:
            return None
        return self.gaussian.select_variables(
            sorted(range(len(scalars)), key=lambda position: scalars[position] == column_index)
        )


def _get_category_levels(codec: TableCodec, cells: pl.Series, column_index: int) -> pl.Series | None:
    """Return all levels of a categorical column or of text with repeated values; otherwise None."""
    column_codec = codec.column_codecs[column_index]
    if isinstance(column_codec, CategoryCodec) and column_codec.is_ordinal:
        return column_codec.levels
    if isinstance(column_codec, CategoryCodec) or (
        isinstance(column_codec, TextCodec) and cells.n_unique() < 0.8 * cells.count()
    ):
        return count_levels(cells)["value"]
    return None


def _compute_coverage(
    codec: TableCodec, column_index: int, truth: pl.Series, estimates: np.ndarray, bounds: np.ndarray
) -> float:
    """Return the fraction of `truth` that lies within the decoded `bounds` or equals the decoded estimate."""
    low, high = codec.decode_bounds(bounds, column_index)
    return float((truth.is_between(low, high) | (truth == codec.decode(estimates, column_index))).to_numpy().mean())


def _compute_importance(
    predictor: NumberModel | CategoryModel, examples: ColumnExamples, truth: np.ndarray
) -> dict[str, float]:
    """Return the increase in validation loss when each source's inputs are permuted."""
    rows = np.flatnonzero(examples.folds[: examples.row_count] == 0)[:_MAX_IMPORTANCE_ROWS]
    inputs: ColumnInputs = examples.inputs.take(rows)
    order = np.roll(np.arange(len(rows)), 1)
    loss = predictor.compute_loss(inputs, truth[rows])
    sources = _select_importance_sources(inputs, truth[rows])
    return {
        source: predictor.compute_loss(inputs.permute_source(source, order), truth[rows]) - loss for source in sources
    }


def _select_importance_sources(inputs: ColumnInputs, truth: np.ndarray) -> list[str]:
    """Return the sources to permute: the scalars that covary most with the target, and all others."""
    target = truth.reshape(len(truth), -1)[:, 0] - truth.mean()
    others = [part.source for part in inputs.groups if part.role != "scalar"]
    scalars = {
        part.source: abs(np.nan_to_num(part.values[:, 0]) @ target) for part in inputs.groups if part.role == "scalar"
    }
    return list(dict.fromkeys([*sorted(scalars, key=lambda name: -scalars[name])[:_MAX_IMPORTANCE_SOURCES], *others]))
