"""Splits that hide edges: at random, from a time on, or at the end of each source's history."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from lacunary.graph import Graph, Relation
from lacunary.graph.core import Clock
from lacunary.graph.events import Events, aggregate_events, fill_missing_times, pack_pairs, unpack_pairs
from lacunary.links.features import rows
from lacunary.links.features.histories import get_all_histories
from lacunary.links.features.task import Task
from lacunary.links.features.view import View
from lacunary.links.split_kind import SplitKind
from lacunary.links.training.mirrors import Mirror, find_mirrors, remove_mirrored_pairs

_COLD_FRACTION, _COLD_FRACTION_WITH_CONTENT = 0.007, 0.02
_MIN_HIDDEN_EDGES = 100
_MAX_HIDDEN_BASKETS = 5


@dataclass(frozen=True)
class EdgeSplit:
    visible: Graph
    hidden: Relation
    """Its edges are the hits, and its `disliked` the hidden pairs that were rated down."""
    kind: SplitKind = SplitKind.RANDOM
    hidden_events: dict[str, Events] = field(default_factory=dict)
    """The hidden events by relation, if the split preserves their order."""
    oversampling: tuple[np.ndarray, np.ndarray] | None = None
    """For each source and each target, its rate of hidden edges relative to the average; above 1 if all are hidden."""


def select_split_strategy(graph: Graph, name: str, fraction: float, repeats: bool = False) -> SplitKind:
    """Return the kind of split that most resembles prediction of the future, among those that the relation supports."""
    relation = graph.relations[name]
    if has_timeline(relation) and _is_usable(split := split_by_time(graph, name, fraction, repeats), fraction):
        return SplitKind.TIME
    if relation.clock is not None and relation.directed:
        split = split_last_events(graph, name, 1, repeats)
        if (
            split.hidden.edge_count >= max(_MIN_HIDDEN_EDGES, 0.25 * np.count_nonzero(np.diff(relation.matrix.indptr)))
            and split.hidden.edge_count < relation.edge_count / 2
        ):
            return SplitKind.LAST
    return SplitKind.RANDOM


def drop_unusable_times(graph: Graph, name: str, kind: SplitKind) -> Graph:
    """Remove the times that would leak under this kind of split, in which visible edges may follow hidden ones."""
    if kind is SplitKind.TIME or graph.relations[name].clock is None:
        return graph
    view = View.from_graph(graph, name)
    for relation in (graph.relations[log] for log in view.task.ordered_relations):
        if kind is SplitKind.RANDOM and relation.name != name:
            relation = relation.with_events(_drop_events_after_edges(view, relation.get_events()))
        events = relation.get_events() if kind is SplitKind.LAST else replace(relation.get_events(), times=None)
        clock: Clock | None = "order" if kind is SplitKind.LAST else None
        graph = graph.with_relation(replace(relation, times=None, events=events, clock=clock))
    return graph


def _drop_events_after_edges(view: View, events: Events) -> Events:
    """Drop the events that came after their pair became an edge: a review follows a purchase, and leaks it."""
    edge_events = view.snapshot.get_events_by_source(view.relation.name)[1]
    edges = aggregate_events(edge_events, view.relation.liked)
    first_times = np.append(np.where(edges.signs > 0, np.asarray(edges.times), np.inf), np.inf)
    return events.take(
        ~(
            np.asarray(events.times)
            > first_times[rows.find_keys(edges.keys, pack_pairs(events.sources, events.targets))]
        )
    )


def iter_training_splits(
    graph: Graph, name: str, kind: SplitKind, fraction: float, max_count: int, repeats: bool, rng: np.random.Generator
) -> Iterator[EdgeSplit]:
    """Yield up to `max_count` splits. Time splits come oldest first, each visible graph contained in the next."""
    relation = graph.relations[name]
    if kind is SplitKind.LAST:
        sources = np.count_nonzero(np.diff(relation.matrix.indptr))
        yield split_last_events(
            graph, name, int(np.clip(fraction * relation.edge_count / sources, 1, _MAX_HIDDEN_BASKETS)), repeats
        )
    elif kind is SplitKind.TIME:
        # Windows further back hold less and less of the graph that predictions will be made on.
        splits = [split_by_time(graph, name, fraction, repeats)]
        while len(splits) < min(max_count, 3) and has_timeline(splits[-1].visible.relations[name]):
            if not _is_usable(earlier := split_by_time(splits[-1].visible, name, fraction, repeats), fraction):
                break
            splits.append(earlier)
        while splits:
            yield splits.pop()
    else:
        mirrors = find_mirrors(graph, relation)
        keys, draws = _draw_per_pair(relation, mirrors, rng)
        for index in range(min(max_count, int(1 / fraction))):
            hidden = keys[(draws >= index * fraction) & (draws < (index + 1) * fraction)]
            cold = _sample_cold_nodes(graph, relation, mirrors, rng)
            cold_keys = (_find_incident_keys(relation, np.flatnonzero(mask), end) for end, mask in enumerate(cold))
            split = split_by_pairs(graph, name, np.concatenate([hidden, *cold_keys]), mirrors)
            yield replace(split, oversampling=(np.where(cold[0], 1 / fraction, 1), np.where(cold[1], 1 / fraction, 1)))


def split_for_validation(
    graph: Graph, name: str, kind: SplitKind, repeats: bool, rng: np.random.Generator
) -> EdgeSplit:
    """Return one split of this kind that hides about a tenth."""
    if kind is SplitKind.RANDOM:
        return split_at_random(graph, name, 0.1, rng)
    return (
        split_by_time(graph, name, 0.1, repeats)
        if kind is SplitKind.TIME
        else split_last_events(graph, name, 1, repeats)
    )


def split_at_random(graph: Graph, name: str, fraction: float, rng: np.random.Generator) -> EdgeSplit:
    mirrors = find_mirrors(graph, graph.relations[name])
    keys, draws = _draw_per_pair(graph.relations[name], mirrors, rng)
    return split_by_pairs(graph, name, keys[draws < fraction], mirrors)


def split_by_targets(
    graph: Graph, name: str, fraction: float, rng: np.random.Generator
) -> tuple[EdgeSplit, np.ndarray]:
    """Hide every edge of a fraction of the targets. Also return those targets."""
    relation = graph.relations[name]
    active = np.unique(relation.matrix.indices)
    cold_targets = np.sort(rng.choice(active, max(1, round(fraction * len(active))), replace=False))
    return split_by_pairs(
        graph, name, _find_incident_keys(relation, cold_targets, 1), find_mirrors(graph, relation)
    ), cold_targets


def split_by_pairs(graph: Graph, name: str, keys: np.ndarray, mirrors: list[Mirror]) -> EdgeSplit:
    """Hide every event of the pairs with these keys, and their mirror images."""
    relation = graph.relations[name]
    sources, targets = unpack_pairs(keys)
    visible = remove_mirrored_pairs(
        graph.with_relation(relation.remove_pairs(sources, targets)), name, mirrors, sources, targets
    )
    remaining = visible.relations[name]
    hidden = replace(relation, events=None).filter_edges(~remaining.contains(*relation.get_endpoints()))
    if relation.disliked is not None:
        hidden_dislikes = relation.disliked if remaining.disliked is None else relation.disliked - remaining.disliked
        hidden = replace(hidden, disliked=rows.filter_entries(hidden_dislikes, hidden_dislikes.data > 0))
    return EdgeSplit(visible, hidden)


def has_timeline(relation: Relation) -> bool:
    return relation.times is not None and len(relation.times) > 0 and np.ptp(relation.times) > 0


def split_by_time(graph: Graph, name: str, fraction: float, repeats: bool = False) -> EdgeSplit:
    """Hide about the latest `fraction` of edges, never dividing a timestamp. Later side edges are hidden too."""
    relation = graph.relations[name]
    times = fill_missing_times(np.asarray(relation.get_events().times if repeats else relation.times))
    distinct_times, counts = np.unique(times, return_counts=True)
    later_fractions = np.cumsum(counts[::-1])[::-1] / counts.sum()
    cut = distinct_times[1 + np.abs(later_fractions[1:] - fraction).argmin()]
    timed = {other.name: other.get_events() for other in graph.relations.values() if other.times is not None}
    return _split_by_event_masks(
        graph,
        name,
        {relation_name: np.asarray(events.times) >= cut for relation_name, events in timed.items()},
        SplitKind.TIME,
        repeats,
    )


def split_last_events(graph: Graph, name: str, max_baskets: int, repeats: bool = False) -> EdgeSplit:
    """Hide each source's events from its last `max_baskets` baskets of hits on, or from fewer if its history is
    short.
    """
    view = View.from_graph(graph, name)
    events = get_all_histories(view).get_events(name)
    is_hit = view.relation.contains(events.sources, events.targets)
    is_hit &= True if events.weights is None else events.weights > 0
    events = events.take(is_hit)
    times = np.asarray(events.times)
    if not repeats:
        order = np.argsort(times, kind="stable")
        first = order[np.unique(pack_pairs(events.sources, events.targets)[order], return_index=True)[1]]
        events, times = events.take(first), times[first]
    distinct_times, ranks = np.unique(times, return_inverse=True)
    basket_sources, baskets = unpack_pairs(np.unique(pack_pairs(events.sources, ranks)))
    sizes = np.bincount(basket_sources, minlength=view.shape[0])
    hidden = np.minimum(np.clip(sizes // 5, 1, max_baskets), sizes - 1).clip(0)
    cuts = np.full(view.shape[0], np.inf)
    cuts[hidden > 0] = distinct_times[baskets[(np.cumsum(sizes) - hidden)[hidden > 0]]]
    logs = {log: graph.relations[log].get_events() for log in view.task.ordered_relations}
    return _split_by_event_masks(
        graph,
        name,
        {log: np.asarray(log_events.times) >= cuts[log_events.sources] for log, log_events in logs.items()},
        SplitKind.LAST,
        repeats,
    )


def drop_unlistable_pairs(later: Relation, known: Relation, repeats: bool) -> Relation:
    """Drop the pairs that `recommend` could not list: disliked ones and, without `repeats`, known ones."""
    blocked = [] if known.disliked is None else [known.disliked]
    blocked += [] if repeats else [known.matrix]
    keys = np.concatenate([np.zeros(0, np.int64), *map(rows.pack_entries, blocked)])
    return replace(later, events=None).filter_edges(~np.isin(rows.pack_entries(later.matrix), keys))


def find_observed_nodes(graph: Graph, node_type: str) -> np.ndarray:
    """Return the nodes with an edge or features.

    Any other node exists only through its hidden edges, which leaks them.
    """
    mask = np.zeros(graph.count_nodes(node_type), bool)
    if node_type in graph.features:
        mask |= graph.features[node_type].present
    for relation in graph.relations.values():
        for matrix in (matrix for matrix in (relation.matrix, relation.disliked) if matrix is not None):
            if relation.source == node_type:
                mask |= np.diff(matrix.indptr) > 0
            if relation.target == node_type:
                mask[matrix.indices] = True
    return np.flatnonzero(mask)


def _split_by_event_masks(
    graph: Graph, name: str, hidden: dict[str, np.ndarray], kind: SplitKind, repeats: bool
) -> EdgeSplit:
    relation = graph.relations[name]
    # An edge that has its own time came when it did, and so is evidence whatever it resembles.
    mirrors = [
        mirror for mirror in find_mirrors(graph, relation) if mirror.relation not in hidden or mirror.relation == name
    ]
    visible = graph
    later = {}
    for relation_name, mask in hidden.items():
        events = graph.relations[relation_name].get_events()
        visible = visible.with_relation(graph.relations[relation_name].with_events(events.take(~mask)))
        later[relation_name] = events.take(mask)
    hits = drop_unlistable_pairs(relation.with_events(later[name]), visible.relations[name], repeats)
    is_new = ~visible.relations[name].contains(*hits.get_endpoints())
    visible = remove_mirrored_pairs(visible, name, mirrors, *(end[is_new] for end in hits.get_endpoints()))
    return EdgeSplit(visible, hits, kind, {log: later[log] for log in Task.from_graph(graph, name).ordered_relations})


def _is_usable(split: EdgeSplit, fraction: float) -> bool:
    """Whether enough hits are hidden among observed nodes, and most of the graph remains visible."""
    visible = split.visible.relations[split.hidden.name]
    sources, targets = split.hidden.get_endpoints()
    known = np.isin(sources, find_observed_nodes(split.visible, visible.source)) & np.isin(
        targets, find_observed_nodes(split.visible, visible.target)
    )
    return bool(
        known.sum() >= max(_MIN_HIDDEN_EDGES, fraction * visible.edge_count / 20)
        and split.hidden.edge_count < visible.edge_count
    )


def _draw_per_pair(
    relation: Relation, mirrors: list[Mirror], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys of the edges and dislikes, with mirrored pairs once, and a shuffled number in [0, 1) for each."""
    keys = np.concatenate(
        [rows.pack_entries(matrix) for matrix in (relation.matrix, relation.disliked) if matrix is not None]
    )
    if not relation.directed or Mirror(relation.name, True) in mirrors:
        sources, targets = unpack_pairs(keys)
        keys = keys[
            np.unique(pack_pairs(np.minimum(sources, targets), np.maximum(sources, targets)), return_index=True)[1]
        ]
    return keys, rng.permutation(len(keys)) / max(len(keys), 1)


