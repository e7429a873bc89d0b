"""Views of a node type: feature sources averaged along short meta-paths, or diffused by personalised PageRank."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
from scipy import linalg
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.sources import FeatureSource, NormalScores
from lacunary.attrs.storage import stored
from lacunary.graph import Features
from lacunary.graph.metapaths import MetaPath, iter_meta_paths
from lacunary.kernels.linalg import multiply_sparse

_MAX_PATH_LENGTH, _MAX_PATHS, _BATCH_ROWS = 4, 36, 256
_DAMPINGS, _DIFFUSION_HOPS = (0.7, 0.9), 12

type Route = MetaPath | float
"""A meta-path, or the damping of a personalised PageRank over all relations."""


@stored("View", "source", "route", "centre", "axes")
@dataclass(frozen=True)
class AggregatedView:
    """One feature source, aggregated along one route."""

    source_index: int
    route: Route
    centre: np.ndarray
    axes: np.ndarray
    """Maps the centred view to its term of the projection."""


@stored("Projection", "node_type", "sources", "views", "width")
@dataclass(frozen=True)
class ViewProjection:
    """A linear map from all views of a node to one vector."""

    node_type: str
    sources: list[FeatureSource]
    views: list[AggregatedView]
    width: int

    def __call__(self, operators: GraphOperators, features: dict[str, Features]) -> np.ndarray:
        projected = np.zeros((operators.graph.count_nodes(self.node_type), self.width), np.float32)
        for view, rows in self.iter_centred_views(operators, features):
            # A block's product stays in the cache; the whole one would double the memory.
            for batch in gen_batches(len(rows), _BATCH_ROWS):
                projected[batch] += rows[batch] @ view.axes
        return projected

    def iter_centred_views(
        self, operators: GraphOperators, features: dict[str, Features]
    ) -> Iterator[tuple[AggregatedView, np.ndarray]]:
        """Yield each view and its centred rows, one per node. Nodes that reach no data get zeros."""
        for source_index, source in enumerate(self.sources):
            views_by_route = {view.route: view for view in self.views if view.source_index == source_index}
            for route, rows, reached in _aggregate_routes(
                operators, features, source, list(views_by_route), self.node_type
            ):
                rows -= views_by_route[route].centre
                rows *= reached
                yield views_by_route[route], rows

    def compose(self, matrix: np.ndarray) -> ViewProjection:
        """Return this projection followed by multiplication with `matrix`."""
        views = [replace(view, axes=view.axes @ matrix) for view in self.views]
        return replace(self, views=views, width=matrix.shape[1])


@dataclass(frozen=True)
class LandmarkKernels:
    """The Gram matrix of each view on a sample of nodes. Views are scaled to a mean squared row norm of 1."""

    basis: ViewProjection
    """Each view's axes are its rows at the landmarks."""
    grams: np.ndarray
    """Views x landmarks x landmarks."""

    @staticmethod
    def compute(
        operators: GraphOperators,
        features: dict[str, Features],
        sources: list[FeatureSource],
        node_type: str,
        nodes: np.ndarray,
    ) -> LandmarkKernels:
        """Compute every view of `node_type`, and its Gram matrix on the landmark `nodes`."""
        paths = [(), *islice(iter_meta_paths(operators.graph, node_type, _MAX_PATH_LENGTH), 5_000)]
        path_sources = [
            (path, source_index)
            for path in paths
            for source_index, candidate in enumerate(sources)
            if _get_end_type(path, node_type) == candidate.node_type
        ]
        views, grams = [], []
        for source_index, source in enumerate(sources):
            routes: list[Route] = [
                path for path, path_source_index in path_sources[:_MAX_PATHS] if path_source_index == source_index
            ]
            for route, rows, reached in _aggregate_routes(
                operators, features, source, [*routes, *_DAMPINGS], node_type
            ):
                centre = (rows.sum(axis=0, dtype=np.float64) / max(reached.sum(), 1)).astype(np.float32)
                rows -= centre
                rows *= reached
                mean_square = np.float32(np.einsum("ij,ij->i", rows, rows).mean(dtype=np.float64))
                if mean_square > 1e-6:
                    views.append(AggregatedView(source_index, route, centre, rows[nodes].T / mean_square))
                    grams.append(rows[nodes] @ views[-1].axes)
        stacked = np.array(grams, np.float32).reshape(-1, len(nodes), len(nodes))
        return LandmarkKernels(ViewProjection(node_type, sources, views, len(nodes)), stacked)

    def build_projection(self, weights: np.ndarray, width: int) -> ViewProjection:
        """Return the projection onto the top `width` kernel principal components of the views, weighted by
        `weights`.
        """
        eigenvalues, axes = linalg.eigh(np.tensordot(weights, self.grams, 1))
        components = np.flatnonzero(eigenvalues > 1e-5 * eigenvalues[-1])[::-1][:width]
        axes = (axes[:, components] / np.sqrt(eigenvalues[components])).astype(np.float32)
        weighted = zip(self.basis.views, weights.astype(np.float32), strict=True)
        views = [replace(view, axes=view.axes @ axes * weight) for view, weight in weighted]
        return replace(self.basis, views=views, width=len(components))


