"""Categorical columns: a logistic model over each row's candidate values, with boosted trees on its residuals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy import sparse, special

from lacunary.attrs.boosting import BoostedTrees, TreeDataset
from lacunary.attrs.completion.columns.examples import ColumnExamples
from lacunary.attrs.completion.columns.inputs import ColumnInputs
from lacunary.attrs.completion.columns.linear import LinearPredictor
from lacunary.attrs.completion.columns.target_encoding import MAX_DENSE_LEVELS, select_row_top_k
from lacunary.attrs.completion.confidence import ConfidenceCalibrator
from lacunary.attrs.data.columns import find_quantile_level
from lacunary.attrs.storage import stored
from lacunary.estimators import logistic

_MAX_ROUNDS, _PENALTIES = 200, (5, 50, 500, 5_000)


@dataclass(frozen=True)
class CandidateLevels:
    """Up to 12 candidate classes per row, with their features. With at most 12 classes, all are candidates."""

    classes: np.ndarray
    votes: np.ndarray
    """Shape (rows, candidates, voters): the probability from each graph estimate or target encoding."""
    log_lifts: np.ndarray
    """Along the last axis: the log prior, then each voter's log ratio to the prior."""
    row_features: np.ndarray
    """Features that are equal for all candidates of a row."""

    @staticmethod
    def from_inputs(inputs: ColumnInputs, priors: np.ndarray) -> CandidateLevels:
        voters = inputs.get_values("vote", "lookup")
        classes = np.tile(np.arange(min(len(priors), MAX_DENSE_LEVELS)), (inputs.row_count, 1))
        rows = np.repeat(np.arange(inputs.row_count), classes.shape[1])
        if len(priors) > MAX_DENSE_LEVELS:
            prior_scores = sparse.csr_array(
                (1e-4 * priors[classes.ravel()], (rows, classes.ravel())), (inputs.row_count, len(priors))
            )
            total = sum((voter.power(2) for voter in voters), prior_scores)
            classes = select_row_top_k(total, MAX_DENSE_LEVELS).sorted_indices().indices.reshape(classes.shape)
        votes = np.zeros((*classes.shape, len(voters)), np.float32)
        weights = np.zeros((inputs.row_count, len(voters)), np.float32)
        for index, voter in enumerate(voters):
            votes[:, :, index] = voter[rows, classes.ravel()].reshape(classes.shape)
            weights[:, index] = voter.sum(axis=1)
        prior = priors[classes][:, :, None].astype(np.float32)
        lifts = np.log(votes / prior + (1 - weights[:, None]).clip(min=0) + 0.02)
        row = (
            inputs.to_matrix("scalar", "row", "graph")
            if len(priors) <= MAX_DENSE_LEVELS
            else inputs.to_matrix("scalar")
        )
        return CandidateLevels(classes, votes, np.dstack([np.log(prior), lifts]), np.hstack([row, weights]))

    def take(self, rows: np.ndarray) -> CandidateLevels:
        return CandidateLevels(self.classes[rows], self.votes[rows], self.log_lifts[rows], self.row_features[rows])


