"""A rank's own file, for bytes that cannot go into the result yet: compressed chunks, and fragments of units."""

import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from hpcwino.storage.caches import drop_pages, open_new
from hpcwino.storage.files import sync_data, write_at
from hpcwino.storage.shared_file import Bytes

HEADER = struct.Struct("<QQII")  # a record's address, size and mask, and the CRC-32 of those and of its bytes
BATCH_BYTES = 2**20


class SpoolRecord(NamedTuple):
    address: int  # a chunk's number, or a fragment's offset in the result
    size: int
    mask: int  # the filters that HDF5 skipped for a chunk
    position: int  # in the spool


def _header(address: int, mask: int, data: Bytes) -> bytes:
    fields = address, len(data), mask
    return HEADER.pack(*fields, zlib.crc32(data, zlib.crc32(HEADER.pack(*fields, 0))))


class Spool:
    """The file is made when it is first needed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self.length = self._synced = 0

    def append(self, records: Iterable[tuple[int, int, Bytes]]) -> None:
        """Takes each record's address, mask and bytes."""
        batch = bytearray()
        for address, mask, data in records:
            batch += _header(address, mask, data)
            batch += data
            if len(batch) >= BATCH_BYTES:
                self._write(batch)
                batch = bytearray()
        if batch:
            self._write(batch)

    def _write(self, batch: bytearray) -> None:
        if self._descriptor is None:
            self._descriptor = open_new(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        write_at(self._descriptor, memoryview(batch), self.length)
        drop_pages(self._descriptor, self.length, len(batch))
        self.length += len(batch)

    def sync(self) -> None:
        """Another thread may append meanwhile."""
        if self._descriptor is not None and self._synced < self.length:
            self._synced = self.length
            sync_data(self._descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def records(stream: BinaryIO, length: int) -> Iterator[SpoolRecord]:
    """Those in the first `length` bytes, by their headers alone."""
    position = 0
    while position < length:
        stream.seek(position)
        address, size, mask, _ = HEADER.unpack(stream.read(HEADER.size).ljust(HEADER.size, b"\0"))
        if not 0 < size <= length - position - HEADER.size:
            raise _damaged(stream)
        yield SpoolRecord(address, size, mask, position)
        position += HEADER.size + size


def read(stream: BinaryIO, record: SpoolRecord) -> bytes:
    stream.seek(record.position)
    header, data = stream.read(HEADER.size), stream.read(record.size)
    if header != _header(record.address, record.mask, data):
        raise _damaged(stream)
    return data


def sound_length(path: Path, length: int) -> int:
    """How many of the first `length` bytes of an earlier attempt's spool are as they were written."""
    sound = 0
    try:
        with open(open_new(path, os.O_RDONLY), "rb") as stream:
            drop_pages(stream.fileno())
            for record in records(stream, length):
                sound += HEADER.size + len(read(stream, record))
    except OSError:
        pass
    return sound


def _damaged(stream: BinaryIO) -> OSError:
    return OSError(f"{stream.name} is damaged, so its blocks will be redone.")
