"""Kills, and what may and may not be reused or replaced."""

import contextlib
import errno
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
from hpcwino.algorithms.program import ProgramPlan
from hpcwino.driver import checkpoints, identity
from hpcwino.storage import lease
from hpcwino.storage.lease import Lease

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = noise(24, 100, 110)
JOB = ("run", "in.h5", "out.h5", "--kernel", "box:3", "--memory", "800K", "--threads", "1")
BOX = hpcwino.Kernel("box:3", threads=1)


@pytest.fixture(autouse=True)
def source(in_tmp_path):
    write("in.h5", X)


@contextlib.contextmanager
def counted_blocks(stop_after=None):
    regions, apply = [], ProgramPlan.apply

    def counting(plan, x, region, out):
        regions.append(region)
        if len(regions) == stop_after:
            signal.raise_signal(signal.SIGUSR1)
        return apply(plan, x, region, out)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ProgramPlan, "apply", counting)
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

    for name in ("pwrite", "fsync", "fdatasync", "replace", "link", "unlink", "mkdir", "rmdir"):
        setattr(os, name, deadly(getattr(os, name)))
    checkpoints.SYNC_SECONDS = (0, 0)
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
        if next(calls) == 1:  # the first is for the new ledger
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fdatasync", failing_once)
    assert cli(*JOB).status == 1
    assert "earlier runs" not in succeed(*JOB).out


def work_file(pattern):
    [path] = Path("out.h5.progress").rglob(pattern)
    return path


def flip(path, at):
    with open(path, "r+b") as stream:
        at %= stream.seek(0, os.SEEK_END)
        os.pwrite(stream.fileno(), bytes([os.pread(stream.fileno(), 1, at)[0] ^ 1]), at)


