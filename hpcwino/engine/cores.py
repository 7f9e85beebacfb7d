"""The cores that this process may use."""

import contextlib
import functools
import math
import os

from hpcwino.engine import STARTING_CORES
from hpcwino.engine.cgroups import cpu_quota


@functools.cache
def usable_cores(ranks_sharing_cores: int = 1, ranks_on_node: int = 1) -> int:
    """This rank's share of its cores, or of the node's CPU quota if that is less."""
    share = len(STARTING_CORES) // ranks_sharing_cores
    return max(1, math.ceil(min(share, cpu_quota() / ranks_on_node)))


def use_all_cores() -> None:
    """A new thread inherits the one core that OpenMP may have bound its parent to."""
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setaffinity(0, STARTING_CORES)


def default_threads(ranks_sharing_cores: int = 1, ranks_on_node: int = 1) -> int:
    """OMP_NUM_THREADS, else this rank's share of its cores."""
    # The variable may list one number for each level of nesting.
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if not setting:
        return usable_cores(ranks_sharing_cores, ranks_on_node)
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"OMP_NUM_THREADS must be a positive whole number, not {setting!r}.")
    return int(setting)
