"""The machine, the versions and the plan of a run, in words for a report."""

import datetime
import os
import platform
import re
from pathlib import Path

from hpcwino.driver.reporting.report import Report
from hpcwino.driver.units import format_bytes

LIBRARY_NAMES = {"python": "Python", "numpy": "NumPy", "hdf5": "HDF5"}


def describe_run(report: Report) -> dict[str, str]:
    versions, plan = dict(report["versions"]), report["plan"]
    mpi = versions.pop("mpi")
    tile = f", tile {' × '.join(map(str, plan['tile']))}" if plan["algorithm"] == "winograd" else ""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {
        "Measured on": datetime.date.today().isoformat(),
        "Precision": report["operation"]["dtype"],
        "Kernels": f"{plan['isa']}, {plan['algorithm']}{tile}",
        "Sector cache": plan["sector_mode"],
        "Node": f"{_cpu_name()} ({report['machine']}), {os.cpu_count()} logical CPUs, {format_bytes(memory)}",
        "System": f"{platform.system()} {platform.release()}",
        "MPI": mpi or "none",
        "Versions": ", ".join(f"{LIBRARY_NAMES.get(name, name)} {number}" for name, number in versions.items()),
    }


def algorithm_of(facts: dict[str, str]) -> str:
    """Such as "winograd", from what `describe_run` gave."""
    return "".join(facts.get("Kernels", "").split(", ")[1:2])


def _cpu_name() -> str:
    path = Path("/proc/cpuinfo")
    text = path.read_text() if path.exists() else ""
    # Arm CPUs give numbers and no name.
    if re.search(r"CPU implementer\s*: 0x46\b.*?CPU part\s*: 0x001\b", text, re.DOTALL):
        return "Fujitsu A64FX"
    name = re.search(r"model name\s*: (.+)", text)
    return name[1] if name else platform.processor() or "unknown CPU"
