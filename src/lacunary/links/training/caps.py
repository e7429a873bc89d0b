"""Handles degrees that were capped when the data was collected, as by "your twelve favourites" or "the last fifty".

Once edges are hidden, a node that is still at the cap has none to find. Trees would learn that, and on the whole
graph rule out every node at the cap. So at a capped end, non-edges are drawn from the nodes that lost edges.
"""

import numpy as np

from lacunary.graph import Relation

_MIN_NODES, _MIN_FRACTION = 15, 0.01
_DROP_FACTOR = 4


def is_capped(degrees: np.ndarray) -> bool:
    """Whether the degree histogram has a common degree above 1, after which it drops far faster than before."""
    counts = np.append(np.bincount(degrees, minlength=3), 0)
    below, middle, above = counts[1:-2], counts[2:-1], counts[3:]
    is_common = middle >= max(_MIN_NODES, _MIN_FRACTION * counts[1:].sum())
    return bool((is_common & (_DROP_FACTOR * above * np.maximum(below, middle) < middle**2)).any())


def compute_capped_exposure(full: Relation, visible: Relation, hidden: Relation, end: int) -> np.ndarray | None:
    """Return each source's (`end` 0) or target's (1) hidden fraction of edges, scaled to mean 1; None unless that end
    is capped.
    """
    size = full.matrix.shape[end]
    degrees, visible_degrees, hidden_degrees = (
        np.bincount(part.get_endpoints()[end], minlength=size) for part in (full, visible, hidden)
    )
    if not is_capped(degrees) or not hidden_degrees.any():
        return None
    fractions, has_edges = (
        hidden_degrees / (visible_degrees + hidden_degrees).clip(1),
        visible_degrees + hidden_degrees > 0,
    )
    return np.where(has_edges, fractions / fractions[has_edges].mean(), 1)


def resample_nodes(nodes: np.ndarray, weights: np.ndarray | None, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return a pool in which each of `nodes` occurs in proportion to its weight."""
    if weights is None or not len(nodes) or not np.ptp(weights[nodes]):
        return nodes
    return nodes.repeat(rng.multinomial(size, weights[nodes] / weights[nodes].sum(dtype=np.float64)))
