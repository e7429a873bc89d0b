"""Builds an explanation's tables for one block of samples."""

import numpy as np
import polars as pl

from lacunary.fusion.alignment.adapter import Slots, compute_overlaps
from lacunary.fusion.alignment.masks import SEGMENT_COUNT, find_observed_segments, map_slots_to_segments
from lacunary.fusion.data.dataset import Dataset, Modality
from lacunary.fusion.explanation.shapley import Attribution
from lacunary.fusion.model import FusionState
from lacunary.fusion.models.base import Modalities
from lacunary.fusion.prediction import build_prediction_table


def build_output_table(
    model: FusionState, data: Dataset, slots: Slots, attribution: Attribution, contrast: np.ndarray
) -> pl.DataFrame:
    table = build_prediction_table(model, data.samples["id"], slots, attribution.outputs)
    table = table.with_columns(output=attribution.output, baseline=attribution.baseline)
    if model.task.classes:
        table = table.with_columns(runner_up=pl.Series(model.task.classes).gather(contrast.argmin(axis=1)))
    return table.with_columns(permutations=attribution.permutations, settled=attribution.converged)


def build_modality_table(model: FusionState, data: Dataset, slots: Slots, attribution: Attribution) -> pl.DataFrame:
    table = _cross_join_ids(data, pl.DataFrame({"modality": list(model.adapter.inputs)}))
    coverage = slots.masks.astype(np.float64).mean(axis=2).ravel()
    table = table.with_columns(value=(attribution.shapley.ravel() * (coverage > 0)) + 0.0)
    if attribution.score_shapley is not None:
        table = table.with_columns(score_value=(attribution.score_shapley.ravel() * (coverage > 0)) + 0.0)
    return table.with_columns(coverage=coverage)


def build_evidence_table(model: FusionState, data: Dataset, slots: Slots, attribution: Attribution) -> pl.DataFrame:
    adapter = model.adapter
    placement = model.adapter.clock.normalize_spans(data)
    segment = map_slots_to_segments(adapter.slots)
    edges = np.searchsorted(segment, np.arange(SEGMENT_COUNT + 1)) / adapter.slots
    seconds = (placement.origin[:, None] + placement.duration[:, None] * edges).round(3)
    frames = []
    for index, name in enumerate(adapter.inputs):
        edge_seconds = seconds if name in adapter.clock.steps else np.full_like(seconds, np.nan)
        columns = {
            "sample": np.repeat(np.arange(len(data)), SEGMENT_COUNT),
            "id": data.samples["id"].gather(np.repeat(np.arange(len(data)), SEGMENT_COUNT)),
            "modality": name,
            "segment": np.tile(np.arange(SEGMENT_COUNT), len(data)),
            "value": attribution.owen[:, index].ravel() + 0.0,
            "standard_error": attribution.error[:, index].ravel(),
            "settled": attribution.converged.repeat(SEGMENT_COUNT),
            "observed": find_observed_segments(slots.masks)[:, index].ravel(),
            "start": pl.Series(edge_seconds[:, :-1].ravel()).fill_nan(None),
            "end": pl.Series(edge_seconds[:, 1:].ravel()).fill_nan(None),
            "words": _collect_segment_words(data.modalities.get(name), placement.spans.get(name), len(data), segment),
        }
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames).sort("sample", maintain_order=True).drop("sample")


def build_feature_table(model: FusionState, data: Dataset, values: list[np.ndarray]) -> pl.DataFrame:
    names = [(modality, column) for modality, spec in model.adapter.inputs.items() for column in spec.columns]
    table = _cross_join_ids(data, pl.DataFrame(names, ["modality", "feature"], orient="row"))
    return table.with_columns(value=np.concatenate(values, axis=1).ravel() + 0.0)


def build_subset_table(
    model: FusionState, data: Dataset, values: dict[Modalities, np.ndarray], key: str, name: str
) -> pl.DataFrame:
    """Return id, `key`, `name`: a row per sample and subset of modalities."""
    modalities = list(model.adapter.inputs)
    subsets = pl.Series(key, ["+".join(modalities[index] for index in subset) for subset in values], pl.String)
    cells = np.stack(list(values.values()), axis=1).ravel() if values else np.zeros(0)
    return _cross_join_ids(data, subsets.to_frame()).with_columns(pl.Series(name, cells + 0.0))


def _cross_join_ids(data: Dataset, names: pl.DataFrame) -> pl.DataFrame:
    return data.samples.select("id").join(names, how="cross", maintain_order="left_right")


def _collect_segment_words(
    rows: Modality | None, span: tuple[np.ndarray, np.ndarray] | None, sample_count: int, segment: np.ndarray
) -> pl.Series:
    """Return the words that overlap each sample's segments."""
    segment_words: list[dict[int, str]] = [{} for _ in range(sample_count * SEGMENT_COUNT)]
    if rows is not None and span is not None and rows.words is not None:
        for cell, row in zip(*compute_overlaps(rows.sample, *span, sample_count, len(segment)).nonzero(), strict=True):
            sample, slot = divmod(cell, len(segment))
            segment_words[sample * SEGMENT_COUNT + segment[slot]][row] = rows.words[row]
    return pl.Series(
        [" ".join(words[row] for row in sorted(words)) or None for words in segment_words], dtype=pl.String
    )
