"""A region has the values that the whole run has there."""

import numpy as np
import pytest
import xarray as xr
from support.jobs import assert_same_bits, cli, launch, noise, read, refusal, succeed, write

import hpcwino

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = noise(3, 8, 41, 50)
OPERATIONS = {
    "wrapped": hpcwino.Kernel("gaussian:2", boundary="wrap"),
    "tiled": hpcwino.Conv(noise(8, 8, 3, 3), algorithm="winograd:4"),
    "strided": hpcwino.Conv(noise(8, 8, 3, 3), stride=2),
}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("region", [np.s_[1:, :, 3:18, :7], np.s_[2:3, 1:4, -5:, 9:23]])
def test_it_has_the_same_bits_in_any_blocks(name, region, monkeypatch):
    write("in.h5", X)
    monkeypatch.setattr("hpcwino.driver.schedule.choose_extents", lambda f, *_: (1, f.task.shape[1], 4, 4))
    hpcwino.run("in.h5", "out.h5", OPERATIONS[name], region=region, compress="gzip", quiet=True)
    assert_same_bits(read("out.h5"), OPERATIONS[name](X)[region])
    assert "every value" in succeed("verify", "out.h5").out


def test_a_fixed_grid_stays_where_it_is():
    write("in.h5", X[0])
    function = hpcwino.Function(lambda a: a - a.max(), halo=(1, 1))  # it depends on the block
    hpcwino.run("in.h5", "whole.h5", function, block=16, quiet=True)
    hpcwino.run("in.h5", "out.h5", function, block=16, region="1:3,9:40,5:", quiet=True)
    assert_same_bits(read("out.h5"), read("whole.h5")[1:3, 9:40, 5:])


def test_on_ranks_with_coordinates():
    given = xr.DataArray(X[0], {"time": np.arange(8), "y": np.arange(41.0), "x": np.arange(50.0)}, name="a")
    given.to_netcdf("in.nc")
    job = ("run", "in.nc", "out.nc:/a", "--kernel", "box:3", "--region")
    assert "region   [4:8, 10:11, 0:20] of" in launch(3, *job, "-4:,10,:20").out
    xr.testing.assert_equal(
        xr.load_dataarray("out.nc"), given.copy(data=hpcwino.Kernel("box:3")(X[0]))[-4:, 10:11, :20]
    )
    succeed("view", "out.nc", "-o", "out.png")
    assert "other options" in refusal(*job, ":4,10,:20")
    assert "has a step" in refusal(*job, "::2")
    assert "takes nothing of axis 1 of the output" in refusal(*job, ":,50:")
    assert "--region must be slices" in refusal(*job, "a")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_are_rounded_with_ties_to_even(dtype):
    write("in.h5", np.float32([[0.5, 1.5, 2.5, -0.5, 126.6]]))
    hpcwino.run("in.h5", "out.h5", hpcwino.Kernel([1]), out_dtype=dtype, quiet=True)
    assert_same_bits(read("out.h5"), np.array([[0, 2, 2, 0, 127]], dtype))
    succeed("verify", "out.h5")


@pytest.mark.parametrize(("value", "dtype"), [(np.nan, "int8"), (255.5, "uint8"), (-0.6, "uint8"), (2.0**63, "int64")])
def test_a_value_that_no_integer_holds_fails_the_run(value, dtype):
    write("in.h5", np.float32([[1, value, 3, 4, 5]]))
    outcome = cli("run", "in.h5", "out.h5", "--kernel", "box:1", "--out-dtype", dtype)
    assert outcome.status == 1 and "clip" in outcome.errors[0]
