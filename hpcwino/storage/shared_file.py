"""A file that many ranks write, each only in whole units, so that no node's cache can undo another's work."""

import contextlib
import errno
import fcntl
import os
import secrets
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from hpcwino.engine.scratch import Buffer
from hpcwino.planning.boxes import round_up
from hpcwino.storage.caches import drop_pages, open_new
from hpcwino.storage.codecs import Bytes
from hpcwino.storage.files import UNIT, publish, read_at, sync_data, sync_tree, write_at

DIRECT = getattr(os, "O_DIRECT", 0)
FRAGMENT_OVERHEAD = 256  # the bytes of its Python objects
PART_BYTES = 2**44  # of the offsets in a folder, each file has so many
OPEN_PARTS = 16
SEAL = "hpcwino/seal"  # within a folder

Segment = tuple[int, Bytes]  # an offset, and what belongs there


class SharedFile(NamedTuple):
    """Until it is published it ends in a seal: a random word, in a unit that is never written again.

    That tells it from every other file. If it was ever cut short the seal is gone, though it may have grown again.
    A result may also be a folder. Then the seal is a file of its own, and offsets run through the `parts`.
    """

    path: Path
    size: int | None  # without the seal; None for a folder
    seal: str
    parts: tuple[str, ...] = ()

    @classmethod
    def sealed(cls, path: Path) -> Self:
        """Seal a file that has its full size, or a folder."""
        file = cls(path, None if path.is_dir() else path.stat().st_size, secrets.token_hex(16))
        with open(file._sealed_path, "wb" if file.size is None else "r+b", buffering=0) as stream:
            write_at(stream.fileno(), file.seal.encode(), round_up(file.size or 0, UNIT))
            os.fsync(stream.fileno())
            drop_pages(stream.fileno())
        if file.size is None:
            sync_tree(path)
        return file

    @property
    def _sealed_path(self) -> Path:
        return self.path / SEAL if self.size is None else self.path

    def open_checked(self, flags: int) -> int:
        """A descriptor of the file that has the seal."""
        descriptor, offset = open_new(self._sealed_path, flags), round_up(self.size or 0, UNIT)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(os.close, descriptor)
            drop_pages(descriptor, offset)
            if os.pread(descriptor, len(self.seal), offset) != self.seal.encode():
                raise OSError(f"{self.path} was cut short or replaced, so its blocks will be redone.")
            on_failure.pop_all()
        return descriptor

    def is_intact(self) -> bool:
        try:
            os.close(self.open_checked(os.O_RDONLY))
        except OSError:
            return False
        return True

    def unsealed(self) -> Path:
        """The path, for the format's library to change the file. From here on a kill costs its values."""
        with open(self.open_checked(os.O_RDWR), "r+b") as stream:
            stream.truncate(self.size)
        return self.path

    def publish(self, target: Path, *, replace: bool = False) -> None:
        with open(self.open_checked(os.O_RDWR), "r+b") as stream:
            publish(self.path, target, replace=replace)
            # Last, so that a kill loses nothing. Readers ignore what follows HDF5's data, or lies in a Zarr group.
            if self.size is not None:
                stream.truncate(self.size)
        if self.size is None:
            (target / SEAL).unlink()


class Descriptors:
    """Those of a shared file, or of a few parts of a folder at a time.

    What is only read comes from the disk and does not stay cached, as other nodes may write there.
    """

    def __init__(self, file: SharedFile, *, writes: bool) -> None:
        self._file, self._writes = file, writes
        self._open: dict[int, int] = {}  # by part; the one used last comes last
        self._unsynced: set[int] = set()
        self._lock = threading.Lock()  # a sync must not lose its descriptor
        if file.parts:
            os.close(file.open_checked(os.O_RDONLY))
        else:
            self.locate(0)

    def locate(self, offset: int) -> tuple[int, int]:
        """A descriptor, and the offset in its file."""
        part, offset = divmod(offset, PART_BYTES) if self._file.parts else (0, offset)
        if part not in self._open:
            self._add(part)
        elif len(self._open) > 1:
            self._open[part] = self._open.pop(part)
        return self._open[part], offset

    def _add(self, part: int) -> None:
        if len(self._open) >= OPEN_PARTS:
            self.sync()
            self._close(next(iter(self._open)))
        file, flags = self._file, os.O_RDWR if self._writes else os.O_RDONLY
        self._open[part] = open_new(file.path / file.parts[part], flags) if file.parts else file.open_checked(flags)
        if not self._writes:
            drop_pages(self._open[part])

    def _close(self, part: int) -> None:
        if not self._writes:
            drop_pages(self._open[part])
        with self._lock:
            os.close(self._open.pop(part))

    def write(self, offset: int, data: memoryview) -> None:
        descriptor, offset = self.locate(offset)
        write_at(descriptor, data, offset)
        self._unsynced.add(descriptor)

    def read(self, offset: int, out: memoryview) -> None:
        """With zeros after the end."""
        descriptor, offset = self.locate(offset)
        count = read_at(descriptor, out, offset)
        out[count:] = bytes(len(out) - count)

    def drop_pages(self, start: int = 0, stop: int = 0) -> None:
        for descriptor in self._open.values():
            drop_pages(descriptor, *(() if self._file.parts else (start, stop - start)))

    def sync(self) -> None:
        """Another thread may write meanwhile."""
        with self._lock:
            for descriptor in self._unsynced.copy():
                self._unsynced.discard(descriptor)
                sync_data(descriptor)

    def close(self) -> None:
        for part in list(self._open):
            self._close(part)


class UnitWriter:
    """Writes a unit once it has all of it. Until then it holds the fragments."""

    def __init__(self, file: SharedFile) -> None:
        self._descriptors = Descriptors(file, writes=True)
        self._fragments: dict[int, list[tuple[int, bytearray]]] = {}
        self._filled: dict[int, int] = {}
        self._unit = Buffer(np.uint8).shaped([UNIT]).data
        self._is_direct = False
        self._unreleased: list[int] = []  # the first and last byte written since `release`
        self.held_bytes = 0

    def bypass_cache(self) -> None:
        """Where the file system can. From here on, segments must be whole pages, in memory and in the one file."""
        with contextlib.suppress(OSError):
            self._set_direct(True)

    def _set_direct(self, is_direct: bool) -> None:
        fcntl.fcntl(self._descriptors.locate(0)[0], fcntl.F_SETFL, DIRECT if is_direct else 0)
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
            self._descriptors.write(offset, data)
        except OSError as error:
            if not self._is_direct or error.errno != errno.EINVAL:
                raise
            self._set_direct(False)  # this file system wants more than whole pages
            self._descriptors.write(offset, data)
        ends = [*self._unreleased, offset, offset + len(data)]
        self._unreleased = [min(ends), max(ends)]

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
            self._descriptors.read(unit * UNIT, self._unit)
            self._write_held(unit)
            self._descriptors.drop_pages()  # what was read ahead is for other ranks to write

    def release(self) -> None:
        """Start writing back, so that a sync has little to wait for."""
        if self._unreleased:
            (start, stop), self._unreleased = self._unreleased, []
            self._descriptors.drop_pages(start, stop)

    def sync(self) -> None:
        """Another thread may write meanwhile."""
        self._descriptors.sync()

    def close(self) -> None:
        self._descriptors.close()