@stored("Multinomial", "linear", "trees")
@dataclass(frozen=True)
class MultinomialModel:
    """A model for few classes, with weights and trees per class."""

    linear: LinearPredictor
    trees: BoostedTrees | None

    @staticmethod
    def fit(examples: ColumnExamples, candidates: CandidateLevels, truth: np.ndarray) -> list[MultinomialModel]:
        """Return one model per fold. The L2 penalty is selected on the first fold."""
        design = MultinomialModel._build_design_matrix(candidates)
        estimate_count = design.shape[1] - candidates.row_features.shape[1]
        train_mask, validation_mask = next(examples.iter_splits())
        logits_by_penalty = {
            candidate: LinearPredictor.fit_logistic(design[train_mask], truth[train_mask], candidate, estimate_count)(
                design[validation_mask]
            )
            for candidate in _PENALTIES
        }
        penalty = min(
            logits_by_penalty,
            key=lambda candidate: logistic.compute_log_loss(
                logits_by_penalty[candidate], truth[validation_mask], False
            ),
        )
        members = []
        for train_mask, validation_mask in examples.iter_splits():
            linear = LinearPredictor.fit_logistic(design[train_mask], truth[train_mask], penalty, estimate_count)
            trees = None
            if settings := examples.get_tree_parameters():
                init_logits = MultinomialModel._compute_init_logits(linear, design)
                logit_count = init_logits.shape[1]
                settings |= (
                    {"objective": "binary"}
                    if logit_count == 1
                    else {"objective": "multiclass", "num_class": logit_count}
                )
                tree_inputs = np.hstack([design, init_logits])
                training, validation = (
                    TreeDataset(tree_inputs[rows], truth[rows].argmax(axis=1), init_logits[rows].ravel("F"))
                    for rows in (train_mask, validation_mask)
                )
                trees = BoostedTrees.fit(training, _MAX_ROUNDS, validation, max_bin=127, **settings)
            members.append(MultinomialModel(linear, trees))
        return members

    def __call__(self, candidates: CandidateLevels) -> np.ndarray:
        """Return probabilities of shape (rows, candidates)."""
        design = self._build_design_matrix(candidates)
        logits = self._compute_init_logits(self.linear, design)
        if self.trees is not None:
            logits = logits + self.trees(np.hstack([design, logits])).reshape(logits.shape)
        return special.softmax(np.pad(logits, ((0, 0), (candidates.classes.shape[1] - logits.shape[1], 0))), axis=1)

    @staticmethod
    def _build_design_matrix(candidates: CandidateLevels) -> np.ndarray:
        return np.hstack(
            [
                candidates.row_features,
                candidates.log_lifts[:, :, 1:].reshape(len(candidates.row_features), -1),
                candidates.log_lifts[:, :1, 0],
            ]
        )

    @staticmethod
    def _compute_init_logits(linear: LinearPredictor, design: np.ndarray) -> np.ndarray:
        """Return the linear logits; for two classes, only their difference."""
        logits = linear(design)
        return np.diff(logits) if logits.shape[1] == 2 else logits


@stored("Ranker", "weights", "trees")
@dataclass(frozen=True)
class CandidateScorer:
    """A model for many classes: one binary classifier of whether a candidate is correct."""

    weights: np.ndarray
    trees: BoostedTrees | None

    @staticmethod
    def fit(examples: ColumnExamples, candidates: CandidateLevels, truth: np.ndarray) -> list[CandidateScorer]:
        """Return one model per fold."""
        members = []
        for train_mask, validation_mask in examples.iter_splits():
            answerable_mask = train_mask & truth.any(axis=1)
            lifts = candidates.log_lifts[answerable_mask].transpose(2, 0, 1)
            weights = logistic.fit_pooling_weights(
                lifts, truth[answerable_mask], False, prior=np.r_[1, np.full(len(lifts) - 1, 0.5)]
            )
            trees = None
            if settings := examples.get_tree_parameters():
                tables = (
                    (CandidateScorer._build_tree_inputs(candidates.take(rows), weights), truth[rows].ravel())
                    for rows in (train_mask, validation_mask)
                )
                training, validation = (
                    TreeDataset(tree_inputs, is_correct.astype(np.int8), tree_inputs[:, 0])
                    for tree_inputs, is_correct in tables
                )
                trees = BoostedTrees.fit(training, _MAX_ROUNDS, validation, objective="binary", **settings)
            members.append(CandidateScorer(weights, trees))
        return members

    def __call__(self, candidates: CandidateLevels) -> np.ndarray:
        """Return probabilities of shape (rows, candidates)."""
        tree_inputs = self._build_tree_inputs(candidates, self.weights)
        logits = tree_inputs[:, 0] if self.trees is None else tree_inputs[:, 0] + self.trees(tree_inputs)
        return special.expit(logits).reshape(candidates.classes.shape)

    @staticmethod
    def _build_tree_inputs(candidates: CandidateLevels, weights: np.ndarray) -> np.ndarray:
        """Return a feature row per candidate, with the linear model's log-odds in column 0."""
        init_logits = special.logit(special.softmax(candidates.log_lifts @ weights, axis=1).clip(1e-4, 0.99))
        vote_margins = candidates.votes - candidates.votes.max(axis=1, keepdims=True)
        row = np.broadcast_to(candidates.row_features[:, None], (*init_logits.shape, candidates.row_features.shape[1]))
        return np.concatenate(
            [init_logits[:, :, None], candidates.log_lifts, vote_margins, row], axis=2, dtype=np.float32
        ).reshape(init_logits.size, -1)


