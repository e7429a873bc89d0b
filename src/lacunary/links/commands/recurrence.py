"""Estimates the positive fraction of a file that asks which past pairs will recur.

Its negatives are far from uniform, so the scores alone cannot give that fraction. But the pairs were chosen without
knowledge of the outcome, so they recur at the rate that the fit observed.
"""

import numpy as np

from lacunary.estimators.log_odds import expit, logit
from lacunary.links.inference.cutoffs import MIN_PAIRS_FOR_ESTIMATE
from lacunary.links.model import ModelState

_SAMPLE_SIZE = 20_000
_MIN_KNOWN_FRACTION = 0.2
_MAX_EXCESS = 0.5
_STANDARD_ERRORS = 3


def estimate_recurring_fraction(model: ModelState, sources: np.ndarray, targets: np.ndarray) -> float | None:
    """Return the fraction of these pairs that will occur, if many are known pairs; otherwise None.

    If there are enough to test, the known pairs must also score like a random sample of known pairs.
    """
    if not model.summary.base_rate:
        return None
    rng = np.random.default_rng(0)
    ends = np.stack([sources, targets])[:, (sources >= 0) & (targets >= 0)]
    ends = ends[:, rng.permutation(ends.shape[1])[:_SAMPLE_SIZE]]
    is_known = model.relation.contains(*ends)
    if is_known.sum() <= _MIN_KNOWN_FRACTION * len(is_known):
        return None
    prior = logit(model.summary.base_rate)
    if len(sources) < MIN_PAIRS_FOR_ESTIMATE:
        return float(expit(model.engine.score_pairs(*ends) + prior).mean())
    past = np.stack(model.relation.get_endpoints())
    past = past[:, np.isin(past[0], ends[0])]
    others = rng.choice(past, min(_SAMPLE_SIZE, 1_000 + 10 * len(is_known)), axis=1)
    sources, targets = np.hstack([ends, others])
    log_odds = model.engine.score_pairs(sources, targets) + prior
    sample_scores, reference = np.split(log_odds, [len(is_known)])
    excess, margin = _estimate_excess(sample_scores[is_known], reference, past.shape[1])
    if excess + margin > _MAX_EXCESS:
        return None
    return float(np.mean(expit(sample_scores) + is_known * max(excess - margin, 0) * expit(-sample_scores)))


def _estimate_excess(log_odds: np.ndarray, reference: np.ndarray, population: int) -> tuple[float, float]:
    """Return where `log_odds` lies between random known pairs (0) and those that recur (1), and a margin of error."""
    unit = max(np.average(reference, weights=expit(reference)) - reference.mean(), 1e-9)
    margin = _STANDARD_ERRORS * reference.std() * np.sqrt(max(1 / len(log_odds) - 1 / population, 0))
    return float((log_odds.mean() - reference.mean()) / unit), float(margin / unit)
