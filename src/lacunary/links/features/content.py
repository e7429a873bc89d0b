"""Node content as vectors, and the nearest-neighbour relations that are derived from them."""

import numpy as np
from scipy import sparse

from lacunary.graph import Graph, Relation
from lacunary.graph.content import ContentEncoder
from lacunary.graph.core import with_edges
from lacunary.graph.nearest import find_nearest_neighbours
from lacunary.links.features.context import Arrays

_WIDTH = 128
_NEAREST = 10


def fit_encoders(graph: Graph, relation: Relation, seed: int) -> dict[str, ContentEncoder]:
    """Fit an encoder for each end of the relation that has features."""
    node_types = (
        node_type for node_type in dict.fromkeys([relation.target, relation.source]) if node_type in graph.features
    )
    return {node_type: ContentEncoder.fit(graph.features[node_type], _WIDTH, seed) for node_type in node_types}


def encode_content(graph: Graph, encoders: dict[str, ContentEncoder]) -> dict[str, Arrays]:
    """Return, by node type, the reduced `vectors` and, where they were sparse, the CSR arrays of the full ones."""
    content = {}
    for node_type, encoder in encoders.items():
        full_vectors = encoder.transform(graph.features[node_type])
        content[node_type] = {"vectors": encoder.reduce(full_vectors)}
        if not isinstance(full_vectors, np.ndarray) and encoder.basis is not None:
            # Rare words are the most informative, and a low rank loses them first.
            content[node_type] |= {
                "indptr": full_vectors.indptr,
                "words": full_vectors.indices,
                "weights": full_vectors.data,
            }
    return content


def with_content_edges(graph: Graph, content: dict[str, Arrays], seed: int) -> Graph:
    """Link each node to those with the most similar content, so that meta-paths and retrieval can use content."""
    for node_type, arrays in content.items():
        vectors = arrays["vectors"]
        name = f"content of {node_type}"
        while name in graph.drop_derived_relations().relations:
            name += " (derived)"
        relation = Relation(
            name,
            node_type,
            node_type,
            sparse.csr_array((len(vectors), len(vectors))),
            directed=False,
            is_derived=True,
        )
        encoded_nodes = np.flatnonzero(vectors.any(axis=1))
        starts, ends, cosines = (
            find_nearest_neighbours(vectors[encoded_nodes], _NEAREST, seed)
            if len(encoded_nodes) > 1
            else np.zeros((3, 0), int)
        )
        is_similar = cosines > 0
        graph = graph.with_relation(
            with_edges(
                relation, encoded_nodes[starts[is_similar]], encoded_nodes[ends[is_similar]], cosines[is_similar] ** 2.0
            )
        )
    return graph
