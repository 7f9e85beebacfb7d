"""A convolution and its input's gradient, for weights that are new at each call."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from hpcwino.algorithms import direct
from hpcwino.algorithms.choice import cheapest
from hpcwino.algorithms.plan import ConvPlan, Counts, Problem, total
from hpcwino.algorithms.weights import Weights
from hpcwino.algorithms.winograd import WinogradPlan
from hpcwino.engine import load_engine
from hpcwino.engine.scratch import aligned_empty
from hpcwino.engine.threads import threads_for
from hpcwino.engine.transposing import copy_transposed
from hpcwino.planning.boxes import Array, ceil_div, whole
from hpcwino.planning.costs import direct_cycles, tiles_worth_trying
from hpcwino.planning.guard import first_safe_tile
from hpcwino.planning.recent import Recent
from hpcwino.planning.transforms import Tile
from hpcwino.planning.windows import Window

FILTER_TRANSFORM = 0.9  # cycles for one value of f'


class ForwardPlan:
    """The tiles are ranked once. Each call takes the first of them that its own weights leave safe."""

    def __init__(self, problem: Problem) -> None:
        self._problem, layer = problem, problem.layer
        kernels = layer.groups * layer.channels * layer.filters
        tiles = tiles_worth_trying(layer, problem.machine, is_dense=True) if layer.taps > 1 else {}
        costs = {
            tile: cycles + kernels * math.prod(transform.points for transform in tile) * FILTER_TRANSFORM
            for tile, cycles in tiles.items()
        }
        most = direct_cycles(layer, problem.machine)
        self._tiles = sorted((tile for tile in costs if costs[tile] < most), key=costs.__getitem__)
        self._plans: Recent[ConvPlan] = Recent(8)

    def apply(self, x: Array, filters: Array, bias: Array | None, out: Array) -> Counts:
        problem = self._problem
        weights = Weights(filters, bias, problem.layer.groups, problem.dtype)
        weights.profile_threads = problem.thread_limit.threads
        tile = first_safe_tile(self._tiles, weights.profile, forced=False) if self._tiles else None
        plan = self._plans.get(tile, lambda: self._new_plan(tile, weights)).bind(weights)
        region = whole(out.shape[2:])
        return plan.apply(plan.needed(in_rows(x, problem), region), region, out)

    def _new_plan(self, tile: Tile | None, weights: Weights) -> ConvPlan:
        problem = self._problem
        return WinogradPlan(problem, tile) if tile else cheapest([direct.offer(problem, weights)]).plan()


def in_rows(x: Array, problem: Problem) -> Array:
    """Where values lie apart along x, as when the channels come last, a copy costs less than gathering."""
    if x.strides[-1] == x.itemsize or x.shape[-1] == 1:
        return x
    copy = aligned_empty(x.shape, x.dtype)
    if not copy_transposed(copy, x, threads_for(problem.thread_limit.threads, x.size)):
        copy[...] = x
    return copy


class Phase(NamedTuple):
    """Along one axis, the inputs that lie a stride apart. Their gradient is a convolution without a stride."""

    size: int
    taps: slice  # those that read them, from the last
    outputs: slice  # those that read them
    window: Window | None  # over these outputs, if there are any


def phases_of(axis: Window) -> list[Phase]:
    step = axis.stride // math.gcd(axis.stride, axis.dilation)
    phases = []
    for first in range(axis.stride):
        size = ceil_div(axis.size - first, axis.stride)
        taps = [tap for tap in range(axis.taps) if (first + axis.before - tap * axis.dilation) % axis.stride == 0]
        phase = Phase(size, slice(0), slice(0), None)
        if taps and size:
            start, end = ((first + axis.before - tap * axis.dilation) // axis.stride for tap in (taps[-1], taps[0]))
            held = range(max(start, 0), min(end + size, axis.outputs))
            dilation = step * axis.dilation // axis.stride if len(taps) > 1 else 1
            window = Window(len(held), held.start - start, end + size - held.stop, len(taps), 1, dilation)
            if held:
                phase = Phase(size, slice(taps[-1], None, -step), slice(held.start, held.stop), window)
        phases.append(phase)
    return phases


class InputGradientPlan:
    """It is also the transposed convolution. `problem` is the convolution's own."""

    def __init__(self, problem: Problem) -> None:
        self._problem, layer, axes = problem, problem.layer, problem.space_axes
        self._axes = layer.axes[-axes:]
        # Padding that is not zero has a gradient too, which is then added to the values that it repeats.
        self._padded = [
            axis._replace(size=axis.before + axis.size + axis.after, before=0, after=0)
            if axis.boundary != "constant"
            else axis
            for axis in self._axes
        ]
        self._phases: list[tuple[tuple[Phase, ...], ForwardPlan | None]] = []
        for phases in itertools.product(*map(phases_of, self._padded)):
            windows = [phase.window for phase in phases if phase.window]
            shape = layer._replace(channels=layer.filters, filters=layer.channels, axes=(*layer.axes[:-axes], *windows))
            self._phases.append((phases, ForwardPlan(problem._replace(layer=shape)) if len(windows) == axes else None))

    def apply(self, gradient: Array, filters: Array, bias: Array | None, out: Array) -> Counts:
        """A bias goes with zero padding alone."""
        sizes = tuple(axis.size for axis in self._padded)
        padded = out if sizes == out.shape[2:] else aligned_empty((*out.shape[:2], *sizes), out.dtype)
        swapped = filters.reshape(self._problem.layer.groups, -1, *filters.shape[1:]).swapaxes(1, 2)
        with np.errstate(all="ignore"):
            if np.isfinite([filters.min(), filters.max()]).all():
                counts = self._convolve(in_rows(gradient, self._problem), swapped, bias, padded)
            else:
                counts = self._scatter(gradient, swapped, bias, padded)
            if padded is not out:
                out[...] = self._folded(padded)
        return counts

    def _convolve(self, gradient: Array, filters: Array, bias: Array | None, out: Array) -> Counts:
        problem, results, counts = self._problem, [], [Counts()]
        for phases, plan in self._phases:
            shape, taps, outputs, _ = zip(*phases, strict=True)
            results.append(aligned_empty((*out.shape[:2], *shape), out.dtype) if len(self._phases) > 1 else out)
            if plan is None:
                results[-1].T[...] = 0 if bias is None else bias[:, None]
            else:
                kernels = filters[..., *taps]
                kernels = kernels.reshape(-1, *kernels.shape[2:])
                counts.append(plan.apply(gradient[:, :, *outputs], kernels, bias, results[-1]))
        if len(results) > 1:
            strides = [axis.stride for axis in problem.layer.axes]
            threads = threads_for(problem.thread_limit.threads, out.size)
            load_engine(problem.machine.isa, problem.dtype).interleave_phases(results, strides, out, threads)
        return total(counts)

    def _scatter(self, gradient: Array, filters: Array, bias: Array | None, out: Array) -> Counts:
        """For weights that are not finite, which a convolution would also multiply by the zeros around the gradient."""
        out.T[...] = 0 if bias is None else bias[:, None]
        rows = gradient.reshape(len(gradient), len(filters), filters.shape[2], -1)
        for tap in np.ndindex(filters.shape[3:]):
            terms = (np.ascontiguousarray(filters[..., *tap]) @ rows).reshape(*out.shape[:2], *gradient.shape[2:])
            places = [
                np.arange(axis.outputs) * axis.stride + index * axis.dilation - axis.before
                for axis, index in zip(self._padded, tap, strict=True)
            ]
            inside = [(each >= 0) & (each < axis.size) for each, axis in zip(places, self._padded, strict=True)]
            everywhere = np.arange(len(out)), np.arange(out.shape[1])
            out[np.ix_(*everywhere, *map(np.extract, inside, places))] += terms[np.ix_(*everywhere, *inside)]
        return Counts()

    def _folded(self, padded: Array) -> Array:
        for number, axis in enumerate(self._axes, 2):
            if axis.boundary != "constant":
                rows = padded.swapaxes(0, number)
                sources = np.pad(np.arange(axis.size), (axis.before, axis.after), axis.boundary)  # type: ignore[call-overload]
                inside = rows[axis.before : axis.before + axis.size]
                for position in (*range(axis.before), *range(axis.before + axis.size, len(rows))):
                    inside[sources[position]] += rows[position]
                padded = inside.swapaxes(0, number)
        return padded
