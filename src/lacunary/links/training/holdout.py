"""The hold-out rounds of a fit: hide edges, train the signals on the rest, and build examples from the hidden edges."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lacunary.console import track
from lacunary.graph import Graph
from lacunary.links.extractor import FeatureExtractor, train_signals
from lacunary.links.features.chains import Chain
from lacunary.links.features.context import TrainingContext
from lacunary.links.features.plan import Operator, Plan
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals import get_preset_signals
from lacunary.links.split_kind import SplitKind
from lacunary.links.training import retrieval, splits
from lacunary.links.training.collectors import HoldoutRound, ListCollector, PairCollector
from lacunary.links.training.queries import LabelledQueries
from lacunary.links.training.splits import EdgeSplit
from lacunary.runtime.cluster import Mapper
from lacunary.runtime.threads import run_concurrently

_TARGET_HIDDEN_EDGES = {"standard": 25_000, "full": 150_000}
_MAX_ROUNDS, _MAX_WINDOWS = 5, 3
_MIN_HIDDEN_EDGES = 10
_MIXTURE_LISTS = 192
_MAX_SOURCES_FOR_WINDOWS = 20_000
"""With up to this many sources, one time window has few lists, so a fit uses three."""


def plan_operators(view: View, settings: LinkSettings) -> dict[str, Operator]:
    """Return an operator for each signal that applies. This runs only in a fit."""
    planned = {
        name: (signal_type, signal_type.plan(view, settings))
        for name, signal_type in get_preset_signals(settings.preset).items()
    }
    return {
        name: Operator(name, signal_type.version, fields)
        for name, (signal_type, fields) in planned.items()
        if fields is not None
    }


def with_mixtures(
    view: View, operators: dict[str, Operator], settings: LinkSettings, queries: LabelledQueries
) -> dict[str, Operator]:
    """Return the operators with the path mixtures learned from `queries`."""
    chains = [Chain.from_record(fields) for fields in operators["paths"].parameters["chains"]]
    parameters = operators["mixture"].parameters | {"mixtures": retrieval.fit_mixtures(view, chains, settings, queries)}
    return operators | {"mixture": replace(operators["mixture"], parameters=parameters)}


@dataclass
class HoldoutRounds:
    """Runs the rounds, and holds their examples and the first round's selections."""

    graph: Graph
    kind: SplitKind
    operators: dict[str, Operator]
    settings: LinkSettings
    context: TrainingContext
    mapper: Mapper

    def __post_init__(self) -> None:
        self.relation = self.graph.relations[str(self.settings.relation)]
        self.rng = np.random.default_rng(self.settings.seed)
        pair_rng, list_rng = self.rng.spawn(2)
        self.pairs = PairCollector(self.relation, self.settings, self.mapper, pair_rng)
        self.lists = ListCollector(self.relation, self.settings, self.mapper, list_rng, self.kind)
        self.last: HoldoutRound | None = None
        self.full_plan: Plan
        """The plan with all features, as the pilots used it."""

    @property
    def plan(self) -> Plan:
        """The plan with the selected features.

        Content always stays, since `similar`, reasons and new targets use it.
        """
        needed = [retriever.operator for retriever in self.lists.generator.retrievers] + ["content"]
        return self.full_plan.select_features(dict.fromkeys([*self.pairs.ids, *self.lists.ids]), needed)

    def run(self) -> HoldoutRounds:
        settings, name = self.settings, self.relation.name
        hidden_count = settings.holdout * self.relation.edge_count
        if hidden_count < _MIN_HIDDEN_EDGES:
            return self
        round_count = settings.rounds or min(
            _MAX_ROUNDS, math.ceil(_TARGET_HIDDEN_EDGES[settings.preset] / hidden_count)
        )
        windows = settings.rounds or (
            _MAX_WINDOWS if self.relation.matrix.shape[0] <= _MAX_SOURCES_FOR_WINDOWS else round_count
        )
        round_count = {SplitKind.RANDOM: round_count, SplitKind.TIME: min(windows, _MAX_WINDOWS), SplitKind.LAST: 1}[
            self.kind
        ]
        rounds = splits.iter_training_splits(
            self.graph, name, self.kind, settings.holdout, round_count, settings.repeats, self.rng
        )
        popularity_scores = []
        # Random rounds are all alike, so each gives all that is still needed. Windows of time share it.
        is_greedy = self.kind is SplitKind.RANDOM and settings.rounds is None
        for index, split in enumerate(track(rounds, "Hold-out rounds", round_count)):
            view = View.from_graph(split.visible, name)
            popularity_scores.append(retrieval.score_popularity_grid(view, split))
            self.lists.generator = retrieval.with_best_popularity(self.lists.generator, popularity_scores)
            self._run_round(view, split, 1 if is_greedy else 1 / (round_count - index))
            if is_greedy and settings.preset == "standard" and self.pairs.has_enough and self.lists.has_enough:
                break
        return self

    def _run_round(self, view: View, split: EdgeSplit, budget_fraction: float) -> None:
        queries = self.lists.sample_queries(split, budget_fraction)
        self.last = HoldoutRound(
            split, self._build_first_extractor(view, queries) if self.last is None else self._build_next_extractor(view)
        )
        # Both have single-threaded phases, which overlap when they run concurrently.
        run_concurrently(
            partial(self.lists.collect, self.last, queries, budget_fraction),
            partial(self.pairs.collect, self.last, budget_fraction),
        )

    def _build_first_extractor(self, view: View, queries: LabelledQueries) -> FeatureExtractor:
        self.operators = with_mixtures(view, self.operators, self.settings, queries.take_first(_MIXTURE_LISTS))
        extractor = FeatureExtractor.from_operators(
            view, self.operators, train_signals(view, self.operators, self.context)
        )
        self.full_plan = extractor.plan
        return extractor

    def _build_next_extractor(self, view: View) -> FeatureExtractor:
        # A random round's edges are hidden in the next, which therefore cannot start from what it learned.
        warm_start = self.last.extractor.learned if self.last and self.kind is SplitKind.TIME else None
        self.last = None
        return FeatureExtractor(view, self.plan, train_signals(view, self.plan.operators, self.context, warm_start))
