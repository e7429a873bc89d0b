"""On a shared clock: which targets are trending, and how long a source has been inactive."""

from collections.abc import Iterator

import numpy as np

from lacunary.links.features.context import Arrays, TrainingContext
from lacunary.links.features.histories import get_all_histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import CompositeSignal, Feature, FeatureGroup, PairBlock
from lacunary.links.signals.vectors import pad_rows

_HALF_LIFE_FRACTIONS = (0.004, 0.015, 0.06, 0.25)
_SOURCE_FEATURES = ("time since its last event", "time since its first event", "baskets", "mean gap", "absence in gaps")


class Trends(CompositeSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters | None:
        if view.relation.times is None:
            return None
        return {"half_lives": [fraction * estimate_time_span(view) for fraction in _HALF_LIFE_FRACTIONS]}

    @classmethod
    def train(cls, view: View, parameters: Parameters, context: TrainingContext) -> Arrays:
        """Compute each target's fraction of recent events, repeats included.

        Fractions keep their meaning as the log grows.
        """
        events = get_all_histories(view).get_sequences(None)
        size = view.shape[1]
        ages = (view.now - events.times).clip(0)
        # A source that does much at once says less about what others will do next.
        bursts = np.bincount(events.groups, np.exp2(-ages / parameters["half_lives"][1]), view.shape[0]).clip(1) ** -0.5
        decayed = [
            np.bincount(events.targets, np.exp2(-ages / half_life), size) for half_life in parameters["half_lives"]
        ]
        decayed.append(
            np.bincount(events.targets, np.exp2(-ages / parameters["half_lives"][1]) * bursts[events.groups], size)
        )
        fractions = [size * values / max(values.sum(), 1e-9) for values in decayed]
        rises = [np.log((fractions[index] + 0.1) / (fractions[index + 2] + 0.1)) for index in range(2)]
        latest, earliest = np.full((2, size), np.nan)
        np.fmin.at(latest, events.targets, ages)
        np.fmax.at(earliest, events.targets, ages)
        return {"targets": np.stack([*fractions, *rises, latest, earliest], axis=1).astype(np.float32)}

    def iter_groups(self) -> Iterator[FeatureGroup]:
        self.targets = pad_rows(self.learned["targets"], self.view.shape[1])
        fraction_names = [f"share of recent events {index + 1}" for index in range(len(self.parameters["half_lives"]))]
        others = [
            "share of recent sources",
            "rise 1",
            "rise 2",
            "time since its last event",
            "time since its first event",
        ]
        features = [
            Feature(f"target: {name}", "recency", is_score=name in fraction_names[1:3])
            for name in fraction_names + others
        ]
        yield FeatureGroup(features, lambda pairs: self.targets[pairs.targets].T)
        yield FeatureGroup(
            [Feature(f"source: {name}", "recency") for name in _SOURCE_FEATURES], self._compute_source_features
        )

    def _compute_source_features(self, pairs: PairBlock) -> np.ndarray:
        events = pairs.histories.get_sequences(None)
        has_events = np.diff(events.bounds) > 0
        first, last = events.bounds[:-1][has_events], events.bounds[1:][has_events] - 1
        now = np.maximum(pairs.histories.now[has_events], events.times[last])
        gaps = np.where(events.baskets_since[first] > 0, events.baskets_since[first], np.nan)
        gap = (events.times[last] - events.times[first]) / gaps
        inactive_time = now - events.times[last]
        features = np.full((len(_SOURCE_FEATURES), len(has_events)), np.nan, np.float32)
        features[:, has_events] = [
            inactive_time,
            now - events.times[first],
            events.baskets_since[first] + 1,
            gap,
            inactive_time / gap,
        ]
        return features[:, pairs.groups]


def estimate_time_span(view: View) -> float:
    """Return the approximate time span of the log, ignoring a few outlying dates."""
    earlier, later = np.quantile(np.asarray(view.relation.times), [0.05, 0.95])
    return float(later - earlier) / 0.9 or 1.0
