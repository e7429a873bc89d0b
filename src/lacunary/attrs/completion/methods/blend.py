"""The default method on a matrix: a blend of estimators, with weights fitted on held-out values.

1. Smoothers (a mean along each short meta-path, propagation, kriging) are blended per column.
2. The blend is refined by a kernel regression on itself, and a regression on degrees and other types' features.
3. The known cells of a partly observed row correct the result.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from lacunary.attrs.completion.methods.factors import FactorModel
from lacunary.attrs.completion.methods.kriging import estimate_by_kriging, propagate
from lacunary.attrs.completion.methods.neighbours import compute_shrunk_path_mean
from lacunary.attrs.completion.methods.regression import Nystrom, RidgeSolver, fit_blend_weights
from lacunary.attrs.completion.task import BlockHoldout, CompletionTask
from lacunary.attrs.data.codec import EncodedBlock, get_known_mask
from lacunary.attrs.data.context import ContextEncoder
from lacunary.attrs.data.paths import list_closed_paths, list_directed_paths
from lacunary.attrs.storage import stored
from lacunary.console import track
from lacunary.graph.metapaths import MetaPath, format_path
from lacunary.splitting import sample_holdout

_FOLD_COUNT, _TARGET_HOLDOUT_ROWS, _MAX_ROWS = 10, 1_500, 8_000
_HIDDEN_CELL_FRACTION, _TARGET_HOLDOUT_CELLS = 0.15, 1_000
_BATCH_ROWS, _CONTEXT_WIDTH = 20_000, 48


@stored("RowCorrection", "of_errors", "of_values", "weights")
@dataclass(frozen=True)
class RowCorrection:
    """Corrects the graph estimate of a row from the row's known cells."""

    residual_model: FactorModel
    value_model: FactorModel
    weights: np.ndarray

    @staticmethod
    def fit(block: EncodedBlock, estimate: np.ndarray) -> RowCorrection:
        """Fit both factor models. `weights` is left empty for the caller to set."""
        residual_model = FactorModel.fit((block.values - estimate) * block.known, block.known)
        return RowCorrection(residual_model, FactorModel.fit(block.values, block.known), np.zeros(0))

    def compute_components(self, block: EncodedBlock, estimate: np.ndarray) -> list[np.ndarray]:
        """Return the graph estimate, its predicted residual, and the estimate from the row alone."""
        errors = self.residual_model((block.values - estimate) * block.known, block.known)
        return [estimate, errors, self.value_model(block.values, block.known)]


