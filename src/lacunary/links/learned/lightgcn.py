"""LightGCN (He et al., 2020), over every relation of a heterogeneous graph."""

from functools import partial

import numpy as np
from pydantic import Field
from scipy import sparse

from lacunary.graph import Graph, Relation
from lacunary.graph.content import encode_dense
from lacunary.graph.union import build_adjacency, get_type_slices, normalize_adjacency
from lacunary.links.learned.embedding import EmbeddingModel
from lacunary.links.learned.propagation import GraphEncoder, Parameter, ProjectedContent
from lacunary.links.learned.training import TrainingSettings, build_trainer, train_embeddings


class LightGCNSettings(TrainingSettings):
    layers: int = Field(2, ge=1, le=8)
    """Rounds of neighbour aggregation."""
    carry: float = Field(0.33, gt=0, le=10)
    """The weight of each layer against the next. 1 is the paper's plain mean; less learns in fewer steps."""
    side_weight: float = Field(2, ge=0, le=100)
    """The weight of an edge of any other relation against one of the predicted relation."""
    content: int = Field(64, ge=0, le=4_096)
    """Node features are reduced to this many columns and projected into the start. 0 leaves them out."""


class LightGCN(EmbeddingModel[LightGCNSettings]):
    """Learned vectors, averaged over neighbourhoods. Pairs are scored by dot product."""

    settings_class = LightGCNSettings

    def _train(self, graph: Graph, relation: Relation) -> np.ndarray:
        settings, contents = self.settings, self._encode_contents(graph)
        others = [name for name in graph.relations if name != relation.name]
        side = settings.side_weight * build_adjacency(graph, others, weighted=False)

        def build_links(known: Relation) -> sparse.csr_array:
            return side + build_adjacency(graph.with_relation(known), [known.name], weighted=False)

        build_encoder = partial(GraphEncoder, contents=contents, layers=settings.layers, carry=settings.carry)
        trainer = build_trainer(graph, relation, settings, build_encoder)
        vectors = train_embeddings(trainer, relation, lambda known: normalize_adjacency(build_links(known)))
        has_signal = build_links(relation).sum(axis=1) > 0
        for content in contents:
            has_signal[content.rows] |= content.vectors.any(axis=1)
        vectors[~has_signal] = 0
        return vectors

    def _encode_contents(self, graph: Graph) -> list[ProjectedContent]:
        settings, contents = self.settings, []
        for node_type, features in graph.features.items() if settings.content else ():
            vectors = encode_dense(features, settings.content, settings.seed)
            projection = Parameter(vectors.shape[1], settings.dimensions, settings.l2)
            contents.append(ProjectedContent(get_type_slices(graph)[node_type], vectors, projection))
        return contents
