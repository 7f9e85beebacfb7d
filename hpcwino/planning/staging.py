"""How the direct sum cuts a region into bricks, and lays out a brick's input in scratch.

Each axis is staged as one or more copies, such that every tap is a constant offset from its output. A
folded axis has a copy for each phase of its stride, with a halo. An unfolded axis has a copy for each tap,
and no halo. The order in memory is channel, copy (of x, z, y), image, z, y, x.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcwino.engine import structs
from hpcwino.engine.machine import Machine
from hpcwino.planning.boxes import CUT_COSTS, ceil_div, even_size, round_up
from hpcwino.planning.windows import ConvShape, Window

# The multiply-adds that take as long as staging one more copy.
COPY_COST = 20
PACKING_FILTERS = 32  # fewer would not repay it
MOST_PACKED = 24  # times L2; wide halos keep bricks large, however many the terms


class StagedAxis(NamedTuple):
    copies: int
    copy_step: int
    halo: int

    def place(self, axis: Window) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """For each tap, its copy and its position there."""
        positions = np.arange(axis.taps, dtype=np.intp) * axis.dilation
        index = np.minimum(positions // axis.stride, self.halo)
        return (positions - index * axis.stride) // self.copy_step, index


def folded(axis: Window) -> StagedAxis:
    step = math.gcd(axis.stride, axis.dilation)
    return StagedAxis(min(axis.stride, axis.span + step - 1) // step, step, (axis.span - 1) // axis.stride)


def unfolded(axis: Window) -> StagedAxis:
    return StagedAxis(axis.taps, axis.dilation, 0)


class Staging(NamedTuple):
    axes: tuple[StagedAxis, ...]
    images: int
    brick: tuple[int, ...]
    pitch: int
    line: int
    packs: bool = False  # each term's values are copied once more, into one aligned stream

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(size + axis.halo for size, axis in zip(self.brick, self.axes, strict=True))

    @property
    def steps(self) -> tuple[int, int, int]:
        """From one position to the next, along z, y and x."""
        return (self.extents[1] * self.pitch, self.pitch, 1)

    @property
    def volume(self) -> int:
        return self.images * self.extents[0] * self.steps[0]

    @property
    def channel_stride(self) -> int:
        """A spare line for rows that spill, and an odd number in all, so that channels fall in different sets."""
        return (ceil_div(self.volume * _copies(self.axes), self.line) + 1 | 1) * self.line

    def offsets(self, layer: ConvShape) -> NDArray[np.intp]:
        """Of each term from its output, as (channel, z, y, x)."""
        z, y, _ = (axis.copies for axis in self.axes)
        offsets = np.arange(layer.channels, dtype=np.intp) * self.channel_stride
        for staged, axis, step, copy_stride in zip(self.axes, layer.axes, self.steps, (y, 1, z * y), strict=True):
            copy, index = staged.place(axis)
            offsets = offsets[..., None] + (copy * copy_stride * self.volume + index * step)
        return offsets

    def struct(self, windows: Sequence[structs.Window]) -> structs.Staging:
        return structs.Staging(
            axes=windows,
            images=self.images,
            brick=self.brick,
            extents=self.extents,
            copies=[axis.copies for axis in self.axes],
            copy_steps=[axis.copy_step for axis in self.axes],
            pitch=self.pitch,
            volume=self.volume,
            channel_stride=self.channel_stride,
        )


def input_positions(layer: ConvShape, terms: NDArray[np.intp]) -> NDArray[np.intp]:
    """Where each term lies in its output's window, as a row of (channel, z, y, x)."""
    indices = np.unravel_index(terms, (layer.channels, *(axis.taps for axis in layer.axes)))
    return np.stack(indices, axis=1) * (1, *(axis.dilation for axis in layer.axes))


