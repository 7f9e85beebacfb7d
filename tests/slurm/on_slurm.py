"""Tests that submit real jobs. `make test-slurm` runs them beside a private Slurm."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.batch import (
    JOB,
    PATIENT,
    assert_continued_to_the_right_result,
    csv_rows,
    make_job,
    wait_for_both_ranks,
)

from hpcwino.cli import main

HPCWINO = shlex.join([sys.executable, "-m", "hpcwino"])


@pytest.fixture(autouse=True)
def on_the_private_slurm(tmp_path, monkeypatch):
    assert os.environ.get("HPCWINO_PRIVATE_SLURM"), "run these through tests/slurm/with-slurm"
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HPCWINO_SITE", raising=False)
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"):
        monkeypatch.setenv(name, "1")


def ask(*command):
    return subprocess.check_output(command, text=True).strip()


def wait_for_an_empty_queue():
    deadline = time.monotonic() + 180
    while queue := ask("squeue", "--noheader"):
        assert time.monotonic() < deadline, queue
        time.sleep(0.3)


def write_job(capsys, program, *arguments, launcher="srun --mpi=pmi2"):
    Path("site.toml").write_text(f"""
        scheduler = "slurm"
        queue = "test"
        ranks_per_node = 2
        launcher = "{launcher}"
        program = '''{program} '''
    """)
    assert main(["job", "--site", "site.toml", "--ranks", "2", "--", *JOB, *arguments]) == 0
    Path("job.sh").write_text(capsys.readouterr().out)


def test_a_study_with_no_site_file(tmp_path, capsys):
    make_job(tmp_path)
    options = ["--scheduler", "slurm", "--ranks", "1,2", "--repeats", "2", "--submit"]
    assert main(["scale", "study", *options, "--", *JOB]) == 0
    wait_for_an_empty_queue()
    assert main(["report", "study"]) == 0
    assert "All 4 runs gave the same output" in capsys.readouterr().out
    assert [row["status"] for row in csv_rows("study").values()] == ["ok", "ok"]
    assert {path.name for path in tmp_path.iterdir()} == {"in.h5", "w.npy", "study"}


@pytest.mark.parametrize("launcher", ["srun", "mpiexec", *os.environ.get("HPCWINO_TEST_OPEN_MPI", "").split()])
def test_each_rank_has_its_own_core(tmp_path, capsys, launcher):
    write_job(capsys, "sh -c 'grep Cpus_allowed_list /proc/self/status'", launcher=launcher)
    ask("sbatch", "--wait", "--output=cores", "job.sh")
    assert len(set(Path("cores").read_text().splitlines())) == 2


def test_a_job_that_is_warned_of_its_limit_finishes_when_submitted_again(tmp_path, capsys):
    x, filters = make_job(tmp_path, (6, 16, 150, 200))
    write_job(capsys, PATIENT, "--report", "run.json")
    job = ask("sbatch", "--parsable", "--output=first", "job.sh")
    wait_for_both_ranks(tmp_path)
    # With its limit brought this near, Slurm itself sends the signal that the script asked for.
    ask("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    wait_for_an_empty_queue()
    assert "ExitCode=75:0" in ask("scontrol", "show", "job", job), Path("first").read_text()
    assert not Path("out.h5").exists()
    ask("sbatch", "--wait", "job.sh")
    assert_continued_to_the_right_result(tmp_path, x, filters)
    ask("sbatch", "--wait", "--output=third", "job.sh")
    assert "Nothing to do" in Path("third").read_text()


def test_mpiexec_as_the_launcher(tmp_path, capsys):
    make_job(tmp_path)
    write_job(capsys, HPCWINO, "--report", "run.json", launcher="mpiexec")
    ask("sbatch", "--wait", "job.sh")
    assert json.loads(Path("run.json").read_text())["ranks"] == 2


@pytest.mark.parametrize("plugin", ["none", "pmi2"])
def test_the_shell_of_srun_is_named_and_the_advice_works(tmp_path, plugin):
    make_job(tmp_path)
    run = f"{HPCWINO} run {shlex.join(JOB)}"
    Path("typed").write_text(f"""
        {run} 2>refusal
        srun --overlap --mpi=pmi2 --ntasks=2 {run} --report run.json
    """)
    # Only the first task has a terminal; the other shells find no input and end.
    shell = f"srun --ntasks=2 --mpi={plugin} --pty bash --norc"
    subprocess.run(["script", "-qec", shell, "/dev/null"], input=b". ./typed; exit\n", timeout=120, check=True)
    assert "`srun --pty` is one of 2 tasks" in Path("refusal").read_text()
    assert "different MPIs" not in Path("refusal").read_text()
    assert json.loads(Path("run.json").read_text())["ranks"] == 2
