"""Thresholds log-odds into predictions. Known edges have log-odds of +inf, and a node paired with itself -inf."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lacunary.errors import InputError
from lacunary.estimators.log_odds import expit, logit
from lacunary.links.features.view import View

MIN_PAIRS_FOR_ESTIMATE = 50
_MAX_SAMPLE_SIZE = 2_000_000
_MIN_PAIRS_FOR_NULL_SAMPLE = 500
_NULL_SOURCE_COUNT, _NULL_PAIR_COUNT = 1_000, 60_000
_DRIFT_RATIO = 1.5
_DRIFTED_LOGIT_SCALE = 0.6
"""Scores that have drifted are also overconfident."""
_MAX_FRACTION_FOR_NULL_SAMPLE = 0.15
"""Above this positive fraction, the file's ids are mostly those of its positives, so null pairs of them score too high.
"""
_NULL_QUANTILES = np.array([0.97, 0.9, 0.75])
_MAX_LOGIT_SHIFT = 60.0
_REPEAT_PROBABILITY_CUTOFF = 0.2
"""The best cutoff on a probability is half of the best F1 (Lipton et al., 2014), which is near 0.4 for repeats."""


@dataclass(frozen=True)
class Decision:
    predicted: np.ndarray
    reason: str


def parse_positive_rate(positive_rate: float | str, threshold: float | None) -> float | None:
    """Validate the options, and return the positive rate as a number, or None for `auto`."""
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"The threshold is a probability, from 0 to 1, not {threshold}.")
    if positive_rate == "auto":
        return None
    if threshold is not None:
        raise InputError("Give a positive rate or a threshold, not both.")
    try:
        if 0 <= float(positive_rate) <= 1:
            return float(positive_rate)
    except ValueError:
        pass
    raise InputError(f"The positive rate is `auto` or a fraction from 0 to 1, such as 0.5, not {positive_rate!r}.")


def apply_cutoff(
    log_odds: np.ndarray,
    positive_rate: float | None = None,
    threshold: float | None = None,
    null_scores: np.ndarray | None = None,
    known_fraction: float | None = None,
) -> Decision:
    """Return the predictions. With neither a rate nor a threshold, use the cutoff of highest expected F1.

    `null_scores` are the log-odds of `sample_null_pairs`. `known_fraction` is the positive fraction, if repeats
    determine it.
    """
    if positive_rate is not None:
        return _select_top_fraction(log_odds, positive_rate)
    if threshold is not None:
        return Decision(log_odds >= logit(np.float64(threshold)), f"Marked pairs that score at least {threshold:g}.")
    sample = log_odds
    if len(log_odds) > _MAX_SAMPLE_SIZE:
        sample = log_odds[np.random.default_rng(0).integers(len(log_odds), size=_MAX_SAMPLE_SIZE)]
    finite_scores = np.sort(sample[np.isfinite(sample)])[::-1].astype(np.float64)
    if known_fraction is not None and len(finite_scores) < MIN_PAIRS_FOR_ESTIMATE:
        cutoff = finite_scores[_compute_posteriors(finite_scores, known_fraction) >= _REPEAT_PROBABILITY_CUTOFF].min(
            initial=np.inf
        )
        return Decision(
            log_odds >= cutoff,
            f"Marked pairs with a probability of {_REPEAT_PROBABILITY_CUTOFF:.0%} or more to occur soon.",
        )
    if len(finite_scores) < MIN_PAIRS_FOR_ESTIMATE:
        reason = (
            f"Fewer than {MIN_PAIRS_FOR_ESTIMATE} new pairs are too few to estimate the true share from; the "
            "cutoff is 0.5."
        )
        return Decision(log_odds >= 0, reason)
    fraction, scale = (
        _estimate_fraction_and_scale(finite_scores, null_scores) if known_fraction is None else (known_fraction, 1.0)
    )
    expected_positives = np.cumsum(_compute_posteriors(scale * finite_scores, fraction))
    known_count = int(np.isposinf(sample).sum())
    hits = known_count + np.append(0, expected_positives)
    expected_f1 = 2 * hits / (known_count + np.arange(len(hits)) + hits[-1])
    cutoff = np.append(np.inf, finite_scores)[expected_f1.argmax()]
    pairs = "new pairs" if known_fraction is None else "pairs"
    reason = f"About {fraction:.1%} of the {pairs} look true; the cutoff of highest expected F1 is {expit(cutoff):.4f}."
    return Decision(log_odds >= cutoff, reason)


def _estimate_fraction_and_scale(log_odds: np.ndarray, null_scores: np.ndarray | None) -> tuple[float, float]:
    """Return the fraction of positive pairs, and the factor by which to shrink their log-odds."""
    fraction = estimate_positive_fraction(log_odds)
    if null_scores is None or not len(null_scores := null_scores[np.isfinite(null_scores)]):
        return fraction, 1.0
    # If the scores have drifted since the fit, the EM estimate is far too low or too high. The excess is not.
    excess, margin = _estimate_excess_over_null(log_odds, null_scores)
    is_too_low = excess > max(_DRIFT_RATIO * fraction, margin)
    is_too_high = fraction > _DRIFT_RATIO * excess + margin and excess < _MAX_FRACTION_FOR_NULL_SAMPLE
    return (max(excess, margin / 2), _DRIFTED_LOGIT_SCALE) if is_too_low or is_too_high else (fraction, 1.0)


def estimate_positive_fraction(log_odds: np.ndarray) -> float:
    """Return the maximum-likelihood fraction of positive pairs: the fixed point of EM (Saerens et al., 2002)."""
    points = _subsample(log_odds)
    bound = np.log(2 * len(log_odds))
    return float(expit(_find_root(lambda shift: expit(points + shift).mean() > expit(shift), bound)))


def _compute_posteriors(log_odds: np.ndarray, fraction: float) -> np.ndarray:
    """Return each pair's probability, with all log-odds shifted equally so that the mean is `fraction`."""
    points = _subsample(log_odds)
    return expit(log_odds + _find_root(lambda shift: expit(points + shift).mean() < fraction, _MAX_LOGIT_SHIFT))


