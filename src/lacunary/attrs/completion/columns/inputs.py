"""The inputs of a column's model, grouped by the column or relation that they derive from."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import sparse

from lacunary.attrs.completion.task import CompletionTask
from lacunary.attrs.data.codec import EncodedBlock, TableCodec
from lacunary.attrs.data.columns import CategoryCodec, DateCodec, NumberCodec
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.paths import format_relation_names
from lacunary.attrs.data.views import ViewProjection
from lacunary.graph.metapaths import MetaPath
from lacunary.kernels.linalg import multiply_sparse

GRAPH_COLUMN = -1
"""The pseudo-column index of graph inputs. They are unknown for a node with no path to another observed node."""
_MAX_LEVELS, _MAX_NEIGHBOUR_LEVELS, _MAX_NEIGHBOUR_WIDTH, _MAX_NEIGHBOUR_PATHS = 16, 4, 32, 4
_MAX_ABS_Z_SCORE = 6

InputRole = Literal["scalar", "row", "graph", "vote", "lookup"]
"""scalar: a one-number column.

row: any other column. graph: neighbourhood features. vote, lookup: graph and target-encoding estimates of the
target.
"""


@dataclass(frozen=True)
class InputGroup:
    """Input features that derive from one `source`, and are masked together."""

    source: str
    column: int
    role: InputRole
    values: Any
    """An array with NaN where unknown; or sparse votes, with an empty row."""
    origin_columns: np.ndarray | None = None
    """For neighbour means, the input column that each feature averages."""

    def mask(self, rows: np.ndarray) -> InputGroup:
        """Return a copy that is unknown where the boolean `rows` is true."""
        if sparse.issparse(self.values):
            return replace(self, values=sparse.csr_array(self.values * ~rows[:, None]))
        return replace(self, values=np.where(rows[:, None], np.float32("nan"), self.values))


@dataclass(frozen=True)
class ColumnInputs:
    """All input groups for a set of rows."""

    groups: list[InputGroup]
    row_count: int

    @staticmethod
    def concatenate(batches: list[ColumnInputs]) -> ColumnInputs:
        """Return the rows of all `batches`, in order."""
        parts = []
        for matching_groups in zip(*(batch.groups for batch in batches), strict=True):
            stack: Any = sparse.vstack if sparse.issparse(matching_groups[0].values) else np.vstack
            parts.append(replace(matching_groups[0], values=stack([part.values for part in matching_groups])))
        return ColumnInputs(parts, sum(batch.row_count for batch in batches))

    def take(self, rows: np.ndarray) -> ColumnInputs:
        return ColumnInputs([replace(part, values=part.values[rows]) for part in self.groups], len(rows))

    def drop_column(self, column: int) -> ColumnInputs:
        """Return the inputs without any feature that derives from `column`."""
        parts = [part for part in self.groups if part.column != column]
        remaining = [
            part if part.origin_columns is None else replace(part, values=part.values[:, part.origin_columns != column])
            for part in parts
        ]
        return ColumnInputs(remaining, self.row_count)

    def mask(self, hidden: np.ndarray) -> ColumnInputs:
        """Return a copy with inputs unknown where `hidden`, of shape (rows, columns + 1), is true.

        The last column is the graph.
        """
        return ColumnInputs([part.mask(hidden[:, part.column]) for part in self.groups], self.row_count)

    def permute_source(self, source: str, order: np.ndarray) -> ColumnInputs:
        """Return a copy with the rows of the groups from `source` reordered by `order`."""
        parts = [replace(part, values=part.values[order]) if part.source == source else part for part in self.groups]
        return ColumnInputs(parts, self.row_count)

    def get_values(self, *roles: InputRole) -> list[Any]:
        """Return the values of each group that has one of `roles`."""
        return [part.values for part in self.groups if part.role in roles]

    def to_matrix(self, *roles: InputRole) -> np.ndarray:
        """Return the groups that have one of `roles` as one dense float32 matrix."""
        arrays = [values.toarray() if sparse.issparse(values) else values for values in self.get_values(*roles)]
        return np.hstack([np.zeros((self.row_count, 0)), *arrays], dtype=np.float32)


def build_row_inputs(codec: TableCodec, block: EncodedBlock) -> list[InputGroup]:
    """Return a group per column: a z-score, or indicators of its most frequent levels."""
    parts = []
    for index, (name, column_codec) in enumerate(zip(codec.kinds, codec.column_codecs, strict=True)):
        span = codec.get_slice(index)
        values = block.values[:, span]
        is_ranked = isinstance(column_codec, CategoryCodec) and (
            column_codec.is_ordinal or len(column_codec.levels) == 2
        )
        if is_ranked:
            ranks = np.arange(values.shape[1])
            deviation = np.sqrt(np.cov(ranks, aweights=codec.mean[span], ddof=0)) + 1e-9
            values = values @ (ranks * codec.scale[span] / deviation).astype(np.float32)[:, None]
        role: InputRole = "scalar" if is_ranked or isinstance(column_codec, NumberCodec | DateCodec) else "row"
        part = InputGroup(name, index, role, values[:, :_MAX_LEVELS].clip(-_MAX_ABS_Z_SCORE, _MAX_ABS_Z_SCORE))
        parts.append(part.mask(~block.known[:, span.start]))
    return parts


def build_graph_inputs(
    task: CompletionTask, row_inputs: list[InputGroup], paths: list[MetaPath], context: ViewProjection
) -> list[InputGroup]:
    """Return degrees, other types' attributes, and neighbour means of degrees and columns."""
    degrees = task.operators.compute_log_degrees(task.node_type)
    if not degrees.size:
        return []
    narrow = [part.values[:, :_MAX_NEIGHBOUR_LEVELS] for part in row_inputs]
    origin_columns = np.repeat(
        [GRAPH_COLUMN, *range(len(row_inputs))], [array.shape[1] for array in (degrees, *narrow)]
    )[:_MAX_NEIGHBOUR_WIDTH]
    cells = np.hstack([degrees, *narrow])[:, :_MAX_NEIGHBOUR_WIDTH]
    parts = [InputGroup("degrees", GRAPH_COLUMN, "graph", degrees)]
    if context.width:
        parts.append(
            InputGroup("other types' attributes", GRAPH_COLUMN, "graph", context(task.operators, task.features))
        )
    for path in paths[:_MAX_NEIGHBOUR_PATHS]:
        parts.append(
            InputGroup(
                format_neighbour_source(path),
                GRAPH_COLUMN,
                "graph",
                average_other_nodes(task.operators, path, cells),
                origin_columns,
            )
        )
    return parts


def format_neighbour_source(path: MetaPath) -> str:
    return f"neighbours ({format_relation_names(path)})"


def average_other_nodes(operators: GraphOperators, path: MetaPath, cells: np.ndarray) -> np.ndarray:
    """Return the mean of the known `cells` along a closed `path` of one or two steps, excluding the start node."""
    transitions = [operators.get_step_matrix(step) for step in path]
    transitions = [
        sparse.csr_array(transition / np.maximum(transition.sum(axis=1), 1e-30)[:, None]) for transition in transitions
    ]
    values_and_mask = np.hstack([np.nan_to_num(cells), ~np.isnan(cells)])
    aggregated = values_and_mask
    for transition in reversed(transitions):
        aggregated = multiply_sparse(transition, aggregated)
    if len(transitions) == 2:
        aggregated -= transitions[0].multiply(transitions[1].T).sum(axis=1)[:, None] * values_and_mask
    sums, masses = np.hsplit(aggregated, 2)
    return np.where(masses > 1e-5, sums / (masses + np.float32(0.05)), 0)
