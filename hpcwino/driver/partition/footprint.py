"""What a block of given extents takes, in memory and in time."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from hpcwino.driver.partition.grid import BlockSums
from hpcwino.driver.partition.task import Task
from hpcwino.planning.boxes import Shape, round_up
from hpcwino.planning.grid import Grid
from hpcwino.storage.boxes import run_values
from hpcwino.storage.protocols import Source

MAX_CACHE_BYTES = 2**31
FEW_CHUNKS = 4  # a cache of so many costs little beside decoding one
MOST_DECODINGS = 16  # of each chunk, where there is no room for a cache
# Beside a huge chunk, room for blocks that are large enough to be fast costs little too.
BLOCK_ROOM_SHARE, BLOCK_ROOM_BYTES = 8, 2**24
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
    others: Mapping[str, Source] = field(default_factory=dict)  # that blocks read too
    held_bytes: int = 0  # throughout the job

    @cached_property
    def _of_sources(self) -> dict[str, "Footprint"]:
        """For each source, a footprint that reads it alone."""
        sources = {self.task.source_name: self.source, **self.others}
        return {
            name: Footprint(replace(self.task, source_name=name), source, self.out_dtype) if self.others else self
            for name, source in sources.items()
        }

    def input_extents(self, extents: Shape, name: str | None = None) -> Shape:
        """The most that a block reads along each axis of an input."""
        return self._input_extents(extents, name or self.task.source_name)

    @cached_property
    def _input_extents(self) -> Callable[[Shape, str], Shape]:
        return cache(self._find_input_extents)

    def _find_input_extents(self, extents: Shape, name: str) -> Shape:
        task, grid = self.task, Grid(self.task.shape, extents)
        shapes = []
        for fraction in (0, 0.5, 1):
            starts = (int(fraction * (count - 1)) * side for count, side in zip(grid.counts, extents, strict=True))
            sides = zip(starts, extents, task.shape, strict=True)
            box = tuple(range(at, min(at + side, end)) for at, side, end in sides)
            shapes += [task.input_shape(box, region, name) for region in task.regions(box)]
        batch, channels, *space = [max(1, *lengths) for lengths in zip(*shapes, strict=True)]
        entries = task.axes.of_batch(extents) if batch > 1 else [1] * len(task.batch)
        return task.source_axes.arrange(entries, channels, space)

    def data_bytes(self, extents: Shape) -> int:
        task = self.task
        inputs = task.most_regions() * sum(math.prod(self.input_extents(extents, name)) for name in task.shapes)
        uncropped = math.prod(task.computed_shape(extents)) if task.window else 0
        return (inputs + uncropped + math.prod(extents)) * task.plan.dtype.itemsize

    def memory(self, extents: Shape) -> int:
        """All that a rank holds, short of the optional caches."""
        return self.block_memory(extents) + sum(each.needed_cache(extents) for each in self._of_sources.values())

    def block_memory(self, extents: Shape) -> int:
        """Without any cache. One block is computed while another moves."""
        task, axes = self.task, self.task.axes
        # A ragged block may be staged another way, in more scratch.
        last = tuple(length % side or side for length, side in zip(task.shape, extents, strict=True))
        shapes = map(task.computed_shape, {extents, last})
        in_order = (*axes.batch, *axes.channel, *axes.space) == tuple(range(len(extents)))
        copies = (self.out_dtype != task.plan.dtype or not in_order) + 3 * self.is_compressed
        writing = copies * math.prod(extents) + math.prod(self.chunks or ())
        sources = self._of_sources.values()
        blocks = (
            2 * self.data_bytes(extents)
            + max(task.plan.scratch_bytes(batch, tuple(space)) for batch, _, *space in shapes)
            + sum(each.source.reading_bytes(math.prod(each.input_extents(extents))) for each in sources)
            + writing * self.out_dtype.itemsize
        )
        least = self.source.reading_bytes(0) + min(self.source.chunk_bytes // BLOCK_ROOM_SHARE, BLOCK_ROOM_BYTES)
        return max(blocks, least) + self.held_bytes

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
        """The chunk cache without which decoding the same chunks again and again would take nearly all the time."""
        source, full = self.source, self._full_cache(extents)
        if full <= FEW_CHUNKS * source.chunk_bytes:
            return full
        read, chunks = self.input_extents(extents), source.chunks or ()
        repeats = math.prod(chunks) / math.prod(map(min, read, chunks))
        excess = (repeats - MOST_DECODINGS) * math.prod(read) * source.dtype.itemsize * DECODED_BYTE_SECONDS
        if excess > 0 and excess > self.task.work(extents).executed_flops * FLOP_SECONDS:
            return full
        return self._least_cache(extents)

    def cache_bytes(self, extents: Shape) -> int:
        """What is worth adding to the needed caches."""
        return sum(each._full_cache(extents) - each.needed_cache(extents) for each in self._of_sources.values())

    def caches_within(self, extents: Shape, limit: int) -> dict[str, int]:
        """The chunk cache that each source gets under a rank's memory limit."""
        caches, spare = {}, max(0, limit - self.memory(extents))
        for name, each in self._of_sources.items():
            needed = each.needed_cache(extents)
            caches[name] = needed + max(0, min(each._full_cache(extents) - needed, spare))
            spare -= caches[name] - needed
        return caches

    def _least_cache(self, extents: Shape) -> int:
        source = self.source
        of_block = math.prod(self._decoded(extents)[0]) * source.dtype.itemsize if source.rereads_chunks else 0
        return max(source.chunk_bytes, of_block)

    def _full_cache(self, extents: Shape) -> int:
        """A chunk cache that keeps each chunk until the last block that needs it."""
        source = self.source
        if not source.is_compressed:
            return 0
        sides, shared = self._decoded(extents)
        if shared is None:
            return self._least_cache(extents)
        inner = list(map(round_up, source.shape, source.chunks or ()))[shared + 1 :]
        # The sources of a virtual dataset give up their chunks only all at once.
        values = math.prod([*sides[: shared + 1], *inner]) * min(source.datasets, 2)
        return max(min(values * source.dtype.itemsize, MAX_CACHE_BYTES), self._least_cache(extents))

    def flops_per_value(self, extents: Shape) -> float:
        """Over the whole grid, since a cut may only move ragged tiles into the last block."""
        grid = Grid(self.task.shape, extents)
        flops = BlockSums(grid, lambda shape: self.task.work(shape).executed_flops)
        return flops.before(grid.blocks) / math.prod(grid.shape)

    def cpu_seconds_per_value(self, extents: Shape) -> float:
        """Of the arithmetic and the copies, which no cache saves."""
        copying = self.data_bytes(extents) / math.prod(extents) * COPIED_BYTE_SECONDS
        return self.flops_per_value(extents) * FLOP_SECONDS + copying

    def _reading_seconds(self, extents: Shape) -> float:
        source, read = self.source, self.input_extents(extents)
        if source.is_compressed:
            reading = math.prod(self._decoded(extents)[0]) * source.dtype.itemsize * DECODED_BYTE_SECONDS
        else:
            stored = source.chunks or source.shape
            runs = math.prod(read) / run_values(tuple(map(min, read, stored)), stored)
            reading = math.prod(read) * source.dtype.itemsize * COPIED_BYTE_SECONDS + runs * READ_SECONDS
        return reading

    def seconds_per_value(self, extents: Shape) -> float:
        reading = sum(each._reading_seconds(extents) for each in self._of_sources.values())
        # Where runs are short, the output is chunked instead, at the price of a copy.
        by_runs = WRITE_SECONDS / run_values(extents, self.task.shape)
        writing = min(by_runs, self.out_dtype.itemsize * COPIED_BYTE_SECONDS)
        return self.flops_per_value(extents) * FLOP_SECONDS + reading / math.prod(extents) + writing
