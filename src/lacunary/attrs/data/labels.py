"""Reads node labels from a table (id, `label`, optional `split`) or from an attribute column."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.paths import list_closed_paths
from lacunary.attrs.data.schema import as_text
from lacunary.attrs.storage import stored
from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.graph import Graph, TableFeatures
from lacunary.io import limits
from lacunary.io.option_syntax import format_options, use_option_syntax
from lacunary.io.tables import Table, TableSource, cells, read_table
from lacunary.io.tables.cells import convert_duration_to_seconds
from lacunary.io.tables.labels import SPLITS, check_classes, strip_float_suffix, warn_similar_labels
from lacunary.splitting import assign_stratified_folds

MAX_CLASSES = 1_000
_CONTINUOUS_LABEL_REMEDY = (
    "Group them into classes, or put them in the node table and impute that column with `attrs complete`."
)


@stored("Labels", "nodes", "truth", "classes", "splits", "id_column", "multi")
@dataclass(frozen=True)
class NodeLabels:
    """The classes of the labelled nodes of one type."""

    nodes: np.ndarray
    """Node indices within the type, ascending."""
    truth: np.ndarray
    """Boolean class indicators of shape (labelled nodes, classes)."""
    classes: list[str]
    splits: np.ndarray
    """Each node's split in lower case and in the spelling of `SPLITS`, or an empty string."""
    id_column: str
    is_multilabel: bool
    """Whether a node may have several labels."""

    def take(self, rows: np.ndarray) -> NodeLabels:
        return replace(self, nodes=self.nodes[rows], truth=self.truth[rows], splits=self.splits[rows])

    def assign_folds(self, fold_count: int, seed: int) -> np.ndarray:
        """Return a fold index for each labelled node, stratified by class."""
        return assign_stratified_folds(self.truth.argmax(axis=1), fold_count, seed)

    def select_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return class indicators: the most probable class and, if multi-label, every class with probability above
        0.5.
        """
        best = np.arange(len(self.classes)) == probabilities.argmax(axis=1)[:, None]
        return best | (probabilities > 0.5) if self.is_multilabel else best


def read_column_labels(
    column: str, graph: Graph, node_type: str, minus_one: str | None = None
) -> tuple[NodeLabels, str]:
    """Return the labels in an attribute `column` of `node_type`, and the column's exact name."""
    graph.find_indices(node_type, pl.Series([], dtype=pl.String))
    features = graph.features.get(node_type)
    if not isinstance(features, TableFeatures):
        raise InputError(f"{node_type!r} has no attribute table, so it has no column {column!r}. Pass a label table.")
    origin = f"The table of {node_type}"
    values = Table(features.frame, origin).get_column(column)
    table = Table(
        pl.DataFrame({"id": graph.ids[node_type], "label": as_text(values)}), f"{origin}, column {values.name!r}"
    )
    return replace(_parse_labels(table, graph, node_type, None, minus_one), id_column=features.id_column), values.name


def read_labels(
    source: TableSource, graph: Graph, node_type: str, reference: NodeLabels | None = None, minus_one: str | None = None
) -> NodeLabels:
    """Read a label table.

    Multiple labels are repeated rows, or `a|b` in one cell. The classes of `reference` come first.
    """
    graph.find_indices(node_type, pl.Series([], dtype=pl.String))
    with use_option_syntax(None):  # Table options apply to the graph, so messages must not suggest them here.
        table = read_table(source, known=[graph.ids[node_type]])
    return _parse_labels(table, graph, node_type, reference, minus_one)


