"""Features of a pair's own earlier events, and of how often a target is repeated."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from lacunary.graph.core import from_keys
from lacunary.graph.events import pack_pairs, unpack_pairs
from lacunary.links.features import rows
from lacunary.links.features.context import Arrays, TrainingContext
from lacunary.links.features.histories import Histories, get_all_histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import CompositeSignal, Feature, FeatureGroup, PairBlock, Retrieval
from lacunary.links.signals.queries import build_identity_query
from lacunary.links.signals.trends import estimate_time_span
from lacunary.links.signals.vectors import pad_rows

SOURCE_FREQUENCY = "own most frequent"
IS_KNOWN = "is a known pair"
_COUNTS = ("baskets", "share of the baskets", "short memory", "long memory")
_TIMES = ("baskets since", "time since", "time since the first", "mean gap", "absence in gaps", "weight")
_TARGET_RATES = ("target: share that take it again", "target: chance in a later basket", "target: mean gap")


@dataclass(frozen=True)
class _PairHistory:
    """Statistics of each pair that has occurred, in the order of `keys`."""

    keys: np.ndarray
    values: dict[str, np.ndarray]
    later_baskets: np.ndarray
    """The number of baskets that the source has had since the pair first occurred."""


class Repeats(CompositeSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters | None:
        """Applies to the predicted relation if it may repeat, and to the other kinds of event, such as views."""
        logs = view.task.ordered_relations if settings.repeats else view.task.ordered_relations[1:]
        if not logs:
            return None
        half_lives = (
            [] if view.relation.times is None else [fraction * estimate_time_span(view) for fraction in (0.05, 0.2)]
        )
        return {"logs": logs[:4], "fades": [0.6, 0.9], "half_lives": half_lives}

    @classmethod
    def train(cls, view: View, parameters: Parameters, context: TrainingContext) -> Arrays:
        history = _build_pair_history(get_all_histories(view), view.relation.name, parameters)
        targets = unpack_pairs(history.keys)[1]
        repeat_counts = history.values["baskets"] - 1
        total = partial(np.bincount, targets, minlength=view.shape[1])

        def compute_rate(hits: np.ndarray, opportunities: np.ndarray, prior: float) -> np.ndarray:
            return (total(hits) + prior * hits.sum() / max(opportunities.sum(), 1)) / (total(opportunities) + prior)

        rates = [
            compute_rate(repeat_counts > 0, history.later_baskets > 0, 5),
            compute_rate(repeat_counts, history.later_baskets, 20),
            compute_rate(np.nan_to_num(history.values["mean gap"]), repeat_counts > 0, 2),
        ]
        return {"habits": np.stack(rates, axis=1).astype(np.float32)}

    def iter_groups(self) -> Iterator[FeatureGroup]:
        decayed = [f"faded count {index + 1}" for index in range(len(self.parameters["half_lives"]))]
        for name in self.parameters["logs"]:
            keys = ("long memory", *decayed[1:])
            features = [
                Feature(f"in {name}: {value}", "repeats", value in keys) for value in (*_COUNTS, *_TIMES, *decayed)
            ]
            yield FeatureGroup(features, partial(self._compute_pair_features, name))
        self.target_rates = pad_rows(self.learned["habits"], self.view.shape[1])
        names = (*_TARGET_RATES, "source: share of repeats", "expected repeats")
        yield FeatureGroup(
            [Feature(name, "repeats", is_score=name == names[-1]) for name in names], self._compute_rate_features
        )
        if self.view.relation.name in self.parameters["logs"]:
            yield FeatureGroup([Feature(IS_KNOWN, "repeats")], _compute_is_known)

    def get_retrievals(self) -> dict[str, Retrieval]:
        def compute_weights(name: str, value: str, histories: Histories) -> sparse.csr_array:
            history = self._get_pair_history(name, histories)
            return from_keys(history.keys, history.values[value], histories.edges.shape)

        sources = {f"own in {name}": (name, "long memory") for name in self.parameters["logs"]}
        if self.view.relation.name in self.parameters["logs"]:
            sources[SOURCE_FREQUENCY] = (self.view.relation.name, "baskets")
        return {
            label: build_identity_query(self.view, partial(compute_weights, *arguments)).build_retrieval()
            for label, arguments in sources.items()
        }

    def _get_pair_history(self, name: str, histories: Histories) -> _PairHistory:
        return histories.get_or_compute((self, name), lambda: _build_pair_history(histories, name, self.parameters))

    def _compute_pair_features(self, name: str, pairs: PairBlock) -> list[np.ndarray]:
        history = self._get_pair_history(name, pairs.histories)
        pair_indices = rows.find_keys(history.keys, pack_pairs(pairs.groups, pairs.targets))
        return [
            np.append(values, np.nan if value in _TIMES else 0)[pair_indices]
            for value, values in history.values.items()
        ]

    def _compute_rate_features(self, pairs: PairBlock) -> list[np.ndarray]:
        history = self._get_pair_history(self.view.relation.name, pairs.histories)
        source_rows = unpack_pairs(history.keys)[0]
        events = np.bincount(source_rows, history.values["baskets"], len(pairs.sources))
        repeated = 1 - np.bincount(source_rows, minlength=len(events)) / np.where(events > 0, events, np.nan)
        rates = self.target_rates[pairs.targets].T
        # The pair's own rate, shrunk towards the target's.
        pair_indices = rows.find_keys(history.keys, pack_pairs(pairs.groups, pairs.targets))
        repeat_counts, opportunities = (
            np.append(values, 0)[pair_indices] for values in (history.values["baskets"] - 1, history.later_baskets)
        )
        return [
            *rates,
            repeated[pairs.groups],
            (pair_indices >= 0) * (repeat_counts + 3 * rates[1]) / (opportunities + 3),
        ]


def _compute_is_known(pairs: PairBlock) -> list[np.ndarray]:
    return [rows.get_values(pairs.histories.edges, pairs.groups, pairs.targets) > 0]


def _build_pair_history(histories: Histories, name: str, parameters: Parameters) -> _PairHistory:
    events = histories.get_events(name)
    events = events if events.weights is None else events.take(events.weights > 0)
    assert events.times is not None
    distinct_times, ranks = np.unique(events.times, return_inverse=True)
    baskets, event_baskets = np.unique(pack_pairs(events.sources, ranks), return_inverse=True)
    basket_sources, basket_ranks = unpack_pairs(baskets)
    ends = np.searchsorted(basket_sources, np.arange(len(histories) + 1))
    keys, event_pairs = np.unique(pack_pairs(events.sources, events.targets), return_inverse=True)
    # A pair counts once in a basket. These come sorted by pair, and then by time.
    pair, basket = unpack_pairs(np.unique(pack_pairs(event_pairs, event_baskets)))
    latest = ends[basket_sources[basket] + 1] - 1
    since = latest - basket
    now = distinct_times[basket_ranks[latest]]
    if histories.view.relation.times is not None:
        now = np.maximum(now, histories.now[basket_sources[basket]])
    ages = now - distinct_times[basket_ranks[basket]]
    first = np.searchsorted(pair, np.arange(len(keys)))
    last = np.searchsorted(pair, np.arange(len(keys)), "right") - 1
    total = partial(np.bincount, pair, minlength=len(keys))
    counts = total()
    gap = (ages[first] - ages[last]) / np.where(counts > 1, counts - 1, np.nan)
    values = [
        counts,
        counts / np.diff(ends)[unpack_pairs(keys)[0]],
        *(total(decay**since) for decay in parameters["fades"]),
    ]
    values += [
        since[last],
        ages[last],
        ages[first],
        gap,
        ages[last] / gap,
        np.bincount(event_pairs, events.weights, len(keys)),
    ]
    decayed = {
        f"faded count {index + 1}": total(np.exp2(-ages / half_life))
        for index, half_life in enumerate(parameters["half_lives"])
    }
    return _PairHistory(keys, dict(zip((*_COUNTS, *_TIMES), values, strict=True)) | decayed, since[first])
