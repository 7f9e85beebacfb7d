"""A small job for tests of job scripts and studies."""

import csv
import json
import shlex
import sys
import time
from pathlib import Path

import h5py
import numpy as np
from support.convolution import worst_error

JOB = ["in.h5:/images", "out.h5:/features", "--filters", "w.npy"]
PATIENT = shlex.join([sys.executable, str(Path(__file__).with_name("patient_hpcwino.py"))])


def make_job(folder, shape=(6, 16, 30, 40)):
    rng = np.random.default_rng(6)
    x, filters = rng.standard_normal(shape, np.float32), rng.standard_normal((16, shape[1], 3, 3), np.float32)
    np.save(folder / "w.npy", filters)
    with h5py.File(folder / "in.h5", "w") as file:
        file["images"] = x
    return x, filters


def wait_for_both_ranks(folder):
    deadline = time.monotonic() + 60
    while len(list(folder.glob("waiting-*"))) < 2:
        assert time.monotonic() < deadline, "the job never reached its first block"
        time.sleep(0.05)


def assert_continued_to_the_right_result(folder, x, filters):
    blocks = json.loads((folder / "run.json").read_text())["blocks"]
    assert blocks["reused"] == 2
    assert blocks["computed"] == blocks["total"] - 2 > 0
    with h5py.File(folder / "out.h5") as file:
        assert worst_error(file["features"][...], x, filters) <= 1


def csv_rows(study):
    with (Path(study) / "report.csv").open(newline="") as file:
        return {int(row["ranks"]): row for row in csv.DictReader(file)}
