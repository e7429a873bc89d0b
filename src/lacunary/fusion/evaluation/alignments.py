"""Compares ways to align the modalities in time, by the cross-validated score of a ridge model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.linear_model import RidgeClassifierCV, RidgeCV

from lacunary.console import track
from lacunary.errors import InputError
from lacunary.fusion.alignment.adapter import compute_overlaps, fit_adapter, pool_rows
from lacunary.fusion.alignment.clock import Span, compute_progress_spans, compute_second_spans, fit_clock
from lacunary.fusion.alignment.offsets import synchronize_clocks
from lacunary.fusion.alignment.scaler import fit_scaler
from lacunary.fusion.data.dataset import Dataset
from lacunary.fusion.data.options import DataOptions
from lacunary.fusion.data.read import DataSource, hash_dataset, read_data
from lacunary.fusion.data.splits import FOLD_COUNT
from lacunary.fusion.evaluation.scoring import Bootstrap, summarize_difference, summarize_draws
from lacunary.fusion.metrics import Outcomes, convert_to_error
from lacunary.fusion.settings import FitSettings
from lacunary.fusion.training.fit import embed_text_column, select_labelled
from lacunary.splitting import assign_group_folds

BIN_COUNT = 10
CONTEXT_SECONDS = 0.1
POOLING = "whole-clip pooling"
_COMPONENTS = 32
_PENALTIES = np.logspace(-1, 5, 13)

Weights = dict[str, sparse.csr_array]
"""For each modality, (samples x bins) x rows."""


@dataclass(frozen=True)
class AlignmentComparison:
    ranking: pl.DataFrame
    """Sorted best first. Columns: alignment, metric, value, low, high, and the paired `gain` over whole-clip
    pooling.
    """
    omitted: dict[str, str]
    """The alignments that this data cannot support, and why."""
    protocol: str
    provenance: dict[str, Any]


class _UnsupportedAlignmentError(Exception):
    pass


def rank_alignments(data: DataSource, settings: FitSettings, reading: DataOptions) -> AlignmentComparison:
    """Cross-validate a ridge model on each alignment of the samples outside the test split."""
    dataset, _ = embed_text_column(
        synchronize_clocks(select_labelled(read_data(data, ("train", "valid"), options=reading))), settings
    )
    if dataset.modalities:
        dataset = fit_adapter(dataset, np.ones(len(dataset), bool), settings.slots).encode(dataset)
    fold = assign_group_folds(dataset.samples["group"].to_numpy(), FOLD_COUNT, settings.seed)
    if fold.max() < 2 or not dataset.modalities:
        raise InputError(f"{dataset.origin}: comparing alignments requires at least one modality and three groups.")
    weights = {}
    omitted = {}
    for name, method in METHODS.items():
        try:
            weights[name] = method(dataset)
        except _UnsupportedAlignmentError as reason:
            omitted[name] = str(reason)
    classes = np.unique(dataset.samples["label"].drop_nulls().to_numpy()).tolist()
    bootstrap = Bootstrap(dataset.samples, classes)
    metric = "accuracy" if classes else "mae"
    outcomes = {name: Outcomes(np.full(len(dataset), -1), np.zeros(len(dataset))) for name in weights}
    for is_held_out in track([fold == index for index in np.unique(fold)], "Probing"):
        reduced = _reduce_dimensions(dataset, ~is_held_out)
        for name, matrices in weights.items():
            parts = [pool_rows(matrices[modality], values)[0] for modality, values in reduced.items()]
            features = np.hstack([part.reshape(len(dataset), -1) for part in parts])
            _predict_with_ridge(features, bootstrap.truth, is_held_out, outcomes[name])
    values = {name: bootstrap([outcome])[metric] for name, outcome in outcomes.items()}
    rows = [
        {"alignment": name, "metric": metric}
        | summarize_draws(values[name])
        | {
            f"gain_{k}": v
            for k, v in summarize_difference(*(convert_to_error(metric, values[n]) for n in (POOLING, name))).items()
        }
        for name in sorted(values, key=lambda name: convert_to_error(metric, values[name])[0])
    ]
    protocol = f"{len(dataset):,} samples by {fold.max() + 1}-fold cross-validation over groups"
    provenance = {"data_sha256": hash_dataset(dataset), "seed": settings.seed}
    return AlignmentComparison(pl.DataFrame(rows).rename({"gain_value": "gain"}), omitted, protocol, provenance)


def _bin_by_progress(data: Dataset, bins: int) -> Weights:
    return {
        name: compute_overlaps(rows.sample, *compute_progress_spans(rows, len(data)), len(data), bins)
        for name, rows in data.modalities.items()
    }


def _bin_by_time(data: Dataset) -> Weights:
    """Return weights for bins of equal duration in all samples. The last bin includes any excess."""
    _require_second_spans(data)
    normalized = fit_clock(data).normalize_spans(data)
    stretch = normalized.duration / np.nanquantile(normalized.duration, 0.95)
    weights = {}
    for name, rows in data.modalities.items():
        start, end = (edge * stretch[rows.sample] for edge in normalized.spans[name])
        weights[name] = compute_overlaps(rows.sample, start, end, len(data), BIN_COUNT)
    return weights


def _bin_by_words(data: Dataset, context: float | None) -> Weights:
    """Frames are averaged per word, and words are binned by their order.

    With no `context` a word takes the frames whose middle it covers. With one, it takes each frame by its
    overlap with the word's interval, widened by that many seconds on each side.
    """
    seconds = _require_second_spans(data)
    word_modalities = [name for name, rows in data.modalities.items() if rows.words is not None or name == "text"]
    if not word_modalities:
        raise _UnsupportedAlignmentError("no modality has timed words")
    words = data.modalities[word_modalities[0]]
    binned = _bin_by_progress(data, BIN_COUNT)[word_modalities[0]]
    weights = {}
    for name, rows in data.modalities.items():
        if name == word_modalities[0]:
            weights[name] = binned
            continue
        blocks = []
        word_offsets = words.compute_offsets(len(data))
        row_offsets = rows.compute_offsets(len(data))
        for index in range(len(data)):
            first, last = (
                edge[word_offsets[index] : word_offsets[index + 1], None] for edge in seconds[word_modalities[0]]
            )
            start, end = (edge[row_offsets[index] : row_offsets[index + 1]] for edge in seconds[name])
            if context is None:
                fraction = (first <= (start + end) / 2) & ((start + end) / 2 < last)
            else:
                fraction = np.maximum(np.minimum(end, last + context) - np.maximum(start, first - context), 0)
            blocks.append(sparse.csr_array(fraction / np.maximum(fraction.sum(axis=1, keepdims=True), 1e-9)))
        weights[name] = binned @ sparse.block_diag(blocks, format="csr")
    return weights


def _require_second_spans(data: Dataset) -> dict[str, Span]:
    steps = fit_clock(data).steps
    if untimed := [name for name in data.modalities if name not in steps]:
        raise _UnsupportedAlignmentError(f"{untimed[0]} has no timestamps")
    return {name: compute_second_spans(rows, steps[name]) for name, rows in data.modalities.items()}


METHODS: dict[str, Callable[[Dataset], Weights]] = {
    POOLING: lambda data: _bin_by_progress(data, 1),
    "relative progress": lambda data: _bin_by_progress(data, BIN_COUNT),
    "fixed time bins": _bin_by_time,
    "word intervals": lambda data: _bin_by_words(data, None),
    "overlap-weighted words with context": lambda data: _bin_by_words(data, CONTEXT_SECONDS),
}


def _reduce_dimensions(data: Dataset, train: np.ndarray) -> dict[str, np.ndarray]:
    """Return each modality scaled and projected to its leading components, both fitted on the training rows."""
    reduced = {}
    for name, rows in data.modalities.items():
        observed = rows.observed
        row_indices = np.flatnonzero(train[rows.sample] & observed)
        if not len(row_indices):
            continue
        values = fit_scaler(rows.values, row_indices)(rows.values)
        if values.shape[1] > _COMPONENTS:
            values = np.nan_to_num(values)
            variances, axes = np.linalg.eigh(values[row_indices].T @ values[row_indices] / len(row_indices))
            values = values @ axes[:, -_COMPONENTS:] / np.sqrt(variances[-_COMPONENTS:].mean() + 1e-9)
            values[~observed] = np.nan
        reduced[name] = values
    return reduced


def _predict_with_ridge(features: np.ndarray, truth: Outcomes, is_held_out: np.ndarray, outcomes: Outcomes) -> None:
    """Write predictions for the held-out rows into `outcomes`.

    The penalty is chosen by leave-one-out on the other rows.
    """
    features = features.astype(np.float64)
    if (truth.label >= 0).any():
        train = ~is_held_out & (truth.label >= 0)
        probe = RidgeClassifierCV(_PENALTIES).fit(features[train], truth.label[train])
        outcomes.label[is_held_out] = probe.predict(features[is_held_out])
    else:
        outcomes.score[is_held_out] = (
            RidgeCV(_PENALTIES).fit(features[~is_held_out], truth.score[~is_held_out]).predict(features[is_held_out])
        )
