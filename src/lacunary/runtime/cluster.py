"""Maps a function over blocks, on local threads or on Dask workers."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.runtime.extras import require_extras
from lacunary.runtime.threads import get_core_count, map_concurrently

_CONNECT_TIMEOUT_SECONDS = 5
_WORKER_TIMEOUT_SECONDS = 600
_MAX_CONSECUTIVE_LOSSES = 3


class Mapper(Protocol):
    """Yields `function(shared, block)` for each block, in order."""

    def __call__[Shared, Block, Result](
        self, function: Callable[[Shared, Block], Result], shared: Shared, blocks: Iterable[Block]
    ) -> Iterator[Result]: ...


def map_on_threads[Shared, Block, Result](
    function: Callable[[Shared, Block], Result], shared: Shared, blocks: Iterable[Block]
) -> Iterator[Result]:
    """The `Mapper` that uses this process's threads."""
    return map_concurrently(partial(function, shared), blocks)


@contextmanager
def open_mapper(address: str | None) -> Iterator[Mapper]:
    """Yield a `Mapper`: Dask workers at `address`, local worker processes for "local", or threads for None."""
    if address is None:
        yield map_on_threads
        return
    require_extras("cluster")
    from distributed import Client

    if address == "local":
        client = Client(
            n_workers=get_core_count(), threads_per_worker=1, dashboard_address=None, silence_logs=logging.ERROR
        )
    else:
        try:
            client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except OSError, ValueError:
            raise InputError(
                f"No Dask scheduler answers at {address}. Check the address (tcp://HOST:8786), or use `local`."
            ) from None
    with client:
        if not client.nthreads():
            print_note(
                f"The scheduler at {address} has no workers yet. "
                f"Waiting up to {_WORKER_TIMEOUT_SECONDS // 60} minutes for one."
            )
            try:
                client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
            except TimeoutError:
                raise InputError(f"No worker joined {address}. Start one with `dask worker {address}`.") from None
        yield _DaskMapper(client)


class _DaskMapper:
    """The `Mapper` that submits blocks to a Dask client, with a bounded number in flight."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._last_broadcast: _Broadcast | None = None
        """Reused if the next call has the same `shared` object."""

    def __call__[Shared, Block, Result](
        self, function: Callable[[Shared, Block], Result], shared: Shared, blocks: Iterable[Block]
    ) -> Iterator[Result]:
        broadcast = self._last_broadcast
        if broadcast is None or broadcast.shared is not shared:
            broadcast = self._last_broadcast = _Broadcast(self.client, shared)
        max_in_flight = 3 * max(1, sum(self.client.nthreads().values()))
        running: deque[_PendingTask] = deque()
        for block in blocks:
            running.append(broadcast.submit(partial(_run_block, function, block)))
            if len(running) > max_in_flight:
                yield broadcast.pop_result(running)
        while running:
            yield broadcast.pop_result(running)


@dataclass
class _PendingTask:
    """A submitted task, with the callable that resubmits it."""

    work: Callable[[Any], Any]
    future: Any


class _Broadcast:
    """An object that is copied to every worker once, for all tasks of a call."""

    def __init__(self, client: Any, shared: Any) -> None:
        self.client = client
        self.shared = shared
        self.handle = self._scatter()

    def submit(self, work: Callable[[Any], Any]) -> _PendingTask:
        return _PendingTask(work, self.client.submit(work, self.handle, pure=False))

    def pop_result(self, running: deque[_PendingTask]) -> Any:
        """Wait for the first of `running`, remove it and return its result.

        Dask drops idle copies of scattered data, so a worker may die with the last copy. The data is then sent
        again.
        """
        from distributed import KilledWorker

        for _ in range(_MAX_CONSECUTIVE_LOSSES):
            try:
                result = running[0].future.result()
            except KilledWorker:
                break
            except CancelledError:
                self.handle = self._scatter()
                for task in running:
                    task.future = self.submit(task.work).future
            else:
                running.popleft()
                return result
        raise InputError(
            "Dask workers died repeatedly on one task, probably out of memory. "
            "Check their logs, and raise their --memory-limit."
        )

    def _scatter(self) -> Any:
        return self.client.scatter([self.shared], broadcast=True, hash=False, timeout=_WORKER_TIMEOUT_SECONDS)[0]


def _run_block[Shared, Block, Result](
    function: Callable[[Shared, Block], Result], block: Block, shared: Shared
) -> Result:
    """Call `function`. The block travels inside a partial, since Dask unpacks dataclass and container arguments."""
    return function(shared, block)
