"""Many files as one source."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
import zarr
from scipy import ndimage
from support.jobs import noise, read, refusal, succeed, write

import hpcwino
from hpcwino.planning.boxes import whole
from hpcwino.storage.changes import SourceChanged
from hpcwino.storage.sources import open_source

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = noise(12, 9, 11)
SAME = hpcwino.Kernel([[1]])
BOX = ("out.h5", "--kernel", "box:3")


def write_planes(numbers=range(12), name="s_{}.h5"):
    for number, plane in zip(numbers, X, strict=False):
        write(name.format(number), plane)


def test_planes_are_stacked_in_natural_order_with_halos_across_files():
    write_planes()
    succeed("run", "s_*.h5[1:]", *BOX, "--axes", "zyx", "--memory", "1M")
    np.testing.assert_allclose(read("out.h5"), ndimage.uniform_filter(X[1:], 3), atol=1e-6)
    succeed("verify", "out.h5")
    write("s_12.h5", X[0])
    assert "another source" in refusal("run", "s_*.h5[1:]", *BOX, "--axes", "zyx")


def test_the_axes_say_whether_to_join_or_to_stack():
    write_planes(range(2))
    write("v1.h5", X[:5])
    write("v2.h5", X[5:10])
    for text, axes, shape in [
        ("s_?.h5", 2, (18, 11)),
        ("v*.h5", None, (10, 9, 11)),
        ("v[12].h5", 4, (2, 5, 9, 11)),
        ("v*.h5[:, 0]", 3, (2, 9, 11)),
    ]:
        assert open_source(text, axes=axes).shape == shape


def test_few_files_are_open_and_a_change_to_a_closed_one_is_noticed():
    write_planes()
    source = open_source("s_*.h5")
    before = len(os.listdir("/dev/fd"))
    with source.open() as reader:
        reader.read(whole(X.shape), found := np.empty_like(X))
        assert len(os.listdir("/dev/fd")) <= before + 4
    np.testing.assert_array_equal(found, X)
    write("s_0.h5", X, name="more")
    with pytest.raises(SourceChanged, match="s_0"):
        source.check_unchanged()


def test_compressed_planes_are_decoded_once_for_all_blocks(monkeypatch):
    for number, plane in enumerate(planes := np.uint16(100 * X + 500)):
        write(f"s_{number}.h5", plane, chunks=plane.shape, compression="gzip")
    kind, opened = type(open_source("s_0.h5")), []
    monkeypatch.setattr(kind, "open", lambda *arguments, real=kind.open: opened.append(1) or real(*arguments))
    monkeypatch.setattr("hpcwino.driver.schedule.choose_extents", lambda *_: (4, 3, 4))
    succeed("run", "s_*.h5", *BOX, "--axes", "zyx")
    assert len(opened) == len(planes)
    np.testing.assert_allclose(read("out.h5"), ndimage.uniform_filter(np.float32(planes), 3), rtol=1e-6)


def test_what_does_not_fit_is_named():
    assert "no file matches s_*.h5" in refusal("run", "s_*.h5", *BOX)
    write_planes([0, 1, 2, 4], "s_{:03}.h5")
    assert "s_003.h5 is missing" in refusal("run", "s_*.h5", *BOX)
    write("s_003.h5", X[0, 1:])
    assert "s_003.h5:/x does not fit" in refusal("run", "s_*.h5", *BOX)
    write("s_3.h5", X[0])
    assert "the same number" in refusal("run", "s_*.h5", *BOX)


@pytest.mark.parametrize(
    ("numbers", "warns"), [([0, 5, 10], False), ([202011, 202012, 202101], False), ([1, 2, 10], True)]
)
def test_steps_and_dates_are_no_gaps(numbers, warns):
    write_planes(numbers)
    assert ("s_3.h5 is missing" in succeed("run", "s_*.h5", *BOX).err) == warns
    assert read("out.h5").shape == X[:3].shape


def ocean():
    days = pd.date_range("2020-01-30", periods=12)
    coords = {"time": days, "lat": np.linspace(-9, 9, 9), "lon": np.arange(11.0)}
    data = xr.DataArray(np.where(X > 1.5, np.nan, X), coords, name="sst", attrs={"units": "K"}).to_dataset()
    data.coords["time_bnds"] = ("time", "side"), np.stack([days, days + pd.Timedelta("1D")], 1)
    data.time.attrs["bounds"] = "time_bnds"
    return data


@pytest.mark.parametrize("unlimited", [[], ["time"]])
def test_each_file_is_unpacked_by_its_own_attributes_and_times_are_joined(unlimited):
    expected = []
    for number, days in enumerate([slice(0, 2), slice(2, 7), slice(7, 12)], 9):
        packing = {"dtype": "i2", "scale_factor": 1e-3 * number, "add_offset": number, "_FillValue": -999 - number}
        clock = {"units": f"{'hours' if number == 10 else 'days'} since 2020-0{number - 8}-01"}
        part = ocean().isel(time=days).assign_attrs(time_coverage_end=str(number), title="Sea")
        part.to_netcdf(f"sst_{number}.nc", encoding={"sst": packing, "time": clock}, unlimited_dims=unlimited)
        expected.append(xr.load_dataset(f"sst_{number}.nc"))
    hpcwino.run("sst_*.nc:/sst[1:]", "out.nc:/sst", SAME, quiet=True)
    result = xr.load_dataset("out.nc").set_coords("time_bnds")
    xr.testing.assert_allclose(result, xr.concat(expected, "time").isel(time=slice(1, None)))
    assert result.attrs["title"] == "Sea" and "time_coverage_end" not in result.attrs


def test_a_time_in_each_stacked_file_becomes_the_coordinate():
    given = ocean().sst.assign_coords(depth=5.0)
    for number in range(4):
        given[number].to_netcdf(f"day{number}.nc")
    hpcwino.run("day*.nc", "out.nc:/sst", SAME, quiet=True)
    xr.testing.assert_equal(xr.load_dataset("out.nc").sst, given[:4])


def test_a_file_on_another_grid_is_named():
    ocean().sst.to_netcdf("a.nc")
    ocean().sst.isel(lat=slice(None, None, -1)).to_netcdf("b.nc")
    assert "b.nc:/sst does not fit" in refusal("run", "*.nc:/sst", *BOX)


def test_a_series_that_has_moved_with_its_result_is_found():
    Path("old").mkdir()
    write_planes(name="old/s_{}.h5")
    succeed("run", "old/s_*.h5", "old/out.h5", "--kernel", "box:3")
    os.rename("old", "new")
    succeed("verify", "new/out.h5")


@pytest.mark.parametrize("suffix", ["npy", "tif", "zarr"])
def test_slices_and_series_wrap_any_format(suffix):
    save = {"npy": np.save, "tif": tifffile.imwrite, "zarr": zarr.save_array}[suffix]
    for number, plane in enumerate(X):
        save(f"s{number}.{suffix}", plane)
    for target in ("out.h5", "out.zarr"):
        hpcwino.run(f"s*.{suffix}[::-3, 2:]", target, SAME, quiet=True)
        succeed("verify", target)
    np.testing.assert_array_equal(read("out.h5"), X[::-3, 2:])
    np.testing.assert_array_equal(zarr.open_array("out.zarr/data"), X[::-3, 2:])
