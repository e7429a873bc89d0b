"""Transition and basket co-occurrence tables, queried with a source's latest targets."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from lacunary.kernels.linalg import multiply_sparse
from lacunary.links.features import rows
from lacunary.links.features.context import Arrays, TrainingContext
from lacunary.links.features.histories import Histories, Sequences, get_all_histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals import queries
from lacunary.links.signals.base import Feature, FeatureGroup, PairBlock
from lacunary.links.signals.low_rank import compute_leading_vectors
from lacunary.links.signals.neighbours import TableSignal, choose_table_width, compute_co_occurrence, serialize_table
from lacunary.links.signals.vectors import EmbeddingPair, normalize_vectors, pad_rows

FOLLOWERS_OF_THE_LAST = "followers of the last"
_MAX_EVENTS = 3_000_000
_MAX_BASKET_SIZE = 50


class Transitions(TableSignal):
    family = "order"

    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters | None:
        if not view.task.ordered_relations:
            return None
        recent_queries = {"a short memory": queries.SHORT, "the last": queries.LAST, "a long memory": queries.LONG}
        all_queries = recent_queries | {"the one before": queries.PREVIOUS}
        if view.relation.disliked is not None:
            all_queries["all that was seen"] = queries.SHORT | {"disliked_too": True}
        tables = {
            "followers": {"queries": all_queries, "keys": 3},
            "next items": {"queries": {"the last": queries.LAST, "a short memory": queries.SHORT}, "keys": 1},
            "forerunners": {"queries": recent_queries, "keys": 1},
            "second neighbours": {"queries": recent_queries, "keys": 1},
        }
        sequences = get_all_histories(view).get_sequences(None)
        if build_basket_matrix(sequences, view.shape[1]).shape[0] < 0.9 * len(sequences.targets):
            tables["basket mates"] = {"queries": recent_queries, "keys": 1}
        parameters = {"window": 10, "fade": 0.7, "rank": max(1, min(96, view.shape[1] // 8)), "seed": settings.seed}
        return {
            "tables": tables,
            "factors": recent_queries,
            "kept": choose_table_width(view),
            "sample": 1_000,
            "powers": [0.5, 0.5, 0.3],
        } | parameters

    @classmethod
    def train(cls, view: View, parameters: Parameters, context: TrainingContext) -> Arrays:
        sequences = get_all_histories(view).get_sequences(max(10, _MAX_EVENTS // view.shape[0]))
        baskets = build_basket_matrix(sequences, view.shape[1])
        later = build_successor_matrix(sequences, parameters["window"], parameters["fade"])
        tables = {
            "followers": compute_co_occurrence(baskets, later @ baskets, parameters),
            "next items": compute_co_occurrence(baskets, build_successor_matrix(sequences, 1, 1) @ baskets, parameters),
            "forerunners": compute_co_occurrence(baskets, later.T.tocsr() @ baskets, parameters),
        }
        adjacency = tables["followers"] + tables["forerunners"]
        if "basket mates" in parameters["tables"]:
            tables["basket mates"] = compute_co_occurrence(baskets, baskets, parameters)
            adjacency += tables["basket mates"]
        second_order_parameters = parameters | {"powers": [0, 0.5, 0.3], "sample": 100}
        tables["second neighbours"] = compute_co_occurrence(adjacency.T.tocsr(), adjacency, second_order_parameters)
        learned = {name: values for table in tables.items() for name, values in serialize_table(*table).items()}
        symmetric = adjacency + adjacency.T
        vectors = multiply_sparse(symmetric, compute_leading_vectors(symmetric, parameters["rank"], parameters["seed"]))
        return learned | {"vectors": normalize_vectors(vectors), "places": _compute_positions(sequences, view.shape[1])}

    def iter_groups(self) -> Iterator[FeatureGroup]:
        yield from super().iter_groups()
        vectors = pad_rows(self.learned["vectors"], self.view.shape[1])
        for name, query in self.parameters["factors"].items():
            embedding = EmbeddingPair(partial(_compute_profiles, query, vectors), lambda: vectors)
            yield embedding.build_cosine_group(f"transition factors of {name}", "order", is_score=True)
        names = (
            "target: mean place in a history",
            "target: share of its events that are last",
            "target: lead in place",
        )
        yield FeatureGroup([Feature(name, "order") for name in names], self._compute_position_features)

    def _compute_position_features(self, pairs: PairBlock) -> list[np.ndarray]:
        """Compare how late the target typically comes in a history with how late the source's last targets do."""
        positions = self.view.get_or_compute(
            (self, "places"), lambda: pad_rows(self.learned["places"], self.view.shape[1])
        )
        recent = queries.compute_query_weights(queries.SHORT, pairs.histories)
        source_positions = recent @ positions[:, 0] / recent.sum(axis=1).clip(1e-9)
        mean, last = positions[pairs.targets].T
        return [mean, last, mean - source_positions[pairs.groups]]


def _compute_profiles(query: queries.HistoryQuery, vectors: np.ndarray, histories: Histories) -> np.ndarray:
    return multiply_sparse(queries.compute_query_weights(query, histories), vectors)


def _index_baskets(sequences: Sequences) -> np.ndarray:
    starts = (np.diff(sequences.groups, prepend=-1) != 0) | (np.diff(sequences.baskets_since, prepend=-1) != 0)
    return np.cumsum(starts) - 1


def build_basket_matrix(sequences: Sequences, target_count: int, liked_only: bool = False) -> sparse.csr_array:
    """Return a matrix with a row per basket, in order. An item of a large basket weighs less."""
    basket_indices = _index_baskets(sequences)
    sizes = np.bincount(basket_indices)
    baskets = rows.from_entries(
        basket_indices, sequences.targets, sizes[basket_indices] ** -0.5, (len(sizes), target_count)
    )
    return rows.subsample_rows(
        rows.filter_entries(baskets, sequences.liked) if liked_only else baskets, _MAX_BASKET_SIZE
    )


def build_successor_matrix(sequences: Sequences, window: int, decay: float) -> sparse.csr_array:
    """Return a matrix from each basket to its source's next `window` baskets, each weighted `decay` times the
    previous.
    """
    remaining = sequences.baskets_since[np.flatnonzero(np.diff(_index_baskets(sequences), prepend=-1))]
    basket_indices = np.arange(len(remaining))
    bounds, later = rows.concatenate_ranges(basket_indices + 1, basket_indices + 1 + np.minimum(remaining, window))
    gaps = later - rows.expand_row_indices(bounds) - 1
    return sparse.csr_array(
        ((decay**gaps).astype(np.float32), later.astype(np.int32), bounds), (len(basket_indices), len(basket_indices))
    )


def _compute_positions(sequences: Sequences, target_count: int) -> np.ndarray:
    """Return, per target, how late its events come in their histories and how often last; both shrunk to the mean."""
    sizes = np.diff(sequences.bounds)[sequences.groups]
    lateness = 1 - sequences.baskets_since / sizes
    counts = np.bincount(sequences.targets, minlength=target_count)
    measures = (lateness, sequences.baskets_since == 0)
    prior = 3 / max(len(lateness), 1)
    means = [
        (np.bincount(sequences.targets, values, target_count) + prior * values.sum()) / (counts + 3)
        for values in measures
    ]
    return np.stack(means, axis=1).astype(np.float32)
