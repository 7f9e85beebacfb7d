"""A kernel that is a product of lines: a sweep for each within a brick, or passes over the data."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np

from hpcwino.algorithms import box, direct, fft
from hpcwino.algorithms.choice import Algorithm, cheapest
from hpcwino.algorithms.direct import SweepPlan
from hpcwino.algorithms.grain import GrainedPlan, coarsest_grain, covered_by, grain_of
from hpcwino.algorithms.plan import ConvPlan, Counts, Holes, Offer, Problem, Work, total
from hpcwino.algorithms.weights import Weights
from hpcwino.planning.boxes import Array, Region, Shape, ceil_div, piece_extents, round_up
from hpcwino.planning.sweeps import line_sweeps
from hpcwino.planning.wide_costs import pass_cycles, swept_lines_cycles
from hpcwino.planning.windows import Window

T = TypeVar("T")
Order = tuple[tuple[int, ...], ...]  # the axes of each pass

MOST_SWEPT_TAPS = 1 << 18  # sweeps stage the halos of all axes together, which beyond this would dwarf the data
SHORT_LINES = 40  # taps in all, up to which passes never repay their trips through memory
SLAB_VALUES = 1 << 22
THINNEST_SLAB = 128  # in inputs; a thinner one would spend its time on staging the first line's halo
SLAB_HALOS = 8  # a cut along a later line repeats the earlier passes over its halo
ORDERS: tuple[Order, ...] = (((0,), (1,), (2,)), ((0,), (1, 2)), ((2,), (1,), (0,)))


def offer(problem: Problem, weights: Weights) -> Offer | None:
    if not weights.lines:
        return None
    sweeps = offer_sweeps(problem, weights)
    if sweeps and weights.values.size <= SHORT_LINES:
        return sweeps
    return cheapest([sweeps, *(_passes(problem, weights, order) for order in _orders(problem))])


def is_better_turned(problem: Problem) -> bool:
    """Whether the kernel is one line, along an axis that the engine should see as another."""
    axes = [number for number, axis in enumerate(problem.layer.axes) if axis.taps > 1]
    return len(axes) == 1 and _engine_axes(problem, axes) != (0, 1, 2)


def offer_sweeps(problem: Problem, weights: Weights) -> Offer | None:
    layer = problem.layer
    used = {axis: line != 0 for axis, line in enumerate(weights.lines) if len(line) > 1}
    if len(used) < 2 or layer.taps > MOST_SWEPT_TAPS or any(axis.stride > 1 for axis in layer.axes):
        return None
    cycles = swept_lines_cycles(layer, problem.machine, [int(np.count_nonzero(line)) for line in used.values()])
    return Offer(cycles * (2 if problem.holes else 1), lambda: SweepPlan(problem, *line_sweeps(layer, used)))


# For a kernel or, where they apply, for its lines.
IN_ONE_PASS: tuple[Algorithm, ...] = (direct.offer, fft.offer, box.offer)


def _orders(problem: Problem) -> list[Order]:
    changed = [axis.taps > 1 or axis.outputs != axis.size or axis.before > 0 for axis in problem.layer.axes]
    kept = ((tuple(axis for axis in axes if changed[axis]) for axes in order) for order in ORDERS)
    return list(dict.fromkeys(tuple(filter(None, order)) for order in kept))


def _passes(problem: Problem, weights: Weights, order: Order) -> Offer | None:
    passes = _passes_in(problem, weights, order)
    if not all(one.offers for one in passes):
        return None
    has_holes = _holes_around(problem, order) is not None
    cycles = sum(cheapest(one.offers).cycles for one in passes) * (2 if has_holes else 1)
    cycles += pass_cycles([one.problem.layer for one in passes], problem.machine, has_holes)
    return Offer(cycles, lambda: PassPlan(problem, order))


def _holes_around(problem: Problem, order: Order) -> Holes | None:
    """A single pass deals with them itself."""
    return problem.holes if len(order) > 1 else None


def _passes_in(problem: Problem, weights: Weights, order: Order) -> list["Pass"]:
    plain, holes = problem._replace(steps=(), holes=None), _holes_around(problem, order)
    share = 1 / len(order) / (2 if holes else 1)
    passes = []
    for number, axes in enumerate(order):
        later = [axis for axes in order[number + 1 :] for axis in axes]
        passes.append(Pass(plain if later or holes else problem, weights.lines, axes, later, share))
    return passes


def _engine_axes(problem: Problem, axes: Sequence[int]) -> Shape:
    """The engine shares loads among neighbours along y, and has its lanes along x unless most of them would idle."""
    windows = problem.layer.axes
    if axes[-1] == 2:
        return (0, 1, 2)
    if 2 * windows[2].size <= problem.machine.lanes(problem.layer.itemsize) <= windows[axes[0]].outputs:
        return (1 - axes[0], 2, axes[0])
    return (1 - axes[0], axes[0], 2)


class Pass:
    """The lines of some axes, over an array that has the outputs of earlier passes, and inputs along the `later` axes.

    Those inputs are numbered from the array's start, so no result may depend on its place along them.
    """

    def __init__(
        self, problem: Problem, lines: Sequence[Array], axes: Sequence[int], later: Sequence[int], share: float
    ) -> None:
        self._later, self._order = later, _engine_axes(problem, axes)
        windows = [
            window if axis in axes else Window(window.size if axis in later else window.outputs)
            for axis, window in enumerate(problem.layer.axes)
        ]
        if holes := problem.holes:
            problem = problem._replace(
                holes=Holes(self._ordered(holes.centre), holes.fills, self._ordered(holes.outside))
            )
        self.problem = problem._replace(layer=problem.layer._replace(axes=self._ordered(windows)), space_axes=3)
        factors = self._ordered([line if axis in axes else np.ones(1) for axis, line in enumerate(lines)])
        is_one_line = sum(len(factor) > 1 for factor in factors) < 2
        self._weights = Weights.of_kernel(
            [math.prod(factors, start=np.ones(1))] if is_one_line else factors, problem.dtype
        )
        self._weights.error_share = share
        self._weights.unanchored = tuple(self._order.index(axis) for axis in later)
        answers = [algorithm(self.problem, self._weights) for algorithm in IN_ONE_PASS]
        answers.append(None if is_one_line else offer_sweeps(self.problem, self._weights))
        self.offers = [answer for answer in answers if isinstance(answer, Offer)]

    @functools.cached_property
    def plan(self) -> ConvPlan:
        return cheapest(self.offers).plan().bind(self._weights)

    @property
    def grain(self) -> Shape:
        return self._restored(grain_of(self.plan))

    def covered(self, region: Region) -> Region:
        covered = self._restored(covered_by(self.plan, self._ordered(region)))
        return tuple(region[axis] if axis in self._later else covered[axis] for axis in range(3))

    def result_shape(self, shape: Shape, extents: Shape) -> Shape:
        return tuple(shape[axis] if axis in self._later else extents[axis] for axis in range(3))

    def work(self, batch: int, extents: Shape) -> Work:
        return self.plan.work(batch, self._ordered(extents))

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        turned = batch * math.prod(extents) * self.problem.layer.itemsize * (self._order[2] != 2)
        return self.plan.scratch_bytes(batch, self._ordered(extents)) + turned

    def apply(self, x: Array, region: Region, out: Array | None = None) -> tuple[Array, Counts]:
        """All three have three space axes."""
        if out is None:
            out = np.empty((len(x), 1, *self.result_shape(x.shape[2:], tuple(map(len, region)))), x.dtype)
        own = [range(x.shape[2 + axis]) if axis in self._later else region[axis] for axis in range(3)]
        order = (0, 1, *self._ordered((2, 3, 4)))
        target = out.transpose(order)
        result = target if self._order[2] == 2 else np.empty(target.shape, x.dtype)
        counts = self.plan.apply(x.transpose(order), self._ordered(own), result)
        if result is not target:
            for column in range(out.shape[-1]):  # else NumPy's inner loop would be along the short axis
                target[..., column, :] = result[..., column, :]
        return out, counts

    def _ordered(self, items: Sequence[T]) -> tuple[T, ...]:
        return tuple(items[axis] for axis in self._order)

    def _restored(self, items: Sequence[T]) -> tuple[T, ...]:
        return tuple(items[self._order.index(axis)] for axis in range(3))


class PassPlan(GrainedPlan):
    """In slabs, whose intermediate results go through memory."""

    _passes: list[Pass]
    _to_centres: "PassPlan"  # picks each output's own input

    def __init__(self, problem: Problem, order: Order) -> None:
        super().__init__(problem)
        self._order, self._holes = order, _holes_around(problem, order)
        self._uncut_values = SLAB_VALUES // math.prod(axis.stride for axis in self._axes)

    def bind(self, weights: Weights) -> Self:
        bound, holes = super().bind(weights), self._holes
        bound._passes = _passes_in(self.problem, weights, self._order)
        bound.grain = coarsest_grain([one.grain for one in bound._passes])[-self._space_axes :]
        if holes and not holes.fills:
            lines = [np.eye(1, len(line), tap)[0] for line, tap in zip(weights.lines, holes.centre, strict=True)]
            plain = PassPlan(self.problem._replace(steps=(), holes=None), self._order)
            bound._to_centres = plain.bind(Weights.of_kernel(lines, self.dtype))
        return bound

    def covered(self, region: Region) -> Region:
        return self._passes[0].covered(self._regions(region)[0])[-self._space_axes :]

    def work(self, batch: int, extents: Shape) -> Work:
        """Without the halos of later lines."""
        inputs = _in_3d([extent * axis.stride for extent, axis in zip(extents, self._axes, strict=True)], 1)
        works = (one.work(batch, one.result_shape(inputs, _in_3d(extents, 1))) for one in self._passes)
        return Work(*map(sum, zip(*works, strict=True)))

    def facts(self) -> dict[str, Any]:
        facts = [one.plan.facts() for one in self._passes]
        tiles = [each["tile"] for each in facts]
        names = [each["algorithm"] for each in facts]
        return {**facts[0], "algorithm": "separable", "passes": names, "tile": tiles if any(tiles) else None}

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        batch, *slab = self._piece_extents((batch, *extents))
        held, outputs = _in_3d(self._most_needed(slab), 1), _in_3d(self._most_covered(slab), 1)
        shapes = [one.result_shape(held, outputs) for one in self._passes]
        scratch = max(one.scratch_bytes(batch, shape) for one, shape in zip(self._passes, shapes, strict=True))
        largest = max(map(math.prod, [*shapes, held] if self._holes else shapes))
        values = (6 if self._holes else len(self._passes) - 1) * largest + self._wraps * math.prod(held)
        return scratch + batch * values * self.dtype.itemsize

    def _description(self) -> dict[str, str]:
        return {"algorithm": f"separable, in passes: {', '.join(self.facts()['passes'])}", **super()._description()}

    def _piece_extents(self, extents: Shape) -> Shape:
        thinnest = [
            max(ceil_div(THINNEST_SLAB, axis.stride), SLAB_HALOS * halo)
            for axis, halo in zip(self._axes, self.halos, strict=True)
        ]
        # A slab at the end of a wrapped axis is copied, so such an axis is not cut into little but ends.
        thinnest = [
            max(side, axis.outputs * (axis.boundary == "wrap" and axis.outputs <= 2 * side))
            for side, axis in zip(thinnest, self._axes, strict=True)
        ]
        return piece_extents(extents, self._uncut_values, self.halos, list(map(round_up, thinnest, self.grain)))

    def _regions(self, region: Region) -> list[Region]:
        """For each pass, in 3-D: what the next one reads."""
        regions = [_in_3d(region, range(1))]
        for one in self._passes[:0:-1]:
            regions.insert(0, one.covered(regions[0]))
        return regions

    def _through_passes(self, x: Array, region: Region, out: Array | None = None) -> tuple[Array, Counts]:
        spread = (slice(None), slice(None), *[None] * (3 - self._space_axes))
        x, counts = x[spread], []
        for one, part in zip(self._passes, self._regions(region), strict=True):
            x, met = one.apply(x, part, out[spread] if out is not None and one is self._passes[-1] else None)
            counts.append(met)
        return x.reshape(len(x), 1, *map(len, region)) if out is None else out, total(counts)

    def _coverage(self, presence: Array, region: Region, holes: Holes) -> Array:
        """The weight of the values that are present. The zeros of the padding are."""
        coverage, _ = self._through_passes(presence, region)
        inside: Any = 1.0
        on_zeros: Any = 0.0
        for number in range(-self._space_axes, 0):
            line, axis, outputs = self.weights.lines[number], self._axes[number], region[number]
            starts = (
                np.arange(outputs.start, outputs.stop).reshape(-1, *[1] * (-1 - number)) * axis.stride - axis.before
            )
            before, after = (np.concatenate([[0], np.cumsum(taps)]) for taps in (line, line[::-1]))
            first = before.take(-starts, mode="clip")
            within = before.take(axis.size - starts, mode="clip") - first if axis.boundary == "constant" else before[-1]
            if axis.boundary == "constant" and not holes.outside[number]:
                beyond = first + after.take(starts + len(line) - axis.size, mode="clip")
                on_zeros = on_zeros * before[-1] + inside * beyond
            else:
                on_zeros = on_zeros * within
            inside = inside * within
        coverage += on_zeros
        return coverage

    def _apply_piece(self, x: Array, region: Region, out: Array) -> Counts:
        self._check_fit(x.shape, region, out.shape)
        if (holes := self._holes) is None:
            return self._through_passes(x, region, out)[1]
        is_hole = np.isnan(x)
        sums, counts = self._through_passes(np.where(is_hole, 0, x), region)
        presence = (~is_hole).astype(x.dtype)
        with np.errstate(all="ignore"):
            sums /= self._coverage(presence, region, holes)
            sums *= self.weights.total
        if not holes.fills:
            own = self._to_centres._coverage(self._part_for(self._to_centres, presence, region), region, holes)
            sums[own == 0] = np.nan
        steps = [(code, np.full([1] * out.ndim, value, self.dtype)) for code, value in self._steps]
        return counts._replace(spoiled_by_log=self.engine.apply_steps(sums, steps, out, 1))


def _in_3d(items: Sequence[T], filler: T) -> tuple[T, ...]:
    return (filler,) * (3 - len(items)) + tuple(items)
