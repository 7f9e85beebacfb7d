"""An unfinished HDF5 result. Ranks write its values without HDF5."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from hpcwino.planning.boxes import Array, Shape
from hpcwino.storage.assembly import Collective, Spooled, join_fragments
from hpcwino.storage.hdf5.compression import CompressingWriter, store_chunks
from hpcwino.storage.hdf5.files import reopen_file
from hpcwino.storage.hdf5.metadata.attributes import RANGES
from hpcwino.storage.layout import DatasetLayout
from hpcwino.storage.shared_file import SharedFile
from hpcwino.storage.writers import InPlaceWriter, Writer, fills_pages

OUT_OF_RANGE = "blocks_out_of_range"


class Hdf5Output(NamedTuple):
    file: SharedFile
    layout: DatasetLayout
    offset: int  # of uncompressed values
    limits: tuple[float, ...]  # the range that its attributes claim, if any

    def writer(self, spool: Path, block: Shape, room: int, threads: int | None) -> Writer:
        if self.layout.compression:
            writer: Writer = CompressingWriter(self.layout, spool, threads or 1)
        else:
            # That saves a copy, but the wait needs a thread of its own.
            is_direct = bool(threads) and fills_pages(self.layout, self.offset, block)
            writer = InPlaceWriter(self.layout, spool, self.file, self.offset, room, is_direct)
        if self.limits:
            writer.conditions[OUT_OF_RANGE] = self._leaves_range
        return writer

    def _leaves_range(self, values: Array) -> bool:
        extremes = np.array([np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)])
        with np.errstate(over="ignore"):
            least, most = extremes.astype(self.layout.dtype).tolist()
        return bool(least < self.limits[0] or most > self.limits[1])

    def assemble(
        self, ranks: Collective, spooled: Spooled, draft: Path, room: int, goes_on: Callable[[], bool]
    ) -> SharedFile | None:
        if self.layout.compression:
            return store_chunks(ranks, self.file, draft, self.layout, spooled, goes_on)
        join_fragments(ranks, self.file, range(self.offset, self.offset + self.layout.raw_bytes), spooled, room)
        return self.file

    def amend(self, file: SharedFile, counts: Mapping[str, int]) -> SharedFile:
        """A range that values have left is dropped, or NetCDF's readers would mask them."""
        if not counts.get(OUT_OF_RANGE):
            return file
        with reopen_file(file.unsealed()) as opened:
            for name in RANGES:
                opened[self.layout.name].attrs.pop(name, None)
        return SharedFile.sealed(file.path)


def valid_range(dataset: h5py.Dataset) -> tuple[float, ...]:
    """What a result's attributes claim of its values. Rounding and padding can take a mean beyond it."""
    limits = {name: np.ravel(dataset.attrs[name]).tolist() for name in RANGES if name in dataset.attrs}
    lows = [values[0] for name, values in limits.items() if name != "valid_max"]
    highs = [values[-1] for name, values in limits.items() if name != "valid_min"]
    return (max(lows, default=-math.inf), min(highs, default=math.inf)) if limits else ()


def data_offset(dataset: h5py.Dataset, layout: DatasetLayout) -> int:
    """Where uncompressed values start."""
    if not layout.chunks:
        return int(dataset.id.get_offset())
    # Allocated early and unfiltered, chunks lie in order, unless something has come between them.
    count = layout.raw_bytes // layout.chunk_bytes
    first, last = (dataset.id.get_chunk_info(index).byte_offset for index in (0, count - 1))
    if last != first + layout.raw_bytes - layout.chunk_bytes:
        raise OSError(f"HDF5 {h5py.version.hdf5_version} did not place the chunks of {dataset.file.filename} in order.")
    return int(first)
