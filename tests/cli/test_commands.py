import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from support.jobs import assert_same_bits, noise, read, refusal, succeed, write

import hpcwino
from hpcwino.results import preview
from hpcwino.results.finished import open_finished

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X, FILTERS, BIAS = noise(2, 6, 20, 30), noise(8, 3, 3, 2), noise(8)
RUN = ("run", "in.h5", "out.h5")


@pytest.fixture(autouse=True)
def inputs(in_tmp_path):
    write("in.h5", X)
    write("w.h5", FILTERS)
    np.save("b.npy", BIAS)


def test_every_option_reaches_the_layer_also_through_a_bank():
    how = [
        "--groups",
        "2",
        "--stride",
        "2,1",
        "--dilation",
        "2",
        "--padding",
        "1:2,3",
        "--boundary",
        "wrap,edge",
        "--flip",
        "--post",
        "abs",
    ]
    options = {"groups": 2, "stride": (2, 1), "dilation": 2, "padding": [(1, 2), (3, 3)], "flip": True}
    expected = hpcwino.Conv(FILTERS, BIAS, boundary=("wrap", "edge"), **options)(X.astype("f8"))
    succeed(*RUN, "--filters", "w.h5", "--bias", "b.npy", *how, "--dtype", "float64")
    assert_same_bits(read("out.h5"), np.abs(expected))
    succeed("transform", "w.h5", "bank.h5", "--bias", "b.npy", *how)
    succeed(*RUN, "--filters", "bank.h5", "--post", "", "--dtype", "float64", "--overwrite")
    assert_same_bits(read("out.h5"), expected)
    assert "exists" in refusal("transform", "w.h5", "bank.h5")


@pytest.mark.parametrize(("axes", "sigmas"), [([], (0, 0, 1, 1)), (["--axes", "zynx"], (1, 1, 0, 1))])
def test_a_named_kernel_has_as_many_axes_as_space(axes, sigmas):
    succeed(*RUN, "--kernel", "gaussian:1", *axes)
    np.testing.assert_allclose(read("out.h5"), ndimage.gaussian_filter(X, sigmas), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "axes", "expected"),
    [
        ((5, 9, 8), [], (5, 7, 9, 8)),
        ((9, 8), [], (7, 9, 8)),
        ((5, 1, 9, 8), [], (5, 7, 9, 8)),
        ((9, 8, 5), ["--axes", "yxn"], (7, 9, 8, 5)),
    ],
)
def test_one_channel_data_gains_a_channel_axis(shape, axes, expected):
    write("frames.h5", noise(*shape))
    np.save("w.npy", noise(7, 1, 3, 3))
    succeed("run", "frames.h5", "out.h5", "--filters", "w.npy", *axes)
    assert read("out.h5").shape == expected
    succeed("verify", "out.h5")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "--filters"),
        ("--filters w.h5", "has 6 channels (axis 1), but the operation takes 3"),
        ("--filters w.h5 --kernel box:3", "not allowed with"),
        ("--filters lost.npy", "lost.npy: No such file"),
        ("--filters b.npy", "shape (8,)"),
        ("--filters w.h5 --groups 2 --missing renormalize", "--missing goes with --kernel"),
        ("--filters w.h5 --groups 2 --algorithm strassen", "strassen"),
        ("--filters w.h5 --groups 2 --stride two", "two"),
        ("--filters w.h5 --groups 2 --axes nnyx", "no channel axis"),
        ("--kernel gauss:2", "unknown kernel"),
        ("--kernel box:3 --groups 2", "--groups goes with --filters"),
        ("--kernel box:3 --post lg", "lg"),
        ("--kernel box:3 --boundary mirror", "mirror"),
        ("--kernel box:3 --padding 1:x", "1:x"),
        ("--kernel box:3 --axes nyx", "names 3 axes"),
        ("--kernel box:3 --axes nhwc", "must consist of"),
        ("--kernel box:3 --dtype float16", "float16"),
        ("--kernel box:3 --out-dtype complex64", "complex64"),
        ("--kernel box:3 --compress lzf", "lzf"),
        ("--kernel box:3 --chunks 4,4", "2 sides"),
        ("--kernel box:3 --chunks 1,1,0,4", "positive"),
        ("--kernel box:3 --threads 0", "--threads"),
        ("--kernel box:3 --memory lots", "lots"),
        ("--kernel box:3 --ranks 4", "--dry-run"),
        ("--kernel box:3 --report nowhere/run.json", "does not exist"),
        ("--kernel box:3 --report out.h5", "names the target"),
    ],
)
def test_bad_options_are_named(words, message):
    assert message in refusal(*RUN, *words.split())


def test_bad_targets_are_named():
    assert "does not exist" in refusal("run", "in.h5", "nowhere/out.h5", "--kernel", "box:3")
    assert "is an input" in refusal("run", "in.h5", "in.h5:/y", "--kernel", "box:3")
    assert "is a folder" in refusal("run", "in.h5", ".", "--kernel", "box:3")
    with pytest.raises(TypeError, match="no option 'compression'"):
        hpcwino.run("in.h5", "out.h5", hpcwino.Kernel("box:3"), compression="gzip")


def test_a_dry_run_writes_nothing():
    assert "rank 0: 1 block" in succeed(*RUN, "--kernel", "box:3", "--dry-run").out
    assert sorted(os.listdir()) == ["b.npy", "in.h5", "w.h5"]


def test_a_quiet_run_still_counts_what_the_log_spoiled():
    outcome = succeed(*RUN, "--kernel", "box:1", "--post", "log", "--quiet")
    assert outcome.out == ""
    assert f"the log made {(X <= 0).sum():,} outputs non-finite" in outcome.err and "floor:" in outcome.err


def test_view_draws_the_same_plane_of_both(monkeypatch):
    pytest.importorskip("matplotlib")
    succeed(*RUN, "--kernel", "laplace", "--axes", "nxny")
    succeed("view", "out.h5", "-o", "both.png", "--index", "1,7")
    assert Path("both.png").read_bytes()[:4] == b"\x89PNG"
    assert "--index" in refusal("view", "out.h5", "-o", "new.png", "--index", "2,0")
    monkeypatch.setattr(preview, "IMAGE_SIDE", 10)
    monkeypatch.setattr(preview, "PIECE_VALUES", 20)
    result = open_finished("out.h5")
    plane = preview.read_plane(result.source, result.source_axes, preview.planes(result, [1, 7])[0])
    np.testing.assert_array_equal(plane, X[1, :, 7, ::3].T)


def test_importing_loads_neither_hdf5_nor_mpi():
    script = "import hpcwino, sys; hpcwino.run; print({'h5py', 'mpi4py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
