"""NetCDF's tools take a result as they take its source."""

import h5py
import hdf5plugin  # noqa: F401  (before netCDF4 offers plugins that are built for another HDF5)
import netCDF4
import numpy as np
import pytest
import xarray
from support.jobs import assert_same_bits, launch, noise, read, real_file, refusal, succeed, write
from support.netcdf import add, add_axis, attributes_of, tool, write_ocean

import hpcwino

pytestmark = pytest.mark.usefixtures("in_tmp_path")
UNIT = 2**16
SAME = ("--kernel", "box:1")
SMOOTH = ("--kernel", "box:3", "--missing", "renormalize")
STORAGES = [(), ("--chunks", "2,5,7"), ("--compress", "gzip")]


def run(*words, source="in.nc:/v", target="out.nc:/v"):
    succeed("run", source, target, *words)
    return netCDF4.Dataset(target.partition(":")[0])


def strided(stride, taps=(3, 3)):
    np.save("w.npy", np.ones((1, 1, *taps)))
    return "--filters", "w.npy", "--padding", "valid", "--stride", stride


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("operator", ["-fldmean", "-timmax"])
def test_cdo_sees_the_same_land_cells_and_days(storage, operator):
    write_ocean("in.nc")
    run(*SAME, *storage, source="in.nc:/sst", target="out.nc:/sst").close()
    old, new = (
        tool("cdo", "-s", "outputtab,date,value", "-setmisstoc,0", operator, path) for path in ("in.nc", "out.nc")
    )
    assert new == old and "2000-01-03" in new


@pytest.mark.parametrize("storage", STORAGES)
def test_ncrcat_joins_results(storage):
    for day in (0, 5):
        write_ocean(f"in{day}.nc", day)
        run(*SMOOTH, *storage, source=f"in{day}.nc:/sst", target=f"out{day}.nc:/sst").close()
    tool("ncrcat", "out0.nc", "out5.nc", "both.nc")
    np.testing.assert_array_equal(read("both.nc", "time_bounds").mean(1), np.arange(10))
    np.testing.assert_array_equal(read("both.nc", "sst"), np.concatenate([read(f"out{n}.nc", "sst") for n in (0, 5)]))


@pytest.mark.parametrize("name", ["/sst", "/a/b/sst"])
def test_nco_edits_a_result_and_averages_it(name):
    sst = write_ocean("in.nc")
    run(*SAME, "--copy", "/lat", source="in.nc:/sst", target=f"out.nc:{name}").close()
    tool("ncatted", "-a", "_FillValue,sst,m,f,1e36", "out.nc")  # NCO's arithmetic knows no NaN
    tool("ncwa", "-a", "lat,lon", "-v", "sst", "out.nc", "mean.nc")
    np.testing.assert_allclose(read("mean.nc", name), sst.mean((1, 2)), rtol=1e-6)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("group", ["", "/a/b"])
def test_netcdf4_appends_records_and_variables(storage, group):
    sst = write_ocean("in.nc")
    run(*SAME, *storage, source="in.nc:/sst", target=f"out.nc:{group}/sst").close()
    with netCDF4.Dataset("out.nc", "a") as file:
        file[f"{group}/sst"][5], file[f"{group}/time"][5] = sst[0], 5
        file[f"{group}/sst"].setncatts({f"note{number}": "x" for number in range(12)})
        add_axis(file, "depth", [1.0, 2.0])
        add(file[f"{group}/sst"].group(), "more", "lat depth", noise(12, 2))
    with netCDF4.Dataset("out.nc") as file:
        assert file[f"{group}/more"].dimensions == ("lat", "depth")
        np.testing.assert_array_equal(file[f"{group}/sst"][:].filled(0), sst[[0, 1, 2, 3, 4, 0]].filled(0))


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF4_CLASSIC"])
def test_ncdump_and_both_engines_of_xarray_read_it(format):
    write_ocean("in.nc", format=format)
    run(*SAME, source="in.nc:/sst", target="out.nc:/sst").close()
    text = tool("ncdump", "out.nc")
    assert "time = UNLIMITED ; // (5 currently)" in text and '\tlat:bounds = "lat_bounds"' in text
    tool("nccopy", "out.nc", "copy.nc")
    for engine in ("netcdf4", "h5netcdf"):
        old, new = (xarray.load_dataset(path, engine=engine) for path in ("in.nc", "out.nc"))
        xarray.testing.assert_identical(new, old)
        new.to_netcdf(f"{engine}.nc", engine=engine)


