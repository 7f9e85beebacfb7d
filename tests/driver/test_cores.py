"""A rank's cores, whatever was loaded before hpcwino and whatever its cgroup allows."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.jobs import noise, succeed, write

from hpcwino.driver.cluster import resources
from hpcwino.engine import STARTING_CORES, machine
from hpcwino.engine import cores as core_counts
from hpcwino.engine.cgroups import cpu_quota

pytestmark = pytest.mark.usefixtures("in_tmp_path")
needs_two_cores = pytest.mark.skipif(len(STARTING_CORES) < 2 or sys.platform != "linux", reason="needs two on Linux")

PROGRAM = """
import ctypes, json, os, sys
if sys.argv[2] == "after":
    import hpcwino
ctypes.CDLL(sys.argv[1])
assert len(os.sched_getaffinity(0)) == 1
import hpcwino, numpy as np
hpcwino.Conv(np.ones((16, 16, 3, 3), np.float32))(np.ones((2, 16, 200, 200), np.float32))
masks = [os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task")]
print(json.dumps([len(hpcwino.engine.STARTING_CORES), len({min(mask) for mask in masks if len(mask) == 1})]))
"""


@needs_two_cores
@pytest.mark.parametrize(("copy", "when"), [(False, "before"), (True, "before"), (True, "after")])
def test_threads_spread_over_the_cores_though_another_openmp_has_bound_the_first(copy, when):
    machine.this_machine()
    if not (found := re.search(r"/.*/libgomp.so.*", Path("/proc/self/maps").read_text())):
        pytest.skip("needs GNU OpenMP")
    library = found[0]
    if copy:  # under a name of its own, as wheels bring it
        library = Path("libgomp-0.so").absolute()
        library.write_bytes(Path(found[0]).read_bytes().replace(b"libgomp.so.1\0", b"libgomp-0.so\0"))
    settings = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    settings |= {"OMP_PROC_BIND": "close", "OMP_PLACES": "threads"}
    command = [sys.executable, "-c", PROGRAM, library, when]
    cores, occupied = json.loads(subprocess.check_output(command, env=settings))
    assert cores == len(STARTING_CORES) and occupied >= 2


@needs_two_cores
@pytest.mark.skipif(not shutil.which("taskset"), reason="needs taskset")
def test_a_rank_that_its_launcher_has_bound_stays_on_that_core():
    command = ["taskset", "-c", str(max(STARTING_CORES)), sys.executable, "-m", "hpcwino", "info", "--json"]
    assert json.loads(subprocess.check_output(command, env=os.environ | {"OMP_PROC_BIND": "close"}))["cores"] == 1


@pytest.mark.parametrize(
    ("entry", "files", "cores"),
    [
        ("0::/pod/box", {"pod/box/cpu.max": "max 100000", "pod/cpu.max": "250000 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "25000"}, 2),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_the_quota_is_read_from_both_versions_of_cgroups(entry, files, cores):
    texts = {"proc/self/cgroup": entry} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    assert cpu_quota(Path()) == cores


def test_ranks_share_the_quota(monkeypatch, request):
    request.addfinalizer(core_counts.usable_cores.cache_clear)
    core_counts.usable_cores.cache_clear()
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for module in (core_counts, resources):
        monkeypatch.setattr(module, "STARTING_CORES", frozenset(range(64)))
        monkeypatch.setattr(module, "cpu_quota", lambda: 7.5)
    assert [core_counts.default_threads(*ranks) for ranks in ((1, 1), (4, 4), (1, 4), (64, 64))] == [8, 2, 2, 1]
    assert "8 on 8 cores" in succeed("info").out
    write("in.h5", noise(20, 20))
    succeed("run", "in.h5", "out.h5", "--kernel", "box:3", "--dry-run", "--report", "run.json")
    assert json.loads(Path("run.json").read_text())["threads"] == 8
