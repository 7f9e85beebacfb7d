"""All that a job has holds with several inputs and outputs, and with statistics."""

import json
import os
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from support.jobs import assert_same_bits, cli, launch, noise, read, refusal, succeed, write

import hpcwino
from hpcwino.driver import first_pass
from hpcwino.driver.block import BlockOutputs

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = noise(6, 20, 24)
RUN = ("run", "in.h5:/x", "out.h5")
GROUP = '{"both": stack(x, box(x, 3) * v), "one": x - mean(x, axis="n")}'


def in_blocks_of(monkeypatch, **sides):
    def choose(footprint, *_):
        return tuple(map(sides.get, footprint.task.axes.letters, footprint.task.shape))

    monkeypatch.setattr("hpcwino.driver.schedule.choose_extents", choose)


@pytest.mark.parametrize("shape", [(2, 3, 20, 24), (3, 20, 24), (2, 1, 1, 24), (20, 1), (24,), (1,)])
@pytest.mark.parametrize("letters", ["nnyx", "ncyx", "ynxc"])
def test_other_inputs_broadcast_as_in_numpy(shape, letters, monkeypatch):
    x, v = X.reshape(2, 3, 20, 24), noise(*shape, seed=1)
    write("in.h5", x)
    write("in.h5", v, "v")
    in_blocks_of(monkeypatch, n=2, y=7, x=9)
    succeed(*RUN, "--axes", letters, "--with", "v=in.h5:/v", "--with", "k=-2.5", "--formula", "-x*v*k")
    np.testing.assert_allclose(read("out.h5"), x * v * 2.5, rtol=1e-6, strict=True)
    succeed("verify", "out.h5")


def test_arrays_are_stored_with_the_result_and_count_for_its_identity():
    write("in.h5", X)
    formula = hpcwino.Formula("x - v - mean(w)", v=X[0], w=X[1])
    hpcwino.run("in.h5", "out.h5", formula, quiet=True)
    assert_same_bits(read("out.h5"), formula(X))
    succeed("verify", "out.h5")
    with pytest.raises(FileExistsError, match="other weights"):
        hpcwino.run("in.h5", "out.h5", hpcwino.Formula("x - v - mean(w)", v=X[0], w=X[2]))


@pytest.mark.parametrize("extra", ["", "--compress zstd --keep-bits 20", "--chunks 2,1,5,24", "--region 1:4,:,3:,:9"])
def test_a_group_shares_its_coordinates(extra):
    given = xr.DataArray(X, {"time": np.arange(6), "lat": np.arange(20.0), "lon": np.arange(24.0)}, name="a")
    given.to_netcdf("in.nc", unlimited_dims=["time"])
    succeed("run", "in.nc", "out.nc:/", "--with", "v=in.nc:/a[0]", "--formula", GROUP, *extra.split())
    result, part = xr.load_dataset("out.nc"), np.s_[1:4, 3:, :9] if "region" in extra else ...
    assert set(result.variables) == {"both", "one", "time", "lat", "lon"}
    xr.testing.assert_allclose(result.one, (given - given.mean("time"))[part], atol=1e-5)
    xr.testing.assert_allclose(result.both[:, 0], given[part])
    succeed("verify", "out.nc")
    succeed("view", "out.nc:/one", "-o", "one.png")


def test_verify_finds_a_changed_input_in_any_dataset():
    write("in.h5", X)
    write("v.h5", X[0])
    succeed(*RUN, "--with", "v=v.h5", "--formula", '{"a": x, "b": x * v}')
    with h5py.File("v.h5", "a") as file:
        file["x"][3, 4] = 7
    outcome = cli("verify", "out.h5")
    assert outcome.status == 1 and "/data/b[0, 3, 4]" in outcome.out
    assert "another source" in refusal(*RUN, "--with", "v=v.h5", "--formula", '{"a": x, "b": x * v}')


