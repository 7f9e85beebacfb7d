"""Measures the two limits of this machine: arithmetic and memory."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import DTypeLike

from hpcwino.engine import load_engine
from hpcwino.engine.cores import use_all_cores
from hpcwino.engine.machine import MIB, this_machine

ROUNDS = 2_000_000
REPEATS = 8


def best_rate(work: Callable[[], float], repeats: int = REPEATS) -> float:
    """The most per second of whatever `work` counts."""
    rates = []
    for _ in range(repeats):
        start = time.perf_counter()
        rates.append(work() / (time.perf_counter() - start))
    return max(rates)


def fma_peak(isa: str, dtype: DTypeLike, threads: int) -> float:
    """FLOP/s of a loop of independent multiply-adds."""
    engine = load_engine(isa, np.dtype(dtype))
    return best_rate(lambda: engine.spin_multiply_adds(ROUNDS, threads))


def memory_bandwidth(threads: int) -> float:
    """Bytes read and written per second by copies that no cache holds."""
    share = max(64 * MIB, min(2 * this_machine().l3, 256 * MIB)) // threads
    source, target = np.ones((2, threads, share), np.uint8)
    with ThreadPoolExecutor(threads, initializer=use_all_cores) as pool:

        def copy() -> float:
            list(pool.map(np.copyto, target, source))
            return 2.0 * source.nbytes

        return best_rate(copy)
