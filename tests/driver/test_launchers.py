"""Launchers other than a plain mpiexec, and shells that only look like a rank."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.jobs import launch, noise, write

from hpcwino.driver.cluster.launcher import announced_rank, announced_size

JOB = ["run", "in.h5", "out.h5", "--kernel", "box:3"]
SRUN_SHELL = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"}


@pytest.fixture(autouse=True)
def source(in_tmp_path):
    write("in.h5", noise(4, 30, 40))


def test_hydra_with_a_pmi_port_starts_one_job():
    mpiexec = shutil.which("mpiexec") or Path(sys.executable).with_name("mpiexec")
    if "HYDRA" not in subprocess.check_output([mpiexec, "--version"], text=True):
        pytest.skip("needs MPICH's mpiexec")
    command = [mpiexec, "-pmi-port", "-n", "2", sys.executable, "-m", "hpcwino", *JOB, "--report", "run.json"]
    subprocess.run(command, check=True, timeout=120)
    assert json.loads(Path("run.json").read_text())["ranks"] == 2


@pytest.mark.parametrize("outer", [{}, SRUN_SHELL], ids=["alone", "inside srun"])
@pytest.mark.parametrize(
    "variables",
    [
        {"PMI_ID": "2", "MPIRUN_NPROCS": "3"},
        {"PMI_ID": "2", "MPI_LOCALNRANKS": "3"},
        {"MV2_COMM_WORLD_RANK": "2", "MV2_COMM_WORLD_SIZE": "3"},
        {"JSM_NAMESPACE_RANK": "2", "JSM_NAMESPACE_SIZE": "3"},
        {"PALS_RANKID": "2", "PALS_LOCAL_SIZE": "3"},
    ],
    ids=["mpirun_rsh", "pmi-port", "mvapich", "jsrun", "pals"],
)
def test_the_innermost_launcher_is_seen(monkeypatch, outer, variables):
    for name, value in (outer | variables).items():
        monkeypatch.setenv(name, value)
    assert (announced_rank(), announced_size()) == (2, 3)


def test_the_shell_of_srun_is_named_as_the_cause():
    [error] = launch(0, *JOB, status=2, **SRUN_SHELL).errors
    assert "`srun --pty` is one of 4 tasks" in error and "srun --overlap" in error


def test_a_command_typed_in_that_shell_is_refused_before_mpi_waits_for_the_others():
    # As srun does, make the terminal that of a session, whose leader is the task.
    leader, terminal = pty.openpty()
    shell = f'exec <{os.ttyname(terminal)}; export SLURM_TASK_PID=$$; set -m; "$@"; exit $?'
    command = ["bash", "-c", shell, "bash", sys.executable, "-m", "hpcwino", *JOB]
    result = subprocess.run(
        command, env=os.environ | SRUN_SHELL, start_new_session=True, capture_output=True, text=True, timeout=120
    )
    os.close(leader)
    os.close(terminal)
    assert result.returncode == 2
    assert "srun --pty" in result.stderr and "different MPIs" not in result.stderr


def test_mpiexec_works_in_that_shell():
    launch(2, *JOB, **SRUN_SHELL)
