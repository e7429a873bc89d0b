"""Trains node embeddings on random walks, by skip-gram with negative sampling."""

import numba
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

from lacunary.console import track
from lacunary.graph.walks import Walker
from lacunary.kernels.rows import allocate_aligned
from lacunary.kernels.skipgram import apply_adagrad, compute_tile_gradients

_TILE = 20
_SHARED_NEGATIVES = 10


def train_skipgram(
    walker: Walker,
    walk_count: int,
    *,
    dimensions: int,
    window: int = 5,
    negatives: float = 1,
    learning_rate: float = 1.2,
    seed: int = 0,
) -> np.ndarray:
    """Return a vector for each node, trained in one pass over `walk_count` walks. An unvisited node is zero."""
    rng, lanes, size = (np.random.default_rng(seed), numba.get_num_threads(), len(walker.degree))
    inputs, outputs = allocate_aligned(size, dimensions), allocate_aligned(size, dimensions)
    inputs[:] = rng.standard_normal(inputs.shape, np.float32) * (0.1 / dimensions**0.5)
    input_squares, output_squares = np.full((2, size), 1e-3, np.float32)
    noise, visited = _build_noise_table(walker.degree), np.zeros(size, bool)
    # Gradients within a batch use the same stale parameters, so a node should rarely repeat in a batch.
    batch = int(np.clip(np.count_nonzero(walker.degree) // (4 * _TILE), 4, 128))
    columns = _TILE + 2 * window + _SHARED_NEGATIVES
    centre_gradients, context_gradients = (np.empty((batch, rows, dimensions), np.float32) for rows in (_TILE, columns))
    walked_count = 0
    with threadpool_limits(1, "blas"):
        for chunk in track(walker.stream(walk_count, rng), "Walking"):
            visited[chunk[chunk >= 0]] = True
            centres, contexts = split_into_tiles(chunk, window)
            drawn = noise[rng.integers(len(noise), size=(len(centres), _SHARED_NEGATIVES))]
            contexts = np.hstack([contexts, drawn])
            for first in range(0, len(centres), batch):
                rate = learning_rate * (1 - (walked_count + len(chunk) * first / len(centres)) / walk_count)
                batch_centres, batch_contexts = (centres[first : first + batch], contexts[first : first + batch])
                compute_tile_gradients(
                    inputs,
                    outputs,
                    batch_centres,
                    batch_contexts,
                    window,
                    float(negatives),
                    centre_gradients,
                    context_gradients,
                )
                apply_adagrad(
                    inputs, input_squares, batch_centres.ravel(), centre_gradients.reshape(-1, dimensions), rate, lanes
                )
                apply_adagrad(
                    outputs,
                    output_squares,
                    batch_contexts.ravel(),
                    context_gradients.reshape(-1, dimensions),
                    rate,
                    lanes,
                )
            walked_count += len(chunk)
    inputs += outputs
    inputs[~visited] = 0
    return inputs


def split_into_tiles(walks: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray]:
    """Return segments of the walks as centres, and the same segments with `window` more nodes on each side."""
    padded = np.pad(walks, ((0, 0), (window, window + -walks.shape[1] % _TILE)), constant_values=-1)
    windows = sliding_window_view(padded, _TILE + 2 * window, axis=1)[:, ::_TILE]
    contexts = windows.reshape(-1, _TILE + 2 * window)
    contexts = contexts[contexts[:, window] >= 0]
    return np.ascontiguousarray(contexts[:, window:-window]), contexts


def _build_noise_table(degree: np.ndarray) -> np.ndarray:
    """Return each node repeated in proportion to degree^0.75: ten times on average, and at least once."""
    weights = degree.astype(np.float64) ** 0.75
    repeats = np.ceil(10 * np.count_nonzero(weights) * weights / max(weights.sum(), 1e-30))
    return np.repeat(np.arange(len(degree), dtype=np.int32), repeats.astype(np.int64))
