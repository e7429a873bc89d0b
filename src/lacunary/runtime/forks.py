"""Fork safety. The thread pools of Polars and OpenMP do not survive a fork, so a child that uses them hangs."""

import os
import sys
import threading

from lacunary.errors import InputError
from lacunary.runtime.process import is_cli_process

_PROBE_TIMEOUT_SECONDS = 3

_import_pid = os.getpid()
_pool_owner_pid: int | None = None
"""The process that started the thread pools, or 0 if an ancestor started them outside of lacunary."""


def reject_forked_child() -> None:
    """Raise InputError if this process inherited started thread pools. Call it before using Polars or OpenMP."""
    global _pool_owner_pid
    if _pool_owner_pid is None:
        _pool_owner_pid = 0 if _is_child_process() and not _is_polars_responsive() else os.getpid()
        _disable_forkserver_preload()
    if _pool_owner_pid != os.getpid():
        raise InputError(
            "This process was forked after its parent used lacunary or Polars, whose threads do not survive a fork. "
            'Start workers with multiprocessing.get_context("spawn"), or load data and models only after the fork '
            "(no --preload in gunicorn)."
        )


def _is_child_process() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return os.getpid() != _import_pid or (multiprocessing is not None and multiprocessing.parent_process() is not None)


def _is_polars_responsive() -> bool:
    """Run a small query with a timeout. Polars has no way to ask whether its pool was started before a fork."""
    import polars as pl

    probe = threading.Thread(target=lambda: pl.DataFrame({"key": [1, 2]}).group_by("key").len(), daemon=True)
    probe.start()
    probe.join(_PROBE_TIMEOUT_SECONDS)
    return not probe.is_alive()


def _disable_forkserver_preload() -> None:
    """Make the workers of a default `multiprocessing.Pool` import the main module after their fork, not before.

    By default the fork server imports it, so a module-level `links.load` would start the thread pools there.
    """
    if not is_cli_process() and hasattr(os, "fork"):
        import multiprocessing

        multiprocessing.set_forkserver_preload([])
