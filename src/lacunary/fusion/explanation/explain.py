"""Computes predictions, their attributions, and checks of those."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from lacunary.errors import InputError
from lacunary.fusion.data.dataset import Dataset
from lacunary.fusion.data.options import DataOptions
from lacunary.fusion.data.read import DataSource, hash_dataset
from lacunary.fusion.explanation import checks
from lacunary.fusion.explanation.features import attribute_features
from lacunary.fusion.explanation.model_terms import compute_effects, compute_routing
from lacunary.fusion.explanation.shapley import compute_attribution
from lacunary.fusion.explanation.tables import (
    build_evidence_table,
    build_feature_table,
    build_modality_table,
    build_output_table,
    build_subset_table,
)
from lacunary.fusion.explanation.value_function import build_value_function
from lacunary.fusion.model import FusionState
from lacunary.fusion.models.base import ModelShape
from lacunary.fusion.prediction import iterate_blocks, preprocess, read_for_model
from lacunary.fusion.storage import serialize_weights
from lacunary.io.tables import TableSource, read_table

CHECKED_SAMPLES = 64
_BLOCK_SAMPLES = 48
_BLOCK_ROWS = 256


@dataclass(frozen=True)
class FusionExplanation:
    """The tables that `explain` returns. Values are parts of `output - baseline` in `predictions`."""

    predictions: pl.DataFrame
    """The output of `predict`, with `output`, `baseline`, and `true_label` and `true_score` where they are known."""
    modalities: pl.DataFrame
    """id, modality, value, coverage."""
    evidence: pl.DataFrame
    """id, modality, segment, value, and each segment's time span."""
    features: pl.DataFrame
    """id, modality, feature, value."""
    effects: pl.DataFrame
    """id, term, value: the main and pair effects of the anchored members, if there are any."""
    routing: pl.DataFrame
    """id, expert, weight: the router's weights in the `experts` members, if there are any."""
    faithfulness: pl.DataFrame
    """The mean decrease in the output when the top or random segments are deleted, or are the only ones retained."""
    stability: pl.DataFrame
    """change, of, rank_correlation, top_5_overlap, same_top."""
    provenance: dict[str, Any]


def explain_samples(
    model: FusionState, data: DataSource, reading: DataOptions, split: str | None, ids: TableSource | None, seed: int
) -> FusionExplanation:
    """Return the attributions and checks of the samples that `split` and `ids` select."""
    dataset = read_for_model(model, data, reading, with_targets=True)
    dataset = preprocess(model, _select_samples(dataset, split, ids))
    feature_indices = ModelShape.from_adapter(model.adapter, model.task).feature_indices
    size = _BLOCK_SAMPLES if _list_sequence_modalities(model) else _BLOCK_ROWS
    parts = []
    owen = []
    for block, slots in iterate_blocks(model, dataset, size, "Explaining"):
        value_function = build_value_function(model.ensemble, model.task, slots)
        attribution = compute_attribution(value_function, seed)
        parts.append(
            (
                build_output_table(model, block, slots, attribution, value_function.contrast),
                build_modality_table(model, block, slots, attribution),
                build_evidence_table(model, block, slots, attribution),
                build_feature_table(
                    model, block, attribute_features(value_function, feature_indices, attribution.shapley, seed)
                ),
                build_subset_table(model, block, compute_effects(value_function), "term", "value"),
                build_subset_table(model, block, compute_routing(value_function), "expert", "weight"),
            )
        )
        owen.append(attribution.owen)
    predictions, modalities, evidence, features, terms, weights = map(pl.concat, zip(*parts, strict=True))
    usable = np.flatnonzero(~predictions["prior_only"].to_numpy())
    checked = np.sort(np.random.default_rng(seed).permutation(usable)[:CHECKED_SAMPLES])
    provenance = {
        "explained": "the predicted class's logit minus the runner-up's" if model.task.classes else "the score",
        "rarer_class": model.task.classes[np.argmin(model.task.prior)] if len(model.task.classes) == 2 else None,
        "seed": seed,
        "checked_samples": len(checked),
        "model": model.describe(),
        "replicas": len({member.replica for member in model.ensemble.members}),
        "alignment": model.adapter.alignment,
        "sequences": _list_sequence_modalities(model),
        "weights_sha256": hashlib.sha256(serialize_weights(model)).hexdigest(),
        "data_sha256": hash_dataset(dataset),
    }
    faithfulness, stability = _run_checks(model, dataset.take(checked), np.concatenate(owen)[checked], seed)
    predictions = _add_true_targets(predictions, dataset)
    return FusionExplanation(
        predictions, modalities, evidence, features, terms, weights, faithfulness, stability, provenance
    )


def _list_sequence_modalities(model: FusionState) -> list[str]:
    return [name for name in model.adapter.inputs if model.adapter.get_slot_count(name) > 1]


def _add_true_targets(predictions: pl.DataFrame, data: Dataset) -> pl.DataFrame:
    targets = [data.samples[name] for name in ("label", "score") if name in predictions.columns]
    return predictions.with_columns(column.alias(f"true_{column.name}") for column in targets if column.count())


def _select_samples(data: Dataset, split: str | None, ids: TableSource | None) -> Dataset:
    if isinstance(ids, list | tuple) and not any(isinstance(name, list | tuple) for name in ids):
        ids = pl.DataFrame({"id": ids})
    if ids is not None:
        table = read_table(ids, min_column_count=1, known=[data.samples["id"]]).move_ids_first(data.samples["id"])
        requested_ids = table.parse_ids(table.find_column("id") or table.frame.columns[0])
        if unknown := set(requested_ids) - set(data.samples["id"]):
            raise InputError(f"{table.origin}: {min(unknown)!r} is not a sample of {data.origin}. Remove it.")
        data = data.filter(pl.col("id").is_in(requested_ids.implode()))
    if split is not None:
        data = data.filter(pl.col("split") == split)
    if not len(data):
        raise InputError(f"{data.origin}: no sample is selected. Check the split and the ids.")
    return data


def _run_checks(model: FusionState, data: Dataset, owen: np.ndarray, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    if not len(data):
        return pl.DataFrame(), pl.DataFrame()
    value_function = build_value_function(model.ensemble, model.task, model.adapter(data))
    agreement = checks.measure_stability(
        value_function, ModelShape.from_adapter(model.adapter, model.task).feature_indices, owen, seed
    )
    if not agreement.is_empty():
        agreement = agreement.fill_nan(None).group_by("change", "of", maintain_order=True).mean()
    if not _list_sequence_modalities(model):
        return pl.DataFrame(), agreement
    drops = checks.measure_faithfulness(value_function, owen, seed).group_by("test", "share", maintain_order=True)
    return drops.agg(pl.mean("top", "random")).sort("test", "share"), agreement
