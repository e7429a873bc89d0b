"""`fold_in`: fresh events in a model's graph, with no signal retrained."""

from dataclasses import replace

import numpy as np

from lacunary.graph.events import Events
from lacunary.graph.merge import with_nodes
from lacunary.io.tables import TableSource
from lacunary.links.extractor import FeatureExtractor
from lacunary.links.features.histories import Histories
from lacunary.links.features.view import View
from lacunary.links.inputs.history import build_fresh_events, read_query_events
from lacunary.links.model import ModelState


def fold_in_events(model: ModelState, history: TableSource) -> ModelState:
    """Return the model with the events of `history` in its graph, and the affected source vectors recomputed."""
    name, source = model.relation.name, model.relation.source
    ids, query_events = read_query_events(history, model.view)
    stored = model.graph.find_indices(source, ids)
    graph = with_nodes(model.graph, source, ids.filter(stored < 0))
    sources = graph.find_indices(source, ids)
    changed = [sources]
    for relation_name, events in build_fresh_events(model.view, stored, query_events).items():
        relation = graph.relations[relation_name]
        added = replace(events, sources=sources[events.sources])
        graph = graph.with_relation(relation.with_events(Events.concatenate([relation.get_events(), added])))
        changed += [] if relation.directed else [added.targets]
    old = model.engine.extractor
    stale = FeatureExtractor(View.from_graph(graph, name), old.plan, old.learned)
    histories = Histories(stale.view, np.unique(np.concatenate(changed)))
    learned = {
        operator: stale.get_signal(operator).fold_in(histories, stale.view.shape[0]) for operator in old.plan.operators
    }
    engine = replace(model.engine, extractor=FeatureExtractor(stale.view, old.plan, learned))
    return replace(model, engine=engine, fingerprint=None, directory=None)
