"""Compressed results. HDF5's chunk index does not survive a kill, so chunks wait in a file per rank."""

import os
import secrets
import shutil
import struct
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np

from hpcwino.storage.boxes import Array, Box, cut
from hpcwino.storage.files import reopen_file, sync, write_at
from hpcwino.storage.ledger import Ledger
from hpcwino.storage.result import GZIP_LEVEL, Layout, filter_options
from hpcwino.storage.writers import Writer

HEADER = struct.Struct("<QQII")  # the chunk's number, its bytes, HDF5's filter mask, CRC-32


def _spool_path(folder: Path, spool: int) -> Path:
    return folder / f"{spool:016x}.spool"


def _gzip(chunk: Array) -> tuple[int, bytes]:
    """Shuffle and deflate as HDF5 does, but outside its lock, so that threads can share the work."""
    shuffled = np.ascontiguousarray(chunk.reshape(-1, 1).view(np.uint8).T)
    return 0, zlib.compress(shuffled.data, GZIP_LEVEL)


class SpoolWriter(Writer):
    def __init__(self, folder: Path, layout: Layout, threads: int) -> None:
        self._spool, self._end = secrets.randbits(63), 0
        super().__init__(_spool_path(folder, self._spool), layout, os.O_CREAT | os.O_EXCL)
        sync(folder)
        self._pool = ThreadPoolExecutor(threads) if threads > 1 and layout.compression == "gzip" else None

    def write(self, box: Box, values: Array) -> tuple[int, int]:
        start, layout = self._end, self._layout
        chunks = (chunk for _, chunk in self._chunks(box, values))
        encode = _gzip if layout.compression == "gzip" else self._encode_with_hdf5
        encoded = self._pool.map(encode, chunks) if self._pool else map(encode, chunks)
        for part, (mask, data) in zip(cut(box, layout.chunks or ()), encoded, strict=True):
            number = layout.chunk_number([span.start for span in part])
            header = HEADER.pack(number, len(data), mask, zlib.crc32(data, mask))
            write_at(self._descriptor, header + data, self._end)
            self._end += HEADER.size + len(data)
        self._release(start, self._end)
        return self._spool, start

    def _encode_with_hdf5(self, chunk: Array) -> tuple[int, bytes]:
        options = filter_options(self._layout.compression)
        with h5py.File(f"{self._spool:x}", "w", driver="core", backing_store=False, rdcc_nbytes=0) as file:
            dataset = file.create_dataset("chunk", data=chunk, chunks=chunk.shape, **options)
            mask, data = dataset.id.read_direct_chunk((0,) * chunk.ndim)
        return mask, data

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
        super().close()


def assemble(empty: Path, draft: Path, layout: Layout, ledger: Ledger, box_of: Callable[[int], Box]) -> Iterator[int]:
    """Store every spooled chunk in a copy of the empty result. Yields after each block, to allow a stop."""
    filter_options(layout.compression)  # loads the plugin, if a run has nothing left but this
    shutil.copyfile(empty, draft)
    damaged = []
    with reopen_file(draft) as file:
        dataset = file[layout.name].id
        for spool, entries in groupby(_places(ledger), key=lambda entry: entry[1]):
            path = _spool_path(draft.parent, spool)
            with open(path if path.exists() else os.devnull, "rb") as stream:
                for block, _, offset in entries:
                    stream.seek(offset)
                    if not _store_block(stream, dataset, layout, box_of(block)):
                        damaged.append(block)
                    yield block
    if damaged:
        ledger.mark([(block, (0, 0, 0), (0, 0)) for block in damaged], done=False)
        raise OSError(f"{len(damaged)} compressed blocks in {draft.parent} are damaged, and must be redone.")


def _places(ledger: Ledger) -> Iterator[tuple[int, int, int]]:
    for first, rows in ledger.slabs():
        blocks = range(first, first + len(rows))
        yield from zip(blocks, rows["spool"].tolist(), rows["offset"].tolist(), strict=True)


def _store_block(stream: BinaryIO, dataset: h5py.h5d.DatasetID, layout: Layout, box: Box) -> bool:
    for part in cut(box, layout.chunks or ()):
        corner = tuple(span.start for span in part)
        number, size, mask, checksum = HEADER.unpack(stream.read(HEADER.size).ljust(HEADER.size, b"\0"))
        if number != layout.chunk_number(corner) or not 0 < size <= 2 * layout.chunk_bytes + 1024:
            return False
        data = stream.read(size)
        if zlib.crc32(data, mask) != checksum:
            return False
        dataset.write_direct_chunk(corner, data, mask)
    return True
