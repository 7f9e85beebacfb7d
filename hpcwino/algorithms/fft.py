"""Fourier transforms of overlapping tiles, under a guard."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from hpcwino.algorithms.fourier_filters import fourier_filters
from hpcwino.algorithms.grain import GrainedPlan
from hpcwino.algorithms.plan import Offer, Problem, Work
from hpcwino.algorithms.program import ProgramPlan
from hpcwino.algorithms.weights import Weights
from hpcwino.engine import structs
from hpcwino.engine.constants import PROBE_ROUND
from hpcwino.engine.interface import Program
from hpcwino.engine.threads import threads_for
from hpcwino.planning.boxes import Array, Region, Shape, ceil_div, round_up
from hpcwino.planning.costs import direct_cycles
from hpcwino.planning.fourier import FourierTile, choose_tile, levels_struct, planes_of, radices_of
from hpcwino.planning.guard import PROMISE
from hpcwino.planning.sweeps import Sweep, whole_sweep
from hpcwino.planning.wide_costs import fft_route_costs

FEWEST_TAPS = 48  # for each phase of the strides; fewer never repay the transforms
# The most that an error is taken to be, in unit roundoffs of the guard's measure. See benchmarks/fft_accuracy.py.
PEAK_ERROR = 10.0
WEIGHT_RANGE = 2.0**48  # filters whose largest weight is further from 1 could overflow or underflow in their spectra
TILES_PER_CORE = 4  # in a piece, so that threads end together
TERM_BYTES = 200  # of the tables for each weight, while they are made


def offer(problem: Problem, weights: Weights) -> Offer | str | None:
    layer = problem.layer
    if weights.lines or problem.tiles is not None or problem.in_network or 2 in weights.unanchored:
        return None
    if layer.channels * layer.taps < FEWEST_TAPS * planes_of(layer) or not weights.values.any():
        return None
    answer = _offer(problem, weights)
    return answer if isinstance(answer, Offer) else None


def forced_offer(problem: Problem, weights: Weights) -> Offer | str:
    answer = _offer(problem, weights)
    return answer._replace(cycles=-1) if isinstance(answer, Offer) else answer


def _offer(problem: Problem, weights: Weights) -> Offer | str:
    largest = np.abs(weights.values).max(axis=(2, 3))
    if not ((largest == 0) | ((largest > 1 / WEIGHT_RANGE) & (largest < WEIGHT_RANGE))).all():
        return "the FFT could not keep the accuracy promise with these filters"
    if (tile := choose_tile(problem.layer, problem.machine, weights.unanchored)) is None:
        return "the spectra of these filters would take too much memory"
    return Offer(tile.cycles * (2 if problem.holes else 1), lambda: FftPlan(problem, tile))


class FftPlan(GrainedPlan, ProgramPlan):
    _used: Array  # the terms of any filter

    def __init__(self, problem: Problem, tile: FourierTile) -> None:
        super().__init__(problem, tile.cycles)
        self.tile, self.grain = tile, tile.brick[-self._space_axes :]
        self._staging, self._planes = tile.staging(self.layer, self.machine), planes_of(self.layer)
        tiles = 1 if problem.thread_limit.threads == 1 else TILES_PER_CORE
        self._uncut_values = max(self._uncut_values, tiles * math.prod(tile.brick) * self.layer.filters)

    def bind(self, weights: Weights) -> Self:
        bound = super().bind(weights)
        terms = self.layer.channels * self.layer.taps
        used = np.ones(terms, bool) if weights.used is None else weights.used
        bound._used = np.logical_or.reduce(used.reshape(-1, terms))
        return bound

    def work(self, batch: int, extents: Shape) -> Work:
        layer = self.layer
        tiles = batch * layer.groups * math.prod(map(ceil_div, extents, self.grain))
        terms = layer.channels * layer.taps * self.output_shape[1]
        if self.weights.used is not None:
            terms = int(np.count_nonzero(self.weights.used))
        products = 4.0 * tiles * self.tile.length * self._planes * layer.filters
        return Work(0, 2.0 * batch * math.prod(extents) * terms, products)

    def facts(self) -> dict[str, Any]:
        return {
            "isa": self.machine.isa,
            "algorithm": "fft",
            "tile": list(self.grain),
            "points": list(self._staging.extents[-self._space_axes :]),
            "dtype": self.dtype.name,
            "tiles": self.layer.batch * self.layer.groups * math.prod(map(ceil_div, self._outputs, self.grain)),
            "stored_filters": False if self.weights.stored else None,
        }

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        """With the further inputs of a region that starts inside a tile."""
        size = super().scratch_bytes(batch, extents)
        if all(
            extent % side == 0 or extent == end
            for extent, side, end in zip(extents, self.grain, self._outputs, strict=True)
        ):
            return size
        further = math.prod(self._most_needed(extents)) - math.prod(ProgramPlan._most_needed(self, extents))
        return size + batch * self.layer.groups * self.layer.channels * further * self.dtype.itemsize

    def _description(self) -> dict[str, str]:
        facts = self.facts()
        outputs, points = ("×".join(map(str, facts[name])) for name in ("tile", "points"))
        return {
            "algorithm": f"FFT of {self.tile.length} values",
            "tile": f"{outputs} outputs from {points} points; K = {facts['tiles']} tiles",
            **super()._description(),
        }

    def _slowest_cycles(self, cycles: float) -> float:
        """Pieces sized for the direct sum would have too few tiles for the threads."""
        return max(4 * cycles, direct_cycles(self.layer, self.machine) / 10)

    def _cuts(self) -> Shape:
        return self.grain

    def _sweep(self) -> Sweep:
        return self.weights.form("whole sweep", lambda: whole_sweep(self.layer, self._used))

    def _program(self, batch: int, region: Region, threads: int) -> Program:
        layer, staging, length, holes = self.layer, self._staging, self.tile.length, self.problem.holes
        covered, sweep = self._in_3d(self.covered(region[-self._space_axes :])), self._sweep()
        transform_cost, scatter_cost = fft_route_costs(layer, self.machine, self._planes, length)
        share = self.weights.error_share / (2 if holes else 1)
        plan = structs.FftPlan(
            staging=staging.struct([axis.struct(outputs) for axis, outputs in zip(layer.axes, covered, strict=True)]),
            levels=levels_struct(length, radices_of(length, self.machine.lanes(layer.itemsize), layer.itemsize)),
            origin=[outputs.start for outputs in region],
            counts=list(map(ceil_div, map(len, covered), staging.brick)),
            batch=batch,
            groups=layer.groups,
            channels=layer.channels,
            filters=layer.filters,
            planes=self._planes,
            probes=round_up(int(np.count_nonzero(self._used)), PROBE_ROUND),
            sweep_rounds=len(sweep.rounds),
            sweep_weights=len(sweep.weights),
            tolerance=PEAK_ERROR / (share * PROMISE[layer.itemsize]),
            transform_cost=transform_cost,
            scatter_cost=scatter_cost,
            renormalizes=holes is not None,
            centre=staging.offsets(layer)[(0, *holes.centre)] if holes else 0,
            fills=bool(holes and holes.fills),
            outside=holes.outside if holes else (False,) * 3,
        )
        return self.engine.FftProgram(plan, self._steps)

    def _operands(self) -> Sequence[Array]:
        threads = threads_for(self._thread_limit.threads, 2 * self._spectra_values)
        arguments = (self.layer, self._staging, self.tile.length, self._sweep(), threads)
        key = (self._staging, self.tile.length, self.machine.isa)
        return self.weights.spectra.get(key, lambda: fourier_filters(self.engine, self.weights, *arguments))

    @property
    def _spectra_values(self) -> int:
        return self.output_shape[1] * self._planes * self.tile.length

    def _weight_bytes(self) -> int:
        return (self._spectra_values + self.tile.length) * self.dtype.itemsize + TERM_BYTES * self.weights.values.size
