"""Puts blocks on the disk, from any number of ranks at once and without HDF5."""

import abc
import contextlib
import errno
import fcntl
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcwino.storage.boxes import (
    PAGE,
    Array,
    Box,
    Buffer,
    Shape,
    copy_values,
    cut,
    run_starts,
    run_values,
    shape_of,
    slices,
    whole,
)
from hpcwino.storage.files import write_at
from hpcwino.storage.result import Layout

DIRECT = getattr(os, "O_DIRECT", 0)
DIRECT_RUN_BYTES = 2**20  # each direct write waits for the disk, so shorter ones would leave it idle


def as_bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class Writer(abc.ABC):
    """Takes blocks that consist of whole chunks."""

    def __init__(self, path: Path, layout: Layout, flags: int = 0) -> None:
        self._layout = layout
        self._converted = Buffer(layout.dtype)
        self._descriptor = os.open(path, os.O_WRONLY | flags, 0o666)
        # An NFS client writes a cached page back whole, with stale zeros where other nodes have written.
        self._release(0, 0)  # the whole file

    @abc.abstractmethod
    def write(self, box: Box, values: Array) -> tuple[int, int]:
        """Returns what the ledger needs to find the block again."""

    def sync(self) -> None:
        getattr(os, "fdatasync", os.fsync)(self._descriptor)  # macOS has no fdatasync

    def close(self) -> None:
        os.close(self._descriptor)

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

    def _chunks(self, box: Box, values: Array) -> Iterator[tuple[Box, Array]]:
        """Each chunk of a block, padded to its full size."""
        shape = self._layout.chunks or ()
        stored = self._stored(values)
        for part in cut(box, shape):
            chunk = stored[slices(part, box)]
            if chunk.shape != shape:
                chunk = np.zeros(shape, stored.dtype)
                chunk[slices(whole(shape_of(part)))] = stored[slices(part, box)]
            yield part, np.ascontiguousarray(chunk)

    def _release(self, start: int, stop: int) -> None:
        """Drop clean pages, and start writing dirty ones back, so that a sync has little to wait for."""
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._descriptor, start, stop - start, os.POSIX_FADV_DONTNEED)


def fills_pages(layout: Layout, offset: int, block: Shape) -> bool:
    """Whether every block of a grid with this shape is written in long runs of whole pages."""
    size = layout.dtype.itemsize
    # Each run follows another or the start, so it is enough that all lengths are whole pages.
    sides = ({min(side, length), length % side or side} for side, length in zip(block, layout.shape, strict=True))
    runs = [run_values(extents, layout.shape) * size for extents in itertools.product(*sides)]
    aligned = all(length % PAGE == 0 for length in (offset, *runs))
    return aligned and not layout.chunks and max(runs) >= DIRECT_RUN_BYTES


class InPlaceWriter(Writer):
    """Writes straight into the space that the result's file has set aside."""

    def __init__(self, path: Path, layout: Layout, offset: int) -> None:
        super().__init__(path, layout)
        self._offset = offset
        self._is_direct = False

    def bypass_cache(self) -> None:
        """Where the file system can. Only for a grid that `fills_pages`, so that no page is written both ways."""
        with contextlib.suppress(OSError):
            self._set_direct(True)

    def _set_direct(self, is_direct: bool) -> None:
        fcntl.fcntl(self._descriptor, fcntl.F_SETFL, DIRECT if is_direct else 0)
        self._is_direct = is_direct

    def write(self, box: Box, values: Array) -> tuple[int, int]:
        start = stop = 0
        for data, at in self._runs(box, values):
            self._write_run(data, self._offset + at)
            start, stop = start or self._offset + at, self._offset + at + len(data)
        self._release(start, stop)
        return 0, 0

    def _write_run(self, data: memoryview, offset: int) -> None:
        try:
            write_at(self._descriptor, data, offset)
        except OSError as error:
            if not self._is_direct or error.errno != errno.EINVAL:
                raise
            self._set_direct(False)  # this file system wants more than whole pages
            write_at(self._descriptor, data, offset)

    def _runs(self, box: Box, values: Array) -> Iterator[tuple[memoryview, int]]:
        """The block's bytes, each run with its place among the dataset's, in rising order."""
        layout = self._layout
        if layout.chunks:
            for part, chunk in self._chunks(box, values):
                yield as_bytes(chunk), layout.chunk_number([span.start for span in part]) * layout.chunk_bytes
        else:
            data, size = as_bytes(self._stored(values)), layout.dtype.itemsize
            run = run_values(values.shape, layout.shape) * size
            for index, start in enumerate(run_starts(box, layout.shape)):
                yield data[index * run : (index + 1) * run], start * size
