"""Where a rank's time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# The main thread's time is setup + compute + wait + idle + finish. Read, write and sync run beside it.
PHASES = ("setup", "read", "compute", "write", "sync", "wait", "idle", "finish", "total")


class Clock:
    def __init__(self) -> None:
        self._start = time.perf_counter()
        self.seconds = dict.fromkeys(PHASES, 0.0)

    def elapsed(self) -> float:
        return time.perf_counter() - self._start

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] += time.perf_counter() - start
