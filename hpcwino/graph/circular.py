"""Boxes that go round an axis, as those under a wrapped boundary do: index i stands for i % size.

So a block at one end of the axis holds a little of the other end, and not all between.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from hpcwino.algorithms.plan import Spans
from hpcwino.planning.boxes import Array, Region, Shape, shape_of


def once_around(box: Region, space: Shape) -> Region:
    """A box that would hold an axis's values once or more holds them in their own order."""
    return tuple(part if len(part) < size else range(size) for part, size in zip(box, space, strict=True))


def moved(box: Region, offsets: Sequence[int]) -> Region:
    return tuple(range(part.start + offset, part.stop + offset) for part, offset in zip(box, offsets, strict=True))


def spans_of(box: Region, space: Shape) -> Spans:
    """Per axis, the one or two ranges that make up the box."""
    ends = ((part.start % size, part.start % size + len(part), size) for part, size in zip(box, space, strict=True))
    return tuple((range(a, b),) if b <= size else (range(a, size), range(b - size)) for a, b, size in ends)


class Cutout:
    """Takes a box out of arrays that hold another: a view, unless it joins the two ends of a whole axis."""

    def __init__(self, held: Region, box: Region, space: Shape) -> None:
        self._shape = shape_of(box)
        by_axis = []
        for have, want, size in zip(held, box, space, strict=True):
            start = (want.start - have.start) % size
            if start + len(want) <= len(have):
                by_axis.append([(slice(None), slice(start, start + len(want)))])
            elif len(have) == size:
                first = size - start
                by_axis.append([(slice(first), slice(start, None)), (slice(first, None), slice(len(want) - first))])
            else:  # the engine checks no index
                raise ValueError(f"the box {box} is not inside {held}.")
        self._copies = [tuple(zip(*parts, strict=True)) for parts in itertools.product(*by_axis)]

    def of(self, array: Array) -> Array:
        if len(self._copies) == 1:
            return array[:, :, *self._copies[0][1]]
        joined = np.empty((*array.shape[:2], *self._shape), array.dtype)
        for target, source in self._copies:
            joined[:, :, *target] = array[:, :, *source]
        return joined
