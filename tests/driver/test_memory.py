import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.jobs import assert_same_bits, launch, noise, read, refusal, succeed, write
from support.sources import write_virtual

import hpcwino
from hpcwino.driver.cluster.resources import default_memory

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


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="it counts by Linux's figures")
@pytest.mark.parametrize("layout", ["one chunk", "six chunks", "a file for each half", "folded"])
def test_the_advised_limit_decodes_large_chunks_only_once(layout):
    x = np.random.default_rng(0).integers(0, 50, (1200, 1500)).astype("f4")
    if layout == "a file for each half":
        for name, half in zip("ab", np.hsplit(x, 2), strict=True):
            write(f"{name}.h5", half, chunks=half.shape, compression=1)
        write_virtual(
            "in.h5", x.shape, [(np.s_[:, :750], ("a.h5", (1200, 750))), (np.s_[:, 750:], ("b.h5", (1200, 750)))]
        )
    elif layout == "folded":
        write("a.h5", x.ravel(), chunks=(x.size // 3,), compression=1)
        write_virtual("in.h5", x.shape, [(..., ("a.h5", (x.size,)))])
    else:
        write("in.h5", x, chunks=x.shape if layout == "one chunk" else (600, 500), compression=1)
    words = "run", "in.h5", "out.h5", "--kernel", "box:3", "--threads", "1", "--report", "run.json", "--memory"
    advised = re.search(r"--memory (\d+M)", refusal(*words, "1M"))[1]
    stored, before = sum(path.stat().st_size for path in Path().glob("*.h5")), bytes_read()
    succeed(*words, advised)
    assert bytes_read() - before < 3 * stored
    assert json.loads(Path("run.json").read_text())["blocks"]["total"] <= 400
    assert_same_bits(read("out.h5"), hpcwino.Kernel("box:3")(x))


@pytest.mark.parametrize(
    "words",
    [
        ["--dry-run", "--ranks", "1000000000"],
        ["--threads", "100000"],
        ["--chunks", f"1,{10**30}"],
        ["--memory", "9" * 400],
    ],
)
def test_options_past_their_limits_are_refused(words):
    write("in.h5", noise(8, 8))
    assert words[-2] in refusal("run", "in.h5", "out.h5", "--kernel", "box:3", *words)


@pytest.mark.parametrize(("ranks", "shape"), [("1,1000000000", "64,64"), ("1", f"{10**11},{10**11}")])
def test_a_study_past_the_limits_is_refused(ranks, shape):
    assert "the limit" in refusal("scale", "study", "--ranks", ranks, "--shape", shape, "--", "--kernel", "box:3")


@pytest.mark.parametrize(
    ("side", "messages"), [(10**5, ["limited to", "truncated"]), (2000, ["never written", "truncated"])]
)
def test_empty_weights_are_refused_unread(side, messages):
    write("in.h5", noise(8, 8))
    write("w.h5", None, shape=(side, side, 3, 3), dtype="f4", chunks=True)
    with open("w.npy", "wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (side, side, 3, 3)}
        np.lib.format.write_array_header_1_0(stream, header)
    for weights, message in zip(("w.h5", "w.npy"), messages, strict=True):
        assert message in refusal("run", "in.h5", "out.h5", "--filters", weights)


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
