"""Selects and fits one node type's imputation model, by method and attribute format."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from lacunary.attrs.completion.blocks import BlockModel, SmoothingEstimator
from lacunary.attrs.completion.columns.model import TableModel
from lacunary.attrs.completion.columns.training import fit_columns
from lacunary.attrs.completion.methods.blend import fit_blend
from lacunary.attrs.completion.scores import ColumnHoldout
from lacunary.attrs.completion.task import MIN_ROWS_FOR_HOLDOUT, BlockHoldout, CompletionTask, evaluate_on_holdout
from lacunary.attrs.data.codec import Codec, TableCodec, fit_codec, get_known_mask
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.settings import NEURAL_METHODS
from lacunary.graph import Features, MatrixFeatures, TableFeatures

MAX_MODELLED_COLUMNS = 64
_MAX_NON_VECTOR_WIDTH = 16


@dataclass(frozen=True)
class TypeFit:
    """One node type's model and its held-out predictions."""

    model: BlockModel | TableModel
    holdouts: dict[str, BlockHoldout]
    column_holdouts: list[ColumnHoldout]
    """One per evaluated column of a table."""


def select_codec(operators: GraphOperators, features: Features, method: str, model_all_columns: bool = False) -> Codec:
    """Return the codec for `method`. `auto` treats a narrow matrix with missing cells as a table."""
    if (
        method == "auto"
        and isinstance(features, MatrixFeatures)
        and _should_model_columns(operators, features, model_all_columns)
    ):
        features = as_table(features)
    return fit_codec(features, operators.node_count, rescale=method == "auto")


def build_task(
    operators: GraphOperators, features: dict[str, Features], node_type: str, codec: Codec, seed: int
) -> CompletionTask:
    """Return the task for `node_type`, converting its matrix to a table if `codec` requires one."""
    type_features = features[node_type]
    if isinstance(codec, TableCodec) and isinstance(type_features, MatrixFeatures):
        features = features | {node_type: as_table(type_features)}
    return CompletionTask(operators, features, node_type, codec, seed)


def fit_node_type(task: CompletionTask, method: str, model_all_columns: bool = False) -> TypeFit:
    """Fit `method` and evaluate it on held-out values. `model_all_columns` includes columns with no missing values."""
    features = task.features[task.node_type]
    known = get_known_mask(features)
    estimator = SmoothingEstimator("kriging" if method == "auto" else method)
    if (
        method == "auto"
        and isinstance(features, TableFeatures)
        and _should_model_columns(task.operators, features, model_all_columns)
    ):
        columns = range(known.shape[1]) if model_all_columns else np.flatnonzero(~known.all(axis=0)).tolist()
        model, hidden = fit_columns(task, columns)
        return TypeFit(model, {}, hidden)
    if method == "auto" and task.present.sum() >= MIN_ROWS_FOR_HOLDOUT:
        blend, holdouts = fit_blend(task, model_all_columns)
        return TypeFit(
            BlockModel.from_holdouts(task.codec, blend, holdouts), holdouts, _extract_column_holdouts(task, holdouts)
        )
    estimate = partial(estimate_with_neural_method, method) if method in NEURAL_METHODS else estimator.estimate_blocks
    holdout = evaluate_on_holdout(estimate, task) if model_all_columns or not known.all() else None
    holdouts = {"rows": holdout} if holdout else {}
    blocks = BlockModel.from_holdouts(task.codec, None if method in NEURAL_METHODS else estimator, holdouts)
    return TypeFit(blocks, holdouts, _extract_column_holdouts(task, holdouts))


def fit_and_impute(
    operators: GraphOperators, features: dict[str, Features], node_type: str, method: str, seed: int
) -> Features:
    """Return the features that `complete` would write for `node_type`, skipping validation that `method` does not
    need.
    """
    observed = features[node_type]
    task = build_task(operators, features, node_type, select_codec(operators, observed, method), seed)
    if method == "auto":
        return restore_format(observed, fit_node_type(task, method).model.impute(task).features)
    return task.codec.fill_missing(
        observed,
        estimate_with_neural_method(method, task)
        if method in NEURAL_METHODS
        else SmoothingEstimator(method).estimate_blocks(task),
    )


def estimate_with_neural_method(method: str, task: CompletionTask) -> list[np.ndarray]:
    """Train the neural `method` on the task's features, and return an estimate per block."""
    from lacunary.attrs.neural import fit

    graph = replace(task.operators.graph, features=task.features)
    return list(fit(graph, method, codecs={task.node_type: task.codec}, seed=task.seed).estimate_blocks(task.node_type))


def as_table(matrix: MatrixFeatures) -> TableFeatures:
    """Return `matrix` as a table with the columns x0, x1 and so on."""
    values = matrix.values if isinstance(matrix.values, np.ndarray) else matrix.values.toarray()
    names = [f"x{index}" for index in range(values.shape[1])]
    cells = np.where(matrix.present[:, None], values, np.nan).astype(np.float64)
    return TableFeatures(pl.DataFrame(cells, names, orient="row").fill_nan(None), dict.fromkeys(names, "number"))


def restore_format(observed: Features, filled: Features) -> Features:
    """Return `filled` as a matrix if `observed` is one."""
    if isinstance(observed, TableFeatures) or isinstance(filled, MatrixFeatures):
        return filled
    return MatrixFeatures(
        filled.frame.to_numpy(order="c").astype(observed.values.dtype), np.ones(filled.frame.height, bool)
    )


def _should_model_columns(operators: GraphOperators, features: Features, model_all_columns: bool) -> bool:
    """Return whether each column gets a model. Very wide tables, and vectors missing only as whole rows, do not."""
    is_table = isinstance(features, TableFeatures)
    width = features.frame.width if isinstance(features, TableFeatures) else features.values.shape[1]
    if width > MAX_MODELLED_COLUMNS and (model_all_columns or not is_table):
        return False
    known = get_known_mask(features)
    if (~known.all(axis=0)).sum() > MAX_MODELLED_COLUMNS:
        return False
    has_partial_rows = bool((known.any(axis=1) & ~known[:, known.any(axis=0)].all(axis=1)).any())
    if has_partial_rows or not operators.graph.relations:
        return True
    return isinstance(features, TableFeatures) and (
        width <= _MAX_NON_VECTOR_WIDTH or set(features.kinds.values()) != {"number"}
    )


def _extract_column_holdouts(task: CompletionTask, holdouts: dict[str, BlockHoldout]) -> list[ColumnHoldout]:
    """Return the held-out predictions for a table's columns with the most missing values."""
    codec = task.codec
    holdout = holdouts.get("cells") or holdouts.get("rows")
    if not isinstance(codec, TableCodec) or holdout is None:
        return []
    missing_counts = (~get_known_mask(task.features[task.node_type])).sum(axis=0)
    column_holdouts = []
    for index in np.sort(np.argsort(-missing_counts, kind="stable")[:MAX_MODELLED_COLUMNS]).tolist():
        span = codec.get_slice(index)
        if missing_counts[index] and (known := holdout.truth.known[:, span.start]).any():
            column_holdouts.append(
                ColumnHoldout(index, holdout.rows[known], codec.decode(holdout.estimate[known, span], index))
            )
    return column_holdouts
