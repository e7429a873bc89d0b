"""Converts fresh events, from a table or a request, to the model's relations and clock."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.graph import Relation
from lacunary.graph.core import find_indices
from lacunary.graph.edges import read_ratings, read_weights
from lacunary.graph.events import Events
from lacunary.io.tables import Table, TableSource, reject_flag_column
from lacunary.links.features import rows
from lacunary.links.features.task import get_forward_step
from lacunary.links.features.view import View
from lacunary.links.inputs.id_tables import PairRows, read_all_pairs, reject_respelled_ids
from lacunary.links.inputs.scales import FittedScales, mask_missing_ratings
from lacunary.schema.names import parse_name
from lacunary.schema.scales import convert_to_seconds


@dataclass(frozen=True)
class QueryEvents:
    """Events that queries carry. NaN, or None for a whole column, is a value that was not given."""

    query_indices: np.ndarray
    """For each action, the number of its query."""
    targets: np.ndarray
    """-1 for a target that the model does not know. Such an event is left out."""
    weights: np.ndarray | None = None
    times: np.ndarray | None = None
    ratings: np.ndarray | None = None
    relation_names: np.ndarray | None = None
    """The relation of each event."""

    def take(self, rows: np.ndarray) -> QueryEvents:
        return QueryEvents(**{name: values[rows] for name, values in vars(self).items() if values is not None})


def build_fresh_events(view: View, sources: np.ndarray, events: QueryEvents) -> dict[str, Events]:
    """Return the events by relation, as `Queries` takes them. `sources` has each query's source index."""
    is_usable = (events.targets >= 0) & ~(
        view.relation.is_within_type & (sources[events.query_indices] == events.targets)
    )
    events = events.take(np.flatnonzero(is_usable))
    events = events.take(np.argsort(events.query_indices, kind="stable"))
    relation_names = (
        np.full(len(events.query_indices), view.relation.name)
        if events.relation_names is None
        else events.relation_names
    )
    if unknown := set(relation_names.tolist()) - set(view.task.event_relations):
        raise InputError(
            f"The model knows no event {min(unknown)!r}. Choose from: {', '.join(view.task.event_relations)}."
        )
    if events.ratings is not None:
        events = replace(events, ratings=mask_missing_ratings(view.relation, events.ratings))
    scales = view.get_or_compute(FittedScales, lambda: FittedScales.from_relation(view.relation))
    scales.check(None if view.relation.times is None else events.times, events.ratings, "the history")
    events = replace(events, times=_fill_times(view, sources, events))
    return {
        name: _conform_events(view, name, events.take(relation_names == name))
        for name in view.task.event_relations
        if (relation_names == name).any()
    }


def read_query_events(source: TableSource, view: View) -> tuple[pl.Series, QueryEvents]:
    """Return the distinct source ids of a history table, and its rows, whose `query_indices` index those ids."""
    relation = view.relation
    pair_rows = read_all_pairs(source, view.graph, relation, skip_blank=True)
    _check_targets(pair_rows, view)
    ids = pair_rows.ids.to_series(0).unique(maintain_order=True)
    if (pair_rows.sources < 0).any():
        unknown_ids = pair_rows.ids.to_series(0).filter(pair_rows.sources < 0)
        reject_respelled_ids(unknown_ids, view.graph.ids[relation.source], pair_rows.other_columns.origin)
    query_indices = find_indices(ids, pair_rows.ids.to_series(0))
    events = parse_query_events(pair_rows, relation, query_indices)
    reject_flag_column(pair_rows.other_columns, find_role_columns(pair_rows.other_columns, relation).values())
    return ids, events


def parse_query_events(pair_rows: PairRows, relation: Relation, query_indices: np.ndarray) -> QueryEvents:
    """Return the rows with those of their other columns that the fit used."""
    table = replace(
        pair_rows.other_columns,
        table_format=replace(pair_rows.other_columns.table_format, day_first=relation.day_first),
    )
    names = find_role_columns(table, relation)
    relation_names = table.parse_ids(names["event"]).to_numpy() if "event" in names else None
    times = None
    if "time" in names:
        values, are_dates = table.parse_optional_times(names["time"])
        times = values.to_numpy()
        if relation.time_unit and not are_dates:
            times = convert_to_seconds(times, relation.time_unit)
    return QueryEvents(
        query_indices,
        pair_rows.targets,
        weights=read_weights(table, names["weight"]) if "weight" in names else None,
        times=times,
        ratings=mask_missing_ratings(relation, read_ratings(table, names["rating"])) if "rating" in names else None,
        relation_names=relation_names,
    )


