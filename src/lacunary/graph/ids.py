"""Collects the ids of one node type from every file that mentions them."""

import polars as pl

from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.io.tables import cells

_MIN_REJECTED_FLOAT_SPELLINGS = 10


def collect_ids(node_type: str, mentions: list[tuple[str, pl.Series]], requires_overlap: bool = True) -> pl.Series:
    """Return the distinct ids of `mentions`, sorted by length and then text, so that 9 precedes 10.

    With `requires_overlap`, each file must share an id with the others.
    """
    for index, (origin, ids) in reversed(list(enumerate(mentions))):
        others = [other for other_index, (_, other) in enumerate(mentions) if other_index != index]
        if requires_overlap and others and len(ids) and not ids.is_in(pl.concat(others).implode()).any():
            raise InputError(
                f"{origin} shares no {node_type} id with the other files: it has {ids.min()!r} where they have "
                f"{others[0].min()!r}. Use the same id format, and check the column order."
            )
    distinct = pl.concat(ids for _, ids in mentions).unique().to_frame()
    ids = distinct.sort(pl.col("id").str.len_bytes(), "id").to_series()
    _warn_similar_ids(ids, node_type)
    _check_float_spellings(
        ids, node_type, [origin for origin, file_ids in mentions if len(cells.find_float_spellings(file_ids, ids))]
    )
    return rename_ids(ids, node_type)


def rename_ids(ids: pl.Series, node_type: str) -> pl.Series:
    """Name the series after `node_type`, unless Polars would take that name for a pattern."""
    return ids.rename("id" if node_type.startswith(("^", "*")) else node_type)


def _warn_similar_ids(ids: pl.Series, node_type: str) -> None:
    """Print a note for ids that differ only in Unicode normalization. They remain separate nodes."""
    normalized = ids.str.normalize("NFKC")
    if not normalized.equals(ids) and len(similar := ids.filter(normalized.is_duplicated() & (normalized != ids))):
        print_note(
            f"Some {node_type} ids look identical but have different code points, such as {similar[0]!r}. "
            "They are treated as different nodes. If they are the same node, use one spelling."
        )


def _check_float_spellings(ids: pl.Series, node_type: str, files: list[str]) -> None:
    """Print a note for a few ids like `12.0` alongside `12`. Reject many, which indicate an export as floats."""
    if files:
        floats = cells.find_float_spellings(ids, ids)
        message = f"{files[0]} has the {node_type} id {floats[0]!r}, and there is also {floats[0][:-2]!r}"
        if len(floats) >= _MIN_REJECTED_FLOAT_SPELLINGS:
            raise InputError(f"{message}; {len(floats):,} ids have both spellings. Use one spelling.")
        print_note(f"{message}. They are treated as different nodes. If they are the same node, use one spelling.")
