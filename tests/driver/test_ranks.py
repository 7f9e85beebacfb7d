"""What can happen to a job on real ranks."""

import json
import os
import signal
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.jobs import FAULTY, assert_same_bits, cli, finish, launch, noise, read, start, succeed, write

import hpcwino

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = noise(60, 100, 110)
JOB = ("run", "in.h5", "out.h5", "--kernel", "box:3", "--memory", "500K", "--report", "run.json")


@pytest.fixture(autouse=True)
def source(in_tmp_path):
    write("in.h5", X, chunks=(1, 100, 110), compression="gzip")


def check_that_it_continues(*extra):
    assert not Path("out.h5").exists()
    succeed(*JOB, *extra)
    blocks = json.loads(Path("run.json").read_text())["blocks"]
    assert 0 < blocks["reused"] == blocks["total"] - blocks["computed"] < blocks["total"]
    assert_same_bits(read("out.h5"), hpcwino.Kernel("box:3")(X))


def start_slowly(ranks):
    """Returns the launcher, and the ranks' process ids, once all are computing."""
    process = start(ranks, "slow", *JOB, program=[FAULTY])
    paths = [Path(f"{rank}.pid") for rank in range(max(ranks, 1))]
    while not all(path.exists() for path in paths):
        assert process.poll() is None, finish(process)
        time.sleep(0.02)
    return process, [int(path.read_text()) for path in paths]


@pytest.mark.parametrize("extra", [[], ["--compress", "zstd"]])
def test_more_ranks_than_blocks(extra):
    write("tiny.h5", [[3.0, 6.0]])
    launch(3, "run", "tiny.h5", "out.h5", "--kernel", "box:3", *extra)
    pytest.importorskip("hdf5plugin")
    np.testing.assert_allclose(read("out.h5"), [[4, 5]])


@pytest.mark.parametrize(
    ("mishap", "extra", "message"),
    [
        ("raise", [], "rank 1: RuntimeError: the rank is on fire"),
        ("raise first", [], "rank 0: RuntimeError: the rank is on fire"),
        ("full", [], "cannot write out.h5.partial"),
        ("full", ["--compress", "gzip"], "cannot write out.h5.partial"),
    ],
)
def test_a_failure_ends_the_job_with_one_message(mishap, extra, message):
    outcome = launch(3, mishap, *JOB, *extra, program=[FAULTY], status=1)
    assert len(outcome.errors) == 1 and message in outcome.errors[0], outcome.err
    assert "Traceback" not in outcome.err
    check_that_it_continues(*extra)


def test_a_failure_does_not_wait_for_a_rank_that_hangs():
    outcome = finish(start(3, "hang", *JOB, program=[FAULTY]))
    assert outcome.status != 0 and len(outcome.errors) == 1
    check_that_it_continues()


def test_a_broadcast_that_fails_on_one_rank_ends_the_job():
    outcome = finish(start(3, "deaf", *JOB, program=[FAULTY]))
    assert outcome.status != 0 and "rank 1 failed in a broadcast" in outcome.err
    assert not Path("out.h5").exists()


def test_a_rank_that_dies_ends_the_job():
    assert finish(start(2, "die", *JOB, program=[FAULTY])).status != 0
    check_that_it_continues()


def test_a_corrupt_chunk_is_located():
    with h5py.File("in.h5", "r+") as file:
        file["x"].id.write_direct_chunk((50, 0, 0), b"not deflate")
    [error] = launch(2, *JOB, status=1).errors
    assert "in.h5:/x cannot be read within [50:51" in error
    assert not Path("out.h5").exists()


def test_bad_input_gets_one_message_and_makes_no_file():
    for words in (["in.h5:/y", "out.h5", "--kernel", "box:3"], ["in.h5", "out.h5", "--colonel"]):
        assert len(launch(3, "run", *words, status=2).errors) == 1
    assert os.listdir() == ["in.h5"]


def test_sigusr1_stops_with_75_and_a_second_job_is_kept_out():
    process, _ = start_slowly(2)
    second = cli(*JOB)
    process.send_signal(signal.SIGUSR1)
    outcome = finish(process)
    assert second.status == 2 and "another job is writing out.h5" in second.err
    assert outcome.status == 75 and outcome.err.count("The same command continues") == 1
    assert json.loads(Path("run.json").read_text())["status"] == "stopped"
    check_that_it_continues()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("ranks", [0, 2])
def test_other_signals_leave_it_resumable(ranks, number):
    process, pids = start_slowly(ranks)
    for pid in pids:
        os.kill(pid, number)
    outcome = finish(process)
    assert outcome.status == 128 + number and "Traceback" not in outcome.err
    check_that_it_continues()


