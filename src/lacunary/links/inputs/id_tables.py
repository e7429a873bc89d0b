"""Reads users' lists of pairs and ids, and matches them to a relation."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.graph import Graph, Relation
from lacunary.io.tables import Table, TableSource, cells, read_batches, read_table, reject_flag_column
from lacunary.io.tables.header import TITLE_ROWS
from lacunary.links.features.plan import FAMILIES
from lacunary.schema.names import match_ends

type IdSource = TableSource | Iterable[Any]
"""A table of ids, or the ids themselves."""

_MIN_ROWS_FOR_REJECTION = 20
_ID_NAME = re.compile(r"(\w+[ _])?(id|name)s?|(source|target|user|item|node)(s|id)?")
_CONTRIBUTION_COLUMNS = [f"from {family}" for family in (*FAMILIES, "baseline")]
_BATCH_ROWS = 500_000
_SAMPLE_ROWS = 1_000


@dataclass(frozen=True)
class PairRows:
    """The rows of a table of pairs, with their node indices."""

    ids: pl.DataFrame
    """The two id columns, under the relation's names for them."""
    other_columns: Table
    sources: np.ndarray
    """Node indices; -1 for an unknown id."""
    targets: np.ndarray


@dataclass(frozen=True)
class TargetList:
    targets: np.ndarray
    """Node indices; -1 for an unknown id."""
    source_ids: pl.Series | None = None
    """The source that each row applies to; None if the rows apply to all sources."""


def read_pairs(source: TableSource, graph: Graph, relation: Relation) -> Iterator[PairRows]:
    known = graph.ids[relation.source], graph.ids[relation.target]
    return (_match_pairs(table, graph, relation) for table in read_batches(source, known=known, batch_size=_BATCH_ROWS))


def read_all_pairs(source: TableSource, graph: Graph, relation: Relation, skip_blank: bool = False) -> PairRows:
    """Read a whole table of pairs. A row that lacks an id is skipped with `skip_blank`, and otherwise rejected."""
    known = graph.ids[relation.source], graph.ids[relation.target]
    return _match_pairs(read_table(source, known=known), graph, relation, skip_blank)


def _match_pairs(table: Table, graph: Graph, relation: Relation, skip_blank: bool = False) -> PairRows:
    """Read the id columns. One that neither its name nor its ids identify is the first remaining column."""
    table, types = table.drop_index_columns(2, includes_named=False), (relation.source, relation.target)
    names = _find_end_columns(table, graph, relation)
    unnamed = (name for name in table.drop_index_columns(2).frame.columns if name not in names)
    names = [name or next(unnamed) for name in names]
    if not table.has_header and table.frame.width > 2 and cells.is_sequence_from(0, table.frame.to_series()):
        print_note(
            f"{table.origin}: took the first column, which counts from 0, for ids. If it numbers the rows, remove it."
        )
    named = zip(names, get_id_columns(relation), strict=True)
    ids = pl.DataFrame(
        [table.parse_ids(str(name), optional=skip_blank).rename(output_name) for name, output_name in named]
    )
    frame = table.frame
    if any(column.has_nulls() for column in ids):
        has_ids = ids.to_series(0).is_not_null() & ids.to_series(1).is_not_null()
        print_note(f"{table.origin}: skipped {format_count(int((~has_ids).sum()), 'row')} with no id.")
        ids, frame = ids.filter(has_ids), frame.filter(has_ids)
    return PairRows(
        ids, replace(table, frame=frame.drop(map(str, names))), *map(graph.find_indices, types, ids, strict=False)
    )


def _find_end_columns(table: Table, graph: Graph, relation: Relation) -> list[str | None]:
    """Return the source and the target column, by name or, beside one named end, by its ids. None if not found."""
    types = (relation.source, relation.target)
    for expected in filter(None, (relation.positional_columns, relation.columns, types)):
        ends = [table.find_column(name) for name in expected]
        if None not in ends and ends[0] != ends[1]:
            return ends
    if relation.is_within_type:
        return match_ends(table.frame.columns, *([name] for name in relation.columns))
    ends = match_ends(table.frame.columns, *zip(relation.columns, types, strict=True))
    if ends.count(None) == 1:
        index = ends.index(None)
        others = (column for column in table.frame if column.name not in ends)
        ends[index] = next((column.name for column in others if _holds_text_ids(column, graph, types[index])), None)
    return ends


def _holds_text_ids(column: pl.Series, graph: Graph, node_type: str) -> bool:
    """Whether most cells are known ids other than numbers, which may match by coincidence."""
    if column.dtype != pl.String:
        return False
    ids = column.head(_SAMPLE_ROWS).drop_nulls()
    return bool(2 * (graph.find_indices(node_type, ids.filter(~ids.str.contains(r"^\d+$"))) >= 0).sum() > len(ids))


