"""A thread for input and output beside the kernels, where one is allowed."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from hpcwino.engine.cores import use_all_cores

T = TypeVar("T")


class IoThread:
    """Does tasks in order: on a thread of its own if that is allowed, else at once."""

    def __init__(self, threaded: bool) -> None:
        self._pool = ThreadPoolExecutor(1, initializer=use_all_cores) if threaded else None

    def start(self, task: Callable[..., T], *arguments: Any) -> Future[T]:
        if self._pool:
            return self._pool.submit(task, *arguments)
        future: Future[T] = Future()
        future.set_result(task(*arguments))
        return future

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
