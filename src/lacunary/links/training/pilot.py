"""The pilot of the first hold-out round: every feature for a few sources, and the feature selection that follows."""

import numpy as np

from lacunary.kernels.lanes import LANES
from lacunary.links.extractor import FeatureExtractor
from lacunary.links.features.chains import Chain
from lacunary.links.features.histories import Histories
from lacunary.links.features.plan import build_feature_id
from lacunary.links.features.snapshot import Hop
from lacunary.links.features.view import View
from lacunary.links.pairs import Pairs
from lacunary.links.signals.base import PairBlock, Work
from lacunary.links.signals.degrees import POPULARITY
from lacunary.links.training.classifier import (
    KNOWN_PAIR,
    build_hard_negative_masks,
    compute_balanced_weights,
    sample_hard_examples,
)
from lacunary.links.training.examples import KNOWN, UNIFORM, PairExamples
from lacunary.links.training.lists import ListExamples
from lacunary.links.training.selection import PilotSample, is_large_job, select_features
from lacunary.metrics.classification import compute_auc

_WORK_SAMPLE_SOURCES = 4 * LANES
_MIN_HITS = 500
_EASY_ROWS = 500
_LOSS_SCALE = 16_000
"""Divided by the ranker's planned hits, this is the log-loss per hit that corresponds to all of the list quality."""
_UNCROWDED_HITS_PER_LIST = 2.5
_BETA = 0.25


def select_pair_features(
    extractor: FeatureExtractor, ids: list[str], examples: PairExamples, pairs: Pairs, seed: int
) -> list[str]:
    """Return the classifier's features.

    Relative ones need probes for every source, so only a small graph keeps them.
    """
    sample = pairs.slice_sources(0, _WORK_SAMPLE_SOURCES)
    work = _estimate_work_per_source(extractor, PairBlock.from_pairs(sample, Histories(extractor.view, sample.sources)))
    pilot_examples = examples.filter((examples.kinds <= UNIFORM) | (examples.kinds == KNOWN))
    if pilot_examples.labels.sum() < _MIN_HITS:
        return ids
    absolute_ids = [name for name in ids if not extractor.plan.features[name].relative]
    source_count = 2 * extractor.view.shape[0]
    if not is_large_job(work, absolute_ids, source_count):
        return ids
    columns = pilot_examples.select_features(ids, absolute_ids).columns
    weights = compute_balanced_weights(pilot_examples.labels) / np.sqrt(pilot_examples.oversampling)
    rows, weights = sample_hard_examples(columns, pilot_examples.labels, weights, seed, _EASY_ROWS)
    selected = select_features(
        extractor.plan,
        absolute_ids,
        work,
        source_count,
        PilotSample(columns.take(rows, axis=1), pilot_examples.labels[rows], weights),
    )
    return [name for name in absolute_ids if name in selected or name == KNOWN_PAIR]


def select_list_features(
    extractor: FeatureExtractor, ids: list[str], examples: ListExamples, sample: PairBlock, planned_hits: float
) -> list[str]:
    """Return the ranker's features. With more `planned_hits`, a small gain is worth more, so fewer are dropped."""
    hits = examples.labels.sum()
    if hits < _MIN_HITS:
        return ids
    work = _estimate_work_per_source(extractor, sample)
    if not is_large_job(work, ids, extractor.view.shape[0]):
        return ids
    weights = examples.training_weights / np.sqrt(examples.relevant_counts[examples.list_indices])
    weights *= hits / weights[examples.labels].sum()
    # In a list of many hits, one that slips is replaced by the next.
    crowding = max(1, hits / len(examples.sizes) / _UNCROWDED_HITS_PER_LIST)
    pilot = PilotSample(examples.columns, examples.labels, weights, _LOSS_SCALE * crowding * hits / planned_hits)
    return select_features(extractor.plan, ids, work, extractor.view.shape[0], pilot)


def list_baseline_features(view: View) -> list[str]:
    """Return the features that the baselines popularity, RP3beta and ALS are computed from."""
    walk = Chain(
        tuple(Hop(step, "walk") for step in (view.task.step, view.task.step.reverse(), view.task.step)), ""
    ).name
    return [
        build_feature_id("degrees", POPULARITY),
        build_feature_id("paths", walk),
        build_feature_id("als", "ALS: dot"),
    ]


def compute_baseline_scores(view: View, ids: list[str], columns: np.ndarray) -> dict[str, np.ndarray]:
    popularity, walks, als = (columns[ids.index(name)].astype(np.float64) for name in list_baseline_features(view))
    return {"popularity": popularity, "RP3beta": walks / np.maximum(popularity, 1) ** _BETA, "ALS": als}


def compute_baseline_aucs(view: View, ids: list[str], examples: PairExamples) -> dict[int, float]:
    """Return the best baseline's AUC against each kind of hard negative."""
    baselines = compute_baseline_scores(view, ids, examples.columns).values()
    return {
        kind: max(compute_auc(examples.labels[rows], scores[rows]) for scores in baselines)
        for kind, rows in build_hard_negative_masks(examples).items()
    }


def _estimate_work_per_source(extractor: FeatureExtractor, block: PairBlock) -> dict[str, Work]:
    source_count = max(len(block.sources), 1)
    return {
        name: {piece: steps / source_count for piece, steps in pieces.items()}
        for name, pieces in extractor.estimate_work(block).items()
    }
