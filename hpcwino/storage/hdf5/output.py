"""An unfinished HDF5 result."""

import functools
import math
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from hpcwino.planning.boxes import Array, Shape
from hpcwino.storage.caches import drop_pages
from hpcwino.storage.codecs import Bytes, as_bytes
from hpcwino.storage.files import write_at
from hpcwino.storage.hdf5.compression import ENCODERS, reserve_chunks
from hpcwino.storage.hdf5.files import reopen_file
from hpcwino.storage.hdf5.metadata.attributes import RANGES
from hpcwino.storage.layout import CHECKSUM_TYPE, DatasetLayout
from hpcwino.storage.output import Output
from hpcwino.storage.shared_file import SharedFile
from hpcwino.storage.workers import Workers
from hpcwino.storage.writers import Writer

OUT_OF_RANGE = "blocks out of range in {}"


@dataclass(frozen=True)
class Hdf5Output(Output):
    # One of each for each dataset.
    offsets: tuple[int, ...]  # of uncompressed values
    checksum_offsets: tuple[int, ...]
    limits: tuple[tuple[float, ...], ...]  # the range that its attributes claim, if any

    def offset(self, dataset: int, corner: Shape) -> int:
        layout = self.layouts[dataset]
        return self.offsets[dataset] + (layout.chunk_number(corner) * layout.chunk_bytes if layout.chunks else 0)

    def extents(self) -> list[range]:
        return [range(at, at + layout.raw_bytes) for at, layout in zip(self.offsets, self.layouts, strict=True)]

    def encode(self, chunk: Array) -> Bytes:
        return ENCODERS[str(self.layouts[0].compression)](chunk)

    def writer(self, spool: Path, room: int, workers: Workers, may_wait: bool) -> Writer:
        writer = super().writer(spool, room, workers, may_wait)
        for number, (layout, limits) in enumerate(zip(self.layouts, self.limits, strict=True)):
            if limits:
                writer.conditions[number] = OUT_OF_RANGE.format(layout.name), functools.partial(_leaves, limits)
        return writer

    def reserve(self, draft: Path, numbers: Array, sizes: Array) -> tuple[SharedFile, Array]:
        shutil.copyfile(self.file.path, draft)
        offsets = reserve_chunks(self.file._replace(path=draft).unsealed(), self.layouts, numbers, sizes)
        return SharedFile.sealed(draft), offsets

    def amend(self, file: SharedFile, counts: Mapping[str, int], checksums: Array) -> SharedFile:
        """Checksums go past HDF5, so that a kill does no harm. A range that values have left is dropped."""
        tables = np.ascontiguousarray(checksums.T, CHECKSUM_TYPE)
        with open(file.open_checked(os.O_RDWR), "r+b") as stream:
            drop_pages(stream.fileno())
            for offset, table in zip(self.checksum_offsets, tables, strict=True):
                write_at(stream.fileno(), as_bytes(table), offset)
        if not (names := [layout.name for layout in self.layouts if counts.get(OUT_OF_RANGE.format(layout.name))]):
            return file
        with reopen_file(file.unsealed()) as opened:  # or NetCDF's readers would mask those values
            for name in names:
                for attribute in RANGES:
                    opened[name].attrs.pop(attribute, None)
        return SharedFile.sealed(file.path)


def _leaves(limits: tuple[float, ...], values: Array) -> bool:
    least, most = (extreme.reduce(values, axis=None).item() for extreme in (np.fmin, np.fmax))
    return bool(least < limits[0] or most > limits[1])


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
