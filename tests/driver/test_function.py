"""A user's own function gets ranks, halos and restart."""

import functools
import sys
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import ndimage
from support.jobs import assert_same_bits, launch, noise, read, succeed, write

import hpcwino
from hpcwino.operations.code_digest import digest_of
from hpcwino.operations.protocol import UNKNOWN_CODE

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = noise(6, 23, 30)
SCIPY_MODES = {"constant": "constant", "edge": "nearest", "reflect": "mirror", "symmetric": "reflect", "wrap": "wrap"}
SCRIPT = """
import os, hpcwino
from scipy import ndimage
SIZE = {size}
def median(a):
    if os.path.exists("fail") and (a == 99).any():
        raise RuntimeError("on fire")
    return ndimage.median_filter(a, SIZE) if "b" in {{"a", "b", "c"}} else a
hpcwino.run("in.h5", "out.h5", hpcwino.Function(median, halo=(2, 2)))
"""


@pytest.mark.parametrize("boundary", SCIPY_MODES)
def test_it_matches_the_function_on_the_whole_array(boundary, monkeypatch):
    def median(a):
        a[...] = ndimage.median_filter(a, (5, 3))
        return a

    write("in.h5", X)
    function = hpcwino.Function(median, halo=(2, 31), boundary=boundary)
    expected = ndimage.median_filter(X, (1, 5, 3), mode=SCIPY_MODES[boundary])
    monkeypatch.setattr("hpcwino.driver.schedule.choose_extents", lambda *_: (4, 7, 29))
    hpcwino.run("in.h5", "out.h5", function, quiet=True)
    assert_same_bits(read("out.h5"), expected)
    assert_same_bits(function(X), expected)


def test_channels_come_first_and_no_code_is_stored():
    write("in.h5", X.transpose(1, 2, 0))
    function = hpcwino.Function(lambda a: np.stack([a.max(0), a.min(0)]), halo=(0, 0), channels=(6, 2))
    hpcwino.run("in.h5", "out.h5", function, axes="yxc", quiet=True)
    assert_same_bits(read("out.h5"), np.stack([X.max(0), X.min(0)], -1))
    assert "stores no function" in succeed("verify", "out.h5").out
    with h5py.File("out.h5") as file:
        assert not any("weights" in node for node in file.values() if isinstance(node, h5py.Group))


def test_a_wrong_result_is_explained():
    with pytest.raises(ValueError, match=r"returned the shape \(23, 30\), but must return \(25, 32\)"):
        hpcwino.Function(lambda a: a[1:-1, 1:-1], halo=(1, 1))(X)
    with pytest.raises(TypeError, match="complex"):
        hpcwino.Function(np.fft.fft2, halo=(1, 1))(X)
    with pytest.raises(ValueError, match="a number for each"):
        hpcwino.Function(abs, halo=2)


def test_ranks_go_on_with_the_same_function_only():
    write("in.h5", x := np.where(np.arange(6)[:, None, None] == 5, np.float32(99), X))
    Path("fail").touch()
    launch(3, program=("-c", SCRIPT.format(size=5)), status=1)
    Path("fail").unlink()
    assert "another function" in launch(0, program=("-c", SCRIPT.format(size=3)), status=1).err
    assert "done by earlier runs" in launch(2, program=("-c", SCRIPT.format(size=5))).out
    assert_same_bits(read("out.h5"), ndimage.median_filter(x, (1, 5, 5)))


class Model:
    def __init__(self, weight):
        self.weights = {"first": np.full(3, weight)}

    def apply(self, a):
        return a * self.weights["first"]


def with_global(value):
    return eval("lambda a: [helper() for _ in a]", {"helper": eval("lambda: SIZE", {"SIZE": value})})


def with_module(value):
    (module := type(sys)("settings")).size = value
    return eval("lambda a: a * settings.size", {"settings": module})


@pytest.mark.parametrize(
    "make",
    [
        lambda n: lambda a: a * n,
        lambda n: lambda a, n=n: a * n,
        lambda n: eval(f"lambda a: a * {n}"),
        lambda n: functools.partial(ndimage.median_filter, size=n),
        lambda n: functools.cache(lambda a: a * n),
        lambda n: np.vectorize(lambda a: a * n),
        lambda n: Model(n).apply,
        lambda n: [np.sin, np.cos][n],
        lambda n: [np.sort, np.cumsum][n],
        lambda n: [ndimage.laplace, ndimage.sobel][n],
        lambda n: hpcwino.Kernel([1, n]),
        with_global,
        with_module,
    ],
)
def test_any_change_that_the_function_can_reach_is_seen(make):
    one, same, other = (digest_of(make(n), None) for n in (0, 0, 1))
    assert one == same != other and UNKNOWN_CODE not in (one, other)


def test_a_torch_model_counts_by_its_weights():
    torch = pytest.importorskip("torch")

    def digest(seed):
        torch.manual_seed(seed)
        model = torch.nn.Sequential(torch.nn.Conv2d(1, 1, 3), torch.nn.ReLU())
        return digest_of(lambda a: model(torch.from_numpy(a)), None)

    assert digest(0) == digest(0) != digest(1)


def test_what_cannot_be_compared_is_reused_only_with_a_version(capsys):
    write("in.h5", X)
    lock = threading.Lock()

    def run(target, **version):
        return hpcwino.run("in.h5", target, hpcwino.Function(lambda a: lock and a, (0, 0), **version), quiet=True)

    run("a.h5")
    assert "version=" in capsys.readouterr().err
    with pytest.raises(FileExistsError, match="may have changed"):
        run("a.h5")
    assert [run("b.h5", version=1)["status"] for _ in range(2)] == ["done", "already done"]
    with pytest.raises(FileExistsError, match="another function"):
        run("b.h5", version=2)