@pytest.mark.parametrize("name", ["/T", "/grp1/U"])
def test_a_real_file(name):
    source = real_file("nc4uvt.nc")
    with run(*SAME, source=f"{source}:{name}", target="out.nc:/v") as new, netCDF4.Dataset(source) as old:
        assert new["v"].dimensions == old[name].dimensions and new.dimensions["time"].isunlimited()
    tool("ncrcat", "out.nc", "out.nc", "twice.nc")
    np.testing.assert_array_equal(read("twice.nc", "v")[1:], read(source, name))


@pytest.mark.parametrize("unlimited", ["t", "x", "ty", "tyx"])
@pytest.mark.parametrize("storage", [(), ("--chunks", "1,2,2"), ("--compress", "gzip")])
def test_any_dimensions_may_be_unlimited(unlimited, storage):
    x = noise(6, 50, 70)
    with netCDF4.Dataset("in.nc", "w") as file:
        for name, length in zip("tyx", x.shape, strict=True):
            file.createDimension(name, None if name in unlimited else length)
        add(file, "v", "t y x", x)
    words = ("run", "in.nc", "out.nc:/v", "--kernel", "box:3", "--memory", "200K", *storage)
    launch(2, *words) if unlimited == "ty" else succeed(*words)
    with netCDF4.Dataset("out.nc") as file:
        assert "".join(name for name in "tyx" if file.dimensions[name].isunlimited()) == unlimited
        assert_same_bits(file["v"][:].data, hpcwino.Kernel("box:3")(x))


@pytest.mark.parametrize("chunks", [(), ("--chunks", "2,5,7")])
def test_values_share_no_unit_of_the_file_with_anything_but_their_checksums(chunks):
    write_ocean("in.nc")
    run(*SMOOTH, *chunks, source="in.nc:/sst").close()
    with h5py.File("out.nc") as file:
        start, size = file["v"].id.get_chunk_info(0).byte_offset, file["v"].id.get_storage_size()
        gap = -size % UNIT - file["hpcwino/checksums/0"].nbytes
    with open("out.nc", "rb") as stream:
        stream.seek(start + size)
        assert start % UNIT == 0 and stream.read(gap) == bytes(gap)


@pytest.mark.parametrize(("source", "target"), [("in.nc:/sst", "out.nc"), ("in.nc:/sst", "out"), ("in.h5", "out.NC4")])
def test_float16_is_refused_for_netcdf(source, target):
    write_ocean("in.nc")
    write("in.h5", noise(5, 6))
    assert "NetCDF has no such type" in refusal("run", source, target, *SAME, "--out-dtype", "float16")
    succeed("run", source, "out.h5", *SAME, "--out-dtype", "float16")


@pytest.mark.parametrize("storage", [(), ("--compress", "gzip")])
@pytest.mark.parametrize(
    ("value", "words", "holds"),
    [(95, ["box:3"], True), (95, ["box:3", "--boundary", "constant"], False), (100, ["heavy.npy"], False)],
)
def test_a_valid_range_stays_only_if_it_masks_nothing(value, words, holds, storage):
    np.save("heavy.npy", np.full((1, 2), 0.5 + 1e-7))  # as weights that were rounded up
    with netCDF4.Dataset("in.nc", "w") as file:
        add_axis(file, "y", np.arange(9.0))
        add_axis(file, "x", np.arange(9.0))
        add(file, "v", "y x", np.full((9, 9), value, "f4"), valid_range=np.float32([90, 100]))
    with run("--kernel", *words, *storage) as file:
        assert ("valid_range" in file["v"].ncattrs()) == holds
        assert file["v"][:].count() == 81


@pytest.mark.parametrize("dtype", ["f8", "i8"])
def test_a_coordinate_with_unwritten_records(dtype):
    with netCDF4.Dataset("in.nc", "w") as file:
        add_axis(file, "time", np.array([10, 13, 16], dtype), unlimited=True)
        add_axis(file, "x", np.arange(6.0))
        add(file, "cycle", "time", np.int32([7, 8]))
        add(file, "v", "time x", noise(5, 6), coordinates="cycle")
    with run("--kernel", "box:3") as file:
        assert file["time"][:].tolist() == [10, 13, 16, None, None]
        assert file["cycle"][:].tolist() == [7, 8, None, None, None]
    np.save("k.npy", np.ones((2, 1)))
    with run("--kernel", "k.npy", "--padding", "valid", target="even.nc:/v") as file:
        assert file["time"][:].tolist() == [11.5, 14.5, None, None]


