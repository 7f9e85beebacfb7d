"""An operation's plan, laid over the axes of its inputs and outputs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from hpcwino.algorithms.plan import Work
from hpcwino.driver.partition.grid import BlockSums
from hpcwino.operations.protocol import Operation, Plan
from hpcwino.planning.axes import Axes
from hpcwino.planning.boxes import Array, Box, Region, Shape, cut, overlap, round_up, shape_of, volume, whole
from hpcwino.planning.grid import Grid
from hpcwino.storage.layout import Origin, Origins
from hpcwino.storage.protocols import Reader

T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    """Boxes and extents are those of the output, in its stored order. Several outputs count as channels of one."""

    operation: Operation
    plan: Plan
    source_name: str  # of the input that is meant where none is named
    shapes: Mapping[str, Shape]  # of the plan's inputs, which all have the source's axes
    batch: Shape
    source_axes: Axes
    output_axes: Mapping[str, Axes]
    window: Box | None = None  # the part of the whole output that this one is

    @property
    def source_shape(self) -> Shape:
        return self.shapes[self.source_name]

    @cached_property
    def axes(self) -> Axes:
        first, *rest = self.output_axes.values()
        return self.source_axes.with_channel() if rest else first

    @cached_property
    def whole_shape(self) -> Shape:
        shapes = [self.plan.output_shapes[name] for name in self.output_axes]
        return self.axes.arrange(self.batch, sum(shape[1] for shape in shapes), shapes[0][2:])

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.window) if self.window else self.whole_shape

    @cached_property
    def channels(self) -> int:
        return self.source_axes.operation_shape(self.source_shape)[1]

    @cached_property
    def alignment(self) -> Shape:
        """The smallest block. It always holds all channels."""
        sides = self.axes.arrange(
            [1] * len(self.axes.batch), self.axes.operation_shape(self.shape)[1], self.plan.alignment
        )
        return tuple(map(min, sides, self.shape))

    @cached_property
    def origins(self) -> Origins:
        """Where each axis lies in the source; None for the channels."""
        corner = [span.start for span in self.in_whole(whole(self.shape))]
        lines = zip(
            (*self.axes.batch, *self.axes.space),
            (*self.source_axes.batch, *self.source_axes.space),
            (*((0, 1) for _ in self.batch), *self.plan.axis_maps),
            strict=True,
        )
        origins = {
            own: Origin(axis, first + corner[own] * step, step, self.shape[own]) for own, axis, (first, step) in lines
        }
        return tuple(map(origins.get, range(len(self.shape))))

    def in_whole(self, box: Box) -> Box:
        if not self.window:
            return box
        return tuple(part[span.start : span.stop] for part, span in zip(self.window, box, strict=True))

    def of_output(self, name: str, items: tuple[T, ...], channel: T) -> tuple[T, ...]:
        """From an item for each axis to one for each of an output's own. `channel` serves if there are several."""
        if len(self.output_axes) == 1:
            return items
        return self.output_axes[name].arrange(self.axes.of_batch(items), channel, self.axes.of_space(items))

    def output_extents(self, name: str, extents: Shape) -> Shape:
        return self.of_output(name, extents, self.plan.output_shapes[name][1])

    def output_box(self, name: str, box: Box) -> Box:
        return self.of_output(name, box, range(self.plan.output_shapes[name][1]))

    def work(self, extents: Shape) -> Work:
        batch, _, *space = self.axes.operation_shape(extents)
        return self.plan.work(batch, tuple(space))

    def effort(self, grid: Grid) -> BlockSums:
        """The measure by which blocks are shared out. The values count too, as they must be written."""
        return BlockSums(grid, lambda extents: self.work(extents).executed_flops + math.prod(extents))

    def regions(self, box: Box) -> list[Region]:
        """What the plan must compute for a block. With a window, that may begin and end off the plan's grid."""
        region = self.axes.of_space(self.in_whole(box))
        if not self.window:
            return [region]
        sides = zip(region, self._steps, self.axes.of_space(self.whole_shape), strict=True)
        hull = tuple(range(s.start - s.start % step, min(round_up(s.stop, step), end)) for s, step, end in sides)
        return list(cut(hull, self._steps)) if self.plan.fixed_extents else [hull]

    @property
    def _steps(self) -> Shape:
        return self.plan.fixed_extents or self.plan.alignment

    def most_regions(self) -> int:
        return 2 ** len(self._steps) if self.window and self.plan.fixed_extents else 1

    def computed_shape(self, extents: Shape) -> Shape:
        """The most that one region of such a block has: (batch, channel, *space)."""
        batch, channels, *space = self.axes.operation_shape(extents)
        if self.window:
            _, channels, *ends = self.axes.operation_shape(self.whole_shape)
            sides = zip(space, self._steps, strict=True)
            space = list(map(min, ends, self.plan.fixed_extents or (round_up(n + s - 1, s) for n, s in sides)))
        return (batch, channels, *space)

    def input_batch(self, box: Box, name: str | None = None) -> Box:
        """The entries that a block reads. A length of 1 stands for all."""
        lengths = self.source_axes.of_batch(self.shapes[name or self.source_name])
        spans = self.axes.of_batch(self.in_whole(box))
        return tuple(span if length > 1 else range(1) for span, length in zip(spans, lengths, strict=True))

    def input_shape(self, box: Box, region: Region, name: str | None = None) -> Shape:
        """Of the plan's input for a region of a block: (batch, channel, *space)."""
        batch, channels, *_ = self.source_axes.operation_shape(self.shapes[name := name or self.source_name])
        space = (sum(map(len, spans)) for spans in self.plan.reads(region)[name])
        return (volume(self.axes.of_batch(box)) if batch > 1 else 1, channels, *space)

    def reads(self, box: Box, region: Region, name: str) -> Iterator[tuple[Box, tuple[slice, ...]]]:
        """Each box of an input that a region needs, with its place in the plan's array, both in stored order."""
        channels = self.source_axes.operation_shape(self.shapes[name])[1]
        return self.source_axes.joined(self.input_batch(box, name), channels, self.plan.reads(region)[name])

    def read(self, reader: Reader, box: Box, region: Region, name: str, x: Array) -> int:
        """Fill an input. Returns the number of missing values in the region's own part of the source, without halos."""
        batch = shape_of(self.input_batch(box, name))
        stored = self.source_axes.as_stored(x, shape_of(self.axes.of_batch(box)) if len(x) > 1 else batch)
        entries = stored[self.source_axes.arrange(list(map(slice, batch)), slice(None), [slice(None)] * len(region))]
        reads, own = list(self.reads(box, region, name)), self._own_part(box, region)
        # The others hold what a wrapped boundary needs.
        main = max(reads, key=lambda read: math.prod(map(len, map(overlap, read[0], own))), default=None)
        counted = {main[0]: own} if main and name == self.source_name else {}
        missing = sum(reader.read(part, entries[place], counted.pop(part, None)) for part, place in reads)
        if entries.shape != stored.shape:
            stored[...] = entries
        return missing

    def _own_part(self, box: Box, region: Region) -> Box:
        """The source's values that lie nearer to these outputs than to any others."""
        own, wanted = list(whole(self.source_shape)), map(overlap, region, self.axes.of_space(self.in_whole(box)))
        lengths = self.axes.of_space(self.whole_shape)
        for axis, span, (first, step), length in zip(
            self.source_axes.space, wanted, self.plan.axis_maps, lengths, strict=True
        ):
            start, stop = (math.ceil(first + (at - 0.5) * step) for at in (span.start, span.stop))
            own[axis] = range(start if span.start else 0, stop if span.stop < length else len(own[axis]))
        return tuple(own)