@stored("Blend", "paths", "smoother_weights", "kernel", "context", "coefficients", "final_weights", "correction")
@dataclass(frozen=True)
class BlendEstimator:
    """The fitted weights and regressions of the blend."""

    paths: list[MetaPath]
    smoother_weights: np.ndarray
    kernel: Nystrom
    context: ContextEncoder
    coefficients: list[tuple[np.ndarray, np.ndarray]]
    """For each block, those of the regressions on the kernel and on the context."""
    final_weights: np.ndarray
    """For the blend and the two regressions."""
    correction: RowCorrection | None = None

    def estimate_blocks(self, task: CompletionTask) -> Iterator[np.ndarray]:
        """Yield an estimate for each of the task's blocks. Only its unknown cells are meaningful."""
        is_incomplete = _find_incomplete_rows(task)
        partial_rows = np.flatnonzero(task.present & is_incomplete)
        has_no_support = (task.compute_support() == 0)[:, None]
        blocks = task.iter_blocks()
        first = next(blocks)
        for index, estimate in enumerate(
            self.iter_refined_estimates(task, chain([first], blocks), np.flatnonzero(is_incomplete))
        ):
            estimate *= ~has_no_support
            if index == 0 and self.correction and len(partial_rows):
                parts = self.correction.compute_components(first.take(partial_rows), estimate[partial_rows])
                mixed = _combine_estimates(parts, self.correction.weights, first)
                estimate[partial_rows] = np.where(task.is_isolated[partial_rows, None], parts[-1], mixed)
            yield estimate

    def iter_refined_estimates(
        self, task: CompletionTask, blocks: Iterable[EncodedBlock], rows: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield each block's blend, refined in `rows`. The kernel's inputs come from the first block."""
        smoothers = _build_smoothers(task, self.paths).values()
        context = self.context(task.operators, task.features)[rows]
        profiles = None
        for block, (kernel_fit, context_fit) in zip(blocks, self.coefficients, strict=False):
            estimate = np.zeros_like(block.values)
            for smoother, group_weights in zip(smoothers, self.smoother_weights, strict=True):
                if group_weights.any():
                    estimate += smoother(block) * group_weights[block.groups]
            profiles = estimate[rows] if profiles is None else profiles
            weights = self.final_weights[:, block.groups]
            estimate *= weights[0]
            for start in range(0, len(rows), _BATCH_ROWS):
                batch = slice(start, start + _BATCH_ROWS)
                if weights[1].any():
                    estimate[rows[batch]] += self.kernel(profiles[batch]) @ (kernel_fit * weights[1])
                estimate[rows[batch]] += context[batch] @ (context_fit * weights[2])
            yield estimate


def fit_blend(task: CompletionTask, model_all_columns: bool) -> tuple[BlendEstimator, dict[str, BlockHoldout]]:
    """Return the blend and its holdouts: for `rows` and, if needed, for `cells` and `lone` (isolated) nodes."""
    rng = np.random.default_rng(task.seed)
    blocks = task.iter_blocks()
    block = next(blocks)
    blend, row_holdout = _fit_rows(task, block, blocks, rng)
    if not (task.present & _find_incomplete_rows(task)).any() and (not model_all_columns or task.codec.is_counts):
        return blend, {"rows": row_holdout}
    examples = np.sort(sample_holdout(np.flatnonzero(task.present), _MAX_ROWS, rng)[0])
    correction, cell_holdout, lone_holdout = _fit_cells(task, block, blend, examples)
    return replace(blend, correction=correction), {"rows": row_holdout, "cells": cell_holdout, "lone": lone_holdout}


def _find_incomplete_rows(task: CompletionTask) -> np.ndarray:
    """Return a mask of the rows with a missing value that can be imputed."""
    return (~get_known_mask(task.features[task.node_type]) & task.codec.fillable).any(axis=1)


def _build_smoothers(task: CompletionTask, paths: list[MetaPath]) -> dict[str, Callable[[EncodedBlock], np.ndarray]]:
    means = {
        f"neighbours ({format_path(path)})": partial(compute_shrunk_path_mean, task.operators, path) for path in paths
    }
    solvers = {"propagate": propagate, "kriging": estimate_by_kriging}
    return means | {name: partial(solver, task.operators, task.node_type) for name, solver in solvers.items()}


def _fit_rows(
    task: CompletionTask, block: EncodedBlock, other_blocks: Iterator[EncodedBlock], rng: np.random.Generator
) -> tuple[BlendEstimator, BlockHoldout]:
    """Fit the blend on out-of-fold estimates, masking 10% of the known rows per fold."""
    paths = [*list_closed_paths(task.operators, task.node_type), *list_directed_paths(task.operators, task.node_type)]
    smoothers = _build_smoothers(task, paths)
    known = rng.permutation(np.flatnonzero(task.present))
    fold_size = min(-(-len(known) // _FOLD_COUNT), _MAX_ROWS)
    folds = [known[start : start + fold_size] for start in range(0, min(len(known), _TARGET_HOLDOUT_ROWS), fold_size)]
    fold_estimates, supports = [], []
    for fold in track(folds, f"Evaluating methods on {task.node_type}"):
        visible = block.mask(np.isin(np.arange(len(block.values)), fold)[:, None])
        fold_estimates.append([smoother(visible)[fold] for smoother in smoothers.values()])
        supports.append(task.compute_support(fold)[fold])
    rows = np.concatenate(folds)
    smoothed = [np.concatenate(parts) for parts in zip(*fold_estimates, strict=True)]
    truth = block.take(rows)
    smoother_weights = fit_blend_weights(smoothed, truth)
    blended = _combine_estimates(smoothed, smoother_weights, block)
    kernel = Nystrom.fit(blended, task.seed)
    context = ContextEncoder.fit(task.operators, task.features, task.node_type, _CONTEXT_WIDTH, task.seed)
    targets = np.where(truth.known, truth.values, blended)
    kernel_fit = RidgeSolver.fit(kernel(blended), targets)
    context_fit = RidgeSolver.fit(context(task.operators, task.features)[rows], targets)
    block_targets = chain([targets], (each.values[rows] for each in other_blocks))
    coefficients = [(kernel_fit.solver @ each, context_fit.solver @ each) for each in block_targets]
    parts = [blended, kernel_fit.leave_one_out, context_fit.leave_one_out]
    weights = fit_blend_weights(parts, truth)
    alternatives = dict(zip(smoothers, smoothed, strict=True))
    holdout = BlockHoldout(
        rows, truth, _combine_estimates(parts, weights, block), np.concatenate(supports), alternatives
    )
    return BlendEstimator(paths, smoother_weights, kernel, context, coefficients, weights), holdout


def _fit_cells(
    task: CompletionTask, block: EncodedBlock, blend: BlendEstimator, rows: np.ndarray
) -> tuple[RowCorrection, BlockHoldout, BlockHoldout]:
    """Fit the row correction on hidden cells of `rows`. Return it with the cell and isolated-node holdouts."""
    rng = np.random.default_rng([task.seed, 1])
    round_count = min(
        int(1 / _HIDDEN_CELL_FRACTION), int(np.ceil(_TARGET_HOLDOUT_CELLS / (_HIDDEN_CELL_FRACTION * len(rows))))
    )
    _, fields = np.unique(block.fields, return_inverse=True)
    cell_rounds = (rng.random((len(rows), fields.max() + 1)) / _HIDDEN_CELL_FRACTION).astype(np.int8)[:, fields]
    parts = np.zeros((3, len(rows), len(fields)), np.float32)
    for round_index in range(round_count):
        hidden = np.zeros_like(block.known)
        hidden[rows] = cell_rounds == round_index
        visible = block.mask(hidden)
        estimate = next(blend.iter_refined_estimates(task, [visible], rows))[rows]
        visible_rows = visible.take(rows)
        parts += (
            np.stack(RowCorrection.fit(visible_rows, estimate).compute_components(visible_rows, estimate))
            * hidden[rows]
        )
    truth = block.take(rows).mask(cell_rounds >= round_count)
    weights = fit_blend_weights(list(parts), truth)
    correction = RowCorrection.fit(block.take(rows), next(blend.iter_refined_estimates(task, [block], rows))[rows])
    cell_holdout = BlockHoldout(
        rows, truth, _combine_estimates(list(parts), weights, block), task.compute_support()[rows]
    )
    return replace(correction, weights=weights), cell_holdout, BlockHoldout(rows, truth, parts[-1], np.zeros(len(rows)))


def _combine_estimates(estimates: list[np.ndarray], weights: np.ndarray, block: EncodedBlock) -> np.ndarray:
    """Return the sum of `estimates`, with `weights` of shape (estimates, groups)."""
    return np.einsum("erc,ec->rc", np.stack(estimates), weights[:, block.groups])