def _parse_labels(
    table: Table, graph: Graph, node_type: str, reference: NodeLabels | None, minus_one: str | None
) -> NodeLabels:
    """Validate `table` and return its labels, without empty labels and ids that are not in `graph`."""
    if table.frame.is_empty():
        raise InputError(f"{table.origin} has no rows. Add one row per labelled node.")
    split = table.find_column("split")
    label = table.find_column("label")
    table = table.drop_index_columns(2, includes_named=table.frame.columns[1] not in (split, label))
    other_columns = [name for name in table.frame.columns if name not in (split, label)]
    if not other_columns:
        raise InputError(f"{table.origin} has no id column. Put each node's id before its label.")
    id_column = next(
        (name for name in map(table.find_column, (node_type, "id")) if name in other_columns), other_columns[0]
    )
    if label is None and len(other_columns) != 2:
        table.get_column("label")
    label = label or next(name for name in other_columns if name != id_column)
    texts = _to_label_strings(table.frame[label])
    rows = pl.DataFrame(
        {
            "node": graph.find_indices(node_type, table.parse_ids(id_column)),
            "label": texts.str.split("|"),
            "split": _normalize_split_names(table.frame[split]) if split else "",
        }
    )
    rows = rows.explode("label").with_columns(pl.col("label").str.strip_chars()).filter(pl.col("label") != "")
    if rows.is_empty():
        raise InputError(f"{table.origin}: every cell of column {label!r} is empty. Fill in the known labels.")
    if reference is None:
        check_classes(rows["label"], table.origin, _CONTINUOUS_LABEL_REMEDY)
    if unknown_id_count := int((rows["node"] < 0).sum()):
        if 2 * unknown_id_count > rows.height:
            cells.reject_cells(
                table.origin,
                table.frame[id_column],
                pl.Series(graph.find_indices(node_type, table.parse_ids(id_column)) < 0),
                f"is not among the graph's {node_type} ids, and neither are most other ids in this column. "
                "Check --type and the ids' spelling.",
            )
        print_note(
            f"{table.origin}: ignored {format_count(unknown_id_count, 'label')} with ids that are not in the graph."
        )
    rows = rows.filter(pl.col("node") >= 0).sort("node", "split")
    if (
        "-1" not in reference.classes
        if reference
        else _is_minus_one_unlabelled(rows, graph, node_type, table.origin, minus_one)
    ):
        rows = rows.filter(pl.col("label") != "-1")
    observed_labels = rows["label"].unique().to_frame().sort(pl.col("label").cast(pl.Float64, strict=False), "label")
    classes = list(dict.fromkeys([*(reference.classes if reference else []), *observed_labels["label"]]))
    limits.check_size(table.origin, "the number of classes", len(classes), MAX_CLASSES)
    if len(classes) < 2:
        raise InputError(f"{table.origin}: column {label!r} needs at least two different labels.")
    warn_similar_labels(pl.Series(classes), table.origin)
    nodes, first_rows, row_indices = np.unique(rows["node"].to_numpy(), return_index=True, return_inverse=True)
    truth = np.zeros((len(nodes), len(classes)), bool)
    truth[row_indices, rows["label"].replace_strict(classes, np.arange(len(classes))).to_numpy()] = True
    if multilabel_count := int((truth.sum(axis=1) > 1).sum()):
        print_note(
            f"{table.origin}: {format_count(multilabel_count, 'node')} with several labels, so the task is multi-label."
        )
    name = id_column if table.has_header else node_type
    return NodeLabels(
        nodes, truth, classes, rows["split"].to_numpy()[first_rows].astype(str), name, multilabel_count > 0
    )


def _is_minus_one_unlabelled(
    rows: pl.DataFrame, graph: Graph, node_type: str, origin: str, minus_one: str | None
) -> bool:
    """Return whether -1 marks unlabelled nodes, as in scikit-learn. Raise InputError if that is ambiguous."""
    is_minus_one = (rows["label"] == "-1").to_numpy()
    if minus_one or not is_minus_one.any():
        return minus_one == "unlabelled"
    other_labels = set(rows["label"]) - {"-1"}
    if len(other_labels) < 2 or any(label.startswith("-") for label in other_labels):
        return False
    choices = [format_options(minus_one=meaning) for meaning in ("unlabelled", "class")]
    if other_labels != {"0", "1"}:
        print_note(
            f"{origin}: treated -1 as unlabelled, on {format_count(int(is_minus_one.sum()), 'node')}. "
            f"If it is a class, add {choices[1]}."
        )
        return True
    covers_all_nodes = rows.height >= 0.9 * graph.count_nodes(node_type)
    if is_minus_one.mean() > 0.5 or (
        covers_all_nodes and not _is_homophilous(graph, node_type, rows["node"].to_numpy(), is_minus_one)
    ):
        raise InputError(
            f"{origin}: {is_minus_one.mean():.0%} of the labels are -1, and the rest are 0 or 1, so -1 could mean "
            f"unlabelled or be a class. Add {choices[0]} or {choices[1]}."
        )
    print_note(f"{origin}: treated -1, 0 and 1 as three classes. If -1 means unlabelled, add {choices[0]}.")
    return False


def _is_homophilous(graph: Graph, node_type: str, nodes: np.ndarray, indicator: np.ndarray) -> bool:
    """Return whether `indicator` on a random half of `nodes` significantly predicts it on their neighbours in the other
    half.
    """
    operators = GraphOperators(graph)
    centred = indicator - indicator.mean()
    is_training = np.random.default_rng(0).random(len(nodes)) < 0.5
    for path in list_closed_paths(operators, node_type):
        votes = np.zeros((graph.count_nodes(node_type), 1))
        votes[nodes[is_training], 0] = centred[is_training]
        for step in reversed(path):
            votes = operators.average_neighbours(step, votes)
        agreement = votes[nodes[~is_training], 0] * centred[~is_training]
        if agreement.sum() > 4 * np.linalg.norm(agreement):
            return True
    return False


def _normalize_split_names(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.strip_chars().str.to_lowercase().replace(SPLITS).fill_null("")


def _to_label_strings(column: pl.Series) -> pl.Series:
    """Return the labels as NFC strings, with lists joined by `|`."""
    if column.dtype.base_type() == pl.List:
        column = column.cast(pl.List(pl.String)).list.join("|")
    column = convert_duration_to_seconds(column)
    text = (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String).str.normalize("NFC")
    return strip_float_suffix(text)
