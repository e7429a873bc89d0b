"""Answers waiting requests together, since a block of lists costs far less than each alone."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor

_MAX_BATCH_SIZE = 32


class Batcher[Request, Answer]:
    """Adds no delay: a batch is whatever has queued up while the workers were busy."""

    def __init__(self, answer: Callable[[Sequence[Request]], list[Answer]], pool: Executor, workers: int) -> None:
        self._answer = answer
        self._pool = pool
        self._idle_workers = workers
        self._waiting: list[tuple[Hashable, Request, asyncio.Future[Answer]]] = []

    async def __call__(self, key: Hashable, request: Request) -> Answer:
        """Only requests with equal keys share a batch."""
        future: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append((key, request, future))
        self._start()
        return await future

    def _start(self) -> None:
        if not self._idle_workers or not self._waiting:
            return
        batch = [entry for entry in self._waiting if entry[0] == self._waiting[0][0]][:_MAX_BATCH_SIZE]
        futures = [future for _, _, future in batch]
        self._waiting = [entry for entry in self._waiting if entry[2] not in futures]
        self._idle_workers -= 1
        work = asyncio.get_running_loop().run_in_executor(self._pool, self._run_batch, [entry[1] for entry in batch])
        work.add_done_callback(lambda done: self._complete(futures, done.result()))

    def _complete(self, futures: list[asyncio.Future[Answer]], outcomes: Sequence[Answer | Exception]) -> None:
        self._idle_workers += 1
        for future, outcome in zip(futures, outcomes, strict=True):
            if not future.cancelled():
                future.set_exception(outcome) if isinstance(outcome, Exception) else future.set_result(outcome)
        self._start()

    def _run_batch(self, requests: list[Request]) -> Sequence[Answer | Exception]:
        """Return each request's result or exception. If a batch fails, its requests are retried one by one."""
        try:
            return self._answer(requests)
        except Exception as error:
            return [error] if len(requests) == 1 else [self._run_batch([request])[0] for request in requests]
