"""DeepWalk (Perozzi et al., 2014) and Node2Vec (Grover and Leskovec, 2016)."""

import math

import numpy as np
from pydantic import Field

from lacunary.graph import Graph, Relation
from lacunary.graph.skipgram import train_skipgram
from lacunary.graph.walks import Walker, build_node2vec_walker
from lacunary.links.learned.embedding import EmbeddingModel
from lacunary.settings import Settings

_MIN_TOKENS = 200_000


class DeepWalkSettings(Settings):
    relations: tuple[str, ...] | None = Field(None, min_length=1)
    """The relations to walk over, both ways; by default all. Nodes outside them get zero vectors."""
    dimensions: int = Field(128, ge=1, le=4_096)
    """The length of a node's vector."""
    length: int = Field(40, ge=2, le=10_000)
    """Nodes in a walk."""
    walks: float = Field(2, gt=0, le=10_000)
    """Walks from each node. A small graph gets more, to make 200,000 steps in all."""
    window: int = Field(5, ge=1, le=100)
    """How many steps apart two nodes may be and still count as close."""
    negatives: float = Field(1, gt=0, le=1_000)
    """The weight of random nodes against close ones."""
    learning_rate: float = Field(1.2, gt=0, le=100)
    """AdaGrad's first step length. It falls linearly to zero."""
    seed: int = Field(0, ge=0)
    """The same seed gives the same vectors, on any number of threads."""


class Node2VecSettings(DeepWalkSettings):
    p: float = Field(1, ge=0.01, le=100)
    """A step straight back weighs 1/p."""
    q: float = Field(0.5, ge=0.01, le=100)
    """A step to a node that the previous one is not linked to weighs 1/q: below 1, walks range farther."""


class DeepWalk(EmbeddingModel[DeepWalkSettings]):
    """Skip-gram over plain random walks. Pairs are scored by cosine."""

    settings_class = DeepWalkSettings
    cosine = True

    def _train(self, graph: Graph, relation: Relation) -> np.ndarray:
        return _embed(build_node2vec_walker(graph, self.settings.relations, self.settings.length), self.settings)


class Node2Vec(EmbeddingModel[Node2VecSettings]):
    """Skip-gram over walks that remember their last step. Pairs are scored by cosine."""

    settings_class = Node2VecSettings
    cosine = True

    def _train(self, graph: Graph, relation: Relation) -> np.ndarray:
        settings = self.settings
        walker = build_node2vec_walker(graph, settings.relations, settings.length, settings.p, settings.q)
        return _embed(walker, settings)


def _embed(walker: Walker, settings: DeepWalkSettings) -> np.ndarray:
    return train_skipgram(
        walker,
        math.ceil(max(settings.walks * len(walker.starts), _MIN_TOKENS / settings.length)),
        dimensions=settings.dimensions,
        window=settings.window,
        negatives=settings.negatives,
        learning_rate=settings.learning_rate,
        seed=settings.seed,
    )
