"""The cores and the memory that each rank may use."""

import math
import os
import resource
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.units import counted
from hpcwino.engine import STARTING_CORES
from hpcwino.engine.cgroups import cpu_quota, memory_limit, system_text
from hpcwino.engine.cores import default_threads
from hpcwino.engine.machine import Machine, share_cores, this_machine

PROGRAM_BYTES = 150 * 10**6  # Python, NumPy, HDF5 and MPI, on top of the limit
MAX_DEFAULT_BYTES = 4 * 2**30
MIN_DEFAULT_BYTES = 16 * 2**20
AMPLE_CACHE = 8 * 2**20  # for one rank
USABLE_SHARE = 0.75  # the rest is for the page cache, which a cgroup counts too


@dataclass(frozen=True)
class Resources:
    """The same on all ranks, except for `threads` and `shares_cores`."""

    ranks: int
    nodes: int
    threads: int
    most_threads: int
    cores: int  # that the whole job may run on
    oversubscribed: bool
    memory: int
    warnings: tuple[str, ...]
    shares_cores: bool = False  # with another rank
    misplaced: str | None = None  # a warning for jobs whose threads work as teams


def survey(ranks: Ranks, threads: int | None, memory: int | None) -> Resources:
    neighbours = ranks.on_this_node(STARTING_CORES)
    sharing = sum(1 for cores in neighbours if cores & STARTING_CORES)
    own_threads = ranks.everywhere(lambda: threads or default_threads(sharing, len(neighbours)))
    node_cores = math.ceil(min(len(frozenset().union(*neighbours)), cpu_quota()))
    share_cores(sharing)
    machine = ranks.everywhere(this_machine)
    is_confined = own_threads > len(STARTING_CORES)
    figures = {
        "threads": own_threads,
        "memory": memory or default_memory(len(neighbours)),
        "nodes": 1 / len(neighbours),
        "cores": node_cores / len(neighbours),
        "oversubscribed": is_confined or own_threads * len(neighbours) > node_cores,
        "splits a cache": _splits_a_cache(machine, own_threads, len(neighbours)),
        "confined to": len(STARTING_CORES) if is_confined else float("inf"),
    }
    least, total, most = (dict(zip(figures, row, strict=True)) for row in ranks.spread([*figures.values()]))
    warnings = []
    if least["confined to"] < float("inf"):
        count = int(most["threads"])
        warnings.append(
            f"a rank has {count} threads but is bound to {counted(int(least['confined to']), 'core')}. "
            f"Give it more with `--map-by slot:PE={count}` or `--bind-to none` (Open MPI), "
            f"`-bind-to core:{count}` (MPICH) or `--cpus-per-task={count}` (srun), or lower --threads."
        )
    return Resources(
        ranks=ranks.size,
        nodes=round(total["nodes"]),
        threads=own_threads,
        most_threads=int(most["threads"]),
        cores=round(total["cores"]),
        oversubscribed=bool(most["oversubscribed"]),
        memory=int(least["memory"]),
        warnings=tuple(warnings),
        shares_cores=sharing > 1,
        misplaced=_advice(machine) if most["splits a cache"] else None,
    )


def as_on(machine: Machine, here: Resources, threads: int | None, memory: int | None) -> Resources:
    """For a dry run: each rank has the cores of one cache, and the largest default memory."""
    threads, memory = threads or machine.cache_cores, memory or MAX_DEFAULT_BYTES
    here = replace(here, misplaced=_advice(machine) if threads % machine.cache_cores else None)
    return replace(here, threads=threads, most_threads=threads, memory=memory, oversubscribed=False, warnings=())


def _splits_a_cache(machine: Machine, threads: int, ranks_on_node: int) -> bool:
    """Ranks on one cache each stream their own f' through it. That does no harm while each has much room."""
    room = machine.room(threads)[1]
    return ranks_on_node > 1 and room < machine.shared_cache and room < AMPLE_CACHE


def _advice(machine: Machine) -> str:
    cores = machine.cache_cores
    return (
        f"several ranks share each cache of {cores} cores, so layers of many channels move more memory than they need. "
        f"Bind one rank of {cores} threads to each, as the scripts of `hpcwino job --threads {cores}` do."
    )


def default_memory(ranks_on_node: int, root: Path = Path("/")) -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    share = int(USABLE_SHARE * min(installed, memory_limit(root)) / ranks_on_node) - PROGRAM_BYTES
    return max(MIN_DEFAULT_BYTES, min(share, MAX_DEFAULT_BYTES))


def peak_resident_bytes() -> int:
    # Linux's ru_maxrss survives exec, so it may be that of whatever started this process.
    for line in system_text(Path("/proc/self/status")).splitlines():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
