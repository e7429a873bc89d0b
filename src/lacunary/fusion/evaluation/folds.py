"""Fits each model on one split, and predicts its test samples under every scenario."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lacunary.console import print_note, quiet, track
from lacunary.fusion.alignment.adapter import Adapter, Slots
from lacunary.fusion.data.dataset import Dataset
from lacunary.fusion.evaluation.scenarios import GapSpec, Scenario, remove_rows, select_gap_rows
from lacunary.fusion.intervals import compute_observed_fractions
from lacunary.fusion.metrics import MAX_AUC_CLASSES, Outcomes
from lacunary.fusion.model import FusionState
from lacunary.fusion.pretrained import Pretrained
from lacunary.fusion.settings import FitSettings
from lacunary.fusion.training.fit import prepare_training_set

_TIMED_SAMPLES = 256

Run = tuple[str, int]
"""A model's name and a seed."""


@dataclass(frozen=True)
class FoldResult:
    outcomes: dict[tuple[Run, Scenario], Outcomes]
    removed_slots: dict[Scenario, tuple[int, int]]
    """The number of observed slots that the scenario removed from the affected modalities, and the number before."""
    leaks: dict[Run, float]
    auto_members: dict[Run, str]
    costs: dict[Run, tuple[int, float]]
    """The number of parameters, and the prediction latency in CPU milliseconds per sample."""
    intervals: dict[tuple[Run, Scenario], tuple[int, float, int]]
    """The number of scores inside the 90% intervals, the sum of the widths, and the number of scores."""
    alignment: dict[str, str]


def run_fold(
    train: Dataset,
    test: Dataset,
    runs: Sequence[Run],
    scenarios: Sequence[Scenario],
    classes: Sequence[str],
    settings: FitSettings,
    encoder: Pretrained | None,
) -> FoldResult:
    """Return one fold's outcomes, with labels as indices into `classes`.

    `encoder` re-embeds the words outside a gap.
    """
    training = prepare_training_set(train, encoder, settings)
    models = {}
    for name, seed in track(runs, "Fitting"):
        print_note(f"Fitting {name} with seed {seed}.")
        with quiet():
            replicas = settings.replicas or (None if name == "auto" else 1)
            changes = {"model": name, "seed": seed, "replicas": replicas}
            models[name, seed] = training.fit(settings.model_copy(update=changes))
    adapter = training.adapter
    del training
    injector = _GapInjector(adapter, adapter.preprocess(test), encoder)
    outcomes: dict[tuple[Run, Scenario], Outcomes] = {}
    removed_slots = {}
    intervals: dict[tuple[Run, Scenario], tuple[int, float, int]] = {}
    truth = test.samples["score"].to_numpy()
    by_cuts: dict[tuple[tuple[str, GapSpec], ...], list[Scenario]] = {}
    for scenario in scenarios:
        by_cuts.setdefault(scenario.gaps, []).append(scenario)
    # Masking text requires re-encoding, so scenarios with the same text mask run consecutively.
    for cuts in track(sorted(by_cuts, key=lambda cuts: dict(cuts).get("text", ())), "Cutting gaps"):
        slots = injector.build_slots(dict(cuts))
        run_outcomes = {run: _predict_outcomes(model, slots, classes) for run, model in models.items()}
        observed = compute_observed_fractions(slots)
        coverage_counts = {
            run: _measure_coverage(m, run_outcomes[run].score, truth, observed)
            for run, m in models.items()
            if m.intervals
        }
        for scenario in by_cuts[cuts]:
            intervals |= {(run, scenario): counts for run, counts in coverage_counts.items()}
            outcomes |= {(run, scenario): outcome for run, outcome in run_outcomes.items()}
            affected = [index for index, name in enumerate(adapter.inputs) if name in scenario.affects]
            before, after = (int(version.masks[:, affected].sum()) for version in (injector.complete_slots, slots))
            removed_slots[scenario] = (before - after, before)
    leaks = {
        run: leak
        for run, model in models.items()
        if (leak := _measure_absent_effect(model, injector.complete_slots)) is not None
    }
    auto_members = {run: model.describe() for run, model in models.items() if run[0] == "auto"}
    costs = {
        run: (_count_parameters(model), _measure_latency_ms(model, injector.complete_slots))
        for run, model in models.items()
    }
    return FoldResult(outcomes, removed_slots, leaks, auto_members, costs, intervals, adapter.alignment)