def stage_for_sweeps(
    layer: ConvShape, batch: int, outputs: Sequence[int], machine: Machine, threads: int, rows: int
) -> Staging:
    """Bricks hold a multiple of `rows` rows."""
    axes = tuple(_compact(axis) for axis in layer.axes)
    lanes = machine.lanes(layer.itemsize)
    position_bytes = layer.itemsize * (layer.channels * _copies(axes) + 1)
    multiples = (1, rows, machine.panel_filters * lanes)
    least = ceil_div(threads, layer.groups)
    brick = _cut(axes, outputs, machine.l2 // 2 // position_bytes, multiples, ceil_div(least, batch))
    images = _images(axes, batch, outputs, brick, 2 * machine.l1 // position_bytes, least)
    return Staging(axes, images, brick, round_up(brick[2] + axes[2].halo, lanes), machine.line // layer.itemsize)


def bundle_planes(
    layer: ConvShape, staging: Staging, batch: int, machine: Machine, threads: int
) -> tuple[Staging, int]:
    """For stencils, a task takes small planes in the order of memory: also returns how many groups."""
    planes = min(
        2 * machine.l1 // (layer.itemsize * _positions(staging.axes, staging.brick)), batch * layer.groups // threads
    )
    return staging._replace(images=min(staging.images, max(1, planes // layer.groups))), even_size(layer.groups, planes)


def stage_for_panels(layer: ConvShape, batch: int, outputs: Sequence[int], machine: Machine, threads: int) -> Staging:
    lanes = machine.lanes(layer.itemsize)
    panel = machine.panel_vectors * lanes
    axes = _panel_axes(layer, outputs, lanes, panel)
    halo, least = axes[2].halo, ceil_div(threads, layer.groups)

    def staging(room: int, packs: bool) -> Staging:
        # Enough positions to pay for the filters' passage, and few enough for a panel's sums to stay in cache.
        positions = max(min(room, machine.l2 // 8 // machine.panel_filters) // layer.itemsize, 4 * panel)
        rows = lanes // math.gcd(lanes, outputs[2])  # that join into whole vectors
        multiples = (1, 1 if halo or rows * outputs[2] > positions else rows, panel)
        brick = _cut(axes, outputs, positions, multiples, ceil_div(least, batch))
        images = _images(axes, batch, outputs, brick, positions, least)
        pitch = round_up(brick[2] + halo, lanes) if halo else brick[2]
        return Staging(axes, images, brick, pitch, machine.line // layer.itemsize, packs)

    terms = layer.channels * layer.taps
    packed = staging(machine.l2 // 4 // terms, packs=True)
    if layer.taps == 1:
        return packed
    scattered = staging(machine.l2 // 2 // (layer.channels * _copies(axes)), packs=False)
    # Scattered loads are fast only while neighbouring taps share them, and L2 holds them all.
    fits = layer.channels * scattered.channel_stride * layer.itemsize <= 0.75 * machine.l2
    if (fits and layer.taps >= 2 * _copies(axes)) or layer.filters < PACKING_FILTERS:
        return scattered
    positions = packed.images * packed.brick[0] * packed.brick[1] * round_up(packed.brick[2], lanes)
    return packed if positions * terms * layer.itemsize <= MOST_PACKED * machine.l2 else scattered


def _panel_axes(layer: ConvShape, outputs: Sequence[int], lanes: int, panel: int) -> tuple[StagedAxis, ...]:
    """Rows with no halo between them join into one, so an axis is unfolded where short rows would waste more."""
    z, y, x = (_compact(axis) for axis in layer.axes)
    work = layer.taps * layer.filters
    if -outputs[2] % lanes * work > outputs[2] * (layer.axes[2].taps - x.copies) * z.copies * y.copies * COPY_COST:
        x = unfolded(layer.axes[2])
    if outputs[1] * outputs[2] < 4 * panel and work > layer.axes[1].taps * x.copies * z.copies * 2 * COPY_COST:
        y = unfolded(layer.axes[1])
    return z, y, x


def _copies(axes: Sequence[StagedAxis]) -> int:
    return math.prod(axis.copies for axis in axes)


def _compact(axis: Window) -> StagedAxis:
    """Folded, unless the taps lie so far apart that most of the halo would go unread."""
    fold = folded(axis)
    return fold if fold.copies <= axis.taps and fold.halo <= 16 * (axis.taps - 1) else unfolded(axis)


def _positions(axes: Sequence[StagedAxis], brick: Sequence[int]) -> int:
    return math.prod(size + axis.halo for size, axis in zip(brick, axes, strict=True))


def _cut(
    axes: Sequence[StagedAxis], outputs: Sequence[int], positions: int, multiples: Sequence[int], least: int
) -> tuple[int, ...]:
    """The outputs of a brick that stages about this many positions, and of which an image has `least`."""
    brick, counts = list(outputs), [1, 1, 1]
    while _positions(axes, brick) > positions or math.prod(counts) < least:
        # A brick much thinner than its halo is mostly staging, however little the cache holds.
        choices = [a for a in range(3) if brick[a] > max(multiples[a], axes[a].halo)]
        if not choices:
            break
        a = max(choices, key=lambda a: brick[a] / (axes[a].halo + CUT_COSTS[a]))
        size = round_up(ceil_div(outputs[a], counts[a] + 1 + counts[a] // 4), multiples[a])
        brick[a] = min(size, round_up(brick[a], multiples[a]) - multiples[a])
        counts[a] = ceil_div(outputs[a], brick[a])
    return tuple(brick)


def _images(
    axes: Sequence[StagedAxis], batch: int, outputs: Sequence[int], brick: Sequence[int], positions: int, least: int
) -> int:
    """How many whole images share a brick."""
    if tuple(brick) != tuple(outputs):
        return 1
    return even_size(batch, min(positions // _positions(axes, brick), batch // least))
