"""Streams of random walks. Nodes are in the global numbering of `graph.union`; -1 pads a short walk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lacunary.graph.core import Graph
from lacunary.graph.metapaths import MetaPath
from lacunary.graph.union import build_adjacency, embed_block
from lacunary.kernels.walks import sample_biased_walks, sample_cyclic_walks

_CHUNK_TOKENS = 2**18


@dataclass(frozen=True)
class Walker:
    """A sampler of random walks of one kind."""

    draw: Callable[[np.ndarray, int], np.ndarray]
    """Maps start nodes and a seed to an array with one walk per row."""
    length: int
    starts: np.ndarray
    """The nodes that have a first step."""
    degree: np.ndarray
    """Each node's weighted degree in the walked graph, which approximates its visit frequency."""

    def stream(self, walk_count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield `walk_count` walks in chunks of bounded size. Every start is used once before any is used again."""
        chunk_size = max(1, _CHUNK_TOKENS // self.length)
        pending_starts = self.starts[:0]
        for walked_count in range(0, walk_count if len(self.starts) else 0, chunk_size):
            size = min(chunk_size, walk_count - walked_count)
            while len(pending_starts) < size:
                pending_starts = np.concatenate([pending_starts, rng.permutation(self.starts)])
            yield self.draw(pending_starts[:size], int(rng.integers(2**62)))
            pending_starts = pending_starts[size:]


def build_node2vec_walker(
    graph: Graph, relations: Sequence[str] | None, length: int, p: float = 1, q: float = 1
) -> Walker:
    """Return weighted walks over the named relations (by default all), in both directions. p = q = 1 is DeepWalk."""
    matrix = build_adjacency(graph, relations)
    is_even = bool((matrix.data == matrix.data[:1]).all())
    totals = np.zeros(0) if is_even else np.append(0, np.cumsum(matrix.data, dtype=np.float64))

    def draw(starts: np.ndarray, seed: int) -> np.ndarray:
        return sample_biased_walks(matrix.indptr, matrix.indices, totals, starts, length, float(p), float(q), seed)

    return Walker(draw, length, np.flatnonzero(np.diff(matrix.indptr)), matrix.sum(axis=1))


def build_meta_path_walker(graph: Graph, path: MetaPath, length: int) -> Walker:
    """Return unweighted walks that repeat a meta-path, which must end in the type that it starts from."""
    if path[0].start != path[-1].end:
        raise ValueError("A meta-path must return to its first node type to be repeated.")
    blocks = [embed_block(graph, step.build_matrix(graph), step.start, step.end) for step in path]
    offsets = np.cumsum([0, *(block.nnz for block in blocks[:-1])])
    indptrs = np.stack([block.indptr for block in blocks]) + offsets[:, None]
    indices = np.concatenate([block.indices for block in blocks])

    def draw(starts: np.ndarray, seed: int) -> np.ndarray:
        return sample_cyclic_walks(indptrs, indices, starts, length, seed)

    degrees = np.diff(indptrs)
    return Walker(draw, length, np.flatnonzero(degrees[0]), degrees.sum(axis=0))
