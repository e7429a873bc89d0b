"""The feature plan: which features a model computes, as plain data that is stored with it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

FAMILIES = (
    "degrees", "meta-paths", "negative evidence", "peers", "factors", "high order", "directed paths", "content",
    "recency", "order", "repeats", "opinions", "BPR", "LightGCN", "walks",
)  # fmt: skip
"""In the order that a report adds them."""

type Parameters = dict[str, Any]
"""Plain JSON."""
type Relative = Literal["percentile", "z-score"]
RELATIVES: tuple[Relative, Relative] = ("percentile", "z-score")


@dataclass(frozen=True)
class Operator:
    """A signal with its version and all its parameters."""

    signal: str
    """Its name in the table of signals."""
    version: int
    parameters: Parameters


@dataclass(frozen=True)
class PlannedFeature:
    """One output of an operator, or its percentile or z-score within the source's scores."""

    operator: str
    output: str
    family: str
    is_score: bool = False
    walk_block: int = 0
    is_penalty: bool = False
    relative: Relative | None = None
    """How the output is normalized against the source's other scores, if it is."""

    @property
    def id(self) -> str:
        return build_feature_id(self.operator, self.output, self.relative)

    @property
    def label(self) -> str:
        """The name that reports show."""
        return self.output if self.relative is None else f"{self.output}, {self.relative} for the source"

    def derive_relative_features(self) -> list[PlannedFeature]:
        return [replace(self, relative=relative, is_score=False) for relative in RELATIVES] if self.is_score else []


@dataclass(frozen=True)
class Plan:
    operators: dict[str, Operator]
    features: dict[str, PlannedFeature]
    """By id."""
    probe_count: int
    """For a single pair, a relative feature is computed among this many fixed targets."""
    tolerance: float
    """In a relative feature, values tie if their relative difference is at most this. Rounding differs between CPUs."""

    def select_features(self, ids: Iterable[str], operators: Iterable[str] = ()) -> Plan:
        """Return the plan with only these features, and the operators that they need or that are in `operators`."""
        features = {name: self.features[name] for name in ids}
        needed = {*operators, *(feature.operator for feature in features.values())}
        selected = {name: entry for name, entry in self.operators.items() if name in needed}
        return replace(self, operators=selected, features=features)


def build_feature_id(operator: str, output: str, relative: Relative | None = None) -> str:
    return f"{operator}/{output}" if relative is None else f"{operator}/{output}/{relative}"
