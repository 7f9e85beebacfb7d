"""Jobs on two clients of one folder, each with its own pages, names and locks, as nodes have under NFS or LLIO.

Run as `tests/clients/with-clients pytest tests/clients/on_clients.py`. Files are judged on the disk behind them.
"""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from support.jobs import FAULTY, assert_same_bits, finish, noise, start, write
from support.stores import read_result

import hpcwino

X = noise(40, 101, 113)
EXPECTED = hpcwino.Kernel("box:3")(X)
OPTIONS = ("--kernel", "box:3", "--memory", "800K", "--quiet")
# Each rank sees the client that its place in $NODES names, all under one path.
ON_NODE = """
rank=${PMI_RANK:-${OMPI_COMM_WORLD_RANK:-0}}
mount --bind "node${NODES:rank:1}" view && cd view && exec "$@"
"""
formats = pytest.mark.parametrize("extra", [(), ("--compress", "gzip")], ids=["plain", "gzip"])


@pytest.fixture(params=["out.h5", "out.zarr"])
def out(request):
    return request.param


@pytest.fixture
def job(out):
    return "run", "in.h5", out, *OPTIONS


@pytest.fixture(autouse=True, params=["", ",writeback"], ids=["caching", "writing back"])
def clients(request, in_tmp_path):
    """With `writeback`, clients write whole pages back, and trust their own idea of a file's size."""
    for name in ("disk", "view", "node0", "node1"):
        os.mkdir(name)
    write("disk/in.h5", X)
    options = f"source={Path('disk').resolve()},cache=always,timeout=60{request.param}"
    for node in ("node0", "node1"):
        subprocess.run([os.environ["PASSTHROUGH"], "-o", options, node], check=True)
    yield
    subprocess.run(["umount", "--lazy", "node0", "node1"], check=True)


def begin(nodes, *words, program=("-m", "hpcwino"), apart=False):
    """One rank for each digit of `nodes`. `apart` hides the job's processes from others, as a real node does."""
    namespaces = "unshare", "--mount", *["--pid", "--fork", "--kill-child", "--mount-proc"] * apart
    wrapper = *namespaces, "bash", "-c", ON_NODE, "bash"
    return start(len(nodes) * (len(nodes) > 1), *words, program=program, wrapper=wrapper, NODES=nodes)


def run(nodes, *words, status=0, **settings):
    outcome = finish(begin(nodes, *words, **settings))
    assert outcome.status == status, outcome.out + outcome.err
    return outcome


def begin_slowly(nodes, *words, program=(FAULTY,), **settings):
    """Returns the job, and its ranks' process ids, once it has entered some blocks in its ledger."""
    known = set(Path("disk").glob("*/*/ledger"))
    process = begin(nodes, "slow", *words, program=program, **settings)
    paths = [Path(f"disk/{rank}.pid") for rank in range(len(nodes))]

    def has_blocks():
        ledgers = set(Path("disk").glob("*/*/ledger")) - known
        return any(ledger.parent.name in ledger.read_text() for ledger in ledgers)

    while not (all(path.exists() for path in paths) and has_blocks()):
        assert process.poll() is None, finish(process)
        time.sleep(0.02)
    pids = [int(path.read_text()) for path in paths]
    for path in paths:
        path.unlink()
    return process, pids


def check_result(name, expected=EXPECTED):
    """On the disk, and as each client sees it."""
    for folder in ("disk", "node0", "node1"):
        assert_same_bits(read_result(f"{folder}/{name}"), expected)
    assert not list(Path("disk").glob("*.p*"))


@pytest.mark.parametrize(
    "extra", [(), ("--compress", "gzip"), ("--chunks", "1,20,30")], ids=["plain", "gzip", "chunks"]
)
def test_a_second_run_leaves_the_first_result_alone(job, out, extra):
    run("01", *job, *extra)
    os.rename(f"node0/{out}", f"node0/first-{out}")
    run("01", *job, *extra, "--post", "abs")
    check_result(f"first-{out}")
    check_result(out, np.abs(EXPECTED))


