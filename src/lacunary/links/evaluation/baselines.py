"""Standard baseline recommenders, each tuned on a validation split of the data that the model may see."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from lacunary.console import track
from lacunary.graph import Graph
from lacunary.graph.core import from_keys
from lacunary.graph.events import pack_pairs
from lacunary.kernels.linalg import multiply_sparse
from lacunary.kernels.sparse_products import find_largest_columns, find_largest_products, fuse_rankings
from lacunary.links.features import rows
from lacunary.links.features.context import TrainingContext
from lacunary.links.features.histories import Histories, get_all_histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.inference.engine import build_blocked_matrix
from lacunary.links.pairs import BLOCK_SOURCES, Pairs
from lacunary.links.signals.als import ALS, choose_factor_count
from lacunary.links.signals.base import RetrievalRequest, Signal
from lacunary.links.signals.conversions import SOURCE_OTHER_EVENTS, build_other_events_retrieval
from lacunary.links.signals.ease import EASE, compute_precision_matrix
from lacunary.links.signals.neighbours import Neighbours, compute_co_occurrence
from lacunary.links.signals.queries import HistoryQuery, TableQuery, build_channel_query, build_identity_query
from lacunary.links.signals.transitions import build_basket_matrix, build_successor_matrix
from lacunary.links.signals.vectors import plan_history_limits, take_stored_rows
from lacunary.links.split_kind import SplitKind
from lacunary.links.training import splits
from lacunary.metrics.ranking import compute_ndcg
from lacunary.runtime.threads import map_concurrently

FindTargets = Callable[[RetrievalRequest], np.ndarray]

_TUNING_SOURCES = 1_000
_EASE_SIDE, _CHEAP_EASE_SIDE = 7_000, 3_000
_EASE_HEAD, _EASE_COVERED = 4_000, 0.7
_PEERS = 1_000


@dataclass(frozen=True)
class Baseline:
    build: Callable[..., FindTargets]
    """Builds the finder from a view and one setting of the grid."""
    grid: list[dict[str, Any]]


def iter_baseline_lists(
    graph: Graph,
    name: str,
    kind: SplitKind,
    sources: np.ndarray,
    k: int,
    allowed: np.ndarray,
    repeats: bool,
    seed: int,
) -> Iterator[tuple[str, dict[str, Any], Pairs]]:
    """Yield each applicable baseline's name, best setting and lists. Popular targets fill lists that are too short."""
    rng = np.random.default_rng(seed)
    split = splits.split_for_validation(graph, name, kind, repeats, rng)
    tuning, view = View.from_graph(split.visible, name), View.from_graph(graph, name)
    tuning_sources = np.sort(rng.permutation(np.unique(split.hidden.get_endpoints()[0]))[:_TUNING_SOURCES])
    relevant = rows.take_rows(split.hidden.matrix, tuning_sources)
    fillers = [_sort_by_popularity(each_view, None) for each_view in (tuning, view)]

    def compute_tuning_ndcg(baseline: Baseline, setting: dict[str, Any]) -> float:
        lists = _build_lists(
            tuning, baseline.build(tuning, **setting), fillers[0], tuning_sources, k, np.ones_like(allowed), repeats
        )
        hits = rows.get_values(relevant, lists.groups, lists.targets) > 0
        return float(compute_ndcg(lists.groups[hits], lists.offsets[hits] + 1, np.diff(relevant.indptr), k).sum())

    for label, baseline in track(_list_baselines(view, repeats, seed).items(), "Tuning baselines"):
        setting = (
            max(baseline.grid, key=partial(compute_tuning_ndcg, baseline))
            if len(baseline.grid) > 1
            else baseline.grid[0]
        )
        if baseline.build is _build_popularity:
            fillers = [_sort_by_popularity(each_view, **setting) for each_view in (tuning, view)]
        yield (
            label,
            setting,
            _build_lists(view, baseline.build(view, **setting), fillers[1], sources, k, allowed, repeats),
        )


