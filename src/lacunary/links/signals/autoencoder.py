"""The denoising autoencoder as a signal. It captures structure in dense graphs that linear models miss."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from lacunary.links.features.context import Arrays, TrainingContext
from lacunary.links.features.histories import Histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.learned.autoencoder import (
    BATCH_SIZE,
    AutoencoderTraining,
    encode_histories,
    initialize_weights,
    train_autoencoder,
)
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import CompositeSignal, FeatureGroup, Retrieval
from lacunary.links.signals.vectors import EmbeddingPair, pad_rows

_MIN_DEGREE = 3
"""Rarer targets are not trained."""
_MAX_TARGETS = 6_000
_PASSES, _MIN_STEPS, _MAX_STEPS = 20, 100, 500
_TRAINING = {"learning_rate": 0.012, "decay": 0.1, "hidden_share": 0.3, "noise": 0.5}
_WARM_TRAINING = _TRAINING | {"learning_rate": 0.006}
_WARM_STEP_FRACTION = 0.4


class Autoencoder(CompositeSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters | None:
        """Plan it if few enough targets have several sources."""
        if not 0 < np.count_nonzero(view.target_degrees >= _MIN_DEGREE) <= _MAX_TARGETS:
            return None
        sources = int(np.count_nonzero(view.source_degrees))
        steps = int(np.clip(_PASSES * sources // BATCH_SIZE, _MIN_STEPS, _MAX_STEPS))
        return {
            "dimensions": 128,
            "least_degree": _MIN_DEGREE,
            "seed": settings.seed,
            "training": _TRAINING | {"steps": steps},
            "warm_training": _WARM_TRAINING | {"steps": int(_WARM_STEP_FRACTION * steps)},
        }

    @classmethod
    def train(cls, view: View, parameters: Parameters, context: TrainingContext) -> Arrays:
        weights = initialize_weights(view.source_matrix, parameters["dimensions"], parameters["seed"])
        stored = parameters["warm_training" if context.warm_start else "training"] | {"seed": parameters["seed"]}
        training = AutoencoderTraining(
            *(stored[key] for key in ("steps", "seed", "learning_rate", "decay", "hidden_share", "noise"))
        )
        is_trained = view.target_degrees >= parameters["least_degree"]
        if context.warm_start:
            known = context.copy_target_start("inputs").any(axis=1, keepdims=True)
            weights = {
                name: np.where(known, context.copy_target_start(name), initial) for name, initial in weights.items()
            }
        trained = {name: values[is_trained] for name, values in weights.items()}
        if is_trained.any():
            train_autoencoder(trained, sparse.csr_array(view.source_matrix[:, is_trained]), training)
        for name, values in weights.items():
            values[is_trained] = trained[name]
            values[~is_trained, : parameters["dimensions"]] = 0
        return weights

    def iter_groups(self) -> Iterator[FeatureGroup]:
        self.logits = EmbeddingPair(
            self._encode_histories, lambda: pad_rows(self.learned["outputs"], self.view.shape[1])
        )
        yield self.logits.build_group("autoencoder", "factors")

    def get_retrievals(self) -> dict[str, Retrieval]:
        return {"autoencoder": self.logits.build_retrieval()}

    def _encode_histories(self, histories: Histories) -> np.ndarray:
        """Return the sources' codes; zero for a source with no edge."""
        codes = encode_histories(pad_rows(self.learned["inputs"], self.view.shape[1]), histories.edges)
        return codes * (histories.degrees > 0)[:, None]
