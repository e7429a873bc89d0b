"""Reasons that an end user may see. They name only the source's own targets, and count its direct connections."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from lacunary.console import format_count
from lacunary.graph import Graph
from lacunary.graph.metapaths import Step, list_steps
from lacunary.kernels.similarity import multiply_deterministically
from lacunary.kernels.sparse_products import count_shared_columns
from lacunary.links.features import rows
from lacunary.links.features.histories import Histories
from lacunary.links.features.snapshot import Hop
from lacunary.links.features.task import get_forward_step
from lacunary.links.features.view import View
from lacunary.links.inference.engine import Engine
from lacunary.links.inference.query import RankedLists
from lacunary.links.inference.similarity import TargetSimilarity

_MAX_HISTORY_TARGETS = 100
_CONTENT_WEIGHT, _SIDE_WEIGHT = 0.1, 0.5
_DECAY, _RECENCY_WEIGHT = 0.8, 0.25
_MIN_CONNECTIONS = 2
_ID_ENDING = re.compile(r"(?<=[a-z])([ _][Ii][Dd]|I[Dd])$")
_PAST_TENSES = {
    "bought": ("bought", "buy", "buys", "purchase", "purchases", "order", "orders", "sales", "transactions"),
    "read": ("read", "reads"),
    "viewed": ("view", "views", "click", "clicks", "pv"),
    "considered": ("cart", "carts", "addtocart", "add_to_cart"),
    "played": ("play", "plays", "listen", "listens"),
    "visited": ("visit", "visits"),
    "saved": ("save", "saves"),
    "liked": ("like", "likes"),
    "watched": ("watch", "watches"),
}


@dataclass(frozen=True)
class Reason:
    text: str
    because_of: str | None = None
    """The id of the target in the source's history that the reason refers to, if any."""


def build_reasons(engine: Engine, lists: RankedLists, graph: Graph) -> list[Reason | None]:
    """Return a reason for each pair, or None if nothing in the source's history leads to the target.

    `graph` has the names.
    """
    histories = lists.histories
    liked = histories.truncate_rows(histories.edges, _MAX_HISTORY_TARGETS, bool(engine.view.task.ordered_relations))
    reasons: list[Reason | None] = []
    for query, targets in enumerate(lists.pairs.to_lists()):
        reasons += (
            _iter_list_reasons(engine, histories, query, liked, targets, graph)
            if lists.is_personal[query]
            else [None] * len(targets)
        )
    return reasons


def _iter_list_reasons(
    engine: Engine, histories: Histories, query: int, liked: sparse.csr_array, targets: np.ndarray, graph: Graph
) -> Iterator[Reason | None]:
    view = engine.view
    relation = view.relation
    history_targets, relation_names = _list_history_targets(histories, query, liked)
    affinities = (
        _compute_affinities(engine, history_targets, targets)
        * _weight_history_targets(histories, query, history_targets, relation_names)[:, None]
    )
    touched = {name: _get_row_columns(histories.get_relation(name).matrix, query) for name in view.task.event_relations}
    shared = _count_connections(histories, query, targets)
    ids, names = graph.ids[relation.target], graph.names.get(relation.target)
    for index, target in enumerate(targets.tolist()):
        earlier_relation = next((name for name, known in touched.items() if target in known), None)
        step, connection_count = max(
            ((step, int(counts[index])) for step, counts in shared.items()), key=lambda item: item[1], default=(None, 0)
        )
        strongest = int(affinities[:, index].argmax()) if affinities[:, index].any() else None
        if earlier_relation is not None:
            yield Reason(f"because you {_get_past_tense(view, earlier_relation)} it before", ids[target])
        elif (
            step is not None
            and connection_count
            and (relation.is_within_type or connection_count >= _MIN_CONNECTIONS or strongest is None)
        ):
            yield Reason(_format_connections(view, step, connection_count))
        elif strongest is not None:
            cause = int(history_targets[strongest])
            name = (None if names is None else names[cause]) or f"{_ID_ENDING.sub('', relation.target)} {ids[cause]}"
            verb = _get_past_tense(view, relation_names[strongest]) if relation.directed else "are connected to"
            yield Reason(f"because you {verb} {name}", ids[cause])
        else:
            yield None


