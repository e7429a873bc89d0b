"""Single-threaded gradient-boosted trees, stored in LightGBM's text format."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lacunary.attrs.storage import stored
from lacunary.estimators.boosting import EarlyStopping, build_dataset, train_booster
from lacunary.estimators.lightgbm_runtime import lightgbm, load_booster

_DEFAULT_PARAMETERS = {"learning_rate": 0.1, "max_bin": 63, "lambda_l2": 5, "num_leaves": 8}
_EARLY_STOPPING_ROUNDS = 10


@dataclass(frozen=True)
class TreeDataset:
    """Inputs (rows, features) and targets for `BoostedTrees.fit`."""

    inputs: np.ndarray
    targets: np.ndarray
    init_scores: np.ndarray | None = None
    """The raw scores that the trees add to."""


@stored("Trees", "text")
@dataclass(frozen=True)
class BoostedTrees:
    """A trained LightGBM model."""

    model_text: str

    @staticmethod
    def fit(
        training: TreeDataset, max_rounds: int, validation: TreeDataset | None = None, **settings: Any
    ) -> BoostedTrees:
        """Train up to `max_rounds` rounds, stopping early on `validation`. `settings` are LightGBM parameters."""
        parameters = _DEFAULT_PARAMETERS | settings
        data = build_dataset(training.inputs, training.targets, parameters, init_score=training.init_scores)
        stopping = None
        if validation is not None:
            validation_data = build_dataset(
                validation.inputs, validation.targets, parameters, init_score=validation.init_scores, reference=data
            )
            stopping = EarlyStopping(validation_data, _EARLY_STOPPING_ROUNDS)
        return BoostedTrees(train_booster(data, parameters, max_rounds, stopping).to_text())

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return raw scores, without the initial scores: shape (rows,), or (rows, classes) if multiclass."""
        return np.asarray(self._booster.predict(inputs, raw_score=True, num_threads=1))

    @cached_property
    def _booster(self) -> lightgbm.Booster:
        return load_booster(self.model_text)
