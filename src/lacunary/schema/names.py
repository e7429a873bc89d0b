"""What a column's name says about its role: one table of common spellings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

type NameRole = Literal[
    "user", "person", "item", "facet", "start", "end", "context", "time", "rating", "event", "relation", "measure"
]

_STEMS: dict[NameRole, str] = {
    # The source of a log, wherever it stands.
    "user": "user uid customer cust client household visitor reviewer reader buyer shopper listener viewer subscriber "
    "patron consumer purchaser",
    # The source beside an item, but the target of `team,player`.
    "person": "member account profile student learner patient player person guest employee",
    "item": "item iid product prod movie film book isbn asin sku stock article track song business venue game anime "
    "recipe video paper beer joke course news poi hotel restaurant app listing exercise problem question content",
    # The target, unless the table also has an item.
    "facet": "artist album tag page url title author",
    "start": "source src from start origin sender follower citing",
    "end": "target dst dest destination to end receiver recipient followee followed cited",
    # Ids that describe an event, and are one of its ends only if no better column exists.
    "context": "order invoice transaction txn session basket cart row record review loan impression store shop channel "
    "category brand country city device index",
    "time": "timestamp datetime date time ts tstamp stamp dt dat at epoch",
    "rating": "rating stars overall",
    "event": "event action behavior behaviour",
    "relation": "relation rel predicate edge",
    "measure": "price amount quantity qty count plays weight score value revenue total duration hours age year label",
}
_ROLES_BY_STEM = {stem: role for role, stems in _STEMS.items() for stem in stems.split()}
_ROLES_BY_ENDING: dict[str, NameRole] = {"time": "time", "duration": "measure", "price": "measure"}
_ID_SUFFIXES = ("id", "ids", "uuid", "guid", "key", "code", "no", "nbr", "num", "number", "idx", "hash", "name", "type")
_TIME_SUFFIXES = ("ms", "utc", "unix")
_SUMMARY_WORDS = {"avg", "average", "mean", "num", "n", "total", "sum", "max", "min", "is", "has"}
_DECLARED_TYPE = re.compile(r":(token|float)(_seq)?$")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\dA-Za-z_]+")


@dataclass(frozen=True)
class ParsedName:
    words: tuple[str, ...]
    """The lower-case words without their suffixes: ("parent", "item") for `ParentItemID`."""
    suffix: str
    """The suffix that marks an identifier, such as "id" or "name", or an empty string."""
    role: NameRole | None


@lru_cache(maxsize=4_096)
def parse_name(name: str) -> ParsedName:
    """Split a name in any style (`user_id`, `UserID`, `userid`, `user_id:token`), and look up its last word."""
    words = [word.lower() for word in _WORD.findall(_DECLARED_TYPE.sub("", name))]
    suffix = words.pop(0) if len(words) > 1 and words[0] == "id" else ""
    while len(words) > 1 and words[-1] in (*_ID_SUFFIXES, *_TIME_SUFFIXES):
        suffix = suffix or words[-1] * (words[-1] in _ID_SUFFIXES)
        words.pop()
    if words and words[-1] not in _ROLES_BY_STEM:
        for ending in _ID_SUFFIXES:
            if words[-1].endswith(ending) and (stem := words[-1].removesuffix(ending)) in _ROLES_BY_STEM:
                words[-1], suffix = stem, ending
                break
    role = _ROLES_BY_STEM.get(words[-1]) if words else None
    if words and role is None:
        role = next((role for ending, role in _ROLES_BY_ENDING.items() if words[-1].endswith(ending)), None)
    if len(words) > 1 and role in (None, "user", "person", "item") and _ROLES_BY_STEM.get(words[0]) in ("start", "end"):
        role = _ROLES_BY_STEM[words[0]]
    if role and (len(words) > 1 and words[0] in _SUMMARY_WORDS):
        role = "measure"
    elif (
        (suffix == "type" and role not in ("event", "relation"))
        or (role in ("time", "rating", "event", "measure") and suffix not in ("", "type", "name"))
        or (role is None and words in (["id"], ["uuid"]))
    ):
        role = "context"
    return ParsedName(tuple(dict.fromkeys(words)), suffix, role)


def find_by_name(columns: Sequence[str], *expected_names: str) -> str | None:
    """Return the column that is spelled like one of `expected_names`, up to style and an id suffix, or None."""
    for expected in map(parse_name, expected_names):
        if matches := [column for column in columns if parse_name(column).words == expected.words]:
            return min(matches, key=lambda column: (parse_name(column).suffix != expected.suffix, rank_suffix(column)))
    return None


def match_ends(columns: Sequence[str], source_names: Sequence[str], target_names: Sequence[str]) -> list[str | None]:
    """Return the column of each end: one with one of its names or else, as `item` for `movie`, the only one of its
    kind.
    """
    ends = [find_by_name(columns, *names) for names in (source_names, target_names)]
    if ends[0] is not None and ends[0] == ends[1]:
        return [None, None]
    kinds = [{_get_kind(name) for name in names} - {None} for names in (source_names, target_names)]
    for index in range(2) if kinds[0].isdisjoint(kinds[1]) else ():
        matches = [column for column in columns if _get_kind(column) in kinds[index] and column not in ends]
        if ends[index] is None and len(matches) == 1:
            ends[index] = matches[0]
    return ends


def rank_suffix(name: str) -> int:
    """Order the columns of one entity: `user_id`, then `user`, then `user_name`."""
    return {"": 1, "name": 2, "type": 3}.get(parse_name(name).suffix, 0)


def _get_kind(name: str) -> NameRole | None:
    role = parse_name(name).role
    return "user" if role == "person" else role if role in ("user", "item", "start", "end") else None
