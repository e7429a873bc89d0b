"""The held-out errors and importances of a fit, and their text summary."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from lacunary.attrs.completion.fit import TypeFit
from lacunary.attrs.completion.imputed import ImputedFeatures
from lacunary.attrs.completion.scores import SCORE_SCHEMA, ColumnScorer, describe_column_score, is_scored
from lacunary.attrs.completion.task import CompletionTask
from lacunary.attrs.data.codec import TableCodec
from lacunary.attrs.importance import format_top_inputs, normalize_importances
from lacunary.attrs.storage import stored
from lacunary.console import format_count
from lacunary.graph import Graph, TableFeatures


@stored("Findings", "methods", "columns", "importance")
@dataclass(frozen=True)
class FitDiagnostics:
    """The held-out errors and importances of one node type."""

    methods: list[tuple[str, str, float]]
    """Tuples of (missingness pattern, method, squared error relative to the column mean's)."""
    columns: list[dict[str, Any]]
    importance: dict[str, dict[str, float]]
    """For each column, each input's fraction of the importance."""


def compute_diagnostics(task: CompletionTask, method: str, fitted: TypeFit) -> FitDiagnostics:
    """Score the held-out predictions in `fitted`."""
    methods = [
        (pattern, name, holdout.compute_relative_error(estimate))
        for pattern, holdout in fitted.holdouts.items()
        for name, estimate in ({method: holdout.estimate} | holdout.alternatives).items()
        if pattern != "lone"
    ]
    features = task.features[task.node_type]
    if not fitted.column_holdouts:
        return FitDiagnostics(methods, [], {})
    assert isinstance(features, TableFeatures) and isinstance(task.codec, TableCodec)
    block = next(task.iter_blocks())
    columns, importance = [], {}
    errors: dict[str, list[float]] = {}
    for column_holdout in fitted.column_holdouts:
        name = features.frame.columns[column_holdout.column]
        importance[name] = normalize_importances(column_holdout.importance())
        if is_scored(features, task.codec, column_holdout.column):
            scorer = ColumnScorer(features, task.codec, block, column_holdout.column)
            columns.append(scorer.score(column_holdout))
            for method_name, filled in ({method: column_holdout.filled} | column_holdout.alternatives).items():
                errors.setdefault(method_name, []).append(scorer.compute_relative_error(column_holdout.rows, filled))
    methods = methods or [("cells", name, float(np.mean(method_errors))) for name, method_errors in errors.items()]
    return FitDiagnostics(methods, columns, importance)


def build_column_table(diagnostics: dict[str, FitDiagnostics]) -> pl.DataFrame:
    """Return one row of errors per node type and column."""
    return pl.DataFrame(
        [{"type": name, **row} for name, type_diagnostics in diagnostics.items() for row in type_diagnostics.columns],
        SCORE_SCHEMA,
    )


def build_importance_table(diagnostics: dict[str, FitDiagnostics]) -> pl.DataFrame:
    """Return one row per node type, column and input."""
    rows = [
        (name, column, *pair)
        for name, type_diagnostics in diagnostics.items()
        for column, fractions in type_diagnostics.importance.items()
        for pair in fractions.items()
    ]
    return pl.DataFrame(rows, {"type": str, "column": str, "input": str, "share": float}, orient="row")


def summarize_completion(
    graph: Graph,
    imputed: dict[str, ImputedFeatures],
    diagnostics: dict[str, FitDiagnostics],
    source_types: dict[str, tuple[str, str]],
) -> list[str]:
    """Return the summary lines for every node type of `graph`."""
    lines = [
        line
        for name, type_diagnostics in diagnostics.items()
        for line in _summarize_node_type(name, imputed[name], type_diagnostics)
    ]
    for name, (_, source_type) in source_types.items():
        lines.append(
            f"{name}: has no attributes, so it was imputed from its neighbours, with the columns of {source_type}."
        )
    return lines + [
        f"{name}: not imputed, because it has no path to a node type with attributes."
        for name in graph.ids
        if name not in imputed
    ]


def _summarize_node_type(name: str, filled: ImputedFeatures, type_diagnostics: FitDiagnostics) -> list[str]:
    imputed_mask = filled.imputed_mask
    if not (cell_count := int(imputed_mask.sum())):
        return [f"{name}: has no missing values{'' if filled.known.all() else ' that can be filled'}."]
    heading = (
        f"{name}: filled {format_count(cell_count, 'cell')} in "
        f"{format_count(int(imputed_mask.any(axis=1).sum()), 'row')}."
    )
    if not type_diagnostics.methods:
        return [f"{heading} There are too few known values to validate the result."]
    if not type_diagnostics.columns:
        pattern_errors = [
            (kind, error)
            for kind, method, error in type_diagnostics.methods
            if method == type_diagnostics.methods[0][1]
        ]
        return [" ".join([heading, *(_describe_relative_error(kind, error) for kind, error in pattern_errors)])]
    assert isinstance(filled.features, TableFeatures)
    imputed_counts = dict(zip(filled.features.frame.columns, imputed_mask.sum(axis=0), strict=True))
    lines = [f"{heading} Error on held-out cells:"]
    for score in (score for score in type_diagnostics.columns if imputed_counts[score["column"]]):
        inputs = format_top_inputs(type_diagnostics.importance[score["column"]]) if score["beats_median"] else ""
        lines.append(f"  {describe_column_score(score)}" + (f" Top inputs: {inputs}." if inputs else ""))
    return lines


def _describe_relative_error(pattern: str, error: float) -> str:
    change = 1 - error
    comparison = f"{abs(change):.1%} {'below' if change > 0 else 'above'}" if round(change, 3) else "the same as"
    return f"On held-out {pattern}, the squared error was {comparison} that of the column mean."
