"""The plan of a wide separable kernel: a pass over the data for each line.

Sweeps within one block stage the halos of all axes together, which here would dwarf the data.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from hpcwino.operations.direct_plan import Holes, SweepPlan
from hpcwino.operations.protocol import Array, Counts, Region, Shape, Work
from hpcwino.operations.window_plan import PiecewisePlan, Setting
from hpcwino.planning.geometry import Axis
from hpcwino.planning.pieces import piece_extents
from hpcwino.planning.sweeps import line_sweeps

T = TypeVar("T")

SLAB_VALUES = 1 << 24
THINNEST_SLAB = 128  # a thinner one would spend its time on staging the first line's halo


class LinePass:
    """One line along its axis, over an array that may have any extents along the others."""

    def __init__(self, setting: Setting, axis: int, line: Array) -> None:
        self.line, self.window, self.axis = line, setting.layer.axes[axis], axis - 3
        axes = [Axis(max(other.size, other.outputs)) for other in setting.layer.axes]
        axes[axis] = self.window
        layer = setting.layer._replace(axes=self._ordered(axes))
        sweeps, weights = line_sweeps(layer, {max(axis, 1): line})
        bias = np.zeros(1, setting.dtype)
        self.plan = SweepPlan(setting._replace(layer=layer), sweeps, weights.astype(setting.dtype), bias)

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


class LinePlan(PiecewisePlan):
    algorithm = "separable"

    def __init__(self, setting: Setting, lines: Sequence[Array], holes: Holes | None) -> None:
        """`lines` are along z, y and x."""
        super().__init__(setting)
        axes = [number for number, axis in enumerate(self.layer.axes) if axis.taps > 1 or axis.outputs != axis.size]
        plain = setting._replace(steps=())
        self._holes = holes
        self._passes = [LinePass(plain if holes or axis != axes[-1] else setting, axis, lines[axis]) for axis in axes]
        self._to_centre = [
            LinePass(plain, axis, np.eye(1, len(lines[axis]), holes.centre[axis])[0]) for axis in axes if holes
        ]
        # A cut along a later line would repeat the earlier passes over its halo.
        multiples = [
            axis.outputs if number in axes[1:] else THINNEST_SLAB for number, axis in enumerate(self.layer.axes)
        ]
        self._multiples = multiples[-self._space_axes :]
        self._uncut_values = SLAB_VALUES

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
        spoiled = self.engine.apply_steps(sums, self._steps, 1)
        out[...] = sums
        return Counts(spoiled_by_log=spoiled)
