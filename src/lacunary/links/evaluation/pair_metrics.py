"""Pair metrics of the model and the baselines, with bootstrap intervals over sources."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from lacunary.estimators.log_odds import expit, logit
from lacunary.graph.events import pack_pairs, unpack_pairs
from lacunary.links.commands.recurrence import estimate_recurring_fraction
from lacunary.links.evaluation.pair_baselines import PairBaselines
from lacunary.links.evaluation.protocols import LabelledPairs
from lacunary.links.features.plan import build_feature_id
from lacunary.links.inference.cutoffs import apply_cutoff, sample_null_pairs
from lacunary.links.model import ModelState
from lacunary.links.pairs import Pairs
from lacunary.links.signals.paths import UNREACHED
from lacunary.links.training.examples import extract_features
from lacunary.metrics.bootstrap import Estimate, bootstrap
from lacunary.metrics.classification import SortedScores, compute_calibration_error, compute_decision_metrics
from lacunary.runtime.cluster import map_on_threads
from lacunary.runtime.threads import map_concurrently

DRAWS = 200


@dataclass(frozen=True)
class ScoredPairs:
    log_odds: np.ndarray
    predicted: np.ndarray
    unreached: np.ndarray
    """A mask of the pairs that no short path connects."""
    metrics: pl.DataFrame


@dataclass(frozen=True)
class Predictions:
    """One method's scores, probabilities and 0/1 predictions."""

    scores: np.ndarray
    probabilities: np.ndarray
    predicted: np.ndarray


def evaluate_pairs(
    model: ModelState, baselines: PairBaselines, drawn: dict[str, LabelledPairs]
) -> dict[str, ScoredPairs]:
    """Score every set of pairs in one pass.

    Sampled sets are balanced and cut at 0.5; a user's set is cut as by `predict`.
    """
    keys = np.concatenate([pack_pairs(pairs.sources + 1, pairs.targets + 1) for pairs in drawn.values()])
    keys, pair_indices = np.unique(keys, return_inverse=True)
    sources, targets = (end - 1 for end in unpack_pairs(keys))
    known = (sources >= 0) & (targets >= 0)
    ids = [*baselines.ids, build_feature_id("paths", UNREACHED)]
    columns = np.zeros((len(ids), len(keys)), np.float32)
    columns[:, known] = extract_features(
        baselines.extractor, ids, Pairs.group_by_source(sources[known], targets[known])[0], map_on_threads
    )
    log_odds = model.engine.score_pairs(sources, targets)

    def measure(part: tuple[str, np.ndarray]) -> ScoredPairs:
        kind, rows = part
        pairs, scores = drawn[kind], log_odds[rows]
        threshold = None if kind == "given" else 0.5
        predicted = (
            _apply_default_cutoff(model, pairs, scores)
            if kind == "given"
            else apply_cutoff(scores, None, threshold).predicted
        )
        methods = {"model": Predictions(scores, expit(scores), predicted)}
        for name, values in baselines.compute_scores(columns[:, rows]).items():
            probabilities = baselines.calibrate(name, values)
            methods[name] = Predictions(
                values, probabilities, apply_cutoff(logit(probabilities), None, threshold).predicted
            )
        metrics = compute_pair_metrics(methods, pairs.labels, pairs.sources, model.settings.seed)
        return ScoredPairs(
            scores,
            methods["model"].predicted,
            columns[-1, rows] > 0,
            metrics.select(pl.lit(kind).alias("negatives"), pl.all()),
        )

    parts = np.split(pair_indices, np.cumsum([len(pairs.labels) for pairs in drawn.values()])[:-1])
    return dict(zip(drawn, map_concurrently(measure, zip(drawn, parts, strict=True)), strict=True))


def _apply_default_cutoff(model: ModelState, pairs: LabelledPairs, log_odds: np.ndarray) -> np.ndarray:
    if (known_fraction := estimate_recurring_fraction(model, pairs.sources, pairs.targets)) is not None:
        return apply_cutoff(log_odds, known_fraction=known_fraction).predicted
    null_scores = model.engine.score_pairs(*sample_null_pairs(model.view, pairs.sources, pairs.targets))
    return apply_cutoff(log_odds, null_scores=null_scores).predicted


def compute_pair_metrics(
    methods: dict[str, Predictions], labels: np.ndarray, sources: np.ndarray, seed: int
) -> pl.DataFrame:
    ranked = {name: SortedScores(labels, predictions.scores) for name, predictions in methods.items()}

    def compute_statistics(weights: np.ndarray) -> dict[tuple[str, str], float]:
        values: dict[tuple[str, str], float] = {}
        for name, predictions in methods.items():
            curve = ranked[name].compute_curve(weights)
            metrics = compute_decision_metrics(labels, predictions.predicted, weights)
            metrics |= {"auc": curve.auc, "ap": curve.average_precision}
            metrics["calibration_error"] = compute_calibration_error(labels, predictions.probabilities, weights)
            values |= {(name, metric): value for metric, value in metrics.items()}
        return values

    return build_estimate_table(bootstrap(compute_statistics, sources, DRAWS, seed))


def build_estimate_table(estimates: dict[tuple[str, str], Estimate]) -> pl.DataFrame:
    """Return a row for each method and metric. `lead` is the model's value minus this one, with its paired interval."""
    rows = []
    for (method, metric), estimate in estimates.items():
        interval, lead = estimate.interval, (estimates["model", metric] - estimate).interval
        rows.append((method, metric, interval.value, interval.low, interval.high, lead.value, lead.low, lead.high))
    names = ["method", "metric", "value", "low", "high", "lead", "lead_low", "lead_high"]
    return pl.DataFrame(rows, names, orient="row")
