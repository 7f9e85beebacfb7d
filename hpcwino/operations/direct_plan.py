"""The plans of a direct sum: by panels of filters, or by sweeps of one filter at a time."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcwino.operations.filter_forms import FilterForms
from hpcwino.operations.protocol import Array, Region, Shape, Work
from hpcwino.operations.window_plan import Setting, WindowPlan
from hpcwino.planning.algorithm import direct_cycles
from hpcwino.planning.geometry import ceil_div, round_up
from hpcwino.planning.groups import thread_parts
from hpcwino.planning.staging import (
    BAND_ROWS,
    PATCH_ROWS,
    Staging,
    bundle_planes,
    input_positions,
    stage_for_panels,
    stage_for_sweeps,
)
from hpcwino.planning.sweeps import Sweep, engine_sweeps, load_offsets, load_positions, stencil_kind

SWEEP_FIELDS = ("first_stanza", "stanzas", "first_load", "first_weight", "across_planes")
NO_SWEEP = {**dict.fromkeys(SWEEP_FIELDS, 0), "halos": (0, 0, 0)}
# Shorter rows are staged, since padding or idle lanes would spoil most of their vectors.
VECTORS_IN_PLACE = 12


class Holes(NamedTuple):
    """What renormalizing needs to know of the kernel."""

    centre: Shape  # the tap that lies on an output's own input, along z, y and x
    kernel_sum: float


class DirectPlan(WindowPlan):
    algorithm = "direct"
    reason = ""  # why not Winograd, where that may surprise
    has_bank = False

    def __init__(self, setting: Setting, terms: int) -> None:
        layer = setting.layer
        super().__init__(
            setting, direct_cycles(layer, setting.machine) * (terms + 8) / (layer.channels * layer.taps + 8)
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
            "stored_filters": False if self.has_bank else None,
        }

    def _description(self) -> dict[str, str]:
        return {
            "algorithm": self.algorithm + (self.reason and f", because {self.reason}"),
            **super()._description(),
        }

    def _slowest_cycles(self, cycles: float) -> float:
        """Lanes idle in short rows."""
        row = self.layer.axes[2].outputs
        return cycles * round_up(row, self.machine.lanes(self.layer.itemsize)) / row

    def _may_read_in_place(self, row: int) -> bool:
        return self.layer.axes[2].stride == 1 and row >= VECTORS_IN_PLACE * self.machine.lanes(self.layer.itemsize)

    def _shared_values(
        self, batch: int, region: Region, staging: Staging, group_filters: int, threads: int, bundle: int = 1
    ) -> dict[str, Any]:
        """The engine's DirectPlan for panels, which sweeps add to."""
        layer = self.layer
        counts = [ceil_div(batch, staging.images), *map(ceil_div, map(len, region), staging.block)]
        tasks = ceil_div(layer.groups, bundle) * math.prod(counts)
        output_bytes = self._passing_positions(batch, region) * self.output_shape[1] * layer.itemsize
        axes = [axis.engine_values(outputs) for axis, outputs in zip(layer.axes, region, strict=True)]
        return {
            "staging": {**staging.engine_values(), "axes": axes},
            "batch": batch,
            "groups": layer.groups,
            "channels": layer.channels,
            "filters": layer.filters,
            "terms": self._terms,
            "counts": counts,
            "bundle": bundle,
            "parts": thread_parts(tasks, ceil_div(layer.filters, group_filters), threads),
            "slack": 4 * self.machine.lanes(layer.itemsize),
            "input_loads": 0,
            "packs": staging.packs,
            "sweep_count": 0,
            "sweeps": [NO_SWEEP] * 3,
            "stencil": -1,
            "stencil_weight": 0,
            "streams": output_bytes > self.machine.l3 // 4,
            "renormalizes": False,
            "centre": 0,
            "kernel_sum": 0.0,
        }


