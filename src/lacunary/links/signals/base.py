"""The interface of a signal."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lacunary.links.features.context import Arrays, TrainingContext
from lacunary.links.features.histories import Histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.pairs import Pairs
from lacunary.links.settings import LinkSettings

type Work = dict[Hashable, float]
"""Named work items, each in counted steps of under a nanosecond. An item that several features share is done once."""

_LOOKUP_WORK = 5
_CACHED_BYTES, _CACHE_MISS_FACTOR = 8e6, 10


def estimate_read_work(size: float) -> float:
    """Return the cost of one random read in an array of `size` bytes, which grows once it exceeds the CPU cache."""
    return 1.2 * min(max(size / _CACHED_BYTES, 1), _CACHE_MISS_FACTOR)


@dataclass(frozen=True)
class Feature:
    """One output of a signal."""

    name: str
    """Stable within a version of its signal: a model's plan refers to it."""
    family: str
    is_score: bool = False
    """Whether it is a score by itself, higher for likelier pairs.

    It may then enter the blend, and is also normalized per source.
    """
    walk_block: int = 0
    """The number of walk blocks that it needs."""
    is_penalty: bool = False
    """Whether it measures similarity to the source's dislikes, which always lowers a target in a list."""


@dataclass(frozen=True)
class PairBlock(Pairs):
    """Pairs with the histories of their sources. An unknown source has the index -1."""

    histories: Histories

    @staticmethod
    def from_pairs(pairs: Pairs, histories: Histories) -> PairBlock:
        return PairBlock(pairs.sources, pairs.bounds, pairs.targets, histories)


@dataclass(frozen=True)
class RetrievalRequest:
    """A request for each source's top `count` targets."""

    histories: Histories
    count: int
    allowed: np.ndarray
    """A mask of the targets that any source may get."""
    blocked: sparse.csr_array
    """For each source, the targets that it must not get."""

    @cached_property
    def scales(self) -> np.ndarray:
        """`allowed` as ones and zeros."""
        return self.allowed.astype(np.float32)


@dataclass(frozen=True)
class Retrieval:
    """One method of retrieving candidates."""

    find: Callable[[RetrievalRequest], np.ndarray]
    """Returns a row of targets per source, best first, padded with -1."""
    estimate_work: Callable[[Histories], Work]


class Signal:
    """Computes feature rows for pairs. A pair's values must not depend on the other pairs of its block."""

    version = 1
    """Raise it when the same parameters would give other values, and keep the earlier class in RETIRED."""
    is_single_threaded = False
    """If true, it trains concurrently with the other signals."""

    def __init__(self, view: View, parameters: Parameters, learned: Arrays) -> None:
        self.view = view
        self.parameters = parameters
        self.learned = learned
        self.features = self.prepare()

    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters | None:
        """Return every constant that the values depend on, for a new fit; None if the signal does not apply to the
        graph.
        """
        return {}

    @classmethod
    def train(cls, view: View, parameters: Parameters, context: TrainingContext) -> Arrays:
        """Do the expensive work, and return the arrays that the model stores."""
        return {}

    def fold_in(self, histories: Histories, source_count: int) -> Arrays:
        """Return the learned arrays for `source_count` sources, with the rows of those in `histories` recomputed."""
        return self.learned

    def prepare(self) -> list[Feature]:
        """Do the cheap set-up, and return the features."""
        raise NotImplementedError

    def compute(self, pairs: PairBlock) -> Sequence[np.ndarray]:
        """Return a row for each feature, with NaN for unknown values."""
        raise NotImplementedError

    def compute_outputs(self, pairs: PairBlock, names: Collection[str]) -> dict[str, np.ndarray]:
        """Return the rows of at least the named features, by name."""
        return {feature.name: row for feature, row in zip(self.features, self.compute(pairs), strict=True)}

    def estimate_work(self, pairs: PairBlock) -> dict[str, Work]:
        """Return the work items of each feature for these pairs."""
        return {feature.name: {"all": _LOOKUP_WORK * len(self.features) * len(pairs)} for feature in self.features}

    def get_retrievals(self) -> dict[str, Retrieval]:
        """Return the retrieval methods that the signal offers, by name."""
        return {}


@dataclass(frozen=True)
class FeatureGroup:
    """Features that are computed together."""

    features: Sequence[Feature]
    compute: Callable[[PairBlock], Sequence[np.ndarray] | np.ndarray]
    estimate_work: Callable[[PairBlock], Work] | None = None
    """By default, one lookup per feature and pair."""


class CompositeSignal(Signal):
    """A signal of independent feature groups, of which only the requested ones are computed.

    Their set-up must be lazy.
    """

    def iter_groups(self) -> Iterator[FeatureGroup]:
        raise NotImplementedError

    def prepare(self) -> list[Feature]:
        self._groups = list(self.iter_groups())
        return [feature for group in self._groups for feature in group.features]

    def compute_outputs(self, pairs: PairBlock, names: Collection[str]) -> dict[str, np.ndarray]:
        requested = (group for group in self._groups if any(feature.name in names for feature in group.features))
        return {
            feature.name: row
            for group in requested
            for feature, row in zip(group.features, group.compute(pairs), strict=True)
        }

    def estimate_work(self, pairs: PairBlock) -> dict[str, Work]:
        feature_work: dict[str, Work] = {}
        for index, group in enumerate(self._groups):
            group_work: Work = (
                group.estimate_work(pairs)
                if group.estimate_work
                else {index: _LOOKUP_WORK * len(group.features) * len(pairs)}
            )
            feature_work |= {feature.name: group_work for feature in group.features}
        return feature_work
