"""This node's caches, as Linux reports them, and which of them this process's cores lie on."""

import functools
import os
from typing import NamedTuple

from hpcwino.engine import STARTING_CORES

CPUS = "/sys/devices/system/cpu"


class Topology(NamedTuple):
    sizes: dict[str, int]  # by the names of Machine's fields
    groups: tuple[frozenset[int], ...] = ()  # the CPUs on each last-level cache that this process reaches
    owned: float = 1.0  # its part of those CPUs' cores


@functools.cache
def topology() -> Topology:
    """Empty where the system reports no caches."""
    try:
        return _read(STARTING_CORES)
    except (OSError, ValueError, KeyError):
        return Topology({})


def _read(own: frozenset[int]) -> Topology:
    first = min(own)
    siblings = _cpus(first, "topology/thread_siblings")
    caches = (f"cache/{name}" for name in os.listdir(f"{CPUS}/cpu{first}/cache") if name.startswith("index"))
    levels = {int(_text(first, f"{c}/level")): c for c in caches if _text(first, f"{c}/type") != "Instruction"}

    def size(level: int) -> int:
        return int(_text(first, f"{levels[level]}/size").rstrip("K")) << 10

    def cores(level: int) -> int:
        return max(1, len(_cpus(first, f"{levels[level]}/shared_cpu_map")) // len(siblings))

    last = 3 if 3 in levels else 2
    groups: list[frozenset[int]] = []
    while left := own.difference(*groups):
        groups.append(_cpus(min(left), f"{levels[last]}/shared_cpu_map") | {min(left)})
    sizes = {
        "line": max(64, int(_text(first, f"{levels[last]}/coherency_line_size"))),
        "l1": size(1),
        "l2": size(2) // cores(2),
        "l3": size(3) if last == 3 else 0,
        "cache_cores": cores(last),
    }
    if not (sizes["l1"] and sizes["l2"]):
        return Topology({})
    own_cores = len(own) / max(1, len(siblings & own))
    return Topology(sizes, tuple(groups), min(1.0, own_cores * len(siblings) / sum(map(len, groups))))


def _text(cpu: int, name: str) -> str:
    with open(f"{CPUS}/cpu{cpu}/{name}") as file:
        return file.read().strip()


def _cpus(cpu: int, name: str) -> frozenset[int]:
    mask = int(_text(cpu, name).replace(",", ""), 16)
    return frozenset(number for number in range(mask.bit_length()) if mask >> number & 1)
