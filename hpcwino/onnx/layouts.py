"""Where the batch, the channels and the space axes are in an ONNX value, whatever reshapes and transposes made it.

An index along an axis of such a value is a number with several digits, as 3 × 60 + 25 minutes is. Each digit counts
the batch, one space axis, or a part of the channels. A transpose only reorders digits and a reshape only regroups
them, so the values stay where they are: in a tensor of the graph, which is always (batch, channel, *space).
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hpcwino.graph.layers import Tensor
from hpcwino.onnx.model import ChannelPlace
from hpcwino.planning.boxes import Array, Shape

BATCH, CHANNEL = -2, -1


class Digit(NamedTuple):
    role: int  # BATCH, CHANNEL, or the number of a space axis
    size: int = 0  # above 1; but a space axis has the tensor's size, so that a layout suits images of any size


Axis = tuple[Digit, ...]  # the most significant first; none in an axis of length 1


def axis_of(role: int, size: int) -> Axis:
    return (Digit(role, size),) if size > 1 else ()


def merged(digits: Iterable[Digit]) -> Axis:
    """Digits of the channels that follow each other are one."""
    axis: list[Digit] = []
    for digit in digits:
        is_joined = axis and axis[-1].role == digit.role == CHANNEL
        axis.append(Digit(CHANNEL, axis.pop().size * digit.size) if is_joined else digit)
    return tuple(axis)


def channel_sizes(axes: Iterable[Axis]) -> Shape:
    return tuple(digit.size for axis in axes for digit in axis if digit.role == CHANNEL)


def holds_channels_alone(axis: Axis) -> bool:
    return all(digit.role == CHANNEL for digit in axis)


def space_axis_in(axis: Axis) -> int | None:
    """The number of the space axis, if this is one and nothing else."""
    return axis[0].role if len(axis) == 1 and axis[0].role >= 0 else None


@dataclass(frozen=True, eq=False)
class Image:
    """A value that depends on the model's input. It has a digit for each space axis, unless its tensor is global."""

    tensor: Tensor
    axes: tuple[Axis, ...]
    channels: Array  # for each value of the channels' digits, in C order, the tensor's channel; any may repeat
    dtype: np.dtype[Any]  # that ONNX gives it

    @classmethod
    def plain(cls, tensor: Tensor, batch: int, dtype: np.dtype[Any], place: ChannelPlace = "first") -> "Image":
        space = [() if tensor.is_global else (Digit(axis),) for axis in range(len(tensor.space))]
        channels = axis_of(CHANNEL, tensor.channels)
        axes = {"first": (channels, *space), "last": (*space, channels), "none": space}[place]
        return cls(tensor, (axis_of(BATCH, batch), *axes), np.arange(tensor.channels), dtype)

    def __str__(self) -> str:
        def name(digit: Digit) -> str:
            if digit.role >= 0:
                return "zyx"[digit.role - len(self.space)]
            return "batch" if digit.role == BATCH else f"{digit.size} channels"

        return f"({', '.join(' × '.join(map(name, axis)) or '1' for axis in self.axes)})"

    @property
    def space(self) -> Shape:
        return self.tensor.space

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> Shape:
        return tuple(math.prod(map(self.size_of, axis)) for axis in self.axes)

    @property
    def batch(self) -> int:
        return next((digit.size for axis in self.axes for digit in axis if digit.role == BATCH), 1)

    @property
    def is_compact(self) -> bool:
        return np.array_equal(np.sort(self.channels), np.arange(self.tensor.channels))

    def size_of(self, digit: Digit) -> int:
        return digit.size or self.space[digit.role]

    def axis_number(self, number: int) -> int:
        return range(self.ndim)[number]

    def has_channels(self, place: ChannelPlace) -> bool:
        plain = Image.plain(replace(self.tensor, channels=len(self.channels)), self.batch, self.dtype, place)
        return self.axes == plain.axes and (place != "none" or len(self.channels) == 1)

    def beside(self, tensor: Tensor) -> "Image":
        """The (batch, channel, *space) that an operator makes of this value."""
        return Image.plain(tensor, self.batch, self.dtype)

    def with_axis(self, number: int, axis: Axis) -> "Image":
        return replace(self, axes=(*self.axes[:number], axis, *self.axes[number + 1 :]))

    def transposed(self, order: Sequence[int]) -> "Image":
        return replace(self, axes=tuple(self.axes[axis] for axis in order), channels=self.channels[self.places(order)])

    def places(self, order: Sequence[int]) -> Array:
        """Where in `channels` the values come from, once the axes have this order."""
        sizes = [math.prod(channel_sizes([axis])) for axis in self.axes]
        return np.arange(len(self.channels)).reshape(sizes).transpose(order).ravel()

    def channels_around(self, number: int) -> Array:
        """`channels` as (before, along, after) an axis."""
        before, along = (math.prod(channel_sizes(axes)) for axes in (self.axes[:number], [self.axes[number]]))
        return self.channels.reshape(before, along, -1)

    def taken(self, number: int, indices: Any) -> "Image":
        """As numpy.take, along an axis that holds channels alone."""
        channels = self.channels_around(number)[:, np.asarray(indices, np.intp)]
        return replace(self.with_axis(number, axis_of(CHANNEL, len(indices))), channels=channels.ravel())


class Regrouping(NamedTuple):
    """What a reshape does, at any size of image."""

    factors: Shape  # per space axis, how many neighbours it folds into the channels
    axes: tuple[Axis, ...]


def regrouping(x: Image, shape: Sequence[int]) -> Regrouping | None:
    """None if the new axes cut across the digits."""
    left = list(merged(digit for axis in x.axes for digit in axis))
    factors, axes = [1] * len(x.space), []
    for wanted in shape:
        axis: list[Digit] = []
        while left and (wanted > 1 or (not axis and x.size_of(left[0]) == 1)):
            digit = left.pop(0)
            size = x.size_of(digit)
            if wanted % size:
                if size % wanted or digit.role == BATCH:
                    return None
                left = list(merged([Digit(CHANNEL, size // wanted), *left]))
                if digit.role == CHANNEL:
                    digit = Digit(CHANNEL, wanted)
                else:
                    factors[digit.role] = size // wanted
            axis.append(digit)
            wanted = max(wanted // size, 1)
        axes.append(tuple(axis))
    return Regrouping(tuple(factors), (*axes[:-1], (*axes[-1], *left))) if axes else None


def runs_of(channels: Array) -> Iterator[range]:
    """Rising ranges that give these numbers."""
    start = 0
    while start < len(channels):
        steps = np.diff(channels[start:])
        step = max(int(steps[0]), 1) if steps.size else 1
        count = 1 + int(np.append(steps != step, True).argmax())
        yield range(int(channels[start]), int(channels[start + count - 1]) + 1, step)
        start += count
