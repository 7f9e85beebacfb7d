"""Notices that a file was touched while a job read it. One that is cut short meanwhile may read as zeros."""

import ctypes
import hashlib
import os
import stat
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hpcwino.storage.files import LITTER

AT_FDCWD, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, STATX_BYTES = -100, 0x2000, 0x7FF, 256
_statx = getattr(ctypes.CDLL(None), "statx", None)


class SourceChanged(OSError):
    pass


class Stamp(NamedTuple):
    """Tells whether a file is still the same."""

    path: str
    size: int
    modified_ns: int  # of a folder, a digest of its files' names and times

    @classmethod
    def of(cls, path: str | Path) -> "Stamp":
        if os.path.isdir(path):
            return stamp_of_folder(path)[0]
        status = os.stat(path)
        return cls(os.path.realpath(path), status.st_size, status.st_mtime_ns)

    def holds(self) -> bool:
        return os.path.exists(self.path) and Stamp.of(self.path) == self


def stamp_of_folder(folder: str | Path) -> tuple[Stamp, int]:
    """Also returns the latest time among its files."""
    size, newest, digest = 0, 0, hashlib.sha256()
    for name, status in _files_below(os.fspath(folder), ""):
        size, newest = size + status.st_size, max(newest, status.st_mtime_ns)
        digest.update(os.fsencode(f"{name}\0{status.st_mtime_ns}\0"))
    return Stamp(os.path.realpath(folder), size, int.from_bytes(digest.digest()[:7])), newest


def _files_below(folder: str, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    for name in sorted(os.listdir(folder)):
        if not LITTER.fullmatch(name):
            status = os.stat(path := os.path.join(folder, name))  # a broken link must not pass for an absent file
            yield from (
                _files_below(path, f"{prefix}{name}/") if stat.S_ISDIR(status.st_mode) else [(prefix + name, status)]
            )


class State(NamedTuple):
    """No writer can put all of this back. But it changes with `mv` or `chmod` too, so it serves within one run."""

    path: str
    size: int
    modified_ns: int
    changed_ns: int
    inode: int

    @classmethod
    def of(cls, path: str) -> "State":
        if _statx:  # makes a network file system ask its server, and refresh what `stat` answers
            answer = ctypes.create_string_buffer(STATX_BYTES)
            _statx(AT_FDCWD, os.fsencode(path), AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, answer)
        status = os.stat(path)
        return cls(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


class Watch:
    """Files that must stay as they are. Once one has changed, every check fails."""

    def __init__(self, states: Iterable[State] = ()) -> None:
        self._states = {state.path: state for state in states}
        self._changed: str | None = None
        self._lock = threading.Lock()

    def add(self, described: State) -> None:
        """Before a file is opened. Another node may have described it, so only its size and time must agree."""
        with self._lock:
            if described.path not in self._states:
                now = _present_state(described.path)
                if now is None or (now.size, now.modified_ns) != (described.size, described.modified_ns):
                    self._changed = described.path
                else:
                    self._states[now.path] = now
            self._check(())

    def drop(self, path: str) -> None:
        """After its last value is read."""
        with self._lock:
            self._check([self._states.pop(path)])

    def check(self) -> None:
        with self._lock:
            self._check(self._states.values())

    def _check(self, states: Iterable[State]) -> None:
        self._changed = self._changed or next((old.path for old in states if _present_state(old.path) != old), None)
        if self._changed:
            raise SourceChanged(f"{self._changed} changed while the job ran.")


def _present_state(path: str) -> State | None:
    try:
        return State.of(path)
    except OSError:
        return None
