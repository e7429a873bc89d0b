"""The pair classifier: boosted trees that separate hidden edges from uniformly drawn non-edges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lacunary.estimators.boosting import EarlyStopping, train_booster
from lacunary.estimators.calibration import fit_platt_scaling
from lacunary.estimators.lightgbm_runtime import lightgbm
from lacunary.estimators.log_odds import expit
from lacunary.estimators.newton import fit_balanced_logistic
from lacunary.links.features.plan import Plan, build_feature_id
from lacunary.links.inference.scorer import Scorer
from lacunary.links.signals.paths import UNREACHED
from lacunary.links.signals.repeats import IS_KNOWN
from lacunary.links.training.examples import EDGE, KNOWN, MATCHED, NEGATIVES_PER_EDGE, UNIFORM, PairExamples
from lacunary.links.training.ranker import build_default_weights
from lacunary.links.training.trees import build_dataset, build_tree_settings, take_subset
from lacunary.metrics.classification import compute_auc
from lacunary.splitting import assign_group_folds

MIN_POSITIVE_COUNT = 100
"""With fewer hidden edges than this, trees learn noise."""
FOLD_COUNT = 5
KNOWN_PAIR = build_feature_id("repeats", IS_KNOWN)
_LARGE_POSITIVE_COUNT, _LARGE_FOLD_COUNT = 11_000, 10
"""With that many positives, a tenth suffices for validation, and retraining with it gains nothing."""
_MIN_VALIDATION_POSITIVES = 900
_MIN_LOSS_GAIN = 0.0007
_MAX_TREES = 400
_LEARNING_RATE, _EARLY_STOPPING_ROUNDS = 0.08, 12
_VALIDATION_LEARNING_RATE_MULTIPLIER = 2
"""Applies to trees that serve only for validation, and are then retrained."""
_PILOT_ROWS = 40_000
_EASY_ROWS = 10_000
_HARD_NEGATIVE_FRACTIONS = (0.1, 0.3, 0.6)
_KNOWN_PAIR_FRACTION = 0.15
_DEGREE_MATCHED_FRACTION = 0.6
_MIN_AUC_LEAD = 0.01
_MAX_AUC_DROP = 0.01


@dataclass(frozen=True)
class TrainedClassifier:
    scorer: Scorer
    """Gives class-balanced log-odds of an edge against a uniformly drawn non-edge."""
    out_of_fold: np.ndarray
    """Each example's log-odds from trees that were not trained on its source; NaN if its fold was not used."""


@dataclass(frozen=True)
class _Trial:
    """Cross-validated trees for one weighting of the examples, over as many folds as validation needs."""

    data: lightgbm.Dataset
    settings: dict[str, object]
    tree_count: int
    scorer: Scorer
    """With the last fold's booster."""
    out_of_fold: np.ndarray


@dataclass(frozen=True)
class _DatasetSampler:
    """Builds the training set.

    Binning costs about as much as a trial, so examples that are not sampled are binned once.
    """

    examples: PairExamples
    seed: int

    def sample(self, weights: np.ndarray) -> tuple[np.ndarray, lightgbm.Dataset]:
        """Return the rows to train on, and their data set."""
        columns, labels = self.examples.columns, self.examples.labels
        if labels.sum() <= _EASY_ROWS:
            rows = np.flatnonzero(weights)
            return rows, take_subset(self._full_dataset, weights > 0).set_weight(weights[rows])
        rows, sample_weights = sample_hard_examples(columns, labels, weights, self.seed)
        return rows, build_dataset(
            columns.take(rows, axis=1), labels[rows], build_tree_settings(self.seed), weight=sample_weights
        )

    @cached_property
    def _full_dataset(self) -> lightgbm.Dataset:
        return build_dataset(self.examples.columns.copy(), self.examples.labels, build_tree_settings(self.seed))


def compute_balanced_weights(labels: np.ndarray) -> np.ndarray:
    """Return weights that make the negatives sum to the number of positives."""
    return np.where(labels, 1, labels.sum() / max((~labels).sum(), 1))


def assign_folds(examples: PairExamples, is_within_type: bool, seed: int, fold_count: int | None = None) -> np.ndarray:
    """Assign folds by source, so that a recurring pair is never in two folds, also with its ends swapped.

    With very few sources, the pairs themselves are the groups.
    """
    fold_count = fold_count or (_LARGE_FOLD_COUNT if examples.labels.sum() >= _LARGE_POSITIVE_COUNT else FOLD_COUNT)
    nodes = examples.ends.min(axis=0) if is_within_type else examples.ends[0]
    if len(np.unique(nodes)) < 4 * fold_count:
        nodes = nodes.astype(np.int64) * (examples.ends.max() + 1) + examples.ends.sum(axis=0) - nodes
    return assign_group_folds(nodes, fold_count, seed)


