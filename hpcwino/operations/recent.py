"""A small cache."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """The last few values that were made. Two threads may make the same one; nothing worse happens."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: dict[Hashable, T] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        value = self._values.get(key)
        if value is None:
            # Dropped first, so that old and new never take memory together.
            for oldest in list(self._values)[: max(0, len(self._values) + 1 - self._capacity)]:
                self._values.pop(oldest, None)
            value = self._values[key] = make()
        return value

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """A copy starts empty: what it holds belongs to this process."""
        return Recent, (self._capacity,)
