"""Has HDF5 find places for compressed chunks, and index them, before any rank has copied one there."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from hpcwino.planning.boxes import Array
from hpcwino.storage.files import UNIT
from hpcwino.storage.hdf5.files import reopen_file
from hpcwino.storage.hdf5.result import DatasetLayout, filter_options


class Reserving(io.FileIO):
    """A file that notes where HDF5 wants to write the placeholder, and leaves a hole there."""

    def __init__(self, path: Path, placeholder: Array) -> None:
        super().__init__(path, "r+")
        self._address = placeholder.ctypes.data
        self.reserved: list[int] = []

    def write(self, data: Any) -> int:
        view = np.frombuffer(data, np.uint8)
        if view.ctypes.data == self._address:
            self.reserved.append(self.tell())
        else:
            done = 0
            while done < view.size:
                done += super().write(view[done:].data)
        return view.size


def reserve_chunks(path: Path, layout: DatasetLayout, chunks: Array) -> Array:
    """Takes rows of a chunk's number, size and filter mask. Returns the offsets, which mostly follow each other."""
    filter_options(layout.compression)  # loads the plugin, if a run has nothing left but this
    sides = np.array(layout.chunks)
    counts = -(-np.array(layout.shape) // sides)
    if not np.array_equal(np.sort(chunks[:, 0]), np.arange(counts.prod())):
        raise OSError(f"the spools do not hold each of the {counts.prod()} chunks once.")
    placeholder = np.empty(chunks[:, 1].max(), np.uint8)
    offsets = np.empty(len(chunks), np.int64)
    with Reserving(path, placeholder) as stream, reopen_file(stream) as file:
        dataset = file[layout.name].id
        for row, (number, size, mask) in enumerate(chunks):
            corner = sides * np.unravel_index(number, counts)
            dataset.write_direct_chunk(tuple(corner.tolist()), placeholder[:size], int(mask))
            offsets[row] = stream.reserved.pop()
    return offsets


def header_units(starts: Iterable[int] | Array, sizes: Iterable[int] | Array) -> frozenset[int]:
    """The units that hold both values, which lie in these ranges, and other bytes."""
    first = np.asarray(starts)
    edges = np.setxor1d(first, first + np.asarray(sizes))
    return frozenset((edges[edges % UNIT != 0] // UNIT).tolist())
