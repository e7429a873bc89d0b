"""Imputation by methods that estimate whole blocks of encoded columns: all except `auto` on a table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from lacunary.attrs.completion.confidence import ConfidenceCalibrator, ErrorProfile
from lacunary.attrs.completion.imputed import BoundsFunction, ImputedFeatures, build_table_bounds
from lacunary.attrs.completion.methods.blend import BlendEstimator
from lacunary.attrs.completion.methods.kriging import estimate_by_kriging, propagate
from lacunary.attrs.completion.methods.neighbours import estimate_column_mean, estimate_neighbour_mean
from lacunary.attrs.completion.task import BlockHoldout, CompletionTask, Smoother
from lacunary.attrs.data.codec import Codec, MatrixCodec, TableCodec, get_known_mask
from lacunary.attrs.data.columns import CategoryCodec, NumberCodec, find_quantile_level
from lacunary.attrs.storage import stored
from lacunary.graph import Features, MatrixFeatures, TableFeatures

SMOOTHERS: dict[str, Smoother] = {
    "mean": estimate_column_mean,
    "neighbours": estimate_neighbour_mean,
    "propagate": propagate,
    "kriging": estimate_by_kriging,
}


@stored("Smoothing", "name")
@dataclass(frozen=True)
class SmoothingEstimator:
    """One of `SMOOTHERS`, which have no fitted state."""

    name: str

    def estimate_blocks(self, task: CompletionTask) -> Iterator[np.ndarray]:
        """Yield an estimate for each of the task's blocks."""
        return (SMOOTHERS[self.name](task.operators, task.node_type, block) for block in task.iter_blocks())


@stored("BlockModel", "codec", "estimator", "profiles", "reliabilities")
@dataclass(frozen=True)
class BlockModel:
    """A block estimator for one node type, with its held-out error statistics."""

    codec: Codec
    estimator: BlendEstimator | SmoothingEstimator | None
    """None where a neural model estimates all types at once."""
    profiles: dict[str, ErrorProfile]
    """By missingness pattern: whole `rows`, single `cells`, and cells of a `lone` (isolated) node."""
    calibrators: dict[int, ConfidenceCalibrator]
    """By index of a table's categorical column."""

    @staticmethod
    def from_holdouts(
        codec: Codec, estimator: BlendEstimator | SmoothingEstimator | None, holdouts: dict[str, BlockHoldout]
    ) -> BlockModel:
        """Return the model, with error profiles and calibrators fitted on `holdouts`."""
        profiles = {
            name: ErrorProfile.from_holdout(holdout, codec.groups.max() + 1) for name, holdout in holdouts.items()
        }
        calibrators = {}
        if isinstance(codec, TableCodec) and (holdout := holdouts.get("cells") or holdouts.get("rows")):
            for column_index, column_codec in enumerate(codec.column_codecs):
                column_slice = codec.get_slice(column_index)
                if (
                    isinstance(column_codec, CategoryCodec)
                    and (known := holdout.truth.known[:, column_slice.start]).any()
                ):
                    selected, probability = _decode_choices(codec, holdout.estimate[known, column_slice], column_index)
                    is_correct = (
                        selected * codec.invert_scaling(holdout.truth.values[known, column_slice], column_index)
                    ).sum(axis=1) > 0.5
                    calibrators[column_index] = ConfidenceCalibrator.fit(probability, is_correct)
        return BlockModel(codec, estimator, profiles, calibrators)

    def impute(self, task: CompletionTask, estimates: Iterable[np.ndarray] | None = None) -> ImputedFeatures:
        """Return the imputed features, confidences and bounds. `estimates` is used if there is no `estimator`."""
        codec = self.codec
        observed = task.features[task.node_type]
        known = get_known_mask(observed)
        if known.all():
            return ImputedFeatures(observed, known, np.zeros((len(known), 1)), codec)
        blocks = iter(self.estimator.estimate_blocks(task) if self.estimator else estimates or ())
        first_estimate = next(blocks)
        filled = codec.fill_missing(observed, chain([first_estimate], blocks))
        support = task.compute_support()
        is_lone = task.present & task.is_isolated
        pattern_masks = {"rows": (support > 0) & ~task.is_isolated, "cells": task.present & ~is_lone, "lone": is_lone}
        confidence = np.zeros((len(known), codec.groups.max() + 1), np.float32)
        profile_indices = np.zeros(len(known), np.int8)
        for profile_index, (name, profile) in enumerate(self.profiles.items()):
            confidence[pattern_masks[name]] = profile.predict_confidence(support[pattern_masks[name]])
            profile_indices[pattern_masks[name]] = profile_index
        for profile_index, calibrator in self.calibrators.items():
            assert isinstance(codec, TableCodec)
            confidence[:, profile_index] = calibrator(
                _decode_choices(codec, first_estimate[:, codec.get_slice(profile_index)], profile_index)[1]
            ).clip(max=0.99)
        confidence *= first_estimate.any(axis=1, keepdims=True)
        if not self.profiles or codec.is_counts:
            return ImputedFeatures(filled, known, confidence, codec)
        margins = np.stack([profile.margins for profile in self.profiles.values()], axis=1)
        if isinstance(codec, MatrixCodec):
            return ImputedFeatures(
                filled, known, confidence, codec, _build_matrix_bounds(codec, filled, known, margins, profile_indices)
            )
        assert isinstance(observed, TableFeatures) and isinstance(filled, TableFeatures)
        bounds = _compute_column_bounds(codec, observed, first_estimate, margins, profile_indices)
        return ImputedFeatures(filled, known, confidence, codec, build_table_bounds(observed, filled, bounds))


