"""`evaluate`: measures imputation and classification on held-out values and labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import numpy as np
import polars as pl

from lacunary.attrs.api.embed import compute_embeddings
from lacunary.attrs.classification.leakage import split_labels_from_inputs
from lacunary.attrs.completion.diagnostics import (
    FitDiagnostics,
    build_column_table,
    build_importance_table,
    compute_diagnostics,
)
from lacunary.attrs.completion.fit import MAX_MODELLED_COLUMNS, build_task, fit_node_type, select_codec
from lacunary.attrs.completion.task import MIN_ROWS_FOR_HOLDOUT
from lacunary.attrs.data.labels import NodeLabels, read_labels
from lacunary.attrs.data.schema import get_observed_features
from lacunary.attrs.data.source_types import find_attribute_source_types
from lacunary.attrs.evaluation.classification import (
    SVM_TRAINING_FRACTIONS,
    LabelSplit,
    evaluate_classifiers,
    get_interval_columns,
    score_linear_svm,
)
from lacunary.attrs.evaluation.missingness import compute_coverage
from lacunary.attrs.evaluation.sweep import ALL_NODES_BUCKET, MaskingSweep
from lacunary.attrs.settings import (
    CLASSIFICATION_METHODS,
    COMPLETION_METHODS,
    NEURAL_METHODS,
    LabelSettings,
    SettingsSource,
    check_method,
    resolve_settings,
)
from lacunary.console import format_count, print_note, track
from lacunary.errors import InputError
from lacunary.graph import Graph, GraphSource, TableFeatures, read_graph
from lacunary.io.tables import TableSource
from lacunary.metrics.bootstrap import estimate_mean_interval

MAX_SEEDS = 100
_MIN_LABEL_COUNT = 10
_RANDOM_SPLIT_DESCRIPTION = "a random 20% of the labelled nodes for each seed, because no labelled row is marked `test`"


@dataclass(frozen=True)
class AttrsEvaluation:
    """`lacunary.report.attrs.write` turns this into a report directory. Scores have `value`, `low` and `high`."""

    node_type: str
    source: str | None
    """The type whose rows were hidden; None if `node_type` reaches too few attributes."""
    coverage: pl.DataFrame
    sweep: pl.DataFrame | None
    """By `missing`, `share`, coverage `bucket`, `method` and `metric`."""
    classification: pl.DataFrame | None
    """By `method` and `metric`, with nothing hidden."""
    svm: pl.DataFrame | None
    """By `method` and the `share` of test nodes that the SVM learns from."""
    test_nodes: int
    protocol: str
    """A description of how the test nodes were selected."""
    seeds: list[int]
    hashes: dict[str, str]
    columns: pl.DataFrame | None = None
    """For a table, each column's error in its own units, as in `Completion.columns`."""
    column_importance: pl.DataFrame | None = None
    """By `column` and `input`."""
    classes: pl.DataFrame | None = None
    """The default classifier's `recall`, `precision` and `auc` on each class."""
    importance: pl.DataFrame | None = None
    """The columns and relations that move the default classifier."""

    @property
    def metrics(self) -> dict[str, Any]:
        """What metrics.json holds. `test` is the default classifier."""
        metrics: dict[str, Any] = {"type": self.node_type, "coverage": self.coverage.to_dicts()}
        if self.classification is not None:
            metrics["test"] = dict(self.classification.filter(method="auto")["metric", "value"].rows())
            if self.classes is not None:
                metrics["test"]["auc"] = self.classes["auc"].mean()
            metrics["protocol"] = self.protocol
        sweep = None if self.sweep is None else self.sweep.filter(bucket=ALL_NODES_BUCKET).drop("bucket")
        tables = {"classification": self.classification, "sweep": sweep, "svm": self.svm}
        tables |= {"columns": self.columns, "classes": self.classes, "importance": self.importance}
        return metrics | {name: table.to_dicts() for name, table in tables.items() if table is not None}


