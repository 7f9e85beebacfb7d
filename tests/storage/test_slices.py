"""A slice is the array, and its coordinates follow."""

import h5py
import numpy as np
import pytest
import xarray as xr
from scipy import ndimage
from support.jobs import noise, read, refusal, succeed, write

import hpcwino
from hpcwino.planning.boxes import slices
from hpcwino.storage.sources import open_source, selection_of

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = noise(7, 12, 15)


@pytest.mark.parametrize(
    "index", ["2:", "-1", ":, ::2, 3:-2", "..., 4", "::-1, 9:0:-4", "1::5, -3, ::-1", "3:4, :99,", "0::-1"]
)
def test_any_box_of_a_slice_is_numpys(index, monkeypatch):
    monkeypatch.setattr("hpcwino.storage.sliced.PIECE_VALUES", 40)
    monkeypatch.setattr("hpcwino.storage.sliced.SKIPPED_VALUES", 20)
    write("in.h5", X, chunks=(2, 5, 5), compression="gzip")
    expected, source = eval(f"X[{index}]"), open_source(f"in.h5:/x[{index}]")
    assert source.shape == expected.shape
    assert open_source(selection_of(source)).picks == source.picks
    for start in (0, 1):
        box = tuple(range(min(start, end - 1), end) for end in source.shape)
        with source.open() as reader:
            reader.read(box, found := np.empty(expected[slices(box)].shape))
        np.testing.assert_array_equal(found, expected[slices(box)])


def test_the_boundary_is_the_slices_and_another_slice_is_another_job():
    write("in.h5", X)
    succeed("run", "in.h5[1:5, 2:, ::2]", "out.h5", "--kernel", "box:3")
    np.testing.assert_allclose(read("out.h5"), ndimage.uniform_filter(X[1:5, 2:, ::2], (0, 3, 3)), atol=1e-6)
    succeed("verify", "out.h5")
    succeed("view", "out.h5", "-o", "out.png")
    assert "already" in succeed("run", "in.h5:/x[1:-2,2:12,::2]", "out.h5", "--kernel", "box:3").out
    assert "another source" in refusal("run", "in.h5[2:6, 2:, ::2]", "out.h5", "--kernel", "box:3")


def test_weights_may_be_a_slice():
    write("in.h5", X)
    succeed("run", "in.h5", "out.h5", "--kernel", "in.h5:/x[0, :3, :5]")
    np.testing.assert_allclose(read("out.h5"), ndimage.convolve(X, X[:1, :3, :5]), atol=1e-5)


def test_names_that_end_in_brackets_are_names():
    write("in[1]", X, name="x[0]")
    assert open_source("in[1]").shape == open_source("in[1]:/x[0]").shape == X.shape
    assert open_source("in[1]:/x[0][0]").shape == X.shape[1:]


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("7", "takes nothing"),
        ("3:3", "takes nothing"),
        ("::0", "nothing"),
        ("0,0,0,0", "4 axes"),
        ("a", "no slice"),
        ("0,0,0", "one value"),
    ],
)
def test_bad_slices_are_named(index, message):
    write("in.h5", X)
    assert message in refusal("run", f"in.h5:/x[{index}]", "out.h5", "--kernel", "box:3")


def test_only_the_missing_values_of_the_slice_are_counted():
    write("in.h5", np.where(X > 1, -9, X), attrs={"_FillValue": np.float32(-9)})
    for index in ("1:, 2:", "::2, ::-1"):
        report = hpcwino.run(f"in.h5[{index}]", "out.h5", hpcwino.Kernel("box:3"), overwrite=True, quiet=True)
        assert report["counts"]["masked"] == np.sum(eval(f"X[{index}]") > 1)


@pytest.mark.parametrize("index", [np.s_[2:6, ::-1, 1::3], np.s_[3, 2:, :]])
def test_coordinates_follow(index):
    coords = {"time": np.arange(7) * 2, "lat": np.linspace(-9, 9, 12), "lon": np.arange(15.0)}
    given = xr.DataArray(X, coords, name="sst").assign_coords(depth=(("lat", "lon"), X[0]))
    given.to_netcdf("in.nc", unlimited_dims=["time"])
    text = ",".join(str(s) if isinstance(s, int) else f"{s.start or ''}:{s.stop or ''}:{s.step or ''}" for s in index)
    hpcwino.run(f"in.nc:/sst[{text}]", "out.nc:/sst", hpcwino.Kernel([[1]]), quiet=True)
    with xr.open_dataset("out.nc") as result:
        xr.testing.assert_equal(result.sst, given.isel(dict(zip(given.dims, index, strict=True))))


def test_a_step_scales_the_voxel_size():
    write("in.h5", X, attrs={"element_size_um": [2, 1, 1]})
    succeed("run", "in.h5[::-2, :, ::3]", "out.h5", "--kernel", "box:3", "--axes", "zyx")
    with h5py.File("out.h5") as file:
        assert file["data"].attrs["element_size_um"].tolist() == [4, 1, 3]
