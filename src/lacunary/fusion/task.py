"""The prediction task: a class, a score, or both.

Models output offsets from the prior: one column per class, added to the log prior, then one for the standardised
score. An all-zero output is the prior.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from lacunary.errors import InputError
from lacunary.fusion.arrays import replace_nan
from lacunary.fusion.data.dataset import MAX_CLASSES, Dataset
from lacunary.io import limits

HUBER_DELTA = 0.3
"""The error, in standard deviations of the score, below which its loss is quadratic."""
HAS_TARGET = pl.col("label").is_not_null() | pl.col("score").is_not_null()
_OUTLIER_RANGE_MULTIPLE = 2
_MAX_ABS_STANDARD_SCORE = 30
_MIN_PROBABILITY = 1e-35


@dataclass(frozen=True)
class Targets:
    label: np.ndarray
    """The class index, or -1 if missing."""
    score: np.ndarray
    """The standardised score, or NaN if missing."""

    def __getitem__(self, rows: np.ndarray | slice) -> Targets:
        return Targets(self.label[rows], self.score[rows])

    def repeat(self, views: int) -> Targets:
        return Targets(self.label.repeat(views), self.score.repeat(views))


@dataclass(frozen=True)
class TargetSpec:
    """The classes with their prior, and the score's mean, standard deviation and range."""

    classes: tuple[str, ...]
    prior: tuple[float, ...]
    score_mean: float | None = None
    score_std: float = 1.0
    score_range: tuple[float, float] = (0.0, 0.0)

    @property
    def output_count(self) -> int:
        return len(self.classes) + 1

    @property
    def is_sentiment(self) -> bool:
        """Whether the classes name the sign of the score."""
        signs = {name.lower() for name in self.classes} - {"neutral"}
        return signs == {"negative", "positive"} and self.score_range[0] < 0 < self.score_range[1]

    @property
    def is_skewed(self) -> bool:
        """Whether the score is positive with a long upper tail, as prices are, so that its logarithm may fit better."""
        low, high = self.score_range
        return self.score_mean is not None and low > 0 and high - self.score_mean > 2 * (self.score_mean - low)

    def to_log_scale(self, standardised: np.ndarray) -> np.ndarray:
        """Convert standardised scores to log(score / mean), scaled to a standard deviation near one."""
        return np.log1p((standardised * self._variation_coefficient).clip(min=-1 + 1e-6)) / self._log_std

    def from_log_scale(self, logged: np.ndarray) -> np.ndarray:
        """Invert `to_log_scale`, up to the largest training score."""
        max_log_ratio = float(np.log(self.score_range[1] / (self.score_mean or 1)))
        return np.expm1((logged * self._log_std).clip(max=max_log_ratio)) / self._variation_coefficient

    @property
    def _variation_coefficient(self) -> float:
        return self.score_std / (self.score_mean or 1)

    @property
    def _log_std(self) -> float:
        return float(np.log1p(self._variation_coefficient**2) ** 0.5)

    def encode_targets(self, samples: pl.DataFrame) -> Targets:
        codes = {name: index for index, name in enumerate(self.classes)}
        score = (samples["score"].to_numpy() - (self.score_mean or 0)) / self.score_std
        return Targets(
            np.array([codes.get(label, -1) for label in samples["label"]], dtype=np.int64),
            score.clip(-_MAX_ABS_STANDARD_SCORE, _MAX_ABS_STANDARD_SCORE).astype(np.float32),
        )

    def compute_logits(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[..., :-1] + np.log(np.array(self.prior, outputs.dtype))

    def compute_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return rows x classes, with no columns if there are no classes."""
        logits = self.compute_logits(outputs)
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True, initial=-np.inf))
        return odds / odds.sum(axis=-1, keepdims=True)

    def compute_score(self, outputs: np.ndarray) -> np.ndarray:
        """Return scores in their original unit, clipped to the training range."""
        return ((self.score_mean or 0) + self.score_std * outputs[..., -1]).clip(*self.score_range)

    def compute_losses(self, outputs: np.ndarray, targets: Targets) -> np.ndarray:
        """Return rows x 2: the cross-entropy and the score's smooth L1 loss. Zero where the target is missing."""
        losses = np.zeros((len(outputs), 2), outputs.dtype)
        if self.classes:
            true_probabilities = self.compute_probabilities(outputs)[np.arange(len(outputs)), targets.label]
            losses[:, 0] = -np.log(true_probabilities.clip(min=_MIN_PROBABILITY)) * (targets.label >= 0)
        error = np.abs(replace_nan(outputs[:, -1] - targets.score))
        losses[:, 1] = np.where(error < HUBER_DELTA, error**2 / HUBER_DELTA, 2 * error - HUBER_DELTA)
        return losses

    def compute_loss_gradients(self, outputs: np.ndarray, targets: Targets) -> np.ndarray:
        """Return the gradient of each row's summed `compute_losses` in its outputs."""
        gradients = np.empty_like(outputs)
        is_true_class = targets.label[:, None] == np.arange(len(self.classes))
        gradients[:, :-1] = (self.compute_probabilities(outputs) - is_true_class) * (targets.label >= 0)[:, None]
        gradients[:, -1] = 2 * (replace_nan(outputs[:, -1] - targets.score) / HUBER_DELTA).clip(-1, 1)
        return gradients

    def compute_mean_loss(self, outputs: np.ndarray, targets: Targets) -> float:
        return float(self.compute_losses(outputs, targets).sum(axis=1).mean(dtype=np.float64))


def fit_task(data: Dataset) -> TargetSpec:
    """Return the classes, prior and score statistics of `data`."""
    labels = data.samples["label"].drop_nulls()
    scores = data.samples["score"].drop_nulls().to_numpy()
    limits.check_size(
        data.origin, "the number of classes (a numeric target belongs in `score`)", labels.n_unique(), MAX_CLASSES
    )
    classes, counts = np.unique(labels.to_numpy(), return_counts=True)
    if len(classes) == 1:
        raise InputError(
            f"{data.origin}: every training sample has the label {classes[0]!r}. "
            "Add samples of another class, or remove the `label` column."
        )
    names = tuple(classes)
    prior = tuple((counts / max(int(counts.sum()), 1)).tolist())
    if not len(scores):
        return TargetSpec(names, prior)
    extremes = (float(scores.min()), float(scores.max()))
    clipped_scores = _clip_outliers(scores)
    return TargetSpec(names, prior, float(clipped_scores.mean()), float(clipped_scores.std()) or 1.0, extremes)


def _clip_outliers(scores: np.ndarray) -> np.ndarray:
    """Clip sentinels such as 99999. Quantiles of the distinct values count too, for a score that is nearly always 0."""
    low = min(np.quantile(values, 0.025, method="higher") for values in (scores, np.unique(scores)))
    high = max(np.quantile(values, 0.975, method="lower") for values in (scores, np.unique(scores)))
    margin = _OUTLIER_RANGE_MULTIPLE * (high - low) if high > low else np.inf
    return scores.clip(low - margin, high + margin)
