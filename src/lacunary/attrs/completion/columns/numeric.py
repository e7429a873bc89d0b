"""Numeric, date and text-vector columns: a ridge regression, with boosted trees on its residuals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lacunary.attrs.boosting import BoostedTrees, TreeDataset
from lacunary.attrs.completion.columns.examples import ColumnExamples
from lacunary.attrs.completion.columns.gaussian import RobustGaussian
from lacunary.attrs.completion.columns.inputs import ColumnInputs
from lacunary.attrs.completion.columns.linear import LinearPredictor
from lacunary.attrs.storage import stored
from lacunary.estimators.intervals import compute_margins

_MAX_ROUNDS, _SCALE_MODEL_ROUNDS, _MIN_ROWS_FOR_SCALE_MODEL = 400, 40, 300
_MIN_EXACT_FRACTION, _MIN_EXACT_COUNT = 0.98, 20
_MIN_OUT_OF_FOLD_COVERAGE = 0.89
_NORMAL_INTERVAL_WIDTH = 3.29
"""The width of a normal 90% interval, in standard deviations."""

type CoverageFunction = Callable[[np.ndarray, np.ndarray], float]
"""Maps the scored rows' estimates and bounds to the fraction of true values covered after rounding."""


@stored("FoldRegressor", "linear", "trees")
@dataclass(frozen=True)
class FoldRegressor:
    """One fold's linear model and residual trees."""

    linear: LinearPredictor
    trees: BoostedTrees | None

    def __call__(self, design: np.ndarray) -> np.ndarray:
        init_scores = self.linear(design)
        return (
            init_scores if self.trees is None else init_scores + self.trees(np.hstack([design, init_scores]))[:, None]
        )


