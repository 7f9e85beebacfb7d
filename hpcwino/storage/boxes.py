"""Boxes of an array: cutting them up, copying them, and finding them in a contiguous file."""

import itertools
import math
import mmap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hpcwino.kernels.transposing import copy_transposed

Array = NDArray[Any]
Shape = tuple[int, ...]
Box = tuple[range, ...]

CACHED_VALUES = 2**15
CONVERTED_VALUES = 2**19  # a transposition converts its source first, into a copy
PAGE = mmap.PAGESIZE


def whole(shape: Sequence[int]) -> Box:
    return tuple(range(length) for length in shape)


def shape_of(box: Box) -> Shape:
    return tuple(len(span) for span in box)


def slices(box: Box, within: Box | None = None) -> tuple[slice, ...]:
    """The index of a box in the whole array, or in an array that holds the box `within`."""
    origin = [span.start for span in within] if within else [0] * len(box)
    return tuple(slice(span.start - at, span.stop - at, span.step) for span, at in zip(box, origin, strict=True))


def overlap(one: range, other: range) -> range:
    """The indices that both hold."""
    step, start = math.lcm(one.step, other.step), max(one.start, other.start)
    sparse, dense = (one, other) if one.step > other.step else (other, one)
    candidates = range(start + (sparse.start - start) % sparse.step, min(one.stop, other.stop), sparse.step)
    first = next((index for index in candidates[: step // sparse.step] if index in dense), None)
    return range(start, start) if first is None else range(first, candidates.stop, step)


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def cut(box: Box, cell: Sequence[int]) -> Iterator[Box]:
    """The parts of a box in each cell of a grid that starts at the array's origin, in storage order."""
    if not box:
        yield ()
        return
    span, side = box[0], cell[0]
    inner = list(cut(box[1:], cell[1:]))
    for start in range(span.start - span.start % side, span.stop, side):
        part = range(max(start, span.start), min(start + side, span.stop))
        for rest in inner:
            yield (part, *rest)


def pieces(box: Box, values: int, unit: Sequence[int] | None = None) -> Iterator[Box]:
    """Cut a box between cells of `unit` into pieces of about `values` values, or of one cell."""
    cell = list(unit or [1] * len(box))
    size = math.prod(min(side, len(span)) for side, span in zip(cell, box, strict=True))
    if size == 0:
        return iter(())
    for axis in reversed(range(len(box))):
        length = len(box[axis])
        across = size // min(cell[axis], length)
        if across * length > values:
            cell[axis] *= max(1, values // size)
            break
        cell[axis], size = box[axis].stop, across * length
    return cut(box, cell)


def run_values(extents: Sequence[int], shape: Sequence[int]) -> int:
    """How many values of a box follow each other in a C-order array."""
    partial = [axis for axis in range(len(shape)) if extents[axis] < shape[axis]]
    return math.prod(extents[max(partial, default=0) :])


def run_starts(box: Box, shape: Shape) -> Iterator[int]:
    """The flat index of each run of a box in a C-order array."""
    last = max((axis for axis in range(len(shape)) if len(box[axis]) < shape[axis]), default=0)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    first = box[last].start * strides[last]
    steps = [range(s.start * step, s.stop * step, step) for s, step in zip(box[:last], strides, strict=False)]
    return (first + sum(offsets) for offsets in itertools.product(*steps))


def copy_values(target: Array, source: Array) -> None:
    """Convert and copy. A transposition goes in pieces that stay in cache."""
    if all(array.strides[-1] == array.itemsize for array in (target, source)):
        np.copyto(target, source, casting="unsafe")
        return
    for piece in pieces(whole(target.shape), CONVERTED_VALUES):
        if not copy_transposed(target[slices(piece)], source[slices(piece)]):
            for part in pieces(piece, CACHED_VALUES):
                np.copyto(target[slices(part)], source[slices(part)], casting="unsafe")


class Buffer:
    """Page-aligned memory that serves block after block, since fresh pages cost more than filling them."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._values = np.empty(0, dtype)

    def shaped(self, shape: Sequence[int]) -> Array:
        size, dtype = math.prod(shape), self._values.dtype
        if size > self._values.size:
            self._values = np.empty(0, dtype)  # free the old memory first
            memory = np.empty(size * dtype.itemsize + PAGE, np.uint8)
            self._values = memory[-memory.ctypes.data % PAGE :][: size * dtype.itemsize].view(dtype)
        return self._values[:size].reshape(shape)