def train_classifier(
    ids: Sequence[str],
    examples: PairExamples,
    folds: np.ndarray,
    baseline_aucs: dict[int, float],
    seed: int,
    uses_every_fold: bool = False,
) -> TrainedClassifier:
    """Train one booster, with the smallest fraction of hard negatives that puts it ahead of `baseline_aucs` on those.

    The fraction stops growing before it costs AUC on uniform negatives.
    """
    is_uniform = examples.kinds <= UNIFORM
    sampler = _DatasetSampler(examples, seed)
    rate_multiplier = 1 if folds.max() >= FOLD_COUNT or uses_every_fold else _VALIDATION_LEARNING_RATE_MULTIPLIER

    def compute_trial_auc(trial: _Trial, mask: np.ndarray) -> float:
        mask = mask & ~np.isnan(trial.out_of_fold)
        return compute_auc(examples.labels[mask], trial.out_of_fold[mask]) if mask.any() else np.nan

    def run_trial(hard_fraction: float) -> _Trial:
        return _cross_validate(
            ids, sampler, _compute_weights(examples, hard_fraction), folds, rate_multiplier, uses_every_fold
        )

    trial = run_trial(0)
    min_auc = compute_trial_auc(trial, is_uniform) - _MAX_AUC_DROP
    hard_masks = build_hard_negative_masks(examples)
    for fraction in _HARD_NEGATIVE_FRACTIONS:
        if not any(
            compute_trial_auc(trial, hard_masks[kind]) < baseline_auc + _MIN_AUC_LEAD
            for kind, baseline_auc in baseline_aucs.items()
            if kind in hard_masks
        ):
            break
        if compute_trial_auc(mixed := run_trial(fraction), is_uniform) < min_auc:
            break
        trial = mixed
    is_validated = examples.is_unbiased & ~np.isnan(trial.out_of_fold)
    slope, intercept = fit_platt_scaling(trial.out_of_fold[is_validated], examples.labels[is_validated])
    scorer = trial.scorer
    if rate_multiplier > 1 or not scorer.boosters:
        scorer = replace(scorer, boosters=(_retrain_on_all_folds(trial),))
    return TrainedClassifier(scorer.rescale(slope, intercept), slope * trial.out_of_fold + intercept)


def _retrain_on_all_folds(trial: _Trial) -> str:
    settings = trial.settings | {"learning_rate": _LEARNING_RATE}
    tree_count = int(1.1 * _VALIDATION_LEARNING_RATE_MULTIPLIER * trial.tree_count)
    return train_booster(trial.data, settings, tree_count, description="Training the classifier").to_text()


def build_hard_negative_masks(examples: PairExamples) -> dict[int, np.ndarray]:
    """Return, for each kind of hard negative, a mask of its rows and of the positives of the same sources."""
    masks = {}
    for kind, size in enumerate(np.bincount(examples.kinds)):
        if UNIFORM < kind < KNOWN and size >= MIN_POSITIVE_COUNT:
            is_kind = examples.kinds == kind
            masks[kind] = is_kind | (examples.labels & np.isin(examples.ends[0], examples.ends[0, is_kind]))
    return masks


def _cross_validate(
    ids: Sequence[str],
    sampler: _DatasetSampler,
    weights: np.ndarray,
    folds: np.ndarray,
    rate_multiplier: int,
    uses_every_fold: bool,
) -> _Trial:
    examples = sampler.examples
    labels = examples.labels
    settings = build_classifier_settings(labels, sampler.seed, rate_multiplier * _LEARNING_RATE)
    scorer = Scorer(tuple(ids), (), 1.0, _compute_prior_correction(ids, examples, weights))
    rows, data = sampler.sample(weights)
    out_of_fold = np.full(len(labels), np.nan)
    tree_count = 0
    for fold in range(folds.max() + 1):
        is_validation = folds[rows] == fold
        if not is_validation.any() or is_validation.all():
            continue
        training = take_subset(data, ~is_validation)
        if tree_count:
            result = train_booster(training, settings, tree_count)
        else:
            stopping = EarlyStopping(
                take_subset(data, is_validation), _EARLY_STOPPING_ROUNDS // rate_multiplier, _MIN_LOSS_GAIN
            )
            result = train_booster(training, settings, _MAX_TREES, stopping, "Training the classifier")
        tree_count = result.round_count
        scorer = replace(scorer, boosters=(result.to_text(),))
        out_of_fold[folds == fold] = scorer(examples.columns.compress(folds == fold, axis=1))
        if labels[folds <= fold].sum() >= _MIN_VALIDATION_POSITIVES and not uses_every_fold:
            break
    return _Trial(data, settings, tree_count, scorer, out_of_fold)


