"""Trains a link model: hides edges, learns to recover them, then retrains the signals on all edges."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lacunary.graph import Graph
from lacunary.graph.events import pack_pairs
from lacunary.links.extractor import FeatureExtractor, train_signals
from lacunary.links.features import rows
from lacunary.links.features.content import encode_content, fit_encoders, with_content_edges
from lacunary.links.features.context import Checkpoints, TrainingContext
from lacunary.links.features.view import View
from lacunary.links.inference.engine import Engine
from lacunary.links.model import ModelState
from lacunary.links.settings import LinkSettings
from lacunary.links.split_kind import SplitKind
from lacunary.links.summary import Summary
from lacunary.links.training import splits
from lacunary.links.training.classifier import (
    MIN_POSITIVE_COUNT,
    assign_folds,
    build_default_classifier,
    train_classifier,
    train_fallback,
)
from lacunary.links.training.examples import EDGE, UNIFORM, PairExamples
from lacunary.links.training.holdout import HoldoutRounds, plan_operators, with_mixtures
from lacunary.links.training.pilot import compute_baseline_aucs
from lacunary.links.training.preflight import check_graph, warn_outlying_times
from lacunary.links.training.queries import LabelledQueries, build_split_queries, build_training_queries
from lacunary.links.training.ranker import build_default_ranker, train_ranker
from lacunary.links.training.retrieval import build_default_generator
from lacunary.links.training.validation import measure_lists, measure_pairs
from lacunary.runtime.cluster import Mapper
from lacunary.runtime.threads import run_concurrently

_UNTRAINED_FALLBACK = (0.25, 0.5, -1.5)
_VALIDATION_SOURCES = 1_000


@dataclass(frozen=True)
class TrainingResult:
    model: ModelState
    pilot: PairExamples | None = None
    """Hidden edges and non-edges with every feature, if there were enough to train on."""
    full_extractor: FeatureExtractor | None = None
    """On request, an extractor of all those features on the model's own graph."""


def train_model(
    graph: Graph, settings: LinkSettings, mapper: Mapper, checkpoints: Checkpoints, keeps_all_features: bool = False
) -> TrainingResult:
    relation = graph.get_relation(settings.relation)
    check_graph(graph, relation, settings.repeats)
    settings = settings.model_copy(update={"relation": relation.name})
    kind = splits.select_split_strategy(graph, relation.name, settings.holdout, settings.repeats)
    if kind is SplitKind.RANDOM and settings.repeats:
        kind = SplitKind.LAST
    encoders = fit_encoders(graph, relation, settings.seed)
    context = TrainingContext(encode_content(graph, encoders), checkpoints)
    graph = with_content_edges(splits.drop_unusable_times(graph, relation.name, kind), context.content, settings.seed)
    view = View.from_graph(graph, relation.name)
    warn_outlying_times(view)
    holdout = HoldoutRounds(graph, kind, plan_operators(view, settings), settings, context, mapper).run()
    if holdout.last is None or _count_distinct_examples(holdout.pairs.examples) < MIN_POSITIVE_COUNT:
        return TrainingResult(
            ModelState(_build_default_engine(view, holdout), settings, Summary(0, {}, "fixed blend", {}), encoders)
        )
    split, last_extractor = holdout.last.split, holdout.last.extractor
    plan = holdout.plan
    pairs = PairExamples.concatenate(holdout.pairs.examples)
    baseline_aucs = compute_baseline_aucs(view, list(holdout.full_plan.features), holdout.pairs.pilot)
    folds = assign_folds(pairs, relation.is_within_type, settings.seed)
    operators = (holdout.full_plan if keeps_all_features else plan).operators
    ranker, classifier, learned = run_concurrently(
        partial(train_ranker, plan, holdout.lists.ids, holdout.lists.examples, settings.seed),
        partial(train_classifier, holdout.pairs.ids, pairs, folds, baseline_aucs, settings.seed),
        partial(train_signals, view, operators, context, last_extractor.learned),
    )
    ranker = ranker or build_default_ranker(plan)
    is_uniform = pairs.kinds <= UNIFORM
    fallback = train_fallback(pairs.degrees[:, is_uniform], pairs.labels[is_uniform])
    engine = Engine(
        last_extractor, holdout.lists.generator, classifier.scorer, ranker.scorer, fallback, settings.repeats
    )
    validation_queries = _select_validation_queries(split, holdout)
    lists = measure_lists(engine, validation_queries) if len(validation_queries) else {}
    figures = measure_pairs(pairs, classifier.out_of_fold)
    base_rate = _compute_base_rate(last_extractor.view, split) if settings.repeats else 0.0
    summary = Summary(int(pairs.labels.sum()), figures, ranker.choice, lists, kind, len(validation_queries), base_rate)
    del pairs
    extractor = FeatureExtractor(view, plan, {name: learned[name] for name in plan.operators})
    model = ModelState(replace(engine, extractor=extractor), settings, summary, encoders)
    return TrainingResult(
        model, holdout.pairs.pilot, FeatureExtractor(view, holdout.full_plan, learned) if keeps_all_features else None
    )


def _count_distinct_examples(parts: list[PairExamples]) -> int:
    """Return the smaller count of distinct edges and uniform non-edges.

    In a nearly complete graph, the same few recur.
    """
    return min(
        len(np.unique(np.concatenate([pack_pairs(*part.ends[:, part.kinds == kind]) for part in parts])))
        for kind in (EDGE, UNIFORM)
    )


def _compute_base_rate(visible: View, split: splits.EdgeSplit) -> float:
    sources, targets = (degrees > 0 for degrees in (visible.source_degrees, visible.target_degrees))
    ends = split.hidden.get_endpoints()
    return float((sources[ends[0]] & targets[ends[1]]).sum() / (sources.sum() * targets.sum() + 1))


def _select_validation_queries(split: splits.EdgeSplit, holdout: HoldoutRounds) -> LabelledQueries:
    """Return queries for sources that the ranker was not trained on, as of the split. For `last`, their last basket."""
    if split.oversampling is not None:
        ends = split.hidden.get_endpoints()
        split = replace(
            split,
            hidden=split.hidden.filter_edges(split.oversampling[0][ends[0]] * split.oversampling[1][ends[1]] == 1),
        )
    sources = np.flatnonzero((rows.count_degrees(split.hidden.matrix) > 0) & holdout.lists.is_validation).astype(
        np.int32
    )
    sources = holdout.rng.permutation(sources)[:_VALIDATION_SOURCES]
    if split.kind is not SplitKind.LAST:
        return build_split_queries(split, sources)
    queries = build_training_queries(split, sources, holdout.rng)
    return queries.take(np.flatnonzero(np.diff(queries.queries.sources, append=-1)))


def _build_default_engine(view: View, holdout: HoldoutRounds) -> Engine:
    """Return an engine with fixed weights, for a graph that is too small to train on."""
    settings = holdout.settings
    no_queries = build_split_queries(splits.EdgeSplit(view.graph, view.relation), np.zeros(0, np.int32))
    operators = with_mixtures(view, holdout.operators, settings, no_queries)
    extractor = FeatureExtractor.from_operators(view, operators, train_signals(view, operators, holdout.context))
    scorers = (build_default_classifier(extractor.plan), build_default_ranker(extractor.plan).scorer)
    return Engine(extractor, build_default_generator(settings), *scorers, _UNTRAINED_FALLBACK, settings.repeats)
