"""Evaluates models under a fixed suite of missing-data scenarios, with paired intervals over groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from lacunary.console import format_count, print_note
from lacunary.errors import InputError
from lacunary.fusion.data.dataset import Dataset
from lacunary.fusion.data.options import DataOptions
from lacunary.fusion.data.read import DataSource, hash_dataset, print_audit, read_data
from lacunary.fusion.data.splits import FOLD_COUNT, describe_divided_groups
from lacunary.fusion.evaluation.bert_tokens import identify_encoder
from lacunary.fusion.evaluation.details import (
    build_calibration_table,
    build_confusion_table,
    build_cost_table,
    build_interval_table,
)
from lacunary.fusion.evaluation.folds import run_fold
from lacunary.fusion.evaluation.scenarios import build_scenarios
from lacunary.fusion.evaluation.scoring import EvaluationScores, build_true_outcomes, score_folds
from lacunary.fusion.metrics import Outcomes, select_primary_metric
from lacunary.fusion.models import MODELS
from lacunary.fusion.pretrained import PRETRAINED_KEYS, Pretrained
from lacunary.fusion.settings import FitSettings
from lacunary.fusion.training.fit import embed_text_column, resolve_device, select_labelled
from lacunary.splitting import assign_group_folds
from lacunary.storage.records import decode_record

DEFAULT_MODELS = ("auto", "linear", "concat-gru", "experts", "reliability", "anchored")


@dataclass(frozen=True)
class FusionEvaluation:
    """The tables that `evaluate` returns."""

    scores: EvaluationScores
    lead_metrics: list[str]
    """The primary metric of each target: chosen by class balance for the label, and "mae" for the score."""
    confusion: pl.DataFrame
    calibration: pl.DataFrame
    intervals: pl.DataFrame
    costs: pl.DataFrame
    protocol: str
    remarks: list[str]
    """Caveats about the figures."""
    audit: pl.DataFrame
    leaks: pl.DataFrame
    """For `anchored` models and `unanchored`, the mean magnitude of an absent modality's main effect."""
    provenance: dict[str, Any]


def evaluate_models(
    data: DataSource, models: str | Sequence[str], seeds: int, settings: FitSettings, reading: DataOptions
) -> FusionEvaluation:
    """Fit each of `models` with `seeds` seeds, and score it under every scenario."""
    if isinstance(models, str):
        models = [*MODELS, "auto"] if models == "all" else models.replace(",", " ").split()
    names = [FitSettings.parse({"model": name}, "--models").model for name in dict.fromkeys(models)]
    if not names or seeds < 1:
        raise InputError("Nothing to evaluate. `models` must name at least one model, and `seeds` must be at least 1.")
    if settings.device == "cuda" or any(name in MODELS and MODELS[name].is_neural for name in names):
        resolve_device(settings)
    dataset = read_data(data, options=reading)
    print_audit(dataset)
    remarks = [divided] if (divided := describe_divided_groups(dataset.samples)) else []
    dataset, encoder = embed_text_column(select_labelled(dataset), settings)
    encoder = encoder or _identify_text_encoder(dataset)
    if "text" in dataset.modalities and encoder is None:
        remarks.append(
            "The text was given as vectors, so it was masked after encoding. Contextual vectors leak the masked "
            "words, so the text curves are optimistic. With raw text, --embed-text removes words before encoding."
        )
    for remark in remarks:
        print_note(remark)
    protocol, tests = _build_test_masks(dataset, settings.seed)
    runs = [(name, settings.seed + offset) for name in names for offset in range(seeds)]
    scenarios = build_scenarios(sorted(dataset.modalities))
    classes = np.unique(dataset.samples["label"].drop_nulls().to_numpy()).tolist()
    parts = ((dataset.take(np.flatnonzero(~test)), dataset.take(np.flatnonzero(test))) for test in tests)
    results = [run_fold(train, test, runs, scenarios, classes, settings, encoder) for train, test in parts]
    tested = dataset.samples[np.concatenate([np.flatnonzero(test) for test in tests])]
    if (groups := tested["group"].n_unique()) < 10:
        remarks.append(
            f"The test samples come from only {format_count(groups, 'group')}, so the intervals are imprecise."
        )
    leaks = [(name, leak) for result in results for (name, _), leak in result.leaks.items()]
    provenance = {
        "data_sha256": hash_dataset(dataset),
        "settings": settings.model_dump(exclude={"model", "text_encoder"}),
        "seeds": seeds,
        "alignment": results[0].alignment,
        "text_encoder": encoder and str(encoder),
        "auto": {f"seed {seed}": description for (_, seed), description in results[0].auto_members.items()},
    }
    fractions = tested["label"].drop_nulls().unique_counts() / max(tested["label"].count(), 1)
    primary_metrics = [select_primary_metric(fractions.to_list())] * (len(fractions) > 0) + ["mae"] * (
        tested["score"].count() > 0
    )
    truth = build_true_outcomes(tested, classes)
    predictions = {
        run: Outcomes.concatenate([result.outcomes[run, scenarios[0]] for result in results]) for run in runs
    }
    return FusionEvaluation(
        score_folds(results, tested, runs, scenarios, classes, ranked_curves="auc" in primary_metrics),
        primary_metrics,
        build_confusion_table(truth, predictions, classes),
        build_calibration_table(truth, predictions),
        build_interval_table(results, scenarios[0]),
        build_cost_table(results),
        protocol,
        remarks,
        build_audit_table(dataset),
        pl.DataFrame(leaks, ["model", "leak"], orient="row").group_by("model", maintain_order=True).mean(),
        provenance,
    )


def build_audit_table(data: Dataset) -> pl.DataFrame:
    rows = [
        (name, description, number) for name, counts in data.audit.items() for description, number in counts.items()
    ]
    return pl.DataFrame(rows, ["modality", "what", "count"], orient="row")


def _build_test_masks(data: Dataset, seed: int) -> tuple[str, list[np.ndarray]]:
    """Return a description of the protocol, and a mask per test fold: the test split, or else group folds."""
    test = (data.samples["split"] == "test").to_numpy()
    if test.all():
        raise InputError(f"{data.origin}: only test samples have a label or score. Mark some as `train`.")
    if test.any():
        return f"the {test.sum():,} samples of the test split", [test]
    fold = assign_group_folds(data.samples["group"].to_numpy(), FOLD_COUNT, seed)
    if fold.max() < 2:
        raise InputError(
            f"{data.origin}: cross-validation requires at least three groups. Add groups, or a test split."
        )
    tests = [fold == index for index in np.unique(fold)]
    return f"{len(data):,} samples by {len(tests)}-fold cross-validation over groups", tests


def _identify_text_encoder(data: Dataset) -> Pretrained | None:
    text = data.modalities.get("text")
    if text is None:
        return None
    if data.extractor is not None and data.extractor["text_encoder"] and text.words is not None:
        return decode_record(Pretrained, PRETRAINED_KEYS, data.extractor["text_encoder"])
    return identify_encoder(text)
