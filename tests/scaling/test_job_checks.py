"""`hpcwino job` refuses what would fail only after the wait in a queue."""

from pathlib import Path

import pytest
from support.batch import JOB, make_job

from hpcwino.cli import main

FILES = JOB[:2]


@pytest.fixture
def job(capsys):
    def write(*arguments, options=("--scheduler", "slurm")):
        return main(["job", *options, "--ranks", "8", "--", *arguments]), *capsys.readouterr()

    return write


def assert_refused(outcome, message):
    status, script, err = outcome
    assert (status, script, len(err.splitlines())) == (2, "", 1) and message in err


@pytest.mark.parametrize("files_exist", [False, True])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*JOB, "--post", "sqrt"], "unknown post step 'sqrt'"),
        ([*JOB, "--post", "relu", "--post", "log"], "--post"),
        ([*JOB, "--boundary", "mirrored"], "boundary"),
        ([*JOB, "--stride", "0"], "stride"),
        ([*JOB, "--groups", "0"], "groups"),
        ([*JOB, "--algorithm", "fast"], "algorithm"),
        ([*JOB, "--missing", "renormalize"], "--missing goes with"),
        ([*FILES, "--kernel", "gauss:2"], "unknown kernel"),
        ([*FILES, "--kernel", "k.npy", "--missing", "skip"], "missing"),
        ([*FILES, "--model", "net.onnx", "--pre", "sqrt"], "unknown pre step"),
    ],
)
def test_bad_options(job, tmp_path, files_exist, arguments, message):
    if files_exist:
        make_job(tmp_path)
    assert_refused(job(*arguments), message)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.h5:/image", *JOB[1:]], "/image"),
        ([JOB[0], "in.h5:/features", *JOB[2:]], "is an input"),
        ([*JOB, "--axes", "nyxc"], "channels"),
        ([*JOB, "--chunks", "1,1"], "--chunks"),
        ([*JOB, "--copy", "/absent"], "/absent"),
        ([*JOB, "--memory", "1K"], "--memory"),
    ],
)
def test_options_that_do_not_fit_the_files(job, tmp_path, arguments, message):
    make_job(tmp_path)
    assert_refused(job(*arguments), message)


def test_a_sound_job_is_written_in_silence_and_touches_nothing(job, tmp_path):
    make_job(tmp_path)
    status, script, err = job(*JOB, "--sector", "pragma", "--report", "run.json", options=["--scheduler", "pjm"])
    assert (status, err) == (0, "") and script.startswith("#!/bin/bash")
    assert {path.name for path in tmp_path.iterdir()} == {"in.h5", "w.npy"}


@pytest.mark.parametrize(
    "arguments",
    [
        [*JOB, "--stride", "1,2,2", "--groups", "4", "--bias", "b.npy"],
        [*JOB, "--algorithm", "winograd:6"],
        [*FILES, "--kernel", "box:3"],
        [*FILES, "--kernel", "k.h5:/k", "--boundary", "wrap,edge,edge", "--missing", "renormalize"],
        [*FILES, "--model", "net.onnx", "--post", "relu"],
    ],
)
def test_files_that_do_not_exist_yet_get_a_warning(job, arguments):
    status, script, err = job(*arguments)
    assert status == 0 and "#SBATCH" in script and "checked only in part" in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no settings"),
        ("# to be filled in\n", "holds no settings"),
        ('directives = ["--qos=debug"]', "but no scheduler"),
        ('time = "06:00:00"', "but no scheduler"),
        ('scheduler = "slurm"\ndirectives = ["#SBATCH --qos=debug"]', 'no "#" in front'),
    ],
)
def test_site_files_whose_directives_would_be_lost(job, text, message):
    Path("site.toml").write_text(text)
    assert_refused(job(*JOB, options=["--site", "site.toml"]), message)
