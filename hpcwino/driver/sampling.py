"""Which parts of an output `verify` recomputes."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import NamedTuple

from hpcwino.driver.axes import Axes
from hpcwino.driver.grid import Box, Grid
from hpcwino.storage.boxes import pieces, whole

SAMPLES = 240  # a third each on seams, on edges and anywhere
FEWEST_SAMPLES = 6
SAMPLE_SIDES = {1: 4096, 2: 64, 3: 16}


class Selection(NamedTuple):
    boxes: Iterator[Box]
    description: str


def select(
    grid: Grid, axes: Axes, positions: int, affordable: float, seed: int, *, all_seams: bool, halo: float = 0
) -> Selection:
    """Boxes of all channels and at most `positions` positions: about `affordable` positions in all.

    Each box costs as much as `halo` positions more.
    """
    unit = axes.arrange([1] * len(axes.batch), axes.operation_shape(grid.shape)[1], [1] * len(axes.space))
    channels, total = math.prod(unit), math.prod(grid.shape) // math.prod(unit)

    def in_pieces(boxes: Iterator[Box]) -> Iterator[Box]:
        return itertools.chain.from_iterable(pieces(box, positions * channels, unit) for box in boxes)

    if total <= affordable:
        return Selection(in_pieces(iter([whole(grid.shape)])), "every value")
    count = max(FEWEST_SAMPLES, int(min(SAMPLES, affordable / max(halo, 1)))) if halo else SAMPLES
    samples = _samples(grid, axes, count, max(1, min(positions, int(affordable / count))), random.Random(seed))
    on_seams = sum(2 * grid.counts[axis] * total // grid.shape[axis] for axis in axes.space)
    # A thin slab needs more input for each output than a compact box does.
    if all_seams or on_seams * (1 + halo ** (1 / len(axes.space))) <= affordable / 2:
        boxes = itertools.chain(in_pieces(_seams(grid, axes)), samples)
        return Selection(boxes, "every seam and edge, and samples between them")
    return Selection(samples, "samples of the seams, the edges and the rest")


def _seams(grid: Grid, axes: Axes) -> Iterator[Box]:
    """The values on both sides of each face between blocks, and on each face of the array."""
    for axis in axes.space:
        box, length = list(whole(grid.shape)), grid.shape[axis]
        for at in itertools.chain(range(0, length, grid.extents[axis]), [length]):
            box[axis] = range(max(at - 1, 0), min(at + 1, length))
            yield tuple(box)


def _samples(grid: Grid, axes: Axes, count: int, positions: int, chance: random.Random) -> Iterator[Box]:
    side = max(2, min(round(positions ** (1 / len(axes.space))), SAMPLE_SIDES[len(axes.space)]))
    space = [min(side, length) for length in axes.of_space(grid.shape)]
    sides = axes.arrange([1] * len(axes.batch), axes.operation_shape(grid.shape)[1], space)

    def around(point: list[int]) -> Box:
        starts = (
            min(max(at - size // 2, 0), end - size) for at, size, end in zip(point, sides, grid.shape, strict=True)
        )
        return tuple(range(start, start + size) for start, size in zip(starts, sides, strict=True))

    corners = itertools.product(*((0, length) for length in axes.of_space(grid.shape)))
    for corner in itertools.islice(corners, count // FEWEST_SAMPLES):
        for entry in ([0] * len(axes.batch), axes.of_batch(grid.shape)):
            yield around(list(axes.arrange(entry, 0, corner)))
    for number in range(count):
        point, axis = [chance.randrange(length) for length in grid.shape], chance.choice(axes.space)
        if number % 3 == 0 and (split := [axis for axis in axes.space if grid.counts[axis] > 1]):
            axis = chance.choice(split)
            point[axis] = chance.randrange(1, grid.counts[axis]) * grid.extents[axis]
        elif number % 3 == 1:
            point[axis] = chance.choice((0, grid.shape[axis]))
        yield around(point)
