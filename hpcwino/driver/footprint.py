"""What a block of given extents takes, in memory and in time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcwino.driver.grid import Grid, Tally
from hpcwino.driver.task import Task
from hpcwino.operations.protocol import Shape
from hpcwino.storage.boxes import round_up, run_values
from hpcwino.storage.reader import cache_count, reading_bytes
from hpcwino.storage.source import Source

MAX_CACHE_BYTES = 2**31
# Rough rates. Only their ratios matter: they decide along which axis a block is cut.
FLOP_SECONDS = 2e-11
COPIED_BYTE_SECONDS = 3e-10
DECODED_BYTE_SECONDS = 4e-9
READ_SECONDS, WRITE_SECONDS = 1.5e-6, 4e-6  # for each run of values


@dataclass(frozen=True)
class Footprint:
    task: Task
    source: Source
    out_dtype: np.dtype[Any]
    is_compressed: bool = False
    chunks: Shape | None = None  # of the output, if the user chose them

    def input_extents(self, extents: Shape) -> Shape:
        """The most that a block reads along each axis of the source."""
        task, grid = self.task, Grid(self.task.shape, extents)
        shapes = []
        for fraction in (0, 0.5, 1):
            starts = (int(fraction * (count - 1)) * side for count, side in zip(grid.counts, extents, strict=True))
            sides = zip(starts, extents, task.shape, strict=True)
            shapes.append(task.input_shape(tuple(range(at, min(at + side, end)) for at, side, end in sides)))
        space = [max(1, *lengths) for lengths in zip(*shapes, strict=True)][2:]
        return task.source_axes.arrange(task.axes.of_batch(extents), task.channels, space)

    def data_bytes(self, extents: Shape) -> int:
        return (math.prod(self.input_extents(extents)) + math.prod(extents)) * self.task.plan.dtype.itemsize

    def memory(self, extents: Shape) -> int:
        """All that a rank holds, short of the chunk cache. One block is computed while another moves."""
        task, axes = self.task, self.task.axes
        # A ragged block may be staged another way, in more scratch.
        last = tuple(length % side or side for length, side in zip(task.shape, extents, strict=True))
        shapes = map(axes.operation_shape, {extents, last})
        in_order = (*axes.batch, *axes.channel, *axes.space) == tuple(range(len(extents)))
        copies = (self.out_dtype != task.plan.dtype or not in_order) + 3 * self.is_compressed
        writing = copies * math.prod(extents) + math.prod(self.chunks or ())
        return (
            2 * self.data_bytes(extents)
            + max(task.plan.scratch_bytes(batch, tuple(space)) for batch, _, *space in shapes)
            + reading_bytes(self.source, math.prod(self.input_extents(extents)))
            + writing * self.out_dtype.itemsize
        )

    def source_chunks(self) -> Shape:
        """The source's chunks, in values of the output."""
        chunks = self.source.chunks or (1,) * len(self.source.shape)
        return tuple(max(1, int(chunks[origin.axis] / origin.step)) if origin else 1 for origin in self.task.origins)

    def _decoded(self, extents: Shape) -> tuple[list[int], int | None]:
        """The extents of the chunks that a block touches, and the first axis where neighbours share some."""
        read = self.input_extents(extents)
        strides = {o.axis: side * o.step for o, side in zip(self.task.origins, extents, strict=True) if o}
        sides, shared = [], None
        for axis, (chunk, length) in enumerate(zip(self.source.chunks or (), self.source.shape, strict=True)):
            stride = strides.get(axis, length)
            if stride >= length or (read[axis] <= stride and stride % chunk == 0):
                side = round_up(read[axis], chunk)
            else:
                shared = axis if shared is None else shared
                halo = math.ceil(max(read[axis] - stride, 0) / 2)
                aligned = int(stride) + 2 * round_up(halo, chunk)
                side = aligned if stride % chunk == 0 else round_up(read[axis] - 1, chunk) + chunk
            sides.append(min(side, round_up(length, chunk)))
        return sides, shared

    def needed_cache(self, extents: Shape) -> int:
        return 0

    def cache_within(self, extents: Shape, limit: int) -> int:
        """The chunk cache that a rank gets under a memory limit."""
        return self.needed_cache(extents) + max(0, min(self.cache_bytes(extents), limit - self.memory(extents)))

    def cache_bytes(self, extents: Shape) -> int:
        """A chunk cache that keeps each chunk until the last block that needs it."""
        if not self.source.is_compressed:
            return 0
        sides, shared = self._decoded(extents)
        if shared is None:
            return 0
        inner = list(map(round_up, self.source.shape, self.source.chunks or ()))[shared + 1 :]
        values = math.prod([*sides[: shared + 1], *inner]) * cache_count(self.source)
        return min(values * self.source.dtype.itemsize, MAX_CACHE_BYTES)

    def flops_per_value(self, extents: Shape) -> float:
        """Over the whole grid, since a cut may only move ragged tiles into the last block."""
        grid = Grid(self.task.shape, extents)
        flops = Tally(grid, lambda shape: self.task.work(shape).executed_flops)
        return flops.before(grid.blocks) / math.prod(grid.shape)

    def seconds_per_value(self, extents: Shape) -> float:
        source, read, values = self.source, self.input_extents(extents), math.prod(extents)
        if source.is_compressed:
            reading = math.prod(self._decoded(extents)[0]) * source.dtype.itemsize * DECODED_BYTE_SECONDS
        else:
            stored = source.chunks or source.shape
            runs = math.prod(read) / run_values(tuple(map(min, read, stored)), stored)
            reading = math.prod(read) * source.dtype.itemsize * COPIED_BYTE_SECONDS + runs * READ_SECONDS
        # Where runs are short, the output is chunked instead, at the price of a copy.
        by_runs = WRITE_SECONDS / run_values(extents, self.task.shape)
        writing = min(by_runs, self.out_dtype.itemsize * COPIED_BYTE_SECONDS)
        return self.flops_per_value(extents) * FLOP_SECONDS + reading / values + writing
