"""The result of `complete`, and the files that hold it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from lacunary.attrs.completion.diagnostics import FitDiagnostics, build_column_table, build_importance_table
from lacunary.attrs.completion.imputed import BoundsFunction
from lacunary.attrs.data.table import InputTable
from lacunary.errors import InputError
from lacunary.graph import Features, Graph, TableFeatures
from lacunary.graph.write import build_type_stems, cast_whole_numbers, write_graph
from lacunary.io.output import write_directory_atomically, write_json, write_table

KIND = "completed graph"


@dataclass(frozen=True, repr=False)
class Completion:
    """What `complete` returns: the imputed values, their uncertainty, and the held-out errors.

    Example:
        >>> result = complete("customers.csv")
        >>> done.table(), done.interval(), done.columns
    """

    graph: Graph
    """The input with its missing values imputed. Every command accepts it."""
    filled: dict[str, np.ndarray]
    """For each node type, nodes x columns: whether the cell was filled. One table is the type `table`."""
    confidence: dict[str, np.ndarray]
    """The same shape. A category's is the probability that it is right; a number's is 0 where it is no better than
    the column mean. A known value has 1."""
    summary: list[str]
    """A line for each node type, and for each filled column of a table."""
    diagnostics: dict[str, FitDiagnostics]
    bounds: dict[str, BoundsFunction]
    input_table: InputTable | None = None

    @property
    def scores(self) -> pl.DataFrame:
        """The held-out squared error relative to the column mean's, by type, missingness pattern (`holes`) and
        method.
        """
        rows = [(name, *row) for name, diagnostics in self.diagnostics.items() for row in diagnostics.methods]
        return pl.DataFrame(rows, {"type": str, "holes": str, "method": str, "relative_error": float}, orient="row")

    @property
    def columns(self) -> pl.DataFrame:
        """Each column's `error` on held-out cells in its own units, with the `median` and `nearest_rows` baselines."""
        return build_column_table(self.diagnostics)

    @property
    def importance(self) -> pl.DataFrame:
        """For each filled column, the `share` of each other column or relation in what its model gained."""
        return build_importance_table(self.diagnostics)

    def table(self, node_type: str | None = None) -> pl.DataFrame:
        """Return the ids and their values; or the single input table, with its own rows and columns.

        Args:
            node_type: Optional if only one type has attributes. A matrix's columns are named x0, x1 and so on.
        """
        node_type = self._resolve_node_type(node_type)
        features = self.graph.features[node_type]
        if self.input_table and isinstance(features, TableFeatures):
            return self.input_table.merge_imputed(features, self.filled[node_type])
        return self._to_frame(node_type, features)

    def interval(self, node_type: str | None = None) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the lower and upper bounds of each number's 90% interval, in the rows of `table`.

        Args:
            node_type: As for `table`.

        Raises:
            InputError: If the type has no imputed numeric column whose error could be measured.
        """
        node_type = self._resolve_node_type(node_type)
        if node_type not in self.bounds:
            raise InputError(f"{node_type!r} has no intervals: no held-out error is available for its numeric columns.")
        low, high = (self._to_frame(node_type, self.bounds[node_type](side)) for side in (0, 1))
        return low, high

    def write(self, path: str | Path) -> None:
        """Write the result atomically.

        Args:
            path: A directory, which also gets masks, confidences and intervals. For one table, a name with an extension
                gives only the table.
        """
        if self.input_table and Path(path).suffix:
            write_table(self.table(), path)
            return
        with write_directory_atomically(path, KIND) as directory:
            if self.input_table:
                self.table().write_csv(directory / f"{self._resolve_node_type(None)}.csv")
            else:
                write_graph(self.graph, directory)
            for node_type in self.graph.features:
                self._write_uncertainty(node_type, directory)
            tables = {"scores": self.scores, "columns": self.columns, "importance": self.importance}
            document = {name: table.to_dicts() for name, table in tables.items()}
            write_json({"summary": self.summary, **document}, directory / "completion.json")

    def _write_uncertainty(self, node_type: str, directory: Path) -> None:
        """Write the imputed mask, confidences and bounds of `node_type` to `directory`."""
        features = self.graph.features[node_type]
        stem = build_type_stems(self.graph)[node_type]
        for name, cells in {"filled": self.filled[node_type], "confidence": self.confidence[node_type]}.items():
            if isinstance(features, TableFeatures):
                frame = pl.DataFrame(cells.astype(np.float32), features.frame.columns, orient="row")
                frame = self._with_ids(
                    node_type, features.id_column, frame.cast(pl.Int8) if name == "filled" else frame
                )
                frame.write_csv(directory / f"{stem}_{name}.csv", float_precision=3)
            else:
                np.save(directory / f"{stem}_{name}.npy", cells)
        for side, name in enumerate(("low", "high") if node_type in self.bounds else ()):
            bound = self.bounds[node_type](side)
            if isinstance(bound, TableFeatures):
                self._to_frame(node_type, bound).write_csv(directory / f"{stem}_{name}.csv", float_scientific=False)
            else:
                np.save(directory / f"{stem}_{name}.npy", bound.values)

    def _resolve_node_type(self, node_type: str | None) -> str:
        if node_type is None and len(self.diagnostics) == 1:
            return next(iter(self.diagnostics))
        if node_type is None or node_type not in self.graph.features:
            raise InputError(f"Specify a completed node type: {', '.join(self.graph.features)}.")
        return node_type

    def _to_frame(self, node_type: str, features: Features) -> pl.DataFrame:
        if isinstance(features, TableFeatures):
            return self._with_ids(
                node_type, features.id_column, pl.DataFrame([*map(cast_whole_numbers, features.frame)])
            )
        values = features.values if isinstance(features.values, np.ndarray) else features.values.toarray()
        return self._with_ids(
            node_type, "id", pl.DataFrame(values, [f"x{index}" for index in range(values.shape[1])], orient="row")
        )

    def _with_ids(self, node_type: str, name: str, frame: pl.DataFrame) -> pl.DataFrame:
        """Return `frame` with the node ids as its first column, `name`, unless the input was a single table."""
        return frame if self.input_table else frame.insert_column(0, self.graph.ids[node_type].rename(name))
