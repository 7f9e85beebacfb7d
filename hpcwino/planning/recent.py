"""A small cache."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """The last few values that were made. Threads that make the same one at once all get the first.

    Any call may drop any value, so a caller that needs one twice keeps it. There is no lock, which a fork
    could leave held: each step is one operation on a dict.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: dict[Hashable, T] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        value = self._values.get(key)
        if value is None:
            # Dropped first, so that old and new never take memory together.
            for oldest in list(self._values.copy())[::-1][self._capacity - 1 :]:
                self._values.pop(oldest, None)
            value = self._values.setdefault(key, make())
        return value

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """A copy starts empty: what it holds belongs to this process."""
        return Recent, (self._capacity,)
