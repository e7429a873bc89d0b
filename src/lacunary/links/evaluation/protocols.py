"""Evaluation protocols: what a model may see, and what it is tested on."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.graph import Graph, Relation
from lacunary.graph.core import find_indices, with_edges
from lacunary.graph.events import Events, aggregate_events, symmetrize_totals, unpack_pairs
from lacunary.io.tables import TableSource, cells
from lacunary.io.tables.cells import try_parse_flags
from lacunary.links.features.view import View
from lacunary.links.inputs.history import QueryEvents, find_role_columns, parse_query_events
from lacunary.links.inputs.id_tables import PairRows, UnknownIdCounter, read_all_pairs
from lacunary.links.inputs.scales import FittedScales
from lacunary.links.split_kind import SplitKind
from lacunary.links.training import negatives, splits
from lacunary.links.training.mirrors import find_mirrors, remove_mirrored_pairs

TEST_FRACTION = 0.1
MIN_TEST_EDGES = 10
_MAX_TEST_EDGES = 100_000


@dataclass(frozen=True)
class Hits:
    """The pairs that lists should contain. Indices beyond the graph's own are ids that only the test has."""

    source_ids: pl.Series
    target_ids: pl.Series
    sources: np.ndarray
    targets: np.ndarray
    times: np.ndarray | None


@dataclass(frozen=True)
class EvaluationProtocol:
    split: SplitKind
    description: str
    visible: Graph
    hidden: Relation
    """The hits between nodes of the graph."""
    hits: Hits
    targets: np.ndarray
    """The targets that non-edges are drawn from and, in a cold split, lists."""
    left_out: list[str] = field(default_factory=list)
    """What the test held that is no hit, and why."""
    labelled_rows: PairRows | None = None
    """The rows of the user's labelled pairs."""
    labels: np.ndarray | None = None


@dataclass(frozen=True)
class LabelledPairs:
    sources: np.ndarray
    targets: np.ndarray
    labels: np.ndarray


def make_protocol(
    graph: Graph,
    name: str,
    split: str | None,
    test: TableSource | None,
    rng: np.random.Generator,
    repeats: bool = False,
) -> EvaluationProtocol:
    relation = graph.relations[name]
    if test is not None:
        if split is not None:
            raise InputError("A test file is itself the split. Give a test file or a split, not both.")
        return _from_file(graph, relation, test, repeats)
    if split not in (None, "random", "time", "last", "cold"):
        raise InputError(f"There is no split {split!r}. Choose from: random, time, last, cold.")
    kind = SplitKind(split) if split else splits.select_split_strategy(graph, name, TEST_FRACTION, repeats)
    if repeats and not kind.preserves_order:
        raise InputError(
            "Repeats are tested on what came later. Name the column of times or of order, and split by time or last."
        )
    pool = None
    # A test that is not about the future gets a model that is not trained for it.
    if kind is SplitKind.TIME:
        if not splits.has_timeline(relation):
            raise InputError(
                f"A time split needs two or more times on {name!r}. Name its time column, or split at random."
            )
        parts = splits.split_by_time(graph, name, TEST_FRACTION, repeats)
    elif kind is SplitKind.LAST:
        if relation.clock is None or not relation.directed:
            raise InputError(f"Leaving out last events needs a time column or an order on {name!r}, and a direction.")
        parts = splits.split_last_events(splits.drop_unusable_times(graph, name, SplitKind.LAST), name, 1, repeats)
    elif kind is SplitKind.RANDOM:
        parts = splits.split_at_random(
            splits.drop_unusable_times(graph, name, SplitKind.RANDOM), name, TEST_FRACTION, rng
        )
    else:
        parts, cold = splits.split_by_targets(
            splits.drop_unusable_times(graph, name, SplitKind.RANDOM), name, TEST_FRACTION, rng
        )
        if not len(pool := np.intersect1d(cold, splits.find_observed_nodes(parts.visible, relation.target))):
            raise InputError(
                f"A cold split needs features or side edges on {relation.target}. Add some, or split at random."
            )
    hidden = parts.hidden if pool is None else parts.hidden.filter_edges(np.isin(parts.hidden.matrix.indices, pool))
    later = (
        relation.with_events(parts.hidden_events[name]).edge_count if parts.hidden_events else parts.hidden.edge_count
    )
    return EvaluationProtocol(
        kind,
        kind.description,
        parts.visible,
        parts.hidden,
        Hits(graph.ids[relation.source], graph.ids[relation.target], *hidden.get_endpoints(), hidden.times),
        splits.find_observed_nodes(parts.visible, relation.target) if pool is None else pool,
        _describe_left_out(later - parts.hidden.edge_count, 0 if hidden.disliked is None else hidden.disliked.nnz),
    )


