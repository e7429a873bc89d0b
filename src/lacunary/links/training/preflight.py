"""Checks before a fit: reports what was read, and rejects a graph that is evidently not what was meant."""

import polars as pl

from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.graph import Graph, Relation
from lacunary.graph.events import pack_pairs
from lacunary.io.option_syntax import format_options
from lacunary.links.features.view import View
from lacunary.schema.summary import print_schemas

_MIN_ROWS_FOR_INDEX_WARNING = 20
_MIN_REPEAT_FRACTION = 0.1


def check_graph(graph: Graph, relation: Relation, repeats: bool) -> None:
    """Print what will be predicted, with any warnings. Raise InputError if the graph cannot be trained on."""
    print_schemas(graph.schemas)
    if not relation.edge_count:
        raise InputError(f"The relation {relation.name!r} has no edges to learn from. Check its weights and ids.")
    _reject_disconnected_relations(graph, relation)
    sources, targets = graph.ids[relation.source], graph.ids[relation.target]
    ends = f"from {len(sources):,} {relation.source} to" if not relation.is_within_type else "among"
    print_note(
        f"Predicting {relation.name}: {format_count(relation.edge_count, 'edge')} {ends} {len(targets):,} "
        f"{relation.target} nodes."
    )
    _check_repeats(relation, repeats)
    if relation.disliked is not None and relation.liked is not None:
        print_note(
            f"A rating of {relation.liked:g} or more counts as liking. Lower ones count against, and are never listed."
        )
    if len(graph.relations) > 1 or relation.is_within_type:
        return
    if relation.edge_count >= _MIN_ROWS_FOR_INDEX_WARNING and relation.edge_count in relation.matrix.shape:
        column = relation.columns[relation.matrix.shape.index(relation.edge_count)]
        print_note(
            f"The id column {column!r} never repeats a value. If it numbers the rows, "
            f"name the two id columns with {format_options(columns=('A', 'B'))}."
        )


def warn_outlying_times(view: View) -> None:
    if view.relation.times is not None and (outlier_count := int((view.collect_event_times() > view.now).sum())):
        print_note(
            f"Of the times, {outlier_count:,} lie far after all others, and count as the latest of those. "
            "Check their unit."
        )


def _check_repeats(relation: Relation, repeats: bool) -> None:
    if repeats and relation.clock is None:
        remedy = f"State {format_options(time='COLUMN')} or {format_options(order='COLUMN')}."
        raise InputError(
            f"{format_options(repeats=True)} requires a time or an order; the relation {relation.name!r} has "
            f"neither. {remedy}"
        )
    events = relation.events
    if not repeats and events is not None and events.times is not None and relation.directed:
        events = events if events.weights is None else events.take(events.weights > 0)
        pair_times = pl.DataFrame({"pair": pack_pairs(events.sources, events.targets), "time": events.times}).unique()
        if (fraction := 1 - pair_times["pair"].n_unique() / pair_times.height) >= _MIN_REPEAT_FRACTION:
            print_note(
                f"{fraction:.0%} of the events repeat an earlier pair. "
                f"To list those, use {format_options(repeats=True)}."
            )


def _reject_disconnected_relations(graph: Graph, relation: Relation) -> None:
    reached = {relation.source, relation.target}
    for _ in graph.relations:
        for other in graph.relations.values():
            if reached & {other.source, other.target}:
                reached |= {other.source, other.target}
    for other in graph.relations.values():
        if other.source not in reached:
            raise InputError(
                f"The relation {other.name!r} joins {other.source} and {other.target}, and nothing leads from there to "
                f"{relation.name!r}. Spell its types as the others do ({', '.join(sorted(reached))}), or remove it."
            )