def evaluate(
    graph: GraphSource,
    node_type: str | None = None,
    labels: TableSource | None = None,
    *,
    column: str | None = None,
    test: TableSource | None = None,
    methods: str | Sequence[str] | None = None,
    seeds: int = 5,
    svm: bool = False,
    seed: int | None = None,
    minus_one: Literal["unlabelled", "class"] | None = None,
    keep_copies: bool | None = None,
    settings: SettingsSource = None,
) -> AttrsEvaluation:
    """Score imputation and, with labels, classification at increasing rates of missing rows and cells.

    Args:
        graph: A graph directory, one table of edges, or a `Graph`.
        node_type: By default the type with most known rows.
        labels: A table of the id, `label`, and optionally `split`.
        column: In place of `labels`, the column of the type's own table that holds them.
        test: Test labels. By default the rows marked `test`, or else a random 20%.
        methods: The methods to compare, or "all". By default all non-neural methods.
        seeds: The number of repetitions of each experiment.
        svm: Also run the HGNN-AC paper's SVM protocol.
        seed: The first seed.
        minus_one: As for `classify`.
        keep_copies: As for `classify`.
        settings: `LabelSettings`, a mapping of its fields, or a TOML file. Its method is compared too.

    Returns:
        The tables that `lacunary.report.attrs.write` turns into a report.

    Example:
        >>> evaluate("graph", "paper", "labels.csv", seeds=1).classes
    """
    resolved = resolve_settings(
        LabelSettings, settings, COMPLETION_METHODS, seed=seed, minus_one=minus_one, keep_copies=keep_copies
    )
    method_names = _resolve_methods(methods, resolved.method)
    has_labels = labels is not None or column is not None
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"seeds must be between 1 and {MAX_SEEDS}; got {seeds}.")
    if not has_labels and (test is not None or svm):
        raise InputError("--test and --svm require training labels. Add --type and --labels.")
    if has_labels and node_type is None:
        raise InputError("Labels require --type, the node type of the labelled nodes.")
    graph = read_graph(graph)
    hashes = graph.compute_hashes()
    seed_values = list(range(resolved.seed, resolved.seed + seeds))
    if node_type is None:
        if not (observed := get_observed_features(graph)):
            raise InputError(
                "No node has attributes, so only classification can be evaluated. Add --type and --labels."
            )
        node_type = max(observed, key=lambda name: observed[name].present.sum())
    graph.find_indices(node_type, pl.Series([], dtype=pl.String))
    protocol = ""
    splits: dict[int, LabelSplit] = {}
    if has_labels:
        node_labels, graph = split_labels_from_inputs(graph, node_type, labels, column, resolved)
        protocol, splits = _build_label_splits(graph, node_type, node_labels, test, seed_values)
    source = find_attribute_source_types(graph).get(node_type, (node_type, node_type))[1]
    can_hold_out = source in graph.features and graph.features[source].present.sum() >= MIN_ROWS_FOR_HOLDOUT
    if not has_labels and not can_hold_out:
        raise InputError(
            f"Fewer than {MIN_ROWS_FOR_HOLDOUT} {source} nodes have attributes, which is too few for a hold-out "
            "set. Add --labels."
        )
    classifiers = [name for name in CLASSIFICATION_METHODS if name in method_names]
    sweep = MaskingSweep(graph, node_type, source, method_names)
    scores = evaluate_classifiers(graph, node_type, splits, classifiers) if splits else None
    diagnostics = {source: _evaluate_columns(sweep, seed_values[0])} if can_hold_out else {}
    columns = build_column_table(diagnostics)
    return AttrsEvaluation(
        node_type,
        source if can_hold_out else None,
        compute_coverage(graph),
        _run_sweep(sweep, seed_values, splits) if can_hold_out else None,
        scores.overall if scores else None,
        run_svm_protocol(graph, node_type, splits, classifiers) if svm else None,
        len(splits[seed_values[0]].test.nodes) if splits else 0,
        protocol,
        seed_values,
        hashes,
        columns if columns.height else None,
        build_importance_table(diagnostics) if columns.height else None,
        scores.by_class if scores else None,
        scores.importance if scores else None,
    )


def _evaluate_columns(sweep: MaskingSweep, seed: int) -> FitDiagnostics:
    """Return the per-column validation errors that `complete` reports, with no additional masking."""
    features = sweep.graph.features[sweep.source]
    if not isinstance(features, TableFeatures):
        return FitDiagnostics([], [], {})
    task = build_task(
        sweep.operators,
        get_observed_features(sweep.graph),
        sweep.source,
        select_codec(sweep.operators, features, "auto"),
        seed,
    )
    return compute_diagnostics(
        task, "auto", fit_node_type(task, "auto", model_all_columns=features.frame.width <= MAX_MODELLED_COLUMNS)
    )


