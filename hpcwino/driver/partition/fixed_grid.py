"""Chooses the blocks where their grid decides the last bits, and halos can be most of the work."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from hpcwino.driver.partition.footprint import Footprint
from hpcwino.driver.partition.sizing import check_memory, choose_extents, largest_block
from hpcwino.driver.partition.task import Task
from hpcwino.operations.protocol import Operation
from hpcwino.planning.boxes import Shape, ceil_div, round_up
from hpcwino.planning.precision import compute_dtype

DEFAULT_MEMORY = 2**31  # beside the weights
USUAL_SHARE = 0.75  # the rest is for more threads
# A smaller block suits more ranks, threads and formats, so it may take this much more work than the best.
WASTE = 1.05
SIDE_RATIO = 1.03  # between the sides that are tried

Rungs = tuple[int, ...]  # for each axis, an index into the sides that are tried


def fitted_to(task: Task, extents: Shape) -> Task:
    return replace(task, plan=task.plan.for_blocks(task.axes.of_space(extents)))


def fixed_grid_extents(footprint: Footprint, operation: Operation, asked: int | None, available: int) -> Shape:
    """Extents that depend on neither the ranks nor the threads, unless these would not fit or would be wasteful.

    `asked` is the user's memory limit, and `available` the one that holds for this job.
    """
    actual = _FittedFootprint(**vars(footprint))
    threads, operation.threads = operation.threads, 1
    try:
        extents = _for_any_threads(actual, asked, available)
    finally:
        operation.threads = threads
    if actual.memory(extents) > available:
        extents = _good_block(actual, available, available)
    if actual.memory(extents) > available and (advice := fitted_to(actual.task, extents).plan.notes().get("cheaper")):
        check_memory(actual, extents, available, f" ({advice})")
    return extents


@dataclass(frozen=True)
class _FittedFootprint(Footprint):
    def memory(self, extents: Shape) -> int:
        return Footprint.memory(replace(self, task=fitted_to(self.task, extents)), extents)


def _for_any_threads(actual: Footprint, asked: int | None, available: int) -> Shape:
    # Room for any output format: the widest type, compressed.
    widest = replace(actual, out_dtype=compute_dtype("float64"), is_compressed=True)
    # A large model's weights must not crowd the blocks out.
    plan = actual.task.plan
    weights = plan.scratch_bytes(1, plan.alignment)
    if not asked:
        # Where halos are much of the work, blocks grow into all the memory that the rank has.
        usual = weights + int(USUAL_SHARE * DEFAULT_MEMORY)
        return _good_block(widest, usual, max(usual, available))
    extents = _good_block(widest, min(asked, weights + int(USUAL_SHARE * (asked - weights))), asked)
    return _unless_wasteful(extents, actual, asked)


def _good_block(footprint: Footprint, usual: int, limit: int) -> Shape:
    return _unless_wasteful(choose_extents(footprint, usual, 1, 1), footprint, limit)


def _unless_wasteful(extents: Shape, footprint: Footprint, limit: int) -> Shape:
    """These extents, unless others within the limit are much better. If none fit, these."""
    task = footprint.task

    @functools.cache
    def work(extents: Shape) -> float:
        return 1 / (1 - (task.plan.halo_share(task.axes.of_space(extents)) or 0))

    @functools.cache
    def fits(extents: Shape) -> bool:
        return footprint.data_bytes(extents) <= limit and footprint.memory(extents) <= limit

    if task.plan.fixed_extents or (fits(extents) and work(extents) <= WASTE):
        return extents
    best = _Search(footprint, fits).best(work) or extents
    return extents if fits(extents) and work(extents) <= WASTE * work(best) else best


class _Search:
    """Looks among blocks of one batch entry that fit, and that would not with one side longer."""

    def __init__(self, footprint: Footprint, fits: Callable[[Shape], bool]) -> None:
        task, plan = footprint.task, footprint.task.plan
        _, units = largest_block(footprint)
        self._smallest, self._axes, self._fits = tuple(map(min, units, task.shape)), task.axes.space, fits
        self._sides = [_even_sides(task.shape[axis], units[axis]) for axis in self._axes]
        self._halos = [1 + halo / each.step for halo, each in zip(plan.halo, plan.axis_maps, strict=True)]

    def best(self, work: Callable[[Shape], float]) -> Shape | None:
        def least(choices: Iterator[Rungs]) -> Rungs | None:
            return min(choices, key=lambda rungs: work(self._extents(rungs)), default=None)

        best, previous = least(self._in_proportion()), None
        while best and best != previous:
            best, previous = least(self._neighbours(best)), best
        return best and self._extents(best)

    def _in_proportion(self) -> Iterator[Rungs]:
        """Sides in proportion to their halos waste the least, but an axis that is not cut has no halo at all."""
        axes = range(len(self._axes))
        for cut in itertools.product((True, False), repeat=len(axes)):
            rungs = [0 if cut[axis] else len(self._sides[axis]) - 1 for axis in axes]
            steps = [(side / self._halos[axis], axis) for axis in axes if cut[axis] for side in self._sides[axis][1:]]
            ladder = [tuple(rungs)]
            for _, axis in sorted(steps):
                rungs[axis] += 1
                ladder.append(tuple(rungs))
            yield from self._last_that_fits(ladder)

    def _neighbours(self, rungs: Rungs) -> Iterator[Rungs]:
        """This block, and those with one side longer, perhaps at the cost of another."""
        yield rungs
        for shorter, longer in itertools.product(range(len(rungs)), repeat=2):
            base = [max(rung - (axis == shorter), 0) for axis, rung in enumerate(rungs)]
            above = range(rungs[longer] + 1, len(self._sides[longer]))
            yield from self._last_that_fits([(*base[:longer], rung, *base[longer + 1 :]) for rung in above])

    def _last_that_fits(self, ladder: list[Rungs]) -> Iterator[Rungs]:
        if ladder and self._fits(self._extents(ladder[0])):
            yield ladder[bisect.bisect(ladder, False, 1, key=lambda rungs: not self._fits(self._extents(rungs))) - 1]

    def _extents(self, rungs: Rungs) -> Shape:
        extents = list(self._smallest)
        for axis, sides, rung in zip(self._axes, self._sides, rungs, strict=True):
            extents[axis] = sides[rung]
        return tuple(extents)


def _even_sides(length: int, unit: int) -> list[int]:
    """From short to long: for some counts of blocks, the shortest side that gives no more."""
    sides, count = {min(unit, length)}, 1
    while count * unit < length:
        sides.add(min(round_up(ceil_div(length, count), unit), length))
        count = math.ceil(count * SIDE_RATIO)
    return sorted(sides)
