"""HDF5's filters as our codecs, and how HDF5 is made to find places for chunks that it never sees."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcwino.planning.boxes import Array
from hpcwino.storage.codecs import Codec, can_decode, shuffle_and_deflate, shuffle_and_zstd
from hpcwino.storage.hdf5.files import reopen_file
from hpcwino.storage.hdf5.lookup import load_plugins
from hpcwino.storage.layout import DatasetLayout, first_chunks

GZIP_LEVEL = 1  # for those who append to a result
ENCODERS = {"gzip": shuffle_and_deflate, "zstd": shuffle_and_zstd}  # they give what the filters below would
LEAST_CHUNK_BYTES = 2**14  # HDF5 spends less on each chunk than Python does
FILTERS = {h5py.h5z.FILTER_SHUFFLE: "shuffle", h5py.h5z.FILTER_DEFLATE: "zlib", 32001: "blosc", 32015: "zstd"}
BITSHUFFLE, BITSHUFFLE_COMPRESSORS = 32008, {2: "bitshuffle-lz4", 3: "bitshuffle-zstd"}  # by its fifth setting


def codecs_of(dataset: h5py.Dataset) -> tuple[Codec, ...]:
    """Those that undo its filters. None if it is better, or only possible, to let HDF5 read it."""
    plist, size = dataset.id.get_create_plist(), dataset.dtype.itemsize
    codecs = []
    for code, _, settings, _ in map(plist.get_filter, range(plist.get_nfilters())):
        if code == BITSHUFFLE and len(settings) > 4 and settings[2] == size:
            codecs.append(Codec(BITSHUFFLE_COMPRESSORS.get(settings[4], ""), size))
        else:
            codecs.append(Codec(FILTERS.get(code, ""), size))
    # A file may leave the chunks at its ends unfiltered and unmarked, which only a compressor would notice.
    is_known = codecs and can_decode(codecs) and codecs[-1].name != "shuffle"
    if not is_known or math.prod(dataset.chunks) * size < LEAST_CHUNK_BYTES or dataset.dtype.kind not in "biuf":
        return ()
    # Else its bits would have to be converted, as for integers of 12 bits.
    return tuple(codecs) if dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True) else ()


def filter_options(compression: str | None) -> dict[str, Any]:
    """Keywords for `create_dataset`."""
    if compression == "zstd":
        load_plugins()
        import hdf5plugin

        return {"shuffle": True, **hdf5plugin.Zstd()}
    return {"shuffle": True, "compression": "gzip", "compression_opts": GZIP_LEVEL} if compression else {}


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


def reserve_chunks(path: Path, layouts: Sequence[DatasetLayout], numbers: Array, sizes: Array) -> Array:
    """Returns the chunks' offsets, which mostly follow each other."""
    filter_options(layouts[0].compression)  # loads the plugin, if a run has nothing left but this
    firsts, placeholder = first_chunks(layouts), np.empty(sizes.max(), np.uint8)
    offsets = np.empty(len(numbers), np.int64)
    with Reserving(path, placeholder) as stream, reopen_file(stream) as file:
        for layout, first, stop in zip(layouts, firsts, firsts[1:], strict=False):
            dataset, sides, counts = file[layout.name].id, np.array(layout.chunks), layout.chunk_counts
            for row in np.flatnonzero((first <= numbers) & (numbers < stop)):
                corner = sides * np.unravel_index(numbers[row] - first, counts)
                dataset.write_direct_chunk(tuple(corner.tolist()), placeholder[: sizes[row]])
                offsets[row] = stream.reserved.pop()
    return offsets