def cut_and_regrow(path):
    size = os.path.getsize(path)
    os.truncate(path, min(size // 2, 70000))
    os.truncate(path, size)


# Each with the blocks that are still reused, of the four that were done.
DAMAGE = {
    "empty partial": (lambda: os.truncate("out.h5.partial", 0), 0),
    "short partial": (lambda: os.truncate("out.h5.partial", os.path.getsize("out.h5.partial") // 2), 0),
    "regrown partial": (lambda: cut_and_regrow("out.h5.partial"), 0),
    "garbled header": (lambda: flip("out.h5.partial", 30), 0),
    "garbled ledger": (lambda: work_file("ledger").write_bytes(random.Random(0).randbytes(5000)), 0),
    "ledger of ones": (lambda: work_file("ledger").write_bytes(b"\1" * 5000), 0),
    "no ledger": (lambda: work_file("ledger").unlink(), 0),
    "last entry": (lambda: flip(work_file("ledger"), -30), 3),
    "start of spool": (lambda: flip(work_file("*.spool"), 100), 3),
    "end of spool": (lambda: flip(work_file("*.spool"), -1), 3),
    "short spool": (lambda: os.truncate(work_file("*.spool"), work_file("*.spool").stat().st_size - 1), 3),
    "no spool": (lambda: work_file("*.spool").unlink(), 0),
    "litter": (lambda: Path("out.h5.progress/.DS_Store").write_text("icons"), 4),
}


@pytest.mark.parametrize("compress", [None, "gzip"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_what_is_in_doubt_is_redone(damage, compress, monkeypatch):
    monkeypatch.setattr(checkpoints, "SYNC_SECONDS", (0, 0))
    options = {"memory": "800K" if compress else "400K", "compress": compress, "quiet": True, "io_threads": False}
    with counted_blocks(stop_after=4), pytest.raises(hpcwino.Stopped):
        hpcwino.run("in.h5", "out.h5", BOX, **options)
    spoil, reused = DAMAGE[damage]
    spoil()
    assert hpcwino.run("in.h5", "out.h5", BOX, **options)["blocks"]["reused"] == reused
    assert_same_bits(read("out.h5"), BOX(X))
    assert sorted(os.listdir()) == ["in.h5", "out.h5"]


@contextlib.contextmanager
def at_blocks(actions):
    """Each action runs just before the block of its number is computed."""
    calls, apply = itertools.count(), ProgramPlan.apply

    def acting(*arguments):
        actions.get(next(calls), lambda: None)()
        return apply(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ProgramPlan, "apply", acting)
        yield


@pytest.mark.parametrize("extra", [[], ["--compress", "gzip"]])
@pytest.mark.parametrize("damage", ["short partial", "regrown partial", "start of spool"])
def test_work_that_is_damaged_during_the_run_is_not_published(damage, extra, monkeypatch):
    monkeypatch.setattr(checkpoints, "SYNC_SECONDS", (0, 0))
    with at_blocks({5: DAMAGE[damage][0]}):
        outcome = cli(*JOB, "--no-io-threads", *extra)
    assert outcome.status == 1 and "will be redone" in outcome.err and not Path("out.h5").exists()
    succeed(*JOB, *extra)
    assert_same_bits(read("out.h5"), BOX(X))


@pytest.mark.parametrize("restored_at", [4, None])
def test_blocks_of_a_source_that_was_cut_short_are_never_reused(restored_at, monkeypatch):
    """With its restoring, this is what `cp -p` does."""
    monkeypatch.setattr(checkpoints, "SYNC_SECONDS", (0, 0) if restored_at is None else (60, 60))
    shutil.copy2("in.h5", "backup.h5")
    with at_blocks({2: lambda: os.truncate("in.h5", 4096), restored_at: lambda: shutil.copy2("backup.h5", "in.h5")}):
        outcome = cli(*JOB, "--no-io-threads")
    assert outcome.status == 1 and "changed while the job ran" in outcome.err
    shutil.copy2("backup.h5", "in.h5")
    assert "earlier runs" not in succeed(*JOB, "--overwrite").out
    assert_same_bits(read("out.h5"), BOX(X))


def test_anothers_file_among_the_work_stays():
    stop_early()
    Path("out.h5.progress/notes.txt").write_text("mine")
    assert "earlier runs" in succeed(*JOB).out
    assert os.listdir("out.h5.progress") == ["notes.txt"]


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_as_target_stays_and_the_file_behind_it_is_written(exists):
    Path("disk").mkdir()
    if exists:
        succeed(*JOB[:2], "disk/real.h5", *JOB[3:], "--post", "abs")
    os.symlink("disk/real.h5", "out.h5")
    stop_early("--overwrite")
    assert sorted(os.listdir()) == ["disk", "in.h5", "out.h5"]  # the work is on the result's own disk
    succeed(*JOB, "--overwrite")
    assert os.readlink("out.h5") == "disk/real.h5" and os.listdir("disk") == ["real.h5"]
    assert_same_bits(read("disk/real.h5"), BOX(X))


def test_a_target_in_a_linked_folder():
    Path("disk").mkdir()
    os.symlink("disk", "scratch")
    succeed(*JOB[:2], "scratch/out.h5", *JOB[3:])
    assert os.listdir("disk") == ["out.h5"]
    assert_same_bits(read("disk/out.h5"), BOX(X))


@pytest.mark.parametrize("extra", [[], ["--overwrite"]])
def test_a_file_that_takes_the_targets_name_during_the_run_is_kept(extra):
    with at_blocks({2: lambda: Path("out.h5").write_text("mine")}):
        assert cli(*JOB, *extra).status == 1
    assert Path("out.h5").read_text() == "mine"
    os.remove("out.h5")
    with counted_blocks() as rest:
        succeed(*JOB, *extra)
    assert not rest
    assert_same_bits(read("out.h5"), BOX(X))


@pytest.mark.parametrize("compress", [[], ["--compress", "gzip"]])
@pytest.mark.parametrize("other", [[], ["--post", "abs", "--overwrite"]])
@pytest.mark.parametrize("finishes", [False, True])
def test_a_job_that_is_taken_for_dead_publishes_nothing(finishes, other, compress, monkeypatch):
    monkeypatch.setattr(Lease, "_is_alive", lambda *_: False)
    second = (lambda *extra: succeed(*JOB, *extra)) if finishes else stop_early
    with at_blocks({3: lambda: second(*other, *compress)}):
        outcome = cli(*JOB, "--no-io-threads", *compress)
    assert outcome.status == 1 and "another job has taken over out.h5" in outcome.err
    assert Path("out.h5").exists() == finishes
    succeed(*JOB, *other, *compress)
    assert_same_bits(read("out.h5"), np.abs(BOX(X)) if other else BOX(X))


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
    apply = ProgramPlan.apply
    monkeypatch.setattr(ProgramPlan, "apply", lambda *a: os.utime("in.h5", (1, 1)) or apply(*a))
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


def test_a_restart_waits_for_a_dying_job(monkeypatch):
    stop_early()
    dying = Lease(Path("out.h5.progress"), "0" * 16, threaded=False)
    monkeypatch.setattr(time, "sleep", lambda _: dying.end())
    assert "earlier runs" in succeed(*JOB).out


def test_a_job_on_another_node_is_known_by_its_renewals(monkeypatch):
    stop_early()
    monkeypatch.setattr(lease, "_host", lambda: None)
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.02)
    monkeypatch.setattr(lease, "EXIT_SECONDS", 0.1)
    running = Lease(Path("out.h5.progress"), "0" * 16, threaded=True)
    assert "another job is writing out.h5" in cli(*JOB).err
    running.end()
    monkeypatch.setattr(lease, "SILENCE_SECONDS", {True: 0.2, False: 0.2})
    Lease(Path("out.h5.progress"), "0" * 16, threaded=False)  # of a job that was killed
    assert "earlier runs" in succeed(*JOB).out
    assert sorted(os.listdir()) == ["in.h5", "out.h5"]


def test_a_file_system_without_hard_links(monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    stop_early()
    assert "other options" in refusal(*JOB, "--post", "abs")
    assert "earlier runs" in succeed(*JOB).out
    assert_same_bits(read("out.h5"), BOX(X))


def test_no_thread_is_started_on_request(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("a process was started"))
    succeed(*JOB, "--no-io-threads", "--compress", "gzip", "--threads", 2)
    assert_same_bits(read("out.h5"), BOX(X))
