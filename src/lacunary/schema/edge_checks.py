"""Rejects tables that would be read as a bipartite edge list, and evidently are something else."""

import re

import polars as pl

from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.io.option_syntax import format_options
from lacunary.io.tables import Table
from lacunary.io.tables.lists import find_flag_column
from lacunary.schema.names import parse_name
from lacunary.schema.profiles import ColumnProfile

TRIPLE_COLUMNS = ["head", "relation", "tail"]
"""The names that the three columns of a headerless table of triples get."""

_FEW_IDS = 10
_MIN_EXPECTED_COINCIDENCES = 12
"""If this many coincidences are expected, observing none is significant."""
_MIN_EXPECTED_COINCIDENCES_SAME_RANGE = 4
"""The lower bound that suffices if both columns also cover the same ids."""
_EVENT_NAME = re.compile(r"(relation|edge|event|action|behaviou?r)([ _]?(type|id))?|rel|predicate", re.IGNORECASE)
_END_MARK = re.compile(r"(?<![a-z])(from|to|src|dst|source|target|a|b)(?![a-z])|column\d+|\d|[\W_]")
_PEER_NAME = re.compile(r"friend|follow(er|ee|ed)|trust(or|ee)|cit(ing|ed)|neighbou?r", re.IGNORECASE)
_TWO_TYPES = re.compile(r"item|movie|product|artist|song|track|book|business|tag|article|game", re.IGNORECASE)


def reject_unassigned_flag(table: Table, used: set[str], inferred_options: dict[str, object]) -> None:
    """Raise InputError for an unused 0/1 column, whose zeros may be non-edges."""
    flags = find_flag_column(table, used)
    if flags is not None and (flags.n_unique() > 1 or table.frame.width == len(used) + 1):
        raise InputError(
            f"{table.origin}: column {flags.name!r} holds only 0 and 1, so its zeros may be non-edges. "
            f"To keep only the ones, set {format_options(weight=flags.name)}. "
            f"To count every row, set {format_options(**inferred_options)}."
        )


def reject_triples(table: Table, used: set[str], id_columns: tuple[str, str]) -> None:
    """Raise InputError for head, relation and tail: the second column has few values, and the third looks like ids."""
    unused = [column for column in table.frame if column.name not in used]
    if not unused or unused[0].dtype.is_nested() or unused[0].dtype.is_float() or unused[0].dtype.is_temporal():
        return
    heads, kinds, tails = (
        column.drop_nulls().cast(pl.String).unique() for column in (*table.frame[[*id_columns]], unused[0])
    )
    shared = int(tails.is_in(heads.implode()).sum())
    if _is_numeric(tails):
        is_one_type = shared >= max(10 * _FEW_IDS, 0.7 * len(heads), 0.7 * len(tails)) and 5 * len(kinds) < len(tails)
        has_triple_shape = is_one_type and not table.has_header
    else:
        is_one_type = shared >= max(_FEW_IDS, len(tails) / 10) and 5 * kinds.is_in(heads.implode()).sum() < len(kinds)
        few_verbs = not table.has_header and len(kinds) <= _FEW_IDS and not kinds.str.contains(r"\d").any()
        has_triple_shape = (is_one_type and len(kinds) < len(tails)) or (few_verbs and 5 * len(kinds) < len(tails))
    if has_triple_shape or (_EVENT_NAME.fullmatch(id_columns[1]) and len(kinds) < len(tails)):
        head, kind, tail = (
            TRIPLE_COLUMNS if table.frame.width == 3 and not table.has_header else (*id_columns, unused[0].name)
        )
        same_type = {"same_type": True} if is_one_type else {}
        raise InputError(
            f"{table.origin} looks like triples: its second column names a relation, such as {kinds.min()!r}. "
            f"To read it that way, set {format_options(columns=(head, tail), event=kind, **same_type)}. "
            f"If the first two columns are the ids, set {format_options(columns=id_columns)}."
        )


def check_event_column(table: Table, used: set[str], id_columns: tuple[str, str]) -> None:
    """Reject a column of event kinds (view, cart, buy) as ids, and print a note if one is unused."""
    named = (table.frame[name] for name in table.frame.columns if _EVENT_NAME.fullmatch(name))
    kinds = next(
        (column for column in named if not column.dtype.is_nested() and 1 < column.n_unique() <= _FEW_IDS), None
    )
    unused = [name for name in table.frame.columns if name not in used]
    if kinds is None or not unused:
        return
    if kinds.name == id_columns[0]:
        raise InputError(
            f"{table.origin}: column {kinds.name!r} would be read as ids, but looks like event types. "
            f"To read it that way, set {format_options(columns=(id_columns[1], unused[0]), event=kinds.name)}. "
            f"If the first two columns are the ids, set {format_options(columns=id_columns)}."
        )
    if kinds.name in unused:
        print_note(
            f"{table.origin}: rows of every {kinds.name} are treated as one relation. "
            f"To separate them, set {format_options(event=kinds.name)}."
        )


