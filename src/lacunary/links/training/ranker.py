"""The list ranker: a linear blend of signals, a LambdaRank reranker, or their mix, whichever validates best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lacunary.console import track
from lacunary.estimators.boosting import create_booster
from lacunary.estimators.lightgbm_runtime import lightgbm
from lacunary.estimators.newton import fit_balanced_logistic
from lacunary.kernels.lambdarank import compute_lambdas
from lacunary.kernels.ranks import rank_within_lists
from lacunary.links.features.plan import Plan, Relative, build_feature_id
from lacunary.links.inference.scorer import Scorer
from lacunary.links.training.lists import DISLIKED, MISS_WEIGHT, ListExamples
from lacunary.links.training.trees import build_dataset, build_tree_settings, count_tree_threads
from lacunary.metrics.ranking import compute_ndcg

_CUTOFF = 20
_MIN_LISTS, _MIN_LISTS_FOR_MIX_SELECTION = 20, 100
_MIN_TREES, _MAX_TREES, _HITS_PER_TREE = 60, 160, 75
_FEATURES_PER_TREE = 22
_LEARNING_RATE = 0.1
_CORRECTION_TREES, _CORRECTION_LEAVES = 60, 5
_VALIDATION_INTERVAL = 20
_MIXES = (1.0, 0.85, 0.7, 0.5, 0.25, 0.0)
_PURE_TREES_DISCOUNT = 0.99
"""Some blend usually helps by less than the validation lists can show, so trees alone must lead clearly."""
_MIN_ROWS_FOR_ALL_CORES = 300_000
"""With this many rows, the ranker is still training when the classifier is done, so it uses every core."""
_BLEND_ROWS = 40_000
_DISLIKE_COST = 0.5
"""Listing a target that is then rated down costs this fraction of what a hit at its rank would gain."""
_DISLIKE_PENALTY = 6.0
_NDCG_TOLERANCE = 0.993
_DATA_HUNGRY_FAMILIES = {"degrees", "factors", "order", "recency", "BPR", "LightGCN", "walks"}


@dataclass(frozen=True)
class TrainedRanker:
    scorer: Scorer
    choice: str


class _ValidationMetric:
    """The mean NDCG of scores on the given lists, less the cost of dislikes. A tie counts against a hit."""

    def __init__(self, lists: ListExamples) -> None:
        self.relevant_counts = lists.relevant_counts
        self.bounds = lists.bounds
        graded = ((1.0, np.flatnonzero(lists.labels)), (-_DISLIKE_COST, np.flatnonzero(lists.grades == DISLIKED)))
        self.graded = [(gain, lists.list_indices[rows], rows) for gain, rows in graded if len(rows)]

    def __call__(self, scores: np.ndarray) -> float:
        scores = scores.astype(np.float32, copy=False)
        return sum(
            gain
            * float(
                compute_ndcg(
                    list_indices,
                    rank_within_lists(scores, self.bounds, list_indices, rows),
                    self.relevant_counts,
                    _CUTOFF,
                ).mean()
            )
            for gain, list_indices, rows in self.graded
        )


def train_ranker(plan: Plan, ids: Sequence[str], examples: list[ListExamples], seed: int) -> TrainedRanker | None:
    """Train the ranker, and empty `examples`. Return None if there are too few lists."""
    training, validation = ListExamples.split_validation(examples)
    if min(len(training.sizes), len(validation.sizes)) < _MIN_LISTS:
        return None
    metric = _ValidationMetric(validation)

    def standardize(scorer: Scorer) -> tuple[Scorer, np.ndarray]:
        scores = scorer(validation.columns)
        return scorer.rescale(1 / (scores.std() + 1e-9)), scores / (scores.std() + 1e-9)

    # The blend comes first, as growing trees overwrites the missing values.
    blend, blend_scores = standardize(train_blend(plan, ids, training))
    trees, tree_scores = standardize(Scorer.from_booster(ids, _train_reranker(training, validation, metric, seed)))
    mixes = (1.0,) if not blend.weights else _MIXES if len(validation.sizes) >= _MIN_LISTS_FOR_MIX_SELECTION else (0.5,)
    mix = max(
        mixes,
        key=lambda mix: (
            metric(mix * tree_scores + (1 - mix) * blend_scores) * (_PURE_TREES_DISCOUNT if mix == 1 else 1)
        ),
    )
    weights = (blend.rescale(1 - mix).weights if mix < 1 else {}) | _build_dislike_penalties(plan, ids)
    if not mix:
        return TrainedRanker(Scorer.from_weights(weights), "blend")
    return TrainedRanker(
        replace(trees.rescale(mix), weights=weights),
        "reranker" if mix == 1 else f"{mix:.0%} reranker, {1 - mix:.0%} blend",
    )


def build_default_ranker(plan: Plan) -> TrainedRanker:
    return TrainedRanker(
        Scorer.from_weights(
            build_default_weights(plan, "z-score") | _build_dislike_penalties(plan, list(plan.features))
        ),
        "fixed blend",
    )


def _build_dislike_penalties(plan: Plan, ids: Sequence[str]) -> dict[str, float]:
    """Return fixed negative weights for dislike features. Too few training lists have many dislikes to learn them."""
    penalty_ids = [name for name in ids if plan.features[name].is_penalty]
    return {name: -_DISLIKE_PENALTY / len(penalty_ids) for name in penalty_ids}


def build_default_weights(plan: Plan, relative: Relative) -> dict[str, float]:
    """Return a weight for each score, for data too small to learn one. Factor models are then mostly noise."""
    features = [feature for feature in plan.features.values() if feature.relative == relative]
    weights = {
        build_feature_id(feature.operator, feature.output, relative): 0.1
        if feature.family in _DATA_HUNGRY_FAMILIES
        else 1
        for feature in features
    }
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


def train_blend(plan: Plan, ids: Sequence[str], lists: ListExamples) -> Scorer:
    """Fit a logistic regression on the relative features. It is robust where trees would learn noise."""
    rows = {name: row for row, name in enumerate(ids) if plan.features[name].relative}
    labels = lists.labels[:_BLEND_ROWS]
    if not rows or labels.all() or not labels.any():
        return Scorer(tuple(ids), (), 0, {})
    inputs = np.nan_to_num(lists.columns[list(rows.values()), :_BLEND_ROWS]).T
    slopes, _ = fit_balanced_logistic(inputs, labels, lists.weights[:_BLEND_ROWS])
    return Scorer(tuple(ids), (), 0, dict(zip(rows, slopes.tolist(), strict=True)))


def train_correction(ranker: Scorer, plan: Plan, lists: ListExamples, seed: int) -> Scorer:
    """Add a small second booster that corrects the ranker on these lists. It replaces any earlier correction."""
    base = replace(ranker, boosters=ranker.boosters[:1], scale=ranker.scale or 1.0)
    # The penalties are not learned, and so must not be unlearned.
    learned = {name: weight for name, weight in base.weights.items() if not plan.features[name].is_penalty}
    start = replace(base, weights=learned)(lists.columns)
    booster = _create_booster(lists, seed, _CORRECTION_LEAVES, _LEARNING_RATE / base.scale)
    objective = _build_objective(lists)
    for _ in range(_CORRECTION_TREES):
        booster.update(fobj=lambda scores, data: objective(start + base.scale * scores, data))
    return replace(base, boosters=(*base.boosters, booster.model_to_string()))


def _build_objective(lists: ListExamples) -> Callable[[np.ndarray, lightgbm.Dataset], tuple[np.ndarray, np.ndarray]]:
    """Return the LambdaRank objective of these lists, in the form that LightGBM calls."""
    gains = lists.labels.astype(np.float32)
    if (lists.grades == DISLIKED).any():
        # A miss counts for less than a dislike, so a small step between the two says enough.
        gains[lists.grades != DISLIKED] += _DISLIKE_COST * MISS_WEIGHT
    counts = lists.training_weights
    bounds = lists.bounds
    return lambda scores, _: compute_lambdas(scores.astype(np.float32), gains, counts, bounds, _CUTOFF)


def _create_booster(lists: ListExamples, seed: int, leaf_count: int, learning_rate: float) -> lightgbm.Booster:
    settings = build_tree_settings(seed, learning_rate=learning_rate, num_leaves=leaf_count, min_data_in_leaf=100)
    settings["feature_fraction"] = float(np.clip(_FEATURES_PER_TREE / len(lists.columns), 0.25, 0.5))
    settings |= {"objective": "none", "metric": "None"}
    if len(lists.grades) > _MIN_ROWS_FOR_ALL_CORES:
        settings["num_threads"] = count_tree_threads()
    return create_booster(build_dataset(lists.columns, lists.labels, settings), settings)


def _train_reranker(training: ListExamples, validation: ListExamples, metric: _ValidationMetric, seed: int) -> str:
    booster = _create_booster(training, seed, int(np.clip(training.labels.sum() // 450, 6, 50)), _LEARNING_RATE)
    objective = _build_objective(training)
    results = []
    scores = np.zeros(len(validation.grades))
    max_trees = int(np.clip(training.labels.sum() // _HITS_PER_TREE, _MIN_TREES, _MAX_TREES))
    for start in track(range(0, max_trees, _VALIDATION_INTERVAL), "Training the ranker"):
        for _ in range(_VALIDATION_INTERVAL):
            booster.update(fobj=objective)
        scores += Scorer.from_booster((), booster.model_to_string(_VALIDATION_INTERVAL, start))(validation.columns)
        results.append(metric(scores))
        if len(results) > 2 and max(results[-2:]) < _NDCG_TOLERANCE * max(results):
            break
    # The validation lists are few, so the largest size that is about as good as the best is the safest.
    near_best = np.flatnonzero(np.array(results) >= max(results) - (1 - _NDCG_TOLERANCE) * abs(max(results)))
    return booster.model_to_string((int(near_best[-1]) + 1) * _VALIDATION_INTERVAL)
