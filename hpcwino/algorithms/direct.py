"""The direct sum: by panels of filters, or by sweeps of one filter at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcwino.algorithms.plan import Offer, Problem, Work
from hpcwino.algorithms.program import ProgramPlan
from hpcwino.algorithms.weights import Weights
from hpcwino.engine import structs
from hpcwino.engine.constants import BAND_ROWS, SWEEP_ROWS
from hpcwino.engine.interface import Program
from hpcwino.planning.boxes import Array, Region, Shape, ceil_div, round_up
from hpcwino.planning.costs import direct_cycles, uses_sweeps
from hpcwino.planning.groups import thread_parts
from hpcwino.planning.staging import Staging, bundle_planes, input_positions, stage_for_panels, stage_for_sweeps
from hpcwino.planning.sweeps import Sweep, load_offsets, load_positions, stencil_kind, sweep_structs, whole_sweep
from hpcwino.planning.wide_costs import ALONG_ROWS

# Shorter rows are staged, since padding or idle lanes would spoil most of their vectors.
VECTORS_IN_PLACE = 12
NO_SWEEPS = sweep_structs([])


def offer(problem: Problem, weights: Weights) -> Offer | None:
    def plan() -> DirectPlan:
        if not uses_sweeps(problem.layer, problem.machine):
            return PanelPlan(problem, problem.layer.channels * problem.layer.taps)
        sweep = whole_sweep(problem.layer, weights.used)
        return SweepPlan(problem, [sweep], sweep.weights)

    if weights.lines or (weights.members and (problem.holes or weights.used is not None)):
        return None
    terms = None if weights.used is None else int(np.count_nonzero(weights.used))
    layer = problem.layer
    if uses_sweeps(layer, problem.machine) and layer.taps == layer.axes[2].taps > 1:
        terms = round((terms or layer.channels * layer.taps) * ALONG_ROWS)
    return Offer(direct_cycles(layer, problem.machine, terms) * (2 if problem.holes else 1), plan)


class DirectPlan(ProgramPlan):
    algorithm = "direct"

    def __init__(self, problem: Problem, terms: int) -> None:
        layer = problem.layer
        super().__init__(
            problem, direct_cycles(layer, problem.machine) * (terms + 8) / (layer.channels * layer.taps + 8)
        )
        self._terms = terms

    def work(self, batch: int, extents: Shape) -> Work:
        flops = 2.0 * batch * self.output_shape[1] * math.prod(extents) * self._terms
        return Work(0, flops, flops)

    def facts(self) -> dict[str, Any]:
        return {
            "isa": self.machine.isa,
            "algorithm": self.algorithm,
            "tile": None,
            "dtype": self.dtype.name,
            "stored_filters": False if self.weights.stored else None,
        }

    def _description(self) -> dict[str, str]:
        return {"algorithm": self.algorithm + self.remark, **super()._description()}

    def _slowest_cycles(self, cycles: float) -> float:
        """Lanes idle in short rows."""
        row = self.layer.axes[2].outputs
        return cycles * round_up(row, self.machine.lanes(self.layer.itemsize)) / row

    def _may_read_in_place(self, row: int) -> bool:
        return self.layer.axes[2].stride == 1 and row >= VECTORS_IN_PLACE * self.machine.lanes(self.layer.itemsize)

    def _struct(
        self, batch: int, region: Region, staging: Staging, group_filters: int, threads: int, bundle: int = 1
    ) -> structs.DirectPlan:
        """As for panels, which sweeps add to."""
        layer = self.layer
        counts = [ceil_div(batch, staging.images), *map(ceil_div, map(len, region), staging.brick)]
        tasks = ceil_div(layer.groups, bundle) * math.prod(counts)
        output_bytes = self._passing_positions(batch, region) * self.output_shape[1] * layer.itemsize
        return structs.DirectPlan(
            staging=staging.struct([axis.struct(outputs) for axis, outputs in zip(layer.axes, region, strict=True)]),
            batch=batch,
            groups=layer.groups,
            channels=layer.channels,
            filters=layer.filters,
            terms=self._terms,
            counts=counts,
            bundle=bundle,
            parts=thread_parts(tasks, ceil_div(layer.filters, group_filters), threads),
            slack=4 * self.machine.lanes(layer.itemsize),
            input_loads=0,
            packs=staging.packs,
            sweep_count=0,
            sweeps=NO_SWEEPS,
            stencil=-1,
            stencil_weight=0,
            streams=output_bytes > self.machine.l3 // 4,
            renormalizes=False,
            centre=0,
            kernel_sum=0.0,
            fills=False,
            outside=(False,) * 3,
        )


class PanelPlan(DirectPlan):
    def _program(self, batch: int, region: Region, threads: int) -> Program:
        layer, machine = self.layer, self.machine
        staging = stage_for_panels(layer, batch, list(map(len, region)), machine, threads)
        plan = self._struct(batch, region, staging, machine.panel_filters, threads)
        positions = None
        if staging.packs and self._may_read_in_place(len(region[2]) * (len(region[1]) if layer.taps == 1 else 1)):
            plan["input_loads"], positions = self._terms, input_positions(layer, np.arange(self._terms))
        return self.engine.DirectProgram(plan, self._steps, staging.offsets(layer), positions, None)

    def _operands(self) -> Sequence[Array]:
        return self.weights.panels(self.engine, self._thread_limit.threads)

    def _weight_bytes(self) -> int:
        return 3 * self.weights.values.nbytes + 8 * self._terms


class SweepPlan(DirectPlan):
    def __init__(self, problem: Problem, sweeps: Sequence[Sweep], order: Array) -> None:
        """`order` picks a filter's weights as the sweeps take them."""
        self._sweeps, self._order, self._holes = sweeps, order, problem.holes
        super().__init__(problem, sum(len(set(sweep.weights.tolist())) for sweep in sweeps))
        if len(sweeps) > 1:
            self.algorithm = "separable"
        self._stencil = -1 if self._holes else stencil_kind(self.layer, sweeps, self.machine)
        if self._stencil >= 0:  # it takes each weight once, in the order of the taps
            self._order = np.concatenate([order, np.unique(order)])
        self._key = self._order.tobytes()

    def _program(self, batch: int, region: Region, threads: int) -> Program:
        layer, machine = self.layer, self.machine
        rows = SWEEP_ROWS if self._stencil < 0 else BAND_ROWS
        staging = stage_for_sweeps(layer, batch, list(map(len, region)), machine, threads, rows)
        sweeps, first, positions = self._sweeps, self._sweeps[0], None
        bundle = 1
        if self._stencil >= 0:
            staging, bundle = bundle_planes(layer, staging, batch, machine, threads)
        plan = self._struct(batch, region, staging, 1, threads, bundle)
        plan["sweep_count"], plan["sweeps"], plan["terms"] = len(sweeps), sweep_structs(sweeps), len(self._order)
        plan["stencil"], plan["stencil_weight"] = self._stencil, len(first.weights)
        plan["slack"] += (SWEEP_ROWS - 1) * staging.steps[first.axis]
        if self._holes:
            plan["renormalizes"], plan["fills"], plan["outside"] = True, self._holes.fills, self._holes.outside
            plan["kernel_sum"] = self.weights.total
            plan["centre"] = staging.offsets(layer)[(0, *self._holes.centre)]
        elif layer.channels == 1 and self._may_read_in_place(len(region[2])):
            plan["input_loads"], positions = len(first.terms), load_positions(first, layer)
        rounds = np.concatenate([sweep.rounds for sweep in sweeps])
        return self.engine.DirectProgram(plan, self._steps, load_offsets(sweeps, layer, staging), positions, rounds)

    def _slowest_cycles(self, cycles: float) -> float:
        """Each sweep but the last also covers the later ones' halos, and holes take a second sum."""
        return super()._slowest_cycles(cycles) * len(self._sweeps) * (2 if self._holes else 1)

    def _operands(self) -> Sequence[Array]:
        weights, filters = self.weights, self.output_shape[1]
        return weights.form(
            self._key, lambda: (weights.values.reshape(filters, -1).take(self._order, axis=1), weights.bias)
        )

    def _weight_bytes(self) -> int:
        values = self.output_shape[1] * len(self._order)
        return 3 * values * self.dtype.itemsize + 64 * self.layer.channels * self.layer.taps + 160 * self._terms
