"""Fits an ensemble's temperature and intervals on the validation samples, and scores it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lacunary.console import format_count
from lacunary.fusion.alignment.adapter import Slots
from lacunary.fusion.alignment.masks import apply_random_gaps
from lacunary.fusion.data.columns import format_names
from lacunary.fusion.intervals import Intervals, compute_observed_fractions, fit_intervals
from lacunary.fusion.metrics import (
    MAX_AUC_CLASSES,
    METRIC_LABELS,
    Outcomes,
    compute_confusion_matrix,
    compute_point_metrics,
    select_primary_metric,
)
from lacunary.fusion.models.ensemble import Member, ModelEnsemble
from lacunary.fusion.task import Targets, TargetSpec
from lacunary.fusion.training.calibration import apply_temperature, fit_output_temperature
from lacunary.fusion.training.job import Job

_MAX_PRINTED_CLASSES = 12
_CALIBRATION_SAMPLES = 2_500


@dataclass(frozen=True)
class ValidationResult:
    ensemble: ModelEnsemble
    intervals: Intervals | None
    scores: dict[str, Any]
    """The metrics on the held-out samples, those of the prior, each class's recall, and the confusion matrix."""


def validate(members: Sequence[Member], jobs: Sequence[Job]) -> ValidationResult:
    """Calibrate and score out of fold: each sample is predicted by the replicas that held it out.

    Replica i used `jobs[i]`.
    """
    task = jobs[0].shape.task
    folds: dict[bytes, tuple[Job, list[Member]]] = {}
    for member in members:
        job = jobs[member.replica]
        folds.setdefault(job.valid.tobytes(), (job, []))[1].append(member)
    parts = [(job, ModelEnsemble(fold_members)) for job, fold_members in folds.values()]
    outputs = np.concatenate(
        [ensemble.predict(job.validation_set[0], job.validation_set[2]) for job, ensemble in parts]
    )
    truth = jobs[0].targets[np.concatenate([np.flatnonzero(job.valid) for job, _ in parts])]
    views = len(outputs) // len(truth.label)
    temperature = fit_output_temperature(outputs, task, truth.repeat(views), views)
    intervals = _calibrate_intervals(parts) if np.isfinite(truth.score).any() else None
    scores = _compute_scores(apply_temperature(outputs[::views], temperature), truth, task)
    return ValidationResult(ModelEnsemble(members, temperature), intervals, scores)


def describe_scores(scores: Mapping[str, Any], task: TargetSpec) -> list[str]:
    """Return lines that compare the model's validation metrics with the prior's."""
    model_metrics = scores["model"]
    primary = [name for name in (select_primary_metric(task.prior), "mae") if name in model_metrics]
    compared = " and ".join(
        f"{METRIC_LABELS[name]} {_format_metric(name, model_metrics)} against {_format_metric(name, scores['prior'])}"
        for name in primary
    )
    lines = [
        f"On {format_count(scores['samples'], 'validation sample')}, also used for tuning: {compared} for the prior."
    ]
    if "recall" not in scores:
        return lines
    others = [name for name in ("accuracy", "auc", "average_precision", "calibration_error") if name in model_metrics]
    secondary = [f"{METRIC_LABELS[name]} {model_metrics[name]:.3f}" for name in others if name not in primary]
    lines.append(f"Also: {', '.join(secondary)}.")
    sorted_recalls = sorted(scores["recall"].items(), key=lambda item: item[1])
    lines.append(
        f"Recall: {format_names([f'{name} {recall:.2f}' for name, recall in sorted_recalls], _MAX_PRINTED_CLASSES)}."
    )
    if len(task.classes) <= _MAX_PRINTED_CLASSES:
        width = max(map(len, task.classes))
        lines.append("Confusion matrix, with a row for each true class and the predicted ones in the same order:")
        for name, row in zip(task.classes, scores["confusion"], strict=True):
            lines.append(f"  {name:<{width}}" + "".join(f"{cell:>7,}" for cell in row))
    return lines


def _format_metric(name: str, metrics: Mapping[str, float]) -> str:
    return f"{metrics[name]:.4g}" if name == "mae" else f"{metrics[name]:.3f}"


def _compute_scores(outputs: np.ndarray, truth: Targets, task: TargetSpec) -> dict[str, Any]:
    def decode_outputs(rows: np.ndarray) -> Outcomes:
        probabilities = task.compute_probabilities(rows)
        label = probabilities.argmax(axis=1) if task.classes else np.full(len(rows), -1)
        return Outcomes(label, task.compute_score(rows), probabilities)

    actual = Outcomes(truth.label, _unstandardise_scores(truth, task))
    predictions = decode_outputs(outputs)
    scores: dict[str, Any] = {"samples": len(outputs), "model": compute_point_metrics(actual, predictions)}
    scores["prior"] = compute_point_metrics(actual, decode_outputs(np.zeros_like(outputs)))
    if (actual.label >= 0).any():
        table = compute_confusion_matrix(actual.label, predictions.label, len(task.classes))
        rows = zip(task.classes, table.diagonal(), table.sum(axis=1), strict=True)
        scores["recall"] = {name: float(correct / total) for name, correct, total in rows if total}
        scores["confusion"] = table.tolist() if len(table) <= MAX_AUC_CLASSES else None
    return scores


def _calibrate_intervals(parts: Sequence[tuple[Job, ModelEnsemble]]) -> Intervals:
    task = parts[0][0].shape.task
    columns = []
    for job, ensemble in parts:
        valid_slots, truth, _ = job.validation_set
        scored = np.flatnonzero(np.isfinite(truth.score))
        scored = scored[:: len(scored) * len(parts) // _CALIBRATION_SAMPLES + 1]
        for slots, is_calibration_row in _iterate_masked_copies(valid_slots[scored], job) if len(scored) else ():
            scores = task.compute_score(ensemble.predict(slots))
            actual = _unstandardise_scores(truth[scored], task)
            columns.append(
                (scores, actual, compute_observed_fractions(slots), np.full(len(scores), is_calibration_row))
            )
    return fit_intervals(*map(np.concatenate, zip(*columns, strict=True)))


def _iterate_masked_copies(slots: Slots, job: Job) -> Iterator[tuple[Slots, bool]]:
    """Yield (slots, True) for all, all but one, one and no modalities; then (slots, False) with gaps within
    modalities.
    """
    single_modalities = np.eye(len(slots.values), dtype=bool)
    all_modalities = np.ones_like(single_modalities[:1])
    for keep_mask in np.unique(
        np.vstack([all_modalities, ~single_modalities, single_modalities, ~all_modalities]), axis=0
    ):
        yield replace(slots, masks=slots.masks & keep_mask[:, None]), True
    rng = np.random.default_rng(0)
    for _ in range(2):
        masked = job.shape.mask_features(slots, rng, probability=0.8)
        masks = apply_random_gaps(slots.masks, rng)
        # A static modality is masked entirely or not at all.
        static = np.array([kind == "static" for kind in job.shape.kinds])[:, None]
        yield replace(masked, masks=np.where(static, masks.any(axis=2, keepdims=True), masks)), False


def _unstandardise_scores(truth: Targets, task: TargetSpec) -> np.ndarray:
    return (task.score_mean or 0) + task.score_std * truth.score.astype(np.float64)
