"""Computes the requested features of pairs, and trains the signals."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lacunary.console import track
from lacunary.kernels.percentiles import compute_percentiles_and_z_scores
from lacunary.links.features.cache import KeyedCache
from lacunary.links.features.context import Arrays, TrainingContext
from lacunary.links.features.histories import Histories
from lacunary.links.features.plan import RELATIVES, Operator, Plan, PlannedFeature
from lacunary.links.features.view import View
from lacunary.links.pairs import Pairs
from lacunary.links.signals import get_signal_class
from lacunary.links.signals.base import PairBlock, Retrieval, Signal, Work
from lacunary.runtime.threads import run_concurrently

_PROBES = 32
_TOLERANCE = 1e-5
_RELATIVE_WORK = 25
Output = tuple[str, str]
"""An operator's name, and that of one of its outputs."""


class FeatureExtractor(KeyedCache):
    """Computes float32 matrices of shape (feature_count, pair_count). Each operator is set up on first use."""

    def __init__(self, view: View, plan: Plan, learned: dict[str, Arrays]) -> None:
        super().__init__()
        self.view = view
        self.plan = plan
        self.learned = learned

    @classmethod
    def from_operators(
        cls,
        view: View,
        operators: dict[str, Operator],
        learned: dict[str, Arrays],
        probe_count: int = _PROBES,
        tolerance: float = _TOLERANCE,
    ) -> FeatureExtractor:
        """Return an extractor with every feature that these operators offer."""
        extractor = cls(view, Plan(operators, {}, probe_count, tolerance), learned)
        outputs = [
            PlannedFeature(name, feature.name, feature.family, feature.is_score, feature.walk_block, feature.is_penalty)
            for name in operators
            for feature in extractor.get_signal(name).features
        ]
        features = outputs + [relative for feature in outputs for relative in feature.derive_relative_features()]
        extractor.plan = replace(extractor.plan, features={feature.id: feature for feature in features})
        return extractor

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the data. A worker rebuilds the matrices and buffers."""
        return FeatureExtractor, (self.view, self.plan, self.learned)

    def __del__(self) -> None:
        """Free the signals' arrays at once. Signals have reference cycles, and garbage collection runs rarely."""
        for signal in self._values.values():
            if isinstance(signal, Signal):
                vars(signal).clear()

    def get_signal(self, name: str) -> Signal:
        operator = self.plan.operators[name]
        return self.get_or_compute(
            name, lambda: get_signal_class(operator)(self.view, operator.parameters, self.learned.get(name, {}))
        )

    def get_retrievals(self, name: str) -> dict[str, Retrieval]:
        return self.get_or_compute((name, "retrievals"), self.get_signal(name).get_retrievals)

    @cached_property
    def probes(self) -> np.ndarray:
        """Fixed targets across the range of popularity, which represent a source's distribution of scores."""
        by_popularity = np.argsort(self.view.target_degrees, kind="stable")
        quantiles = (np.arange(self.plan.probe_count) + 0.5) / self.plan.probe_count
        return by_popularity[(quantiles * self.view.shape[1]).astype(int)].astype(np.int32)

    def extract_pair_features(self, pairs: Pairs, ids: Sequence[str]) -> np.ndarray:
        """Return features that depend on the pair alone. A relative feature is computed among the source's probes."""
        histories = Histories(self.view, pairs.sources)
        if not any(self.plan.features[name].relative for name in ids):
            return self.extract_list_features(PairBlock.from_pairs(pairs, histories), ids)
        probes = Pairs.from_lists(pairs.sources, [self.probes] * len(pairs.sources))
        order = np.argsort(np.append(pairs.groups, probes.groups), kind="stable")
        merged = Pairs(pairs.sources, pairs.bounds + probes.bounds, np.append(pairs.targets, probes.targets)[order])
        pair_rows, probe_rows = np.split(np.argsort(order), [len(pairs)])
        outputs = self._compute_outputs(PairBlock.from_pairs(merged, histories), ids)
        values = {output: row[pair_rows] for output, row in outputs.items()}
        return self._assemble_columns(
            ids, values, pairs, {output: row[probe_rows] for output, row in outputs.items()}, probes
        )

    def extract_list_features(self, lists: PairBlock, ids: Sequence[str]) -> np.ndarray:
        """Return features for ranking. A relative feature is computed within the source's list."""
        outputs = self._compute_outputs(lists, ids)
        return self._assemble_columns(ids, outputs, lists, outputs, lists)

    def estimate_work(self, block: PairBlock) -> dict[str, Work]:
        """Return, for each feature of the plan, the work items that it needs for this block."""
        operator_work = {name: self.get_signal(name).estimate_work(block) for name in self.plan.operators}
        feature_work: dict[str, Work] = {}
        for name, feature in self.plan.features.items():
            output_work = operator_work[feature.operator][feature.output]
            feature_work[name] = {(feature.operator, piece): amount for piece, amount in output_work.items()}
            if feature.relative:
                feature_work[name][feature.operator, feature.output, "relative"] = _RELATIVE_WORK * len(block)
        return feature_work

    def _compute_outputs(self, block: PairBlock, ids: Iterable[str]) -> dict[Output, np.ndarray]:
        requested = defaultdict(set)
        for name in ids:
            requested[self.plan.features[name].operator].add(self.plan.features[name].output)
        return {
            (operator, output): np.ascontiguousarray(row, np.float32)
            for operator, outputs in requested.items()
            for output, row in self.get_signal(operator).compute_outputs(block, outputs).items()
            if output in outputs
        }

    def _assemble_columns(
        self,
        ids: Sequence[str],
        values: dict[Output, np.ndarray],
        pairs: Pairs,
        reference_values: dict[Output, np.ndarray],
        reference: Pairs,
    ) -> np.ndarray:
        columns = np.empty((len(ids), len(pairs)), np.float32)
        relatives: dict[Output, np.ndarray] = {}
        for row, name in enumerate(ids):
            feature = self.plan.features[name]
            output = (feature.operator, feature.output)
            if feature.relative is None:
                columns[row] = values[output]
                continue
            if output not in relatives:
                relatives[output] = compute_percentiles_and_z_scores(
                    values[output], pairs.bounds, reference_values[output], reference.bounds, self.plan.tolerance
                )
            columns[row] = relatives[output][RELATIVES.index(feature.relative)]
        return columns


def train_signals(
    view: View, operators: dict[str, Operator], context: TrainingContext, warm_start: dict[str, Arrays] | None = None
) -> dict[str, Arrays]:
    """Return each operator's learned arrays.

    `warm_start` must come from edges that are, or once were, in this graph.
    """

    def train_group(is_single_threaded: bool) -> dict[str, Arrays]:
        group = {
            name: entry
            for name, entry in operators.items()
            if get_signal_class(entry).is_single_threaded == is_single_threaded
        }
        learned = {}
        for name, operator in group.items() if is_single_threaded else track(group.items(), "Learning signals"):
            start = replace(context, warm_start=(warm_start or {}).get(name, {}))
            learned[name] = get_signal_class(operator).train(view, operator.parameters, start)
        return learned

    parallel_results, serial_results = run_concurrently(partial(train_group, False), partial(train_group, True))
    view.discard("everyone")
    learned = parallel_results | serial_results
    return {name: learned[name] for name in operators}
