"""Which parts of an output `verify` recomputes."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hpcwino.planning.axes import Axes
from hpcwino.planning.boxes import Box, Shape, cut, whole
from hpcwino.planning.grid import Grid
from hpcwino.results.costs import Costs

SAMPLES = 250  # a few on corners, and a third each of the rest on seams, on edges and anywhere
FEWEST_SAMPLES = 3
SAMPLE_POSITIONS = 4096  # a sample is larger only where that costs little more
COVERAGES = (
    "every value",
    "every seam and edge, and samples between them",
    "samples of the seams, the edges and the rest",
)


class Samples(NamedTuple):
    boxes: Iterator[Box]
    description: str
    extents: Shape  # of a typical box


def select(grid: Grid, axes: Axes, costs: Costs, budget: float, seed: int, *, all_seams: bool) -> Samples:
    """Boxes of all channels, which take about `budget` seconds to check."""
    extents, seconds = _cover(grid.shape, axes, costs)
    if seconds <= budget:
        return Samples(cut(whole(grid.shape), extents), COVERAGES[0], extents)
    smallest = _smallest(grid.shape, axes, side=2)
    count = max(FEWEST_SAMPLES, min(SAMPLES, int(budget / costs.seconds(smallest) / 2)))
    sides = _grown(smallest, grid.shape, axes, costs, budget / count)
    samples = _samples(grid, axes, count, sides, random.Random(seed))
    slabs = {axis: _cover((*grid.shape[:axis], 2, *grid.shape[axis + 1 :]), axes, costs) for axis in axes.space}
    if all_seams or sum(grid.counts[axis] * seconds for axis, (_, seconds) in slabs.items()) <= budget / 2:
        seams = (
            piece
            for axis in axes.space
            for box in _seams(grid, axis)
            for piece in cut(box, slabs[axis][0], from_corner=True)
        )
        return Samples(itertools.chain(seams, samples), COVERAGES[1], sides)
    return Samples(samples, COVERAGES[2], sides)


def _smallest(shape: Shape, axes: Axes, side: int) -> Shape:
    space = [min(side, length) for length in axes.of_space(shape)]
    return axes.arrange([1] * len(axes.batch), axes.operation_shape(shape)[1], space)


def _cover(shape: Shape, axes: Axes, costs: Costs) -> tuple[Shape, float]:
    """The extents of the boxes in which to check all of an array, and the seconds for all."""
    extents = _grown(_smallest(shape, axes, side=1), shape, axes, costs, math.inf)
    return extents, costs.seconds(extents) * math.prod(shape) / math.prod(extents)


def _grown(extents: Shape, shape: Shape, axes: Axes, costs: Costs, seconds: float) -> Shape:
    """Doubles the side that makes values cheapest, so that halos and chunks which must be read are put to use."""
    while True:
        larger = (
            (*extents[:axis], min(2 * extents[axis], shape[axis]), *extents[axis + 1 :])
            for axis in (*axes.space, *axes.batch)
            if extents[axis] < shape[axis]
        )
        choices = {box: cost for box in larger if costs.fits_memory(box) and (cost := costs.seconds(box)) <= seconds}
        if not choices:
            return extents
        best = min(choices, key=lambda box: choices[box] / math.prod(box))
        is_large = seconds < math.inf and math.prod(axes.of_batch(extents) + axes.of_space(extents)) >= SAMPLE_POSITIONS
        if is_large and choices[best] > 1.5 * costs.seconds(extents):
            return extents
        extents = best


def _seams(grid: Grid, axis: int) -> Iterator[Box]:
    """The values on both sides of each face between blocks, and on each face of the array."""
    box, length = list(whole(grid.shape)), grid.shape[axis]
    for at in itertools.chain(range(0, length, grid.extents[axis]), [length]):
        box[axis] = range(max(at - 1, 0), min(at + 1, length))
        yield tuple(box)


def _samples(grid: Grid, axes: Axes, count: int, sides: Shape, chance: random.Random) -> Iterator[Box]:
    def around(point: Sequence[int]) -> Box:
        starts = (
            min(max(at - size // 2, 0), end - size) for at, size, end in zip(point, sides, grid.shape, strict=True)
        )
        return tuple(range(start, start + size) for start, size in zip(starts, sides, strict=True))

    corners = [
        axes.arrange(entry, 0, corner)
        for corner in itertools.product(*((0, length) for length in axes.of_space(grid.shape)))
        for entry in ([0] * len(axes.batch), axes.of_batch(grid.shape))
    ][: count // 4]
    yield from map(around, corners)
    for number in range(count - len(corners)):
        point, axis = [chance.randrange(length) for length in grid.shape], chance.choice(axes.space)
        if number % 3 == 0 and (split := [axis for axis in axes.space if grid.counts[axis] > 1]):
            axis = chance.choice(split)
            point[axis] = chance.randrange(1, grid.counts[axis]) * grid.extents[axis]
        elif number % 3 == 1:
            point[axis] = chance.choice((0, grid.shape[axis]))
        yield around(point)
