"""The scratch memory and the threads that operations run on."""

import os
import threading

import numpy as np
from numpy.typing import NDArray

from hpcwino.planning.machine import default_threads

HUGE_PAGE = 2 << 20
# Waking a thread takes some microseconds, so each must have at least this many cycles of work.
CYCLES_PER_THREAD = 40_000


class ThreadLimit:
    """An operation's `threads`, as its plans see it. Were they to hold the operation, neither would be freed."""

    def __init__(self, threads: int | None) -> None:
        self.threads = threads


class _Scratch(threading.local):
    area = np.empty(0, np.uint8)


class _OpenMP:
    """GNU OpenMP hangs in a forked child once the parent has started threads."""

    started = False
    usable = True

    def note_fork(self) -> None:
        self.usable = not self.started


_scratch = _Scratch()
_openmp = _OpenMP()
os.register_at_fork(after_in_child=_openmp.note_fork)


def scratch(size: int) -> NDArray[np.uint8]:
    """At least `size` bytes, kept between calls and shared by all operations of this Python thread."""
    if _scratch.area.size < size:
        _scratch.area = _Scratch.area
        # NumPy asks for huge pages from 4 MiB on.
        alignment = HUGE_PAGE if size >= HUGE_PAGE // 2 else 4096
        size = -(-size // alignment) * alignment
        area = np.zeros(size + alignment, np.uint8)
        start = -area.ctypes.data % alignment
        _scratch.area = area[start : start + size]
    return _scratch.area


def threads_for(threads: int | None, cycles: float) -> int:
    """How many of an operation's threads to give a piece of work."""
    if cycles < 2 * CYCLES_PER_THREAD or not _openmp.usable:
        return 1
    count = min(threads or default_threads(), int(cycles // CYCLES_PER_THREAD))
    _openmp.started |= count > 1
    return count