def warn_unused_columns(table: Table, used: set[str]) -> None:
    """Print a note for an unused column that may be the rating, and for the unused columns of a headerless table."""
    ratings = [name for name in table.frame.columns if parse_name(name).role == "rating"]
    if ratings and used.isdisjoint(ratings):
        print_note(
            f"{table.origin}: every row counts as positive, whatever its {ratings[0]}. "
            f"To treat low values as dislikes, set {format_options(rating=ratings[0])}."
        )
    if not table.has_header and (unused := [name for name in table.frame.columns if name not in used]):
        profiles = {name: ColumnProfile(table.frame[name]) for name in unused}
        candidates = {
            "rating": [name for name in unused if profiles[name].may_be_rating],
            "time": [name for name in unused if profiles[name].is_epoch],
        }
        roles = {role: names[0] for role, names in candidates.items() if names}
        remedy = f" If they hold ratings or times, set {format_options(**roles)}." if roles else ""
        print_note(f"{table.origin}: {', '.join(unused[:4])} not used.{remedy}")


def reject_single_node_type(origin: str, sources: pl.Series, targets: pl.Series) -> None:
    """Raise InputError if both columns hold one node type. Read as two, users would be recommended to themselves."""
    left, right = sources.unique(), targets.unique()
    shared = left.filter(left.is_in(right.implode()))
    if len(shared) < max(_FEW_IDS, min(len(left), len(right)) / 2):
        return
    is_evident = _has_matching_names(sources.name, targets.name) or not _is_numeric(shared)
    if is_evident or _is_single_numeric_type(sources, targets, shared):
        raise InputError(
            f"{origin}: its two columns look like one node type, because {len(shared):,} ids are in both. "
            f"If the edges are undirected, such as friendships, set {format_options(directed=False)}, and if they "
            "are directed, "
            f"{format_options(same_type=True)}. If these are two node types, set "
            f"{format_options(same_type=False)}."
        )


def _is_numeric(ids: pl.Series) -> bool:
    return 2 * ids.str.contains(r"^[-+]?\d[\d.,:/ T-]*$").sum() > len(ids)


def _has_matching_names(source: str, target: str) -> bool:
    """Whether the names are like `user1` and `user2`, `from_node` and `to_node`, or `user` and `friend`."""
    stems = {_END_MARK.sub("", name.lower()) for name in (source, target)}
    if len(stems) == 1 and not stems & {"", "id", "col", "column", "v", "x"}:
        return True
    return bool(_PEER_NAME.search(source + target)) and not _TWO_TYPES.search(source + target)


def _is_single_numeric_type(sources: pl.Series, targets: pl.Series, shared: pl.Series) -> bool:
    """Whether numeric ids are one node type.

    Equal ids may be coincidence, so this tests for mirrored pairs or absent self-loops.
    """
    if sum(bool(_TWO_TYPES.search(name)) for name in (sources.name, targets.name)) == 1:
        return False
    pairs = pl.DataFrame({"source": sources, "target": targets}).unique()
    degrees = [pairs.group_by(id=end).len(end).cast({end: pl.Float64}) for end in pairs.columns]
    both = degrees[0].join(degrees[1], on="id")
    expected_loops = float((both["source"] * both["target"]).sum()) / pairs.height
    others = pairs.filter(pl.col("source") != pl.col("target"))
    same_range = len(shared) >= 0.8 * max(degree.height for degree in degrees)
    if others.height == pairs.height and expected_loops >= (
        _MIN_EXPECTED_COINCIDENCES_SAME_RANGE if same_range else _MIN_EXPECTED_COINCIDENCES
    ):
        return True
    mirrored = others.join(others, left_on=["source", "target"], right_on=["target", "source"], how="semi").height
    expected_mirrored = expected_loops**2
    return (
        mirrored >= max(others.height / 5, 3 * expected_mirrored + _MIN_EXPECTED_COINCIDENCES)
        or mirrored == others.height > 0
    )
