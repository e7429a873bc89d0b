"""`classify`: semi-supervised node classification."""

from contextlib import nullcontext
from pathlib import Path
from typing import Literal

import polars as pl

from lacunary.attrs.classification.leakage import split_labels_from_inputs
from lacunary.attrs.classification.model import KIND, Classifier
from lacunary.attrs.settings import (
    CLASSIFICATION_METHODS,
    LabelSettings,
    SettingsSource,
    reject_fit_options,
    resolve_settings,
)
from lacunary.attrs.storage import check_save_path
from lacunary.errors import InputError
from lacunary.graph import GraphSource, read_graph
from lacunary.io.option_syntax import format_options
from lacunary.io.output import check_output_table, write_table
from lacunary.io.tables import TableSource
from lacunary.schema.summary import print_schemas


def classify(
    graph: GraphSource,
    node_type: str | None = None,
    labels: TableSource | None = None,
    output: str | Path | None = None,
    *,
    column: str | None = None,
    method: str | None = None,
    seed: int | None = None,
    minus_one: Literal["unlabelled", "class"] | None = None,
    keep_copies: bool | None = None,
    settings: SettingsSource = None,
    save: str | Path | None = None,
    model: Classifier | str | Path | None = None,
) -> pl.DataFrame:
    """Label every node of a type.

    Args:
        graph: A graph directory, one table of edges, or a `Graph`.
        node_type: The node type to classify.
        labels: A table of the id, `label`, and optionally `split`.
        output: A .csv or .parquet file to write the result to.
        column: In place of `labels`, the column of the type's own table that holds them. It is never an input.
        method: auto (the default), hgnn-ac or hgnn-ac-edges.
        seed: The random seed.
        minus_one: What a label of -1 means, where that cannot be inferred.
        keep_copies: Keep the columns that leak the labels as inputs.
        settings: `LabelSettings`, a mapping of its fields, or a TOML file. Keyword arguments take precedence.
        save: The directory to save the fitted model to.
        model: A saved model, or its directory, to apply without refitting. No labels are needed.

    Returns:
        A row for each node: its id, `label`, and `p_CLASS` for each class. Several labels are joined by `|`.

    Raises:
        InputError: If the labels are continuous, or the graph does not match the model's schema.

    Example:
        >>> classify("graph", "user", column="plan", save="model")
        >>> classify("new_graph", model="model")
    """
    keywords = {"method": method, "seed": seed, "minus_one": minus_one, "keep_copies": keep_copies}
    resolved = resolve_settings(LabelSettings, settings, CLASSIFICATION_METHODS, **keywords)
    check_save_path(save, output, KIND)
    if model is not None:
        reject_fit_options(labels=labels, column=column, settings=settings, save=save, **keywords)
        classifier = model if isinstance(model, Classifier) else Classifier.load(model)
    with nullcontext() if model is None else classifier.schema.use_for_reading():
        graph = read_graph(graph)
    if output is not None:
        check_output_table(output, labels, *graph.files)
    if model is not None:
        if node_type not in (None, classifier.node_type):
            raise InputError(f"This model labels {classifier.node_type!r}, not {node_type!r}. Omit the node type.")
        result = classifier.classify(graph)
    elif node_type is None:
        raise InputError(
            f"Specify the node type to classify ({', '.join(graph.ids)}), or pass {format_options(model='MODEL')}."
        )
    else:
        print_schemas(graph.schemas)
        node_labels, input_graph = split_labels_from_inputs(graph, node_type, labels, column, resolved)
        classifier, probabilities = Classifier.fit(input_graph, node_type, node_labels, resolved.method, resolved.seed)
        result = classifier.build_result_table(graph, probabilities)
    if save is not None:
        classifier.save(save)
    if output is not None:
        write_table(result, output)
    return result
