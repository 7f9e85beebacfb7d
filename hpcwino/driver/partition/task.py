"""An operation's plan, laid over a source's axes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from hpcwino.algorithms.plan import Spans, Work
from hpcwino.driver.partition.grid import BlockSums, Grid
from hpcwino.operations.protocol import Plan
from hpcwino.planning.axes import Axes
from hpcwino.planning.boxes import Array, Box, Shape, overlap, shape_of, volume, whole
from hpcwino.storage.layout import Origin
from hpcwino.storage.protocols import Reader


@dataclass(frozen=True)
class Task:
    """Boxes and extents here are the output's, in its stored order."""

    plan: Plan
    input_name: str
    output_name: str
    source_shape: Shape
    source_axes: Axes
    axes: Axes

    @cached_property
    def shape(self) -> Shape:
        _, channels, *space = self.plan.output_shapes[self.output_name]
        return self.axes.arrange(self.source_axes.of_batch(self.source_shape), channels, space)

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
    def origins(self) -> tuple[Origin | None, ...]:
        """Where each axis lies in the source; None for the channels."""
        batch = [Origin(axis, 0, 1, self.source_shape[axis]) for axis in self.source_axes.batch]
        maps = zip(self.source_axes.space, self.plan.axis_maps, self.axes.of_space(self.shape), strict=True)
        return self.axes.arrange(batch, None, [Origin(axis, *line, length) for axis, line, length in maps])

    def work(self, extents: Shape) -> Work:
        batch, _, *space = self.axes.operation_shape(extents)
        return self.plan.work(batch, tuple(space))

    def effort(self, grid: Grid) -> BlockSums:
        """The measure by which blocks are shared out. The values count too, as they must be written."""
        return BlockSums(grid, lambda extents: self.work(extents).executed_flops + math.prod(extents))

    def input_shape(self, box: Box) -> Shape:
        """Of the operation's input for a box: (batch, channel, *space)."""
        space = (sum(map(len, spans)) for spans in self._spans(box))
        return (volume(self.axes.of_batch(box)), self.channels, *space)

    def reads(self, box: Box) -> Iterator[tuple[Box, tuple[slice, ...]]]:
        """Each box of the source that a block needs, with its place in the input, both in stored order."""
        return self.source_axes.joined(self.axes.of_batch(box), self.channels, self._spans(box))

    def _spans(self, box: Box) -> Spans:
        return self.plan.reads(self.axes.of_space(box))[self.input_name]

    def read(self, reader: Reader, box: Box, x: Array) -> int:
        """Fill a block's input. Returns the number of missing values in its own part of the source, without halos."""
        stored = self.source_axes.as_stored(x, shape_of(self.axes.of_batch(box)))
        reads, own = list(self.reads(box)), self._own_part(box)
        # The others hold what a wrapped boundary needs.
        main = max(reads, key=lambda read: math.prod(map(len, map(overlap, read[0], own))), default=None)
        return sum(reader.read(read[0], stored[read[1]], own if read is main else None) for read in reads)

    def _own_part(self, box: Box) -> Box:
        """The source's values that lie nearer to this block's outputs than to any other's."""
        own = list(whole(self.source_shape))
        for span, origin in zip(box, self.origins, strict=True):
            if origin:
                start, stop = (math.ceil(origin.first + (at - 0.5) * origin.step) for at in (span.start, span.stop))
                end = len(own[origin.axis])
                own[origin.axis] = range(start if span.start else 0, stop if span.stop < origin.length else end)
        return tuple(own)
