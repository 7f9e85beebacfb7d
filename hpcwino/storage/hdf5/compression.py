"""A compressed result: ranks encode and spool its chunks, HDF5 finds places for them, and all ranks copy them there."""

import contextlib
import io
import shutil
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcwino.planning.boxes import Array, Box
from hpcwino.storage.assembly import MASK, SIZE, Collective, Spooled, header_units, write_together
from hpcwino.storage.hdf5.files import reopen_file
from hpcwino.storage.hdf5.lookup import load_plugins
from hpcwino.storage.layout import DatasetLayout
from hpcwino.storage.shared_file import Segment, SharedFile
from hpcwino.storage.writers import Writer

GZIP_LEVEL = 1  # on shuffled floats, higher levels gain little and take far longer


def filter_options(compression: str | None) -> dict[str, Any]:
    """Keywords for `create_dataset`."""
    if compression == "zstd":
        load_plugins()
        import hdf5plugin

        return {"shuffle": True, **hdf5plugin.Zstd()}
    return {"shuffle": True, "compression": "gzip", "compression_opts": GZIP_LEVEL} if compression else {}


class CompressingWriter(Writer):
    """Spools every chunk, since its place depends on the sizes of all others."""

    def __init__(self, layout: DatasetLayout, spool: Path, threads: int) -> None:
        super().__init__(layout, spool)
        self._pool = ThreadPoolExecutor(threads) if threads > 1 and layout.compression == "gzip" else None

    def write(self, box: Box, values: Array) -> None:
        chunks = self._chunks(box, values)
        self._spool.append(self._pool.map(self._encode, chunks) if self._pool else map(self._encode, chunks))

    def _encode(self, numbered: tuple[int, Array]) -> tuple[int, int, bytes]:
        """The chunk's number, filter mask and bytes."""
        (number, chunk), compression = numbered, self._layout.compression
        if compression == "gzip":  # as HDF5 does it, but outside its lock, so that threads can share the work
            shuffled = np.ascontiguousarray(chunk.reshape(-1, 1).view(np.uint8).T)
            return number, 0, zlib.compress(shuffled.data, GZIP_LEVEL)
        with h5py.File(f"{id(self):x}", "w", driver="core", backing_store=False, rdcc_nbytes=0) as file:
            dataset = file.create_dataset("chunk", data=chunk, chunks=chunk.shape, **filter_options(compression))
            mask, data = dataset.id.read_direct_chunk((0,) * chunk.ndim)
        return number, mask, data

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
        super().close()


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


def store_chunks(
    ranks: Collective,
    empty: SharedFile,
    draft: Path,
    layout: DatasetLayout,
    spooled: Spooled,
    goes_on: Callable[[], bool],
) -> SharedFile | None:
    """Fill a copy of a compressed result, as HDF5's chunk index does not survive a kill. None after a stop."""
    tables = ranks.exchange({0: spooled.rows[:, : MASK + 1]})
    places: list[Array] = []

    def index() -> tuple[SharedFile, frozenset[int]]:
        chunks = np.concatenate(tables)
        shutil.copyfile(empty.path, draft)
        offsets = reserve_chunks(empty._replace(path=draft).unsealed(), layout, chunks)
        places.extend(np.split(offsets, np.cumsum([len(table) for table in tables[:-1]], dtype=np.int64)))
        return SharedFile.sealed(draft), header_units(offsets, chunks[:, SIZE])

    file, headers = ranks.from_leader(index)
    [offsets] = ranks.exchange(dict(enumerate(places)))

    def segments() -> Iterator[Segment]:
        for segment in spooled.segments(range(len(offsets)), offsets):
            if not goes_on():
                raise InterruptedError
            yield segment

    with contextlib.suppress(InterruptedError):
        write_together(ranks, file, [segments()], headers)
        return file
    return None
