"""User-kNN: the similarity of the source to its peers that have the target.

Peers are first the other sources, and then any node that lists targets: a paper's references, a category's members.
"""

from collections.abc import Iterator
from dataclasses import astuple
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse

from lacunary.graph.metapaths import Step, list_steps
from lacunary.kernels.user_knn import (
    MAX_PEERS,
    MEASURES,
    STATISTICS,
    compute_overlap_features,
    compute_weight_features,
    solve_local_ease,
)
from lacunary.links.features import rows
from lacunary.links.features.histories import Histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.snapshot import NEIGHBOUR_LIMIT, Hop
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import (
    CompositeSignal,
    Feature,
    FeatureGroup,
    PairBlock,
    Retrieval,
    Work,
    estimate_read_work,
)
from lacunary.links.signals.queries import TableQuery

_OVERLAPS = [*(f"{statistic} {measure}" for measure, statistic in product(MEASURES, STATISTICS)), "share that overlap"]
_WEIGHTS = ["local EASE", "largest EASE weight", "least EASE weight"]


class UserKNN(CompositeSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters:
        return {
            "sides": plan_peer_steps(view),
            "ridge": 4.0,
            "limit": NEIGHBOUR_LIMIT,
            "by_recency": bool(view.task.ordered_relations),
        }

    def iter_groups(self) -> Iterator[FeatureGroup]:
        sides = [Step(*fields) for fields in self.parameters["sides"]]
        self.peer_sets = {"peers": _Peers(self.view, [], self.parameters)}
        if sides:
            self.peer_sets["peers of any type"] = _Peers(self.view, sides, self.parameters)
        for kind, peers in self.peer_sets.items():
            yield FeatureGroup(
                [Feature(f"{kind}: {name}", "peers") for name in _OVERLAPS],
                peers.compute_overlaps,
                peers.estimate_overlap_work,
            )
            features = [Feature(f"{kind}: {name}", "peers", is_score=name == _WEIGHTS[0]) for name in _WEIGHTS]
            yield FeatureGroup(features, peers.compute_weights, peers.estimate_weight_work)

    def get_retrievals(self) -> dict[str, Retrieval]:
        return {f"{kind}: {_WEIGHTS[0]}": peers.build_retrieval() for kind, peers in self.peer_sets.items()}


def plan_peer_steps(view: View) -> list[list[str]]:
    """Return the other steps that end at the target type, with a directed relation taken one direction at a time."""
    sides = [
        step
        for step in list_steps(view.graph, directions=True)
        if step.end == view.task.step.end and step != view.task.step
    ]
    one_way = (step for step in sides if step.direction != "both" or not view.graph.relations[step.relation].directed)
    return [list(astuple(step)) for step in one_way]


class _Peers:
    """The sources' histories, stacked on the lists of the nodes that `sides` start from."""

    def __init__(self, view: View, sides: list[Step], parameters: Parameters) -> None:
        self.view = view
        self.sides = sides
        self.parameters = parameters

    @cached_property
    def matrix(self) -> sparse.csr_array:
        def get_lists(step: Step) -> sparse.csr_array:
            """A target counts as a member of its own list."""
            lists = self.view.snapshot.get_operator(Hop(step, "count"))
            return lists + sparse.eye_array(lists.shape[0], dtype=np.float32) if step.start == step.end else lists

        return (
            sparse.vstack([self.view.source_matrix, *map(get_lists, self.sides)], "csr")
            if self.sides
            else self.view.source_matrix
        )

    @cached_property
    def lists(self) -> sparse.csr_array:
        return rows.with_data(rows.subsample_rows(self.matrix, self.parameters["limit"]))

    @cached_property
    def holders(self) -> sparse.csr_array:
        """The transpose of `matrix`, subsampled to at most `limit` sources per row."""
        transposed = self.matrix.T.tocsr() if self.sides else self.view.target_matrix
        return rows.with_data(rows.subsample_rows(transposed, self.parameters["limit"]))

    @cached_property
    def degrees(self) -> tuple[np.ndarray, np.ndarray]:
        """The degrees of the peers, and of the targets."""
        return rows.count_degrees(self.matrix), np.bincount(self.matrix.indices, minlength=self.matrix.shape[1]).astype(
            np.float32
        )

    def compute_overlaps(self, pairs: PairBlock) -> np.ndarray:
        holders = rows.to_arrays(self.holders)[:2]
        return compute_overlap_features(
            *self._get_query_arrays(pairs.histories), holders, *self.degrees, pairs.bounds, pairs.targets
        )

    def compute_weights(self, pairs: PairBlock) -> np.ndarray:
        holders = rows.to_arrays(self.holders)[:2]
        return compute_weight_features(
            *self._get_nearest(pairs.histories), holders, self.matrix.shape[0], pairs.bounds, pairs.targets
        )

    def build_retrieval(self) -> Retrieval:
        query = TableQuery(
            lambda histories: rows.from_padded(*self._get_nearest(histories), self.matrix.shape[0]), lambda: self.lists
        )
        return Retrieval(
            query.find, lambda histories: query.estimate_work(histories) | self._estimate_regression_work(histories)
        )

    def estimate_overlap_work(self, pairs: PairBlock) -> Work:
        return {
            (self, "overlaps"): 5 * self._count_peer_visits(pairs.histories)
            + self._estimate_read_work(pairs)
            + 50 * len(pairs)
        }

    def estimate_weight_work(self, pairs: PairBlock) -> Work:
        return self._estimate_regression_work(pairs.histories) | {
            (self, "weights"): self._estimate_read_work(pairs) + 25 * len(pairs)
        }

    def _truncate_histories(self, histories: Histories) -> sparse.csr_array:
        return histories.truncate_rows(histories.edges, self.parameters["limit"], self.parameters["by_recency"])

    def _get_query_arrays(self, histories: Histories) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
        return rows.to_arrays(self._truncate_histories(histories))[:2], histories.degrees, histories.sources

    def _get_nearest(self, histories: Histories) -> tuple[np.ndarray, np.ndarray]:
        """Return each source's nearest peers and their weights. Retrieval and ranking share this regression."""

        def solve() -> tuple[np.ndarray, np.ndarray]:
            lists, holders = rows.to_arrays(self.lists)[:2], rows.to_arrays(self.holders)[:2]
            return solve_local_ease(
                *self._get_query_arrays(histories), lists, holders, *self.degrees, self.parameters["ridge"]
            )

        return histories.get_or_compute(self, solve)

    def _estimate_read_work(self, pairs: PairBlock) -> float:
        return (
            1.25
            * estimate_read_work(16 * self.matrix.shape[0])
            * float(rows.count_degrees(self.holders)[pairs.targets].sum())
        )

    def _count_peer_visits(self, histories: Histories) -> float:
        return float(rows.count_degrees(self.holders)[self._truncate_histories(histories).indices].sum())

    def _estimate_regression_work(self, histories: Histories) -> Work:
        nearest = self._get_nearest(histories)[0]
        items = float(rows.count_degrees(self.lists)[nearest[nearest >= 0]].sum())
        return {
            self: 6 * self._count_peer_visits(histories) + 25 * items + MAX_PEERS**2 / 8 * float((nearest >= 0).sum())
        }