def _decode_choices(codec: TableCodec, estimate: np.ndarray, column_index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one-hot indicators of the decoded levels, and the probability of each under `estimate`."""
    selected = codec.column_codecs[column_index].encode(codec.decode(estimate, column_index))
    return selected, (selected * codec.invert_scaling(estimate, column_index)).sum(axis=1)


def _compute_column_bounds(
    codec: TableCodec, observed: TableFeatures, estimate: np.ndarray, margins: np.ndarray, profile_indices: np.ndarray
) -> dict[str, list[pl.Series]]:
    """Return the lower and upper 90% bounds of each numeric or ordinal column, by name."""
    bounds = {}
    for column_index, (column_codec, cells) in enumerate(zip(codec.column_codecs, observed.frame, strict=True)):
        column_estimate = estimate[:, codec.get_slice(column_index)]
        if isinstance(column_codec, NumberCodec):
            sides = codec.decode_bounds(column_estimate + margins[:, profile_indices, column_index].T, column_index)
        elif isinstance(column_codec, CategoryCodec) and column_codec.is_ordinal:
            sides = [
                column_codec.levels.gather(
                    find_quantile_level(codec.invert_scaling(column_estimate, column_index), quantile)
                )
                for quantile in (0.05, 0.95)
            ]
        else:
            continue
        bounds[cells.name] = [cells.fill_null(side) for side in sides]
    return bounds


def _build_matrix_bounds(
    codec: MatrixCodec, filled: Features, known: np.ndarray, margins: np.ndarray, profile_indices: np.ndarray
) -> BoundsFunction:
    """Return a function that computes the lower or upper bounds of a matrix on demand."""
    assert isinstance(filled, MatrixFeatures)

    def compute_bound(is_upper: int) -> Features:
        offsets = margins[is_upper][:, codec.groups] * codec.scale
        bounds = (offsets.clip(min=0) if is_upper else offsets.clip(max=0)).astype(filled.values.dtype)[profile_indices]
        bounds *= ~known
        bounds += filled.values
        np.clip(bounds, codec.low, codec.high, out=bounds, where=~known)
        return MatrixFeatures(bounds, filled.present)

    return compute_bound
