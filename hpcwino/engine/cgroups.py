"""The limits that a container or a scheduler has set, in this process's cgroup or in one above it."""

import math
from collections.abc import Iterator
from pathlib import Path


def memory_limit(root: Path = Path("/")) -> float:
    """In bytes, or infinite."""
    limits = _settings(root, "memory", ["memory.limit_in_bytes"], ["memory.max"])
    return min((numbers[0] for numbers in limits), default=math.inf)


def cpu_quota(root: Path = Path("/")) -> float:
    """In cores, or infinite."""
    limits = _settings(root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return min((numbers[0] / numbers[1] for numbers in limits), default=math.inf)


def _settings(root: Path, controller: str, version_1: list[str], version_2: list[str]) -> Iterator[list[int]]:
    """The numbers in the named files, for each cgroup with a limit. The others have `max` or -1 there."""
    for line in system_text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount, files = (controller, version_1) if controllers else ("", version_2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            words = " ".join(system_text(root / "sys/fs/cgroup" / mount / folder / file) for file in files).split()
            if words and all(map(str.isdecimal, words)):
                yield list(map(int, words))


def system_text(path: Path) -> str:
    """Empty where this system has no such file."""
    try:
        return path.read_text()
    except OSError:
        return ""
