"""The served model, which is reloaded when its directory changes."""

import threading
import time
import weakref
from pathlib import Path

from lacunary.console import print_note, quiet
from lacunary.errors import InputError
from lacunary.links.model import ModelSource, ModelState
from lacunary.links.storage.directory import load_model
from lacunary.server import handlers, schema
from lacunary.storage.model_directory import MANIFEST

_POLL_SECONDS = 0.2


class ServedModel:
    """A request reads `model` once and keeps it, so a replacement never shows within one."""

    def __init__(self, source: ModelSource) -> None:
        self._directory = None if isinstance(source, ModelState) else Path(source).absolute()
        self._last_identity = self._get_identity()
        self.model = _warm_up(load_model(source))
        # Not tied to the ASGI lifespan, which an application that is mounted in another never receives.
        if self._directory is not None:
            threading.Thread(target=_poll, args=(weakref.ref(self),), name="lacunary-watcher", daemon=True).start()

    def refresh(self) -> None:
        """Load a replaced directory, and switch to it once its model has answered. On failure, keep the old model."""
        identity = self._get_identity()
        if self._directory is None or identity is None or identity == self._last_identity:
            return
        self._last_identity = identity
        try:
            model = load_model(self._directory)
            if model.fingerprint != self.model.fingerprint:
                self.model = _warm_up(model)
                print_note(f"Now serving the model {str(model.fingerprint)[:12]}.")
        except (InputError, OSError, MemoryError) as error:
            print_note(f"Still serving the earlier model. {error}")

    def _get_identity(self) -> frozenset[tuple[str, int, int, int]] | None:
        """Return the identity of every file, since a directory that is being copied is complete only after its last."""
        if self._directory is None or not (self._directory / MANIFEST).exists():
            return None
        try:
            stats = {file.name: file.stat() for file in self._directory.iterdir()}
        except OSError:
            return None
        return frozenset((name, stat.st_ino, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())


def _poll(reference: weakref.ref[ServedModel]) -> None:
    """Refresh the served model periodically, until its application is garbage-collected."""
    while (served := reference()) is not None:
        served.refresh()
        del served
        time.sleep(_POLL_SECONDS)


def _warm_up(model: ModelState) -> ModelState:
    """Run sample requests, so that the first real one is as fast as the rest."""
    source, target = (model.graph.ids[node_type][0] for node_type in (model.relation.source, model.relation.target))
    with quiet():
        request = schema.RecommendRequest.model_validate(
            {"source": source, "history": [{"target": target}], "explain": True}
        )
        handlers.recommend(model, [request])
        handlers.recommend(model, [schema.RecommendRequest.model_validate({"source": source})])
        handlers.predict(model, schema.PredictRequest(pairs=[(source, target)]))
    return model
