"""The validation metrics that a fit prints."""

import numpy as np

from lacunary.kernels.sparse_products import fuse_rankings
from lacunary.links.features import rows
from lacunary.links.inference.engine import Engine
from lacunary.links.inference.query import ListRules
from lacunary.links.pairs import Pairs
from lacunary.links.signals.conversions import SOURCE_OTHER_EVENTS, build_other_events_retrieval
from lacunary.links.signals.repeats import SOURCE_FREQUENCY
from lacunary.links.signals.transitions import FOLLOWERS_OF_THE_LAST
from lacunary.links.training.classifier import compute_balanced_weights
from lacunary.links.training.examples import PairExamples
from lacunary.links.training.lists import build_query_request
from lacunary.links.training.queries import LabelledQueries
from lacunary.metrics.classification import SortedScores, compute_decision_metrics
from lacunary.metrics.ranking import compute_ndcg
from lacunary.runtime.threads import map_concurrently

_K = 20
_BASELINES = {
    "item-kNN": ("neighbours", "neighbours of the history"),
    "last item's followers": ("transitions", FOLLOWERS_OF_THE_LAST),
    "own most frequent": ("repeats", SOURCE_FREQUENCY),
    "EASE": ("ease", "EASE of the history"),
}


def measure_pairs(examples: PairExamples, log_odds: np.ndarray) -> dict[str, dict[str, float]]:
    """Return AUC and F1 of the model and of popularity.

    The model's F1 is at 0.5; popularity gets its best threshold.
    """
    is_validated = examples.is_unbiased & ~np.isnan(log_odds)
    labels = examples.labels[is_validated]
    weights = compute_balanced_weights(labels)
    model, popularity = (
        SortedScores(labels, scores[is_validated]).compute_curve(weights) for scores in (log_odds, examples.degrees[1])
    )
    return {
        "model": {"auc": model.auc, "f1": compute_decision_metrics(labels, log_odds[is_validated] > 0, weights)["f1"]},
        "popularity": {"auc": popularity.auc, "f1": float(popularity.f1.max())},
    }


def measure_lists(engine: Engine, queries: LabelledQueries) -> dict[str, float]:
    """Return NDCG@20 of the engine's lists, of popularity, and of the baselines that are among its signals."""
    view, extractor = engine.view, engine.extractor
    retrievals = {name: extractor.get_retrievals(name) for name in extractor.plan.operators}
    baselines = {
        label: retrievals[name][retrieval_name]
        for label, (name, retrieval_name) in _BASELINES.items()
        if retrieval_name in retrievals.get(name, {})
    }

    if len(view.task.event_relations) > 1:
        baselines[SOURCE_OTHER_EVENTS] = build_other_events_retrieval(view)

    def measure_block(indices: np.ndarray) -> dict[str, float]:
        block = queries.take(indices)
        request = build_query_request(view, block, _K, engine.repeats)
        credits = 1 / np.arange(1, _K + 1, dtype=np.float32)[None]
        rankings = {label: retrieval.find(request) for label, retrieval in baselines.items()}
        rankings["popularity" if view.relation.times is None else "recent popularity"] = np.full((len(indices), _K), -1)
        lists = {"model": engine.recommend(block.queries, ListRules(_K)).pairs}
        for label, ranking in rankings.items():
            filled = fuse_rankings(
                ranking.astype(np.int32)[None],
                credits,
                _K,
                engine.generator.get_popular_targets(view),
                view.shape[1],
                rows.to_arrays(request.blocked),
                _K,
            )
            lists[label] = Pairs.from_padded(block.queries.sources, filled)
        return {label: _sum_ndcg(ranked, block) for label, ranked in lists.items()}

    parts = list(map_concurrently(measure_block, engine.split_queries(queries.queries, ListRules(_K))))
    return {label: sum(part[label] for part in parts) / len(queries) for label in parts[0]}


def _sum_ndcg(lists: Pairs, queries: LabelledQueries) -> float:
    hits = rows.get_values(queries.relevant, lists.groups, lists.targets) > 0
    return float(compute_ndcg(lists.groups[hits], lists.offsets[hits] + 1, np.diff(queries.relevant.indptr), _K).sum())