@stored("NumberModel", "gaussian", "members", "median", "exact", "spreads", "margins", "relative_variance")
@dataclass(frozen=True)
class NumberModel:
    """The per-fold regressors of one column, with a model of their error scale."""

    gaussian: RobustGaussian | None
    members: list[FoldRegressor]
    """One per fold; empty if they did not outperform the median."""
    median: np.ndarray
    exact_encoding_index: int | None
    """The target encoding that determines the column exactly, if any."""
    scale_models: list[BoostedTrees]
    """Predict the logarithm of the error scale."""
    margins: np.ndarray
    """The interval's lower and upper offsets, in units of the error scale."""
    relative_variance: float
    """The mean squared error at scale 1, divided by the column's variance."""

    @staticmethod
    def fit(
        examples: ColumnExamples, truth: np.ndarray, gaussian: RobustGaussian | None, coverage: CoverageFunction | None
    ) -> tuple[NumberModel, np.ndarray]:
        """Return the model, and its out-of-fold estimates for the scored rows."""
        design = _build_design_matrix(examples.inputs, gaussian)
        targets = truth[examples.row_indices]
        # Winsorize, so that outliers among the known cells do not dominate the fit.
        low, high = np.quantile(truth, [0.002, 0.998], axis=0)
        winsorized = targets.clip(low - 0.2 * (high - low), high + 0.2 * (high - low))
        members = []
        estimates = np.zeros_like(targets)
        for train_mask, validation_mask in examples.iter_splits():
            members.append(_fit_fold(examples, design, winsorized, train_mask, validation_mask))
            estimates[validation_mask] = members[-1](design[validation_mask])
        exact_encoding_index = _find_exact_encoding(examples.inputs, targets)
        estimates = _apply_exact_encoding(estimates, examples.inputs, exact_encoding_index)
        scored = examples.scored_rows
        median = np.median(truth, axis=0)
        gains = (np.abs(median - targets) - np.abs(estimates - targets))[scored]
        if truth.shape[1] == 1 and gains.mean() <= gains.std() / np.sqrt(len(gains)):
            members = []
            estimates = _apply_exact_encoding(
                np.broadcast_to(median, targets.shape), examples.inputs, exact_encoding_index
            )
        scale_models, error_scales = _fit_scale_models(examples, np.hstack([design, estimates]), targets - estimates)
        scaled = (targets - estimates)[scored] / error_scales[scored, None]
        margins = _calibrate_margins(
            estimates[scored], error_scales[scored], scaled[:, 0], coverage if members else None
        )
        errors = np.square(targets - estimates)[scored].sum() / np.square(error_scales[scored]).sum()
        model = NumberModel(gaussian, members, median, exact_encoding_index, scale_models, margins, float(errors))
        return model, estimates[scored]

    def predict(self, inputs: ColumnInputs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the estimates, their confidences, and the 90% bounds of shape (rows, 2)."""
        design = _build_design_matrix(inputs, self.gaussian)
        predictions = self._predict_members(self.members, inputs, design)
        estimates = predictions.mean(axis=0)
        log_scales = [trees(np.hstack([design, estimates])) for trees in self.scale_models] or [
            np.zeros(inputs.row_count)
        ]
        error_scales = np.exp(np.mean(log_scales, axis=0))
        confidence = (1 - self.relative_variance * error_scales**2) * bool(self.members)
        # The margins describe one member's errors. Averaging removes the variance between members.
        deviation = error_scales * np.ptp(self.margins) / _NORMAL_INTERVAL_WIDTH
        error_scales *= np.sqrt((1 - predictions[:, :, 0].var(axis=0) / (deviation**2 + 1e-30)).clip(min=0.5))
        return estimates, confidence, estimates[:, :1] + np.outer(error_scales, self.margins)

    def compute_loss(self, inputs: ColumnInputs, truth: np.ndarray) -> float:
        """Return the mean absolute error of the first fold's model. `inputs` must be from its validation rows."""
        return float(
            np.abs(
                self._predict_members(self.members[:1], inputs, _build_design_matrix(inputs, self.gaussian)) - truth
            ).mean()
        )

    def _predict_members(self, members: list[FoldRegressor], inputs: ColumnInputs, design: np.ndarray) -> np.ndarray:
        """Return predictions of shape (members, rows, width); the median if `members` is empty."""
        predictions = [member(design) for member in members] or [np.tile(self.median, (inputs.row_count, 1))]
        return np.stack(
            [_apply_exact_encoding(prediction, inputs, self.exact_encoding_index) for prediction in predictions]
        )


def _build_design_matrix(inputs: ColumnInputs, gaussian: RobustGaussian | None) -> np.ndarray:
    """Return the inputs with outliers masked, followed by the Gaussian's conditional mean and standard deviation."""
    scalars = inputs.to_matrix("scalar")
    conditional = np.zeros((inputs.row_count, 1))
    if gaussian:
        scalars[gaussian.find_outliers(scalars)] = np.nan
        conditional = gaussian.predict_last(scalars)
    return np.hstack([scalars, inputs.to_matrix("row", "graph", "vote", "lookup"), conditional], dtype=np.float32)


def _fit_fold(
    examples: ColumnExamples,
    design: np.ndarray,
    targets: np.ndarray,
    train_mask: np.ndarray,
    validation_mask: np.ndarray,
) -> FoldRegressor:
    feature_count = sum(values.shape[1] for values in examples.inputs.get_values("scalar", "row", "graph"))
    linear = LinearPredictor.fit_ridge(
        design[train_mask],
        targets[train_mask],
        design.shape[1] - feature_count,
        int(train_mask[: examples.row_count].sum()),
    )
    settings = examples.get_tree_parameters()
    if settings is None or targets.shape[1] > 1:
        return FoldRegressor(linear, None)
    init_scores = linear(design)
    tree_inputs = np.hstack([design, init_scores])
    training, validation = (
        TreeDataset(tree_inputs[rows], targets[rows, 0], init_scores[rows, 0]) for rows in (train_mask, validation_mask)
    )
    return FoldRegressor(
        linear, BoostedTrees.fit(training, _MAX_ROUNDS, validation, objective="l2", max_bin=255, **settings)
    )


def _fit_scale_models(
    examples: ColumnExamples, tree_inputs: np.ndarray, errors: np.ndarray
) -> tuple[list[BoostedTrees], np.ndarray]:
    """Return two gamma regressions of the error norm, each fitted on half the examples, and their cross-fitted
    scales.
    """
    error_scales = np.ones(len(errors))
    error_norms = np.linalg.norm(errors, axis=1)
    if examples.row_count < _MIN_ROWS_FOR_SCALE_MODEL or not error_norms[examples.validation_mask].any():
        return [], error_scales
    error_norms = error_norms / error_norms[examples.validation_mask].mean() + 0.02
    halves = [examples.validation_mask & (examples.folds % 2 == half) for half in (0, 1)]
    settings: dict[str, Any] = {
        "objective": "gamma",
        "min_data_in_leaf": 50,
        "num_leaves": 4 if examples.row_count < 2_000 else 8,
    }
    scale_models = [
        BoostedTrees.fit(TreeDataset(tree_inputs[half], error_norms[half]), _SCALE_MODEL_ROUNDS, **settings)
        for half in halves
    ]
    for trees, other_half in zip(scale_models, reversed(halves), strict=True):
        error_scales[other_half] = np.exp(trees(tree_inputs[other_half]))
    return scale_models, error_scales


def _calibrate_margins(
    estimates: np.ndarray, error_scales: np.ndarray, scaled: np.ndarray, coverage: CoverageFunction | None
) -> np.ndarray:
    """Return the narrowest margins that keep the required coverage once values are rounded."""
    margins = compute_margins(scaled)
    if coverage is None:
        return margins
    for level in np.arange(0.89, 0.5, -0.01):
        narrower = compute_margins(scaled, level)
        if coverage(estimates, estimates + np.outer(error_scales, narrower)) < _MIN_OUT_OF_FOLD_COVERAGE:
            break
        margins = narrower
    return margins


def _get_encoded_means(inputs: ColumnInputs, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of rows that a target encoding covers, and their group means.

    Its last output is the normalizer.
    """
    votes = inputs.get_values("lookup")[index].toarray()
    reached = votes[:, -1] > 0
    return reached, votes[reached, :-1] / votes[reached, -1:]


def _find_exact_encoding(inputs: ColumnInputs, targets: np.ndarray) -> int | None:
    """Return the index of a target encoding that reproduces `targets`, or None. Trees would only approximate it."""
    for index in range(len(inputs.get_values("lookup"))):
        reached, means = _get_encoded_means(inputs, index)
        hits = (np.abs(means - targets[reached]) < 1e-9).all(axis=1)
        is_informative = (targets[reached] != np.median(targets, axis=0)).any(axis=1)
        if is_informative.sum() >= _MIN_EXACT_COUNT and hits[is_informative].mean() >= _MIN_EXACT_FRACTION:
            return index
    return None


def _apply_exact_encoding(estimates: np.ndarray, inputs: ColumnInputs, exact_encoding_index: int | None) -> np.ndarray:
    """Return `estimates`, replaced by the exact encoding's values in the rows that it covers."""
    estimates = estimates.astype(np.float64)
    if exact_encoding_index is not None:
        reached, means = _get_encoded_means(inputs, exact_encoding_index)
        estimates[reached] = means
    return estimates
