"""Puts one rank's blocks on the disk, while other ranks do the same."""

import abc
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcwino.engine.scratch import PAGE, Buffer
from hpcwino.planning.boxes import Array, Box, Shape, ceil_div, cut, shape_of, slices, whole
from hpcwino.storage.boxes import copy_values, run_starts, run_values
from hpcwino.storage.codecs import Bytes, as_bytes, crc32
from hpcwino.storage.layout import DatasetLayout, first_chunks
from hpcwino.storage.rounding import keep_bits
from hpcwino.storage.shared_file import Segment, SharedFile, UnitWriter
from hpcwino.storage.spool import Spool
from hpcwino.storage.workers import ALONE, Workers

DIRECT_RUN_BYTES = 2**20  # each direct write waits for the disk, so shorter ones would leave it idle
ROUNDED_VALUES = 2**20  # a thread takes so many at a time


class Written(NamedTuple):
    checksums: list[int]  # the CRC-32 of the block's stored values in each dataset, in C order
    counts: dict[str, int]


class Writer(abc.ABC):
    """Takes blocks that consist of whole chunks. What cannot go to its place yet goes to the rank's spool."""

    def __init__(self, layouts: Sequence[DatasetLayout], spool: Path, workers: Workers = ALONE) -> None:
        self._layouts, self._spool, self._workers = layouts, Spool(spool), workers
        self._converted = Buffer(layouts[0].dtype)
        # For some datasets: a name under which to count the blocks that pass a test.
        self.conditions: dict[int, tuple[str, Callable[[Array], bool]]] = {}

    def write(self, parts: Sequence[tuple[Box, Array]]) -> Written:
        """Takes a block's box and values in each dataset. It may round the values in place."""
        written = Written([], {})
        for dataset, (box, values) in enumerate(parts):
            stored = self._stored(self._layouts[dataset], values)
            written.checksums.append(crc32(as_bytes(stored)))
            if dataset in self.conditions:
                name, test = self.conditions[dataset]
                written.counts[name] = int(test(stored))
            self._store(dataset, box, stored)
        return written

    @abc.abstractmethod
    def _store(self, dataset: int, box: Box, stored: Array) -> None: ...

    @property
    def held_bytes(self) -> int:
        """What a flush would spool."""
        return 0

    def flush(self) -> int:
        """Hand all blocks so far to the system. Returns the spool's length."""
        return self._spool.length

    def sync(self) -> None:
        """Make safe what was flushed. Another thread may write meanwhile."""
        self._spool.sync()

    def close(self) -> None:
        self._spool.close()

    def _stored(self, layout: DatasetLayout, values: Array) -> Array:
        if values.dtype != layout.dtype or not values.flags.c_contiguous:
            values = self._convert(values, layout.dtype)
        if (bits := layout.keep_bits) is not None:
            parts = np.array_split(values.reshape(-1), ceil_div(values.size, ROUNDED_VALUES))
            self._workers.map(lambda part: keep_bits(part, bits), parts)
        return values

    def _convert(self, values: Array, dtype: np.dtype[Any]) -> Array:
        stored = self._converted.shaped(values.shape)
        try:
            with np.errstate(over="raise", under="ignore", invalid="ignore"):
                copy_values(stored, values)
        except FloatingPointError:
            largest = np.abs(values[np.isfinite(values)]).max()
            raise OverflowError(
                f"a result of size {largest:.6g} overflows {dtype}, which ends at {np.finfo(dtype).max:.6g}. "
                "Choose a wider --out-dtype, or scale with --post, and add --overwrite."
            ) from None
        return stored


def _chunk_of(stored: Array, box: Box, part: Box, shape: Shape) -> Array:
    """The chunk that holds a part of a block, contiguous and padded to its full size."""
    if shape_of(part) == shape:
        return np.ascontiguousarray(stored[slices(part, box)])
    chunk = np.zeros(shape, stored.dtype)
    chunk[slices(whole(shape_of(part)))] = stored[slices(part, box)]
    return chunk


class CompressingWriter(Writer):
    """Spools every chunk, since its place depends on the sizes of all others."""

    def __init__(
        self, layouts: Sequence[DatasetLayout], spool: Path, workers: Workers, encode: Callable[[Array], Bytes]
    ) -> None:
        super().__init__(layouts, spool, workers)
        self._encode, self._first_chunks = encode, first_chunks(layouts)

    def _store(self, dataset: int, box: Box, stored: Array) -> None:
        layout = self._layouts[dataset]

        def encode(part: Box) -> tuple[int, Bytes]:
            number = self._first_chunks[dataset] + layout.chunk_number([span.start for span in part])
            return number, self._encode(_chunk_of(stored, box, part, layout.chunks or ()))

        self._spool.append(self._workers.map(encode, cut(box, layout.chunks or ())))


def fills_pages(layout: DatasetLayout, offset: int, block: Shape) -> bool:
    """Whether every block of a grid with this shape is written in long runs of whole pages."""
    size = layout.dtype.itemsize
    # Each run follows another or the start, so it is enough that all lengths are whole pages.
    sides = ({min(side, length), length % side or side} for side, length in zip(block, layout.shape, strict=True))
    runs = [run_values(extents, layout.shape) * size for extents in itertools.product(*sides)]
    aligned = all(length % PAGE == 0 for length in (offset, *runs))
    return aligned and not layout.chunks and max(runs) >= DIRECT_RUN_BYTES


class InPlaceWriter(Writer):
    """Writes whole units straight into the space that the result's file has set aside.

    A run of values may begin and end within a unit. Those fragments wait in `room` bytes of memory, as the next
    block often brings the rest.
    """

    def __init__(
        self,
        layouts: Sequence[DatasetLayout],
        spool: Path,
        workers: Workers,
        result: SharedFile,
        offset: Callable[[int, Shape], int],
        room: int,
        direct: bool,
    ) -> None:
        super().__init__(layouts, spool, workers)
        self._units, self._offset, self._room = UnitWriter(result), offset, room
        if direct:
            self._units.bypass_cache()

    def _store(self, dataset: int, box: Box, stored: Array) -> None:
        for offset, data in self._runs(dataset, box, stored):
            self._units.write(offset, data)
            if self.held_bytes > self._room:
                self.flush()
        self._units.release()

    @property
    def held_bytes(self) -> int:
        return self._units.held_bytes

    def flush(self) -> int:
        self._spool.append(self._units.take_fragments())
        return super().flush()

    def sync(self) -> None:
        self._units.sync()
        super().sync()

    def close(self) -> None:
        self._units.close()
        super().close()

    def _runs(self, dataset: int, box: Box, stored: Array) -> Iterator[Segment]:
        layout = self._layouts[dataset]
        if layout.chunks:
            for part in cut(box, layout.chunks):
                corner = tuple(span.start for span in part)
                yield self._offset(dataset, corner), as_bytes(_chunk_of(stored, box, part, layout.chunks))
        else:
            data, size, first = as_bytes(stored), layout.dtype.itemsize, self._offset(dataset, ())
            run = run_values(stored.shape, layout.shape) * size
            for index, start in enumerate(run_starts(box, layout.shape)):
                yield first + start * size, data[index * run : (index + 1) * run]
