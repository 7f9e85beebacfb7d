"""The tiles of the FFT, and the levels of its transform.

A tile of any number of axes is taken as one flat array, in which each tap is a constant offset. What wraps around its
edges falls on outputs that are not kept. So one transform serves all tiles, and only their volume must factor well.

L real values are a polynomial modulo t^L + 1, and products of those may as well be taken modulo t^(L/2) − i. That makes
the first half of the values the real parts and the second the imaginary ones, at no cost. Each level then splits a
remainder modulo t^n − c into those modulo its factors, until they are numbers. The order of these does not matter.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcwino.engine import structs
from hpcwino.engine.constants import MAX_LEVELS
from hpcwino.engine.machine import MIB, Machine
from hpcwino.planning.boxes import Array, Shape
from hpcwino.planning.staging import Staging, folded
from hpcwino.planning.wide_costs import fft_tile_cycles
from hpcwino.planning.windows import ConvShape

USUAL_LENGTH = 1 << 21  # each thread holds a few tiles, so only a kernel that needs it gets a longer one
MOST_LENGTH = 1 << 26
USUAL_SPECTRA, MOST_SPECTRA = 64 * MIB, 2048 * MIB  # the bytes of all filters'
SIDES_TRIED = (1, 256, 64, 24)  # along each of so many axes
ALIASING_BYTES = 4096  # parts this far apart share the sets of an L1, which has too few ways for radix 8


class FourierTile(NamedTuple):
    brick: Shape  # its outputs along z, y and x
    length: int  # of the transform, in real values
    cycles: float  # of the whole layer

    def staging(self, layer: ConvShape, machine: Machine) -> Staging:
        axes = tuple(map(folded, layer.axes))
        return Staging(axes, 1, self.brick, self.brick[2] + axes[2].halo, machine.line // layer.itemsize)


def planes_of(layer: ConvShape) -> int:
    """Each phase of the strides is transformed like a channel."""
    return layer.channels * math.prod(folded(axis).copies for axis in layer.axes)


def choose_tile(layer: ConvShape, machine: Machine, thin_axes: Sequence[int] = ()) -> FourierTile | None:
    """With a single output along each of the thin axes. None if even the smallest would take too much memory."""
    lanes, planes = machine.lanes(layer.itemsize), planes_of(layer)
    wide = [number for number, axis in enumerate(layer.axes) if axis.outputs > 1 and number not in thin_axes]
    sides, counts, bricks = [], [], []
    for number, axis in enumerate(layer.axes):
        halo, shape = folded(axis).halo, (-1, *[1] * (2 - number))
        brick = _even_bricks(axis.outputs, halo, SIDES_TRIED[len(wide)]) if number in wide else np.ones(1, int)
        brick += -(brick + halo) % (lanes if number == 2 else 1)
        bricks.append(brick)
        sides.append((brick + float(halo)).reshape(shape))
        counts.append(np.ceil(axis.outputs / brick).reshape(shape))
    known, volumes = _lengths(lanes), math.prod(sides)
    lengths = known.take(np.searchsorted(known, volumes), mode="clip")
    spectra = lengths * float(layer.itemsize * planes * layer.filters * layer.groups)
    fits = (volumes <= lengths) & (lengths <= max(USUAL_LENGTH, 8 * lengths.min()))
    fits &= spectra <= min(MOST_SPECTRA, max(USUAL_SPECTRA, 4 * spectra.min()))
    if not fits.any():
        return None
    tiles: Any = math.prod(counts) * layer.batch * layer.groups
    each = fft_tile_cycles(layer, machine, planes, lengths, sides[0] * sides[1])
    # Threads wait for the last tile.
    best: Any = np.unravel_index(np.where(fits, (tiles + 0.5) * each, np.inf).argmin(), fits.shape)
    chosen = tuple(int(brick[index]) for brick, index in zip(bricks, best, strict=True))
    return FourierTile(chosen, int(lengths[best]), float(tiles[best] * each[best]))


def _even_bricks(outputs: int, halo: int, count: int) -> Array:
    """Sizes from a fraction of the halo to far beyond it, each the least that takes so many tiles."""
    least, most = min(outputs, max(1, halo // 4)), min(outputs, max(32 * halo, 1 << 14))
    sizes = least * (most / least) ** np.linspace(0, 1, count)
    return np.unique(np.ceil(outputs / np.ceil(outputs / np.round(sizes))).astype(np.intp))


@functools.cache
def _lengths(lanes: int) -> Array:
    leaves = sorted(3**threes << twos for threes in range(4) for twos in range(26))
    return np.array([2 * lanes**2 * count for count in leaves if 2 * lanes**2 * count <= MOST_LENGTH])


def radices_of(length: int, lanes: int, itemsize: int) -> list[int]:
    """Of the levels above the leaves, each of which has a square of lanes."""
    radices: list[int] = []
    leaves = length // (2 * lanes**2)
    while leaves > 1:
        aliases = leaves // 8 * lanes**2 * itemsize % ALIASING_BYTES == 0 and len(radices) < 5
        takes_8 = leaves % 8 == 0 and leaves % 32 != 16 and not aliases
        radices.append(8 if takes_8 else next(radix for radix in (4, 2, 3) if leaves % radix == 0))
        leaves //= radices[-1]
    return radices


def levels_struct(length: int, radices: Sequence[int]) -> structs.FourierLevels:
    return structs.FourierLevels(length=length, count=len(radices), radices=[*radices, *[1] * MAX_LEVELS][:MAX_LEVELS])


def twiddles_of(radices: Sequence[int], lanes: int, dtype: np.dtype[Any]) -> Array:
    """In the order of the engine's FourierTree. A stretch is a remainder modulo t^n − exp(2πi · its turn)."""

    def factors(turns: Array, count: int, parts: int, axis: int) -> Array:
        fractions = turns[:, None] * np.arange(count) / parts
        angles = 2 * np.pi * (fractions - np.round(fractions))
        return np.stack([np.cos(angles), np.sin(angles)], axis)

    tables, turns = [factors(-np.arange(lanes, dtype=float), lanes, lanes**2, 0)], np.array([0.25])
    for radix in radices:
        tables.append(factors(turns, radix, radix, 2))
        turns = ((turns[:, None] - np.arange(radix)) / radix).ravel()
    own = (factors(turns, lanes, lanes, 2), factors(turns, lanes, lanes**2, 1))
    tables.append(np.concatenate([table.reshape(len(turns), -1) for table in own], 1))
    return np.concatenate([table.ravel() for table in tables]).astype(dtype)