def test_a_variable_with_fewer_records_than_its_dimension():
    with netCDF4.Dataset("in.nc", "w") as file:
        add_axis(file, "time", np.arange(5.0), unlimited=True)
        add_axis(file, "x", np.arange(6.0))
        add(file, "v", "time x", noise(3, 6), cruise=7)
    with run(*SAME) as file:
        assert file["time"][:].tolist() == [0, 1, 2, 3, 4] and file["v"].cruise == 7


@pytest.mark.parametrize("names", ["lat level", "/lat ../level", "../../lat /a/level"])
def test_coordinates_in_parent_groups(names):
    lat = noise(8, 9)
    with netCDF4.Dataset("in.nc", "w") as file:
        add_axis(file, "y", np.arange(8.0))
        file.createDimension("x", 9)
        add(file, "lat", "y x", lat)
        add(file, "level", "", 1.0)
        add(file.createGroup("a"), "level", "", 2.0)
        add(file.createGroup("a/b"), "v", "y x", noise(8, 9), coordinates=f"{names} lost x v")
    with run(*strided(2), source="in.nc:/a/b/v") as file:
        assert (file["v"].coordinates, file["level"][...]) == ("lat level", 2)
        np.testing.assert_array_equal(file["lat"][:], lat[1:-1:2, 1:-1:2])


def write_raster(rows=1, **attributes):
    """Pixels of 10 m from the corner (500, 900), with the northern row first or last."""
    with netCDF4.Dataset("in.nc", "w") as file:
        add_axis(file, "y", (895 - 10.0 * np.arange(12))[::rows], actual_range=[785.0, 895.0])
        add_axis(file, "x", 505 + 10.0 * np.arange(14))
        mapping = {"grid_mapping_name": "transverse_mercator", "false_easting": 5e5}
        add(file, "crs", "", np.int32(0), GeoTransform="500 10 0 900 0 -10 ", grid_size=14, **mapping)
        add(file, "wgs", "", np.int32(0), grid_mapping_name="latitude_longitude")
        for name in ("lat", "lon"):
            add(file, name, "y x", noise(12, 14))
        add(file, "v", "y x", noise(12, 14), **attributes)


def test_each_grid_mapping_stays_if_its_coordinates_do():
    write_raster(grid_mapping="crs: x y wgs: lat lon")
    with run(*SAME) as file:
        assert file["v"].grid_mapping == "crs: x y wgs: lat lon" and file["crs"].grid_size == 14
    with run(*strided(1, (2, 2)), target="even.nc:/v") as file:
        assert file["v"].grid_mapping == "crs: x y" and set(file.variables) == {"v", "x", "y", "crs"}


@pytest.mark.parametrize("rows", [1, -1])
@pytest.mark.parametrize(("stride", "taps"), [(1, (3, 5)), (2, (3, 3)), (3, (2, 4))])
def test_a_geotransform_follows_the_coordinates(rows, stride, taps):
    write_raster(rows, grid_mapping="crs", coordinates="crs")
    with run(*strided(stride, taps)) as file:
        west, north, size = file["x"][0] - 5 * stride, file["y"][:].max() + 5 * stride, 10 * stride
        assert list(map(float, file["crs"].GeoTransform.split())) == [west, size, 0, north, 0, -size]
        assert set(file["crs"].ncattrs()) == {"GeoTransform", "grid_mapping_name", "false_easting"}
        assert file["y"].ncattrs() == []


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (1_700_000_000_123_456_789 + 1002 * np.arange(4), 1_700_000_000_123_457_290 + 1002 * np.arange(3)),
        (np.uint64(2**63 + 9) - np.arange(0, 8, 2, "u8"), np.uint64(2**63 + 8) - np.arange(0, 6, 2, "u8")),
        (np.arange(4), np.arange(3) + 0.5),
        (np.float32([350, 356, 2, 8]), np.float64([353, 359, 5])),
    ],
)
def test_coordinates_under_an_even_filter(values, expected):
    units = "degrees_east" if values.dtype.kind == "f" else "nanoseconds since 1970-01-01"
    with netCDF4.Dataset("in.nc", "w") as file:
        add_axis(file, "t", values, units=units)
        add(file, "other", "t", values, units=units)
        add(file, "v", "t", noise(4), coordinates="other")
    run(*strided(1, (2,))).close()
    for name in ("t", "other"):
        assert_same_bits(read("out.nc", name), expected)


