"""Whole programs of the cross builds, on emulated Arm CPUs."""

import json
import os
import subprocess

import h5py
import numpy as np
import pytest
from support.convolution import ORDINARY, worst_error
from support.cross_builds import ROOT, built_file

from hpcwino.engine.machine import MACHINES

pytestmark = pytest.mark.cross_built

HPCWINO = ["-m", "hpcwino"]
JOB = [
    *HPCWINO,
    "run",
    "in.h5",
    "out.h5",
    "--filters",
    "w.npy",
    "--algorithm",
    "winograd:6",
    "--report",
    "r.json",
]


def emulate(*arguments, build="a64fx", ranks=0, status=0, **variables):
    launcher = ["mpiexec", "-n", str(ranks)] if ranks else []
    done = subprocess.run(
        [*launcher, built_file("arm/python"), *arguments],
        env={**os.environ, "PYTHONPATH": str(built_file(f"{build}/lib")), **variables},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture
def finish(tmp_path, monkeypatch):
    """Lays out a job. Its function checks and removes the result, and returns it and the report."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x, filters = (rng.standard_normal(shape, np.float32) for shape in [(3, 37, 20, 25), (19, 37, 3, 3)])
    x[1, 2, 3, 4] = 1e9
    np.save("w.npy", filters)
    with h5py.File("in.h5", "w") as file:
        file["x"] = x

    def check():
        with h5py.File("out.h5") as file:
            y = file["data"][...]
        assert worst_error(y, x, filters) <= ORDINARY
        os.remove("out.h5")
        return y, json.loads((tmp_path / "r.json").read_text())

    return check


def test_two_ranks_give_the_bits_of_one(finish):
    emulate(*JOB, ranks=2)
    on_two, report = finish()
    assert (report["ranks"], report["plan"]["isa"], report["plan"]["sector_mode"]) == (2, "sve512", "off")
    assert report["plan"]["sector_bytes"] == MACHINES["a64fx"].sector and report["counts"]["redone_tiles"] > 0
    assert report["blocks"]["per_rank"]["min"] > 0
    emulate(*JOB, "--threads", "2")
    assert np.array_equal(finish()[0], on_two)


def test_the_machine_is_the_one_that_dry_runs_plan_for():
    program = "from hpcwino.engine.machine import this_machine; print(this_machine())"
    assert emulate("-c", program).stdout.strip() == str(MACHINES["a64fx"])


@pytest.mark.parametrize("cpu", ["a64fx,sve256=on", "max,sve-default-vector-length=128", "neoverse-n1"])
def test_other_vector_lengths_get_neon(cpu):
    program = "from hpcwino.engine import available_isas; print(*available_isas())"
    assert emulate("-c", program, QEMU_CPU=cpu).stdout.split() == ["neon"]


def test_a_job_at_256_bits_runs_on_neon_and_cannot_be_forced_to_sve(finish):
    refusal = emulate(*JOB, status=2, QEMU_CPU="a64fx,sve256=on", HPCWINO_ISA="sve512").stderr
    assert "can run only: neon" in refusal
    emulate(*JOB, QEMU_CPU="a64fx,sve256=on")
    assert finish()[1]["plan"]["isa"] == "neon"


def test_closed_sector_registers_are_an_error_and_no_crash(finish):
    refusal = emulate(*JOB, "--sector", "tags", status=2, QEMU_STRACE="1").stderr
    assert "--- SIGILL" in refusal and "has not opened the sector registers" in refusal
    assert not os.path.exists("out.h5")
    facts = json.loads(emulate(*HPCWINO, "info", "--json").stdout)
    assert (facts["sector_mode"], facts["available_sector_modes"]) == ("off", ["off"])


def test_a_gcc_build_has_no_pragmas(finish):
    assert "CC=fcc" in emulate(*JOB, "--sector", "pragma", status=2).stderr


def test_a_fujitsu_build_uses_the_pragmas_unless_told_not_to(finish):
    assert "pragma mode" in emulate(*JOB, build="fujitsu").stdout
    with_pragmas, report = finish()
    assert (report["plan"]["sector_mode"], report["io_threads"]) == ("pragma", False)
    emulate(*JOB, "--sector", "off", build="fujitsu")
    without, report = finish()
    assert report["plan"]["sector_mode"] == "off" and np.array_equal(with_pragmas, without)


@pytest.mark.parametrize("build, timed", [("a64fx", "off"), ("fujitsu", "pragma")])
def test_the_check_job_passes(build, timed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)  # mpi4py would drop the build from sys.path
    lines = emulate("-m", "mpi4py", ROOT / "jobs/a64fx-check.py", "--small", build=build, ranks=2).stdout.splitlines()
    assert lines[-1] == "All checks passed." and f" {timed} " in lines[-2]
    assert not list(tmp_path.iterdir())
