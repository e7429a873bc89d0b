"""Source-target pairs grouped by source, which are the unit of work of every signal."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lacunary.kernels.lanes import LANES
from lacunary.kernels.ranks import argsort_within_lists

BLOCK_SOURCES = 8 * LANES
BLOCK_PAIRS = 50_000


@dataclass(frozen=True)
class Pairs:
    """Pairs in CSR layout: source `sources[k]` is paired with `targets[bounds[k]:bounds[k + 1]]`."""

    sources: np.ndarray
    bounds: np.ndarray
    targets: np.ndarray

    @staticmethod
    def group_by_source(sources: np.ndarray, targets: np.ndarray) -> tuple[Pairs, np.ndarray]:
        """Group parallel arrays by source. Also return each grouped pair's index in the input."""
        order = np.argsort(sources, kind="stable")
        ordered = sources[order]
        starts = np.flatnonzero(np.diff(ordered, prepend=-2))
        bounds = np.append(starts, len(order))
        return Pairs(ordered[starts].astype(np.int32), bounds, targets[order].astype(np.int32)), order

    @staticmethod
    def from_lists(sources: np.ndarray, lists: list[np.ndarray]) -> Pairs:
        """Build pairs from one array of targets per source."""
        bounds = np.cumsum([0, *map(len, lists)])
        return Pairs(sources.astype(np.int32), bounds, np.concatenate([np.zeros(0, np.int32), *lists], dtype=np.int32))

    @staticmethod
    def from_padded(sources: np.ndarray, targets: np.ndarray) -> Pairs:
        """Build pairs from a matrix with a row of targets per source, padded with -1."""
        return Pairs(sources, np.append(0, (targets >= 0).sum(axis=1).cumsum()), targets[targets >= 0])

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def groups(self) -> np.ndarray:
        """For each pair, the index of its source in `sources`."""
        return np.repeat(np.arange(len(self.sources), dtype=np.int32), np.diff(self.bounds))

    @cached_property
    def pair_sources(self) -> np.ndarray:
        """For each pair, the node index of its source."""
        return self.sources[self.groups]

    @cached_property
    def offsets(self) -> np.ndarray:
        """For each pair, its index within its source's list."""
        return np.arange(len(self)) - self.bounds[self.groups]

    def argsort_by_score(self, scores: np.ndarray) -> np.ndarray:
        """Return the stable order that sorts each source's pairs by descending score."""
        return argsort_within_lists(scores.astype(np.float64, copy=False), self.bounds.astype(np.int64, copy=False))

    def to_matrix(self, width: int) -> sparse.csr_array:
        """Return a binary CSR matrix of shape (len(sources), width)."""
        return sparse.csr_array((np.ones(len(self), np.float32), self.targets, self.bounds), (len(self.sources), width))

    def to_lists(self) -> list[np.ndarray]:
        return np.split(self.targets, self.bounds[1:-1]) if len(self.sources) else []

    def slice_sources(self, start: int, stop: int) -> Pairs:
        """Return the pairs of `sources[start:stop]`."""
        bounds = self.bounds[start : stop + 1]
        return Pairs(self.sources[start:stop], bounds - bounds[0], self.targets[bounds[0] : bounds[-1]])

    def filter(self, keep_mask: np.ndarray) -> Pairs:
        """Return the pairs in `keep_mask`. Every source remains, possibly with no pairs."""
        return Pairs(self.sources, np.append(0, np.cumsum(keep_mask))[self.bounds], self.targets[keep_mask])

    def iter_blocks(self) -> Iterator[Pairs]:
        """Yield the pairs in order, in blocks of bounded size. A source with very many pairs spans several blocks."""
        start = 0
        while start < len(self):
            first = int(np.searchsorted(self.bounds, start, "right")) - 1
            last = min(first + BLOCK_SOURCES, len(self.sources))
            while last - first > LANES and self.bounds[last] - start > BLOCK_PAIRS:
                last -= LANES
            stop = min(int(self.bounds[last]), start + 2 * BLOCK_PAIRS)
            bounds = self.bounds[first : last + 1].clip(start, stop) - start
            yield Pairs(self.sources[first:last], bounds, self.targets[start:stop])
            start = stop