def fit_principal_projection(
    operators: GraphOperators,
    features: dict[str, Features],
    sources: list[FeatureSource],
    node_type: str,
    width: int,
    seed: int,
) -> ViewProjection:
    """Return the projection onto the top `width` principal components of all views, estimated on a node sample."""
    if not sources:
        return ViewProjection(node_type, [], [], 0)
    nodes = np.random.default_rng(seed).permutation(operators.graph.count_nodes(node_type))[: 8 * width]
    landmarks = LandmarkKernels.compute(operators, features, sources, node_type, nodes)
    count = len(landmarks.grams)
    return landmarks.build_projection(np.full(count, 1 / max(count, 1)), width)


def _aggregate_routes(
    operators: GraphOperators, features: dict[str, Features], source: FeatureSource, routes: list[Route], node_type: str
) -> Iterator[tuple[Route, np.ndarray, np.ndarray]]:
    """Yield each route, the mean of the source's vectors along it, and a mask of the nodes that reach any data."""
    vectors = source(operators, features)
    # An indicator column is aggregated too, and gives the weight of observed data in each mean.
    rows = np.column_stack([vectors, vectors.any(axis=1)])
    paths = [route for route in routes if isinstance(route, tuple)]
    dampings = [route for route in routes if isinstance(route, float)]
    for route, summed in chain(
        _propagate_along_paths(operators, paths, rows),
        _compute_diffusions(operators, source, rows, node_type, dampings),
    ):
        means = summed[:, :-1] / np.maximum(summed[:, -1:], 1e-12)
        # Content vectors are normalized; numeric scores keep their magnitude.
        yield route, means if isinstance(source, NormalScores) else normalize(means, copy=False), summed[:, -1:] > 1e-12


def _get_end_type(path: MetaPath, start: str) -> str:
    return path[-1].end if path else start


def _propagate_along_paths(
    operators: GraphOperators, paths: list[MetaPath], rows: np.ndarray, suffix: MetaPath = ()
) -> Iterator[tuple[Route, np.ndarray]]:
    """Yield each path and `rows` averaged from its end to its start. Common suffixes are computed once."""
    if () in paths:
        yield suffix, rows
    for step in dict.fromkeys(path[-1] for path in paths if path):
        prefixes = [path[:-1] for path in paths if path[-1:] == (step,)]
        yield from _propagate_along_paths(
            operators, prefixes, operators.average_neighbours(step, rows), (step, *suffix)
        )


def _compute_diffusions(
    operators: GraphOperators, source: FeatureSource, rows: np.ndarray, node_type: str, dampings: list[float]
) -> Iterator[tuple[Route, np.ndarray]]:
    """Yield each damping and the truncated personalised PageRank sum of `rows` at the nodes of `node_type`."""
    type_slice = operators.type_slices[node_type]
    current = operators.pad_to_all_nodes(source.node_type, rows)
    totals = {damping: current[type_slice].copy() for damping in dampings}
    for hop in range(1, _DIFFUSION_HOPS + 1):
        current = multiply_sparse(operators.adjacency, current)
        current /= np.maximum(operators.degree, 1e-30)[:, None]
        for damping, total in totals.items():
            total += damping**hop * current[type_slice]
    yield from totals.items()
