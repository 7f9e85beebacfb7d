"""The check job's part for two nodes, on two ranks of this one."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support.jobs import REPOSITORY, launch

pytestmark = pytest.mark.usefixtures("in_tmp_path")
CHECK = [REPOSITORY / "jobs/a64fx-check-nodes.py", "--images", 16]
MPIEXEC = [shutil.which("mpiexec") or Path(sys.executable).with_name("mpiexec"), "-n", 2]
# As a node with a stale name would: the job writes into the result that was moved away.
CARELESS = """
for moved in a64fx-check-*/plain-moved.h5; do
    [ ! -e "$moved" ] || dd if=/dev/zero of="$moved" bs=4096 seek=500 count=1 conv=notrunc
done
case $* in *interrupted* | *gzip*) exit 1 ;; esac
exec "$@"
"""


def test_sound_jobs_pass():
    lines = launch(0, "--nodes", 1, "--log", "log", "--", *MPIEXEC, program=CHECK).out.splitlines()
    assert [line.split()[0] for line in lines] == ["ok"] * 13 + ["All"]
    assert os.listdir() == ["log"] and Path("log").read_text().splitlines() == lines


def test_one_node_and_a_spoiled_result_fail():
    out = launch(0, "--", "sh", "-c", CARELESS, "sh", *MPIEXEC, program=CHECK, status=1).out
    assert "ok     plain: a job has the bits" in out and "FAILED compressed: a job has the bits" in out
    assert "FAILED plain: it had 2 ranks on 1 of 2 nodes" in out and "FAILED plain: run, move, run" in out
    assert list(Path().glob("a64fx-check-*/jobs.log"))
