"""Selects features by gain and cost, from a small pilot.

Costs are counted and not timed, so a seed fixes the result.

A feature's gain is the loss that the others cannot make up for. One logistic regression on all features gives that
for any subset, from its Hessian, with no further fit (Hassibi and Stork's Optimal Brain Surgeon, 1993).
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lacunary.estimators.newton import solve_logistic_newton
from lacunary.kernels.percentiles import compute_percentiles_and_z_scores
from lacunary.links.features.plan import Plan
from lacunary.links.inference.scorer import fill_missing
from lacunary.links.signals.base import Work

_OVERHEAD = 120_000
"""Steps that a source costs whatever its features are."""
_COST_PENALTY_SCALE = 0.008
_SMALL_JOB = 2e9
"""Features that take fewer steps than this are all kept, with no regression."""
_LONG_JOB = 5e10
_MIN_JOB_TO_CUT = 4e9
"""No loss is accepted to make a job shorter than this."""
_ALLOWANCE = 0.008
"""A large job gives up this much of the pilot's estimate for any saving. Trees make up for about half of it."""
_TRAINING_WORK = 3e7
"""Steps that growing trees takes for each feature."""
_QUANTILES = 64
_TERMS = 2
"""Of each feature in the regression: its quantile, and the square of that."""
_UNSEEN_GAIN_FRACTION, _UNSEEN_GAIN = 0.1, 0.5
"""Trees find gains that a pilot is too small to detect, so no feature's estimated gain is zero."""


@dataclass(frozen=True)
class PilotSample:
    """Examples with every feature."""

    columns: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    unit: float | None = None
    """The log-loss that corresponds to all of the quality that users see. By default, the pilot's total loss."""


def compute_cost_penalty(steps: float, source_count: int) -> float:
    """Return the loss that is equivalent to a job of `steps` per source. Long jobs may give up more."""
    job = _compute_job_size(steps, source_count)
    return _COST_PENALTY_SCALE * float(np.sqrt(job / 1e9 * max(1, job / _LONG_JOB)))


def is_large_job(work: dict[str, Work], ids: Sequence[str], source_count: int) -> bool:
    return _sum_work(work, ids) * source_count >= _SMALL_JOB


def select_features(
    plan: Plan, ids: Sequence[str], work: dict[str, Work], source_count: int, pilot: PilotSample
) -> list[str]:
    """Return the features whose gain outweighs their cost, in the order of `ids`. `work` is per source."""
    regression = _GainEstimator(ids, pilot)
    work = {name: work[name] | {name: _TRAINING_WORK / source_count} for name in ids}
    remaining = best = list(ids)
    loss = 0.0
    best_total = compute_cost_penalty(_sum_work(work, remaining), source_count)
    while (
        loss - _ALLOWANCE < best_total
        and _should_cut(work, remaining, source_count)
        and (savings := _compute_savings(remaining, work))
    ):
        dropped = min(savings, key=lambda names: regression.estimate_loss_increase(names) / savings[names])
        loss += regression.estimate_loss_increase(dropped)
        regression.drop(dropped)
        remaining = [name for name in remaining if name not in dropped]
        if (
            total := max(loss - _ALLOWANCE, 0) + compute_cost_penalty(_sum_work(work, remaining), source_count)
        ) < best_total:
            best_total, best = total, remaining
    return [name for name in ids if name in best or plan.features[name].is_penalty]


class _GainEstimator:
    def __init__(self, ids: Sequence[str], pilot: PilotSample) -> None:
        self.terms = {name: range(_TERMS * index, _TERMS * (index + 1)) for index, name in enumerate(ids)}
        design = np.ones((_TERMS * len(ids) + 1, len(pilot.labels)), np.float32)
        for index, column in enumerate(pilot.columns):
            design[_TERMS * index] = _compute_centred_quantiles(fill_missing(column))
            design[_TERMS * index + 1] = design[_TERMS * index] ** 2
        self.slopes, hessian = solve_logistic_newton(design, pilot.labels, pilot.weights, tolerance=20)
        self.covariance = np.linalg.inv(hessian)
        scores = self.slopes.astype(np.float32) @ design
        self.unit = pilot.unit or float(pilot.weights @ np.logaddexp(0, np.where(pilot.labels, -scores, scores)))

    def estimate_loss_increase(self, names: Sequence[str]) -> float:
        """Return the relative increase in loss without these features, less what noise alone would give."""
        terms = [term for name in names for term in self.terms[name]]
        covariance = self.covariance[np.ix_(terms, terms)]
        increase = self.slopes[terms] @ np.linalg.solve(covariance, self.slopes[terms]) / 2
        expected_under_null = (len(terms) - np.trace(covariance)) / 2
        return (
            float(max(increase - expected_under_null, 0) + _UNSEEN_GAIN_FRACTION * increase + _UNSEEN_GAIN) / self.unit
        )

    def drop(self, names: Sequence[str]) -> None:
        """Remove these features, and update the coefficients of the others to compensate."""
        terms = [term for name in names for term in self.terms[name]]
        transfer = np.linalg.solve(self.covariance[np.ix_(terms, terms)], self.covariance[terms]).T
        self.slopes -= transfer @ self.slopes[terms]
        self.covariance -= transfer @ self.covariance[terms]


def _compute_centred_quantiles(values: np.ndarray) -> np.ndarray:
    """Return quantiles scaled to [-1, 1]. Ties get their middle quantile."""
    sample = np.sort(values[:: 1 + len(values) // 2_000])
    edges = sample[np.linspace(0, len(sample) - 1, _QUANTILES).astype(int)]
    percentiles, _ = compute_percentiles_and_z_scores(
        values, np.array([0, len(values)]), edges, np.array([0, len(edges)]), 0.0
    )
    return 2 * percentiles - 1


def _should_cut(work: dict[str, Work], ids: Sequence[str], source_count: int) -> bool:
    return _compute_job_size(_sum_work(work, ids), source_count) > _MIN_JOB_TO_CUT


def _compute_job_size(steps: float, source_count: int) -> float:
    return (steps + _OVERHEAD) * source_count


def _sum_work(work: dict[str, Work], ids: Sequence[str]) -> float:
    return sum({piece: steps for name in ids for piece, steps in work[name].items()}.values())


def _compute_savings(ids: list[str], work: dict[str, Work]) -> dict[tuple[str, ...], float]:
    """Return, for each set of features that share a work item, the steps that dropping them would save."""
    users = defaultdict(list)
    for name in ids:
        for piece in work[name]:
            users[piece].append(name)
    exclusive_work: dict[tuple[str, ...], float] = defaultdict(float)
    for piece, names in users.items():
        exclusive_work[tuple(names)] += work[names[0]][piece]
    sets = {names: set(names) for names in exclusive_work}
    return {
        names: 1 + sum(exclusive_work[other] for other in exclusive_work if sets[other] <= sets[names])
        for names in exclusive_work
        if len(names) < len(ids)
    }
