"""The trained sequence model as a signal: the logit of each target being the next one."""

from collections.abc import Iterator

import numpy as np

from lacunary.links.features.context import Arrays, TrainingContext
from lacunary.links.features.histories import Histories, get_all_histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.learned.next_item import ITEMS, SequenceSettings, encode_sequences, train_sequence_model
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import CompositeSignal, Feature, FeatureGroup, Retrieval, Work
from lacunary.links.signals.vectors import EmbeddingPair, pad_rows

_MIN_MEAN_BASKETS = 15
_MIN_EVENTS_PER_TARGET = 8
_MIN_EVENTS = 20_000
_WARM_EPOCH_FRACTION = 0.12


class NextItem(CompositeSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters | None:
        """Applies if histories are long and targets recur. Elsewhere, transition counts capture nearly as much."""
        if not view.task.ordered_relations:
            return None
        sequences = get_all_histories(view).get_sequences(None)
        baskets = sequences.baskets_since[sequences.bounds[:-1][np.diff(sequences.bounds) > 0]] + 1
        is_dense = len(sequences.targets) >= max(_MIN_EVENTS, _MIN_EVENTS_PER_TARGET * view.shape[1])
        if settings.preset == "standard" and not (is_dense and baskets.mean() >= _MIN_MEAN_BASKETS):
            return None
        return settings.sequence.model_dump() | {"seed": settings.seed + settings.sequence.seed}

    @classmethod
    def train(cls, view: View, parameters: Parameters, context: TrainingContext) -> Arrays:
        settings = SequenceSettings.parse(parameters)
        sequences = get_all_histories(view).get_sequences(None)
        if not context.warm_start:
            return train_sequence_model(sequences, view.shape[1], settings)
        start = {name: values.copy() for name, values in context.warm_start.items()} | {
            ITEMS: context.copy_target_start(ITEMS)
        }
        shorter = {
            "epochs": _WARM_EPOCH_FRACTION * settings.epochs,
            "most_events": int(_WARM_EPOCH_FRACTION * settings.most_events) + 1,
        }
        return train_sequence_model(
            sequences,
            view.shape[1],
            settings.model_copy(update=shorter | {"learning_rate": settings.learning_rate / 3}),
            start,
        )

    def iter_groups(self) -> Iterator[FeatureGroup]:
        self.settings = SequenceSettings.parse(self.parameters)
        weights = self.learned | {ITEMS: pad_rows(self.learned[ITEMS], self.view.shape[1])}
        self.logits = EmbeddingPair(
            lambda histories: encode_sequences(weights, self.settings, histories.get_sequences()),
            lambda: weights[ITEMS],
        )
        features = [
            Feature("sequence model: logit", "order", is_score=True),
            Feature("sequence model: cosine", "order"),
        ]
        yield FeatureGroup(
            features,
            self.logits.compute,
            lambda pairs: self._estimate_encoding_work(pairs.histories) | {"dots": 40.0 * len(pairs)},
        )

    def get_retrievals(self) -> dict[str, Retrieval]:
        scan = self.logits.build_retrieval()
        return {
            "sequence model": Retrieval(
                scan.find, lambda histories: scan.estimate_work(histories) | self._estimate_encoding_work(histories)
            )
        }

    def _estimate_encoding_work(self, histories: Histories) -> Work:
        event_count = len(histories.get_sequences().targets)
        return {
            "encoding": self.settings.layers
            * (80_000 * len(histories) + 0.6 * self.settings.dimensions**2 * event_count)
        }
