"""Matrix factorisation with the BPR loss (Rendle et al., 2009)."""

from functools import partial

import numpy as np
from pydantic import Field
from scipy import sparse

from lacunary.graph import Graph, Relation
from lacunary.graph.union import build_adjacency
from lacunary.links.learned.embedding import EmbeddingModel
from lacunary.links.learned.propagation import GraphEncoder
from lacunary.links.learned.training import TrainingSettings, build_trainer, train_embeddings


class BPRSettings(TrainingSettings):
    dimensions: int = Field(256, ge=1, le=4_096)
    """The length of a node's vector."""
    learning_rate: float = Field(0.45, gt=0, le=100)
    """About how far Adam moves a vector in one step. Below 20 edges a node it shrinks, to 0.3 of this."""
    l2: float = Field(0.1, ge=0, le=100)
    """The penalty on a vector's squared length, for each edge and negative that it takes part in."""


class BPR(EmbeddingModel[BPRSettings]):
    """A free vector for each node, from the predicted relation alone. Pairs are scored by dot product."""

    settings_class = BPRSettings

    def _train(self, graph: Graph, relation: Relation) -> np.ndarray:
        trainer = build_trainer(graph, relation, self.settings, partial(GraphEncoder, contents=[], layers=0, carry=1))
        vectors = train_embeddings(trainer, relation, lambda _: sparse.csr_array((0, 0)))
        vectors[build_adjacency(graph, [relation.name]).sum(axis=1) == 0] = 0
        return vectors