def get_id_columns(relation: Relation) -> tuple[str, str]:
    """Return the output names of the two id columns: the user's names, unless they collide with an output column."""
    reserved = {"score", "predicted", "rank", "basis", "because", "because_of", "similar", "name"}
    names = list(relation.columns)
    for index, name in enumerate(names):
        if name in reserved or name in _CONTRIBUTION_COLUMNS:
            names[index] = f"{name}_id" + "_" * (f"{name}_id" == names[1 - index])
    return names[0], names[1]


class UnknownIdCounter:
    """Counts the ids that a graph lacks, to distinguish a few new nodes from a wrong file."""

    def __init__(self, graph: Graph, relation: Relation) -> None:
        self.graph, self.relation = graph, relation
        self.row_count = self.unknown_pair_count = self.unknown_if_swapped = 0
        self.by_column = np.zeros(2, int)
        self.example = self.origin = ""

    def add(self, rows: PairRows) -> None:
        unknown = np.stack([rows.sources, rows.targets]) < 0
        self.origin, self.row_count = rows.other_columns.origin, self.row_count + unknown.shape[1]
        self.by_column += unknown.sum(axis=1)
        self.unknown_pair_count += int(unknown.any(axis=0).sum())
        swapped = map(self.graph.find_indices, (self.relation.target, self.relation.source), rows.ids, strict=False)
        self.unknown_if_swapped += sum(int((indices < 0).sum()) for indices in swapped)
        if unknown.any() and not self.example:
            column, row = np.argwhere(unknown)[0].tolist()
            self.example = f"{rows.ids.columns[column]} {rows.ids[row, column]!r}"

    def check(self, consequence: str, allows_new_sources: bool = False) -> None:
        """Raise InputError if most ids are unknown, and otherwise print a note.

        Later events may have mostly new sources.
        """
        total, source, target = self.by_column.sum(), *self.relation.columns
        if 2 * self.by_column.max() > self.row_count:
            if 2 * self.unknown_if_swapped < total:
                raise InputError(
                    f"{self.origin}: most ids are unknown, and the columns look swapped. "
                    f"Put {source} first and {target} second, or give them those names."
                )
            is_expected = (
                allows_new_sources and 2 * self.by_column[1] <= self.row_count and self.by_column[0] < self.row_count
            )
            if not is_expected and (total > self.row_count or self.row_count >= _MIN_ROWS_FOR_REJECTION):
                raise InputError(
                    f"{self.origin}: most ids are unknown, such as {self.example}. Check that this is the right file, "
                    f"that its columns are {source} and {target}, and that ids are spelled as in the graph."
                )
        if self.unknown_pair_count:
            print_note(
                f"{self.origin}: {format_count(self.unknown_pair_count, 'pair')} with an unknown id, such as "
                f"{self.example}, "
                f"{consequence}."
            )


def read_ids(source: IdSource, known: pl.Series, names: tuple[str, ...]) -> tuple[pl.Series, str]:
    """Return the distinct ids of a table or a list, in order, and the name of their source for messages."""
    if isinstance(source, list | tuple) and all(map(cells.is_clean_id, source)):
        return pl.Series("id", list(dict.fromkeys(source)), pl.String), "the list of ids"
    return _extract_ids(_read_id_table(source, known), source, known, names)


def read_targets(source: IdSource, graph: Graph, relation: Relation, by_source: bool = True) -> TargetList:
    """Read a list of targets for all sources or, from a table of source and target, for each source that it names."""
    known = graph.ids[relation.target]
    table = _read_id_table(source, known)
    names = (relation.columns[1], relation.target)
    if by_source and _is_pair_table(table, graph, relation):
        pairs = read_all_pairs(table.frame if _is_list(source) else source, graph, relation)  # type: ignore[arg-type]
        reject_flag_column(pairs.other_columns, _CONTRIBUTION_COLUMNS)
        ids, target_list = pairs.ids.to_series(1), TargetList(pairs.targets, pairs.ids.to_series(0))
    else:
        ids, _ = _extract_ids(table, source, known, names)
        reject_flag_column(table, [ids.name, *_CONTRIBUTION_COLUMNS])
        target_list = TargetList(graph.find_indices(relation.target, ids))
    if len(unknown := ids.filter(target_list.targets < 0)):
        reject_respelled_ids(unknown, known, table.origin)
        print_note(f"{table.origin}: ignored {format_count(len(unknown), 'unknown id')}, such as {unknown[0]!r}.")
    return target_list


