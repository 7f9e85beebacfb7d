"""The threads on which a rank decodes and encodes chunks."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from hpcwino.engine.cores import use_all_cores

T = TypeVar("T")
R = TypeVar("R")


class Workers:
    """The caller is one of them, so several threads may use them at once, and calls may be nested."""

    def __init__(self, threads: int = 1, spare_bytes: int = 0) -> None:
        self._threads, self._spare_bytes = threads, spare_bytes
        self._pool = ThreadPoolExecutor(threads - 1, initializer=use_all_cores) if threads > 1 else None

    def map(self, function: Callable[[T], R], items: Iterable[T], bytes_each: int = 0) -> list[R]:
        """Each call beside the caller's own takes `bytes_each` of the spare memory."""
        waiting = deque(enumerate(items))
        results: dict[int, R] = {}

        def work() -> None:
            try:
                while True:
                    try:
                        number, item = waiting.popleft()
                    except IndexError:
                        return
                    results[number] = function(item)
            finally:
                waiting.clear()  # after an error, the others stop too

        count = min(
            self._threads - 1, len(waiting) - 1, self._spare_bytes // bytes_each if bytes_each else len(waiting)
        )
        helpers = [self._pool.submit(work) for _ in range(count)] if self._pool else []
        try:
            work()
        finally:
            wait(started := [helper for helper in helpers if not helper.cancel()])
        for helper in started:
            helper.result()
        return [results[number] for number in range(len(results))]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()


ALONE = Workers()