def _list_baselines(view: View, repeats: bool, seed: int) -> dict[str, Baseline]:
    def build_grid(**values: Any) -> list[dict[str, Any]]:
        return [dict(zip(values, setting, strict=True)) for setting in product(*values.values())]

    baselines = {"popularity": Baseline(_build_popularity, build_grid(fraction=[None]))}
    if view.relation.times is not None:
        baselines["recent popularity"] = Baseline(_build_popularity, build_grid(fraction=[0.1, 0.01, 0.03, 0.25, 0.5]))
    if repeats:
        baselines["own most frequent"] = Baseline(_build_source_frequency, build_grid(fade=[1.0, 0.9, 0.7]))
    if len(view.task.event_relations) > 1:
        baselines[SOURCE_OTHER_EVENTS] = Baseline(
            _build_other_events, build_grid(fade=[0.8, 0.3, 0.97] if view.task.ordered_relations else [1.0])
        )
    if view.task.ordered_relations:
        baselines["last item's followers"] = Baseline(_build_followers, build_grid(window=[1, 5]))
    baselines["item-kNN"] = Baseline(_build_item_knn, build_grid(neighbours=[20, 100], alpha=[0.25, 0.5]))
    baselines["RP3beta"] = Baseline(_build_rp3beta, build_grid(alpha=[0.7, 1.0], beta=[0.0, 0.25, 0.5]))
    has_popular_head = np.sort(view.target_degrees)[-_EASE_HEAD:].sum() >= _EASE_COVERED * view.source_matrix.nnz
    if has_popular_head or min(view.shape) <= _EASE_SIDE:
        baselines["EASE"] = Baseline(
            _build_ease, build_grid(ridge=[10, 50, 200, 800] if min(view.shape) <= _CHEAP_EASE_SIDE else [40, 300])
        )
    width = min(128, choose_factor_count(*view.shape))
    sizes = [(max(2, width // 2), 10.0, 3.0), (width, 30.0, 10.0), (width, 30.0, 40.0)]
    baselines["ALS"] = Baseline(
        partial(_build_als, seed=seed),
        [dict(zip(("width", "regularisation", "confidence"), size, strict=True)) for size in sizes],
    )
    return baselines


def _build_lists(
    view: View, find: FindTargets, popular: np.ndarray, sources: np.ndarray, k: int, allowed: np.ndarray, repeats: bool
) -> Pairs:
    popular = popular[allowed[popular]]
    credits = 1 / np.arange(1, k + 1, dtype=np.float32)[None]

    def build_block(block: np.ndarray) -> np.ndarray:
        histories = Histories(view, block)
        request = RetrievalRequest(histories, k, allowed, build_blocked_matrix(histories, repeats))
        rankings = find(request).astype(np.int32)
        return fuse_rankings(rankings[None], credits, k, popular, view.shape[1], rows.to_arrays(request.blocked), k)

    blocks = np.split(sources, range(BLOCK_SOURCES, len(sources), BLOCK_SOURCES))
    return Pairs.from_padded(sources, np.vstack(list(map_concurrently(build_block, blocks))))


def _sort_by_popularity(view: View, fraction: float | None) -> np.ndarray:
    """Return all targets, sorted by their sources among the latest `fraction` of events, and then by degree."""
    recent: np.ndarray = np.zeros(view.shape[1])
    if fraction is not None:
        events = view.snapshot.get_events_by_source(view.relation.name)[1]
        events = events.take(view.relation.contains(events.sources, events.targets))
        late = events.take(np.asarray(events.times) >= np.quantile(np.asarray(events.times), 1 - fraction))
        recent = np.bincount(np.unique(pack_pairs(late.sources, late.targets)) & 0xFFFFFFFF, minlength=view.shape[1])
    return np.lexsort((-view.target_degrees, -recent)).astype(np.int32)


def _build_popularity(view: View, fraction: float | None) -> FindTargets:
    best = _sort_by_popularity(view, fraction)

    def find(request: RetrievalRequest) -> np.ndarray:
        nothing = np.zeros((0, len(request.histories), 0), np.int32)
        credits = np.zeros((0, 0), np.float32)
        return fuse_rankings(
            nothing,
            credits,
            0,
            best[request.allowed[best]],
            view.shape[1],
            rows.to_arrays(request.blocked),
            request.count,
        )

    return find


def _build_source_frequency(view: View, fade: float) -> FindTargets:
    def compute_counts(histories: Histories) -> sparse.csr_array:
        events = histories.get_sequences(None)
        # Of two that are as frequent, the later comes first.
        weights = fade**events.baskets_since + 1e-3 / (1 + events.baskets_since)
        keys, pair_indices = np.unique(pack_pairs(events.groups, events.targets), return_inverse=True)
        return from_keys(keys, np.bincount(pair_indices, weights), histories.edges.shape) * histories.edges

    return build_identity_query(view, compute_counts).find


def _build_other_events(view: View, fade: float) -> FindTargets:
    return build_other_events_retrieval(view, fade).find


def _build_followers(view: View, window: int) -> FindTargets:
    """Return a baseline that ranks targets by how often they follow a source's targets within `window` baskets."""
    sequences = get_all_histories(view).get_sequences(None)
    baskets = build_basket_matrix(sequences, view.shape[1], liked_only=True)
    parameters = {"powers": [0, 0, 0], "sample": 2_000, "kept": 100}
    table = compute_co_occurrence(baskets, build_successor_matrix(sequences, window, 0.7) @ baskets, parameters)
    return TableQuery(lambda histories: histories.get_decayed_weights(0), lambda: table).find


def _build_item_knn(view: View, neighbours: int, alpha: float) -> FindTargets:
    """Aiolli's asymmetric cosine (2013). An `alpha` of 0.5 is the plain one, which favours the rarest targets."""
    tables = {"kNN": {"channel": "edges", "queries": {"history": _build_history_query(view)}, "keys": 1}}
    parameters = {"tables": tables, "powers": [0, 1 - alpha, alpha], "sample": 1_000, "kept": neighbours}
    return _train_retrieval(Neighbours, view, parameters)


def _build_rp3beta(view: View, alpha: float, beta: float) -> FindTargets:
    """A walk of three steps (Paudel et al., 2016), through each source's thousand likeliest peers."""
    out, back = (
        rows.to_arrays(sparse.csr_array(matrix * rows.count_degrees(matrix).clip(1)[:, None] ** -alpha))
        for matrix in (view.source_matrix, view.target_matrix)
    )
    penalties = (view.target_degrees.clip(1) ** -beta).astype(np.float32)

    def find(request: RetrievalRequest) -> np.ndarray:
        edges = request.histories.edges
        no_blocked = rows.to_arrays(sparse.csr_array((edges.shape[0], view.shape[0])))
        nearest, probabilities = find_largest_products(
            rows.to_arrays(edges), back, np.ones(view.shape[0], np.float32), no_blocked, _PEERS
        )
        peers = rows.from_padded(nearest, probabilities, view.shape[0])
        return find_largest_products(
            rows.to_arrays(peers), out, penalties * request.scales, rows.to_arrays(request.blocked), request.count
        )[0]

    return find


def _build_ease(view: View, ridge: float) -> FindTargets:
    """Solve exactly through the smaller side, as X (X'X + cI)^-1 = (XX' + cI)^-1 X; or else among the most popular
    targets.
    """
    if view.shape[0] > min(view.shape[1], _EASE_SIDE):
        parameters = {
            "models": {"EASE": {"channel": "edges", "queries": {"history": _build_history_query(view)}}},
            "targets": _EASE_SIDE if view.shape[1] <= _EASE_SIDE else _EASE_HEAD,
        }
        return _train_retrieval(EASE, view, parameters | {"ridge": ridge, "dropout": 0.0, "source_power": 0.0})
    kernel = compute_precision_matrix(view.target_matrix, ridge)
    blocks = (view.target_matrix[start : start + 2_000] for start in range(0, view.shape[1], 2_000))
    diagonal = 1 - np.concatenate([(block * multiply_sparse(block, kernel)).sum(axis=1) for block in blocks])

    scaled = sparse.csr_array(view.target_matrix * (-ridge / diagonal)[:, None], dtype=np.float32)

    def find(request: RetrievalRequest) -> np.ndarray:
        histories = request.histories
        scores = np.ascontiguousarray(multiply_sparse(scaled, take_stored_rows(kernel, histories.sources).T).T)
        scores[histories.edges.nonzero()] += 1
        targets = np.arange(view.shape[1], dtype=np.int32)
        best = find_largest_columns(scores, targets, request.allowed, rows.to_arrays(request.blocked), request.count)
        return np.where(histories.degrees[:, None] > 0, best, -1)

    return find


def _build_als(view: View, width: int, regularisation: float, confidence: float, seed: int) -> FindTargets:
    fields = {"factors": width, "regularisation": regularisation, "confidence": confidence, "passes": 10, "seed": seed}
    return _train_retrieval(ALS, view, fields | {"disliked": False} | plan_history_limits(view))


def _build_history_query(view: View) -> HistoryQuery:
    """Return the query that weights all of a source's targets equally."""
    return build_channel_query(view, max_count=view.shape[1])


def _train_retrieval(signal_class: type[Signal], view: View, parameters: Parameters) -> FindTargets:
    """Train a signal with a baseline's parameters, and return its only retrieval."""
    signal = signal_class(view, parameters, signal_class.train(view, parameters, TrainingContext()))
    [retrieval] = signal.get_retrievals().values()
    return retrieval.find