def _compute_weights(examples: PairExamples, hard_fraction: float) -> np.ndarray:
    """Weight the negatives to equal the positives in total, with `hard_fraction` of that on hard negatives."""
    kinds = examples.kinds
    groups = np.where(kinds == KNOWN, 3, kinds.clip(max=UNIFORM + 1))
    sizes = np.bincount(groups, minlength=4)
    weights = (np.array([1, 1 - hard_fraction, hard_fraction, _KNOWN_PAIR_FRACTION]) * sizes[EDGE] / sizes.clip(1))[
        groups
    ]
    # Against uniform non-edges alone, a target that nobody has would go to the most active sources, whatever it is.
    uniform, matched = ((examples.degrees[1] == 0) & (kinds == kind) for kind in (UNIFORM, MATCHED))
    if matched.sum() >= MIN_POSITIVE_COUNT:
        weights[matched] += _DEGREE_MATCHED_FRACTION * weights[uniform].sum() / matched.sum()
        weights[uniform] *= 1 - _DEGREE_MATCHED_FRACTION
    return weights


def _compute_prior_correction(ids: Sequence[str], examples: PairExamples, weights: np.ndarray) -> dict[str, float]:
    """Return the linear term that undoes the oversampling of known pairs that did not repeat."""
    if KNOWN_PAIR not in ids:
        return {}
    known = (examples.columns[ids.index(KNOWN_PAIR)] > 0) & ~examples.labels
    added = examples.kinds == KNOWN
    uniform_weight = weights[known & ~added].sum() + 1 / NEGATIVES_PER_EDGE
    return {KNOWN_PAIR: float(np.log1p(weights[added].sum() / uniform_weight))}


def sample_hard_examples(
    columns: np.ndarray, labels: np.ndarray, weights: np.ndarray, seed: int, easy_rows: int = _EASY_ROWS
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that a pilot model finds hard and a sample of the easy ones, with weights that undo the sampling.

    Most pairs are easy, and cost time without moving a split (after Fithian and Hastie's local case-control
    sampling).
    """
    rng = np.random.default_rng(seed)
    if labels.sum() <= easy_rows:
        return np.flatnonzero(weights), weights[weights > 0]
    rows = np.flatnonzero(rng.random(len(labels)) < weights * _PILOT_ROWS / weights.sum())
    settings = build_tree_settings(seed, objective="binary", learning_rate=0.4, num_leaves=8)
    pilot = train_booster(build_dataset(columns.take(rows, axis=1), labels[rows], settings), settings, 25)
    errors = np.abs(labels - expit(Scorer.from_booster((), pilot.to_text())(columns)))
    probabilities = np.minimum(1, weights * np.maximum(20 * errors, max(0.1, easy_rows / labels.sum())))
    rows = np.flatnonzero(rng.random(len(labels)) < probabilities)
    return rows, weights[rows] / probabilities[rows]


def build_classifier_settings(labels: np.ndarray, seed: int, learning_rate: float) -> dict[str, object]:
    leaves = int(np.clip(labels.sum() // 500, 6, 28))
    return build_tree_settings(
        seed, objective="binary", learning_rate=learning_rate, num_leaves=leaves, min_sum_hessian_in_leaf=2
    )


def build_default_classifier(plan: Plan) -> Scorer:
    """Return the scorer for a graph too small to train on: a pair's mean percentile, lower if no path supports it."""
    weights = {name: 3 * fraction for name, fraction in build_default_weights(plan, "percentile").items()}
    return Scorer.from_weights(weights | {build_feature_id("paths", UNREACHED): -2.0}, -0.75)


def train_fallback(degrees: np.ndarray, labels: np.ndarray) -> tuple[float, float, float]:
    """Fit log-odds from degrees alone, for pairs with an unknown id: the weights of log(1 + degree) at each end, and a
    bias.
    """
    logs = np.log1p(degrees).T
    slopes, intercept = fit_balanced_logistic(logs, labels)
    # A falling slope only says how degrees were cut off, and would make an unknown id the likeliest of all.
    source_weight, target_weight = slopes.clip(0).tolist()
    return source_weight, target_weight, float(intercept + slopes.clip(max=0) @ logs.mean(axis=0))