def _list_history_targets(histories: Histories, query: int, liked: sparse.csr_array) -> tuple[np.ndarray, list[str]]:
    """Return the source's liked targets, then those of its other kinds of event; and the relation of each."""
    view = histories.view
    disliked = _get_row_columns(histories.get_channel("disliked"), query)
    relation_by_target = dict.fromkeys(_get_row_columns(liked, query).tolist(), view.relation.name)
    for name in view.task.event_relations[1:]:
        others = np.setdiff1d(_get_row_columns(histories.get_relation(name).matrix, query), disliked)
        relation_by_target = dict.fromkeys(others[:_MAX_HISTORY_TARGETS].tolist(), name) | relation_by_target
    return np.array(list(relation_by_target), np.int32), list(relation_by_target.values())


def _weight_history_targets(
    histories: Histories, query: int, history_targets: np.ndarray, relation_names: list[str]
) -> np.ndarray:
    """Weight a recent target above an old one, and a liked one above one that was only viewed."""
    weights = (
        np.where(np.array(relation_names) == histories.view.relation.name, 1, 0.5) if relation_names else np.zeros(0)
    )
    if histories.view.task.ordered_relations:
        recent = rows.take_rows(histories.get_decayed_weights(_DECAY), np.array([query]))
        weights = weights * (
            1 + _RECENCY_WEIGHT * (history_targets[:, None] == recent.indices) @ recent.data.clip(max=1)
        )
    return weights


def _compute_root_degrees(view: View, step: Step) -> np.ndarray:
    return np.sqrt(rows.count_degrees(view.snapshot.get_matrix(step)).clip(1))


def _compute_affinities(engine: Engine, history_targets: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return cosines by shared sources, side edges and content, of shape (len(history_targets), len(targets))."""
    view = engine.view
    total = np.zeros((len(history_targets), len(targets)))
    for step in (
        step
        for step in list_steps(view.graph)
        if step.start == view.task.step.end and not view.graph.relations[step.relation].is_derived
    ):
        neighbours = view.snapshot.get_incoming_operator(Hop(step.reverse(), "count"))
        sizes = view.get_or_compute(("root degrees", step), partial(_compute_root_degrees, view, step))
        shared = count_shared_columns(rows.to_arrays(neighbours), neighbours.shape[1], history_targets, targets)
        weight = (
            1
            if step.relation in view.task.event_relations
            else _SIDE_WEIGHT * (1 if step.end == step.start else _CONTENT_WEIGHT)
        )
        total += weight * shared / (sizes[history_targets, None] * sizes[targets])
        if step.end == step.start:
            total += weight * rows.take_rows(neighbours, history_targets)[:, targets].sign().toarray()
    vectors = TargetSimilarity.from_extractor(engine.extractor).vectors
    return (
        total
        if vectors is None
        else total
        + _CONTENT_WEIGHT * multiply_deterministically(vectors[history_targets], vectors[targets].T.copy()).clip(0)
    )


def _count_connections(histories: Histories, query: int, targets: np.ndarray) -> dict[Step, np.ndarray]:
    """Return, for each relation among sources, how many of the source's direct connections have each target."""
    view = histories.view
    holders = rows.take_rows(view.target_matrix, targets)
    source_steps = [
        get_forward_step(other)
        for other in view.graph.relations.values()
        if other.source == other.target == view.task.step.start
    ]
    return {
        step: np.bincount(
            rows.expand_row_indices(holders.indptr),
            np.isin(holders.indices, _get_row_columns(histories.get_first_hop(Hop(step, "count")), query)),
            len(targets),
        )
        for step in source_steps
        if not view.graph.relations[step.relation].is_derived
    }


def _format_connections(view: View, step: Step, connection_count: int) -> str:
    if step.relation == view.relation.name:
        noun = "friend" if "friend" in step.relation.lower() else "connection"
        return f"{format_count(connection_count, noun)} in common"
    return f"because {connection_count} of your {step.relation} {_get_past_tense(view, view.relation.name)} it"


def _get_past_tense(view: View, name: str) -> str:
    """Return the verb for a relation, or "chose" if its name, such as a file's, implies none."""
    if view.graph.relations[name].liked is not None:
        return "liked"
    word = name.lower()
    return (
        word if word.endswith("ed") else next((past for past, forms in _PAST_TENSES.items() if word in forms), "chose")
    )


def _get_row_columns(matrix: sparse.csr_array, row: int) -> np.ndarray:

    return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]
