"""95% confidence intervals, by resampling whole groups (sources, speakers) or over repeated runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit


@dataclass(frozen=True)
class Interval:
    """A point estimate with its 95% confidence interval."""

    value: float
    low: float
    high: float

    @property
    def spans_zero(self) -> bool:
        return not (self.low > 0 or self.high < 0)

    def __format__(self, spec: str) -> str:
        spec = spec or ".3f"
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


@dataclass(frozen=True)
class Estimate:
    """A statistic and its values under resampling. The difference of two from the same draws is paired."""

    value: float
    draws: np.ndarray

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.value - other.value, self.draws - other.draws)

    @property
    def interval(self) -> Interval:
        draws = self.draws[np.isfinite(self.draws)]
        low, high = np.quantile(draws, [0.025, 0.975]) if len(draws) else (np.nan, np.nan)
        return Interval(self.value, float(low), float(high))


def resample(groups: np.ndarray, draw_count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield, for each bootstrap draw, how often each row is in it. The same groups and seed give the same draws."""
    names, codes = np.unique(groups, return_inverse=True)
    rng = np.random.default_rng(seed)
    for _ in range(draw_count):
        counts = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))
        yield counts.astype(np.float64)[codes]


def bootstrap[Key](
    statistics: Callable[[np.ndarray], Mapping[Key, float]],
    groups: np.ndarray,
    draws: int = 1_000,
    seed: int = 0,
) -> dict[Key, Estimate]:
    """Return an `Estimate` of each statistic.

    `statistics` maps row weights to named values; `groups` has each row's group.
    """
    values = statistics(np.ones(len(groups)))
    resampled = [statistics(weights) for weights in resample(groups, draws, seed)]
    return {key: Estimate(float(value), np.array([row[key] for row in resampled])) for key, value in values.items()}


def estimate_mean_interval(values: Sequence[float] | np.ndarray) -> Interval:
    """Return Student's t interval for the mean of a few runs. Pass per-run differences for a paired interval."""
    run_count, mean = len(values), float(np.mean(values))
    half_width = (
        stdtrit(run_count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(run_count) if run_count > 1 else np.nan
    )
    return Interval(mean, float(mean - half_width), float(mean + half_width))
