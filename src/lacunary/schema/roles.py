"""Assigns the columns of an edge table to roles: source, target, weight, time, rating and event.

The evidence, from strongest to weakest: the user's options, the column names, the values, and the position.
"""

from dataclasses import replace
from itertools import combinations, product
from typing import NoReturn

from lacunary.errors import InputError
from lacunary.io.option_syntax import format_options
from lacunary.io.tables import Table
from lacunary.io.tables.formats import MATRIX_COLUMNS
from lacunary.schema.edge_checks import TRIPLE_COLUMNS, reject_triples
from lacunary.schema.names import NameRole, match_ends, parse_name, rank_suffix
from lacunary.schema.profiles import ColumnProfile
from lacunary.schema.spec import Edges

ROLES = ("weight", "time", "order", "rating", "event")
_PLAIN_TIME_NAMES = (("timestamp",), ("datetime",), ("date", "time"), ("date",), ("time",))
_RATING_NAMES = (("rating",), ("stars",))
"""A rating turns events into dislikes, so a name such as `overall` or `book_rating` is not evidence enough."""
_MAX_READINGS = 4


def assign_roles(table: Table, spec: Edges) -> tuple[Table, Edges]:
    """Return the table without row numbers, and `spec` with `columns` and every role set to actual column names."""
    if not table.has_header and table.frame.width == 3 and spec.event and spec.event.lower() == "relation":
        table = replace(table, frame=table.frame.rename(dict(zip(table.frame.columns, TRIPLE_COLUMNS, strict=True))))
    table = table.drop_index_columns(2, includes_named=False)
    roles = {role: table.get_column(name).name for role in ROLES if (name := getattr(spec, role))}
    if table.frame.columns == MATRIX_COLUMNS and "value" not in roles.values():
        roles.setdefault("weight", "value")
    if spec.columns:
        ends = [table.get_column(name).name for name in spec.columns]
    else:
        if table.frame.columns[0] not in roles.values():
            table = table.drop_index_columns(2 + len(roles))
        inference = _RoleInference(table, spec, roles)
        ends = inference.find_ends()
        roles |= inference.find_value_roles(ends)
    if len(set(ends)) < 2:
        raise InputError(
            f"{table.origin} needs two different id columns besides its {' and '.join(roles) or 'others'}."
        )
    for name in ends:
        if spec.column_types.get(name) != "id" and ColumnProfile(table.frame[name]).is_list:
            raise InputError(
                f"{table.origin}: each cell of column {name!r} holds a list of ids. Write one row per pair of ids, "
                "for example by splitting the cells and calling `explode` in pandas or Polars."
            )
    if spec.liked is not None and "rating" not in roles:
        raise InputError(
            f"{table.origin}: {format_options(liked=spec.liked)} needs ratings. Add {format_options(rating='COLUMN')}."
        )
    return table, spec.model_copy(update={"columns": tuple(ends), **roles})


