"""The data of a fitted link model."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from lacunary.graph import Graph, Relation
from lacunary.graph.content import ContentEncoder
from lacunary.links.features.view import View
from lacunary.links.inference.engine import Engine
from lacunary.links.settings import LinkSettings
from lacunary.links.summary import Summary

KIND = "links model"


@dataclass(frozen=True)
class BatchRecord:
    """Identifies an applied batch, so that a retry is recognized."""

    id: str | None
    digests: tuple[str, ...]
    """A SHA-256 of each edge table and, if the batch has features, one of the whole batch."""


@dataclass(frozen=True, repr=False)
class ModelState:
    """The data of a fitted link model. `lacunary.links.LinkModel` adds the commands as methods."""

    engine: Engine
    settings: LinkSettings
    summary: Summary
    """The metrics on the fit's own hold-out."""
    encoders: dict[str, ContentEncoder] = field(default_factory=dict)
    turnover: float = 0.0
    """The fraction of edges that updates have added or removed since the fit."""
    batches: tuple[BatchRecord, ...] = ()
    """The batches that `update(add=True)` has applied since the fit."""
    fingerprint: str | None = None
    """A SHA-256 of the directory that it was loaded from."""
    directory: Path | None = None
    """The absolute path that it was loaded from, or that `fit` or `update` saved it to."""

    @property
    def view(self) -> View:
        return self.engine.view

    @property
    def graph(self) -> Graph:
        return self.view.graph

    @property
    def relation(self) -> Relation:
        """The relation that it predicts."""
        return self.view.relation

    def __repr__(self) -> str:
        return f"<LinkModel of {self.relation.name!r}: {self.relation.edge_count:,} edges>"


type ModelSource = ModelState | str | os.PathLike[str]
"""A model, or the path of its directory."""
