"""Tests that submit real jobs. `make test-slurm` runs them beside a private Slurm."""

import os
import subprocess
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


@pytest.fixture(autouse=True)
def on_the_private_slurm(tmp_path, monkeypatch):
    assert os.environ.get("HPCWINO_PRIVATE_SLURM"), "run these through tests/slurm/with-slurm"
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HPCWINO_SITE", raising=False)


def ask(*command):
    return subprocess.check_output(command, text=True).strip()


def wait_for_an_empty_queue():
    deadline = time.monotonic() + 180
    while queue := ask("squeue", "--noheader"):
        assert time.monotonic() < deadline, queue
        time.sleep(0.3)


def write_job(capsys, program, *arguments):
    Path("site.toml").write_text(f"""
        scheduler = "slurm"
        queue = "test"
        ranks_per_node = 2
        launcher = "srun --mpi=pmi2"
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


def test_each_rank_has_its_own_core(tmp_path, capsys):
    write_job(capsys, "sh -c 'grep Cpus_allowed_list /proc/self/status'")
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