class _RoleInference:
    """Infers the roles of the columns for which the user stated none."""

    def __init__(self, table: Table, spec: Edges, stated_roles: dict[str, str]) -> None:
        self.table = table
        self.spec = spec
        self.stated_roles = stated_roles
        self.types = {table.get_column(name).name: stated for name, stated in spec.column_types.items()}
        self.columns = [
            name
            for name in table.frame.columns
            if name not in stated_roles.values() and self.types.get(name) != "ignore"
        ]
        self.profiles = {name: ColumnProfile(table.frame[name]) for name in self.columns}

    def find_ends(self) -> list[str]:
        """Return the source and the target column. Raise InputError if the evidence is split."""
        source, target = self.spec.source, self.spec.target
        ends: list[str | None] = [None, None]
        if source and target and source != target:
            ends = match_ends(self.columns, [source], [target])
        if len(self.columns) < 2:
            return self.columns
        if ends[0] and ends[1]:
            return [ends[0], ends[1]]
        stated_ids = [name for name in self.columns if self.types.get(name) == "id"]
        pair = next((names for names in (self.columns, stated_ids) if len(names) == 2), None)
        pair = pair or self._select_pair([name for name in ends if name] or stated_ids[:1])
        if dates := [name for name in pair if self.profiles[name].is_date and name not in [*ends, *stated_ids]]:
            self._ask(f"column {dates[0]!r} holds dates, which are not ids", [pair])
        if ends[0] or ends[1]:
            return pair[::-1] if ends[0] == pair[1] or ends[1] == pair[0] else pair
        return self._orient(pair)

    def find_value_roles(self, ends: list[str]) -> dict[str, str]:
        """Return the rating and the time, where exactly one remaining column can be each."""
        others = [name for name in self.columns if name not in ends]
        ratings = [
            name for name in others if parse_name(name).words in _RATING_NAMES and self.profiles[name].is_numeric
        ]
        times = [] if self.spec.order else [name for name in others if self._is_time(name)]
        plain_times = [name for name in times if name in self.types]
        plain_times += [name for words in _PLAIN_TIME_NAMES for name in times if parse_name(name).words == words]
        times = plain_times[:1] or [name for name in times if not self._is_node_attribute(name, ends)]
        roles = {"rating": ratings[:1], "time": times}
        return {role: names[0] for role, names in roles.items() if len(names) == 1 and role not in self.stated_roles}

    def _get_role(self, name: str) -> NameRole | None:
        return parse_name(name).role

    def _is_time(self, name: str) -> bool:
        profile = self.profiles[name]
        if name in self.types:
            return self.types[name] == "time"
        if profile.is_date or self._get_role(name) != "time":
            return profile.is_date
        # Numbers under a name such as `watch_time` are durations, unless they are of the size of Unix time.
        words = parse_name(name).words
        is_duration = words not in _PLAIN_TIME_NAMES and words[-1].endswith(("time", "at")) and profile.is_numeric
        return profile.is_epoch if is_duration else profile.may_be_time

    def _is_node_attribute(self, name: str, ends: list[str]) -> bool:
        return any(self.profiles[name].is_attribute_of(self.table.frame[end]) for end in ends)

    def _may_be_ids(self, name: str) -> bool:
        profile = self.profiles[name]
        if name in self.types:
            return self.types[name] in ("id", "category")
        if self._get_role(name) in ("user", "item") and not profile.is_date:
            return True
        is_quantity = name.endswith(":float") or (
            self._get_role(name) in ("rating", "measure", "time") and profile.is_numeric
        )
        return not (is_quantity or self._is_time(name) or profile.is_amount or profile.is_constant or profile.is_flag)

    def _find_named(self, candidates: list[str], *roles: NameRole) -> list[str]:
        """Return one column for each entity that is named with the first of `roles` that occurs."""
        for role in roles:
            named = sorted((name for name in candidates if self._get_role(name) == role), key=rank_suffix)
            entities = {parse_name(name).words: name for name in reversed(named)}
            # Beside `asin`, `parent_asin` is an attribute.
            names = [name for words, name in entities.items() if len(words) == 1 or words[-1:] not in entities]
            if names:
                return sorted(names, key=self.columns.index)
        return []

    def _select_pair(self, stated_ends: list[str]) -> list[str]:
        """Return the two id columns in table order, from three or more. `stated_ends` match a node type."""
        candidates = [name for name in self.columns if name in stated_ends or self._may_be_ids(name)]
        first_two = candidates[:2]
        if len(candidates) < 2:
            self._ask("fewer than two columns look like ids; the others hold dates, amounts or one value", [])
        starts, ends = self._find_named(candidates, "start"), self._find_named(candidates, "end")
        sources = self._find_named(candidates, "user", "person")
        targets = self._find_named(candidates, "item", "facet")
        if len(starts) == len(ends) == 1 and not (sources and targets):
            sources, targets = starts, ends
        if stated_ends:
            other_kind = sources if stated_ends[0] in targets else targets if stated_ends[0] in sources else []
            sources, targets = stated_ends, other_kind
        if not sources or not targets:
            return self._complete_pair(candidates, sources or targets)
        readings = [list(reading) for reading in product(sources, targets)]
        has_facet_second = self._get_role(first_two[1]) == "facet" and rank_suffix(first_two[1]) <= rank_suffix(
            targets[0]
        )
        if first_two in readings or (first_two[0] in sources and has_facet_second):
            return first_two  # As in `user,artist,track`: no name contradicts the position.
        if len(readings) > 1:
            self._ask("several pairs of columns could be the source and the target", readings)
        pair = sorted(readings[0], key=self.columns.index)
        for name in self.columns[self.columns.index(pair[0]) + 1 : self.columns.index(pair[1])]:
            if name in candidates and (sources == starts or self._get_role(name) == "relation") and not self.spec.event:
                reject_triples(self.table, set(self.table.frame.columns) - {pair[1]}, (pair[0], name))
        return pair

    def _complete_pair(self, candidates: list[str], named: list[str]) -> list[str]:
        """Return the two id columns if names identify at most one kind of end."""
        usable = [name for name in candidates if name in named or not self._is_row_key(name)]
        leading = [name for name in self.columns if not self._is_time(name) and not self.profiles[name].is_constant][:2]
        if len(named) > 1:
            return leading if set(leading) <= set(named) else self._ask_among(candidates)
        others = [name for name in usable if name not in named]
        specific = [name for name in others if self._get_role(name) != "context"]
        marked = [name for name in others if "id" in (parse_name(name).suffix, *parse_name(name).words)]
        marked = [name for name in marked if name in specific] or marked
        may_be_row_key = leading[0] not in named and not self.spec.source and self.profiles[leading[0]].is_unique
        has_better_ids = len(marked) + len(named) > 1 and set(leading).isdisjoint(marked)
        if named and set(leading) - set(named) <= set(specific):
            has_better_ids = False  # As in `user,friend,group_id`.
        if set(named) <= set(leading) <= set(usable) and not may_be_row_key and not has_better_ids:
            return leading
        if named and (partners := next((names for names in (marked, others, specific) if len(names) == 1), None)):
            return sorted(named + partners, key=self.columns.index)
        if len(usable) == 2 and (usable[0] == leading[0] or self._is_row_key(leading[0])):
            return usable
        return self._ask_among(usable if len(usable) > 1 else candidates, named)

    def _is_row_key(self, name: str) -> bool:
        parsed = parse_name(name)
        # In a table of stated node types, a unique `id` may be the source, as in `id,category`.
        is_node_id = self.spec.source is not None and self.spec.source != self.spec.target and parsed.words == ("id",)
        return parsed.role == "context" and not is_node_id and self.profiles[name].is_unique

    def _orient(self, pair: list[str]) -> list[str]:
        """Return the pair with the source first. Stated node types keep the table's order."""
        first, second = map(self._get_role, pair)
        has_user_second = (second == "user" and first not in ("user", "person", "start")) or (
            second == "person" and first == "item"
        )
        is_reversed = (first, second) == ("end", "start") or (has_user_second and not self.spec.source)
        return pair[::-1] if is_reversed else pair

    def _ask_among(self, candidates: list[str], named: list[str] | None = None) -> NoReturn:
        pairs = [self._orient(list(pair)) for pair in combinations(candidates, 2)]
        pairs.sort(
            key=lambda pair: (-len(set(pair) & set(named or ())), sum(self.profiles[name].is_unique for name in pair))
        )
        self._ask("neither the names nor the values show which two columns are the ids", pairs)

    def _ask(self, cause: str, readings: list[list[str]]) -> NoReturn:
        """Raise InputError with the complete options of each likely reading."""
        options = [
            format_options(columns=ends, **self.find_value_roles(ends)) for ends in readings[:_MAX_READINGS]
        ] or [format_options(columns=("A", "B"))]
        raise InputError(
            f"{self.table.origin}: {cause}. Name the source and the target: " + "; or ".join(options) + "."
        )
