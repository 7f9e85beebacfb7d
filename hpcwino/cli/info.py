"""`hpcwino info`."""

import argparse
import json

from hpcwino.driver.cluster.ranks import library_name
from hpcwino.driver.reporting.report import versions
from hpcwino.engine import available_isas, sectors
from hpcwino.engine.cores import default_threads, usable_cores
from hpcwino.engine.machine import KIB, this_machine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(arguments: argparse.Namespace) -> int:
    machine, software = this_machine(), versions(library_name())
    mode, modes = sectors.default_mode(), sectors.available_modes()
    caches = {name: getattr(machine, name) for name in ("line", "l1", "l2", "l3", "sector")}
    if arguments.json:
        facts: dict[str, object] = {
            "versions": software,
            "isa": machine.isa,
            "available_isas": available_isas(),
            "cache_bytes": caches,
        }
        facts |= {"cache_cores": machine.cache_cores, "cores": usable_cores(), "threads": default_threads()}
        print(json.dumps(facts | {"sector_mode": mode, "available_sector_modes": modes}, indent=2))
        return 0
    rows = {
        **{name: version for name, version in software.items() if name != "mpi"},
        "MPI": software["mpi"] or "no library found: jobs run as one process",
        "ISA": f"{machine.isa} (available: {', '.join(available_isas())})",
        "caches": f"L1 {machine.l1 // KIB} KiB, L2 {machine.l2 // KIB} KiB a core, "
        f"L3 {machine.l3 // KIB} KiB, lines of {machine.line} bytes; {machine.cache_cores} cores share the last"
        + f" (as on {machine.name})"
        * bool(machine.name),
        "sector": f"Sc = {machine.sector // KIB} KiB; mode {mode} (available: {', '.join(modes)})",
        "threads": f"{default_threads()} on {usable_cores()} cores",
    }
    for name, value in rows.items():
        print(f"{name:<11} {value}")
    return 0
