"""The stored imputation model, which applies to any graph or table with the training schema."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from lacunary.attrs import storage
from lacunary.attrs.completion.blocks import BlockModel
from lacunary.attrs.completion.columns.model import TableModel
from lacunary.attrs.completion.diagnostics import FitDiagnostics, compute_diagnostics, summarize_completion
from lacunary.attrs.completion.fit import build_task, fit_node_type, restore_format, select_codec
from lacunary.attrs.completion.imputed import BoundsFunction, ImputedFeatures
from lacunary.attrs.completion.result import Completion
from lacunary.attrs.data.codec import Codec, get_known_mask
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.schema import GraphSchema, get_observed_features
from lacunary.attrs.data.source_types import NeighbourMean, find_attribute_source_types
from lacunary.attrs.data.table import InputTable, read_graph_or_table
from lacunary.attrs.loading import load_model
from lacunary.attrs.settings import NEURAL_METHODS, FitSettings
from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.graph import Features, Graph, GraphSource, TableFeatures, TableOptions
from lacunary.io import limits

if TYPE_CHECKING:
    from lacunary.attrs.neural.fitted import NeuralWeights

KIND = "model of attrs complete"
MAX_CELLS = 10**9


@storage.stored("CompletionModel", "method", "schema", "types", "lenders", "neural", "findings")
@dataclass(frozen=True, repr=False)
class CompletionModel:
    """The model that `complete(..., save=...)` stores, for imputing later data."""

    method: str
    schema: GraphSchema
    type_models: dict[str, BlockModel | TableModel]
    source_types: dict[str, tuple[str, str]]
    """For each type with no attributes, the type that it averages and the type whose columns it gets."""
    neural: NeuralWeights | None
    diagnostics: dict[str, FitDiagnostics]

    @staticmethod
    def fit(graph: Graph, operators: GraphOperators, settings: FitSettings, model_all_columns: bool) -> CompletionModel:
        """Fit a model for each node type with attributes.

        `model_all_columns` includes columns with no missing values.
        """
        method = settings.method
        observed = get_observed_features(graph)
        if not observed:
            raise InputError(
                "No node has attributes. Pass a table, or a directory whose graph.toml has a [features.TYPE] section."
            )
        codecs = {
            name: select_codec(operators, features, method, model_all_columns) for name, features in observed.items()
        }
        source_types = find_attribute_source_types(graph)
        _check_size(graph, codecs, source_types)
        neural = None
        if method in NEURAL_METHODS:
            from lacunary.attrs.neural import fit

            neural = fit(graph, method, codecs=codecs, seed=settings.seed).weights
        type_models, diagnostics = {}, {}
        for name, codec in codecs.items():
            task = build_task(operators, observed, name, codec, settings.seed)
            fitted = fit_node_type(task, method, model_all_columns)
            type_models[name] = fitted.model
            diagnostics[name] = compute_diagnostics(task, method, fitted)
        return CompletionModel(method, GraphSchema.from_graph(graph), type_models, source_types, neural, diagnostics)

    @staticmethod
    def load(path: str | Path) -> CompletionModel:
        """Read a directory that `save` wrote. No code in it is run.

        Raises:
            InputError: If it holds another kind of model, a newer format, or a changed file.
        """
        return load_model(path, KIND)

    def save(self, path: str | Path) -> None:
        """Write the model to the directory `path` atomically."""
        storage.save(self, path, KIND)

    def complete(self, data: GraphSource, **options: Unpack[TableOptions]) -> Completion:
        """Impute new data without refitting.

        Args:
            data: A graph with the relations and columns of the fit, and any nodes and edges; or, for a model of
                one table, any rows with its columns.
            **options: How a table is written, as for `attrs.complete`.

        Returns:
            The same as `attrs.complete`. Its errors are those measured during fitting.

        Example:
            >>> CompletionModel.load("model").complete("later.csv").table()
        """
        with self.schema.use_for_reading():
            graph, table = read_graph_or_table(data, **options)
        if (table is None) != bool(self.schema.relations):
            fitted_on = "a graph. Pass a graph directory" if table else "a single table. Pass a table"
            raise InputError(f"This model was fitted on {fitted_on} with the same columns.")
        if unknown := [name for name in get_observed_features(graph) if name not in self.type_models]:
            raise InputError(f"{unknown[0]!r} has attributes, but had none in the training data. Refit the model.")
        aligned = self.schema.align(graph)
        return self.impute(aligned, GraphOperators(aligned), table, graph)

    def impute(
        self, graph: Graph, operators: GraphOperators, table: InputTable | None, full_graph: Graph
    ) -> Completion:
        """Impute `graph`, which is `full_graph` aligned to the schema.

        The rest of `full_graph` is returned unchanged.
        """
        observed = {name: graph.features[name] for name in self.type_models}
        _check_size(graph, {name: model.codec for name, model in self.type_models.items()}, self.source_types)
        neural = self.neural.bind(graph) if self.neural else None
        imputed: dict[str, ImputedFeatures] = {}
        for name, model in self.type_models.items():
            _report_unfilled_columns(name, model.codec, observed[name])
            task = build_task(operators, observed, name, model.codec, 0)
            imputed[name] = (
                model.impute(task, neural.estimate_blocks(name))
                if neural and isinstance(model, BlockModel)
                else model.impute(task)
            )
        for name, (neighbour, _) in self.source_types.items():
            mean = NeighbourMean(operators, name, neighbour)
            estimates = (
                neural.estimate_blocks(name)
                if neural
                else mean.estimate_blocks(imputed[neighbour].codec.iter_blocks(imputed[neighbour].features))
            )
            imputed[name] = _impute_from_neighbours(mean, imputed[neighbour], name, estimates)
        templates = observed | {name: observed[source_type] for name, (_, source_type) in self.source_types.items()}
        features = {name: restore_format(templates[name], result.features) for name, result in imputed.items()}
        filled = {name: result.imputed_mask for name, result in imputed.items()}
        confidence = {name: result.full_confidence for name, result in imputed.items()}
        for name, imputed_table in features.items():
            if isinstance(imputed_table, TableFeatures) and isinstance(
                full_table := full_graph.features.get(name), TableFeatures
            ):
                # A column that was empty in training keeps the cells of the input.
                is_used = ~np.isin(imputed_table.frame.columns, self.schema.empty_columns.get(name, []))
                if not is_used.all():
                    kinds = dict(compress(imputed_table.kinds.items(), is_used))
                    used_table = replace(imputed_table, frame=imputed_table.frame[list(kinds)], kinds=kinds)
                    parts = used_table, filled[name][:, is_used], confidence[name][:, is_used]
                else:
                    parts = imputed_table, filled[name], confidence[name]
                features[name], filled[name], confidence[name] = _merge_extra_columns(full_table, *parts)
        return Completion(
            replace(full_graph, features=features),
            filled,
            confidence,
            summarize_completion(full_graph, imputed, self.diagnostics, self.source_types),
            self.diagnostics,
            {
                name: partial(_compute_bound, templates[name], result.bounds)
                for name, result in imputed.items()
                if result.bounds
            },
            table,
        )


def _check_size(graph: Graph, codecs: dict[str, Codec], source_types: dict[str, tuple[str, str]]) -> None:
    """Raise InputError if a completed node type would exceed MAX_CELLS."""
    for name, source_type in (
        {name: name for name in codecs} | {name: assignment[1] for name, assignment in source_types.items()}
    ).items():
        cells = graph.count_nodes(name) * len(codecs[source_type].mean)
        limits.check_size(f"Node type {name!r}", "the number of cells after imputation", cells, MAX_CELLS)


def _report_unfilled_columns(node_type: str, codec: Codec, features: Features) -> None:
    """Print a note about identifier columns and all-null columns, which are not imputed."""
    empty_count = int((~codec.fillable).sum())
    if isinstance(features, TableFeatures):
        unfilled = [cells for cells, fillable in zip(features.frame, codec.fillable, strict=True) if not fillable]
        empty_count = sum(not cells.count() for cells in unfilled)
        if names := [repr(cells.name) for cells in unfilled if 0 < cells.count() < len(cells)]:
            print_note(f"{node_type}: did not impute {', '.join(names)}: nearly all training values were distinct.")
    if empty_count:
        print_note(f"{node_type}: left {format_count(empty_count, 'column')} with no known value empty.")


def _compute_bound(template: Features, bounds: BoundsFunction, is_upper: int) -> Features:
    return restore_format(template, bounds(is_upper))


def _impute_from_neighbours(
    mean: NeighbourMean, source: ImputedFeatures, name: str, estimates: Iterable[np.ndarray]
) -> ImputedFeatures:
    """Return the features of the type `name`, which has no attributes, in the columns of `source`."""
    codec = source.codec
    node_count = mean.weights.shape[0]
    features = codec.fill_missing(codec.create_empty(node_count), estimates)
    if isinstance(features, TableFeatures) and name not in features.kinds:
        features = replace(features, id_column=name)
    neighbour_confidence = np.where(source.known, 1, source.confidence).mean(axis=1)
    confidence = mean.compute_confidence(
        next(codec.iter_blocks(source.features)), neighbour_confidence, codec.groups.max() + 1
    )
    return ImputedFeatures(features, np.zeros((node_count, 1), bool), confidence, codec)


def _merge_extra_columns(
    full_table: TableFeatures, imputed_table: TableFeatures, filled: np.ndarray, confidence: np.ndarray
) -> tuple[TableFeatures, np.ndarray, np.ndarray]:
    """Return the table, imputed mask and confidences, extended with the columns of `full_table` that the model
    lacks.
    """
    if full_table.frame.columns == imputed_table.frame.columns or not set(imputed_table.kinds) <= set(full_table.kinds):
        return imputed_table, filled, confidence
    positions = [full_table.frame.get_column_index(name) for name in imputed_table.frame.columns]
    all_filled = np.zeros(full_table.frame.shape, bool)
    all_filled[:, positions] = filled
    all_confidence = get_known_mask(full_table).astype(confidence.dtype)
    all_confidence[:, positions] = confidence
    return (
        TableFeatures(
            full_table.frame.with_columns(imputed_table.frame),
            full_table.kinds | imputed_table.kinds,
            full_table.id_column,
        ),
        all_filled,
        all_confidence,
    )
