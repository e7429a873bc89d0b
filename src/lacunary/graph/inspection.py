"""`lacunary inspect`: the schema that a fit would use."""

import os
from pathlib import Path
from typing import Any, Unpack

import tomli_w

from lacunary.errors import InputError
from lacunary.graph.read import GraphSource, TableOptions, read_graph
from lacunary.io.output import write_file_atomically
from lacunary.schema.spec import Attributes, Edges
from lacunary.schema.summary import TableSchema


def inspect(data: GraphSource, output: str | Path | None = None, **options: Unpack[TableOptions]) -> list[TableSchema]:
    """Return the role or type of each column of each table, without fitting.

    Args:
        data: A directory with graph.toml, or one table of edges.
        output: A .toml file to write the schema to, for editing. It must not exist.
        **options: For one table, as in `read_graph`.

    Example:
        >>> print(*inspect("orders.csv", "graph.toml"), sep="\\n")
    """
    if output is not None and (Path(output).suffix != ".toml" or Path(output).exists()):
        raise InputError(f"{output} must be a new .toml file. Choose another path, or remove that file.")
    graph = read_graph(data, **options)
    if output is not None:
        assert graph.description is not None
        directory = Path(output).absolute().parent
        document = {
            section: {name: _to_toml_entry(spec, directory) for name, spec in specs.items()}
            for section, specs in vars(graph.description).items()
            if specs
        }
        with write_file_atomically(output) as path:
            path.write_text(tomli_w.dumps(document), encoding="utf-8")
    return list(graph.schemas)


def _to_toml_entry(spec: Edges | Attributes, directory: Path) -> dict[str, Any]:
    def to_relative_path(file: object) -> str | list[Any]:
        if isinstance(file, list):
            return list(map(to_relative_path, file))
        if not isinstance(file, str | os.PathLike):
            raise InputError("A graph.toml can only name files. Save the table, and inspect that file.")
        return Path(file).absolute().relative_to(directory, walk_up=True).as_posix()

    paths = {"file": to_relative_path(spec.file)}
    if isinstance(spec, Attributes) and spec.ids is not None:
        paths["ids"] = to_relative_path(spec.ids)
    return paths | spec.model_dump(exclude={"file", "ids"}, exclude_defaults=True)