class PanelPlan(DirectPlan):
    def __init__(self, setting: Setting, forms: FilterForms) -> None:
        super().__init__(setting, setting.layer.channels * setting.layer.taps)
        self._forms = forms

    def _program(self, batch: int, region: Region, threads: int) -> Any:
        layer, machine = self.layer, self.machine
        staging = stage_for_panels(layer, batch, list(map(len, region)), machine, threads)
        plan = self._shared_values(batch, region, staging, machine.panel_filters, threads)
        positions = None
        if staging.packs and self._may_read_in_place(len(region[2]) * (len(region[1]) if layer.taps == 1 else 1)):
            plan["input_loads"], positions = self._terms, input_positions(layer, np.arange(self._terms))
        return self.engine.DirectProgram(plan, staging.offsets(layer), positions, None, self._steps)

    def _operands(self) -> tuple[Array, ...]:
        return self._forms.panels(self.engine, self._thread_limit.threads)

    def _weight_bytes(self) -> int:
        return 3 * self._forms.weights.nbytes + 8 * self._terms


class SweepPlan(DirectPlan):
    def __init__(
        self,
        setting: Setting,
        sweeps: Sequence[Sweep],
        weights: Array,
        bias: Array,
        holes: Holes | None = None,
    ) -> None:
        """`weights` has a row for each filter, in the order of the sweeps' weights."""
        self._sweeps, self._weights, self._bias, self._holes = sweeps, weights, bias, holes
        super().__init__(setting, sum(len(set(sweep.weights.tolist())) for sweep in sweeps))
        if len(sweeps) > 1:
            self.algorithm = "separable"
        self._stencil = -1 if holes else stencil_kind(self.layer, sweeps, self.machine)
        if self._stencil >= 0:  # it takes each weight once, in the order of the taps
            places = np.unique(sweeps[0].weights, return_index=True)[1]
            self._weights = np.concatenate([weights, weights.take(places, axis=-1)], axis=-1)

    def _program(self, batch: int, region: Region, threads: int) -> Any:
        layer, machine = self.layer, self.machine
        rows = PATCH_ROWS if self._stencil < 0 else BAND_ROWS
        staging = stage_for_sweeps(layer, batch, list(map(len, region)), machine, threads, rows)
        sweeps, first, positions = self._sweeps, self._sweeps[0], None
        bundle = 1
        if self._stencil >= 0:
            staging, bundle = bundle_planes(layer, staging, batch, machine, threads)
        plan = self._shared_values(batch, region, staging, 1, threads, bundle)
        plan |= {"sweep_count": len(sweeps), "sweeps": (engine_sweeps(sweeps) + plan["sweeps"])[:3]}
        plan |= {"stencil": self._stencil, "stencil_weight": len(first.weights)}
        plan["terms"] = self._weights.shape[-1]
        plan["slack"] += (PATCH_ROWS - 1) * staging.steps[first.axis]
        if self._holes:
            centre = staging.offsets(layer)[(0, *self._holes.centre)]
            plan |= {"renormalizes": True, "centre": centre, "kernel_sum": self._holes.kernel_sum}
        elif layer.channels == 1 and self._may_read_in_place(len(region[2])):
            plan["input_loads"], positions = len(first.terms), load_positions(first, layer)
        stanzas = np.concatenate([sweep.stanzas for sweep in sweeps])
        return self.engine.DirectProgram(plan, load_offsets(sweeps, layer, staging), positions, stanzas, self._steps)

    def _slowest_cycles(self, cycles: float) -> float:
        """Each sweep but the last also covers the later ones' halos, and holes take a second sum."""
        return super()._slowest_cycles(cycles) * len(self._sweeps) * (2 if self._holes else 1)

    def _operands(self) -> tuple[Array, ...]:
        return self._weights, self._bias

    def _weight_bytes(self) -> int:
        return 3 * self._weights.nbytes + 64 * self.layer.channels * self.layer.taps + 160 * self._terms
