"""Training of gradient-boosted trees with LightGBM, deterministically and with early stopping."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lacunary.console import track
from lacunary.estimators.lightgbm_runtime import get_thread_count, lightgbm

type BoostingParameters = Mapping[str, Any]
"""LightGBM parameters. `num_threads` is 1 unless stated."""


@dataclass(frozen=True)
class EarlyStopping:
    """Stop once `rounds` rounds have lowered the best loss on `validation` by at most the fraction `min_gain`."""

    validation: lightgbm.Dataset
    rounds: int
    min_gain: float = 0.0

    def should_stop(self, losses: list[float]) -> bool:
        earlier, recent = losses[: -self.rounds], losses[-self.rounds :]
        return bool(earlier) and min(recent) >= (1 - self.min_gain) * min(earlier)


@dataclass(frozen=True)
class BoostingResult:
    booster: lightgbm.Booster
    round_count: int
    """The number of rounds with the lowest validation loss, or all rounds if there was no validation."""
    validation_loss: float
    """The loss after `round_count` rounds; NaN if there was no validation."""

    def to_text(self) -> str:
        """Return the first `round_count` rounds in LightGBM's text format, without the training parameters."""
        return self.booster.model_to_string(self.round_count).partition("end of trees")[0] + "end of trees\n"


def build_dataset(
    inputs: np.ndarray, targets: np.ndarray, parameters: BoostingParameters, **options: Any
) -> lightgbm.Dataset:
    """Bin `inputs` of shape (rows, features). A validation set needs `reference=` its training set."""
    return lightgbm.Dataset(inputs, targets, params=_complete_parameters(parameters), **options).construct()


def create_booster(data: lightgbm.Dataset, parameters: BoostingParameters) -> lightgbm.Booster:
    """Return a booster with no trees, for a caller that supplies its own gradients."""
    return lightgbm.Booster(_complete_parameters(parameters), data)


def train_booster(
    data: lightgbm.Dataset,
    parameters: BoostingParameters,
    max_rounds: int,
    early_stopping: EarlyStopping | None = None,
    description: str | None = None,
) -> BoostingResult:
    """Train up to `max_rounds` rounds. With a `description`, show a progress bar."""
    booster = create_booster(data, parameters)
    if early_stopping:
        booster.add_valid(early_stopping.validation, "validation")
    losses: list[float] = []
    for _ in track(range(max_rounds), description) if description else range(max_rounds):
        booster.update()
        if early_stopping:
            losses.append(booster.eval_valid()[0][2])
            if early_stopping.should_stop(losses):
                break
    if not losses:
        return BoostingResult(booster, max_rounds, np.nan)
    return BoostingResult(booster, int(np.argmin(losses)) + 1, min(losses))


def _complete_parameters(parameters: BoostingParameters) -> dict[str, Any]:
    thread_count = get_thread_count(parameters.get("num_threads", 1))
    return {**parameters, "num_threads": thread_count, "deterministic": True, "force_col_wise": True, "verbose": -1}