def sample_test_pairs(protocol: EvaluationProtocol, view: View, rng: np.random.Generator) -> dict[str, LabelledPairs]:
    """Return the test edges with as many non-edges, for each kind. A kind that the graph cannot supply is left out."""
    positives = replace(view.relation, matrix=view.relation.matrix + protocol.hidden.matrix)
    ends = np.stack(negatives.list_edges_once(protocol.hidden, rng))
    source_pool = splits.find_observed_nodes(protocol.visible, positives.source)
    if not view.relation.directed:
        ends = np.where(np.isin(ends[1], protocol.targets), ends, ends[::-1])
    ends = ends[:, np.isin(ends[0], source_pool) & np.isin(ends[1], protocol.targets)]
    sources, targets = ends[:, rng.permutation(ends.shape[1])[:_MAX_TEST_EDGES]]
    uniform = negatives.sample_non_edges(positives, source_pool, protocol.targets, len(sources), rng)
    drawn = {"uniform": _combine_pairs(sources[: len(uniform[0])], targets[: len(uniform[0])], *uniform)}
    harder = negatives.sample_hard_negatives(view, positives, np.stack([sources, targets]), protocol.targets, rng)
    for kind, negative_targets in zip(negatives.HARD_NEGATIVE_KINDS, harder, strict=True):
        keep_mask = negative_targets >= 0
        drawn[kind] = _combine_pairs(
            sources[keep_mask], targets[keep_mask], sources[keep_mask], negative_targets[keep_mask]
        )
    return {kind: pairs for kind, pairs in drawn.items() if (~pairs.labels).sum() >= MIN_TEST_EDGES}


def _combine_pairs(
    sources: np.ndarray, targets: np.ndarray, false_sources: np.ndarray, false_targets: np.ndarray
) -> LabelledPairs:
    labels = np.arange(len(sources) + len(false_sources)) < len(sources)
    return LabelledPairs(np.append(sources, false_sources), np.append(targets, false_targets), labels)


def _from_file(graph: Graph, relation: Relation, test: TableSource, repeats: bool) -> EvaluationProtocol:
    rows = read_all_pairs(test, graph, relation, skip_blank=True)
    query_events = parse_query_events(rows, relation, rows.sources)
    times = None if relation.times is None else query_events.times
    FittedScales.from_relation(relation).check(times, query_events.ratings, rows.other_columns.origin)
    labels = _find_labels(rows, relation, query_events)
    unknown = UnknownIdCounter(graph, relation)
    unknown.add(rows)
    unknown.check("cannot be set against drawn non-edges", allows_new_sources=labels is None)
    known = (rows.sources >= 0) & (rows.targets >= 0)
    if labels is not None:
        visible = relation.remove_pairs(rows.sources[known], rows.targets[known])
        if overlap := relation.edge_count - visible.edge_count:
            print_note(
                f"{rows.other_columns.origin}: {format_count(overlap, 'test pair')} also in the graph were taken "
                "out of it."
            )
        graph, relation = graph.with_relation(visible), visible
    hits, left_out = _extract_hits(graph, relation, rows, query_events, labels, repeats)
    inside = (hits.sources < relation.matrix.shape[0]) & (hits.targets < relation.matrix.shape[1])
    hidden = with_edges(relation, hits.sources[inside], hits.targets[inside])
    mirrors = find_mirrors(graph, replace(relation, matrix=relation.matrix + hidden.matrix))
    new = hidden.filter_edges(~relation.contains(*hidden.get_endpoints()))
    graph = remove_mirrored_pairs(graph, relation.name, mirrors, *new.get_endpoints())
    labelled_rows = None if labels is None else rows
    pool = splits.find_observed_nodes(graph, relation.target)
    return EvaluationProtocol(
        SplitKind.FILE, SplitKind.FILE.description, graph, hidden, hits, pool, left_out, labelled_rows, labels
    )


