"""Collects the training examples of each hold-out round, up to a budget.

In the first round, a pilot sample with every feature selects the features that the other examples get.
"""

from dataclasses import dataclass, replace

import numpy as np

from lacunary.graph import Relation
from lacunary.kernels.lanes import LANES
from lacunary.links.extractor import FeatureExtractor
from lacunary.links.features import rows
from lacunary.links.inference.scorer import Scorer
from lacunary.links.pairs import Pairs
from lacunary.links.settings import LinkSettings
from lacunary.links.split_kind import SplitKind
from lacunary.links.training import pilot, retrieval
from lacunary.links.training.examples import PairExamples, build_pair_examples, compute_exposure, sample_training_pairs
from lacunary.links.training.lists import ListExampleBuilder, ListExamples
from lacunary.links.training.queries import LabelledQueries, build_training_queries
from lacunary.links.training.ranker import train_blend
from lacunary.links.training.splits import EdgeSplit
from lacunary.runtime.cluster import Mapper

_MIN_ROUND_SIZE = 1_500
_PAIR_SOURCES, _MIN_PAIR_EDGES, _PAIR_EDGES = 12_000, 12_000, {"standard": 70_000, "full": 150_000}
_LISTS = 24_000
_MIN_HITS, _MAX_HITS = {SplitKind.RANDOM: 11_000, SplitKind.TIME: 24_000, SplitKind.LAST: 24_000}, 40_000
"""The hidden edges among the candidates of all training lists."""
_HITS_PER_EDGE, _HITS_PER_SOURCE = 0.018, 0.55
"""A larger graph can spare the time for more."""
_PILOT_SOURCES, _PILOT_EDGES = 2_000, 5_000
_COLD_SOURCES = 20
"""The pair pilot starts with this many sources that have no visible edge, so that their features are selected."""
_RETRIEVAL_LISTS, _RETRIEVAL_HITS = 1_500, 2_500
_VALIDATION_FRACTION = 0.15
_MAX_COUNTED_HITS = 8
"""Further hits in one list add little information."""


@dataclass(frozen=True)
class HoldoutRound:
    split: EdgeSplit
    extractor: FeatureExtractor
    """On the split's visible graph."""


class _Collector:
    def __init__(
        self, full_relation: Relation, settings: LinkSettings, mapper: Mapper, rng: np.random.Generator
    ) -> None:
        self.full_relation = full_relation
        self.settings = settings
        self.mapper = mapper
        self.rng = rng
        self.selects_features = settings.preset == "standard" and settings.select_features
        self.ids: list[str] = []
        """The features that the pilot chose."""


class PairCollector(_Collector):
    def __init__(
        self, full_relation: Relation, settings: LinkSettings, mapper: Mapper, rng: np.random.Generator
    ) -> None:
        super().__init__(full_relation, settings, mapper, rng)
        self.examples: list[PairExamples] = []
        self.pilot: PairExamples
        """With every feature."""
        # The remaining budget. The minimum of edges takes precedence over the limit on sources.
        self._remaining_sources = _PAIR_SOURCES
        self._remaining_min_edges: float = _MIN_PAIR_EDGES
        self._remaining_edges: float = _PAIR_EDGES[settings.preset]

    @property
    def has_enough(self) -> bool:
        return self._remaining_min_edges < _MIN_ROUND_SIZE

    def collect(self, holdout_round: HoldoutRound, budget_fraction: float) -> None:
        """Collect `budget_fraction` of the remaining budget."""
        edges = rows.count_degrees(holdout_round.split.hidden.matrix)
        warm = holdout_round.extractor.view.source_degrees > 0
        sources = self.rng.permutation(len(edges)).astype(np.int32)
        if not self.ids:
            cold = np.flatnonzero(~warm[sources] & (edges[sources] > 0))[:_COLD_SOURCES]
            sources = np.append(sources[cold], np.delete(sources, cold))
        source_count = max(
            int(budget_fraction * self._remaining_sources),
            len(_take_until(sources, edges, budget_fraction * self._remaining_min_edges)),
        )
        sources = _take_until(sources[:source_count], edges, budget_fraction * self._remaining_edges)
        pilot_count = 0
        if not self.ids:
            max_count = max(_PILOT_SOURCES, len(_take_until(sources, edges * warm, _PILOT_EDGES / 3)))
            pilot_count = len(_take_until(sources[:max_count], edges * warm, _PILOT_EDGES))
            self._run_pilot(holdout_round, sources[:pilot_count])
        if len(sources) > pilot_count:
            self.examples.append(self._sample_examples(holdout_round, sources[pilot_count:], self.ids)[1])
        self._remaining_sources = max(self._remaining_sources - len(sources), 0)
        self._remaining_min_edges -= edges[sources].sum()
        self._remaining_edges -= edges[sources].sum()

    def _run_pilot(self, holdout_round: HoldoutRound, sources: np.ndarray) -> None:
        self.ids = all_ids = list(holdout_round.extractor.plan.features)
        pairs, self.pilot = self._sample_examples(holdout_round, sources, all_ids)
        if self.selects_features:
            self.ids = pilot.select_pair_features(
                holdout_round.extractor, all_ids, self.pilot, pairs, self.settings.seed
            )
        self.examples.append(self.pilot.select_features(all_ids, self.ids))

    def _sample_examples(
        self, holdout_round: HoldoutRound, sources: np.ndarray, ids: list[str]
    ) -> tuple[Pairs, PairExamples]:
        split, extractor = holdout_round.split, holdout_round.extractor
        pairs, kinds = sample_training_pairs(
            extractor.view, split, self.full_relation, sources, self.settings.repeats, self.rng
        )
        return pairs, build_pair_examples(extractor, ids, pairs, kinds, self.mapper, split.oversampling)


