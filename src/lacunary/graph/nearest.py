"""Approximate nearest neighbours of unit vectors, at a bounded cost per vector."""

import numpy as np

_CLUSTER_SIZE = 256
_CANDIDATE_COUNT = 2_048


def find_nearest_neighbours(
    vectors: np.ndarray, neighbour_count: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return arrays of node, neighbour and cosine.

    A node is compared with about 2,048 nodes of the nearest clusters.
    """
    neighbour_count = min(neighbour_count, len(vectors) - 1)
    centres = _fit_centres(vectors, np.random.default_rng(seed))
    assigned = _assign_clusters(vectors, centres)
    clusters = np.split(np.argsort(assigned, kind="stable"), np.cumsum(np.bincount(assigned, None, len(centres)))[:-1])
    sizes = np.array([len(cluster) for cluster in clusters])
    results = []
    for index, cluster in enumerate(clusters):
        order = np.argsort(-(centres @ centres[index]), kind="stable")
        order = np.append(index, order[order != index])
        near_clusters = order[: np.searchsorted(np.cumsum(sizes[order]), _CANDIDATE_COUNT) + 1]
        pool = np.concatenate([clusters[other] for other in near_clusters])
        for start in range(0, len(cluster), _CLUSTER_SIZE):
            nodes, others = cluster[start : start + _CLUSTER_SIZE], np.roll(pool, -start)[: 2 * _CANDIDATE_COUNT]
            cosines = vectors[nodes] @ vectors[others].T
            np.fill_diagonal(cosines, -2)
            best = np.argpartition(-cosines, neighbour_count, axis=1)[:, :neighbour_count]
            results.append(
                (np.repeat(nodes, neighbour_count), others[best].ravel(), np.take_along_axis(cosines, best, 1).ravel())
            )
    starts, ends, weights = map(np.concatenate, zip(*results, strict=True))
    return starts, ends, weights


def _fit_centres(vectors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return cluster centres from three steps of spherical k-means on a sample."""
    size = min(-(-len(vectors) // _CLUSTER_SIZE), 4_096)
    sample = vectors[rng.permutation(len(vectors))[: 40 * size]]
    centres = sample[:size].copy()
    for _ in range(3):
        np.add.at(centres, _assign_clusters(sample, centres), sample)
        centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-12)
    return centres


def _assign_clusters(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    starts = range(0, len(vectors), 4_096)
    return np.concatenate([(vectors[start : start + 4_096] @ centres.T).argmax(axis=1) for start in starts])
