"""Feature ablations, by retraining a small classifier on subsets of precomputed features."""

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from lacunary.console import track
from lacunary.estimators.boosting import build_dataset, train_booster
from lacunary.links.evaluation.protocols import LabelledPairs
from lacunary.links.extractor import FeatureExtractor
from lacunary.links.features.plan import FAMILIES, PlannedFeature
from lacunary.links.inference.scorer import Scorer, fill_missing
from lacunary.links.pairs import Pairs
from lacunary.links.training.classifier import build_classifier_settings, compute_balanced_weights, sample_hard_examples
from lacunary.links.training.examples import PairExamples, extract_features
from lacunary.metrics.classification import compute_auc, compute_curve, compute_decision_metrics
from lacunary.runtime.cluster import map_on_threads
from lacunary.runtime.threads import map_concurrently

_MAX_ROWS = 80_000
_TEST_SOURCES = 1_500
_TREES = 50
_CURVE_POINTS = 200


@dataclass(frozen=True)
class Ablations:
    stages: pl.DataFrame
    """Families added one by one: F1, AUC, the gain in F1, and the F1 lost when only that family is left out."""
    curves: pl.DataFrame
    """Precision against recall after each stage."""
    high_order: pl.DataFrame | None
    walk_blocks: pl.DataFrame | None


def run_ablations(extractor: FeatureExtractor, examples: PairExamples, pairs: LabelledPairs, seed: int) -> Ablations:
    """Train on the pilot's hidden edges with every feature, and measure on the test pairs at a probability of 0.5."""
    features = list(extractor.plan.features.values())
    is_sampled = np.isin(
        pairs.sources, np.random.default_rng(seed).permutation(np.unique(pairs.sources))[:_TEST_SOURCES]
    )
    grouped, order = Pairs.group_by_source(pairs.sources[is_sampled], pairs.targets[is_sampled])
    columns = extract_features(extractor, list(extractor.plan.features), grouped, map_on_threads)
    labels = pairs.labels[is_sampled][order]
    sample, weights = sample_hard_examples(
        examples.columns, examples.labels, compute_balanced_weights(examples.labels), seed
    )
    sample_rows = np.sort(np.random.default_rng(seed).permutation(len(sample))[:_MAX_ROWS])
    train_columns, train_labels = (
        fill_missing(examples.columns[:, sample[sample_rows]]),
        examples.labels[sample[sample_rows]],
    )
    settings = build_classifier_settings(train_labels, seed, 0.2)
    scored: dict[tuple[int, ...], np.ndarray] = {}

    def refit(is_included: Callable[[PlannedFeature], bool]) -> np.ndarray:
        rows = [index for index, feature in enumerate(features) if is_included(feature)]
        if tuple(rows) not in scored:
            data = build_dataset(train_columns[rows].T, train_labels, settings, weight=weights[sample_rows])
            text = train_booster(data, settings, _TREES).to_text()
            scored[tuple(rows)] = Scorer.from_booster((), text)(columns[rows])
        return scored[tuple(rows)]

    def score_families(families: Collection[str]) -> np.ndarray:
        return refit(lambda feature: feature.family in families)

    def compute_metrics(scores: np.ndarray) -> dict[str, float]:
        return {"f1": compute_decision_metrics(labels, scores > 0)["f1"], "auc": compute_auc(labels, scores)}

    present = [family for family in FAMILIES if any(feature.family == family for feature in features)]
    all_families = set(present)
    stages = []
    curves = []
    family_sets = {
        frozenset(families)
        for index in range(len(present))
        for families in (present[: index + 1], all_families - {present[index]})
    }
    deque(map_concurrently(score_families, family_sets), maxlen=0)
    for index, family in enumerate(track(present, "Refitting without each family")):
        scores = score_families(set(present[: index + 1]))
        f1_loss = (
            compute_metrics(score_families(all_families))["f1"]
            - compute_metrics(score_families(all_families - {family}))["f1"]
        )
        size = sum(feature.family == family for feature in features)
        stages.append({"family": family, "features": size, **compute_metrics(scores), "lost_without": f1_loss})
        curves.append(_sample_curve(labels, scores).select(pl.lit(family).alias("stage"), pl.all()))
    variants = {
        "none": all_families - {"high order", "directed paths"},
        "undirected": all_families - {"directed paths"},
    }
    variants |= {"directed": all_families} if "directed paths" in all_families else {}
    high_order = [
        {"variant": name, **compute_metrics(score_families(sample_rows))}
        for name, sample_rows in variants.items()
        if "high order" in all_families
    ]

    def refit_up_to(max_block: int) -> np.ndarray:
        return refit(lambda feature: feature.walk_block <= max_block)

    blocks = max(feature.walk_block for feature in features)
    walk_blocks = [
        {"blocks": max_block, **compute_metrics(refit_up_to(max_block))}
        for max_block in range(blocks + 1 if blocks else 0)
    ]
    return Ablations(
        pl.DataFrame(stages).with_columns(gain=pl.col("f1").diff()),
        pl.concat(curves),
        pl.DataFrame(high_order) if high_order else None,
        pl.DataFrame(walk_blocks) if walk_blocks else None,
    )


def _sample_curve(labels: np.ndarray, scores: np.ndarray) -> pl.DataFrame:
    curve = compute_curve(labels, scores)
    points = np.unique(np.searchsorted(curve.recall, np.linspace(0, 1, _CURVE_POINTS + 1)[1:]))
    return pl.DataFrame({"recall": curve.recall[points], "precision": curve.precision[points]})
