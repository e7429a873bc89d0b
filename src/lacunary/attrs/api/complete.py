"""`complete`: imputes the missing attributes of a graph or a table."""

from pathlib import Path
from typing import Unpack

from lacunary.attrs.completion import model as models
from lacunary.attrs.completion.model import CompletionModel
from lacunary.attrs.completion.result import KIND, Completion
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.table import is_single_table, read_graph_or_table
from lacunary.attrs.settings import (
    COMPLETION_METHODS,
    FitSettings,
    SettingsSource,
    check_table_method,
    reject_fit_options,
    resolve_settings,
)
from lacunary.attrs.storage import check_save_path
from lacunary.graph import GraphSource, TableOptions
from lacunary.io.output import check_output_directory, check_output_table
from lacunary.io.tables import list_table_files
from lacunary.schema.summary import print_schemas


def complete(
    graph: GraphSource,
    output: str | Path | None = None,
    *,
    method: str | None = None,
    seed: int | None = None,
    settings: SettingsSource = None,
    save: str | Path | None = None,
    model: CompletionModel | str | Path | None = None,
    **options: Unpack[TableOptions],
) -> Completion:
    """Impute missing cells, rows and whole node types.

    Args:
        graph: A graph with attributes; or one table, as a path or a data frame, which needs no id column.
        output: Where to write the result: a directory for a graph, a .csv or .parquet file for a table.
        method: auto (the default), mean, neighbours, propagate, kriging, hgnn-ac or hgnn-ac-edges.
        seed: The random seed.
        settings: `FitSettings`, a mapping of its fields, or a TOML file. `method` and `seed` take precedence.
        save: The directory to save the fitted model to.
        model: A saved model, or its directory, to apply without refitting.
        **options: A single table's format: `header`, `separator`, `encoding`, `skip_rows`, `decimal`, `time_format`,
            `missing_values` and `column_types`.

    Returns:
        The values, with their confidences and intervals, and each column's error.

    Raises:
        InputError: If the input is invalid or ambiguous, or does not match the model's schema.

    Example:
        >>> result = complete("customers.csv", save="model")
        >>> complete("new_customers.csv", model="model").table()
    """
    if output is not None and is_single_table(graph) and Path(output).suffix:
        check_output_table(output, *list_table_files(graph))
    elif output is not None:
        check_output_directory(output, KIND)
    if model is not None:
        reject_fit_options(method=method, seed=seed, settings=settings, save=save)
        completion_model = model if isinstance(model, CompletionModel) else CompletionModel.load(model)
        result = completion_model.complete(graph, **options)
    else:
        resolved = resolve_settings(FitSettings, settings, COMPLETION_METHODS, method=method, seed=seed)
        check_save_path(save, output, models.KIND)
        input_graph, table = read_graph_or_table(graph, **options)
        if table:
            check_table_method(resolved.method)
        print_schemas(input_graph.schemas)
        operators = GraphOperators(input_graph)
        completion_model = CompletionModel.fit(input_graph, operators, resolved, model_all_columns=save is not None)
        result = completion_model.impute(input_graph, operators, table, input_graph)
    if save is not None:
        completion_model.save(save)
    if output is not None:
        result.write(output)
    return result