def _subsample(log_odds: np.ndarray) -> np.ndarray:
    return log_odds[:: len(log_odds) // 200_000 + 1]


def _find_root(is_below: Callable[[float], bool], bound: float) -> float:
    """Return the point in [-bound, bound] where `is_below` turns false, by bisection."""
    low, high = -bound, bound
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if is_below(middle) else (low, middle)
    return low


def sample_null_pairs(view: View, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return random pairs of the input's own ids, shape (2, count). The input's negatives should score like these."""
    if len(sources) < _MIN_PAIRS_FOR_NULL_SAMPLE:
        return np.zeros((2, 0), np.int32)
    rng = np.random.default_rng(0)
    size = min(_NULL_PAIR_COUNT, 10 * len(sources))
    null_sources = np.resize(_sample_null_nodes(sources, view.source_degrees, _NULL_SOURCE_COUNT, rng), size)
    return np.stack([null_sources, _sample_null_nodes(targets, view.target_degrees, size, rng)])


def _sample_null_nodes(nodes: np.ndarray, degrees: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Sample the distinct known nodes, stratified by degree, and unknown ones at their frequency in `nodes`."""
    known = rng.permutation(np.unique(nodes[nodes >= 0]))
    known = known[np.argsort(degrees[known], kind="stable")]
    known_count = int(size * (nodes >= 0).mean())
    indices = (np.arange(known_count) + rng.random(known_count)) * len(known) // max(known_count, 1)
    return rng.permutation(np.append(known[indices.astype(int)], np.full(size - known_count, -1)))


def _estimate_excess_over_null(log_odds: np.ndarray, null_scores: np.ndarray) -> tuple[float, float]:
    """Return the positive fraction, estimated from the low scores, where positives are rare (Storey, 2002); and its
    margin.

    Every quantile underestimates it, so the one with the highest lower bound is used. The positives that the
    posteriors put below that quantile are added.
    """
    splits = np.quantile(null_scores, _NULL_QUANTILES)
    observed, expected = ((scores <= splits[:, None]).mean(axis=1) for scores in (log_odds, null_scores))
    fractions = (1 - observed / expected).clip(0)
    margins = 3 * np.sqrt((1 / len(log_odds) + 1 / len(null_scores)) * (1 - _NULL_QUANTILES) / _NULL_QUANTILES)
    best = np.argmax(fractions - margins)
    missed = _compute_posteriors(log_odds, fractions[best]) @ (log_odds <= splits[best]) / len(log_odds)
    return float(min(1, fractions[best] + missed / expected[best])), float(margins[best])


def _select_top_fraction(log_odds: np.ndarray, fraction: float) -> Decision:
    known_count, positive_count = int(np.isposinf(log_odds).sum()), round(fraction * len(log_odds))
    if known_count >= positive_count:
        return Decision(
            np.isposinf(log_odds), f"Marked only the {known_count:,} known edges, which fill the share alone."
        )
    cutoff = np.partition(log_odds, -positive_count)[-positive_count]
    predicted = log_odds > cutoff
    # At random and not by position, since a file may list its true pairs first.
    tied = np.random.default_rng(0).permutation(np.flatnonzero(log_odds == cutoff))
    predicted[tied[: positive_count - predicted.sum()]] = True
    return Decision(predicted, f"Marked the top {fraction:.1%} of pairs; the cutoff is {expit(cutoff):.4f}.")
