"""The engine's input and output types for lists. Nodes are indices."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from lacunary.errors import InputError
from lacunary.graph.events import Events
from lacunary.links.features import rows
from lacunary.links.features.histories import Histories
from lacunary.links.features.view import View
from lacunary.links.pairs import Pairs


@dataclass(frozen=True)
class Queries:
    """One query for each of `sources`. No query affects another, even one of the same source."""

    sources: np.ndarray
    """UNKNOWN_SOURCE_INDEX for a source that the model does not know."""
    fresh: Mapping[str, Events] = field(default_factory=dict)
    """The events that the queries carry, by relation. Their `sources` are sorted query indices."""
    only: sparse.csr_array | None = None
    """A row for each query: the targets that it may get, if it is `restricted`."""
    restricted: np.ndarray | None = None
    exclude: sparse.csr_array | None = None
    """A row for each query: targets that it may not get."""
    relation: str | None = None
    """The relation whose targets are requested; by default the one that the model predicts."""
    times: np.ndarray | None = None
    """For each query, the time at which it is asked, on the relation's clock; by default that of the latest event."""

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, indices: np.ndarray) -> Queries:
        fresh = {}
        for name, events in self.fresh.items():
            bounds, event_rows = rows.concatenate_ranges(
                *(np.searchsorted(events.sources, indices, side) for side in ("left", "right"))
            )
            fresh[name] = replace(events.take(event_rows), sources=rows.expand_row_indices(bounds))
        only, exclude = (None if part is None else rows.take_rows(part, indices) for part in (self.only, self.exclude))
        restricted, times = (None if part is None else part[indices] for part in (self.restricted, self.times))
        return Queries(self.sources[indices], fresh, only, restricted, exclude, self.relation, times)

    def build_histories(self, view: View) -> Histories:
        """Return the stored and fresh events of each query's source, as of the query's time."""
        if self.relation not in (None, view.task.relation):
            raise InputError(f"This model predicts the relation {view.task.relation!r}, not {self.relation!r}.")
        return Histories(view, self.sources, self.fresh, self.times)


@dataclass(frozen=True)
class Quota:
    """At most `limit` targets of a list may belong to one group."""

    groups: sparse.csr_array
    """A row for each target: its groups."""
    limit: int


@dataclass(frozen=True)
class ListRules:
    """The constraints that apply to every list of a request."""

    k: int = 20
    allowed: np.ndarray | None = None
    """A mask of the targets that may be listed; by default all."""
    new_only: bool = False
    """Leave out a source's known targets, also where the model has learned repeats."""
    quotas: tuple[Quota, ...] = ()


@dataclass(frozen=True)
class RankedLists:
    """A list for each query, the best target first."""

    pairs: Pairs
    scores: np.ndarray
    columns: np.ndarray
    """The ranker's features of each pair; NaN in a popular list."""
    histories: Histories

    @property
    def is_personal(self) -> np.ndarray:
        """For each list, whether its source has any data. If not, the list holds popular targets."""
        return self.histories.is_personal

    @property
    def ranks(self) -> np.ndarray:
        return self.pairs.offsets + 1
