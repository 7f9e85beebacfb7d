"""How many threads a piece of work gets."""

import os

from hpcwino.planning.machine import default_threads

# Waking a thread takes some microseconds, so each must have at least this many cycles of work.
CYCLES_PER_THREAD = 40_000


class ThreadLimit:
    """An operation's `threads`, as its plans see it. Were they to hold the operation, neither would be freed."""

    def __init__(self, threads: int | None) -> None:
        self.threads = threads


class _OpenMP:
    """GNU OpenMP hangs in a forked child once the parent has started threads."""

    started = False
    usable = True

    def note_fork(self) -> None:
        self.usable = not self.started


_openmp = _OpenMP()
os.register_at_fork(after_in_child=_openmp.note_fork)


def threads_for(threads: int | None, cycles: float) -> int:
    """How many of an operation's threads to give a piece of work."""
    if cycles < 2 * CYCLES_PER_THREAD or not _openmp.usable:
        return 1
    count = min(threads or default_threads(), int(cycles // CYCLES_PER_THREAD))
    _openmp.started |= count > 1
    return count
