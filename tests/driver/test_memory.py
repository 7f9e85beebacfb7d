import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.jobs import assert_same_bits, launch, noise, read, refusal, succeed, write

import hpcwino
from hpcwino.driver.resources import default_memory

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize(
    ("shape", "chunks", "extra"),
    [
        ((8000, 8000), None, ["--kernel", "gaussian:1"]),
        ((400, 400, 400), (50, 50, 50), ["--kernel", "box:3", "--axes", "zyx", "--compress", "zstd"]),
        ((1000, 1500, 32), (10, 10, 32), ["--filters", "w.npy", "--axes", "yxc", "--out-dtype", "float16"]),
    ],
)
def test_one_large_array_stays_within_the_limit(shape, chunks, extra):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", shape, "f4", chunks=chunks, compression=chunks and "lzf", fillvalue=0)[-1] = 1
    np.save("w.npy", noise(32, 32, 3, 3))
    launch(0, "run", "in.h5", "out.h5", "--memory", "24M", "--report", "run.json", *extra)
    assert 24e6 < json.loads(Path("run.json").read_text())["memory"]["peak_resident"]["max"] < 24 * 2**20 + 150e6
    Path("out.h5").unlink()


def test_too_small_a_limit_names_one_that_works():
    x, filters = noise(1, 128, 30, 30), noise(128, 128, 3, 3)
    write("in.h5", x)
    np.save("w.npy", filters)
    words = "run", "in.h5", "out.h5", "--filters", "w.npy", "--memory"
    needed = int(re.search(r"--memory (\d+)M", refusal(*words, "1M"))[1])
    refusal(*words, f"{needed - 1}M")
    succeed(*words, f"{needed}M")
    assert_same_bits(read("out.h5"), hpcwino.Conv(filters)(x))


@pytest.mark.parametrize(
    ("entry", "limit_file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")],
)
@pytest.mark.parametrize("limit", [2**30, 32 * 10**9])
def test_the_default_respects_a_cgroup(entry, limit_file, limit):
    for name, text in (("proc/self/cgroup", entry), (f"sys/fs/cgroup/{limit_file}", str(limit))):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(text + "\n")
    assert 4 * (default_memory(4, Path()) + 150e6) < limit
