"""Converts fold outcomes to tables with confidence intervals. All models use the same bootstrap draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from lacunary.fusion.evaluation.folds import FoldResult, Run
from lacunary.fusion.evaluation.scenarios import Scenario
from lacunary.fusion.metrics import Outcomes, compute_aurc, compute_metrics, convert_to_error
from lacunary.fusion.models import MODELS
from lacunary.metrics.bootstrap import Estimate, resample

BOOTSTRAP_DRAWS = 1_000


@dataclass(frozen=True)
class EvaluationScores:
    """Values are means over seeds; `low` and `high` bound a 95% interval over groups."""

    scenarios: pl.DataFrame
    """model, pattern, rate, added, metric, value, low, high, seed_spread."""
    aurc: pl.DataFrame
    """model, pattern, metric, value, low, high, seed_spread. The pattern "all" is the mean of the others."""
    pairs: pl.DataFrame
    """model, against, quantity, metric, value, low, high, spans_zero, seed_error: each model minus each other.

    `seed_error` is the standard error over training seeds, which the interval excludes.
    """

    @property
    def comparisons(self) -> pl.DataFrame:
        """The `pairs` of an ablation with the model that it alters, and of any other with the first one named."""
        if self.pairs.is_empty():
            return self.pairs
        names = self.aurc["model"].unique(maintain_order=True)
        parents = {name: parent for name in MODELS if (parent := MODELS[name].ablates) in names.to_list()}
        return self.pairs.filter(against=pl.col("model").replace_strict(parents, default=pl.lit(names[0])))


def build_true_outcomes(samples: pl.DataFrame, classes: Sequence[str]) -> Outcomes:
    codes = {name: index for index, name in enumerate(classes)}
    return Outcomes(np.array([codes.get(name, -1) for name in samples["label"]]), samples["score"].to_numpy())


class Bootstrap:
    """Computes metrics on the samples (entry 0), then on each bootstrap draw of their groups."""

    def __init__(self, samples: pl.DataFrame, classes: Sequence[str]) -> None:
        self.truth = build_true_outcomes(samples, classes)
        names, group = np.unique(samples["group"].to_numpy(), return_inverse=True)
        self.members = sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))))
        self.draws = np.stack([np.ones(len(names)), *resample(np.arange(len(names)), BOOTSTRAP_DRAWS, seed=0)])

    def __call__(self, parts: Sequence[Outcomes], ranked: bool = True) -> dict[str, np.ndarray]:
        """Probability metrics are the most expensive, and are omitted unless `ranked`."""
        predicted = Outcomes.concatenate(parts)
        return compute_metrics(
            self.truth, predicted if ranked else replace(predicted, probabilities=None), self.members, self.draws
        )


def summarize_draws(values: np.ndarray) -> dict[str, float]:
    estimate = Estimate(float(values[0]), values[1:]).interval
    return {"value": estimate.value, "low": estimate.low, "high": estimate.high}


def summarize_difference(values: np.ndarray, others: np.ndarray) -> dict[str, Any]:
    paired = summarize_draws(values - others)
    return paired | {"spans_zero": not (paired["low"] > 0 or paired["high"] < 0)}


def score_folds(
    results: Sequence[FoldResult],
    samples: pl.DataFrame,
    runs: Sequence[Run],
    scenarios: Sequence[Scenario],
    classes: Sequence[str],
    ranked_curves: bool,
) -> EvaluationScores:
    """Score the folds, whose concatenated test samples are `samples`.

    Unless `ranked_curves`, only unmodified data gets an AUC.
    """
    bootstrap = Bootstrap(samples, classes)
    added = {}
    for scenario in scenarios:
        removed, before = np.sum([result.removed_slots[scenario] for result in results], axis=0)
        added[scenario] = float(removed / max(before, 1))
    curves: dict[str, list[Scenario]] = {}
    for scenario in (scenario for scenario in scenarios if scenario.rate < 1):
        curves.setdefault(scenario.pattern, []).append(scenario)
    points = []
    areas = []
    headlines: dict[str, dict[tuple[str, str], np.ndarray]] = {}
    for name in dict.fromkeys(name for name, _ in runs):
        model_runs = [run for run in runs if run[0] == name]
        by_cuts = {
            cuts: [bootstrap([r.outcomes[run, s] for r in results], ranked_curves or not cuts) for run in model_runs]
            for cuts, s in {scenario.gaps: scenario for scenario in scenarios}.items()
        }
        for metric in by_cuts[()][0]:
            scored = [s for s in scenarios if metric in by_cuts[s.gaps][0]]
            values = {s: np.stack([seed[metric] for seed in by_cuts[s.gaps]]) for s in scored}
            for s in scored:
                position = {"pattern": s.pattern, "rate": s.rate, "added": added[s]}
                points.append({"model": name} | position | {"metric": metric} | _summarize_seeds(values[s]))
            headlines.setdefault(name, {})["complete", metric] = values[scenarios[0]]
            if len(scored) < len(scenarios):
                continue
            area = {
                pattern: compute_aurc(
                    np.array([added[s] for s in curve]), convert_to_error(metric, np.stack([values[s] for s in curve]))
                )
                for pattern, curve in curves.items()
            }
            area["all"] = np.mean(list(area.values()), axis=0)
            areas += [{"model": name, "pattern": p, "metric": metric} | _summarize_seeds(a) for p, a in area.items()]
            headlines[name]["aurc", metric] = area["all"]
    pairs = [
        {"model": name, "against": against, "quantity": quantity, "metric": metric}
        | _compare_paired(values, headlines[against][quantity, metric])
        for name, against in permutations(headlines, 2)
        for (quantity, metric), values in headlines[name].items()
    ]
    return EvaluationScores(*(pl.DataFrame(rows).fill_nan(None) for rows in (points, areas, pairs)))


def _summarize_seeds(values: np.ndarray) -> dict[str, float]:
    """Summarize `values` of seeds x draws."""
    return summarize_draws(values.mean(axis=0)) | {"seed_spread": _compute_seed_std(values)}


def _compute_seed_std(values: np.ndarray) -> float:
    return float(values[:, 0].std(ddof=1)) if len(values) > 1 else np.nan


def _compare_paired(values: np.ndarray, others: np.ndarray) -> dict[str, Any]:
    """Summarize the difference of two arrays of seeds x draws."""
    noise = np.hypot(_compute_seed_std(values), _compute_seed_std(others)) / len(values) ** 0.5
    return summarize_difference(values.mean(axis=0), others.mean(axis=0)) | {"seed_error": float(noise)}