class ListCollector(_Collector):
    def __init__(
        self, full_relation: Relation, settings: LinkSettings, mapper: Mapper, rng: np.random.Generator, kind: SplitKind
    ) -> None:
        super().__init__(full_relation, settings, mapper, rng)
        self.examples: list[ListExamples] = []
        self.generator = retrieval.build_default_generator(settings)
        # By source index, so that a source is in the validation set in every round or in none.
        self.is_validation = rng.random(full_relation.matrix.shape[0]) < _VALIDATION_FRACTION
        self._sampling_scorer: Scorer | None = None
        self._recall = 1.0
        """The fraction of hidden edges that the pilot's candidates contained."""
        # What is still needed.
        self._remaining_lists = _LISTS
        hit_budget = _HITS_PER_EDGE * full_relation.edge_count + _HITS_PER_SOURCE * len(self.is_validation)
        self._remaining_hits = float(np.clip(hit_budget, _MIN_HITS[kind], _MAX_HITS))

    @property
    def has_enough(self) -> bool:
        return min(self._remaining_lists, self._remaining_hits) < _MIN_ROUND_SIZE

    def sample_queries(self, split: EdgeSplit, budget_fraction: float) -> LabelledQueries:
        """Return at most `budget_fraction` of the lists that are still needed."""
        max_count = int(budget_fraction * self._remaining_lists)
        sources = self.rng.permutation(np.flatnonzero(rows.count_degrees(split.hidden.matrix))).astype(np.int32)
        return build_training_queries(split, sources[:max_count], self.rng).take_first(max_count)

    def collect(self, holdout_round: HoldoutRound, queries: LabelledQueries, budget_fraction: float) -> None:
        """Collect `budget_fraction` of the remaining budget."""
        hits = rows.count_degrees(queries.relevant).clip(max=_MAX_COUNTED_HITS)
        indices = np.arange(len(queries))
        pilot_count = 0
        if not self.ids:
            self._choose_retrievers(
                holdout_round, queries.take(_take_until(indices[:_RETRIEVAL_LISTS], hits, _RETRIEVAL_HITS))
            )
            pilot_count = len(_take_until(indices[:_PILOT_SOURCES], hits, _PILOT_EDGES))
            self._run_pilot(holdout_round, queries.take(indices[:pilot_count]))
        indices = _take_until(indices, hits, budget_fraction * self._remaining_hits / self._recall)
        if len(indices) > pilot_count:
            self.examples += self._create_builder(holdout_round).build_examples(
                queries.take(indices[pilot_count:]), self.mapper
            )
        self._remaining_lists -= len(indices)
        self._remaining_hits -= self._recall * hits[indices].sum()

    def _choose_retrievers(self, holdout_round: HoldoutRound, queries: LabelledQueries) -> None:
        if len(queries) and holdout_round.extractor.view.shape[1] > self.settings.candidates:
            self.generator = retrieval.choose_retrievers(
                holdout_round.extractor, queries, self.generator, self.settings.repeats, self.selects_features
            )

    def _run_pilot(self, holdout_round: HoldoutRound, queries: LabelledQueries) -> None:
        plan = holdout_round.extractor.plan
        self.ids = all_ids = list(plan.features)
        builder = self._create_builder(holdout_round)
        parts = builder.build_examples(queries, self.mapper)
        sampling_scorer = train_blend(
            plan, all_ids, ListExamples.concatenate([part.subsample_misses(None, self.rng) for part in parts])
        )
        lists = ListExamples.concatenate(
            [parts.pop().subsample_misses(sampling_scorer, self.rng) for _ in range(len(parts))]
        )
        training = lists.filter_lists(~lists.is_validation)
        if self.selects_features:
            sample = builder.generate_candidates(queries.take_first(4 * LANES))
            self.ids = pilot.select_list_features(
                holdout_round.extractor, all_ids, training, sample, self._remaining_hits
            )
        self.examples.append(lists.select_features(all_ids, self.ids))
        self._sampling_scorer = (
            sampling_scorer
            if self.ids == all_ids
            else train_blend(plan, self.ids, training.select_features(all_ids, self.ids))
        )
        self._recall = (lists.labels.sum() + 1) / (queries.relevant.nnz + 1)

    def _create_builder(self, holdout_round: HoldoutRound) -> ListExampleBuilder:
        split, extractor = holdout_round.split, holdout_round.extractor
        if extractor.view.task.step.end in extractor.view.graph.features:
            # A target with content and no edge may well be new, as one that lost all its edges is.
            split = replace(split, oversampling=None)
        exposure = compute_exposure(extractor.view, split, self.full_relation, 1)
        repeats = self.settings.repeats
        return ListExampleBuilder(
            extractor,
            self.generator,
            tuple(self.ids),
            split.hidden,
            repeats,
            self.is_validation,
            exposure,
            self._sampling_scorer,
        )


def _take_until(items: np.ndarray, sizes: np.ndarray, total: float) -> np.ndarray:
    """Return the shortest prefix of `items` whose sizes sum to `total`."""
    if total <= 0:
        return items[:0]
    return items[: np.searchsorted(np.cumsum(sizes[items], dtype=np.float64), total) + 1]
