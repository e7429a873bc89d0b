"""The engine, which scores pairs and ranks lists in memory, on node indices."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from lacunary.console import track
from lacunary.links.extractor import FeatureExtractor
from lacunary.links.features import rows
from lacunary.links.features.histories import Histories
from lacunary.links.features.view import View
from lacunary.links.inference.candidates import CandidateGenerator
from lacunary.links.inference.query import ListRules, Queries, RankedLists
from lacunary.links.inference.scorer import Scorer
from lacunary.links.inference.slots import reserve_cold_start_slots, select_within_quotas
from lacunary.links.pairs import BLOCK_PAIRS, BLOCK_SOURCES, Pairs
from lacunary.links.signals.base import PairBlock, RetrievalRequest
from lacunary.runtime.cluster import Mapper, map_on_threads

_MAX_ABS_LOGIT = 30.0
"""Only a known edge scores exactly 1."""
_COLD_START_CANDIDATES = 20
_CANDIDATE_GROWTH_FACTOR = 4


@dataclass(frozen=True)
class Engine:
    extractor: FeatureExtractor
    generator: CandidateGenerator
    classifier: Scorer
    """Gives class-balanced log-odds of an edge against a uniformly drawn non-edge."""
    ranker: Scorer
    fallback: tuple[float, float, float]
    """For a pair with an unknown id: the weights of log(1 + degree) at each end, and a bias."""
    repeats: bool = False
    """Whether a known pair can happen again."""
    cold_start_targets: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    """Targets that were added after the fit and have no edge yet. Lists reserve slots for them."""

    @property
    def view(self) -> View:
        return self.extractor.view

    def score_pairs(self, sources: np.ndarray, targets: np.ndarray, mapper: Mapper = map_on_threads) -> np.ndarray:
        """Return the log-odds of pairs in any order, where -1 is an unknown node.

        Fixed outcomes are plus or minus infinity.
        """
        relation = self.view.relation
        scores = self._score_by_degrees(sources, targets)
        known = np.flatnonzero((sources >= 0) & (targets >= 0))
        scores[known] = self.get_fixed_scores(sources[known], targets[known])
        unresolved_rows = known[np.isnan(scores[known])]
        # An undirected pair is seen from both ends, so that its score does not depend on which comes first.
        ends = np.stack([sources[unresolved_rows], targets[unresolved_rows]])
        pairs, order = Pairs.group_by_source(*(ends if relation.directed else np.hstack([ends, ends[::-1]])))
        blocks = list(pairs.iter_blocks())
        scores_by_end = np.empty(len(pairs))
        scores_by_end[order] = np.concatenate(
            [[], *track(mapper(Engine._classify, self, blocks), "Scoring pairs", len(blocks))]
        )
        scores[unresolved_rows] = (
            scores_by_end.reshape(1 if relation.directed else 2, len(unresolved_rows))
            .mean(axis=0)
            .clip(-_MAX_ABS_LOGIT, _MAX_ABS_LOGIT)
        )
        return scores

    def get_fixed_scores(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return +inf for a known edge that cannot repeat, -inf for a dislike or a self-loop, and otherwise NaN."""
        relation = self.view.relation
        scores = np.full(len(sources), np.nan)
        if not self.repeats:
            scores[relation.contains(sources, targets)] = np.inf
        if relation.disliked is not None:
            scores[replace(relation, matrix=relation.disliked).contains(sources, targets)] = -np.inf
        if relation.is_within_type:
            scores[sources == targets] = -np.inf
        return scores

    def split_queries(self, queries: Queries, rules: ListRules) -> Iterator[np.ndarray]:
        """Yield query indices in blocks that `recommend` answers in bounded memory. At least one block is yielded."""
        size = max(1, min(BLOCK_SOURCES, BLOCK_PAIRS // min(rules.k, self.view.shape[1])))
        return (np.arange(start, min(start + size, len(queries))) for start in range(0, max(len(queries), 1), size))

    def recommend(self, queries: Queries, rules: ListRules) -> RankedLists:
        """Return each query's top `rules.k` targets in order, or all that it may get. The lower index wins a tie."""
        k = min(rules.k, self.view.shape[1])
        histories = queries.build_histories(self.view)
        request = self.build_request(histories, max(self.generator.size, k + k // 4), rules, queries.exclude)
        lists = self._rank_candidates(queries, request, rules)
        keep_mask = select_within_quotas(lists.pairs, k, rules.quotas)
        # Quotas may skip most candidates. Only the affected queries then retrieve more.
        candidate_counts = np.full(len(queries), request.count)
        while (
            rules.quotas
            and (
                is_short := (np.diff(lists.pairs.filter(keep_mask).bounds) < k)
                & (np.diff(lists.pairs.bounds) >= candidate_counts)
            ).any()
        ):
            candidate_counts[is_short] = _CANDIDATE_GROWTH_FACTOR * candidate_counts.max()
            lists = _merge_lists(
                is_short,
                self._rank_candidates(queries, replace(request, count=int(candidate_counts.max())), rules),
                lists,
            )
            keep_mask = select_within_quotas(lists.pairs, k, rules.quotas)
        if len(self.cold_start_targets):
            reserved = reserve_cold_start_slots(lists, k, self.cold_start_targets, self.view.shape[1])
            keep_mask = select_within_quotas(lists.pairs, k, rules.quotas, reserved)
        return RankedLists(
            lists.pairs.filter(keep_mask), lists.scores[keep_mask], lists.columns[:, keep_mask], histories
        )

    def build_request(
        self, histories: Histories, count: int, rules: ListRules, exclude: sparse.csr_array | None = None
    ) -> RetrievalRequest:
        """Return the retrieval request that these rules permit."""
        all_targets = self.view.get_or_compute("everything", lambda: np.ones(self.view.shape[1], bool))
        blocked = build_blocked_matrix(histories, self.repeats and not rules.new_only)
        allowed = all_targets if rules.allowed is None else rules.allowed
        return RetrievalRequest(histories, count, allowed, blocked if exclude is None else blocked + exclude)

    def _classify(self, pairs: Pairs) -> np.ndarray:
        return self.classifier(self.extractor.extract_pair_features(pairs, self.classifier.features))

    def _score_by_degrees(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        source_weight, target_weight, bias = self.fallback
        if not self.view.relation.directed:
            source_weight = target_weight = (source_weight + target_weight) / 2
        from_source = source_weight * np.log1p(np.where(sources < 0, 0, self.view.source_degrees[sources]))
        from_target = target_weight * np.log1p(np.where(targets < 0, 0, self.view.target_degrees[targets]))
        return (from_source + from_target + bias).astype(np.float32)

    def _rank_candidates(self, queries: Queries, request: RetrievalRequest, rules: ListRules) -> RankedLists:
        """Return all candidates of each query in ranked order, or only the top k if no rule needs more."""
        histories = request.histories
        candidates = self._generate_candidates(queries, request)
        is_personal = histories.is_personal[candidates.groups]
        scores = self.generator.get_popularity(self.view)[candidates.targets] / np.float64(self.view.shape[0])
        if is_personal.all():
            columns = self.extractor.extract_list_features(
                PairBlock.from_pairs(candidates, histories), self.ranker.features
            )
        else:
            columns = np.full((len(self.ranker.features), len(candidates)), np.nan, np.float32)
            columns[:, is_personal] = self.extractor.extract_list_features(
                PairBlock.from_pairs(candidates.filter(is_personal), histories), self.ranker.features
            )
        scores = np.where(is_personal, self.ranker(columns), scores)
        order = candidates.argsort_by_score(scores)
        if not rules.quotas and not len(self.cold_start_targets):
            order = order[candidates.offsets < rules.k]
        ranked = Pairs(
            candidates.sources,
            np.searchsorted(candidates.groups[order], np.arange(len(queries) + 1)),
            candidates.targets[order],
        )
        return RankedLists(ranked, scores[order], columns[:, order], histories)

    def _generate_candidates(self, queries: Queries, request: RetrievalRequest) -> Pairs:
        candidates = (
            self.generator.generate(self.extractor, request) if len(queries) else Pairs.from_lists(queries.sources, [])
        )
        if not len(self.cold_start_targets) and queries.only is None:
            return candidates
        matrix = candidates.to_matrix(self.view.shape[1])
        if len(self.cold_start_targets) and len(queries):
            allowed = np.zeros_like(request.allowed)
            allowed[self.cold_start_targets] = request.allowed[self.cold_start_targets]
            cold_candidates = self.generator.generate(
                self.extractor, replace(request, count=_COLD_START_CANDIDATES, allowed=allowed)
            )
            matrix = matrix + cold_candidates.to_matrix(self.view.shape[1])
        if queries.only is not None and queries.restricted is not None:
            permitted = rows.filter_entries(queries.only, request.allowed[queries.only.indices])
            permitted = rows.filter_entries(
                permitted, ~np.isin(rows.pack_entries(permitted), rows.pack_entries(request.blocked))
            )
            matrix = (
                rows.filter_entries(matrix, ~queries.restricted[rows.expand_row_indices(matrix.indptr)]) + permitted
            )
        matrix.sum_duplicates()
        return Pairs(candidates.sources, matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32))


def build_blocked_matrix(histories: Histories, repeats: bool) -> sparse.csr_array:
    """Return the targets that each source must not get: its dislikes, itself and, without `repeats`, its known
    targets.
    """
    blocked = histories.get_channel("disliked")
    if not repeats:
        blocked = blocked + histories.edges if blocked.nnz else histories.edges
    if histories.view.relation.is_within_type:
        stored = np.flatnonzero(histories.sources >= 0)
        blocked = blocked + rows.from_entries(stored, histories.sources[stored], np.ones(len(stored)), blocked.shape)
    return blocked


def _merge_lists(use_first: np.ndarray, first: RankedLists, second: RankedLists) -> RankedLists:
    """Return the lists of `first` for the queries in `use_first`, and those of `second` for the rest."""
    groups = np.append(first.pairs.groups, second.pairs.groups)
    entries = np.flatnonzero(np.append(use_first[first.pairs.groups], ~use_first[second.pairs.groups]))
    entries = entries[np.argsort(groups[entries], kind="stable")]
    bounds = np.searchsorted(groups[entries], np.arange(len(use_first) + 1))
    pairs = Pairs(first.pairs.sources, bounds, np.append(first.pairs.targets, second.pairs.targets)[entries])
    return RankedLists(
        pairs,
        np.append(first.scores, second.scores)[entries],
        np.hstack([first.columns, second.columns])[:, entries],
        first.histories,
    )
