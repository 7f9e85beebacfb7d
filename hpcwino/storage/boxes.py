"""Copies boxes of an array, and finds them in a contiguous file."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from hpcwino.engine.transposing import copy_transposed
from hpcwino.planning.boxes import Array, Box, Shape, pieces, slices, whole

CACHED_VALUES = 2**15
CONVERTED_VALUES = 2**19  # a transposition converts its source first, into a copy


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
