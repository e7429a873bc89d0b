"""Propagates a block of sources along chains, computing shared prefixes once."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lacunary.kernels import lanes
from lacunary.kernels.lanes import ALL_LANES, LANES, ONE_LANE, Lanes
from lacunary.kernels.rows import allocate_aligned
from lacunary.kernels.sparse_products import Csr
from lacunary.links.features.histories import Histories
from lacunary.links.features.rows import count_degrees, expand_row_indices, to_arrays
from lacunary.links.features.snapshot import Hop
from lacunary.links.features.view import View

Prefix = tuple[Hop, ...]

_EDGE_WORK, _BUDGETED_EDGE_WORK, _GATHERED_EDGE_WORK = 4.5, 12.0, 1.0
_ROW_WORK, _GATHERED_ROW_WORK = 25.0, 2.0
_SORTED_ROWS = 4_096
_MIN_EDGES_FOR_ONE_LANE = 100_000
"""With fewer edges, states are small anyway, and compiling the one-lane kernels does not pay off."""


@dataclass(frozen=True)
class PrefixTree:
    """A trie of chain prefixes, so that a shared prefix is propagated once."""

    prefix: Prefix
    is_requested: bool
    branches: tuple[PrefixTree, ...]

    @staticmethod
    def from_prefixes(prefixes: Collection[Prefix], start: Prefix = ()) -> PrefixTree:
        depth = len(start)
        children = dict.fromkeys(prefix[: depth + 1] for prefix in prefixes if prefix[:depth] == start != prefix)
        return PrefixTree(
            start, start in prefixes, tuple(PrefixTree.from_prefixes(prefixes, prefix) for prefix in children)
        )


@dataclass
class LaneState:
    """The mass that each of up to LANES sources has propagated to the nodes of one type."""

    values: np.ndarray
    rows: np.ndarray
    touched: np.ndarray
    lanes: Lanes

    def clear(self) -> None:
        lanes.clear_rows(self.values, self.rows, self.lanes)

    def collect_rows(self) -> None:
        """Update `rows` from the marks in `touched`."""
        self.rows = lanes.take_touched(self.touched)


class Propagator:
    """A hop over at most `exact_edges` edges is exact. Over more, each source follows its `budget` strongest edges."""

    def __init__(self, view: View, exact_edges: int, budget: int) -> None:
        self.view = view
        self.exact_edges = exact_edges
        self.budget = budget

    @contextmanager
    def acquire_state(self, node_type: str, source_count: int) -> Iterator[LaneState]:
        """Yield a pooled state, which the caller must clear or overwrite. Reuse limits the cost to the touched rows."""
        state_lanes = (
            ONE_LANE if source_count == 1 and self.view.source_matrix.nnz >= _MIN_EDGES_FOR_ONE_LANE else ALL_LANES
        )
        pool: list[LaneState] = self.view.get_or_compute(("spare states", node_type, len(state_lanes)), list)
        try:
            state = pool.pop()
        except IndexError:
            size = self.view.graph.count_nodes(node_type)
            touched = np.zeros(size // 8 * 8 + 8, np.uint8)
            state = LaneState(allocate_aligned(size, len(state_lanes)), np.zeros(0, np.int32), touched, state_lanes)
        yield state
        pool.append(state)

    def propagate(self, histories: Histories, start: int, tree: PrefixTree) -> Iterator[tuple[Prefix, LaneState]]:
        """Yield the state after each requested prefix, for LANES sources from `start`.

        A state is valid until the next.
        """
        return self._traverse(histories, start, tree, None)

    def _traverse(
        self, histories: Histories, start: int, tree: PrefixTree, state: LaneState | None
    ) -> Iterator[tuple[Prefix, LaneState]]:
        sources = histories.sources[start : start + LANES]
        for branch in tree.branches:
            hop = branch.prefix[-1]
            with self.acquire_state(hop.step.end, len(histories)) as reached:
                if state is None:
                    _apply_first_hop(histories.get_first_hop(hop), start, reached)
                else:
                    self._apply_hop(hop, state, reached)
                if hop.step.end == self.view.task.step.start:
                    # A path back through the source repeats a shorter one.
                    stored = np.flatnonzero(sources >= 0)
                    reached.values[sources[stored], stored] = 0
                if branch.is_requested:
                    yield branch.prefix, reached
                yield from self._traverse(histories, start, branch, reached)

    def estimate_work(self, histories: Histories, prefixes: Collection[Prefix]) -> dict[Prefix, float]:
        """Return the estimated cost of the last hop of each of these prefixes, and of each of their own prefixes."""
        all_prefixes = {prefix[:depth]: None for prefix in prefixes for depth in range(1, len(prefix) + 1)}
        costs = dict.fromkeys(all_prefixes, 0.0)
        for start in range(0, len(histories), LANES):
            for prefix, state in self.propagate(histories, start, PrefixTree.from_prefixes(all_prefixes)):
                costs[prefix] += len(state.touched) / 8 + 10_000
                for longer in (longer for longer in all_prefixes if longer[:-1] == prefix):
                    costs[longer] += min(self._estimate_hop_work(longer[-1], state))
        return costs

    def _estimate_hop_work(self, hop: Hop, state: LaneState) -> tuple[float, float]:
        """Return the cost of pushing from the state's rows, and of gathering over every edge.

        Both give the same result.
        """
        matrix = self.view.snapshot.get_operator(hop)
        edge_count = lanes.count_outgoing_edges(matrix.indptr, state.rows)
        row_work = _ROW_WORK * len(state.rows)
        if matrix.nnz > self.exact_edges:
            return _BUDGETED_EDGE_WORK * min(edge_count, LANES * self.budget) + 3 * row_work, np.inf
        return _EDGE_WORK * edge_count + row_work, _GATHERED_EDGE_WORK * matrix.nnz + _GATHERED_ROW_WORK * matrix.shape[
            1
        ]

    def _apply_hop(self, hop: Hop, state: LaneState, out: LaneState) -> None:
        matrix = self.view.snapshot.get_operator(hop)
        push_work, gather_work = self._estimate_hop_work(hop, state)
        if gather_work < push_work:
            incoming, ends, out.rows = self.view.get_or_compute(
                ("by degree", hop), lambda: _sort_incoming_by_degree(matrix)
            )
            lanes.gather(*incoming, ends, state.values, out.values, out.lanes)
            return
        out.clear()
        indptr, ends, weights = to_arrays(matrix)
        arguments = (indptr, ends, weights, state.values, state.rows, out.values, out.touched, out.lanes)
        if matrix.nnz > self.exact_edges:
            means = self.view.get_or_compute(
                ("mean weights", hop), lambda: matrix.sum(axis=1) / np.maximum(count_degrees(matrix), 1)
            )
            lanes.push_within_budget(*arguments, means, self.budget)
        else:
            lanes.push(*arguments)
        out.collect_rows()


def _apply_first_hop(first_hops: sparse.csr_array, start: int, out: LaneState) -> None:
    indptr, indices, weights = to_arrays(first_hops)
    out.clear()
    lanes.scatter_first_hop(indptr[start : start + LANES + 1], indices, weights, out.values, out.touched)
    out.collect_rows()


def _sort_incoming_by_degree(matrix: sparse.csr_array) -> tuple[Csr, np.ndarray, np.ndarray]:
    """Return the transpose in the layout of `lanes.gather`, and the reachable rows.

    Sorting in runs keeps writes local.
    """
    transposed = matrix.T.tocsr()
    sizes = np.diff(transposed.indptr)
    ends = np.lexsort((sizes, np.arange(len(sizes)) // _SORTED_ROWS)).astype(np.int32)
    return to_arrays(transposed[ends]), ends, np.flatnonzero(sizes).astype(np.int32)


@contextmanager
def mask_blocked(state: LaneState, blocked: sparse.csr_array, start: int) -> Iterator[None]:
    """Temporarily zero a state on the targets wherever its source's row of `blocked` has an entry."""
    indptr = blocked.indptr[start : start + LANES + 1]
    cells = (blocked.indices[indptr[0] : indptr[-1]], expand_row_indices(indptr))
    saved = state.values[cells]
    state.values[cells] = 0
    yield
    state.values[cells] = saved