def test_cells_keep_their_bounds_and_areas_unless_they_change():
    write_ocean("in.nc")
    with netCDF4.Dataset("in.nc", "a") as file:
        add(file, "area", "lat lon", noise(12, 16))
        add(file, "error", "lat lon", noise(12, 16))
        file["sst"].setncatts({"cell_measures": "area: area volume: lost", "ancillary_variables": "error"})
    with run(*strided("1,2"), source="in.nc:/sst") as file:
        assert set(file.variables) == {"v", "time", "time_bounds", "lat", "lat_bounds", "lon"}
        assert set(file["v"].ncattrs()) == {"_FillValue", "long_name"} and file["lon"].ncattrs() == ["units"]
        np.testing.assert_array_equal(file["lat_bounds"][:], read("in.nc", "lat_bounds")[1:-1])
        assert attributes_of(file) == {"title": "sea", "Conventions": "CF-1.8"}
    with run(*strided(1), source="in.nc:/sst", target="cropped.nc:/v") as file:
        assert file["v"].cell_measures == "area: area"
        np.testing.assert_array_equal(file["area"][:], noise(12, 16)[1:-1, 1:-1])


def test_labels_and_the_terms_of_a_vertical_coordinate():
    names = np.array([list("ab"), list("cd"), list("ef")], "S1")
    with netCDF4.Dataset("in.nc", "w") as file:
        for name, length in (("station", 3), ("letter", 2), ("x", 7)):
            file.createDimension(name, length)
        add_axis(file, "level", [0.2, 0.9], formula_terms="sigma: level ps: surface ptop: top")
        add(file, "station", "station letter", names)
        add(file, "code", "station letter", names[::-1])
        add(file, "top", "", 10.0)
        add(file, "surface", "station x", noise(3, 7))
        add(file, "v", "station level x", noise(3, 2, 7), coordinates="code")
    with run(*SAME) as file:
        assert file["v"].dimensions == ("station", "level", "x")
        assert (file["station"][:] == names).all() and (file["code"][:] == names[::-1]).all()
        assert file["level"].formula_terms == "sigma: level ps: surface ptop: top"
        assert file["surface"].dimensions == ("station", "x")
    with run(*strided(2, (3,)), "--axes", "nnx", target="strided.nc:/v") as file:
        np.testing.assert_array_equal(file["surface"][:], noise(3, 7)[:, 1:-1:2])


def test_copies_keep_their_own_grid_and_types():
    write_raster(coordinates="lat")
    with netCDF4.Dataset("in.nc", "a") as file:
        kinds = file.createEnumType("u1", "kinds", {"sea": 0, "land": 1})
        file.createVariable("mask", kinds, ("y", "x"), fill_value=0)[:] = np.ones((12, 14), "u1")
    with run(*strided(2), "--copy", "/lat", "--copy", "/mask") as file:
        assert file["v"].dimensions[1:] == file[file["v"].coordinates].dimensions == ("y", "x")
        assert file["lat"].shape == file["mask"].shape == (12, 14)
        assert file["mask"].datatype.enum_dict == {"sea": 0, "land": 1}
    tool("ncdump", "out.nc")


def test_copies_that_share_a_name_or_records_with_a_dimension():
    with netCDF4.Dataset("in.nc", "w") as file:
        add_axis(file, "time", np.arange(5.0), unlimited=True)
        for name, length in (("depth", 6), ("site", 2)):
            file.createDimension(name, length)
        add(file, "depth", "time depth", noise(3, 6))
        add(file, "site", "site depth", noise(2, 6))
        add(file, "v", "time depth", noise(5, 6))
    with run(*SAME, "--copy", "/depth", "--copy", "/site") as file:
        assert list(file.dimensions) == ["time", "depth", "site"] and file["depth"].dimensions == file["v"].dimensions
        assert (file["depth"][:].count(), file["site"].dimensions) == (18, ("site", "depth"))


def test_a_coordinate_whose_file_is_missing_is_not_made_up():
    with h5py.File("in.h5", "w") as file:
        layout = h5py.VirtualLayout((6,), "f8")
        layout[:] = h5py.VirtualSource("lost.h5", "t", (6,))
        file.create_virtual_dataset("t", layout).make_scale()
        file.create_dataset("v", data=noise(6)).dims[0].attach_scale(file["t"])
    with run(*SAME, "--axes", "x", source="in.h5:/v") as file:
        assert (list(file.dimensions), list(file.variables)) == (["t"], ["v"])
