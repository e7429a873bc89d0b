"""Converts each request to an engine call, and its result to a response."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from lacunary.estimators.log_odds import expit
from lacunary.graph import Graph
from lacunary.links.commands.recommend import build_list_rules
from lacunary.links.commands.similar import find_similar_targets
from lacunary.links.explanation.reasons import build_reasons
from lacunary.links.features import rows
from lacunary.links.features.histories import UNKNOWN_SOURCE_INDEX, Histories
from lacunary.links.inference.query import ListRules, Queries
from lacunary.links.inputs.history import QueryEvents, build_fresh_events
from lacunary.links.inputs.id_tables import TargetList
from lacunary.links.model import ModelState
from lacunary.server import schema

Response = dict[str, Any]

_MAX_MATCHES, _MAX_WORDS = 12, 8
_MAX_EVENTS = 50


class UnknownIdError(LookupError):
    """A request about one node that the model does not have."""


def recommend(model: ModelState, requests: Sequence[schema.RecommendRequest]) -> list[Response]:
    """Answer requests that share their filters as one block. Each gets the same result as it would alone."""
    first = requests[0]
    known = model.graph.lookup_indices(model.relation.source, [request.source or "" for request in requests])
    sources = np.where(known < 0, UNKNOWN_SOURCE_INDEX, known)
    queries = Queries(
        sources,
        build_fresh_events(model.view, sources, _collect_events(model, requests))
        if any(request.history for request in requests)
        else {},
    )
    lists = model.engine.recommend(queries, replace(_build_rules(model, first), new_only=first.new_only))
    items = _build_items(model, lists.pairs.targets, lists.scores)
    for item, reason in (
        zip(items, build_reasons(model.engine, lists, model.graph), strict=True) if first.explain else ()
    ):
        item |= {} if reason is None else _drop_none(because=reason.text, because_of=reason.because_of)
    bounds = lists.pairs.bounds.tolist()
    return [
        {"basis": "personal" if is_personal else "popular", "items": items[bounds[index] : bounds[index + 1]]}
        for index, is_personal in enumerate(lists.is_personal)
    ]


def find_similar(model: ModelState, request: schema.SimilarRequest) -> Response:
    pairs, scores = find_similar_targets(
        model.engine, _find_node(model, model.relation.target, request.target), _build_rules(model, request)
    )
    return {"items": _build_items(model, pairs.targets, scores)}


def predict(model: ModelState, request: schema.PredictRequest) -> Response:
    types = (model.relation.source, model.relation.target)
    sources, targets = (
        model.graph.lookup_indices(node_type, [pair[end] for pair in request.pairs])
        for end, node_type in enumerate(types)
    )
    return {"scores": expit(model.engine.score_pairs(sources, targets).astype(np.float64)).tolist()}


def get_health(model: ModelState) -> Response:
    relation = model.relation
    sizes = {"sources": model.view.shape[0], "targets": model.view.shape[1], "edges": relation.edge_count}
    return {
        "relation": relation.name,
        "source_type": relation.source,
        "target_type": relation.target,
        **sizes,
        "fingerprint": model.fingerprint,
    }


def search(model: ModelState, request: schema.SearchRequest) -> Response:
    """Return the nodes whose id or name contains every word of the text: exact matches first, then by degree."""
    text = _normalize_text(pl.Series([request.text.strip()]))[0]

    def find_matches(node_type: str, degrees: np.ndarray) -> list[Response]:
        nodes = model.view.get_or_compute(
            ("searched", node_type), lambda: _build_search_table(model.graph, node_type, degrees)
        )
        normalized = pl.col("plain id", "plain name")
        conditions = (
            pl.any_horizontal(normalized.str.contains(word, literal=True)) for word in text.split()[:_MAX_WORDS]
        )
        matching = nodes.filter(True, *conditions)
        best = matching.sort(
            pl.any_horizontal(normalized.eq_missing(text)), "degree", descending=True, maintain_order=True
        )
        return [_drop_none(id=node, name=name) for node, name in best.select("id", "name").head(_MAX_MATCHES).rows()]

    view = model.view
    return {
        "sources": find_matches(view.task.step.start, view.source_degrees),
        "targets": find_matches(view.task.step.end, view.target_degrees),
    }


def get_history(model: ModelState, request: schema.HistoryRequest) -> Response:
    """Return a source's stored events, the latest first, without returns."""
    histories = Histories(model.view, _find_node(model, model.relation.source, request.source))
    entries = []
    for name in model.view.task.event_relations:
        events = histories.get_events(name)
        events = events if events.weights is None else events.take(events.weights > 0)
        times = np.zeros(len(events)) if events.times is None else events.times
        latest = np.argsort(-times, kind="stable")[:_MAX_EVENTS]
        liked = rows.get_values(histories.get_channel("disliked"), events.sources[latest], events.targets[latest]) == 0
        for time, item, is_liked in zip(
            times[latest], _build_items(model, events.targets[latest]), liked.tolist(), strict=True
        ):
            entries.append((time, item | {"event": name, "liked": is_liked}))
    return {"items": [item for _, item in sorted(entries, key=lambda entry: -entry[0])[:_MAX_EVENTS]]}