def find_role_columns(table: Table, relation: Relation) -> dict[str, str]:
    """Return the table's column for each role of the fit, matched by its name at the fit or by a common name."""
    fitted = {
        "weight": relation.weight_column,
        "time": relation.time_column,
        "rating": relation.rating_column,
        "event": relation.event_column,
    }
    fitted_roles = {role for role, name in fitted.items() if name} | ({"time"} if relation.clock else set()) | {"event"}
    matches = {}
    for role in fitted_roles:
        plain_names = ("time", "order") if role == "time" else (role,)
        named = [
            name for name in table.frame.columns if parse_name(name).role == role and len(parse_name(name).words) == 1
        ]
        matches[role] = next(filter(None, [*map(table.find_column, (fitted[role] or "", *plain_names)), *named]), None)
    return {role: name for role, name in matches.items() if name}


def _check_targets(pair_rows: PairRows, view: View) -> None:
    relation, origin = view.relation, pair_rows.other_columns.origin
    if (pair_rows.targets >= 0).all():
        return
    unknown = pair_rows.ids.to_series(1).filter(pair_rows.targets < 0)
    reject_respelled_ids(unknown, view.graph.ids[relation.target], origin)
    swapped = [
        view.graph.find_indices(node_type, ids) >= 0
        for node_type, ids in zip((relation.target, relation.source), pair_rows.ids, strict=True)
    ]
    if (
        2 * len(unknown) > len(pair_rows.targets)
        and np.mean(swapped[0]) > 0.5
        and np.mean(swapped) > np.mean([pair_rows.sources >= 0, pair_rows.targets >= 0])
    ):
        source, target = relation.columns
        raise InputError(f"{origin}: most {target} ids are unknown. Its columns should be {source}, then {target}.")
    print_note(
        f"{origin}: left out {format_count(len(unknown), 'row')} with an unknown {relation.target}, such as "
        f"{unknown[0]!r}."
    )


def _fill_times(view: View, sources: np.ndarray, events: QueryEvents) -> np.ndarray:
    """Return the events' times. An event with no time comes after all others of its query, in input order."""
    times = np.full(len(events.query_indices), np.nan) if events.times is None else events.times.astype(np.float64)
    latest = np.full(len(sources), view.now)
    if view.relation.clock == "order":
        stored = _find_last_times(view, sources)
        first = np.full(len(sources), np.inf)
        np.fmin.at(first, events.query_indices, times)
        # A history that numbers its events afresh still comes after the stored ones.
        times = times + np.where(first < stored, stored + 1 - first, 0)[events.query_indices]
    np.fmax.at(latest, events.query_indices, times)
    offsets = np.arange(len(times)) - np.searchsorted(events.query_indices, events.query_indices) + 1
    return np.where(
        np.isnan(times),
        latest[events.query_indices] + offsets * np.maximum(np.abs(latest[events.query_indices]) * 1e-9, 1e-6),
        times,
    )


def _find_last_times(view: View, sources: np.ndarray) -> np.ndarray:
    last = np.full(len(sources), -np.inf)
    for name in view.task.ordered_relations:
        indptr, log = view.snapshot.get_events_by_source(name)
        bounds, entries = rows.get_row_entries(indptr, sources)
        np.maximum.at(last, rows.expand_row_indices(bounds), np.asarray(log.times)[entries])
    return last


def _conform_events(view: View, name: str, events: QueryEvents) -> Events:
    """Return the events with exactly the columns of the stored ones. A missing weight is the median."""
    stored = view.snapshot.get_events_by_source(name)[1]
    blank = np.full(len(events.query_indices), np.nan)
    weights = blank if events.weights is None else events.weights
    median_weight = view.snapshot.get_median_weight(get_forward_step(view.graph.relations[name]))
    return Events(
        events.query_indices.astype(np.int32),
        events.targets.astype(np.int32),
        weights=None if stored.weights is None else np.where(np.isnan(weights), median_weight, weights),
        times=None if stored.times is None else events.times,
        ratings=None if stored.ratings is None else blank if events.ratings is None else events.ratings,
    )
