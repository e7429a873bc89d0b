"""The settings of a link model. The defaults need no tuning."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from lacunary.links.learned import BPRSettings, LightGCNSettings, SequenceSettings
from lacunary.settings import Settings


class WalkBlock(Settings):
    """One set of walk vectors: DeepWalk when p and q are 1, and Node2Vec otherwise."""

    over: Literal["predicted", "sides", "all"] = "all"
    """The relations to walk over."""
    p: Annotated[float, Field(ge=0.01, le=100)] = 1
    """A step straight back weighs 1/p."""
    q: Annotated[float, Field(ge=0.01, le=100)] = 1
    """A step away from the previous node weighs 1/q."""
    dimensions: Annotated[int, Field(ge=2, le=4_096)] = 128
    length: Annotated[int, Field(ge=2, le=10_000)] = 40
    """Nodes in a walk."""
    walks: Annotated[float, Field(gt=0, le=10_000)] = 2
    """Walks from each node."""


_LIGHTGCN_MEMBERS = (
    {"dimensions": 128, "layers": 2, "odds": 1, "l2": 0.0015},
    {"dimensions": 64, "layers": 1, "odds": 1, "l2": 0.01},
    {"dimensions": 64, "layers": 2, "odds": 1, "l2": 0.0015},
    {"dimensions": 64, "layers": 3, "odds": 1, "l2": 0.0005, "learning_rate": 2},
    {"dimensions": 256, "layers": 1, "odds": 3, "l2": 0.01},
    {"dimensions": 128, "layers": 2, "odds": 30, "l2": 0.01, "popular": 0.2, "nearby": 0.2},
)
_WALK_BLOCKS = (
    WalkBlock(),
    WalkBlock(over="predicted"),
    WalkBlock(over="sides"),
    WalkBlock(over="predicted", q=0.5, dimensions=256, length=80, walks=1),
    WalkBlock(p=2, q=0.5, length=80, walks=1),
    WalkBlock(p=0.5, q=2, dimensions=256),
    WalkBlock(p=4),
)


class LinkSettings(Settings):
    relation: str | None = None
    """The relation to predict; by default the first."""
    preset: Literal["standard", "full"] = "standard"
    """`full` adds LightGCN, BPR and random-walk embeddings to the stack."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The same data, settings and seed give the same model."""
    repeats: bool = False
    """Learn what comes next, new or not. It needs a time or an order."""
    holdout: Annotated[float, Field(ge=0.01, le=0.5)] = 0.1
    """The fraction of edges that each round hides from the signals, as training labels."""
    rounds: Annotated[int, Field(ge=1, le=10)] | None = None
    """Hold-out rounds; by default until the examples suffice, and at most five."""
    chains: Annotated[int, Field(ge=4, le=256)] = 48
    """The maximum number of meta-paths."""
    exact_edges: Annotated[int, Field(ge=0)] = 1_500_000
    """A hop over a relation of at most this many entries is exact."""
    budget: Annotated[int, Field(ge=1)] = 8_000
    """Over a larger relation, the edges that one source may follow in one hop."""
    candidates: Annotated[int, Field(ge=20, le=5_000)] = 200
    """Targets retrieved for each source before they are ranked."""
    select_features: bool = True
    """Whether `standard` drops features whose computation cost outweighs their gain, on a large graph."""
    complete_content: bool = True
    """Whether a node with no content gets an estimate of it from its neighbours, along the visible edges."""
    sequence: SequenceSettings = SequenceSettings.parse({})
    """The sequence model, which a log of long histories gets."""
    lightgcn: Annotated[tuple[LightGCNSettings, ...], Field(min_length=1)] = tuple(
        LightGCNSettings.parse(member | {"steps": 45}) for member in _LIGHTGCN_MEMBERS
    )
    """The members of the LightGCN ensemble in `full`."""
    bpr: BPRSettings = BPRSettings.parse({})
    """The matrix factorisation in `full`."""
    walks: Annotated[tuple[WalkBlock, ...], Field(min_length=1)] = _WALK_BLOCKS
    """The walk blocks in `full`."""

    @classmethod
    def resolve(cls, source: SettingsSource, **overrides: Any) -> LinkSettings:
        """Build settings from an instance, a dict or a TOML file, with the `overrides` that are not None applied."""
        if isinstance(source, str | Path):
            source = cls.read(source)
        return cls.parse(dict(source or {}) | {name: value for name, value in overrides.items() if value is not None})


type SettingsSource = LinkSettings | Mapping[str, Any] | str | Path | None
