"""Puts one rank's blocks on the disk, while other ranks do the same."""

import abc
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from hpcwino.engine.scratch import PAGE, Buffer
from hpcwino.planning.boxes import Array, Box, Shape, cut, shape_of, slices, whole
from hpcwino.storage.boxes import copy_values, run_starts, run_values
from hpcwino.storage.layout import DatasetLayout
from hpcwino.storage.shared_file import SharedFile, UnitWriter
from hpcwino.storage.spool import Spool

DIRECT_RUN_BYTES = 2**20  # each direct write waits for the disk, so shorter ones would leave it idle


def as_bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class Writer(abc.ABC):
    """Takes blocks that consist of whole chunks. What cannot go to its place yet goes to the rank's spool."""

    def __init__(self, layout: DatasetLayout, spool: Path) -> None:
        self._layout, self._spool = layout, Spool(spool)
        self._converted = Buffer(layout.dtype)
        self.conditions: dict[str, Callable[[Array], bool]] = {}  # checkpoints count the blocks that meet each

    @abc.abstractmethod
    def write(self, box: Box, values: Array) -> None: ...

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

    def _stored(self, values: Array) -> Array:
        dtype = self._layout.dtype
        if values.dtype == dtype and values.flags.c_contiguous:
            return values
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

    def _chunks(self, box: Box, values: Array) -> Iterator[tuple[int, Array]]:
        """Each chunk of a block with its number, padded to its full size."""
        shape = self._layout.chunks or ()
        stored = self._stored(values)
        for part in cut(box, shape):
            chunk = stored[slices(part, box)]
            if chunk.shape != shape:
                chunk = np.zeros(shape, stored.dtype)
                chunk[slices(whole(shape_of(part)))] = stored[slices(part, box)]
            yield self._layout.chunk_number([span.start for span in part]), np.ascontiguousarray(chunk)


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
        self, layout: DatasetLayout, spool: Path, result: SharedFile, offset: int, room: int, direct: bool
    ) -> None:
        super().__init__(layout, spool)
        self._units, self._offset, self._room = UnitWriter(result), offset, room
        if direct:
            self._units.bypass_cache()

    def write(self, box: Box, values: Array) -> None:
        for data, at in self._runs(box, values):
            self._units.write(self._offset + at, data)
            if self.held_bytes > self._room:
                self.flush()
        self._units.release()

    @property
    def held_bytes(self) -> int:
        return self._units.held_bytes

    def flush(self) -> int:
        self._spool.append((offset, 0, data) for offset, data in self._units.take_fragments())
        return super().flush()

    def sync(self) -> None:
        self._units.sync()
        super().sync()

    def close(self) -> None:
        self._units.close()
        super().close()

    def _runs(self, box: Box, values: Array) -> Iterator[tuple[memoryview, int]]:
        """The block's bytes, each run with its place among the dataset's, in rising order."""
        layout = self._layout
        if layout.chunks:
            for number, chunk in self._chunks(box, values):
                yield as_bytes(chunk), number * layout.chunk_bytes
        else:
            data, size = as_bytes(self._stored(values)), layout.dtype.itemsize
            run = run_values(values.shape, layout.shape) * size
            for index, start in enumerate(run_starts(box, layout.shape)):
                yield data[index * run : (index + 1) * run], start * size
