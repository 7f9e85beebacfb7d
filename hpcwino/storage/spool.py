"""A rank's own file, for bytes that cannot go into the result yet: compressed chunks, and fragments of units."""

import itertools
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from hpcwino.planning.boxes import Array
from hpcwino.storage.caches import drop_pages, open_new
from hpcwino.storage.codecs import Bytes, crc32
from hpcwino.storage.files import sync_data, write_at

HEADER = struct.Struct("<QQI")  # a record's address and size, and the CRC-32 of those and of its bytes
BATCH_BYTES = 2**20
# The columns of a table of records. An address is a chunk's number, or a fragment's offset in the result.
ADDRESS, SIZE, POSITION, SPOOL = range(4)


def _header(address: int, data: Bytes) -> bytes:
    return HEADER.pack(address, len(data), crc32(data, crc32(HEADER.pack(address, len(data), 0))))


class Spool:
    """The file is made when it is first needed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self.length = self._synced = 0

    def append(self, records: Iterable[tuple[int, Bytes]]) -> None:
        """Takes each record's address and bytes."""
        start, batch = self.length, bytearray()
        for address, data in records:
            batch += _header(address, data)
            is_large = len(data) >= BATCH_BYTES // 4  # then a copy costs more than a call
            if not is_large:
                batch += data
            if is_large or len(batch) >= BATCH_BYTES:
                self._write(batch)
                batch = bytearray()
            if is_large:
                self._write(data)
        if batch:
            self._write(batch)
        if self._descriptor is not None and self.length > start:
            drop_pages(self._descriptor, start, self.length - start)

    def _write(self, data: Bytes) -> None:
        if self._descriptor is None:
            self._descriptor = open_new(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        write_at(self._descriptor, memoryview(data), self.length)
        self.length += len(data)

    def sync(self) -> None:
        """Another thread may append meanwhile."""
        if self._descriptor is not None and self._synced < self.length:
            self._synced = self.length
            sync_data(self._descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


class Spooled:
    """The records in some stretches of spools, as rows. Damage raises OSError."""

    def __init__(self, stretches: Iterable[tuple[Path, range]]) -> None:
        self.paths: list[Path] = []
        tables = [np.empty((0, 4), np.int64)]
        for path, group in itertools.groupby((each for each in stretches if each[1]), lambda each: each[0]):
            with _open(path) as stream:
                rows = (row for _, stretch in group for row in _records(stream, stretch, len(self.paths)))
                tables.append(np.fromiter(rows, np.dtype((np.int64, 4))))
            self.paths.append(path)
        self.rows: Array = np.concatenate(tables)

    def read(self, rows: Sequence[int] | Array) -> Iterator[tuple[int, bytes]]:
        """Each of these rows' numbers, with its record's bytes."""
        for number, group in itertools.groupby(rows, self.rows[:, SPOOL].__getitem__):
            with _open(self.paths[number]) as stream:
                for row in group:
                    address, size, position, _ = self.rows[row].tolist()
                    stream.seek(position)
                    header, data = stream.read(HEADER.size), stream.read(size)
                    if header != _header(address, data):
                        raise _damaged(stream)
                    yield row, data


def _open(path: Path) -> BinaryIO:
    return open(path, "rb", opener=lambda _, flags: open_new(path, flags))


def _records(stream: BinaryIO, stretch: range, spool: int) -> Iterator[tuple[int, int, int, int]]:
    """By their headers alone."""
    position = stretch.start
    while position < stretch.stop:
        stream.seek(position)
        address, size, _ = HEADER.unpack(stream.read(HEADER.size).ljust(HEADER.size, b"\0"))
        if not 0 < size <= stretch.stop - position - HEADER.size or address >= 2**63:
            raise _damaged(stream)
        yield address, size, position, spool
        position += HEADER.size + size


def _damaged(stream: BinaryIO) -> OSError:
    return OSError(f"{stream.name} is damaged, so its blocks will be redone.")
