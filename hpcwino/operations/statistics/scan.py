"""A pass over an array, whose pieces ranks and threads share."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from hpcwino.engine.cores import use_all_cores
from hpcwino.planning.boxes import Array, Box, Shape

T = TypeVar("T")
R = TypeVar("R")

PIECE_VALUES = 2**18
LARGEST_UNIT = 2**22
BYTES_PER_VALUE = 32  # of a piece, with all that is derived from it


@dataclass(frozen=True)
class Scan:
    read: Callable[[Box], Array]  # gives a new C-order array of `dtype`, on any thread
    shape: Shape
    dtype: np.dtype[Any]
    threads: int = 1
    memory: int = 2**28  # for the pieces; the same on all ranks
    chunks: Shape | None = None  # that are costly to read twice
    rank: int = 0
    ranks: int = 1
    # A collective: every rank makes an array, and gets the sum of all.
    total: Callable[[Callable[[], Array]], Array] = lambda make: make()
    track: Callable[[range], Iterable[int]] = iter  # shows how far this rank is with its items

    def cell(self, axes: tuple[int, ...], values: int, kept_values: int) -> Shape:
        """The sides of pieces with about so many values, and so many along the axes other than `axes`."""
        units = self.chunks if self.chunks and math.prod(self.chunks) <= LARGEST_UNIT else (1,) * len(self.shape)
        sides = list(map(min, units, self.shape))
        for axis in reversed(range(len(sides))):
            times = values // math.prod(sides)
            if axis not in axes:
                times = min(times, kept_values // math.prod(s for at, s in enumerate(sides) if at not in axes))
            sides[axis] = min(sides[axis] * max(times, 1), self.shape[axis])
        return tuple(sides)

    def share(self, count: int, work: Callable[[int], R], values: int) -> Iterator[tuple[int, R]]:
        """This rank's items, in order, with their results. `work` holds so many values at a time."""
        own = range(count * self.rank // self.ranks, count * (self.rank + 1) // self.ranks)
        threads = min(self.threads, len(own), self.memory // (values * BYTES_PER_VALUE))
        return zip(self.track(own), _in_threads(work, own, threads) if threads > 1 else map(work, own), strict=True)


def _in_threads(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    started: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads, initializer=use_all_cores) as pool:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