def _is_list(source: IdSource) -> bool:
    return isinstance(source, list | tuple | set | frozenset | range | pl.Series) or getattr(source, "ndim", 2) == 1


def _read_id_table(source: Any, known: pl.Series) -> Table:
    if _is_list(source) and not any(isinstance(row, list | tuple) for row in source):
        source = pl.DataFrame({"id": pl.Series(list(source), strict=False)})
    return read_table(source, min_column_count=1, known=[known])


def _is_pair_table(table: Table, graph: Graph, relation: Relation) -> bool:
    """Whether the table has both a source and a target column. Raise InputError if the two look swapped."""
    table = table.drop_index_columns(includes_named=False)
    if table.frame.width < 2 or table.frame.is_empty():
        return False
    source, target = _find_end_columns(table, graph, relation)
    if source or target:
        return bool(source and target)
    if any(dtype.is_nested() for dtype in table.frame.dtypes[:2]):
        return False
    first, second = (
        cells.convert_duration_to_seconds(column).cast(pl.String).drop_nulls() for column in table.frame[:, :2]
    )
    is_swapped = _holds_text_ids(first, graph, relation.target) and _holds_text_ids(second, graph, relation.source)
    if is_swapped and not _holds_text_ids(first, graph, relation.source):
        raise InputError(
            f"{table.origin}: {first.name!r} holds {relation.target} ids and {second.name!r} holds "
            f"{relation.source} ids. "
            f"Name these columns {relation.columns[1]} and {relation.columns[0]}."
        )
    is_match = (graph.find_indices(relation.source, first) >= 0).any() and 2 * (
        graph.find_indices(relation.target, second) >= 0
    ).sum() > len(second)
    return bool(is_match and cells.try_parse_flags(second) is None)


def _extract_ids(table: Table, source: IdSource, known: pl.Series, names: tuple[str, ...]) -> tuple[pl.Series, str]:
    name = next(filter(None, map(table.find_column, names)), None)
    if name is None and table.frame.width > 1:
        name = match_ends(table.frame.columns, names, ())[0]
    if name is None and table.frame.width == 1 and isinstance(source, str | PathLike):
        lines = read_table(source, min_column_count=1, header=False)
        # A format that stores its columns' names has a header regardless.
        table = table if lines.has_header else _drop_header_lines(lines, table.has_header, known, names)
    if name is None:
        table = table.drop_index_columns(includes_named=False).move_ids_first(known)
    return table.parse_ids(name or table.frame.columns[0]).unique(maintain_order=True), table.origin


def reject_respelled_ids(unknown: pl.Series, known: pl.Series, origin: str) -> None:
    """Raise InputError if an unknown id equals a known one except for a trailing `.0` or leading zeros."""
    if unknown.is_empty():
        return
    _reject_unpadded_ids(unknown, known, origin)
    if len(floats := cells.find_float_spellings(unknown, known)):
        raise InputError(f"{origin} has {floats[0]!r} where the model has {floats[0][:-2]!r}. Spell the ids alike.")
    if len(integers := unknown.filter(unknown.str.contains(r"^-?\d+$"))) and len(
        matches := known.filter(known.is_in((integers + ".0").implode()))
    ):
        raise InputError(f"{origin} has {matches[0][:-2]!r} where the model has {matches[0]!r}. Spell the ids alike.")


def _reject_unpadded_ids(unknown: pl.Series, known: pl.Series, origin: str) -> None:
    """Raise InputError if the known ids have one width, and an unknown id is one of them without its leading zeros."""
    integers = unknown.filter(unknown.str.contains(r"^\d+$"))
    if integers.is_empty() or known.is_empty() or (known.str.len_bytes() != (width := len(known[0]))).any():
        return
    if len(matches := integers.filter(integers.str.zfill(width).is_in(known.implode()))):
        raise InputError(
            f"{origin} has {matches[0]!r} where the model has {matches[0].zfill(width)!r}. Keep the leading zeros."
        )


def _drop_header_lines(lines: Table, starts_with_name: bool, known: pl.Series, names: tuple[str, ...]) -> Table:
    """Drop the title and header lines of a one-column file, which look like unknown ids."""
    top = lines.frame.to_series().head(TITLE_ROWS + 1)
    unknown = [str(cell).lower() for cell in takewhile(lambda cell: cell not in known, top)]
    named = [index for index, cell in enumerate(unknown) if cell in map(str.lower, names) or _ID_NAME.fullmatch(cell)]
    if not named and starts_with_name and len(top) > 1:
        print_note(f"{lines.origin}: took {top[0]!r} for the header. If it is an id, put the line {names[0]} above it.")
        named = [0]
    return replace(lines, frame=lines.frame[named[-1] + 1 :]) if named else lines
