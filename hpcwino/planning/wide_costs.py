"""A model of the cycles that wide kernels take, on the scale of `costs.direct_cycles`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcwino.engine.machine import KIB, Machine
from hpcwino.planning.boxes import ceil_div
from hpcwino.planning.costs import CACHED_FILTERS, EMPTY_TERMS, STAGING, STORING, SWEEP_MULTIPLY_ADD, uses_sweeps
from hpcwino.planning.windows import ConvShape

# Cycles for one vector, counted from the instructions. The crossings with the direct sum were measured on Zen 5.
WIDE_MULTIPLY_ADD = 0.58  # in the sweep of a wide kernel
ALONG_ROWS = 1.8  # times as much, where all taps lie along x: no load is shared, and few are aligned
FFT_BIT = 1.2  # of one transform, for each doubling of its length,
FFT_FAR = 2.5  # and more for each beyond CACHED_TILE
FFT_LOADING = 14.0  # staging and measuring
FFT_PRODUCT = 1.5
FFT_STREAMING = 8.0  # more, for spectra that come from memory
FFT_STORING = 16.0  # with the guard
SCATTERING = 3.0
BOX_STAGING = 4.0
BOX_LEVEL = 4.0
BOX_STORING = 7.0  # with the sums along y
BETWEEN_PASSES = 14.0  # to write it to memory and read it again
HOLES_IN_PASSES = 150.0  # NumPy's part in renormalizing
LOOKING = 0.8  # for each value, not vector: NumPy's search for one that is not finite
# Cycles for each call.
FFT_CALLS = 500.0  # of a plane or a filter in a tile
FFT_ROW = 20.0  # and of each of its rows, whose first lines come unannounced
BOX_ROW = 120.0
PASS_CALL = 60_000.0
# Tiles decide bits, so these stand for the caches of any machine.
CACHED_TILE = 256 * KIB
USUAL_BRICK = 1 << 17  # values; it only weighs halos


def output_vectors(layer: ConvShape, machine: Machine) -> int:
    return ceil_div(layer.batch * math.prod(layer.outputs), machine.lanes(layer.itemsize))


def swept_lines_cycles(layer: ConvShape, machine: Machine, used_taps: Sequence[int]) -> float:
    """A sweep for each line, which also covers the later lines' halos around a brick."""
    axes = [axis for axis in layer.axes if axis.taps > 1]
    side = USUAL_BRICK ** (1 / len(axes))
    growths = [1 + (axis.taps - 1) / min(axis.outputs, max(axis.taps, side - axis.taps)) for axis in axes]
    counted = [taps * (ALONG_ROWS if axis is layer.axes[2] else 1) for axis, taps in zip(axes, used_taps, strict=True)]
    terms = sum((taps + EMPTY_TERMS) * math.prod(growths[number + 1 :]) for number, taps in enumerate(counted))
    return output_vectors(layer, machine) * (terms * SWEEP_MULTIPLY_ADD + math.prod(growths) * STAGING + STORING)


def pass_cycles(layers: Sequence[ConvShape], machine: Machine, has_holes: bool) -> float:
    """What passes over these layers take beside their arithmetic."""
    between = sum(output_vectors(layer, machine) for layer in layers[:-1]) * BETWEEN_PASSES + len(layers) * PASS_CALL
    return 2 * between + output_vectors(layers[0], machine) * HOLES_IN_PASSES if has_holes else between


def parts_cycles(layer: ConvShape, machine: Machine, parts: int, looks_for_nan: bool) -> float:
    """What a bank in so many parts takes beside them."""
    inputs = layer.batch * layer.groups * layer.channels * math.prod(axis.size for axis in layer.axes)
    return parts * PASS_CALL + looks_for_nan * inputs * LOOKING


def fft_tile_cycles(layer: ConvShape, machine: Machine, planes: int, lengths: Any, rows: Any) -> Any:
    """For a tile of so many values and rows, or for an array of such, through all filters of a group."""
    size = lengths * layer.itemsize
    transform = FFT_BIT * np.log2(lengths / 2) + FFT_FAR * np.log2(np.maximum(1, size / CACHED_TILE))
    spectra = size * planes * layer.filters * layer.groups
    product = FFT_PRODUCT + (spectra > 2 * CACHED_TILE) * FFT_FAR + (spectra > CACHED_FILTERS) * FFT_STREAMING
    loading = FFT_LOADING + machine.lanes(layer.itemsize) * (layer.axes[2].stride > 2)
    per_vector = planes * (loading + transform) + layer.filters * (planes * product + transform + FFT_STORING)
    cycles = lengths / machine.lanes(layer.itemsize) * per_vector + (planes + layer.filters) * (
        FFT_CALLS + rows * FFT_ROW
    )
    return cycles * _scale(layer, machine)


def fft_route_costs(layer: ConvShape, machine: Machine, planes: int, length: int) -> tuple[float, float]:
    """Of a tile's transforms, and of scattering one value, over the direct sum of one vector."""
    summing = layer.filters * layer.channels * layer.taps * WIDE_MULTIPLY_ADD
    z, y, x = (ceil_div(axis.taps, axis.stride) for axis in layer.axes)
    stores = z * y * (x if layer.axes[2].dilation > 1 else x / machine.lanes(layer.itemsize) + 1)
    transforms = fft_tile_cycles(layer, machine, planes, length, 0) / _scale(layer, machine)
    return float(transforms / summing), layer.filters * (stores + 10) * SCATTERING / summing


def box_cycles(layer: ConvShape, machine: Machine, height: int, width: int) -> float:
    _, y, x = layer.axes
    along_x = BOX_LEVEL * math.log(width, 4) + BOX_STAGING * (1 + width / x.outputs)
    along_x += BOX_ROW * machine.lanes(layer.itemsize) / x.outputs
    per_vector = along_x * (1 + (height - 1) / y.outputs) + BOX_STORING
    return output_vectors(layer, machine) * per_vector * _scale(layer, machine)


def _scale(layer: ConvShape, machine: Machine) -> float:
    """The model of the direct sum takes a sweep's rate from small kernels, which makes wide ones seem slower."""
    return SWEEP_MULTIPLY_ADD / WIDE_MULTIPLY_ADD if uses_sweeps(layer, machine) else 1.0
