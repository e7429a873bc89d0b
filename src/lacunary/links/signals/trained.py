"""The base class of the signals of the `full` preset: trained models that embed both ends."""

from functools import partial
from typing import Any

import numpy as np

from lacunary.console import track
from lacunary.kernels.linalg import multiply_sparse
from lacunary.links.features.context import Arrays, TrainingContext
from lacunary.links.features.histories import Histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.snapshot import Hop
from lacunary.links.features.view import View
from lacunary.links.learned.embedding import EmbeddingModel
from lacunary.links.signals.base import PairBlock, Signal, Work
from lacunary.links.signals.vectors import EmbeddingPair, estimate_dot_work, pad_rows, take_stored_rows, with_rows

_MAX_REGRESSION_ROWS = 20_000
_RIDGE = 1e-2


class EmbeddingSignal(Signal):
    """The parameter `models` holds the settings of each model."""

    @classmethod
    def build_model(cls, fields: Parameters) -> EmbeddingModel[Any]:
        raise NotImplementedError

    @classmethod
    def train(cls, view: View, parameters: Parameters, context: TrainingContext) -> Arrays:
        graph = view.graph.drop_derived_relations()
        learned: Arrays = {}

        def train_model(fields: Parameters) -> Arrays:
            vectors = cls.build_model(fields).fit(graph, view.relation.name).vectors
            return {"sources": vectors[view.task.step.start].copy(), "targets": vectors[view.task.step.end].copy()}

        for model_number, fields in enumerate(track(parameters["models"], f"Training {cls.__name__}"), 1):
            arrays = context.checkpoints.load_or_compute(
                f"{cls.__name__} {model_number}", graph, fields, partial(train_model, fields)
            )
            learned |= {f"{model_number}-{end}": vectors for end, vectors in arrays.items()}
        return learned

    def fold_in(self, histories: Histories, size: int) -> Arrays:
        return self.learned | {
            f"{model_number}-sources": with_rows(
                self.learned[f"{model_number}-sources"],
                size,
                histories.sources,
                self._predict_source_vectors(model_number, histories),
            )
            for model_number in self._model_numbers
        }

    def estimate_work(self, pairs: PairBlock) -> dict[str, Work]:
        steps = sum(
            estimate_dot_work(self.learned[f"{model_number}-targets"].shape[1]) for model_number in self._model_numbers
        ) * len(pairs)
        return {feature.name: {"all": steps} for feature in self.features}

    def build_embeddings(self) -> list[EmbeddingPair]:
        size = self.view.shape[1]
        return [
            EmbeddingPair(
                partial(self._get_source_vectors, model_number),
                partial(pad_rows, self.learned[f"{model_number}-targets"], size),
            )
            for model_number in self._model_numbers
        ]

    @property
    def _model_numbers(self) -> range:
        return range(1, len(self.parameters["models"]) + 1)

    def _get_source_vectors(self, model_number: int, histories: Histories) -> np.ndarray:
        stored = take_stored_rows(self.learned[f"{model_number}-sources"], histories.sources)
        return (
            np.where(histories.is_changed[:, None], self._predict_source_vectors(model_number, histories), stored)
            if histories.is_changed.any()
            else stored
        )

    def _predict_source_vectors(self, model_number: int, histories: Histories) -> np.ndarray:
        """Predict source vectors from their histories' target vectors, by a ridge regression on the stored sources."""
        hop = Hop(self.view.task.step)
        stored, targets = self.learned[f"{model_number}-sources"], self.learned[f"{model_number}-targets"]

        def solve() -> np.ndarray:
            sample = np.arange(0, len(stored), len(stored) // _MAX_REGRESSION_ROWS + 1)
            inputs = (self.view.snapshot.get_operator(hop)[sample] @ pad_rows(targets, self.view.shape[1])).astype(
                np.float64
            )
            return np.linalg.solve(inputs.T @ inputs + _RIDGE * np.eye(inputs.shape[1]), inputs.T @ stored[sample])

        edges = histories.get_first_hop(hop)
        return np.einsum(
            "ij,jk->ik",
            multiply_sparse(edges, pad_rows(targets, edges.shape[1])),
            self.view.get_or_compute((self, model_number), solve),
        )
