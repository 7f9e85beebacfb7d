"""Files, commands and real ranks for the tests of whole jobs."""

import contextlib
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pytest

from hpcwino.cli import main

REPOSITORY = Path(__file__).resolve().parents[2]
FAULTY = Path(__file__).with_name("faulty_hpcwino.py")
# Open MPI reads these; other launchers ignore them.
LAUNCHER_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def errors(self):
        return [line for line in self.err.splitlines() if line.startswith("error:")]


def cli(*words):
    """The command line, in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(list(map(str, words)))
    return Outcome(status, out.getvalue(), err.getvalue())


def succeed(*words):
    outcome = cli(*words)
    assert outcome.status == 0, outcome.out + outcome.err
    return outcome


def refusal(*words):
    """The one message of a command that must be refused, and must leave the current folder as it was."""
    before = snapshot()
    outcome = cli(*words)
    assert (outcome.status, len(outcome.err.splitlines())) == (2, 1), outcome.out + outcome.err
    assert snapshot() == before
    return outcome.err


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def start(ranks, *words, program=("-m", "hpcwino"), wrapper=(), **variables):
    """Python on so many ranks or, for 0, without a launcher."""
    launcher = [shutil.which("mpiexec") or Path(sys.executable).with_name("mpiexec"), "-n", ranks]
    command = list(map(str, [*(launcher if ranks else []), *wrapper, sys.executable, *program, *words]))
    settings = {**os.environ, "OMP_NUM_THREADS": "1", **LAUNCHER_SETTINGS, **variables}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=settings, text=True, **pipes)


def finish(process, seconds=120):
    try:
        out, err = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        process.terminate()
        pytest.fail(f"the job hung: {process.communicate()}")
    return Outcome(process.returncode, out, err)


def launch(ranks, *words, status=0, **settings):
    outcome = finish(start(ranks, *words, **settings))
    assert outcome.status == status, outcome.out + outcome.err
    return outcome


def write(path, data, name="x", attrs=(), **options):
    with h5py.File(path, "a") as file:
        file.create_dataset(name, data=data, **options).attrs.update(attrs)


def read(path, name="data"):
    with h5py.File(path) as file:
        return file[name][...]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_same_bits(one, other):
    assert (one.shape, one.dtype) == (other.shape, other.dtype)
    assert one.tobytes() == other.tobytes()


def exact_layer(x, filters, bias):
    """The float64 result of a zero-padded 3×3 layer, and the promised bound around it."""

    def layer(x, filters, bias):
        padded, (height, width) = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), x.shape[2:]
        terms = (
            np.tensordot(filters[:, :, i, j], padded[:, :, i : i + height, j : j + width], (1, 1))
            for i, j in np.ndindex(3, 3)
        )
        return sum(terms).swapaxes(0, 1) + bias[:, None, None]

    arrays = [np.asarray(array, np.float64) for array in (x, filters, bias)]
    return layer(*arrays), 3e-4 * layer(*map(np.abs, arrays))


def real_file(name):
    path = REPOSITORY.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not here")
    return path