def test_a_client_that_remembers_a_result_still_sees_that_it_has_gone(job, out):
    run("0", *job)
    os.rename(f"disk/{out}", f"disk/first-{out}")
    run("01", *job)
    check_result(out)


def test_a_result_is_the_next_jobs_source(job, out):
    run("01", *job)
    run("10", "run", f"{out}:/data", "next.h5", *OPTIONS)
    check_result("next.h5", hpcwino.Kernel("box:3")(EXPECTED))


def test_a_source_that_was_replaced_is_read_anew(job, out):
    run("01", *job)
    write("disk/new.h5", -X)
    os.rename("disk/new.h5", "disk/in.h5")
    run("01", *job, "--overwrite")
    assert_same_bits(read_result(f"disk/{out}"), hpcwino.Kernel("box:3")(-X))


@formats
def test_kills_and_restarts_on_other_clients(job, out, extra):
    for nodes, number in (("01", signal.SIGKILL), ("101", signal.SIGUSR1), ("1", signal.SIGKILL)):
        process, pids = begin_slowly(nodes, *job, *extra)
        for pid in pids:
            os.kill(pid, number)
        assert not finish(process).errors and not Path(f"disk/{out}").exists()
    run("01", *job, *extra, "--report", "run.json")
    assert json.loads(Path("disk/run.json").read_text())["blocks"]["reused"] >= 3
    check_result(out)
    run("10", "verify", out)


@formats
def test_a_client_that_remembers_unfinished_work_does_not_write_into_the_result(job, out, extra):
    process, [pid] = begin_slowly("0", *job, *extra)
    os.kill(pid, signal.SIGKILL)
    finish(process)
    run("1", *job, *extra)
    os.rename(f"node1/{out}", f"node1/first-{out}")
    run("01", *job, *extra, "--post", "abs")
    check_result(f"first-{out}")
    check_result(out, np.abs(EXPECTED))


def test_a_partial_file_that_is_cut_short_behind_the_clients(job, out):
    process, _ = begin_slowly("01", *job)
    [values] = Path("disk").glob("out.h5.partial" if out == "out.h5" else "*/*/result/data/c/0/0/0")
    os.truncate(values, 100000)
    assert finish(process).status == 1 and not Path(f"disk/{out}").exists()
    run("10", *job)
    check_result(out)


def test_a_job_on_another_node_is_left_alone_until_it_is_killed(job, out):
    write("disk/long.h5", x := noise(120, 101, 113))
    job = "run", "long.h5", *job[2:]
    first, _ = begin_slowly("0", *job, apart=True)
    assert "another job is writing" in run("1", *job, "--post", "abs", "--overwrite", status=2).err
    first.kill()
    finish(first)
    run("10", *job, "--report", "run.json")
    assert json.loads(Path("disk/run.json").read_text())["blocks"]["reused"] > 0
    check_result(out, hpcwino.Kernel("box:3")(x))


HASTY = """
import sys, hpcwino.cli, hpcwino.storage.lease
hpcwino.storage.lease.Lease._is_alive = lambda *_: False
sys.exit(hpcwino.cli.main())
"""


@formats
@pytest.mark.parametrize("other", [(), ("--post", "abs", "--overwrite")], ids=["same", "another"])
def test_a_job_that_is_taken_for_dead_publishes_nothing(job, out, other, extra):
    first, [pid] = begin_slowly("0", *job, *extra)
    os.kill(pid, signal.SIGSTOP)
    try:
        run("1", *job, *extra, *other, program=["-c", HASTY])
    finally:
        os.kill(pid, signal.SIGCONT)
    outcome = finish(first)
    assert outcome.status == 1 and "another job has taken over" in outcome.err
    check_result(out, np.abs(EXPECTED) if other else EXPECTED)
