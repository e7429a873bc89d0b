"""Feature sources: fitted transforms that give a vector for each node of one type, including new nodes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy import special
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.storage import stored
from lacunary.graph import Features, TableFeatures
from lacunary.graph.content import ContentEncoder
from lacunary.graph.core import find_indices
from lacunary.graph.features import ColumnKind
from lacunary.graph.skipgram import train_skipgram
from lacunary.graph.walks import build_node2vec_walker
from lacunary.kernels.linalg import multiply_sparse

_MAX_UNREDUCED_WIDTH, _MAX_ONE_HOT_NODES, _MAX_QUANTILES = 32, 256, 1_000


@stored("NormalScores", "node_type", "quantiles", "axes")
@dataclass(frozen=True)
class NormalScores:
    """Number columns as normal scores of their ranks, zero where missing."""

    node_type: str
    quantiles: list[np.ndarray]
    """For each column, an array of shape (2, knots): values and their normal scores."""
    axes: np.ndarray | None = None

    @staticmethod
    def fit(node_type: str, features: Features) -> NormalScores:
        quantiles = []
        for column in _split_numeric_columns(features)[0]:
            values, counts = np.unique(column.drop_nulls().to_numpy(), return_counts=True)
            scores = special.ndtri((counts.cumsum() - (counts - 1) / 2) / (counts.sum() + 1))
            knots = np.linspace(0, len(values) - 1, min(len(values), _MAX_QUANTILES)).astype(int)
            quantiles.append(np.stack([values[knots], scores[knots]]) if len(values) else np.zeros((2, 1)))
        return NormalScores(node_type, quantiles)

    def __call__(self, operators: GraphOperators, features: dict[str, Features]) -> np.ndarray:
        scores = np.zeros((operators.graph.count_nodes(self.node_type), len(self.quantiles)), np.float32)
        for index, column in enumerate(_split_numeric_columns(features[self.node_type])[0]):
            scores[:, index] = np.where(column.is_null(), 0, np.interp(column.to_numpy(), *self.quantiles[index]))
        return _project(scores, self.axes)


@stored("Words", "node_type", "encoder", "axes")
@dataclass(frozen=True)
class ContentComponents:
    """Principal components of words, categories, or a wide matrix."""

    node_type: str
    encoder: ContentEncoder
    axes: np.ndarray | None

    def __call__(self, operators: GraphOperators, features: dict[str, Features]) -> np.ndarray:
        content = _split_numeric_columns(features[self.node_type])[1]
        assert content is not None
        return normalize(_project(self.encoder.transform(content), self.axes))


@stored("NodeVectors", "node_type", "ids", "vectors")
@dataclass(frozen=True)
class NodeVectors:
    """Embeddings of the training graph's nodes. A new node gets the normalized mean of its neighbours' embeddings."""

    node_type: str
    ids: dict[str, pl.Series]
    vectors: dict[str, np.ndarray]

    @staticmethod
    def from_global_vectors(operators: GraphOperators, node_type: str, vectors: np.ndarray) -> NodeVectors:
        """Split `vectors`, which has a row for every node of the graph, by node type."""
        return NodeVectors(
            node_type,
            operators.graph.ids,
            {name: vectors[type_slice] for name, type_slice in operators.type_slices.items()},
        )

    def __call__(self, operators: GraphOperators, features: dict[str, Features]) -> np.ndarray:
        return self.embed_all_nodes(operators)[operators.type_slices[self.node_type]]

    def embed_all_nodes(self, operators: GraphOperators) -> np.ndarray:
        """Return an embedding for every node of the graph, by global index."""
        vectors = np.zeros((operators.node_count, self.vectors[self.node_type].shape[1]), np.float32)
        is_new = np.zeros(operators.node_count, bool)
        for name, ids in self.ids.items():
            positions = find_indices(ids, operators.graph.ids[name])
            vectors[operators.type_slices[name]] = self.vectors[name][positions] * (positions >= 0)[:, None]
            is_new[operators.type_slices[name]] = positions < 0
        for _ in range(2 * is_new.any()):
            vectors[is_new] = normalize(multiply_sparse(operators.adjacency[is_new], vectors))
        return vectors


@stored("Identity", "node_type", "ids")
@dataclass(frozen=True)
class OneHotIdentity:
    """One-hot node ids, for a type with few nodes, such as venues."""

    node_type: str
    ids: pl.Series

    def __call__(self, operators: GraphOperators, features: dict[str, Features]) -> np.ndarray:
        positions = find_indices(self.ids, operators.graph.ids[self.node_type])
        return (positions[:, None] == np.arange(len(self.ids))).astype(np.float32)


type FeatureSource = NormalScores | ContentComponents | NodeVectors | OneHotIdentity
"""Calling a source returns a vector for each node of its type. A zero row means no data."""


def fit_sources(operators: GraphOperators, features: dict[str, Features], width: int, seed: int) -> list[FeatureSource]:
    """Return each type's numeric and content sources, of at most `width` columns, and one-hot ids for small types."""
    sources: list[FeatureSource] = []
    for node_type, type_features in features.items():
        numbers = NormalScores.fit(node_type, type_features)
        if (scores := numbers(operators, features)).any():
            sources.append(replace(numbers, axes=_fit_svd_axes(scores, width, seed)))
        if (content := _split_numeric_columns(type_features)[1]) is not None and content.present.any():
            sources.append(_fit_content_components(node_type, content, width, seed))
    max_one_hot_nodes = min(_MAX_ONE_HOT_NODES, 4 * width, operators.node_count // 10)
    return sources + [
        OneHotIdentity(name, ids) for name, ids in operators.graph.ids.items() if len(ids) <= max_one_hot_nodes
    ]


def fit_node_sources(
    operators: GraphOperators, features: dict[str, Features], node_type: str, seed: int
) -> list[FeatureSource]:
    """Return sources as wide as the memory budget allows, plus DeepWalk if the graph has no attributes."""
    sources = fit_sources(operators, features, int(np.clip(2**25 // operators.node_count, 32, 512)), seed)
    return sources if features else [*sources, _fit_deepwalk(operators, node_type, seed)]


def _fit_content_components(node_type: str, content: Features, width: int, seed: int) -> ContentComponents:
    encoder = ContentEncoder.fit(content)
    encoded = encoder.transform(content)
    axes = _fit_svd_axes(encoded, width, seed)
    if axes is not None and axes.shape[1] > _MAX_UNREDUCED_WIDTH:
        # Scaling each axis by its standard deviation damps the noisy components without truncating them.
        axes *= (_subsample_rows(encoded) @ axes).std(axis=0)
    return ContentComponents(node_type, encoder, axes)


def _fit_deepwalk(operators: GraphOperators, node_type: str, seed: int) -> NodeVectors:
    """Return 64-dimensional DeepWalk embeddings of all nodes."""
    walker = build_node2vec_walker(operators.graph, None, 40)
    vectors = train_skipgram(walker, max(5_000, min(2 * len(walker.starts), 500_000)), dimensions=64, seed=seed)
    return NodeVectors.from_global_vectors(operators, node_type, normalize(vectors))


def _split_numeric_columns(features: Features) -> tuple[pl.DataFrame, Features | None]:
    """Return the numeric columns, and the other features or None. A wide matrix counts as other features."""
    if isinstance(features, TableFeatures):
        others: dict[str, ColumnKind] = {name: kind for name, kind in features.kinds.items() if kind != "number"}
        return features.frame.drop(others), TableFeatures(features.frame[list(others)], others) if others else None
    if features.values.shape[1] > _MAX_UNREDUCED_WIDTH:
        return pl.DataFrame(), features
    values = features.values if isinstance(features.values, np.ndarray) else features.values.toarray()
    return pl.DataFrame(np.where(features.present[:, None], values, np.nan), orient="row").fill_nan(None), None


def _subsample_rows(matrix: Any) -> Any:
    return matrix[:: matrix.shape[0] // 100_000 + 1]


def _fit_svd_axes(matrix: Any, width: int, seed: int) -> np.ndarray | None:
    """Return up to `width` right singular vectors as columns, or None if `matrix` needs no reduction."""
    if matrix.shape[1] <= _MAX_UNREDUCED_WIDTH:
        return None
    sample = _subsample_rows(matrix)
    return randomized_svd(sample, min(width, *sample.shape), n_iter=3, random_state=seed)[2].T


def _project(matrix: Any, axes: np.ndarray | None) -> np.ndarray:
    """Return `matrix @ axes`, or the dense `matrix` if `axes` is None."""
    if axes is not None:
        return matrix @ axes
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
