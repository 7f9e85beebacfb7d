"""Kills, and what may and may not be reused or replaced."""

import contextlib
import errno
import fcntl
import itertools
import os
import random
import shutil
import signal
import threading
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.jobs import (
    FAULTY,
    assert_same_bits,
    cli,
    finish,
    noise,
    read,
    refusal,
    snapshot,
    start,
    succeed,
    write,
)

import hpcwino
from hpcwino.driver import identity, loop
from hpcwino.operations.window_plan import WindowPlan

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = noise(12, 100, 110)
JOB = ("run", "in.h5", "out.h5", "--kernel", "box:3", "--memory", "800K", "--threads", "1")
BOX = hpcwino.Kernel("box:3", threads=1)


@pytest.fixture(autouse=True)
def source(in_tmp_path):
    write("in.h5", X)


@contextlib.contextmanager
def counted_blocks(stop_after=None):
    regions, apply = [], WindowPlan.apply

    def counting(plan, x, region, out):
        regions.append(region)
        if len(regions) == stop_after:
            signal.raise_signal(signal.SIGUSR1)
        return apply(plan, x, region, out)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(WindowPlan, "apply", counting)
        yield regions


def stop_early(*extra):
    with counted_blocks(stop_after=2), pytest.raises(hpcwino.Stopped) as stopped:
        cli(*JOB, *extra)
    assert stopped.value.code == 75


@pytest.mark.parametrize("kills", [4, pytest.param(50, marks=pytest.mark.slow)])
def test_kills_at_random_moments_lose_nothing(kills):
    x, filters = noise(20, 32, 48, 60), noise(32, 32, 3, 3, seed=1)
    write("big.h5", x)
    np.save("w.npy", filters)
    expected, chance, killed = hpcwino.Conv(filters)(x), random.Random(kills), 0
    for extra in itertools.cycle([[], ["--compress", "gzip"]]):
        words = "run", "big.h5", "out.h5", "--filters", "w.npy", "--memory", "4M", *extra
        while not Path("out.h5").exists():
            ranks = chance.randint(1, 3)
            process, paths = (
                start(ranks, "brisk", *words, program=[FAULTY]),
                [Path(f"{r}.pid") for r in range(ranks)],
            )
            while not all(path.exists() for path in paths) and process.poll() is None:
                time.sleep(0.01)
            time.sleep(chance.uniform(0, 0.8))
            for path in chance.sample(paths, chance.randint(1, ranks)) if killed < kills else ():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(path.read_text()), signal.SIGKILL)
            outcome = finish(process)
            assert not outcome.errors
            killed += outcome.status != 0
            for path in paths:
                path.unlink()
        assert_same_bits(read("out.h5"), expected)
        succeed(*words)
        assert sorted(os.listdir()) == ["big.h5", "in.h5", "out.h5", "w.npy"]
        os.remove("out.h5")
        if killed >= kills:
            break


def die_at_file_operation(number, options):
    calls = itertools.count()

    def deadly(function):
        return lambda *a, **k: os._exit(9) if next(calls) == number else function(*a, **k)

    for name in ("pwrite", "fsync", "fdatasync", "replace", "unlink", "mkdir", "rmdir"):
        setattr(os, name, deadly(getattr(os, name)))
    loop.SYNC_SECONDS = (0, 0)
    hpcwino.run("small.h5", "out.h5", BOX, **options)
    os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("compress", [None, "gzip"])
def test_a_kill_at_each_file_operation_loses_nothing(compress):
    write("small.h5", X[:2])
    options = {"memory": "500K", "compress": compress, "quiet": True, "io_threads": False}
    for number in itertools.count():
        if not (child := os.fork()):
            try:
                die_at_file_operation(number, options)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        if Path("out.h5").exists():
            assert_same_bits(read("out.h5"), BOX(X[:2]))
        hpcwino.run("small.h5", "out.h5", BOX, **options)
        assert_same_bits(read("out.h5"), BOX(X[:2]))
        assert sorted(os.listdir()) == ["in.h5", "out.h5", "small.h5"]
        os.remove("out.h5")
        if status == 0:
            break
    assert number > 15


@pytest.mark.parametrize("extra", [[], ["--compress", "zstd"], ["--overwrite"]])
def test_only_the_remaining_blocks_are_computed(extra):
    with counted_blocks() as unbroken:
        succeed(*JOB[:2], "unbroken.h5", *JOB[3:], *extra)
    stop_early(*extra)
    with counted_blocks() as rest:
        succeed(*JOB, *extra, "--memory", "1G")
    assert len(rest) == len(unbroken) - 2 > 0
    assert_same_bits(read("out.h5"), read("unbroken.h5"))