def run_svm_protocol(
    graph: Graph, node_type: str, splits: dict[int, LabelSplit], methods: Sequence[str]
) -> pl.DataFrame:
    """Return the SVM's macro-F1 on each method's embeddings, by training fraction."""
    runs = []
    for method, seed in track([*product(methods, splits)], "SVM protocol"):
        vectors = compute_embeddings(graph, node_type, splits[seed].train, method, 64, seed)
        runs += [
            (method, fraction, score_linear_svm(vectors, splits[seed].test, fraction, seed))
            for fraction in SVM_TRAINING_FRACTIONS
        ]
    return _aggregate_over_seeds(runs, "method", "share")


def _resolve_methods(requested: str | Sequence[str] | None, settings_method: str) -> list[str]:
    """Return the validated method names. `auto` and `mean` are always included, since the report compares them."""
    if requested is None or requested == "all":
        requested = [name for name in COMPLETION_METHODS if requested or name not in NEURAL_METHODS]
    names = [name.strip() for name in (requested.split(",") if isinstance(requested, str) else requested)]
    for name in names:
        check_method(name)
    return [name for name in COMPLETION_METHODS if name in ("auto", "mean", settings_method, *names)]


def _build_label_splits(
    graph: Graph, node_type: str, node_labels: NodeLabels, test: TableSource | None, seeds: list[int]
) -> tuple[str, dict[int, LabelSplit]]:
    """Return a description and each seed's split.

    The test set is `test`, else the rows marked `test`, else a random fifth.
    """
    if test is not None:
        test_labels = read_labels(test, graph, node_type, reference=node_labels)
        if not test_labels.truth[:, : len(node_labels.classes)].any():
            raise InputError(
                f"The test labels ({test_labels.classes[-1]!r}) have no class in common with the training labels "
                f"({node_labels.classes[0]!r}). "
                "Use the same spelling."
            )
        truth = np.pad(node_labels.truth, ((0, 0), (0, len(test_labels.classes) - len(node_labels.classes))))
        node_labels = replace(node_labels, truth=truth, classes=test_labels.classes)
        if (is_overlap := np.isin(node_labels.nodes, test_labels.nodes)).any():
            print_note(
                f"Excluded {format_count(int(is_overlap.sum()), 'node')} from training, because they are also in "
                "the test labels."
            )
        protocol = "the rows of the test table"
        splits = dict.fromkeys(seeds, LabelSplit(node_labels.take(~is_overlap), test_labels))
    else:
        is_test = node_labels.splits == "test"
        protocol = "the labelled rows marked `test`" if is_test.any() else _RANDOM_SPLIT_DESCRIPTION
        test_masks = {seed: is_test if is_test.any() else node_labels.assign_folds(5, seed) == 0 for seed in seeds}
        splits = {
            seed: LabelSplit(node_labels.take(~rows), node_labels.take(rows)) for seed, rows in test_masks.items()
        }
    if min(len(splits[seeds[0]].train.nodes), 5 * len(splits[seeds[0]].test.nodes)) < _MIN_LABEL_COUNT:
        raise InputError(
            f"Too few labels to evaluate: at least {_MIN_LABEL_COUNT} are required for training, and 2 more for "
            "testing."
        )
    return protocol, splits


def _run_sweep(sweep: MaskingSweep, seeds: list[int], splits: dict[int, LabelSplit]) -> pl.DataFrame:
    """Run every masking experiment for every seed, and return the aggregated scores."""
    runs = [
        (pattern, fraction, *score)
        for (pattern, fraction), seed in track([*product(sweep.experiments, seeds)], "Hiding and filling")
        for score in sweep.run(fraction, pattern, seed, splits.get(seed))
    ]
    return _aggregate_over_seeds(runs, "missing", "share", "bucket", "method", "metric")


def _aggregate_over_seeds(runs: Sequence[tuple[Any, ...]], *keys: str) -> pl.DataFrame:
    """Return the mean `value` and its interval (`low`, `high`) for each combination of `keys`."""
    grouped = pl.DataFrame(runs, [*keys, "value"], orient="row").group_by(keys, maintain_order=True).agg("value")
    intervals = pl.DataFrame(
        get_interval_columns(estimate_mean_interval(values)) for values in grouped["value"].to_list()
    )
    # The t-interval is unbounded, but scores are non-negative, and only relative_error can exceed 1.
    upper_limit = pl.when(pl.col("metric") == "relative_error").then(np.inf).otherwise(1) if "metric" in keys else 1
    return grouped.drop("value").hstack(intervals).with_columns(pl.col("low", "high").clip(0, upper_limit))
