"""The main job on real ranks, against float64."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from support.jobs import (
    REPOSITORY,
    assert_same_bits,
    exact_layer,
    launch,
    noise,
    read,
    real_file,
    succeed,
    write,
)

import hpcwino

pytestmark = pytest.mark.usefixtures("in_tmp_path")
FRAMES = "entry/detector/detector"


def check_main_job(source, x, filters, bias):
    """Returns the report of the last run."""
    write("layer.h5", filters, "w")
    write("layer.h5", bias, "b")
    succeed("transform", "layer.h5:/w", "bank.h5", "--bias", "layer.h5:/b", "--like", source)
    for ranks in (1, 2, 3):
        words = "--filters", "bank.h5", "--post", "relu,log1p", "--report", "run.json"
        outcome = launch(ranks, "run", source, f"out{ranks}.h5:/features", *words)
        assert outcome.out.count("Done in") == 1
        assert_same_bits(read(f"out{ranks}.h5", "features"), read("out1.h5", "features"))
    exact, bound = exact_layer(x, filters, bias)
    low, high = (np.log1p(np.maximum(exact + sign * bound, 0)) * (1 + sign * 3e-7) for sign in (-1, 1))
    found = read("out3.h5", "features")
    assert ((low <= found) & (found <= high)).all()
    assert 0.05 < (found > 0).mean() < 0.95
    succeed("verify", "out3.h5:/features")
    report = json.loads(Path("run.json").read_text())
    assert report["ranks"] == 3 and report["blocks"]["per_rank"]["min"] >= 1
    return report


def test_the_sample(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["make_sample.py", "."])
    runpy.run_path(str(REPOSITORY / "data" / "make_sample.py"), run_name="__main__")
    x, filters, bias = read("in.h5", "images"), read("weights.h5", "w"), read("weights.h5", "b")
    report = check_main_job("in.h5:/images", x, filters, bias)
    assert report["plan"]["stored_filters"] is True
    assert report["work"]["direct_flops"] == 2 * 9 * x.size * len(filters)
    assert report["work"]["executed_flops"] < report["work"]["direct_flops"] / 2
    assert all(0 <= phase["min"] <= phase["mean"] + 1e-9 <= phase["max"] + 2e-9 for phase in report["phases"].values())
    assert not list(Path().glob("*.p*"))


def test_tomography_frames():
    path = real_file("k11-18014-imaging.h5")
    check_main_job(f"{path}:/{FRAMES}", read(path, FRAMES)[:, None], noise(4, 1, 3, 3), noise(4))


def test_trained_filters_on_tomography_frames():
    onnx = pytest.importorskip("onnx")
    tensors = onnx.load(real_file("espcn_super_resolution.onnx")).graph.initializer
    arrays = [onnx.numpy_helper.to_array(tensor) for tensor in tensors]
    first, second = (next(i for i, a in enumerate(arrays) if a.shape == s) for s in [(64, 1, 5, 5), (64, 64, 3, 3)])
    frames = read(real_file("k11-18014-imaging.h5"), FRAMES)[100::20, None].astype(np.float32)
    x = hpcwino.Conv(arrays[first], arrays[first + 1], post="relu")(frames / frames.max())
    write("in.h5", x)
    counts = check_main_job("in.h5", x, arrays[second], arrays[second + 1])["counts"]
    assert 0 <= counts["redone_tiles"] <= 0.05 * counts["tiles"] > 0


def test_ragged_channel_groups():
    x, filters = noise(3, 37, 40, 50), noise(29, 37, 3, 3, seed=1)
    write("in.h5", x)
    np.save("w.npy", filters)
    words = "--filters", "w.npy", "--algorithm", "winograd:4"
    launch(2, "run", "in.h5", "ragged.h5", *words, "--blocking", "7,11,10", "--report", "run.json")
    assert json.loads(Path("run.json").read_text())["plan"]["groups"]["channels"] == 10
    exact, bound = exact_layer(x, filters, np.zeros(29))
    assert (np.abs(read("ragged.h5") - exact) <= bound).all()
    assert_same_bits(read("ragged.h5"), hpcwino.Conv(filters, algorithm="winograd:4")(x))


def test_stored_transformed_filters_are_used_only_for_their_plan():
    write("in.h5", noise(2, 32, 60, 60))
    np.save("w.npy", noise(32, 32, 3, 3, seed=1))
    succeed("transform", "w.npy", "bank.h5", "--like", "in.h5", "--algorithm", "winograd:4")
    assert "used as they are" in launch(2, "run", "in.h5", "true.h5", "--filters", "bank.h5").out
    assert (
        "transformed again"
        in succeed("run", "in.h5", "again.h5", "--filters", "bank.h5", "--algorithm", "winograd:2").out
    )
    np.testing.assert_allclose(read("again.h5"), read("true.h5"), atol=1e-3)


def test_netcdf_winds():
    xarray = pytest.importorskip("xarray")
    path = real_file("nc4uvt.nc")
    words = (
        "--kernel",
        "gaussian:2",
        "--boundary",
        "edge,wrap",
        "--missing",
        "renormalize",
        "--compress",
        "gzip",
    )
    launch(3, "run", f"{path}:/T", "out.nc:/T", *words, "--copy", "/U")
    succeed("verify", "out.nc:/T")
    with (
        xarray.open_dataset(path, decode_times=False) as old,
        xarray.open_dataset("out.nc", decode_times=False) as new,
    ):
        assert (new["T"].dims, new["T"].attrs["units"]) == (old["T"].dims, "C")
        xarray.testing.assert_identical(new["U"], old["U"])
        assert_same_bits(
            new["T"].values,
            hpcwino.Kernel("gaussian:2", boundary=["edge", "wrap"], missing="renormalize")(old["T"].values),
        )