def _sample_cold_nodes(
    graph: Graph, relation: Relation, mirrors: list[Mirror], rng: np.random.Generator
) -> list[np.ndarray]:
    """Return a mask per end of a few nodes to hide entirely, so that the trees see cold-start nodes with side edges."""
    copies = {relation.name, *(mirror.relation for mirror in mirrors)}
    others = [other for other in graph.relations.values() if other.name not in copies]
    masks = {}
    for node_type, nodes in zip((relation.source, relation.target), relation.get_endpoints(), strict=True):
        degrees = np.bincount(nodes, minlength=graph.count_nodes(node_type))
        has_side_edges = any(node_type in (other.source, other.target) for other in others)
        fraction = _COLD_FRACTION_WITH_CONTENT if node_type in graph.features else _COLD_FRACTION
        masks[node_type] = (
            has_side_edges & (rng.random(len(degrees)) < fraction) & (degrees <= fraction * relation.edge_count)
        )
    return [masks[relation.source], masks[relation.target]]


def _find_incident_keys(relation: Relation, nodes: np.ndarray, end: int) -> np.ndarray:
    ends = relation.get_endpoints()
    mask = np.isin(ends[0], nodes) | np.isin(ends[1], nodes) if relation.is_within_type else np.isin(ends[end], nodes)
    return pack_pairs(*ends)[mask]
