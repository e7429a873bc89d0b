"""The fitted per-column models of a table, and imputation with them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, repeat

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.attrs.completion.columns.categorical import CategoryModel
from lacunary.attrs.completion.columns.inputs import (
    GRAPH_COLUMN,
    ColumnInputs,
    InputGroup,
    build_graph_inputs,
    build_row_inputs,
    format_neighbour_source,
)
from lacunary.attrs.completion.columns.numeric import NumberModel
from lacunary.attrs.completion.columns.target_encoding import TargetEncoding
from lacunary.attrs.completion.imputed import ImputedFeatures, build_table_bounds
from lacunary.attrs.completion.methods.kriging import estimate_by_kriging, propagate
from lacunary.attrs.completion.methods.neighbours import compute_shrunk_path_mean
from lacunary.attrs.completion.task import CompletionTask
from lacunary.attrs.data.codec import EncodedBlock, TableCodec, get_known_mask
from lacunary.attrs.data.columns import CategoryCodec
from lacunary.attrs.data.views import ViewProjection
from lacunary.attrs.storage import stored
from lacunary.graph import TableFeatures
from lacunary.graph.metapaths import MetaPath, format_path
from lacunary.runtime.threads import map_concurrently

_BATCH_ROWS, _MIN_VOTE_PROBABILITY, _MAX_PROPAGATION_WIDTH = 20_000, 0.002, 64


class TableInputs:
    """The inputs that all column models of one table share."""

    def __init__(self, task: CompletionTask, codec: TableCodec, paths: list[MetaPath], context: ViewProjection) -> None:
        features = task.features[task.node_type]
        assert isinstance(features, TableFeatures)
        self.task = task
        self.codec = codec
        self.paths = paths
        self.features = features
        self.frame = features.frame
        self.block = next(codec.iter_blocks(features))
        self.known = np.column_stack([get_known_mask(features), ~task.is_isolated])
        """Rows x columns, and the graph last."""
        row = build_row_inputs(codec, self.block)
        self.shared = ColumnInputs([*row, *build_graph_inputs(task, row, paths, context)], self.frame.height)

    @cached_property
    def smoothers(self) -> dict[str, Callable[[EncodedBlock], np.ndarray]]:
        """Graph estimators by name: a mean per path, propagation if the table is narrow, and kriging last.

        Empty without paths.
        """
        operators = self.task.operators
        means = {
            f"neighbours ({format_path(path)})": partial(compute_shrunk_path_mean, operators, path)
            for path in self.paths
        }
        solvers = {"propagate": propagate, "kriging": estimate_by_kriging}
        if len(self.codec.fields) > _MAX_PROPAGATION_WIDTH:
            del solvers["propagate"]
        node_type = self.task.node_type
        return means | {name: partial(solver, operators, node_type) for name, solver in solvers.items() if means}

    def build_column_inputs(
        self,
        column_index: int,
        rows: np.ndarray,
        levels: pl.Series | None,
        smoothed: list[np.ndarray],
        encodings: list[TargetEncoding],
        votes: list[sparse.csr_array],
    ) -> ColumnInputs:
        """Return one column's inputs at `rows`, including the graph estimates `smoothed` and the target encodings
        `votes`.
        """
        parts = self.shared.take(rows).drop_column(column_index).groups
        sources = chain(map(format_neighbour_source, self.paths), repeat("the whole graph"))
        for source, estimate in zip(sources, smoothed, strict=False):
            if levels is None:
                parts.append(InputGroup(source, GRAPH_COLUMN, "vote", estimate))
            elif isinstance(self.codec.column_codecs[column_index], CategoryCodec):
                probabilities = self.codec.invert_scaling(estimate, column_index)
                sparse_votes = sparse.csr_array(
                    probabilities * (probabilities > _MIN_VOTE_PROBABILITY), dtype=np.float32
                )
                sparse_votes.resize(len(rows), len(levels))
                parts.append(InputGroup(source, GRAPH_COLUMN, "vote", sparse_votes))
        for encoding, encoded in zip(encodings, votes, strict=True):
            parts.append(
                InputGroup(self.frame.columns[encoding.grouping.column], encoding.grouping.column, "lookup", encoded)
            )
        return ColumnInputs(parts, len(rows)).mask(~self.known[rows])


@stored("ColumnModel", "predictor", "lookups")
@dataclass(frozen=True)
class ColumnModel:
    """The predictor and target encodings of one column."""

    predictor: NumberModel | CategoryModel
    encodings: list[TargetEncoding]

    def impute(
        self, table: TableInputs, column_index: int, rows: np.ndarray, smoothed: list[np.ndarray]
    ) -> tuple[pl.Series, np.ndarray, list[pl.Series]]:
        """Return the values, confidences, and lower and upper bounds for `rows`."""
        predictor = self.predictor
        levels = predictor.levels if isinstance(predictor, CategoryModel) else None
        predictions = []
        for batch in np.array_split(rows, -(-len(rows) // _BATCH_ROWS)):
            votes = [encoding.grouping(table.frame[batch]) @ encoding.group_means for encoding in self.encodings]
            estimates = [estimate[batch, table.codec.get_slice(column_index)] for estimate in smoothed]
            predictions.append(
                predictor.predict(
                    table.build_column_inputs(column_index, batch, levels, estimates, self.encodings, votes)
                )
            )
        values, confidence, interval_bounds = map(np.concatenate, zip(*predictions, strict=True))
        if levels is not None:
            return levels.gather(values), confidence, [levels.gather(bound) for bound in interval_bounds.T]
        is_number = table.codec.kinds[table.frame.columns[column_index]] == "number"
        bounds = table.codec.decode_bounds(interval_bounds, column_index) if is_number else []
        return table.codec.decode(values, column_index), confidence, bounds


@stored("ColumnModels", "codec", "paths", "context", "models")
@dataclass(frozen=True)
class TableModel:
    """The column models of one node type."""

    codec: TableCodec
    paths: list[MetaPath]
    context: ViewProjection
    models: dict[int, ColumnModel]
    """By column index. A column with too few known cells has no model, and is imputed by kriging."""

    def impute(self, task: CompletionTask) -> ImputedFeatures:
        """Return the imputed table with its confidences and bounds. Columns are imputed concurrently."""
        table = TableInputs(task, self.codec, self.paths, self.context)
        known = table.known[:, :-1]
        incomplete_columns = np.flatnonzero(~known.all(axis=0) & self.codec.fillable)
        smoothed = [smoother(table.block) for smoother in table.smoothers.values()] if len(incomplete_columns) else []
        has_no_input = table.known.sum(axis=1) == 0
        columns = table.frame.get_columns()
        confidence = np.zeros(known.shape, np.float32)
        interval_bounds: dict[str, list[pl.Series]] = {}

        def fill_column(column_index: int) -> None:
            rows = np.flatnonzero(~known[:, column_index])
            column_slice = self.codec.get_slice(column_index)
            cells = columns[column_index]
            zeros = np.zeros((len(rows), column_slice.stop - column_slice.start))
            if column_index not in self.models:
                columns[column_index] = cells.clone().scatter(
                    rows, self.codec.decode(smoothed[-1][rows, column_slice] if smoothed else zeros, column_index)
                )
                return
            values, column_confidence, bounds = self.models[column_index].impute(table, column_index, rows, smoothed)
            values = (
                self.codec.decode(zeros[:1], column_index)
                .new_from_index(0, len(rows))
                .zip_with(pl.Series(has_no_input[rows]), values)
            )
            columns[column_index] = cells.clone().scatter(rows, values)
            confidence[rows, column_index] = column_confidence.clip(0, 0.99) * ~has_no_input[rows]
            if self.codec.kinds[cells.name] == "number":
                interval_bounds[cells.name] = [cells.clone().scatter(rows, bound) for bound in bounds]

        list(map_concurrently(fill_column, map(int, incomplete_columns)))
        filled = replace(table.features, frame=pl.DataFrame(columns))
        return ImputedFeatures(
            filled, known, confidence, self.codec, build_table_bounds(table.features, filled, interval_bounds)
        )
