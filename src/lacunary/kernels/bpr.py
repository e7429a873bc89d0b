"""Negative sampling and the gradient of the BPR loss.

A batch is a CSR-like list: the candidates of source s are `candidates[starts[s]:starts[s + 1]]`,
its `positives[s]` true targets first and its negatives after them.
"""

import numpy as np
from numba import njit, prange

from lacunary.kernels.jit import kernel
from lacunary.kernels.random import draw_neighbour, draw_uniform, has_entry, seed_stream
from lacunary.kernels.rows import add_scaled, dot_rows, prefetch

Csr = tuple[np.ndarray, np.ndarray]

_LANES = 64
_PREFETCH_DISTANCE = 6
_MAX_BIASED_TRIES = 8


@njit(inline="always")
def _sample_peer_target(
    state: np.uint64, source: int, known: Csr, transposed: Csr, peers: Csr
) -> tuple[np.uint64, int]:
    """Sample a target of one of the source's peers or, if it has none, of a source that shares a target."""
    if peers[0][source + 1] > peers[0][source]:
        state, peer = draw_neighbour(state, peers[0], peers[1], source)
    else:
        state, shared = draw_neighbour(state, known[0], known[1], source)
        state, peer = draw_neighbour(state, transposed[0], transposed[1], shared)
    if known[0][peer + 1] == known[0][peer]:
        peer = source
    return draw_neighbour(state, known[0], known[1], peer)


@kernel(parallel=True)
def draw_negatives(
    starts: np.ndarray,
    positives: np.ndarray,
    candidates: np.ndarray,
    known: Csr,
    transposed: Csr,
    peers: Csr,
    popular_fraction: float,
    nearby_fraction: float,
    is_within_type: bool,
    seed: int,
) -> None:
    """Fill the batch's negative entries with targets that the source is not linked to.

    A `popular_fraction` is drawn by degree, a `nearby_fraction` from the targets of the source's neighbours, and the
    rest uniformly. `transposed` is the transpose of `known`. Every source with a negative entry must have a known
    target and an unknown one.
    """
    target_count = len(transposed[0]) - 1
    for lane in prange(_LANES):
        for source in range(lane, len(positives), _LANES):
            state = seed_stream(seed, source)
            for entry in range(starts[source] + positives[source], starts[source + 1]):
                state, strategy = draw_uniform(state)
                tries = 0
                while True:
                    state, draw = draw_uniform(state)
                    if tries >= _MAX_BIASED_TRIES or strategy >= popular_fraction + nearby_fraction:
                        target = int(draw * target_count)
                    elif strategy < popular_fraction:
                        target = known[1][int(draw * len(known[1]))]
                    else:
                        state, target = _sample_peer_target(state, source, known, transposed, peers)
                    is_self_loop = is_within_type and target == source
                    if not is_self_loop and not has_entry(known[0], known[1], source, target):
                        break
                    tries += 1
                candidates[entry] = target


@njit(inline="always")
def _convert_scores_to_slopes(scores: np.ndarray, first: int, split: int, stop: int, odds: float) -> float:
    """Replace one source's scores by the loss's derivatives in them, and return the loss.

    A positive i costs log(1 + odds * mean_j exp(s_j - s_i)) over the negatives j.
    """
    max_score = scores[split]
    for entry in range(split, stop):
        max_score = max(max_score, scores[entry])
    total = 0.0
    for entry in range(split, stop):
        scores[entry] = np.exp(scores[entry] - max_score)
        total += scores[entry]
    negative_score = max_score + np.log(odds * total / (stop - split))
    loss = slope_sum = 0.0
    for entry in range(first, split):
        margin = negative_score - scores[entry]
        small = np.exp(-abs(margin))
        slope = (1.0 if margin > 0 else small) / (1 + small)
        loss += max(margin, 0.0) + np.log(1 + small)
        slope_sum += slope
        scores[entry] = -slope
    for entry in range(split, stop):
        scores[entry] *= slope_sum / total
    return loss


@kernel(parallel=True, fastmath=True)
def add_source_gradient(
    starts: np.ndarray,
    positives: np.ndarray,
    candidates: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    odds: float,
    out: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Add the loss's gradient in `sources` to `out`. Return each source's loss, and the derivative in each score."""
    losses = np.zeros(len(positives))
    slopes = np.empty(len(candidates), np.float32)
    last = len(candidates) - 1
    for lane in prange(_LANES):
        for source in range(lane, len(positives), _LANES):
            first, stop = starts[source], starts[source + 1]
            if first == stop:
                continue
            for entry in range(first, stop):
                prefetch(targets, candidates[min(entry + _PREFETCH_DISTANCE, last)])
                slopes[entry] = dot_rows(sources, source, targets, candidates[entry])
            losses[source] = _convert_scores_to_slopes(slopes, first, first + positives[source], stop, odds)
            for entry in range(first, stop):
                add_scaled(out, source, slopes[entry], targets, candidates[entry])
    return losses, slopes


@kernel(parallel=True, fastmath=True)
def add_target_gradient(
    starts: np.ndarray, candidates: np.ndarray, slopes: np.ndarray, sources: np.ndarray, lanes: int, out: np.ndarray
) -> None:
    """Add the loss's gradient in the targets to `out`.

    A target belongs to one lane, which adds its terms in batch order, so `lanes` changes nothing.
    """
    last = len(candidates) - 1
    for lane in prange(lanes):
        low, high = lane * len(out) // lanes, (lane + 1) * len(out) // lanes
        for source in range(len(starts) - 1):
            for entry in range(starts[source], starts[source + 1]):
                upcoming = candidates[min(entry + _PREFETCH_DISTANCE, last)]
                if low <= upcoming < high:
                    prefetch(out, upcoming)
                if low <= candidates[entry] < high:
                    add_scaled(out, candidates[entry], slopes[entry], sources, source)


@kernel(parallel=True, fastmath=True)
def rank_positives(
    starts: np.ndarray, positives: np.ndarray, candidates: np.ndarray, sources: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return each positive's rank, from 1, among its source's negatives. A tie counts against it."""
    offsets = np.cumsum(positives) - positives
    ranks = np.ones(positives.sum(), np.int64)
    for source in prange(len(positives)):
        first = starts[source]
        scores = np.empty(starts[source + 1] - first, np.float32)
        for entry in range(len(scores)):
            scores[entry] = dot_rows(sources, source, targets, candidates[first + entry])
        for positive in range(positives[source]):
            for negative in range(positives[source], len(scores)):
                ranks[offsets[source] + positive] += scores[negative] >= scores[positive]
    return ranks