def _build_search_table(graph: Graph, node_type: str, degrees: np.ndarray) -> pl.DataFrame:
    ids = graph.ids[node_type]
    names = graph.names.get(node_type, ids.clear(len(ids)))
    return pl.DataFrame(
        {
            "id": ids,
            "name": names,
            "plain id": _normalize_text(ids),
            "plain name": _normalize_text(names),
            "degree": degrees,
        }
    )


def _normalize_text(texts: pl.Series) -> pl.Series:
    """Lowercase the texts and strip their accents."""
    return texts.str.normalize("NFKD").str.replace_all(r"[\u0300-\u036f]", "").str.to_lowercase()


def _collect_events(model: ModelState, requests: Sequence[schema.RecommendRequest]) -> QueryEvents:
    query_indices = [index for index, request in enumerate(requests) for _ in request.history or ()]
    events = [event for request in requests for event in request.history or ()]
    return QueryEvents(
        np.array(query_indices),
        model.graph.lookup_indices(model.relation.target, [event.target for event in events]),
        weights=np.array([event.weight for event in events], float),
        times=np.array([event.seconds for event in events], float),
        ratings=np.array([event.rating for event in events], float),
        relation_names=np.array([event.event or model.relation.name for event in events], object),
    )


def _build_rules(model: ModelState, filters: schema.Filters) -> ListRules:
    only, exclude = (
        None if ids is None else TargetList(model.graph.lookup_indices(model.relation.target, ids))
        for ids in (filters.only, filters.exclude)
    )
    return build_list_rules(model, filters.k, only, exclude, filters.where, filters.at_most)


def _find_node(model: ModelState, node_type: str, name: str) -> np.ndarray:
    indices = model.graph.lookup_indices(node_type, [name])
    if indices[0] < 0:
        raise UnknownIdError(f"The model has no {node_type} {name[:100]!r}.")
    return indices


def _build_items(model: ModelState, targets: np.ndarray, scores: np.ndarray | None = None) -> list[Response]:
    node_type = model.relation.target
    ids, names = model.view.get_or_compute(
        "shown targets",
        lambda: [
            None if column is None else column.to_list()
            for column in (model.graph.ids[node_type], model.graph.names.get(node_type))
        ],
    )
    values = [None] * len(targets) if scores is None else scores.tolist()
    assert ids is not None
    return [
        _drop_none(target=ids[index], score=score, name=names and names[index])
        for index, score in zip(targets.tolist(), values, strict=True)
    ]


def _drop_none(**fields: Any) -> Response:
    return {name: value for name, value in fields.items() if value is not None}
