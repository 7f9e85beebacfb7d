"""Between a dataset's axes and an operation's (batch, channel, *space)."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from hpcwino.planning.boxes import Array, Box, Shape

T = TypeVar("T")

SPACE_LETTERS = "zyx"


@dataclass(frozen=True)
class Axes:
    """A letter for each stored axis: n batch, c channel, z y x space."""

    letters: str

    @cached_property
    def batch(self) -> tuple[int, ...]:
        return tuple(axis for axis, letter in enumerate(self.letters) if letter == "n")

    @cached_property
    def channel(self) -> tuple[int, ...]:
        return (self.letters.index("c"),) if "c" in self.letters else ()

    @cached_property
    def space(self) -> tuple[int, ...]:
        return tuple(self.letters.index(letter) for letter in SPACE_LETTERS if letter in self.letters)

    @cached_property
    def _places(self) -> list[int]:
        order = (*self.batch, *self.channel, *self.space)
        return [order.index(axis) for axis in range(len(order))]

    def of_batch(self, items: Sequence[T]) -> tuple[T, ...]:
        return tuple(items[axis] for axis in self.batch)

    def of_space(self, items: Sequence[T]) -> tuple[T, ...]:
        return tuple(items[axis] for axis in self.space)

    def arrange(self, batch: Sequence[T], channel: T, space: Sequence[T]) -> tuple[T, ...]:
        """One item for each stored axis."""
        items = (*batch, *(channel for _ in self.channel), *space)
        return tuple(items[place] for place in self._places)

    def operation_shape(self, stored: Shape) -> Shape:
        channels = math.prod(stored[axis] for axis in self.channel)
        return (math.prod(self.of_batch(stored)), channels, *self.of_space(stored))

    def as_stored(self, array: Array, batch: Shape) -> Array:
        """A view in the stored order of a (batch, channel, *space) array, whose batch has this shape."""
        shape = (*batch, *array.shape[1 : 1 + len(self.channel)], *array.shape[2:])
        return array.reshape(shape).transpose(self._places)

    def as_operand(self, stored: Array) -> Array:
        """The reverse of `as_stored`, which may copy."""
        order = (*self.batch, *self.channel, *self.space)
        return stored.transpose(order).reshape(self.operation_shape(stored.shape))

    def joined(
        self, batch: Box, channels: int, spans: Sequence[Sequence[range]]
    ) -> Iterator[tuple[Box, tuple[slice, ...]]]:
        """The stored boxes of an array that joins these spans along each space axis, each with its place there."""
        for parts in itertools.product(*map(_with_places, spans)):
            space, places = zip(*parts, strict=True)
            yield (
                self.arrange(batch, range(channels), space),
                self.arrange([slice(None)] * len(batch), slice(None), places),
            )

    def with_channel(self) -> "Axes":
        at = min(self.space)
        return self if self.channel else Axes(f"{self.letters[:at]}c{self.letters[at:]}")


def _with_places(spans: Sequence[range]) -> list[tuple[range, slice]]:
    ends = itertools.accumulate(map(len, spans))
    return [(span, slice(end - len(span), end)) for span, end in zip(spans, ends, strict=True) if span]


def count_space_axes(letters: str) -> int:
    return sum(letter in SPACE_LETTERS for letter in letters)
