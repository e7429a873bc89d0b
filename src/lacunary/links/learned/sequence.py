"""The sequence model on its own."""

import numpy as np

from lacunary.errors import InputError
from lacunary.graph import Graph, Relation
from lacunary.graph.union import get_type_slices
from lacunary.links.features.histories import get_all_histories
from lacunary.links.features.view import View
from lacunary.links.learned.embedding import EmbeddingModel
from lacunary.links.learned.next_item import ITEMS, SequenceSettings, encode_sequences, train_sequence_model

__all__ = ["SequenceModel", "SequenceSettings"]


class SequenceModel(EmbeddingModel[SequenceSettings]):
    """A linear-recurrent network that reads a source's events in order. A pair's score is the logit of coming next."""

    settings_class = SequenceSettings

    def _train(self, graph: Graph, relation: Relation) -> np.ndarray:
        view = View.from_graph(graph, relation.name)
        if not view.task.ordered_relations or relation.is_within_type:
            raise InputError(
                f"SequenceModel needs two node types and a time or an order, which {relation.name!r} lacks."
            )
        sequences = get_all_histories(view).get_sequences(None)
        weights = train_sequence_model(sequences, view.shape[1], self.settings)
        vectors = np.zeros((sum(map(graph.count_nodes, graph.ids)), self.settings.dimensions + 1), np.float32)
        vectors[get_type_slices(graph)[relation.source]] = encode_sequences(weights, self.settings, sequences)
        vectors[get_type_slices(graph)[relation.target]] = weights[ITEMS]
        return vectors
