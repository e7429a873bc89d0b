"""The schema of a model's training graph, against which later input is validated."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import polars as pl

from lacunary.attrs.storage import stored
from lacunary.errors import InputError
from lacunary.graph import Features, Graph, MatrixFeatures, TableFeatures
from lacunary.graph.attributes import use_fitted_columns
from lacunary.graph.features import ColumnKind
from lacunary.io.tables import cells
from lacunary.schema.column_types import FittedColumns
from lacunary.schema.missing_values import mask_codes

_REMEDY = "Provide the relations and columns of the training data, or refit the model."


@stored("Schema", "types", "relations", "columns", "missing_values", "empty_columns")
@dataclass(frozen=True)
class GraphSchema:
    """Node types, relations as (source, target, directed), and attribute columns."""

    types: list[str]
    relations: dict[str, tuple[str, str, bool]]
    columns: dict[str, dict[str, ColumnKind] | int]
    """For each type with attributes, the kind of each column, or the width of the matrix."""
    missing_values: dict[str, dict[str, list[str]]]
    """For each type, the missing-value codes of each column that has any."""
    empty_columns: dict[str, list[str]]
    """For each type, the columns with no value in training. Later input may omit them, or hold anything in them."""

    @staticmethod
    def from_graph(graph: Graph) -> GraphSchema:
        relations = {
            name: (relation.source, relation.target, relation.directed) for name, relation in graph.relations.items()
        }
        columns = {
            name: dict(features.kinds) if isinstance(features, TableFeatures) else features.values.shape[1]
            for name, features in get_observed_features(graph).items()
        }
        missing_values, empty_columns = {}, {}
        for name, features in graph.features.items():
            if name in columns and isinstance(features, TableFeatures):
                if features.missing_values:
                    missing_values[name] = features.missing_values
                if empty := [column.name for column in features.frame if not column.count()]:
                    empty_columns[name] = empty
        return GraphSchema(list(graph.ids), relations, columns, missing_values, empty_columns)

    def use_for_reading(self) -> AbstractContextManager[None]:
        """Return a context in which feature tables are read with the types and missing-value codes of training."""
        columns = {
            node_type: FittedColumns(
                {name: kind for name, kind in kinds.items() if name not in self.empty_columns.get(node_type, ())},
                self.missing_values.get(node_type, {}),
            )
            for node_type, kinds in self.kinds.items()
        }
        return use_fitted_columns(columns)

    def _mask_cells(self, features: Features, node_type: str) -> Features:
        """Return `features` with null for the missing-value codes, and throughout the columns that were empty."""
        if not isinstance(features, TableFeatures):
            return features
        codes = self.missing_values.get(node_type, {})
        empty: dict[str, ColumnKind] = dict.fromkeys(self.empty_columns.get(node_type, ()), "number")
        frame = features.frame.with_columns(
            mask_codes(column, codes[column.name]) for column in features.frame if column.name in codes
        ).with_columns(pl.lit(None, pl.Float64).alias(name) for name in empty)
        return replace(features, frame=frame, kinds=features.kinds | empty)

    def align(self, graph: Graph) -> Graph:
        """Return `graph` with only the schema's types, relations and columns, in its order.

        Raise InputError if one is absent.
        """
        for name, signature in self.relations.items():
            relation = graph.relations.get(name)
            if relation is None or (relation.source, relation.target, relation.directed) != signature:
                kind = "a directed" if signature[2] else "an undirected"
                raise InputError(
                    f"The model needs {kind} relation {name!r} from {signature[0]} to {signature[1]}. {_REMEDY}"
                )
        if absent := [name for name in self.columns if name not in graph.features]:
            raise InputError(f"The model needs the attributes of {absent[0]!r}. {_REMEDY}")
        return replace(
            graph,
            ids={name: graph.ids[name] for name in self.types},
            relations={name: graph.relations[name] for name in self.relations},
            features={
                name: _align_features(self._mask_cells(graph.features[name], name), expected, name)
                for name, expected in self.columns.items()
            },
        )

    @property
    def kinds(self) -> dict[str, dict[str, ColumnKind]]:
        return {name: kinds for name, kinds in self.columns.items() if isinstance(kinds, dict)}


def get_observed_features(graph: Graph) -> dict[str, Features]:
    """Return the features of the node types that have at least one known value."""
    return {name: features for name, features in graph.features.items() if features.present.any()}


def _align_features(features: Features, expected: dict[str, ColumnKind] | int, node_type: str) -> Features:
    """Return `features` with the `expected` column kinds, or check the `expected` matrix width."""
    if isinstance(expected, int):
        if not isinstance(features, MatrixFeatures) or features.values.shape[1] != expected:
            raise InputError(f"The model needs a matrix of {expected:,} columns for {node_type!r}. {_REMEDY}")
        return features
    actual_kinds = features.kinds if isinstance(features, TableFeatures) else {}
    if absent := [name for name in expected if name not in actual_kinds]:
        raise InputError(f"The model needs a column {absent[0]!r}, which {node_type!r} lacks. {_REMEDY}")
    assert isinstance(features, TableFeatures)
    columns = [_cast_to_kind(features.frame[name], kind, node_type) for name, kind in expected.items()]
    return TableFeatures(pl.DataFrame(columns), expected, features.id_column)


def _cast_to_kind(column: pl.Series, kind: ColumnKind, origin: str) -> pl.Series:
    """Cast `column` to `kind`. A small batch may be inferred as another kind, such as all-digit codes or all nulls."""
    if kind == "number":
        return cells.parse_numbers(column, origin)
    return as_text(column)


def as_text(column: pl.Series) -> pl.Series:
    """Return `column` as strings, with no decimal point on integer values."""
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text
