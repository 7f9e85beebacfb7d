"""Between a dataset's axes and an operation's (batch, channel, *space)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from hpcwino.operations.protocol import Array, Shape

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

    def with_channel(self) -> "Axes":
        at = min(self.space)
        return self if self.channel else Axes(f"{self.letters[:at]}c{self.letters[at:]}")


def count_space_axes(letters: str) -> int:
    return sum(letter in SPACE_LETTERS for letter in letters)


def resolve_axes(
    label: str, shape: Shape, letters: str | None, space_axes: int, channels: int | None
) -> tuple[Axes, Axes]:
    """The axes of the source and of the output, for an operation that takes `channels`."""
    if letters is None:
        letters = _usual_letters(label, shape, space_axes, channels)
    else:
        _check_letters(label, shape, letters, space_axes)
    if channels is None:
        axes = Axes(letters.replace("c", "n"))
        return axes, axes
    axes = Axes(letters)
    if not axes.channel and channels != 1:
        raise ValueError(
            f"{label} has the shape {shape} and no channel axis (c), but the operation takes {channels} channels."
        )
    if (found := axes.operation_shape(shape)[1]) != channels:
        space = SPACE_LETTERS[-space_axes:]
        hint = "If the axes are in another order, name them with --axes."
        if shape[-1] == channels:
            hint = f"If the channels come last, pass --axes {(space + 'c').rjust(len(shape), 'n')}."
        elif channels == 1:
            hint = f"To treat each alike, pass --axes {space.rjust(len(shape), 'n')}."
        raise ValueError(
            f"{label} has {found} channels (axis {axes.channel[0]}), but the operation takes {channels}. {hint}"
        )
    return axes, axes.with_channel()


def _usual_letters(label: str, shape: Shape, space_axes: int, channels: int | None) -> str:
    space = SPACE_LETTERS[-space_axes:]
    if len(shape) < space_axes:
        raise ValueError(f"{label} has the shape {shape}, but the operation needs {space_axes} space axes.")
    has_channel = channels is not None and len(shape) > space_axes + (channels == 1)
    letters = ("c" * has_channel + space).rjust(len(shape), "n")
    if len(shape) >= 3 and shape[-1] in (3, 4):
        colour = (space + "c").rjust(len(shape), "n")
        either = f"--axes {colour} if it is, or " if len(colour) == len(shape) else ""
        raise ValueError(
            f"the last axis of {label} has length {shape[-1]}, so it may be colour. "
            f"Pass {either}--axes {letters} if it is space."
        )
    return letters


def _check_letters(label: str, shape: Shape, letters: str, space_axes: int) -> None:
    if set(letters) - set("nczyx") or any(letters.count(letter) > 1 for letter in "czyx"):
        raise ValueError(f"--axes {letters} must consist of n (batch; may repeat), c (channel) and z, y, x.")
    if len(letters) != len(shape):
        raise ValueError(f"--axes {letters} names {len(letters)} axes, but {label} has the shape {shape}.")
    if count_space_axes(letters) != space_axes:
        raise ValueError(
            f"--axes {letters} names {count_space_axes(letters)} space axes, but the operation has {space_axes}."
        )
