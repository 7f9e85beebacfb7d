"""Facts about the CPU that plans depend on."""

import functools
import os
from typing import NamedTuple

import numpy as np

from hpcwino.engine import current_isa, load_engine, probe

KIB = 1024
MIB = 1024 * KIB
FIRST_CPU = "/sys/devices/system/cpu/cpu0"


class Machine(NamedTuple):
    isa: str
    vector_bytes: int
    panel_vectors: int  # the register tile
    panel_filters: int
    # Caches, in bytes. The defaults stand in where the system reports none.
    line: int = 64
    l1: int = 32 * KIB
    l2: int = MIB  # one core's share
    l3: int = 8 * MIB  # the whole of it; 0 for none
    l1_sector: int = 0  # one way of an L1 that has sectors

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize

    @property
    def sector(self) -> int:
        """Sc in bytes: one block each of f', I' and O' share a core's L2."""
        return self.l2 // 3


# Twelve cores share an L2 of sixteen ways, of which the assistant cores keep two.
A64FX_CACHES = {"line": 256, "l1": 64 * KIB, "l1_sector": 16 * KIB, "l2": 14 * 512 * KIB // 12, "l3": 0}
# Those that can be planned for from anywhere.
MACHINES = {"a64fx": Machine("sve512", 64, 3, 8, **A64FX_CACHES)}


def this_machine() -> Machine:
    return _machine_with(current_isa())


@functools.cache
def _machine_with(isa: str) -> Machine:
    engine = load_engine(isa, np.dtype(np.float32))
    caches = A64FX_CACHES if probe.is_a64fx() else _reported_caches()  # an A64FX may report none
    return Machine(isa, 4 * engine.lanes, engine.panel_vectors, engine.panel_filters, **caches)


def _reported_caches() -> dict[str, int]:
    def text(name: str) -> str:
        with open(f"{FIRST_CPU}/{name}") as file:
            return file.read().strip()

    def cpus_in(name: str) -> int:
        return int(text(name).replace(",", ""), 16).bit_count()

    caches = {"l3": 0}
    try:
        threads_per_core = cpus_in("topology/thread_siblings")
        for cache in (f"cache/{name}" for name in os.listdir(f"{FIRST_CPU}/cache") if name.startswith("index")):
            level = int(text(f"{cache}/level"))
            if level <= 3 and text(f"{cache}/type") != "Instruction":
                cores = max(1, cpus_in(f"{cache}/shared_cpu_map") // threads_per_core) if level == 2 else 1
                caches[f"l{level}"] = int(text(f"{cache}/size").rstrip("K")) * KIB // cores
                caches["line"] = max(64, int(text(f"{cache}/coherency_line_size")))
    except (OSError, ValueError):
        return {}
    return caches if caches.get("l1") and caches.get("l2") else {}
