"""Fits the models that are linear in fixed features, along a regularization path."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from lacunary.fusion.alignment.adapter import Slots
from lacunary.fusion.alignment.masks import build_fixed_views
from lacunary.fusion.arrays import merge_leading_axes
from lacunary.fusion.models.linear import Lasso, LinearModel
from lacunary.fusion.task import HUBER_DELTA, Targets, TargetSpec
from lacunary.runtime.threads import map_concurrently

L2_PENALTIES = (100.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
"""Relative to the loss summed over samples."""
L1_FRACTIONS = tuple(0.7**step for step in range(1, 16))
"""L1 penalties, as fractions of the smallest one that zeroes all weights."""
_TARGET_ROW_COUNT = 10_000
_PROXIMAL_STEPS = 40
_POWER_ITERATIONS = 20
_BLOCK_CELLS = 2**21


@dataclass(frozen=True)
class _Objective:
    """The mean loss of a linear model. The last row of its weights, of shape (features + 1, outputs), is the bias."""

    features: np.ndarray
    targets: Targets
    task: TargetSpec

    def evaluate(self, weights: np.ndarray, includes_loss: bool = True) -> tuple[float, np.ndarray]:
        """Return the loss and its gradient, summed over blocks that do not depend on the thread count."""
        weights = weights.astype(np.float32)

        def evaluate_block(rows: slice) -> tuple[float, np.ndarray]:
            features, targets = self.features[rows], self.targets[rows]
            # BLAS is twice as fast with the thin factor on the left.
            outputs = (weights[:-1].T @ features.T).T + weights[-1]
            slopes = self.task.compute_loss_gradients(outputs, targets)
            loss = self.task.compute_losses(outputs, targets).sum(dtype=np.float64) if includes_loss else np.nan
            return float(loss), np.vstack([(slopes.T @ features).T, slopes.sum(axis=0)])

        row_count = len(self.features)
        size = max(1, _BLOCK_CELLS // self.features.shape[1])
        blocks = (slice(start, start + size) for start in range(0, row_count, size))
        losses, gradients = zip(*map_concurrently(evaluate_block, blocks), strict=True)
        return sum(losses) / row_count, np.sum(gradients, axis=0, dtype=np.float64) / row_count


def fit_convex(
    model: LinearModel,
    train: tuple[Slots, Targets],
    valid: tuple[Slots, Targets],
    valid_masks: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Fit `model` in place. The class and the score each use the penalty with the least validation loss."""
    task = model.shape.task
    slots, targets = train
    # A single static modality is either present or absent, so masked copies add no information.
    copy_count = 1 if model.shape.kinds == ("static",) else min(4, max(2, _TARGET_ROW_COUNT // len(slots)))
    views = build_fixed_views(slots.masks, copy_count)
    whitener = model.prepare(slots, views, rng)
    features = _compute_training_features(model, slots, views, whitener)
    centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    features -= centre
    # Scaling each feature to unit variance improves the conditioning.
    variances = np.einsum("ij,ij->j", features, features) / len(features)
    std = (np.sqrt(variances) + 1e-2 * np.sqrt(variances.mean())).clip(min=1e-6)
    features /= std
    valid_features = (_compute_features(model, valid[0], valid_masks, whitener) - centre) / std
    objective = _Objective(features, targets.repeat(copy_count), task)
    truth = valid[1].repeat(valid_masks.shape[2])
    if isinstance(model, Lasso):
        path, max_stale_steps = _iterate_lasso_path(objective, rng), 3
    else:
        path, max_stale_steps = _iterate_ridge_path(objective, len(slots), std), 1
    best = np.zeros((features.shape[1] + 1, task.output_count))
    best_loss = np.full(2, np.inf)
    stale_steps = 0
    for weights in path:
        outputs = valid_features @ weights[:-1].astype(np.float32) + weights[-1]
        losses = task.compute_losses(outputs, truth).mean(axis=0)
        is_better = losses < best_loss
        best = np.where(is_better[[0] * len(task.classes) + [1]], weights, best)
        best_loss = np.minimum(losses, best_loss)
        stale_steps = 0 if is_better.any() else stale_steps + 1
        if stale_steps == max_stale_steps:
            break
    slopes = best[:-1] / std[:, None]
    model.bias[:] = best[-1] - centre @ slopes
    model.weights[:] = (slopes if whitener is None else whitener @ slopes).T


def _compute_training_features(
    model: LinearModel, slots: Slots, views: np.ndarray, whitener: np.ndarray | None
) -> np.ndarray:
    """Return features for each view. Masked copies of an irregular modality also lose features."""
    shape = model.shape
    if "irregular" not in shape.kinds:
        return _compute_features(model, slots, views, whitener)
    rng = np.random.default_rng(0)
    copies = [slots, *(shape.mask_features(slots, rng, kinds=["irregular"]) for _ in range(views.shape[2] - 1))]
    parts = [_compute_features(model, copy, views[:, :, index, None], whitener) for index, copy in enumerate(copies)]
    return merge_leading_axes(np.stack(parts, axis=1))


def _compute_features(model: LinearModel, slots: Slots, views: np.ndarray, whitener: np.ndarray | None) -> np.ndarray:
    def compute_batch(codes: list[np.ndarray], _: np.ndarray) -> np.ndarray:
        features = model.compute_features(codes)
        return features if whitener is None else features @ whitener

    return model.map_batches(compute_batch, slots, views)


def _iterate_ridge_path(objective: _Objective, sample_count: int, std: np.ndarray) -> Iterator[np.ndarray]:
    weights = np.zeros((len(std) + 1, objective.task.output_count))
    for penalty in L2_PENALTIES:
        weights = _run_lbfgs(objective, weights, np.append(penalty / sample_count / std**2, 0)[:, None])
        yield weights


def _run_lbfgs(objective: _Objective, start: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Return the weights after a short run of L-BFGS with a diagonal preconditioner. Each row has an L2 penalty."""
    unit = (1 + 4 * penalties) ** -0.5

    def evaluate_point(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = point.reshape(start.shape) * unit
        loss, gradient = objective.evaluate(weights)
        return loss + 0.5 * (penalties * weights**2).sum(), ((gradient + penalties * weights) * unit).ravel()

    options = {"maxiter": 25, "ftol": 1e-5, "gtol": 1e-7}
    result = optimize.minimize(evaluate_point, (start / unit).ravel(), jac=True, method="L-BFGS-B", options=options)
    return result.x.reshape(start.shape) * unit


def _iterate_lasso_path(objective: _Objective, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield weights for each L1 penalty, by FISTA."""
    task = objective.task
    # Upper bounds on the curvature of the cross-entropy per logit, and of the smooth L1 loss.
    curvature = np.array([0.5] * len(task.classes) + [2 / HUBER_DELTA])
    step = 1 / (1.1 * max(_estimate_top_variance(objective.features, rng), 1) * curvature)
    weights = np.zeros((objective.features.shape[1] + 1, task.output_count))
    max_penalty = np.abs(objective.evaluate(weights)[1][:-1]).max(axis=0)
    max_penalty[:-1] = max_penalty[:-1].max(initial=0)
    is_penalised = np.arange(len(weights))[:, None] < len(weights) - 1
    for fraction in L1_FRACTIONS:
        threshold = fraction * max_penalty * step * is_penalised
        extrapolated = weights
        for iteration in range(_PROXIMAL_STEPS):
            moved = extrapolated - step * objective.evaluate(extrapolated, includes_loss=False)[1]
            shrunk = np.sign(moved) * (np.abs(moved) - threshold).clip(min=0)
            extrapolated = shrunk + iteration / (iteration + 3) * (shrunk - weights)
            weights = shrunk
        yield weights


def _estimate_top_variance(features: np.ndarray, rng: np.random.Generator) -> float:
    """Return the largest eigenvalue of the covariance of the centred `features`, by power iteration."""
    direction = rng.standard_normal(features.shape[1], np.float32)
    for _ in range(_POWER_ITERATIONS):
        direction = features @ (direction / max(float(np.linalg.norm(direction)), 1e-30)) @ features / len(features)
    return float(np.linalg.norm(direction))
