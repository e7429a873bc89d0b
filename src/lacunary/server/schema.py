"""The bodies of requests and responses, with their limits. Ids are text."""

from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

BODY_BYTES = 1_048_576
MAX_K = 1_000
MAX_EVENTS = 1_000
MAX_IDS = 10_000
MAX_PAIRS = 1_000
MAX_RULES = 20
MAX_EXPLAINED_K = 100

Id = Annotated[str, Field(max_length=2_048)]
Value = Id | bool | float
Number = Annotated[float, Field(ge=-1e30, le=1e30)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class HistoryEvent(_Body):
    """One event of a history. Those with no time count in the order given, after all others."""

    target: Id
    time: Number | datetime | None = None
    weight: Number | None = None
    rating: Number | None = None
    event: Id | None = None

    @property
    def seconds(self) -> float | None:
        """The time as the fit read it: a date with no zone is in UTC."""
        if isinstance(self.time, datetime):
            return self.time.replace(tzinfo=self.time.tzinfo or UTC).timestamp()
        return self.time


class Filters(_Body):
    k: int = Field(20, ge=1, le=MAX_K)
    only: list[Id] | None = Field(None, max_length=MAX_IDS)
    exclude: list[Id] | None = Field(None, max_length=MAX_IDS)
    where: dict[Id, Value | Annotated[list[Value], Field(max_length=MAX_IDS)]] = Field({}, max_length=MAX_RULES)
    at_most: dict[Id, Annotated[int, Field(ge=1, le=MAX_K)]] = Field({}, max_length=MAX_RULES)


class RecommendRequest(Filters):
    source: Id | None = None
    history: list[HistoryEvent] | None = Field(None, max_length=MAX_EVENTS)
    new_only: bool = False
    explain: bool = False

    @model_validator(mode="after")
    def _validate_query(self) -> Self:
        if self.source is None and self.history is None:
            raise ValueError("give a source, a history or both; an empty history gets the popular list")
        if self.explain and self.k > MAX_EXPLAINED_K:
            raise ValueError(f"with explain, k is at most {MAX_EXPLAINED_K}")
        return self


class SimilarRequest(Filters):
    target: Id


class PredictRequest(_Body):
    pairs: list[tuple[Id, Id]] = Field(max_length=MAX_PAIRS)


class Node(BaseModel):
    id: str
    name: str | None = None


class Item(BaseModel):
    target: str
    score: float
    name: str | None = None
    because: str | None = None
    because_of: str | None = None


class ItemsResponse(BaseModel):
    items: list[Item]


class RecommendResponse(ItemsResponse):
    basis: Literal["personal", "popular"]


class ScoresResponse(BaseModel):
    scores: list[float]


class HealthResponse(BaseModel):
    relation: str
    source_type: str
    target_type: str
    sources: int
    targets: int
    edges: int
    fingerprint: str | None


class SearchResponse(BaseModel):
    sources: list[Node]
    targets: list[Node]


class SearchRequest(_Body):
    text: Annotated[str, Field(max_length=200)]


class HistoryRequest(_Body):
    source: Id


class StoredEvent(BaseModel):
    """One stored event of a source."""

    target: str
    name: str | None = None
    event: str
    liked: bool


class HistoryResponse(BaseModel):
    items: list[StoredEvent]
