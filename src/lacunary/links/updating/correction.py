"""Corrects a ranker with the events since its fit. Its trees stay, and a few more are added."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from lacunary.graph.events import Events
from lacunary.links.features import rows
from lacunary.links.inference.engine import Engine
from lacunary.links.inference.scorer import Scorer
from lacunary.links.training.lists import ListExampleBuilder, ListExamples
from lacunary.links.training.queries import build_split_queries
from lacunary.links.training.ranker import train_correction
from lacunary.links.training.splits import EdgeSplit, drop_unlistable_pairs
from lacunary.runtime.cluster import map_on_threads

_MAX_LISTS = 2_000
_MIN_LISTS, _MIN_HITS = 200, 1_000


def correct_ranker(engine: Engine, later_events: Events, seed: int) -> Scorer:
    """Return the ranker corrected on `later_events`, or unchanged if they are too few.

    The events use the engine's node indices. It has seen none of them, so they are a free hold-out.
    """
    view, ranker = engine.view, engine.ranker
    later_relation = replace(view.relation, matrix=sparse.csr_array(view.shape)).with_events(later_events)
    hidden = drop_unlistable_pairs(later_relation, view.relation, engine.repeats)
    active = np.flatnonzero(rows.count_degrees(hidden.matrix)).astype(np.int32)
    if len(active) < _MIN_LISTS or hidden.edge_count < _MIN_HITS:
        return ranker
    queries = build_split_queries(
        EdgeSplit(view.graph, hidden), np.random.default_rng(seed).permutation(active)[:_MAX_LISTS]
    )
    is_validation = np.zeros(view.shape[0], bool)
    builder = ListExampleBuilder(
        engine.extractor, engine.generator, ranker.features, hidden, engine.repeats, is_validation, None, ranker
    )
    examples = ListExamples.concatenate(builder.build_examples(queries, map_on_threads))
    if not _MIN_HITS <= examples.labels.sum() < len(examples.labels):
        return ranker
    return train_correction(ranker, engine.extractor.plan, examples, seed)
