"""Facts about the CPU that plans depend on. Only the first four may change a bit of a result."""

import functools
import math
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from hpcwino.engine import current_isa, load_engine, probe
from hpcwino.engine.caches import topology

KIB = 1024
MIB = 1024 * KIB
CACHE_BANDWIDTH = 32e9  # bytes/s that even a small last-level cache gets from memory


class Machine(NamedTuple):
    isa: str
    vector_bytes: int
    panel_vectors: int  # the register tile
    panel_filters: int
    name: str = ""  # empty for the one at hand
    # Caches, in bytes. The defaults stand in where the system reports none.
    line: int = 64
    l1: int = 32 * KIB
    l2: int = MIB  # one core's share
    l3: int = 8 * MIB  # the whole of it; 0 for none
    cache_cores: int = 4  # that share a last-level cache
    # This process's part of each last-level cache that it reaches. Where there are none, a thread has a core's part.
    caches: int = 1
    owned: float = 1.0
    # A core's limits when all cores of a node are at work. Those of the machine at hand are a usual server's.
    peak: float = 100e9  # float32 FLOP/s
    bandwidth: float = 4e9  # bytes/s from memory

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize

    @property
    def sector(self) -> int:
        """Sc in bytes: one block each of f', I' and O' share a core's L2."""
        return self.l2 // 3

    @property
    def shared_cache(self) -> int:
        return self.l3 or self.l2 * self.cache_cores

    def room(self, threads: int) -> tuple[int, float]:
        """Over how many last-level caches so many threads are spread, and the bytes that they have of each."""
        if self.caches:
            return min(self.caches, threads), self.shared_cache * self.owned
        caches = math.ceil(threads / self.cache_cores)
        return caches, self.shared_cache * threads / (caches * self.cache_cores)


# Those that can be planned for from anywhere.
MACHINES = {
    machine.name: machine._replace(caches=0, peak=peak, bandwidth=bandwidth)
    for machine, peak, bandwidth in (
        # Twelve cores share an L2 of sixteen ways, of which the assistant cores keep two.
        (Machine("sve512", 64, 3, 8, "a64fx", 256, 64 * KIB, -(-7 * MIB // 12), 0, 12), 128e9, 200e9 / 12),
        (Machine("avx512", 64, 3, 8, "epyc-9654", 64, 32 * KIB, MIB, 32 * MIB, 8), 77e9, 4e9),
        (Machine("avx512", 64, 3, 8, "xeon-8480", 64, 48 * KIB, 2 * MIB, 105 * MIB, 56), 128e9, 4.5e9),
        (Machine("neon", 16, 3, 8, "grace", 64, 64 * KIB, MIB, 114 * MIB, 72), 99e9, 6e9),
    )
}


class _Neighbours:
    ranks = 1  # that may run on this process's cores


def share_cores(ranks: int) -> None:
    """Later plans leave room in the caches for so many processes on the same cores."""
    _Neighbours.ranks = ranks


def this_machine() -> Machine:
    return _machine_with(current_isa(), probe.setting(b"HPCWINO_MACHINE"), _Neighbours.ranks)


@functools.cache
def cache_of_cpu() -> NDArray[np.intp]:
    """The number of each CPU's last-level cache, among those that this process reaches."""
    groups = topology().groups
    numbers = np.zeros(max(map(max, groups), default=0) + 1, np.intp)
    for number, cpus in enumerate(groups):
        numbers[list(cpus)] = number
    return numbers


@functools.cache
def _machine_with(isa: str, forced: str, ranks: int) -> Machine:
    engine = load_engine(isa, np.dtype(np.float32))
    vectors = {"vector_bytes": 4 * engine.lanes, "panel_vectors": engine.panel_vectors}
    vectors["panel_filters"] = engine.panel_filters
    if forced and forced not in MACHINES:
        raise ValueError(f"HPCWINO_MACHINE is {forced!r}, but must be one of {', '.join(MACHINES)}.")
    if name := forced or ("a64fx" if probe.is_a64fx() else ""):  # an A64FX may report no caches
        return MACHINES[name]._replace(isa=isa, **cast(Any, vectors))
    sizes, groups, owned = topology()
    machine = Machine(isa, **cast(Any, vectors | sizes))
    bandwidth = max(machine.bandwidth, CACHE_BANDWIDTH / max(2, machine.cache_cores))
    return machine._replace(caches=max(1, len(groups)), owned=owned / ranks, bandwidth=bandwidth)
