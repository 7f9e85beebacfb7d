"""Puts blocks on the disk, from any number of ranks at once and without HDF5."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcwino.storage.boxes import (
    Array,
    Box,
    Buffer,
    copy_values,
    cut,
    run_starts,
    run_values,
    shape_of,
    slices,
    whole,
)
from hpcwino.storage.files import sync_data, write_at
from hpcwino.storage.result import Layout

WRITE_BACK_BYTES = 2**18


def as_bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class Writer:
    """Takes blocks that consist of whole chunks."""

    def __init__(self, path: Path, layout: Layout, flags: int = 0) -> None:
        self._layout = layout
        self._converted = Buffer(layout.dtype)
        self._descriptor = os.open(path, os.O_WRONLY | flags, 0o666)

    def write(self, box: Box, values: Array) -> tuple[int, int]:
        """Returns what the ledger needs to find the block again."""
        raise NotImplementedError

    def sync(self) -> None:
        sync_data(self._descriptor)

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

    def _put(self, data: bytes | memoryview, offset: int) -> None:
        write_at(self._descriptor, data, offset)
        if len(data) >= WRITE_BACK_BYTES and hasattr(os, "posix_fadvise"):
            # This starts the write-back now, so that a later sync finds little left to wait for.
            os.posix_fadvise(self._descriptor, offset, len(data), os.POSIX_FADV_DONTNEED)


class InPlaceWriter(Writer):
    """Writes straight into the space that the result's file has set aside."""

    def __init__(self, path: Path, layout: Layout, offset: int) -> None:
        super().__init__(path, layout)
        self._offset = offset

    def write(self, box: Box, values: Array) -> tuple[int, int]:
        layout = self._layout
        if layout.chunks:
            for part, chunk in self._chunks(box, values):
                number = layout.chunk_number([span.start for span in part])
                self._put(as_bytes(chunk), self._offset + number * layout.chunk_bytes)
        else:
            data, size = as_bytes(self._stored(values)), layout.dtype.itemsize
            run = run_values(values.shape, layout.shape) * size
            for index, start in enumerate(run_starts(box, layout.shape)):
                self._put(data[index * run : (index + 1) * run], self._offset + start * size)
        return 0, 0
