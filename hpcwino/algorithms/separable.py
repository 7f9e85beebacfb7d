"""A kernel that is a product of lines: a sweep for each within a brick or, if it is wide, a pass over the data."""

import math
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np

from hpcwino.algorithms.direct import SweepPlan
from hpcwino.algorithms.plan import ConvPlan, Counts, Offer, Problem, Work
from hpcwino.algorithms.weights import Weights
from hpcwino.planning.boxes import Array, Region, Shape, piece_extents
from hpcwino.planning.costs import direct_cycles
from hpcwino.planning.sweeps import line_sweeps
from hpcwino.planning.windows import Window

T = TypeVar("T")

MOST_SWEPT_TAPS = 1 << 18  # sweeps stage the halos of all axes together, which beyond this would dwarf the data
SLAB_VALUES = 1 << 24
THINNEST_SLAB = 128  # a thinner one would spend its time on staging the first line's halo


def offer(problem: Problem, weights: Weights) -> Offer | None:
    def plan() -> ConvPlan:
        if layer.taps > MOST_SWEPT_TAPS:
            return PassPlan(problem)
        used = {axis: line != 0 for axis, line in enumerate(weights.lines) if len(line) > 1}
        return SweepPlan(problem, *line_sweeps(layer, used))

    layer = problem.layer
    if not weights.lines:
        return None
    return Offer(direct_cycles(layer, problem.machine) * weights.values.size / layer.taps, plan)


class LinePass:
    """One line along its axis, over an array that may have any extents along the others."""

    def __init__(self, problem: Problem, axis: int, line: Array) -> None:
        self.line, self.window, self.axis = line, problem.layer.axes[axis], axis - 3
        axes = [Window(max(other.size, other.outputs)) for other in problem.layer.axes]
        axes[axis] = self.window
        layer = problem.layer._replace(axes=self._ordered(axes))
        lines = [line if number == max(axis, 1) else np.ones(1) for number in range(3)]
        plan = SweepPlan(problem._replace(layer=layer, holes=None), *line_sweeps(layer, {max(axis, 1): line != 0}))
        self.plan = plan.bind(Weights.of_kernel(lines, problem.dtype))

    def result_shape(self, shape: Shape, extents: Shape) -> Shape:
        sizes = list(shape)
        sizes[self.axis] = extents[self.axis]
        return tuple(sizes)

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        return self.plan.scratch_bytes(batch, self._ordered(extents))

    def apply(self, x: Array, region: Region, out: Array | None = None) -> tuple[Array, Counts]:
        if out is None:
            out = np.empty(self.result_shape(x.shape, tuple(map(len, region))), x.dtype)
        own = list(map(range, out.shape[2:]))
        own[self.axis] = region[self.axis]
        order = (0, 1, *self._ordered(range(2, x.ndim)))
        return out, self.plan.apply(x.transpose(order), self._ordered(own), out.transpose(order))

    def weight_outside(self, region: Region) -> Array:
        """For each output along the axis, the sum of the taps that lie on constant padding."""
        line, outputs = self.line * (self.window.boundary == "constant"), region[self.axis]
        starts = np.arange(outputs.start, outputs.stop) - self.window.before
        before, after = (np.concatenate([[0], np.cumsum(taps)]) for taps in (line, line[::-1]))
        weight: Array = before.take(-starts, mode="clip") + after.take(
            starts + len(line) - self.window.size, mode="clip"
        )
        return weight.reshape(-1, *[1] * (-1 - self.axis))

    def _ordered(self, items: Sequence[T]) -> tuple[T, ...]:
        """The engine shares loads among neighbours along y, so a line along z takes that place."""
        return (items[1], items[0], items[2]) if self.axis == -3 else tuple(items)


class PassPlan(ConvPlan):
    algorithm = "separable"
    _passes: list[LinePass]
    _to_centre: list[LinePass]

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._holes = problem.holes
        axes = [number for number, axis in enumerate(self.layer.axes) if axis.taps > 1 or axis.outputs != axis.size]
        self._passed_axes = axes
        # A cut along a later line would repeat the earlier passes over its halo.
        multiples = [
            axis.outputs if number in axes[1:] else THINNEST_SLAB for number, axis in enumerate(self.layer.axes)
        ]
        self._multiples = multiples[-self._space_axes :]
        self._uncut_values = SLAB_VALUES

    def bind(self, weights: Weights) -> Self:
        bound, lines, axes, holes = super().bind(weights), weights.lines, self._passed_axes, self._holes
        plain = self.problem._replace(steps=())
        bound._passes = [
            LinePass(plain if holes or axis != axes[-1] else self.problem, axis, lines[axis]) for axis in axes
        ]
        bound._to_centre = [
            LinePass(plain, axis, np.eye(1, len(lines[axis]), holes.centre[axis])[0]) for axis in axes if holes
        ]
        return bound

    def work(self, batch: int, extents: Shape) -> Work:
        flops = sum(one.plan.work(batch, extents).direct_flops for one in self._passes)
        return Work(0, flops, flops)

    def facts(self) -> dict[str, Any]:
        return {**self._passes[0].plan.facts(), "algorithm": self.algorithm}

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        batch, *slab = self._piece_extents((batch, *extents))
        shape = held = self._most_needed(slab)
        largest, scratch = math.prod(held) if self._holes else 0, 0
        for one in self._passes:
            shape = one.result_shape(shape, tuple(slab))
            largest = max(largest, math.prod(shape))
            scratch = max(scratch, one.scratch_bytes(batch, shape))
        values = (5 if self._holes else len(self._passes) - 1) * largest + self._wraps * math.prod(held)
        return scratch + batch * values * self.dtype.itemsize

    def _description(self) -> dict[str, str]:
        return {"algorithm": f"{self.algorithm}, a pass for each line", **super()._description()}

    def _piece_extents(self, extents: Shape) -> Shape:
        return piece_extents(extents, SLAB_VALUES, self.halos, self._multiples)

    def _apply_piece(self, x: Array, region: Region, out: Array) -> Counts:
        if self._holes is None:
            for one in self._passes[:-1]:
                x, _ = one.apply(x, region)
            return self._passes[-1].apply(x, region, out)[1]
        sums, coverage, earlier_sum = np.where(np.isnan(x), 0, x), (~np.isnan(x)).astype(x.dtype), 1.0
        with np.errstate(all="ignore"):
            for one in self._passes:
                sums, _ = one.apply(sums, region)
                coverage, _ = one.apply(coverage, region)
                coverage += earlier_sum * one.weight_outside(region)  # the zeros of the padding are not holes
                earlier_sum *= one.line.sum()
            for one in self._to_centre:
                x, _ = one.apply(x, region)
            sums /= coverage
            sums *= self._holes.kernel_sum
        sums[np.isnan(x)] = np.nan
        steps = [(code, np.full([1] * out.ndim, value, self.dtype)) for code, value in self._steps]
        return Counts(spoiled_by_log=self.engine.apply_steps(sums, steps, out, 1))