class _GapInjector:
    """Builds slots with gaps. Every remaining row keeps its position in the complete sample."""

    def __init__(self, adapter: Adapter, data: Dataset, encoder: Pretrained | None) -> None:
        self.adapter = adapter
        self.data = data
        self.encoder = encoder
        self.complete_slots = adapter(data)
        self.spans = adapter.clock.normalize_spans(data).spans
        self.resample_cached = lru_cache(maxsize=len(adapter.inputs))(self._resample_with_gap)

    def build_slots(self, cuts: dict[str, GapSpec]) -> Slots:
        values = list(self.complete_slots.values)
        masks = self.complete_slots.masks.copy()
        for index, name in enumerate(self.adapter.inputs):
            if name in cuts and name in self.data.modalities:
                values[index], masks[:, index] = self.resample_cached(index, name, cuts[name])
        return Slots(values, masks)

    def _resample_with_gap(self, index: int, name: str, cut: GapSpec) -> tuple[np.ndarray, np.ndarray]:
        rows = self.data.modalities[name]
        start, end = self.spans[name]
        sample_count = len(self.data)
        is_dropped = select_gap_rows(rows, (start, end), sample_count, cut, index)
        remaining = remove_rows(rows, is_dropped, sample_count, self.encoder if name == "text" else None)
        return self.adapter.resample(name, remaining, (start[~is_dropped], end[~is_dropped]), sample_count)


def _predict_outcomes(model: FusionState, slots: Slots, classes: Sequence[str]) -> Outcomes:
    task = model.task
    outputs = model.ensemble.predict(slots)
    label = np.full(len(slots), -1)
    if task.classes:
        label = np.searchsorted(classes, task.classes)[task.compute_logits(outputs).argmax(axis=1)]
    probabilities = None
    if 0 < len(classes) <= MAX_AUC_CLASSES:
        probabilities = np.zeros((len(slots), len(classes)), np.float32)
        probabilities[:, np.searchsorted(classes, task.classes)] = task.compute_probabilities(outputs)
    return Outcomes(label, task.compute_score(outputs), probabilities)


def _measure_coverage(
    model: FusionState, scores: np.ndarray, truth: np.ndarray, observed: np.ndarray
) -> tuple[int, float, int]:
    assert model.intervals is not None
    has_score = np.isfinite(truth)
    low, high = (edge[has_score] for edge in model.intervals.compute_bounds(scores, observed, model.task.score_range))
    return (
        int(((low <= truth[has_score]) & (truth[has_score] <= high)).sum()),
        float((high - low).sum()),
        int(has_score.sum()),
    )


def _count_parameters(model: FusionState) -> int:
    return sum(member.network.count_parameters() for member in model.ensemble.members)


def _measure_latency_ms(model: FusionState, slots: Slots) -> float:
    batch = slots[:_TIMED_SAMPLES]
    started = time.process_time()
    model.ensemble.predict(batch)
    return 1_000 * (time.process_time() - started) / len(batch)


def _measure_absent_effect(model: FusionState, slots: Slots) -> float | None:
    """Return the mean absolute main effect of absent modalities in an anchored model; None for other models."""
    network = model.ensemble.members[0].network
    first = slots[:1]
    terms = network.compute_terms(*network.encode_modalities(first.values, np.zeros_like(first.masks)[:, :, None]))
    if model.settings.model == "auto" or not terms:
        return None
    return float(np.abs([term for members, term in terms.items() if len(members) == 1]).mean())