@stored("ClassModel", "levels", "shares", "members", "constant", "reliability")
@dataclass(frozen=True)
class CategoryModel:
    """The per-fold models of one categorical column."""

    levels: pl.Series
    """Ascending if ordinal; otherwise by descending frequency."""
    priors: np.ndarray
    members: Sequence[MultinomialModel | CandidateScorer]
    constant: int | None
    """The index of the modal or median level, if `members` did not outperform it."""
    calibrator: ConfidenceCalibrator

    @staticmethod
    def fit(examples: ColumnExamples, truth: np.ndarray, levels: pl.Series) -> tuple[CategoryModel, np.ndarray]:
        """Return the model, and its out-of-fold level indices for the scored rows."""
        priors = (np.bincount(truth, minlength=len(levels)) + 0.5) / (len(truth) + 0.5 * len(levels))
        candidates = CandidateLevels.from_inputs(examples.inputs, priors)
        is_correct = candidates.classes == truth[examples.row_indices, None]
        members: Sequence[MultinomialModel | CandidateScorer]
        members = (MultinomialModel if len(levels) <= MAX_DENSE_LEVELS else CandidateScorer).fit(
            examples, candidates, is_correct
        )
        probabilities = np.zeros(is_correct.shape)
        for fold, (_, validation_mask) in enumerate(examples.iter_splits()):
            probabilities[validation_mask] = members[fold](candidates.take(validation_mask))
        scored = examples.scored_rows
        model = CategoryModel(levels, priors, members, None, ConfidenceCalibrator())
        baseline_level = int(model._select_levels(np.arange(len(levels))[None], priors[None])[0][0])
        selected, probability = model._select_levels(candidates.classes[scored], probabilities[scored])
        if model._compute_error(selected, truth[scored]) >= model._compute_error(
            np.full_like(selected, baseline_level), truth[scored]
        ):
            model = replace(model, constant=baseline_level)
            selected, probability = model._select_levels(candidates.classes[scored], probabilities[scored])
        return replace(model, calibrator=ConfidenceCalibrator.fit(probability, selected == truth[scored])), selected

    def predict(self, inputs: ColumnInputs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return level indices, calibrated confidences, and the 90% bounds (rows, 2), which apply to ordinal
        columns.
        """
        candidates = CandidateLevels.from_inputs(inputs, self.priors)
        probabilities = np.mean([member(candidates) for member in self.members], axis=0)
        selected, probability = self._select_levels(candidates.classes, probabilities)
        return (
            selected,
            self.calibrator(probability),
            np.column_stack([find_quantile_level(probabilities, quantile) for quantile in (0.05, 0.95)]),
        )

    def compute_loss(self, inputs: ColumnInputs, truth: np.ndarray) -> float:
        """Return the log loss of the first fold's model. `inputs` must be from its validation rows."""
        candidates = CandidateLevels.from_inputs(inputs, self.priors)
        return float(
            -np.log((self.members[0](candidates) * (candidates.classes == truth[:, None])).sum(axis=1) + 0.01).mean()
        )

    def _select_levels(self, classes: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's median (ordinal) or most probable level, and its probability."""
        positions = (
            find_quantile_level(probabilities, 0.5) if self.levels.dtype.is_numeric() else probabilities.argmax(axis=1)
        )
        selected = (
            classes[np.arange(len(positions)), positions]
            if self.constant is None
            else np.full(len(positions), self.constant)
        )
        return selected, (probabilities * (classes == selected[:, None])).sum(axis=1)

    def _compute_error(self, selected: np.ndarray, truth: np.ndarray) -> float:
        """Return the error rate, or the mean absolute error for ordinal levels."""
        if not self.levels.dtype.is_numeric():
            return float((selected != truth).mean())
        return float(np.abs(self.levels.to_numpy()[selected] - self.levels.to_numpy()[truth]).mean())
