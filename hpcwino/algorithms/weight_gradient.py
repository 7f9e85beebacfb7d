"""The gradient of a convolution's weights and bias, by Winograd's method with the tiles as the axis of the sum."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from hpcwino.algorithms.plan import Problem
from hpcwino.engine import load_engine
from hpcwino.engine.machine import MIB, Machine
from hpcwino.engine.scratch import scratch
from hpcwino.engine.threads import threads_for
from hpcwino.planning.boxes import Array, Shape, ceil_div, even_size
from hpcwino.planning.gradients import GradientTiling, best_tiling, error_weights, tap_sets

MOST_SUM_BYTES = 12 * MIB  # of W'; a larger layer goes in P groups, each of which transforms the input again
LEAST_P_GROUP = 128
SAMPLED_PIXELS = 16
SCATTERING = 2654435761  # a prime


class GradientCounts(NamedTuple):
    """In tiles of one filter and one vector of channels."""

    tiles: int
    redone_tiles: int


class WeightGradientPlan:
    """The sizes alone decide it, and its bits."""

    def __init__(self, problem: Problem) -> None:
        self._problem, layer, dtype, machine = problem, problem.layer, problem.dtype, problem.machine
        self.parts: list[tuple[slice, tuple[slice, ...], _Part]] = []
        for sets in itertools.product(*map(tap_sets, layer.axes)):
            taps, axes = zip(*sets, strict=True)
            tiling = best_tiling(layer._replace(axes=axes), machine)
            fitting = MOST_SUM_BYTES // (tiling.points * layer.channels * layer.itemsize)
            size = even_size(layer.filters, max(LEAST_P_GROUP, fitting), machine.lanes(layer.itemsize))
            for first in range(0, layer.filters, size):
                shape = tiling.layer._replace(filters=min(size, layer.filters - first))
                part = _Part(GradientTiling(shape, tiling.tile, machine), dtype, machine)
                self.parts.append((slice(first, first + size), taps, part))

    def apply(self, x: Array, gradient: Array, weights: Array, bias: Array) -> GradientCounts:
        """Fill `weights` and `bias` with their gradients. The arrays may have any strides."""
        layer, threads = self._problem.layer, self._problem.thread_limit.threads
        x, gradient, weights = (array[:, :, *[None] * (5 - array.ndim)] for array in (x, gradient, weights))
        given = x.shape, gradient.shape, weights.shape
        if given != (
            (layer.batch, layer.groups * layer.channels, *(axis.size for axis in layer.axes)),
            (layer.batch, layer.groups * layer.filters, *layer.outputs),
            (layer.groups * layer.filters, layer.channels, *(axis.taps for axis in layer.axes)),
        ):  # the engine checks no index
            raise ValueError(f"an input, a gradient and weights of the shapes {given} do not fit the layer.")
        scales, tiles, redone = (_scale_for(x), _scale_for(gradient)), 0, 0
        for group, (filters, taps, part) in itertools.product(range(layer.groups), self.parts):
            channels = slice(group * layer.channels, (group + 1) * layer.channels)
            own = slice(group * layer.filters, (group + 1) * layer.filters)
            out = weights[own][filters, :, *taps]
            bias[own][filters], count = part.apply(x[:, channels], gradient[:, own][:, filters], out, scales, threads)
            tiles, redone = tiles + part.tiles, redone + count
        return GradientCounts(tiles, redone)


class _Part:
    """One P group, and one set of taps."""

    def __init__(self, tiling: GradientTiling, dtype: np.dtype[Any], machine: Machine) -> None:
        layer, self.tiling = tiling.layer, tiling
        self.tiles = tiling.tiles * layer.filters * ceil_div(layer.channels, machine.lanes(layer.itemsize))
        self.program = load_engine(machine.isa, dtype).GradientProgram(tiling.struct())
        z, y, x = map(error_weights, tiling.tile)
        self._input_weights = np.sqrt(np.outer(z.inputs, y.inputs)).astype(dtype), x.inputs.astype(dtype)
        self._output_weights = np.sqrt(np.outer(z.outputs, y.outputs)).astype(dtype), x.outputs.astype(dtype)
        self._energy_weight = tiling.error_scale**2
        points = np.outer(np.outer(z.points, y.points), x.points)
        self._point_weights = (tiling.drift_scale * np.sqrt(points)).astype(dtype)

    def apply(
        self, x: Array, gradient: Array, out: Array, scales: tuple[float, float], threads: int | None
    ) -> tuple[Array, int]:
        """Returns the bias's gradient, and the tiles redone."""
        (x_rows, x_columns), (rows, columns) = self._input_weights, self._output_weights
        energies = x_rows * scales[0], x_columns, rows * scales[1], columns
        guard = *energies, self._point_weights, self._energy_weight, math.prod(scales)
        threads, bias = threads_for(threads, self.tiling.cycles), np.zeros(len(out))
        area = scratch(self.program.shared_bytes + threads * self.program.scratch_bytes)
        return bias, self.program.run(x, gradient, out, bias, area, threads, guard)


@functools.lru_cache(1024)
def _some_pixels(shape: Shape) -> tuple[Any, ...]:
    pixels = shape[0], *shape[2:]
    image, *place = np.unravel_index(np.arange(1, SAMPLED_PIXELS + 1) * SCATTERING % math.prod(pixels), pixels)
    return image, slice(None), *place


def _scale_for(values: Array) -> float:
    """A power of two that keeps the guard's fourth powers in range, however faint the gradients are.

    A poor one costs only time.
    """
    largest = float(np.abs(values[_some_pixels(values.shape)]).max()) or max(float(values.max()), -float(values.min()))
    limit = np.finfo(values.dtype).maxexp // 2 - 12
    return math.ldexp(1, min(max(10 - math.frexp(largest)[1], -limit), limit))