def _extract_hits(
    graph: Graph,
    relation: Relation,
    rows: PairRows,
    query_events: QueryEvents,
    labels: np.ndarray | None,
    repeats: bool,
) -> tuple[Hits, list[str]]:
    """Aggregate weights and ratings as in a fit. A pair that `recommend` could not list is no hit."""
    named = list(rows.ids) if relation.directed else [pl.concat(rows.ids.get_columns())] * 2
    ids = [
        pl.concat([graph.ids[node_type].rename("id"), test_ids.rename("id")]).unique(maintain_order=True)
        for node_type, test_ids in zip((relation.source, relation.target), named, strict=True)
    ]
    times = None if relation.times is None else query_events.times
    event_sources, items = map(find_indices, ids, rows.ids, strict=False)
    events = Events(event_sources, items, query_events.weights if labels is None else None, times, query_events.ratings)
    keep_mask = np.ones(len(events), bool) if labels is None else labels
    is_predicted_kind = True if query_events.relation_names is None else query_events.relation_names == relation.name
    pairs = aggregate_events(events.take(keep_mask & is_predicted_kind), relation.liked if labels is None else None)
    pairs = pairs if relation.directed else symmetrize_totals(pairs)
    sources, targets = unpack_pairs(pairs.keys)
    is_canonical = relation.directed | (sources < targets)
    inside = (sources < relation.matrix.shape[0]) & (targets < relation.matrix.shape[1])
    known = np.zeros(len(sources), bool)
    for matrix in (relation.disliked, None if repeats else relation.matrix):
        if matrix is not None:
            known[inside] |= replace(relation, matrix=matrix).contains(sources[inside], targets[inside])
    hit = (pairs.signs > 0) & ~known & ((sources != targets) | (not relation.is_within_type))
    known &= is_canonical
    if (hit & is_canonical).sum() < MIN_TEST_EDGES <= known.sum():
        raise InputError(
            f"{rows.other_columns.origin}: the graph has {known.sum():,} of these pairs already, and a list holds "
            "new ones. "
            "Take them out of the graph, or give the test a column `label` of 1 to have that done."
        )
    left_out = _describe_left_out(
        int(((pairs.signs > 0) & known).sum()), int(((pairs.signs <= 0) & is_canonical).sum())
    )
    if others := int(np.sum(~np.asarray(is_predicted_kind))):
        left_out.append(f"{format_count(others, 'row')} of other kinds of event")
    return Hits(ids[0], ids[1], sources[hit], targets[hit], None if pairs.times is None else pairs.times[hit]), left_out


def _describe_left_out(known_count: int, disliked_count: int) -> list[str]:
    reasons = {
        "that were known or rated down before the test, and so cannot be listed": known_count,
        "that were rated down or returned": disliked_count,
    }
    return [f"{format_count(pair_count, 'pair')} {reason}" for reason, pair_count in reasons.items() if pair_count]


def _find_labels(rows: PairRows, relation: Relation, query_events: QueryEvents) -> np.ndarray | None:
    """Return the column `label`; else the only other 0/1 column; else weights with zeros, outside a log; else None."""
    rest = rows.other_columns
    if name := rest.find_column("label"):
        column = rest.frame[name]
        if (flags := try_parse_flags(column)) is None:
            bad = ~column.cast(pl.String).is_in(["0", "1"]).fill_null(False)
            cells.reject_cells(rest.origin, column, bad, "is not a label. Write 1 for an edge and 0 for a non-edge.")
        candidates = [flags]
    else:
        further = rest.frame.drop(find_role_columns(rest, relation).values())
        candidates = [flags for flags in map(try_parse_flags, further) if flags is not None and (flags == 0).any()]
    if len(candidates) > 1:
        raise InputError(f"{rest.origin} has several columns of 0 and 1. Call the one that marks true pairs `label`.")
    if candidates and candidates[0] is not None:
        return candidates[0].to_numpy() > 0
    weights = query_events.weights
    return weights > 0 if weights is not None and query_events.times is None and weights.min(initial=1) == 0 else None
