"""The tiles, the Q groups and the guard for the gradient of a convolution's weights. docs/training.md has the rule."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcwino.engine import structs
from hpcwino.engine.constants import MAX_POINTS, RUN, STRIP_TILES
from hpcwino.engine.machine import KIB, Machine
from hpcwino.planning.boxes import ceil_div, even_size
from hpcwino.planning.costs import MULTIPLY_ADD
from hpcwino.planning.guard import PEAK_ERROR, PROMISE, RECTIFIED_MEAN
from hpcwino.planning.transforms import Tile, Transform, transforms_for
from hpcwino.planning.windows import ConvShape, Window

Floats = NDArray[np.float64]

MOST_TAPS = MAX_POINTS - 2
# Cycles for one vector.
TRANSFORMING = 8.0  # per point: staging, measuring and all passes
RESTORING = 12.0  # per point of W', which comes from memory where this matters
# How many times over the sampled support of rectified noise must cover its error, if the planner is to choose a tile.
HEADROOM = 4.0
# The size of a Q group decides the bits, so this stands in for L2. I', D' and W' stay there if they fit.
NEAR_BYTES = 768 * KIB
LEAST_RUN = 32  # tiles; with fewer, adding to W' takes as long as multiplying
USUAL_RUN = 64


class TapSet(NamedTuple):
    """Those taps of an axis that one transform takes."""

    taps: slice
    window: Window  # whose dilation is a multiple of its stride, and whose padding may be negative


def tap_sets(axis: Window) -> list[TapSet]:
    """Taps that read the same phase of a strided input make a convolution without a stride."""
    step = axis.stride // math.gcd(axis.stride, axis.dilation)
    sets = []
    for phase in range(min(step, axis.taps)):
        taps = range(phase, axis.taps, step)
        size = even_size(len(taps), MOST_TAPS)
        for part in (taps[first : first + size] for first in range(0, len(taps), size)):
            window = axis._replace(
                before=axis.before - part[0] * axis.dilation,
                after=axis.after - (axis.taps - 1 - part[-1]) * axis.dilation,
                taps=len(part),
                dilation=step * axis.dilation if len(part) > 1 else axis.stride,
            )
            sets.append(TapSet(slice(part.start, part.stop, step), window))
    return sets


class GradientTiling:
    """Of one group of a layer whose axes are tap sets."""

    def __init__(self, layer: ConvShape, tile: Tile, machine: Machine) -> None:
        self.layer, self.tile = layer, tile
        self._distances = [axis.dilation // axis.stride for axis in layer.axes]
        self._phases = list(map(min, self._distances, layer.outputs))
        spans = [distance * transform.outputs for distance, transform in zip(self._distances, tile, strict=True)]
        self._counts = list(map(ceil_div, layer.outputs, spans))
        self.tiles = layer.batch * math.prod(self._phases) * math.prod(self._counts)
        self.points = math.prod(transform.points for transform in tile) + layer.taps + 1  # with the guard's
        lanes = machine.lanes(layer.itemsize)
        vectors = ceil_div(layer.channels, lanes)
        per_tile = vectors * layer.filters * MULTIPLY_ADD + (vectors + ceil_div(layer.filters, lanes)) * TRANSFORMING
        self.cycles = self.points * (self.tiles * per_tile + vectors * layer.filters * RESTORING)

    @property
    def run(self) -> int:
        """The most tiles in a Q group."""
        layer, size = self.layer, self.points * self.layer.itemsize
        near = (NEAR_BYTES - size * layer.channels * layer.filters) // (size * (layer.channels + layer.filters))
        even = min(RUN, max(USUAL_RUN, math.isqrt(self.tiles)))  # the two levels of the sum then round least
        return min(self.tiles, even, near if near >= LEAST_RUN else even)

    @property
    def error_scale(self) -> float:
        """The error of an amplified energy of 1, over the promised bound."""
        roundings = self.run + self.tiles / self.run + 16  # in the sums, and some in the transforms
        return PEAK_ERROR * math.sqrt(roundings) / PROMISE[self.layer.itemsize]

    @property
    def drift_scale(self) -> float:
        """The same for an amplified sum of 1. Where its terms are all equal, their roundings all go one way."""
        drift = math.hypot(self.run, self.tiles / self.run) / 3
        return math.hypot(self.error_scale, PEAK_ERROR * drift / PROMISE[self.layer.itemsize])

    @property
    def headroom(self) -> float:
        axes = list(map(error_weights, self.tile))
        energy = math.prod(weights.inputs.sum() * weights.outputs.sum() for weights in axes)
        variance = self.error_scale**2 * energy + self.drift_scale**2 * math.prod(weights.noise for weights in axes)
        return RECTIFIED_MEAN**2 * math.sqrt(self.tiles / variance)

    def struct(self) -> structs.GradientPlan:
        layer, row = self.layer, self._counts[2]
        strip_tiles = even_size(row, STRIP_TILES)
        group_strips = max(1, self.run // strip_tiles)
        outputs = [Window(size, dilation=step) for size, step in zip(layer.outputs, self._distances, strict=True)]
        return structs.GradientPlan(
            grid=structs.TileGrid(
                axes=[axis.struct(range(axis.outputs)) | {"origin": 0} for axis in layer.axes],
                kinds=[transform.kind for transform in self.tile],
                points=[transform.points for transform in self.tile],
                outputs=[transform.outputs for transform in self.tile],
                counts=self._counts,
            ),
            output_axes=[axis.struct(range(axis.size)) for axis in outputs],
            phases=self._phases,
            channels=layer.channels,
            filters=layer.filters,
            tiles=self.tiles,
            strips=self.tiles // row * ceil_div(row, strip_tiles),
            strip_tiles=strip_tiles,
            group_strips=group_strips,
            group_tiles=group_strips * strip_tiles,
        )


def best_tiling(layer: ConvShape, machine: Machine) -> GradientTiling:
    """The fastest that leaves the guard room. The more tiles there are, the more their errors cancel."""
    choices = [transforms_for(Window(taps=axis.taps))[: 1 if axis.taps == 1 else None] for axis in layer.axes]
    tilings = (GradientTiling(layer, tile, machine) for tile in itertools.product(*choices))
    return min(tilings, key=lambda tiling: (max(0, HEADROOM - tiling.headroom), tiling.cycles))


class ErrorWeights(NamedTuple):
    """Along one axis: bounds, for all taps, on the variance that a relative error of 1 a point adds to a tap."""

    # For a gradient of 1 at one output and an input of 1 at one pixel, it is at most the product of these two.
    outputs: Floats
    inputs: Floats
    points: Floats  # for a sum of 1 at one point
    noise: float  # what those come to for one tile of noise


@functools.cache
def error_weights(transform: Transform) -> ErrorWeights:
    tiles, filters, restore = (matrix**2 for matrix in transform.matrices)
    pairs = np.einsum("pt,op,pi->toi", filters, restore, tiles).max(axis=0)
    outputs = (pairs / np.sqrt(pairs.max(axis=0) * pairs.mean(axis=0))).max(axis=1)
    points = filters.max(axis=1)
    noise = float(points @ (restore.sum(axis=0) * tiles.sum(axis=1)))
    return ErrorWeights(outputs, (pairs / outputs[:, None]).max(axis=0), points, noise)
