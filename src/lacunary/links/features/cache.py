"""A cache for values that signals derive from a view or from a block of histories."""

from collections.abc import Callable, Hashable
from typing import Any


class KeyedCache:
    """A cache of computed values. Two threads may both compute a value, and then get equal results."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._values:
            self._values[key] = compute()
        return self._values[key]

    def discard(self, key: Hashable) -> None:
        self._values.pop(key, None)
