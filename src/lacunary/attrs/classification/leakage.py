"""Detects and drops attribute columns that leak the labels."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from lacunary.attrs.data.labels import NodeLabels, read_column_labels, read_labels
from lacunary.attrs.data.schema import as_text
from lacunary.attrs.settings import LabelSettings
from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.graph import Graph, TableFeatures
from lacunary.io.option_syntax import format_options
from lacunary.io.tables import TableSource

_MIN_AGREEMENT, _MIN_NODE_COUNT = 0.97, 10


def split_labels_from_inputs(
    graph: Graph, node_type: str, labels: TableSource | None, column: str | None, settings: LabelSettings
) -> tuple[NodeLabels, Graph]:
    """Return the labels, from the table `labels` or from `column`, and the graph without label or leaking columns."""
    if column is not None and labels is None:
        node_labels, name = read_column_labels(column, graph, node_type, settings.minus_one)
        graph = _drop_columns(graph, node_type, [name])
    elif labels is not None and column is None:
        node_labels = read_labels(labels, graph, node_type, minus_one=settings.minus_one)
    else:
        raise InputError(
            f"Pass either {format_options(labels='FILE')} or {format_options(column='NAME')}, a column of the node "
            "table."
        )
    features = graph.features.get(node_type)
    if settings.keep_copies or not isinstance(features, TableFeatures):
        return node_labels, graph
    leaking_columns = [cells.name for cells in features.frame if _is_label_leak(cells, node_labels)]
    if leaking_columns:
        names = ", ".join(map(repr, leaking_columns))
        print_note(
            f"{node_type}: dropped {names}, because it leaks the labels. "
            f"To keep it, add {format_options(keep_copies=True)}."
        )
    return node_labels, _drop_columns(graph, node_type, leaking_columns)


def _drop_columns(graph: Graph, node_type: str, columns: Collection[str]) -> Graph:
    features = dict(graph.features)
    table = features[node_type]
    assert isinstance(table, TableFeatures)
    kinds = {name: kind for name, kind in table.kinds.items() if name not in columns}
    features[node_type] = replace(table, frame=table.frame[list(kinds)], kinds=kinds)
    if not kinds:
        del features[node_type]
    return replace(graph, features=features)


def _is_label_leak(cells: pl.Series, labels: NodeLabels) -> bool:
    """Return whether the column is a recoding of the labels, or determines them and is null for unlabelled nodes."""
    known = cells[labels.nodes].is_not_null().to_numpy()
    values = cells[labels.nodes[known]]
    truth = labels.truth[known]
    if not known.any():
        return False
    equals_label = as_text(values).to_numpy() == np.array(labels.classes)[truth.argmax(axis=1)]
    if equals_label.mean() >= _MIN_AGREEMENT and truth.any(axis=0).sum() > 1:
        return True
    classes = np.unique(np.packbits(truth, axis=1), axis=0, return_inverse=True)[1].ravel()
    codes = values.rank("dense").to_numpy().astype(np.int64) - 1
    if len(values) - np.bincount(classes).max() < _MIN_NODE_COUNT / 2:
        return False
    if _is_determined_by(classes, codes) and _is_determined_by(codes, classes):
        return True
    unlabelled_count = len(cells) - len(labels.nodes)
    if not unlabelled_count or (cells.count() - len(values)) / unlabelled_count > 0.2 * known.mean():
        return False
    if (
        cells.dtype.is_numeric()
        and np.count_nonzero(np.diff(classes[np.argsort(codes, kind="stable")])) <= classes.max()
    ):
        return True
    is_flag = codes.max() == 1 and any(
        _is_determined_by(codes, indicator) and _is_determined_by(indicator, codes) for indicator in truth.T.astype(int)
    )
    return is_flag or (2 * codes.max() < len(codes) and _is_determined_by(classes, codes))


def _is_determined_by(target: np.ndarray, predictor: np.ndarray) -> bool:
    """Return whether `predictor` removes nearly all the errors of predicting the majority value of `target`."""
    pairs = pl.DataFrame({"cause": predictor, "effect": target}).group_by("cause", "effect").len()
    correct_count = int(pairs.group_by("cause").agg(pl.col("len").max())["len"].sum())
    return bool(len(target) - correct_count <= 2 * (1 - _MIN_AGREEMENT) * (len(target) - np.bincount(target).max()))