@pytest.mark.parametrize("target", ["out.h5", "out.zarr"])
def test_a_restart_takes_the_stored_statistics(target, monkeypatch):
    write("in.h5", X)
    formula, compute, calls = hpcwino.Formula(GROUP, v="in.h5:/x"), BlockOutputs.compute, iter(range(3))

    def stopping(*arguments):
        if next(calls) == 2:
            os.kill(os.getpid(), signal.SIGUSR1)
        return compute(*arguments)

    with monkeypatch.context() as patch, pytest.raises(hpcwino.Stopped):
        in_blocks_of(patch, n=1, y=8)
        patch.setattr(BlockOutputs, "compute", stopping)
        hpcwino.run("in.h5", target, formula, quiet=True)
    with monkeypatch.context() as patch:
        patch.delattr(first_pass, "_of_input")
        assert hpcwino.run("in.h5", target, formula, quiet=True)["blocks"]["reused"] == 3
    for name, expected in hpcwino.Formula(GROUP, v=X)(X).items():
        path = f"data/{name}"
        assert_same_bits(
            read(target, path) if target == "out.h5" else zarr.open_array(target, path=path)[...], expected
        )


def test_a_signal_stops_the_first_pass_and_leaves_nothing(monkeypatch):
    write("in.h5", X)
    compute = first_pass.statistics.compute
    monkeypatch.setattr(
        first_pass.statistics, "compute", lambda *words: os.kill(os.getpid(), signal.SIGUSR1) or compute(*words)
    )
    with pytest.raises(hpcwino.Stopped):
        hpcwino.run("in.h5", "out.h5", hpcwino.Formula("x - mean(x)"))
    assert os.listdir() == ["in.h5"]


def test_statistics_depend_on_neither_ranks_nor_memory():
    write("in.h5", x := noise(3, 600, 700) + 100)
    text = 'stack((x - mean(x)) / std(x), x - percentile(x, 30, axis="yx"), x - percentile(x, 50, axis="n"))'
    launch(3, *RUN, "--formula", text, "--memory", "8M")
    assert_same_bits(read("out.h5"), hpcwino.Formula(text)(x))
    expected = [
        (x - x.mean(dtype="f8")) / x.std(dtype="f8"),
        x - np.percentile(x, 30, (1, 2), keepdims=True),
        x - np.median(x, 0),
    ]
    np.testing.assert_allclose(read("out.h5"), np.stack(expected, 1), atol=2e-5)
    assert "every rank holds the statistics" in refusal(*RUN, "--formula", text, "--memory", "2M", "--overwrite")


@pytest.mark.slow
def test_large_inputs_and_their_statistics_stay_within_the_limit():
    with h5py.File("in.h5", "w") as file:
        for name in "xv":
            file.create_dataset(name, (7000, 7000), "f4", fillvalue=0)[-1] = 1
    text = '{"a": gaussian(x * v, 1) / std(v), "b": x - percentile(x, 50)}'
    launch(0, *RUN, "--with", "v=in.h5:/v", "--formula", text, "--memory", "24M", "--report", "run.json")
    assert json.loads(Path("run.json").read_text())["memory"]["peak_resident"]["max"] < 24 * 2**20 + 150e6


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--with v=in.h5:/x[1:] --formula x*v", "v has 5 values along n, but the source has 6"),
        ("--with v=in.h5:/wide --formula x*v", "more axes"),
        ("--with v --formula x*v", "NAME=THING"),
        ("--with v=1 --with v=2 --formula x*v", "twice"),
        ("--with axes=1 --formula x*axes", "Choose another name"),
        ("--with v=out.h5 --formula x*v", "out.h5"),
        ("--with v=1 --kernel box:3", "--with goes with --formula"),
        ("--formula x --post log", "--post goes with"),
        ("--formula", "formula"),
    ],
)
def test_bad_input_is_named(words, message):
    write("in.h5", X)
    write("in.h5", X[None], "wide")
    assert message in refusal(*RUN, *words.split())


STUDIED = ("in.h5:/x[::-1]", "out.h5", "--formula", GROUP, "--with")


def test_job_checks_a_formula_and_quotes_it():
    write("in.h5", X)
    outcome = launch(0, "job", "--ranks", 2, "--", *STUDIED, "v=later.h5")
    assert f"'{GROUP}'" in outcome.out and "later.h5 does not exist" in outcome.err
    assert "v has 5 values" in refusal("job", "--ranks", 2, "--", *STUDIED, "v=in.h5[1:]")


@pytest.mark.parametrize("extra", ["--mode=weak", pytest.param("--compute-only", marks=pytest.mark.slow)])
def test_a_formula_can_be_studied(extra):
    write("in.h5", X)
    succeed("scale", "study", "--ranks", "1,2", "--repeats", 1, "--submit", extra, "--", *STUDIED, "v=in.h5")
    assert len(list(Path("study").glob("ranks-*/run-1.json"))) == 2
