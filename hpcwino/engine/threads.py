"""How many threads a piece of work gets."""

import os
import threading
from pathlib import Path

from hpcwino.engine.cores import default_threads

# Waking a thread takes some microseconds, so each must have at least this many cycles of work.
CYCLES_PER_THREAD = 40_000
FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC, among the flags in /proc/self/stat


class ThreadLimit:
    """An operation's `threads`, as its plans see it. Were they to hold the operation, neither would be freed."""

    def __init__(self, threads: int | None) -> None:
        self.threads = threads


class _OpenMP:
    """GNU OpenMP hangs in a forked child once the parent has started its threads, through any library.

    It cannot be asked whether that has happened. So every thread counts as one of its own, except Python's
    and those that were there before it was loaded.
    """

    def __init__(self) -> None:
        self.started = False  # by hpcwino, which is all that is known without /proc
        self._other_threads: set[int] = set()
        self.usable = True
        if not _is_openmp_loaded():
            self._other_threads = _native_threads()
        elif _is_forked():  # before this import, so nothing is known of the parent
            self.usable = False
        self._usable_in_child = self.usable

    def before_fork(self) -> None:
        unknown = _native_threads() - self._other_threads - {thread.native_id for thread in threading.enumerate()}
        self._usable_in_child = self.usable and not self.started and not (unknown and _is_openmp_loaded())

    def in_child(self) -> None:
        self.usable, self._other_threads = self._usable_in_child, set()


def _about_process(name: str) -> bytes:
    try:
        return Path("/proc/self", name).read_bytes()
    except OSError:
        return b""


def _is_openmp_loaded() -> bool:
    return b"/libgomp" in _about_process("maps")  # wheels add a hash to the name


def _is_forked() -> bool:
    after_name = _about_process("stat").rpartition(b")")[2].split()
    return bool(after_name and int(after_name[6]) & FORKED_WITHOUT_EXEC)


def _native_threads() -> set[int]:
    """All but the calling one."""
    tasks = {int(task.name) for task in Path("/proc/self/task").glob("*")}
    return tasks - {threading.get_native_id()}


_openmp = _OpenMP()
os.register_at_fork(before=_openmp.before_fork, after_in_child=_openmp.in_child)


def threads_for(threads: int | None, cycles: float) -> int:
    """How many of an operation's threads to give a piece of work."""
    if cycles < 2 * CYCLES_PER_THREAD or not _openmp.usable:
        return 1
    count = min(threads or default_threads(), int(cycles // CYCLES_PER_THREAD))
    _openmp.started |= count > 1
    return count
