"""Compilation and disk caching of kernels."""

import hashlib
import tempfile
import threading
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

_parallel_lock = threading.Lock()


def kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Return `numba.njit` with a disk cache, no GIL, and NumPy's results for a division by zero.

    A kernel with `parallel=True` can be called only from Python.
    """

    def decorate(function: Function) -> Function:
        compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
        try:
            compiled._cache = _KernelCache(function)
        except RuntimeError:
            # Neither the install directory nor the user's cache directory is writable.
            numba.config.CACHE_DIR = _get_temporary_directory().name
            compiled._cache = _KernelCache(function)
        return cast(Function, _serialize_calls(compiled) if options.get("parallel") else compiled)

    return decorate


def _serialize_calls(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """Admit one thread at a time: Numba's `workqueue` layer aborts the process on concurrent parallel regions."""

    @wraps(compiled, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        with _parallel_lock:
            return compiled(*arguments, **keywords)

    return call


class _KernelCache(FunctionCache):
    """Extends a private class of Numba, which is why pyproject.toml bounds Numba's version."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """Stamp the cache with all kernel sources. Numba's stamp misses the code that is inlined from other files."""
        super().__init__(function)
        stamp = _hash_sources(Path(function.__code__.co_filename).parent)
        self._cache_file = IndexDataCacheFile(self._cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load machine code without initializing the compiler, which takes a third of a short command."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


@cache
def _hash_sources(directory: Path) -> str:
    """Return a SHA-256 of the Python files in `directory`."""
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(directory.glob("*.py")))).hexdigest()


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="lacunary-")
