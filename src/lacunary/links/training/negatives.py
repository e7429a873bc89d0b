"""Negative sampling: uniform non-edges, and non-edges that popularity or proximity alone cannot separate from edges."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from lacunary.graph import Relation
from lacunary.graph.events import pack_pairs
from lacunary.graph.metapaths import MetaPath, iter_meta_paths
from lacunary.links.features.snapshot import Hop
from lacunary.links.features.view import View

HARD_NEGATIVE_KINDS = ("degree-matched", "hard")
_TRIES = 12
_MAX_PATHS = 200


def sample_non_edges(
    relation: Relation, sources: np.ndarray, targets: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `size` distinct non-edges, drawn uniformly from these sources and targets; fewer if the graph is nearly
    complete.
    """
    pairs = np.zeros((2, 0), np.int32)
    for _ in range(20):
        if pairs.shape[1] >= size or not len(sources) or not len(targets):
            break
        drawn = np.stack([rng.choice(sources, size + size // 8), rng.choice(targets, size + size // 8)]).astype(
            np.int32
        )
        pairs = np.hstack([pairs, drawn[:, is_non_edge(relation, *drawn)]])
        ends = pairs if relation.directed else np.sort(pairs, axis=0)
        pairs = pairs[:, np.sort(np.unique(pack_pairs(*ends), return_index=True)[1])]
    return pairs[0, :size], pairs[1, :size]


def is_non_edge(relation: Relation, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return a mask of the pairs that are neither edges nor self-loops."""
    return ~relation.contains(sources, targets) & ((sources != targets) | (not relation.is_within_type))


def list_edges_once(relation: Relation, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges, with each undirected edge in one random direction."""
    sources, targets = relation.get_endpoints()
    if relation.directed:
        return sources, targets
    ends = np.stack([sources, targets])[:, sources < targets]
    sources, targets = np.where(rng.random(ends.shape[1]) < 0.5, ends, ends[::-1])
    return sources, targets


def sample_hard_negatives(
    view: View, positives: Relation, edges: np.ndarray, pool: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield, for each of HARD_NEGATIVE_KINDS, a target from `pool` per edge that the source is not linked to; -1 if
    none is found.
    """
    sources, targets = edges
    in_pool = np.zeros(view.shape[1] + 1, bool)
    in_pool[pool] = True
    by_degree = pool[np.argsort(view.target_degrees[pool], kind="stable")]
    sample_matched = partial(_sample_degree_matched, view, by_degree, rng)
    for draw, starts in ((sample_matched, targets), (partial(_sample_nearby, view, rng), sources)):
        negative_targets = np.full(len(sources), -1)
        for _ in range(_TRIES):
            pending = np.flatnonzero(negative_targets < 0)
            tried = draw(starts[pending])
            is_valid = in_pool[tried] & is_non_edge(positives, sources[pending], tried.clip(0))
            negative_targets[pending[is_valid]] = tried[is_valid]
        yield negative_targets


def _sample_degree_matched(
    view: View, ordered: np.ndarray, rng: np.random.Generator, targets: np.ndarray
) -> np.ndarray:
    """Sample a target of the same degree, or of a near one if few have it, from a pool that is `ordered` by degree."""
    degrees, target_degrees = view.target_degrees[ordered], view.target_degrees[targets]
    low, high = np.searchsorted(degrees, target_degrees, "left"), np.searchsorted(degrees, target_degrees, "right")
    widening = np.where(high - low < 5, 3, 0)
    return ordered[rng.integers((low - widening).clip(0), (high + widening).clip(max=len(ordered)))]


def _sample_nearby(view: View, rng: np.random.Generator, sources: np.ndarray) -> np.ndarray:
    """Return the end of a random walk from each source along a random meta-path of two or three steps; -1 at a dead
    end.
    """
    longer = (
        path for path in iter_meta_paths(view.graph, view.task.step.start, 3, view.task.step.end) if len(path) > 1
    )
    paths = view.get_or_compute("walk paths", lambda: list(islice(longer, _MAX_PATHS)))
    path_indices = rng.integers(len(paths), size=len(sources))
    ends = np.full(len(sources), -1)
    for index in np.unique(path_indices):
        ends[path_indices == index] = _walk(view, paths[index], sources[path_indices == index], rng)
    return ends


def _walk(view: View, path: MetaPath, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    for step in path:
        matrix = view.snapshot.get_operator(Hop(step, "count"))
        start, stop = matrix.indptr[nodes], matrix.indptr[nodes + 1]
        moves = (nodes >= 0) & (stop > start)
        nodes = np.full(len(nodes), -1)
        nodes[moves] = matrix.indices[rng.integers(start[moves], stop[moves])]
    return nodes
