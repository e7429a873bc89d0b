"""Builds relations from the parsed rows of an edge table."""

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.graph.core import Relation, find_indices
from lacunary.graph.edges import EdgeRows
from lacunary.graph.events import Events, pack_pairs
from lacunary.io import limits
from lacunary.io.tables.labels import warn_similar_labels


def build_relations(name: str, rows: EdgeRows, nodes: dict[str, pl.Series]) -> list[Relation]:
    """Return one relation or, for a table with an event column, one for each kind of event."""
    source, target = rows.types
    spec = rows.spec
    if not spec.directed and source != target:
        raise InputError(
            f"Relation {name!r}: `directed = false` requires the same source and target type. Remove that line."
        )
    ends = find_indices(nodes[source], rows.sources), find_indices(nodes[target], rows.targets)
    events = Events(*ends, rows.weights, rows.times, rows.ratings)
    relations = []
    for kind, kind_events in (
        {name: events} if rows.kinds is None else _group_by_kind(name, events, rows.kinds, rows.origin)
    ).items():
        empty = Relation(
            name=kind,
            source=source,
            target=target,
            matrix=sparse.csr_array((len(nodes[source]), len(nodes[target]))),
            directed=spec.directed,
            columns=(rows.sources.name, rows.targets.name),
            weight_column=spec.weight,
            time_column=spec.time or spec.order,
            rating_column=spec.rating,
            event_column=spec.event,
            clock=rows.clock,
            liked=spec.liked,
            day_first=spec.day_first,
            positional_columns=() if rows.has_header else spec.columns or (),
            time_unit=spec.time_unit,
            missing_ratings=rows.missing_ratings,
        )
        relations.append((empty.with_events(kind_events), kind_events))
    _print_row_counts(rows, relations)
    return [relation for relation, _ in relations]


def _group_by_kind(name: str, events: Events, kinds: pl.Series, origin: str) -> dict[str, Events]:
    """Split events by kind: first the kind that is named like the table, then from the rarest to the most frequent."""
    limits.check_size(
        f"{origin}, column {kinds.name!r}", "the number of event types", kinds.n_unique(), limits.EVENT_KINDS
    )
    warn_similar_labels(kinds, origin)
    groups = kinds.to_frame("kind").with_row_index("rows").group_by("kind").agg("rows")
    groups = groups.sort(pl.col("kind") != name, pl.col("rows").list.len(), "kind")
    first = groups["kind"][0]
    if groups.height > 1:
        reason = "" if first == name else ", the rarest,"
        print_note(
            f"{origin}: {groups.height:,} event types, each read as a relation. "
            f"Of these, {first!r}{reason} comes first."
        )
    return {kind: events.take(rows.to_numpy()) for kind, rows in zip(groups["kind"], groups["rows"], strict=True)}


def _print_row_counts(rows: EdgeRows, relations: list[tuple[Relation, Events]]) -> None:
    """Print how many rows were merged, were self-loops, or became non-edges."""
    loop_count = repeat_count = non_edge_count = 0
    for relation, events in relations:
        is_not_loop = events.sources != events.targets if relation.is_within_type else np.ones(len(events), bool)
        ends = events.sources[is_not_loop], events.targets[is_not_loop]
        pair_count = relation.edge_count
        if events.weights is not None or events.ratings is not None:
            keys = pack_pairs(*ends) if relation.directed else pack_pairs(np.minimum(*ends), np.maximum(*ends))
            pair_count = pl.Series(keys).n_unique()
        loop_count += len(events) - len(ends[0])
        repeat_count += len(ends[0]) - pair_count
        non_edge_count += pair_count - relation.edge_count
    if loop_count or repeat_count:
        print_note(
            f"{rows.origin}: merged {format_count(repeat_count, 'repeated row')} and dropped "
            f"{format_count(loop_count, 'self-loop')}."
        )
    if non_edge_count:
        causes = ["of weight 0 or less"] if rows.spec.weight else []
        causes += [f"rated below {rows.spec.liked:g}"] if rows.spec.rating else []
        print_note(f"{rows.origin}: treated {format_count(non_edge_count, 'pair')} {' or '.join(causes)} as non-edges.")
