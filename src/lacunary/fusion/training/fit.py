"""Prepares labelled data and fits a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import polars as pl

from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.fusion.alignment.adapter import Adapter, Slots, fit_adapter
from lacunary.fusion.alignment.offsets import synchronize_clocks
from lacunary.fusion.data.dataset import Dataset, Layout
from lacunary.fusion.data.options import DataOptions
from lacunary.fusion.data.read import DataSource, add_text_modality, print_audit, read_data
from lacunary.fusion.data.splits import build_validation_masks, describe_divided_groups
from lacunary.fusion.model import FusionState
from lacunary.fusion.models import MODELS
from lacunary.fusion.models.base import ModelShape
from lacunary.fusion.pretrained import Pretrained, pin_revision
from lacunary.fusion.settings import FitSettings
from lacunary.fusion.task import HAS_TARGET, TargetSpec, fit_task
from lacunary.fusion.training.budget import list_neural_candidates
from lacunary.fusion.training.job import Job, choose_step_count
from lacunary.fusion.training.selection import MIN_SELECTION_SAMPLES, fit_auto, fit_named
from lacunary.fusion.training.validation import describe_scores, validate
from lacunary.io.option_syntax import format_options
from lacunary.io.tables.labels import check_classes
from lacunary.runtime.extras import require_extras
from lacunary.runtime.threads import limit_blas_threads


def fit_model(data: DataSource, settings: FitSettings, reading: DataOptions) -> FusionState:
    """Read `data`, fit on its labelled samples outside the test split, and print the validation scores."""
    dataset = read_data(data, labelled=("train", "valid"), options=reading)
    print_audit(dataset)
    if divided := describe_divided_groups(dataset.samples):
        print_note(divided)
    dataset, encoder = embed_text_column(select_labelled(dataset), settings)
    training = prepare_training_set(dataset, encoder, settings)
    print_note(training.describe())
    print_alignment(training.adapter, dataset.audit)
    model = training.fit(settings)
    for line in describe_scores(model.validation, model.task):
        print_note(line)
    return model


@dataclass(frozen=True)
class TrainingSet:
    """Labelled samples, resampled to slots and split into folds."""

    data: Dataset
    encoder: Pretrained | None
    task: TargetSpec
    adapter: Adapter
    slots: Slots
    folds: list[np.ndarray]

    def describe(self) -> str:
        labels, scores = (self.data.samples[name].count() for name in ("label", "score"))
        targets = {
            f"`label` ({len(self.task.classes):,} classes, {format_count(labels, 'sample')})": labels,
            f"`score` ({'{:g} to {:g}'.format(*self.task.score_range)}, {format_count(scores, 'sample')})": scores,
        }
        learned = " and ".join(target for target, count in targets.items() if count)
        return f"Learning {learned} from {', '.join(self.adapter.inputs)}."

    def fit(self, settings: FitSettings) -> FusionState:
        jobs = self._build_jobs(settings)
        with limit_blas_threads():
            members = fit_auto(jobs, settings.budget) if settings.model == "auto" else fit_named(settings.model, jobs)
            validation = validate(members, jobs)
        layouts = {
            name: self.data.layouts.get(name, Layout(spec.columns)) for name, spec in self.adapter.inputs.items()
        }
        return FusionState(
            settings,
            self.task,
            self.adapter,
            validation.ensemble,
            self.encoder,
            self.data.extractor,
            self.data.audit,
            layouts,
            self.data.targets,
            validation.intervals,
            validation.scores,
        )

    def _build_jobs(self, settings: FitSettings) -> list[Job]:
        """Return one job per replica. A named model never trains on the user's `valid` split; `auto` rotates folds."""
        shape = ModelShape.from_adapter(self.adapter, self.task)
        steps = choose_step_count(int((~self.folds[0]).sum()), shape, settings.epochs)
        if settings.model == "auto":
            is_small = "signal" not in shape.kinds and self.folds[0].sum() < MIN_SELECTION_SAMPLES
            folds = self.folds[: settings.replicas or (5 if is_small else 3)]
        else:
            uses_valid_split = np.array_equal(self.folds[0], self.data.samples["split"] == "valid")
            folds = list(islice(cycle(self.folds[:1] if uses_valid_split else self.folds), settings.replicas or 2))
        targets = self.task.encode_targets(self.data.samples)
        is_neural = (
            bool(list_neural_candidates(shape)) if settings.model == "auto" else MODELS[settings.model].is_neural
        )
        device = resolve_device(settings) if is_neural else "cpu"
        return [
            Job(
                shape,
                self.slots,
                targets,
                fold,
                steps,
                settings.seed + 1_000 * index,
                device,
            )
            for index, fold in enumerate(folds)
        ]


def prepare_training_set(data: Dataset, encoder: Pretrained | None, settings: FitSettings) -> TrainingSet:
    """Fit the task, the folds and the adapter on `data`, and resample it."""
    data = synchronize_clocks(data)
    task = fit_task(data)
    folds = build_validation_masks(data, settings.seed)
    adapter = fit_adapter(data, ~folds[0], settings.slots)
    return TrainingSet(data, encoder, task, adapter, adapter(adapter.encode(data)), folds)


def select_labelled(data: Dataset) -> Dataset:
    """Return the samples that have a label or a score. Raise InputError if there are none."""
    labelled = data.filter(HAS_TARGET)
    if not len(labelled):
        raise InputError(f"{data.origin}: no training sample has a `label` or a `score`. Add one of the two.")
    column = data.targets.get("label")
    remedy = f"state {format_options(score=column)}" if column else "rename the column `score`"
    check_classes(labelled.samples["label"], data.origin, f"To predict a number, {remedy}.")
    if unlabelled_count := data.samples.filter(~HAS_TARGET & (pl.col("split") != "test")).height:
        print_note(f"{data.origin}: ignored {format_count(unlabelled_count, 'sample')} with neither label nor score.")
    return labelled


def embed_text_column(data: Dataset, settings: FitSettings) -> tuple[Dataset, Pretrained | None]:
    """Return `data` with its raw text embedded, and the encoder; None if no text needs embedding."""
    if not data.samples["text"].str.contains(r"\S").any() or ("text" in data.modalities and not settings.embed_text):
        return data, None
    encoder = pin_revision(settings.text_encoder)
    return add_text_modality(data, encoder), encoder


def print_alignment(adapter: Adapter, audit: Mapping[str, Mapping[str, int]]) -> None:
    rules = {"time": "physical time", "progress": "relative progress (no timestamps)"}
    alignments = [
        f"{name} by {rules[rule]}" for name, rule in adapter.alignment.items() if adapter.get_slot_count(name) > 1
    ]
    if alignments:
        print_note(f"Resampled to {adapter.slots} slots: {', '.join(alignments)}.")
    for name, spec in adapter.inputs.items():
        if zeros := audit.get(name, {}).get("all-zero rows"):
            print_note(
                f"{name}: treating {format_count(zeros, 'row')} of zeros as "
                f"{'missing' if spec.zero_padding else 'real'}."
            )


def resolve_device(settings: FitSettings) -> str:
    """Return "cuda" or "cpu". Raise InputError if PyTorch is missing, or if CUDA is requested and unavailable."""
    require_extras("neural")
    import torch

    if settings.device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: no GPU is available to PyTorch. Use --device cpu or auto.")
    return "cuda" if settings.device != "cpu" and torch.cuda.is_available() else "cpu"
