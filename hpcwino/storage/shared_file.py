"""A file that many ranks write, each only in whole units, so that no node's cache can undo another's work."""

import contextlib
import errno
import fcntl
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from hpcwino.engine.scratch import Buffer
from hpcwino.planning.boxes import round_up
from hpcwino.storage.caches import drop_pages, open_new
from hpcwino.storage.files import UNIT, publish, sync_data, write_at

DIRECT = getattr(os, "O_DIRECT", 0)
FRAGMENT_OVERHEAD = 256  # the bytes of its Python objects

Bytes = bytes | bytearray | memoryview
Segment = tuple[int, Bytes]  # an offset, and what belongs there


class SharedFile(NamedTuple):
    """Until it is published it ends in a seal: a random word, in a unit that is never written again.

    That tells it from every other file. If it was ever cut short the seal is gone, though it may have grown again.
    """

    path: Path
    size: int  # without the seal
    seal: str

    @classmethod
    def sealed(cls, path: Path) -> Self:
        """Seal a file that has its full size."""
        with open(path, "r+b", buffering=0) as stream:
            file = cls(path, stream.seek(0, os.SEEK_END), secrets.token_hex(16))
            write_at(stream.fileno(), file.seal.encode(), round_up(file.size, UNIT))
            os.fsync(stream.fileno())
            drop_pages(stream.fileno())
        return file

    def check(self, descriptor: int) -> None:
        offset = round_up(self.size, UNIT)
        drop_pages(descriptor, offset)
        if os.pread(descriptor, len(self.seal), offset) != self.seal.encode():
            raise OSError(f"{self.path} was cut short or replaced, so its blocks will be redone.")

    def is_intact(self) -> bool:
        try:
            with open(self.path, "rb") as stream:
                self.check(stream.fileno())
        except OSError:
            return False
        return True

    def unsealed(self) -> Path:
        """The path, for the format's library to change the file. From here on a kill costs its values."""
        with open(self.path, "r+b") as stream:
            self.check(stream.fileno())
            stream.truncate(self.size)
        return self.path

    def publish(self, target: Path, *, replace: bool = False) -> None:
        with open(self.path, "r+b") as stream:
            self.check(stream.fileno())
            publish(self.path, target, replace=replace)
            stream.truncate(self.size)  # last, so that a kill loses nothing; HDF5 ignores what follows its data


class UnitWriter:
    """Writes a unit once it has all of it. Until then it holds the fragments."""

    def __init__(self, file: SharedFile) -> None:
        self._descriptor = open_new(file.path, os.O_RDWR)
        try:
            file.check(self._descriptor)
        except OSError:
            os.close(self._descriptor)
            raise
        self._fragments: dict[int, list[tuple[int, bytearray]]] = {}
        self._filled: dict[int, int] = {}
        self._unit = Buffer(np.uint8).shaped([UNIT]).data
        self._is_direct = False
        self._unreleased: list[int] = []  # the first and last byte written since `release`
        self._is_synced = True
        self.held_bytes = 0

    def bypass_cache(self) -> None:
        """Where the file system can. From here on, segments must be whole pages, in memory and in the file."""
        with contextlib.suppress(OSError):
            self._set_direct(True)

    def _set_direct(self, is_direct: bool) -> None:
        fcntl.fcntl(self._descriptor, fcntl.F_SETFL, DIRECT if is_direct else 0)
        self._is_direct = is_direct

    def write(self, offset: int, data: Bytes) -> None:
        view = memoryview(data)
        head = min(-offset % UNIT, len(view))
        tail = len(view) - (len(view) - head) % UNIT
        if head:
            self._hold(offset, view[:head])
        if tail > head:
            self._write_units(offset + head, view[head:tail])
        if tail < len(view):
            self._hold(offset + tail, view[tail:])

    def _hold(self, offset: int, data: memoryview) -> None:
        unit = offset // UNIT
        fragments = self._fragments.setdefault(unit, [])
        if fragments and fragments[-1][0] + len(fragments[-1][1]) == offset:
            fragments[-1][1].extend(data)
        else:
            fragments.append((offset, bytearray(data)))
            self.held_bytes += FRAGMENT_OVERHEAD
        self.held_bytes += len(data)
        self._filled[unit] = self._filled.get(unit, 0) + len(data)
        if self._filled[unit] == UNIT:
            self._write_held(unit)

    def _write_held(self, unit: int) -> None:
        fragments = self._fragments.pop(unit)
        self.held_bytes -= self._filled.pop(unit) + FRAGMENT_OVERHEAD * len(fragments)
        for offset, data in fragments:
            self._unit[offset % UNIT : offset % UNIT + len(data)] = data
        self._write_units(unit * UNIT, self._unit)

    def _write_units(self, offset: int, data: memoryview) -> None:
        try:
            write_at(self._descriptor, data, offset)
        except OSError as error:
            if not self._is_direct or error.errno != errno.EINVAL:
                raise
            self._set_direct(False)  # this file system wants more than whole pages
            write_at(self._descriptor, data, offset)
        ends = [*self._unreleased, offset, offset + len(data)]
        self._unreleased, self._is_synced = [min(ends), max(ends)], False

    def take_fragments(self) -> Iterator[tuple[int, bytearray]]:
        """All that is held. The caller must see to it."""
        fragments, self._fragments, self._filled, self.held_bytes = self._fragments, {}, {}, 0
        for unit in list(fragments):
            yield from fragments.pop(unit)

    def write_over_header(self, units: frozenset[int]) -> None:
        """Write what is held, which must lie in these units. They also hold the format's structures, which stay."""
        for unit in list(self._fragments):
            if unit not in units:
                raise OSError(f"some values near byte {unit * UNIT} of the result were never stored.")
            self._unit[:] = os.pread(self._descriptor, UNIT, unit * UNIT).ljust(UNIT, b"\0")
            self._write_held(unit)
            drop_pages(self._descriptor)  # what was read ahead is for other ranks to write

    def release(self) -> None:
        """Start writing back, so that a sync has little to wait for."""
        if self._unreleased:
            (start, stop), self._unreleased = self._unreleased, []
            drop_pages(self._descriptor, start, stop - start)

    def sync(self) -> None:
        """Another thread may write meanwhile."""
        if not self._is_synced:
            self._is_synced = True
            sync_data(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)
