"""The inputs that signals train with: encoded content, warm-start arrays and checkpoints."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lacunary import __version__
from lacunary.console import print_note
from lacunary.graph import Graph
from lacunary.io.output import write_file_atomically

type Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Checkpoints:
    """Stores expensive results in `directory` until `clear`, so that an interrupted fit can resume."""

    directory: Path | None = None

    def load_or_compute(self, name: str, graph: Graph, parameters: Any, compute: Callable[[], Arrays]) -> Arrays:
        """Return the stored result, or compute and store it.

        The key covers the graph, the parameters and the version.
        """
        if self.directory is None:
            return compute()
        key = json.dumps([name, graph.compute_hashes(), parameters, __version__])
        path = self.directory / f"signal-{hashlib.sha256(key.encode()).hexdigest()}.npz"
        if path.exists():
            print_note(f"Resuming with the finished {name}.")
            with np.load(path) as archive:
                return dict(archive)
        arrays = compute()
        with write_file_atomically(path) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
        return arrays

    def clear(self) -> None:
        if self.directory is not None and self.directory.is_dir():
            for path in self.directory.glob("*signal-*.npz*"):
                path.unlink()
            if not any(self.directory.iterdir()):
                self.directory.rmdir()


@dataclass(frozen=True)
class TrainingContext:
    content: dict[str, Arrays] = field(default_factory=dict)
    """The encoded features by node type. They do not depend on the edges, so all hold-out rounds share them."""
    checkpoints: Checkpoints = Checkpoints()
    warm_start: Arrays = field(default_factory=dict)
    """The arrays that this operator learned from an earlier state of the graph, if any."""
    source_rows: np.ndarray | None = None
    """Each source's row in `warm_start`, or -1; None if the nodes have not changed."""
    target_rows: np.ndarray | None = None

    def copy_source_start(self, name: str) -> np.ndarray:
        """Return a copy of a warm-start array with a row per source, with zeros for new sources."""
        return _reindex_rows(self.warm_start[name], self.source_rows)

    def copy_target_start(self, name: str) -> np.ndarray:
        """Like `copy_source_start`, for an array with a row per target."""
        return _reindex_rows(self.warm_start[name], self.target_rows)


def _reindex_rows(values: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
    if rows is None:
        return values.copy()
    result = np.zeros((len(rows), *values.shape[1:]), values.dtype)
    known = (rows >= 0) & (rows < len(values))
    result[known] = values[rows[known]]
    return result
