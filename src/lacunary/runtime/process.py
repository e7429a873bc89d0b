"""Start-up optimizations that are safe only in the command line's own process, never inside a user's program."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_is_cli = False


def configure_cli_process() -> None:
    """Tune the garbage collector and OpenBLAS for a process that runs one command and no user code."""
    global _is_cli
    _is_cli = True
    # Imports create many long-lived objects. Scanning them for garbage, then and at exit, slows a short command.
    gc.set_threshold(500_000, 4, 4)
    atexit.register(_skip_final_collection)
    # Each copy of OpenBLAS starts threads that spin for 2**28 cycles whenever they are idle.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def _skip_final_collection() -> None:
    """Exclude all objects from the garbage collection at exit, unless PyTorch has imported Triton.

    Triton's nanobind extension reports each of its uncollected objects on standard error as a leak.
    """
    if "triton" not in sys.modules:
        gc.freeze()


def is_cli_process() -> bool:
    return _is_cli


@contextmanager
def hide_modules(*modules: str) -> Iterator[None]:
    """In the CLI process, make `modules` unimportable inside this block, so that a library skips optional imports."""
    hidden = [name for name in modules if _is_cli and name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
