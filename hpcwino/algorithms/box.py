"""A kernel of equal taps along y and x, at a cost that hardly depends on their number."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcwino.algorithms.plan import Offer, Problem, Work
from hpcwino.algorithms.program import ProgramPlan
from hpcwino.algorithms.weights import Weights
from hpcwino.engine import structs
from hpcwino.engine.interface import Program
from hpcwino.planning.boxes import Array, Region, Shape, ceil_div, even_size, round_up
from hpcwino.planning.staging import StagedAxis, Staging
from hpcwino.planning.wide_costs import box_cycles

FEWEST_TAPS = 9
TALLEST = 4096  # the rows are added in one chain; were every rounding to err one way, it would take 0.4 of the promise
ROW_BYTES = 8192  # of a brick, so that a few stay in L1
LEAST_WIDTHS = 4  # of the box in a brick, along either axis, since each brick also sums its halo
TASKS_PER_THREAD = 2


def offer(problem: Problem, weights: Weights) -> Offer | None:
    layer = problem.layer
    if layer.taps < FEWEST_TAPS or layer.axes[0].taps > 1 or any(axis.stride > 1 for axis in layer.axes):
        return None
    if not (lines := weights.lines_along([axis.taps for axis in layer.axes])):
        return None
    spans = list(map(_equal_taps, lines))
    if not all(spans) or len(spans[1]) > TALLEST * weights.error_share / (2 if problem.holes else 1):
        return None
    if problem.holes and not all(tap in span for tap, span in zip(problem.holes.centre, spans, strict=True)):
        return None
    cycles = box_cycles(layer, problem.machine, len(spans[1]), len(spans[2])) * (2 if problem.holes else 1)
    return Offer(cycles, lambda: BoxPlan(problem, spans, cycles))


def _equal_taps(line: Array) -> range:
    """All but the zeros at the ends, if they are equal."""
    used = np.flatnonzero(line)
    if len(used) == 0 or (line[used[0] : used[-1] + 1] != line[used[0]]).any():
        return range(0)
    return range(used[0], used[-1] + 1)


class BoxPlan(ProgramPlan):
    def __init__(self, problem: Problem, spans: Sequence[range], cycles: float) -> None:
        super().__init__(problem, cycles)
        self._spans = spans

    def work(self, batch: int, extents: Shape) -> Work:
        _, height, width = map(len, self._spans)
        digits = [int(digit) for digit in np.base_repr(width, 4)]
        additions = sum(digits) + 3 * (len(digits) - 1) + 3 * (height > 1)
        outputs = batch * math.prod(extents)
        return Work(0, 2.0 * outputs * sum(len(span) for span in self._spans if len(span) > 1), outputs * additions)

    def facts(self) -> dict[str, Any]:
        return {
            "isa": self.machine.isa,
            "algorithm": "box",
            "tile": None,
            "dtype": self.dtype.name,
            "stored_filters": None,
        }

    def _description(self) -> dict[str, str]:
        return {"algorithm": "box", **super()._description()}

    def _slowest_cycles(self, cycles: float) -> float:
        return cycles

    def _program(self, batch: int, region: Region, threads: int) -> Program:
        layer, holes, lanes = self.layer, self.problem.holes, self.machine.lanes(self.layer.itemsize)
        (planes, rows, columns), (_, height, width) = map(len, region), map(len, self._spans)
        cached = min(ROW_BYTES, max(ROW_BYTES // 4, self.machine.l2 // 2 // height)) // layer.itemsize
        columns = even_size(columns, max(cached, LEAST_WIDTHS * width), lanes)
        strips = ceil_div(len(region[2]), columns)
        cuts = ceil_div(threads * (TASKS_PER_THREAD if threads > 1 else 1), batch * planes * strips)
        rows = ceil_div(
            rows, min(cuts, max(ceil_div(threads, batch * planes * strips), rows // (LEAST_WIDTHS * height)))
        )
        axes = (StagedAxis(1, 1, 0), StagedAxis(1, 1, 0), StagedAxis(1, 1, width - 1))
        staging = Staging(axes, 1, (1, 1, columns), round_up(columns + width - 1, lanes), lanes)
        windows = [axis.struct(outputs) for axis, outputs in zip(layer.axes, region, strict=True)]
        for window, span in zip(windows, self._spans, strict=True):
            window["before"], window["taps"] = window["before"] - span.start, len(span)
        plan = structs.BoxPlan(
            staging=staging.struct(windows),
            rows=rows,
            counts=[batch, planes, ceil_div(len(region[1]), rows), strips],
            renormalizes=holes is not None,
            centre=[tap - span.start for tap, span in zip(holes.centre, self._spans, strict=True)]
            if holes
            else [0] * 3,
            fills=bool(holes and holes.fills),
            outside=holes.outside if holes else (False,) * 3,
        )
        return self.engine.BoxProgram(plan, self._steps)

    def _operands(self) -> Sequence[Array]:
        def make() -> Array:
            lines = self.weights.lines_along([axis.taps for axis in self.layer.axes])
            with np.errstate(over="ignore"):
                weight = math.prod(float(line[span.start]) for line, span in zip(lines, self._spans, strict=True))
                return np.array([weight], self.dtype)

        return [self.weights.form("box", make)]

    def _weight_bytes(self) -> int:
        return 3 * self.weights.values.nbytes
