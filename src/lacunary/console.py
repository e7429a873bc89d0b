"""Notes and progress bars. Both go to standard error."""

import sys
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


_quiet = ContextVar("quiet", default=False)


@contextmanager
def quiet() -> Iterator[None]:
    """Suppress notes and progress bars inside this block."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def print_note(message: str) -> None:
    """Print a message that is not a result to standard error."""
    if not _quiet.get():
        print(message, file=sys.stderr, flush=True)


def format_count(number: int, noun: str) -> str:
    """Return a number with its noun, such as `1 row` or `2,048 rows`."""
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def track[T](steps: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `steps` under a progress bar, if standard error is a terminal. Bars may be nested."""
    if _quiet.get() or not sys.stderr.isatty():
        yield from steps
        return
    bars = _get_progress_display()
    task = bars.add_task(description, total=len(steps) if isinstance(steps, Sized) else total)
    bars.start()
    try:
        for step in steps:
            yield step
            bars.advance(task)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()


@cache
def _get_progress_display() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
