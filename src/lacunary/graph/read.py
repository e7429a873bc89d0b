"""Reads a Graph from a directory with graph.toml, one table, or data frames."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypedDict, Unpack

import polars as pl
from scipy import sparse

from lacunary.errors import EmptyTableError, InputError, allow_empty_table
from lacunary.graph.attributes import NodeRows, read_features
from lacunary.graph.core import Graph, Relation, find_indices
from lacunary.graph.course import describe_course_directory
from lacunary.graph.edges import EdgeRows, read_edges
from lacunary.graph.features import TableFeatures
from lacunary.graph.ids import collect_ids
from lacunary.graph.relations import build_relations
from lacunary.io.option_syntax import format_options, use_option_syntax
from lacunary.io.tables import TableSource, list_table_files
from lacunary.runtime.forks import reject_forked_child
from lacunary.schema.edge_checks import reject_single_node_type
from lacunary.schema.scales import TimeUnit
from lacunary.schema.spec import Attributes, ColumnTypesOption, Edges, GraphFile, MissingValuesOption
from lacunary.schema.summary import TableSchema

_HELD_OUT_NAME = re.compile(r"(?<![a-z])(test|valid|validation|val|dev)(?![a-z])")


class NetworkX(Protocol):
    """A networkx graph of any class."""

    def adjacency(self) -> Iterator[Any]: ...


type GraphSource = Graph | TableSource | NetworkX | sparse.sparray | sparse.spmatrix
"""A Graph, a directory with graph.toml, or one table of edges in any form."""


class TableOptions(TypedDict, total=False):
    """The keywords that describe one table of edges. `help(lacunary.graph.Edges)` explains each."""

    columns: Sequence[str] | None
    weight: str | None
    time: str | None
    order: str | None
    rating: str | None
    liked: float | None
    event: str | None
    same_type: bool | None
    directed: bool
    header: bool | None
    separator: str | None
    encoding: str | None
    skip_rows: int | None
    decimal: str | None
    time_format: str | None
    missing_values: MissingValuesOption | None
    column_types: ColumnTypesOption | None
    time_unit: TimeUnit | None
    day_first: bool | None


def read_graph(source: GraphSource, **options: Unpack[TableOptions]) -> Graph:
    """Read any form of graph.

    Args:
        source: A directory with graph.toml, or that file; or one table of edges, as a path, a directory or glob of
            parts, a data frame, a SciPy matrix, a networkx graph or a 2 x E array. A Graph is returned as it is.
        **options: For a single table, the fields of `Edges`. Its two columns are two node types
            unless `same_type` is true or `directed` is false. If they look like one node type, `same_type`
            must be given.

    Raises:
        InputError: If a file is invalid or ambiguous. The message names the file, the row and the remedy.

    Example:
        >>> graph = read_graph("ratings.csv", rating="stars", liked=4, time="date")
    """
    reject_forked_child()
    stated_options: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if stated_options.get("directed"):
        del stated_options["directed"]
    with use_option_syntax("keywords"):
        description = source if isinstance(source, Graph) else _load_description(source)
        if description is None:
            return _from_table(source, stated_options)
        if stated_options := {
            name: value for name, value in stated_options.items() if (name, value) != ("same_type", False)
        }:
            raise InputError(
                f"{format_options(**stated_options)} applies only to a single table. "
                "For a graph directory, set it in graph.toml."
            )
    if isinstance(description, Graph):
        return description
    if not description.relations:
        raise InputError(f"{source} lists no relation. Add a table of edges under [relations.NAME].")
    with use_option_syntax("graph.toml"):
        return build_graph(description.relations, description.features)


def read_additions(source: str | Path, base: Graph) -> Graph:
    """Read a graph.toml of new rows for `base`.

    It may list only features, and its tables may be empty or share no id.
    """
    description = _load_description(source)
    assert description is not None
    specs = {}
    for name, spec in description.relations.items():
        fitted = get_fitted_options(base.relations.get(name, base.get_relation()), has_time=name in base.relations)
        specs[name] = spec.model_copy(
            update={key: value for key, value in fitted.items() if key not in spec.model_fields_set}
        )
    with use_option_syntax("graph.toml"):
        tables = {}
        id_columns = [*base.ids, *(column for relation in base.relations.values() for column in relation.columns)]
        for name, spec in specs.items():
            with allow_empty_table(id_columns):
                tables[name] = read_edges(spec)
        return _assemble(tables, description.features, base.ids)


def get_fitted_options(relation: Relation, has_time: bool = True) -> dict[str, Any]:
    """Return the options with which later rows of `relation` are parsed as its fitted rows were."""
    return {
        "day_first": relation.day_first,
        "time_unit": relation.time_unit if has_time else None,
        "missing_values": (*map(str, relation.missing_ratings), "none"),
    }


def build_graph(relations: Mapping[str, Edges], features: Mapping[str, Attributes] | None = None) -> Graph:
    """The Python twin of graph.toml.

    Args:
        relations: The table of each relation, by name. The first is the one that `links` predicts by default.
        features: The features of each node type that has any. Each `file` may be a path, a frame or an array.

    Example:
        >>> graph = build_graph({"reads": Edges(file=reads)}, {"paper": Attributes(file=papers)})
    """
    reject_forked_child()
    if invalid_names := [name for name, spec in relations.items() if not isinstance(spec, Edges)]:
        raise InputError(f"Pass the relation {invalid_names[0]!r} as lacunary.graph.Edges(file=...).")
    with use_option_syntax("keywords"):
        return _assemble({name: read_edges(spec) for name, spec in relations.items()}, features or {})


def _load_description(source: object) -> GraphFile | None:
    """Return the graph.toml of a directory or file with its paths resolved, or None if `source` is one table."""
    if not isinstance(source, str | PathLike):
        return None
    path = Path(source)
    toml = path / "graph.toml" if path.is_dir() else path
    if toml.suffix.lower() == ".toml" and (toml == path or toml.exists()):
        spec = GraphFile.read(toml)
    elif not path.is_dir():
        return None
    elif course := describe_course_directory(path):
        spec = course
    else:
        _check_parts(path)
        return None
    for name, edges in spec.relations.items():
        if edges.source is None or edges.target is None:
            raise InputError(f"{toml}: relations.{name} needs `source` and `target`, the node types of its endpoints.")
    return GraphFile(
        relations={name: _resolve_paths(entry, toml.parent) for name, entry in spec.relations.items()},
        features={name: _resolve_paths(entry, toml.parent) for name, entry in spec.features.items()},
    )


def _check_parts(directory: Path) -> None:
    """Check that a directory without graph.toml holds the parts of one table, and no mix of training and test files."""
    try:
        names = [file.name.lower() for file in list_table_files(directory)]
    except InputError:
        names = []
    if not names or len({bool(_HELD_OUT_NAME.search(name)) for name in names}) > 1:
        raise InputError(f"{directory} has no graph.toml. Add one that lists the edge tables, or pass a single table.")


def _resolve_paths[Entry: (Edges, Attributes)](entry: Entry, directory: Path) -> Entry:
    def locate(file: object) -> object:
        return [locate(part) for part in file] if isinstance(file, list) else directory / str(file)

    files = {key: getattr(entry, key, None) for key in ("file", "ids")}
    return entry.model_copy(update={key: locate(file) for key, file in files.items() if file})


def _from_table(source: object, options: dict[str, Any]) -> Graph:
    same_type = options.pop("same_type", None)
    if same_type or "directed" in options:
        options |= {"source": "node", "target": "node"}
    rows = read_edges(Edges.parse({"file": source, **options}, "The table's options"))
    if same_type is None and rows.types[0] != rows.types[1]:
        reject_single_node_type(rows.origin, rows.sources, rows.targets)
    stem = re.split(r"[.*?\[]", Path(source).name)[0] if isinstance(source, str | PathLike) else ""
    return _assemble({stem.rstrip("-_") or "edges": rows}, {})


def _assemble(
    tables: dict[str, EdgeRows], features: Mapping[str, Attributes], known: Mapping[str, pl.Series] | None = None
) -> Graph:
    """Build the graph from parsed tables. `known` has the ids of the graph that these tables add to, if any."""
    known = known or {}
    mentions: dict[str, list[tuple[str, pl.Series]]] = defaultdict(list)
    for name, rows in tables.items():
        ends = list(zip(rows.types, (rows.sources, rows.targets), strict=True))
        for node_type in dict.fromkeys(rows.types):
            ids = pl.concat(ids.rename("id") for end_type, ids in ends if end_type == node_type).unique()
            mentions[node_type].append((f"{rows.origin} ({name})", ids))
    node_rows: dict[str, NodeRows] = {}
    for node_type, spec in features.items():
        if node_type not in (types := dict.fromkeys([*mentions, *known])):
            raise InputError(f"No relation has the node type {node_type!r}. The types are: {', '.join(types)}.")
        if not isinstance(spec, Attributes):
            raise InputError(f"Pass the features of {node_type!r} as lacunary.graph.Attributes(file=...).")
        known_ids = [known[node_type].rename("id")] if node_type in known else []
        mentioned_ids = pl.concat([*known_ids, *(ids for _, ids in mentions.get(node_type, ()))])
        origin = spec.file if isinstance(spec.file, str | PathLike) else "the feature table"
        try:
            node_rows[node_type] = read_features(spec, node_type, mentioned_ids)
        except EmptyTableError:
            if not known:
                raise
        else:
            mentions[node_type].append((str(origin), node_rows[node_type].ids.rename("id")))
    nodes = {
        node_type: collect_ids(node_type, type_mentions, requires_overlap=not known)
        for node_type, type_mentions in mentions.items()
    }
    relations: dict[str, Relation] = {}
    for name, rows in tables.items():
        for relation in build_relations(name, rows, nodes):
            if relations.setdefault(relation.name, relation) is not relation:
                raise InputError(
                    f"{rows.origin} defines a second relation named {relation.name!r}. Rename one of them."
                )
    sources = [rows.spec.file for rows in tables.values()] + [spec.file for spec in features.values()]
    sources += [spec.ids for spec in features.values() if isinstance(spec.ids, str | PathLike)]
    graph = Graph(
        nodes,
        relations,
        files=tuple(file.absolute() for source in sources for file in list_table_files(source)),
        schemas=(
            *(rows.schema for rows in tables.values()),
            *(_describe_features(name, features[name], rows) for name, rows in node_rows.items()),
        ),
        description=GraphFile(
            relations={name: _drop_data(_state_types(rows)) for name, rows in tables.items()},
            features={name: _drop_data(spec) for name, spec in features.items()},
        ),
    )
    for node_type, type_rows in node_rows.items():
        row_indices = find_indices(type_rows.ids, nodes[node_type])
        graph.features[node_type] = type_rows.features.take(row_indices)
        if type_rows.names is not None:
            graph.names[node_type] = type_rows.names.gather(pl.Series(row_indices).replace(-1, None))
    return graph


def _state_types(rows: EdgeRows) -> Edges:
    return rows.spec.model_copy(update={"source": rows.types[0], "target": rows.types[1]})


def _drop_data[Entry: (Edges, Attributes)](entry: Entry) -> Entry:
    """Return `entry` without its in-memory table, which the graph must not keep alive."""
    paths = entry.file if isinstance(entry.file, list) else [entry.file]
    return entry if all(isinstance(path, str | PathLike) for path in paths) else entry.model_copy(update={"file": None})


def _describe_features(node_type: str, spec: Attributes, rows: NodeRows) -> TableSchema:
    origin = str(spec.file) if isinstance(spec.file, str | PathLike) else f"the features of {node_type}"
    if isinstance(rows.features, TableFeatures):
        return TableSchema(origin, {rows.features.id_column: "id", **rows.features.kinds})
    return TableSchema(origin, {"all columns of the matrix": "number"})
