import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.jobs import assert_same_bits, cli, noise, read, refusal, succeed, write

import hpcwino
from hpcwino.driver.partition import sizing
from hpcwino.results import verify

pytestmark = pytest.mark.usefixtures("in_tmp_path")
BOUNDARIES = ["constant", "edge", "reflect", "symmetric", "wrap"]
POSTS = [
    "",
    "relu,log1p",
    "square,log10,mul:10",
    "floor:1e-6,log,mul:-1",
    "leaky:-2,add:0.5,log2",
    "abs",
    "log",
]


def random_job(chance, seed):
    """An operation, and (batch, channel, *space) data with some hostile values."""
    axes = chance.randint(1, 3)

    def each(choices):
        return [chance.choice(choices) for _ in range(axes)]

    taps, post = each([1, 2, 3, 3, 4, 5]), chance.choice(POSTS)
    padding = chance.choice(["same", "same", [[chance.randint(4, 9), chance.randint(4, 6)] for _ in taps]])
    options = {"boundary": each(BOUNDARIES), "flip": chance.random() < 0.5, "post": post, "padding": padding}
    channels = chance.choice([1, 2, 16])
    x = noise(2, channels, *each(range(1, [0, 90, 30, 12][axes])), seed=seed).astype(chance.choice(["f4", "f8"]))
    for value in chance.sample([np.nan, np.inf, -np.inf, 1e7, 0], 2):
        x.flat[chance.randrange(x.size)] = value
    if seed % 2:
        kernel = np.abs(noise(*taps, seed=seed))
        kernel.flat[1::3] = 0
        return hpcwino.Kernel(kernel, missing=chance.choice(["propagate", "renormalize"]), **options), x
    groups = chance.choice([1, 1, channels])
    options |= {"stride": each([1, 1, 2, 3]), "dilation": each([1, 1, 2]), "groups": groups}
    return hpcwino.Conv(noise(16, channels // groups, *taps, seed=seed), noise(16), **options), x


@pytest.mark.parametrize("seed", range(60))
def test_small_blocks_in_any_axis_order_match_one_call_and_the_reference(seed, monkeypatch):
    chance = random.Random(seed)
    operation, x = random_job(chance, seed)
    order = chance.sample(range(x.ndim), x.ndim)
    letters = "nc" + "zyx"[2 - x.ndim :]
    write("in.h5", x.transpose(order))
    choose, ranks = sizing.choose_extents, chance.randint(2, 30)
    monkeypatch.setattr("hpcwino.driver.schedule.choose_extents", lambda f, memory, _, t: choose(f, memory, ranks, t))
    monkeypatch.setattr(sizing, "FEW_RUNS", chance.choice([0, 4096]))
    options = {
        "axes": "".join(letters[axis] for axis in order),
        "compress": chance.choice([None, None, "gzip"]),
    }
    report = hpcwino.run("in.h5", "out.h5", operation, quiet=True, **options)
    assert report["blocks"]["total"] > 1
    np.testing.assert_array_equal(read("out.h5"), operation(x).transpose(order), strict=True)
    assert "every value" in succeed("verify", "out.h5").out


@pytest.mark.parametrize(
    ("x", "kernel", "boundary", "expected"),
    [
        (range(1, 10), [1, -1, 0, 1, -1], "wrap", [2, -7, 2, 2, 2, 2, 2, -7, 2]),
        (range(11), [1] * 5, "constant", [3, 6, 10, 15, 20, 25, 30, 35, 40, 34, 27]),
    ],
)
@pytest.mark.parametrize("block", [1, 5])
def test_the_array_has_boundaries_not_the_block(x, kernel, boundary, expected, block, monkeypatch):
    write("in.h5", list(x))
    monkeypatch.setattr("hpcwino.driver.schedule.choose_extents", lambda *_: (block,))
    hpcwino.run("in.h5", "out.h5", hpcwino.Kernel(kernel, boundary=boundary), quiet=True)
    assert_same_bits(read("out.h5"), np.float32(expected))


def corrupt(place, change):
    with h5py.File("out.h5", "r+") as file:
        file["data"][place] = change(file["data"][place])
        file.pop("hpcwino/checksums", None)  # as if it had been computed wrongly


@pytest.mark.parametrize("side", [-1, 0])
@pytest.mark.parametrize("change", [lambda y: y + 0.05, lambda y: np.nan, lambda y: np.inf])
def test_one_corrupted_value_on_a_seam_fails(side, change, monkeypatch):
    write("in.h5", noise(1, 8, 400, 300))
    conv = hpcwino.Conv(noise(8, 8, 3, 3), post="abs,log1p")
    report = hpcwino.run("in.h5", "out.h5", conv, memory="6M", out_dtype="float16", quiet=True)
    monkeypatch.setattr(verify, "BUDGET_SECONDS", 0.03)
    assert "every seam" in succeed("verify", "out.h5").out
    place = (0, 5, report["blocks"]["extents"][2] + side, 123)
    corrupt(place, change)
    outcome = cli("verify", "out.h5")
    assert outcome.status == 1 and str(list(place)) in outcome.out


def test_coverage_can_be_widened(monkeypatch):
    write("in.h5", noise(2, 500, 400))
    hpcwino.run("in.h5", "out.h5", hpcwino.Kernel("laplace"), memory="1M", quiet=True)
    monkeypatch.setattr(verify, "BUDGET_SECONDS", 1e-4)
    corrupt((1, 31, 77), lambda y: y + 0.01)
    assert "samples of the seams" in succeed("verify", "out.h5").out
    assert "every seam" in succeed("verify", "out.h5", "--seams").out
    assert cli("verify", "out.h5", "--all").status == 1


@pytest.mark.parametrize(("dtype", "error"), [("f4", 4e-4), ("f8", 2e-12)])
def test_the_bound_is_the_promised_one(dtype, error):
    write("in.h5", np.ones((9, 9), dtype))
    succeed("run", "in.h5", "out.h5", "--kernel", "box:3")
    corrupt((4, 4), lambda _: 1 + error / 4)
    succeed("verify", "out.h5")
    corrupt((4, 4), lambda _: 1 + error)
    assert cli("verify", "out.h5").status == 1


def test_the_source_is_found_after_a_move():
    Path("old").mkdir()
    write("old/in.h5", noise(9, 9))
    succeed("run", "old/in.h5", "old/out.h5", "--kernel", "box:3")
    shutil.move("old", "new")
    succeed("verify", "new/out.h5")
    shutil.move("new/in.h5", "in.h5")
    assert "--source" in refusal("verify", "new/out.h5")
    succeed("verify", "new/out.h5", "--source", "in.h5")
    assert "not a result" in refusal("verify", "in.h5")