def test_a_launcher_of_another_mpi_is_refused():
    [error] = launch(0, *JOB, status=2, SLURM_STEP_NUM_TASKS="4", SLURM_PROCID="0").errors
    assert "started 4 ranks" in error and "different MPIs" in error and "MPI4PY_LIBMPI" in error
    assert "MPICH" in error or "Open MPI" in error
    assert os.listdir() == ["in.h5"]


def test_without_an_mpi_library_one_process_works_and_many_are_refused():
    Path("mpi4py").mkdir()
    Path("mpi4py/__init__.py").write_text("class rc: pass")
    Path("mpi4py/MPI.py").write_text("raise RuntimeError('cannot load MPI library')")
    if h5py.get_config().mpi:
        pytest.skip("this h5py needs MPI")
    path = os.pathsep.join([os.getcwd(), os.environ.get("PYTHONPATH", "")])
    assert "finds no MPI library" in launch(2, *JOB, status=2, PYTHONPATH=path).errors[0]
    launch(1, *JOB, PYTHONPATH=path)


def test_more_threads_than_cores_get_a_warning():
    outcome = succeed(*JOB, "--dry-run", "--memory", "1G", "--threads", os.cpu_count() + 11)
    assert "--bind-to" in outcome.err and "--cpus-per-task" in outcome.err


SCRIPT = """
import hpcwino, numpy
from mpi4py import MPI
world = MPI.COMM_WORLD
try:
    hpcwino.run("in.h5", "mixed.h5", hpcwino.Kernel(numpy.full((3, 3), world.rank + 1.0)))
except ValueError as error:
    assert "other weights" in str(error)
else:
    raise SystemExit("ranks with different weights were accepted")
try:
    hpcwino.run("in.h5", f"mixed{world.rank}.h5", hpcwino.Kernel("box:3"))
except ValueError as error:
    assert "MPI.COMM_SELF" in str(error)
else:
    raise SystemExit("ranks with different targets were accepted")
team = world.rank // 2
report = hpcwino.run("in.h5", f"{team}.h5", hpcwino.Kernel("box:3"), comm=world.Split(team), quiet=True)
assert report["ranks"] == 2 - team
"""


def test_python_runs_on_any_communicator():
    assert launch(3, program=["-c", SCRIPT]).out == ""
    assert_same_bits(read("0.h5"), read("1.h5"))
    assert not list(Path().glob("mixed*"))


def test_an_error_on_one_rank_between_the_steps_ends_the_job():
    outcome = finish(start(3, "stray", *JOB, program=[FAULTY]), seconds=60)
    [error] = outcome.errors
    assert outcome.status != 0 and "rank 1: ZeroDivisionError" in error


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_print_that_fails_ends_the_job():
    warned = "run", "in.h5", "out.h5", "--kernel", "box:3", "--threads", os.cpu_count() + 11
    assert finish(start(2, "mute", *warned, program=[FAULTY]), seconds=60).status != 0


FARM = """
import os, sys
from hpcwino.cli import main
task = os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
for command in sys.argv[1:]:
    kind, typo = [("kernel box:3", ""), ("filters w.npy", "--colonel")][int(task)]
    folder, *words = command.format(task, kind=kind, typo=typo).split()
    os.chdir(folder)
    print(f"status {main(['run', *words])}", flush=True)
"""


def test_a_task_farm_is_refused_and_told_how_to_farm():
    for task in (0, 1):
        write(f"in{task}.h5", X[task])
        Path(str(task)).mkdir()
    commands = {
        "source": ". in{0}.h5 out{0}.h5 --kernel box:3",
        "target": ". in0.h5 out{0}.h5 --kernel box:3",
        "--kernel": ". in0.h5 out.h5 --kernel gaussian:1.{0}",
        "--report": ". in0.h5 out.h5 --kernel box:3 --report {0}.json",
        "nothing as --kernel": ". in0.h5 out.h5 --{kind}",
        "--colonel": ". in0.h5 out.h5 --kernel box:3 {typo}",
        "1/out.h5 as target": "{0} ../in0.h5 out.h5 --kernel box:3",
    }
    before = sorted(Path().rglob("*"))
    outcome = launch(2, *commands.values(), program=["-c", FARM])
    assert outcome.out.count("status 2") == 2 * len(commands) and sorted(Path().rglob("*")) == before
    for name, error in zip(commands, outcome.errors, strict=True):
        assert name in error and ("HPCWINO_MPI=off" in error or name == "--colonel")
    assert launch(2, commands["source"], program=["-c", FARM], HPCWINO_MPI="off").out.count("status 0") == 2
    for task in (0, 1):
        assert_same_bits(read(f"out{task}.h5"), hpcwino.Kernel("box:3")(X[task]))
