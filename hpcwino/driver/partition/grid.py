"""Blocks and their owners. Pure arithmetic: nothing here grows with the number of blocks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from hpcwino.planning.boxes import Box, Shape, ceil_div

Share = list[range]  # of block numbers


@dataclass(frozen=True)
class Grid:
    """Equal boxes over an array, cut short at its far ends, and numbered in storage order."""

    shape: Shape
    extents: Shape

    @cached_property
    def counts(self) -> Shape:
        return tuple(map(ceil_div, self.shape, self.extents))

    @cached_property
    def blocks(self) -> int:
        return math.prod(self.counts)

    def position(self, block: int) -> Shape:
        places = []
        for count in reversed(self.counts):
            block, place = divmod(block, count)
            places.append(place)
        return tuple(reversed(places))

    def box(self, block: int) -> Box:
        sides = zip(self.position(block), self.extents, self.shape, strict=True)
        return tuple(range(place * side, min((place + 1) * side, length)) for place, side, length in sides)


class BlockSums:
    """Sums over blocks of a quantity that depends only on a block's shape, such as its work."""

    def __init__(self, grid: Grid, measure: Callable[[Shape], float]) -> None:
        self._grid, self._measure = grid, measure
        self._last = tuple(map(len, grid.box(grid.blocks - 1)))
        self._slab = cache(self._sum_slab)

    def _sum_slab(self, sides: Shape) -> int:
        """The sum over one slab of the grid, whose leading axes are one block of these sides."""
        axis, grid = len(sides), self._grid
        if axis == len(grid.shape):
            return round(self._measure(sides))
        full, last = self._slab((*sides, grid.extents[axis])), self._slab((*sides, self._last[axis]))
        return (grid.counts[axis] - 1) * full + last

    def _side(self, axis: int, place: int) -> int:
        return self._last[axis] if place == self._grid.counts[axis] - 1 else self._grid.extents[axis]

    def before(self, block: int) -> int:
        if block >= self._grid.blocks:
            return self._slab(())
        total = 0
        sides: Shape = ()
        for axis, place in enumerate(self._grid.position(block)):
            total += place * self._slab((*sides, self._grid.extents[axis]))
            sides = (*sides, self._side(axis, place))
        return total

    def over(self, share: Sequence[range]) -> int:
        return sum(self.before(span.stop) - self.before(span.start) for span in share)

    def nearest(self, amount: int) -> int:
        """The block before which the sum comes closest to `amount`."""
        block = 0
        sides: Shape = ()
        for axis, count in enumerate(self._grid.counts):
            full = self._slab((*sides, self._grid.extents[axis]))
            place = min(amount // full, count - 1)
            block, amount = block * count + place, amount - place * full
            sides = (*sides, self._side(axis, place))
        return block + (2 * amount >= self._slab(sides))


def share_out(work: BlockSums, remaining: Sequence[range], ranks: int) -> list[Share]:
    """Give each rank a contiguous part of the remaining blocks, with even work. Some may get none."""
    total = work.over(remaining)
    shares: list[Share] = [[] for _ in range(ranks)]
    rank, given = 0, 0
    for span in remaining:
        start, before, size = span.start, work.before(span.start), work.over([span])
        while start < span.stop:
            goal = total * (rank + 1) // ranks - given
            stop = span.stop if goal >= size else max(start, work.nearest(before + max(goal, 0)))
            if stop > start:
                shares[rank].append(range(start, stop))
            start, rank = stop, rank + (goal < size)
        given += size
    return shares
