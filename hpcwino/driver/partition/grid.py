"""Blocks and their owners. Pure arithmetic: nothing here grows with the number of blocks."""

from collections.abc import Callable, Sequence
from functools import cache

from hpcwino.planning.boxes import Shape
from hpcwino.planning.grid import Grid

Share = list[range]  # of block numbers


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
