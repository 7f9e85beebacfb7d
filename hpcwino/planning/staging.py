"""How the direct sum cuts a region into blocks, and lays out a block's input in scratch.

Each axis is staged as one or more copies, such that every tap is a constant offset from its output. A
folded axis has a copy for each phase of its stride, with a halo. An unfolded axis has a copy for each tap,
and no halo. The order in memory is channel, copy (of x, z, y), image, z, y, x.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcwino.planning.geometry import Axis, Layer, ceil_div, round_up
from hpcwino.planning.machine import Machine

# What a cut across z, y or x costs beyond its halo, in positions: short rows stream badly.
CUT_COSTS = (0.5, 1.0, 96.0)
# The multiply-adds that take as long as staging one more copy.
COPY_COST = 20


class StagedAxis(NamedTuple):
    copies: int
    copy_step: int
    halo: int

    def place(self, axis: Axis) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """For each tap, its copy and its position there."""
        positions = np.arange(axis.taps, dtype=np.intp) * axis.dilation
        index = np.minimum(positions // axis.stride, self.halo)
        return (positions - index * axis.stride) // self.copy_step, index


def folded(axis: Axis) -> StagedAxis:
    step = math.gcd(axis.stride, axis.dilation)
    return StagedAxis(min(axis.stride, axis.window + step - 1) // step, step, (axis.window - 1) // axis.stride)


def unfolded(axis: Axis) -> StagedAxis:
    return StagedAxis(axis.taps, axis.dilation, 0)


class Staging(NamedTuple):
    axes: tuple[StagedAxis, ...]
    images: int
    block: tuple[int, ...]
    pitch: int
    line: int

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(size + axis.halo for size, axis in zip(self.block, self.axes, strict=True))

    @property
    def steps(self) -> tuple[int, int, int]:
        """From one position to the next, along z, y and x."""
        return (self.extents[1] * self.pitch, self.pitch, 1)

    @property
    def volume(self) -> int:
        return self.images * self.extents[0] * self.steps[0]

    @property
    def channel_stride(self) -> int:
        """An odd number of lines, so that channels fall in different cache sets."""
        return (ceil_div(self.volume * math.prod(axis.copies for axis in self.axes), self.line) | 1) * self.line

    def offsets(self, layer: Layer) -> NDArray[np.intp]:
        """Of each term from its output, as (channel, z, y, x)."""
        z, y, _ = (axis.copies for axis in self.axes)
        offsets = np.arange(layer.channels, dtype=np.intp) * self.channel_stride
        for staged, axis, step, copy_stride in zip(self.axes, layer.axes, self.steps, (y, 1, z * y), strict=True):
            copy, index = staged.place(axis)
            offsets = offsets[..., None] + (copy * copy_stride * self.volume + index * step)
        return offsets

    def engine_values(self) -> dict[str, object]:
        names = ("images", "block", "extents", "pitch", "volume", "channel_stride")
        return {
            **{name: getattr(self, name) for name in names},
            "copies": [axis.copies for axis in self.axes],
            "copy_steps": [axis.copy_step for axis in self.axes],
        }


def stage_for_sweeps(layer: Layer, batch: int, outputs: Sequence[int], machine: Machine, threads: int) -> Staging:
    axes = tuple(_compact(axis) for axis in layer.axes)
    positions = machine.l2 // 3 // (layer.itemsize * (layer.channels * _copies(axes) + 1))
    lanes = machine.lanes(layer.itemsize)
    multiples = (1, machine.panel_filters, 2 * lanes)
    images, block = _cut(axes, batch, outputs, positions, multiples, ceil_div(threads, layer.groups))
    pitch = max(2 * lanes, round_up(block[2] + axes[2].halo, lanes))
    return Staging(axes, images, block, pitch, machine.line // layer.itemsize)


def stage_for_panels(layer: Layer, batch: int, outputs: Sequence[int], machine: Machine, threads: int) -> Staging:
    """Panels run across rows, halos and all, so an axis is unfolded where its halo would waste more."""
    panel = machine.panel_vectors * machine.lanes(layer.itemsize)
    z, y, x = (_compact(axis) for axis in layer.axes)
    work = layer.taps * layer.filters
    if x.halo * work > outputs[2] * (layer.axes[2].taps - x.copies) * z.copies * y.copies * COPY_COST:
        x = unfolded(layer.axes[2])
    if outputs[1] * outputs[2] < 4 * panel and work > layer.axes[1].taps * x.copies * z.copies * 2 * COPY_COST:
        y = unfolded(layer.axes[1])
    axes = (z, y, x)
    # Enough positions to pay for the filters' passage, and no more than L2 holds.
    fitting = int(0.6 * machine.l2) // (layer.itemsize * (layer.channels * _copies(axes) + min(layer.filters, 16)))
    positions = max(fitting, 16 * panel)
    images, block = _cut(axes, batch, outputs, positions, (1, 1, panel), ceil_div(threads, layer.groups))
    return Staging(axes, images, block, block[2] + x.halo, machine.line // layer.itemsize)


def _copies(axes: Sequence[StagedAxis]) -> int:
    return math.prod(axis.copies for axis in axes)


def _compact(axis: Axis) -> StagedAxis:
    """Folded, unless the taps lie so far apart that most of the halo would go unread."""
    fold = folded(axis)
    return fold if fold.copies <= axis.taps and fold.halo <= 16 * (axis.taps - 1) else unfolded(axis)


def _cut(
    axes: Sequence[StagedAxis],
    batch: int,
    outputs: Sequence[int],
    positions: int,
    multiples: Sequence[int],
    least: int,
) -> tuple[int, tuple[int, ...]]:
    """The images and outputs of a block that stages about this many positions, and makes `least` blocks."""
    block, counts = list(outputs), [1, 1, 1]

    def staged() -> int:
        return math.prod(size + axis.halo for size, axis in zip(block, axes, strict=True))

    while staged() > positions or batch * math.prod(counts) < least:
        # A block much thinner than its halo is mostly staging, however little the cache holds.
        choices = [a for a in range(3) if block[a] > max(multiples[a], axes[a].halo)]
        if not choices:
            break
        a = max(choices, key=lambda a: block[a] / (axes[a].halo + CUT_COSTS[a]))
        size = round_up(ceil_div(outputs[a], counts[a] + 1 + counts[a] // 4), multiples[a])
        block[a] = min(size, round_up(block[a], multiples[a]) - multiples[a])
        counts[a] = ceil_div(outputs[a], block[a])
    images = max(1, min(positions // staged(), batch // least)) if counts == [1, 1, 1] else 1
    return ceil_div(batch, ceil_div(batch, images)), tuple(block)
