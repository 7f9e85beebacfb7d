"""Files that an earlier release stored still open, verify and count as finished."""

import hashlib
import json
import os
import shlex
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.jobs import cli, exact_layer, read, refusal, snapshot, succeed

import hpcwino

FOLDER = Path(__file__).with_name("format-1")
MADE_IN = "/srv/released"
COMMANDS = json.loads((FOLDER / "commands.json").read_text())
RESULTS = {target: shlex.split(line) for target, line in COMMANDS["results"].items()}
MISPLACED_BOXES = ("even-box-valid.h5", "even-box-unflipped.h5")  # a row too few; shifted by one


@pytest.fixture(autouse=True)
def copied(in_tmp_path):
    shutil.copytree(FOLDER, ".", dirs_exist_ok=True)


def source_digest(record):
    """As format 1 defines it."""
    source = record["source"]
    files = [[file["path"], file["size"], file["modified_ns"]] for file in source["files"]]
    return hashlib.sha256(json.dumps([source["dataset"], source["shape"], files]).encode()).hexdigest()


def as_if_made_here(target):
    """A record holds its source's path and time, which a checkout does not keep. All else stays."""
    with h5py.File(target.partition(":")[0], "r+") as file:
        text = file["hpcwino"].attrs["record"]
        assert json.loads(text)["fingerprint"]["source"] == source_digest(json.loads(text))
        record = json.loads(text.replace(MADE_IN, os.path.realpath(".")))
        record["fingerprint"]["source"] = source_digest(record)
        file["hpcwino"].attrs["record"] = json.dumps(record)
    for source in record["source"]["files"]:
        os.utime(source["path"], ns=(source["modified_ns"],) * 2)


@pytest.mark.parametrize("target", RESULTS)
def test_a_result_verifies_and_a_wrong_value_in_it_does_not(target):
    succeed("verify", target, "--all")
    path, _, name = target.partition(":")
    with h5py.File(path, "r+") as file:
        dataset = file[name or "data"]
        dataset[tuple(np.argwhere(np.isfinite(dataset[...]))[-1])] += 1
    assert cli("verify", target, "--all").status == 1


@pytest.mark.parametrize("target", MISPLACED_BOXES)
def test_a_result_that_was_wrong_is_not_taken_for_the_right_one(target):
    as_if_made_here(target)
    assert "other weights" in refusal(*RESULTS[target])
    succeed(*RESULTS[target], "--overwrite")


@pytest.mark.parametrize("target", [target for target in RESULTS if target not in MISPLACED_BOXES])
def test_a_result_counts_as_finished(target):
    as_if_made_here(target)
    before = snapshot()
    assert "already the finished result" in succeed(*RESULTS[target]).out
    assert snapshot() == before


@pytest.mark.parametrize(
    ("target", "source", "operation"),
    [
        ("gaussian-volume.h5", "in.h5:/stack", lambda: hpcwino.Kernel("gaussian:0.5,0,1", boundary="wrap")),
        ("even-box.h5", "in.h5:/stack", lambda: hpcwino.Kernel("box:4")),
        ("separable-array.h5", "in.h5:/stack", lambda: hpcwino.Kernel(np.load("separable.npy"))),
        ("from-winograd-bank.h5", "in.h5:/images", lambda: hpcwino.Conv.load("winograd-bank.h5")),
        ("patches.h5", "in.h5:/images", lambda: hpcwino.Network("normalised.onnx", block=8, halo=2)),
    ],
)
def test_a_result_counts_as_finished_in_python(target, source, operation):
    as_if_made_here(target)
    assert hpcwino.run(source, target, operation())["status"] == "already done"


@pytest.mark.parametrize(("target", "kernel"), [("even-box.h5", "box:5"), ("gaussian.h5", "gaussian:1.51")])
def test_another_job_is_not_taken_for_it(target, kernel):
    as_if_made_here(target)
    words = RESULTS[target].copy()
    words[words.index("--kernel") + 1] = kernel
    assert "other weights" in refusal(*words)
    succeed(*words, "--overwrite")
    succeed("verify", target)


def test_a_result_is_drawn():
    pytest.importorskip("matplotlib")
    succeed("view", "ocean.nc", "-o", "ocean.png")
    assert Path("ocean.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("bank", "has_bias", "kept"), [("winograd-bank.h5", True, ...), ("direct-bank.h5", False, np.s_[..., 1::2, ::2])]
)
def test_a_bank_gives_its_layer(bank, has_bias, kept):
    x, bias = read("in.h5", "images"), np.load("bias.npy") * has_bias
    exact, bound = (array[kept] for array in exact_layer(x, np.load("filters.npy"), bias))
    succeed("transform", bank, "again.h5")
    succeed("run", "in.h5:/images", "out.h5", "--filters", bank)
    for result in (hpcwino.Conv.load(bank)(x), hpcwino.Conv.load("again.h5")(x), read("out.h5")):
        assert (np.abs(result - exact) <= bound).all()


def test_a_report_is_known_as_one_and_replaced():
    succeed("run", "in.h5:/stack", "out.h5", "--kernel", "box:3", "--report", "report.json")
    assert json.loads(Path("report.json").read_text())["operation"]["kind"] == "kernel"


def test_a_study_is_reported_and_not_measured_again():
    pytest.importorskip("matplotlib")
    settings = Path("study/study.json")
    settings.write_text(settings.read_text().replace(MADE_IN, os.getcwd()))
    records = {path: path.read_bytes() for path in Path("study").glob("*/run-1.json")}
    assert "All 2 runs gave the same output" in succeed("report", "study").out
    assert "running" not in succeed(*shlex.split(COMMANDS["study"])).err
    assert len(records) == 2 and all(path.read_bytes() == content for path, content in records.items())