def test_a_block_is_not_marked_before_it_is_synced(monkeypatch):
    calls = itertools.count()

    def failing_once(descriptor):
        if next(calls) == 0:
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fdatasync", failing_once)
    assert cli(*JOB).status == 1
    assert Path("out.h5.progress/ledger").read_bytes() == b""


def test_a_damaged_spool_is_redone():
    stop_early("--compress", "gzip")
    [spool] = Path("out.h5.progress").glob("*.spool")
    data = bytearray(spool.read_bytes())
    data[100] ^= 1
    spool.write_bytes(data)
    outcome = cli(*JOB, "--compress", "gzip")
    assert outcome.status == 1 and "damaged" in outcome.err and not Path("out.h5").exists()
    succeed(*JOB, "--compress", "gzip")
    assert_same_bits(read("out.h5"), BOX(X))


def test_other_work_is_never_reused(monkeypatch):
    stop_early()
    assert "other options" in refusal(*JOB, "--post", "abs")
    assert "other options" in refusal(*JOB, "--out-dtype", "float16")
    assert "other weights" in refusal(*JOB, "--kernel", "box:5")
    assert "fixed its size" in refusal(*JOB, "--memory", "10K")
    with monkeypatch.context() as patch:
        patch.setattr(identity, "VERSION", "99")
        assert "other kernels" in refusal(*JOB)
    with h5py.File("in.h5", "r+") as file:
        file["x"][0] = 7
    assert "another source" in refusal(*JOB)
    succeed(*JOB, "--overwrite")
    assert_same_bits(read("out.h5"), BOX(read("in.h5", "x")))


@pytest.mark.parametrize("remove", [lambda: os.remove("out.h5.partial"), lambda: shutil.rmtree("out.h5.progress")])
def test_half_of_the_saved_state_is_not_trusted(remove):
    stop_early()
    remove()
    assert "earlier runs" not in succeed(*JOB).out
    assert_same_bits(read("out.h5"), BOX(X))


def test_a_source_that_changes_during_the_run_fails_it(monkeypatch):
    apply = WindowPlan.apply
    monkeypatch.setattr(WindowPlan, "apply", lambda *a: os.utime("in.h5", (1, 1)) or apply(*a))
    outcome = cli(*JOB)
    assert outcome.status == 1 and "changed while the job ran" in outcome.err
    assert not Path("out.h5").exists()


def test_a_finished_job_says_so_and_changes_nothing():
    succeed(*JOB, "--report", "run.json")
    before = snapshot()
    assert "already the finished result" in succeed(*JOB, "--memory", "1G", "--report", "run.json").out
    assert snapshot() == before
    assert "other options" in refusal(*JOB, "--post", "abs")


def test_overwrite_keeps_the_old_result_until_the_end():
    succeed(*JOB)
    stop_early("--post", "abs", "--overwrite")
    assert_same_bits(read("out.h5"), BOX(X))
    succeed(*JOB, "--post", "abs", "--overwrite")
    assert_same_bits(read("out.h5"), np.abs(BOX(X)))


def test_overwrite_replaces_nothing_but_a_result():
    succeed(*JOB)
    assert "not an hpcwino result at /other" in refusal(*JOB[:2], "out.h5:/other", *JOB[3:], "--overwrite")
    assert "is an input" in refusal("run", "out.h5", *JOB[2:], "--overwrite")
    assert "is an input" in refusal(*JOB, "--kernel", "out.h5", "--overwrite", "--memory", "1G")
    write("out.h5", [1], "notes/mine")
    assert "holds more than the result (/notes)" in refusal(*JOB, "--overwrite")


@pytest.mark.parametrize("name", ["out.h5", "out.h5.partial", "out.h5.progress", "out.h5.progress/mine", "run.json"])
def test_other_files_in_the_way_are_kept(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine")
    assert name.split("/")[0] in refusal(*JOB, "--overwrite", "--report", "run.json")


def test_a_restart_waits_for_a_dying_jobs_lock():
    stop_early()
    with open("out.h5.progress/lock") as lock, pytest.MonkeyPatch.context() as patch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        patch.setattr(time, "sleep", lambda _: lock.close())
        assert "earlier runs" in succeed(*JOB).out


def test_a_file_system_without_locks(monkeypatch):
    open_file = h5py.File.__init__

    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    def without_locks(file, name, *arguments, locking=None, **options):
        if locking is None and isinstance(name, str | Path):
            no_locks()
        open_file(file, name, *arguments, locking=locking, **options)

    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", no_locks)
        patch.setattr(h5py.File, "__init__", without_locks)
        stop_early()
        assert "other options" in refusal(*JOB, "--post", "abs")
        succeed(*JOB)
    assert_same_bits(read("out.h5"), BOX(X))


def test_no_thread_is_started_on_request(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("a process was started"))
    succeed(*JOB, "--no-io-threads", "--compress", "gzip", "--threads", 2)
    assert_same_bits(read("out.h5"), BOX(X))
