"""Concurrency on the local cores. The kernels release the GIL, so no processes are needed.

All calls share one budget: a job runs only while it holds one of `get_core_count()` permits, and returns its permit
while it waits for nested jobs. Nesting therefore neither oversubscribes the cores nor leaves them idle.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from functools import cache
from itertools import chain, islice
from typing import Any

import numba

_current_job = threading.local()


def get_core_count() -> int:
    """Return the number of usable cores, or NUMBA_NUM_THREADS if that is set."""
    return numba.config.NUMBA_NUM_THREADS


def limit_blas_threads() -> AbstractContextManager[object]:
    """Return a context in which BLAS uses one thread, so that sums do not depend on the core count."""
    import scipy.linalg  # noqa: F401 - SciPy has a BLAS of its own, which must be loaded to be limited.
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def map_concurrently[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order. Few items are in flight, so memory does not grow with their number."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2 or get_core_count() == 1:
        yield from map(function, chain(first, items))
        return
    running: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(get_core_count())
    try:
        for item in chain(first, items):
            running.append(pool.submit(_run_with_permit, function, item))
            if len(running) > 2 * get_core_count():
                yield _wait_for_result(running.popleft())
        while running:
            yield _wait_for_result(running.popleft())
    finally:
        with _release_permit():
            pool.shutdown(cancel_futures=True)


def run_concurrently(first: Callable[[], Any], *others: Callable[[], Any]) -> list[Any]:
    """Run independent jobs and return their results in order. The first runs on the calling thread."""
    if get_core_count() == 1:
        return [job() for job in (first, *others)]
    pool = ThreadPoolExecutor(get_core_count() - 1)
    try:
        futures = [pool.submit(copy_context().run, _run_with_permit, job) for job in others]
        results = {0: _run_with_permit(first)}
        results |= {
            index: _run_with_permit(others[index - 1]) for index, future in enumerate(futures, 1) if future.cancel()
        }
        results |= {index: _wait_for_result(future) for index, future in enumerate(futures, 1) if index not in results}
        return [results[index] for index in sorted(results)]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@cache
def _get_permits(count: int) -> threading.Semaphore:
    return threading.Semaphore(count)


def _run_with_permit[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    if getattr(_current_job, "permits", None):
        return function(*arguments)
    permits = _get_permits(get_core_count())
    permits.acquire()
    _current_job.permits = permits
    try:
        return function(*arguments)
    finally:
        # An interrupt inside `_release_permit` may have left the job without its permit.
        if _current_job.permits:
            _current_job.permits = None
            permits.release()


@contextmanager
def _release_permit() -> Iterator[None]:
    """Lend the calling thread's permit, if it holds one, for the duration of the block."""
    if permits := getattr(_current_job, "permits", None):
        _current_job.permits = None
        permits.release()
    try:
        yield
    finally:
        if permits:
            permits.acquire()
            _current_job.permits = permits


def _wait_for_result[Result](future: Future[Result]) -> Result:
    if future.done():
        return future.result()
    with _release_permit():
        return future.result()
