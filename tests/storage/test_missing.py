"""Values that are missing, by a file's conventions, by --nodata, or because nobody wrote them."""

import warnings

import h5py
import hdf5plugin  # noqa: F401  (before netCDF4, which offers plugins for its own copy of HDF5)
import netCDF4
import numpy as np
import pytest
from support.jobs import noise, read, refusal, succeed, write
from support.sources import IDENTITY, values_of, write_virtual

import hpcwino

pytestmark = pytest.mark.usefixtures("in_tmp_path")
TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]
GAP = 2**32 - 1


def by_netcdf4(path, name):
    with netCDF4.Dataset(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the attributes that it leaves unused
        return file[name][...].astype(np.float64).filled(np.nan)


def write_random_variable(file, name, dtype, rng):
    default = np.array(netCDF4.default_fillvals[dtype], dtype)
    small = np.arange(-6, 7).astype(dtype)
    pool = np.array([*small, default, *([np.nan, np.inf, 0.1] if dtype[0] == "f" else [np.iinfo(dtype).max])], dtype)
    fill = [None, None, False, rng.choice(pool)][rng.integers(4)]
    order = rng.choice(["<", ">"])
    endian = "big" if order == ">" else "little"
    variable = file.createVariable(name, order + dtype, ("y", "x"), fill_value=fill, endian=endian)
    variable.set_auto_maskandscale(False)
    variable[...] = np.resize(rng.permutation(pool), (4, 9))
    attributes = {
        "missing_value": rng.choice(pool, rng.integers(1, 3)),
        "valid_range": [np.sort(rng.choice(small, 2)), np.array([1.0, 5.0]), np.array([0.1, 4.7]), small[:3]],
        "valid_min": [rng.choice(small), 2.0, -1e300, 0.1, "2"],
        "valid_max": [rng.choice(small), 3, 2**40 + 1, np.nan],
        "scale_factor": 0.25,
        "add_offset": 280.0,
        "_Unsigned": ["true", "True"],
    }
    for key, value in attributes.items():
        if rng.random() < 0.35:
            variable.setncatts({key: value[rng.integers(len(value))] if isinstance(value, list) else value})


@pytest.mark.parametrize("dtype", TYPES)
def test_variables_are_read_as_netcdf4_reads_them(dtype):
    rng, names = np.random.default_rng(TYPES.index(dtype)), [f"v{n}" for n in range(30)]
    with netCDF4.Dataset("in", "w") as file:
        file.createDimension("y", 4)
        file.createDimension("x", 9)
        for name in names:
            write_random_variable(file, name, dtype, rng)
    for name in names:
        expected = by_netcdf4("in", name)
        np.testing.assert_allclose(values_of(f"in:/{name}")[0], expected, rtol=1e-7, err_msg=name)


def test_masked_values_that_netcdf4_wrote_are_not_smoothed():
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("y", 8)
        file.createDimension("x", 8)
        file.createVariable("t", "f4", ("y", "x"))[...] = np.ma.masked_array(np.full((8, 8), 290), np.eye(8))
    succeed("run", "in.nc", "out.h5", "--kernel", "box:3", "--missing", "renormalize", "--boundary", "edge")
    np.testing.assert_allclose(read("out.h5"), np.where(np.eye(8), np.nan, 290), rtol=1e-6)
    succeed("verify", "out.h5")


@pytest.mark.parametrize("dtype", ["u2", "i2", "u4", "f4"])
def test_plain_files_have_no_default_fill(dtype):
    write("in.h5", np.full((2, 2), netCDF4.default_fillvals[dtype], dtype))
    np.testing.assert_array_equal(values_of("in.h5")[0], read("in.h5", "x"))


def test_unsigned_bytes_that_mean_signed_ones():
    write("in.h5", np.uint8([254, 3, 128, 129]), attrs={"_Unsigned": "false", "_FillValue": np.uint8(128)})
    np.testing.assert_array_equal(values_of("in.h5")[0], [-2, 3, np.nan, -127])
    np.testing.assert_array_equal(values_of("in.h5", (-2, 129))[0], [np.nan, 3, -128, np.nan])


def test_a_variable_with_the_name_of_a_dimension():
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("cast", 6)
        file.createDimension("depth", 9)
        file.createVariable("depth", "f4", ("cast", "depth"))[...] = noise(6, 9)
    for source in ("in.nc", "in.nc:/depth"):
        succeed("run", source, *IDENTITY, "--overwrite")
        np.testing.assert_array_equal(read("out.h5"), noise(6, 9))
    succeed("verify", "out.h5")
    assert "dimension, which has no values. The file holds /depth." in refusal("run", "in.nc:/cast", *IDENTITY)


@pytest.mark.parametrize("records", [0, 3])
def test_a_variable_shorter_than_its_unlimited_dimension(records):
    with netCDF4.Dataset("in.nc", "w") as file:
        for name, length in (("time", None), ("y", 6), ("x", 8)):
            file.createDimension(name, length)
        file.createVariable("t", "i2", ("time", "y", "x"))[:records] = np.ones((records, 6, 8))
        file.createGroup("later").createVariable("count", "i4", ("time",))[:5] = 1
    succeed("run", "in.nc:/t", *IDENTITY)
    assert read("out.h5").shape == (5, 6, 8)
    np.testing.assert_array_equal(read("out.h5"), by_netcdf4("in.nc", "t"))
    succeed("verify", "out.h5")


@pytest.mark.parametrize(
    ("attrs", "message"),
    [({"MATLAB_class": "double", "MATLAB_empty": np.uint8(1)}, "empty MATLAB"), ({"MATLAB_class": "char"}, "char")],
)
def test_matlab_numbers_that_are_no_data(attrs, message):
    write("in.mat", np.uint64([0, 7]), attrs=attrs)
    assert message in refusal("run", "in.mat", *IDENTITY, "--axes", "x")


def write_detector(path):
    counts = np.full((6, 8), 5, "u4")
    counts[2] = GAP
    write(path, counts, "entry/data/data")
    with h5py.File(path, "r+") as file:
        file["entry"].attrs["NX_class"] = "NXentry"
    return counts


def test_the_gaps_of_a_nexus_detector():
    expected = np.where(write_detector("in.h5") == GAP, np.nan, 5)
    write_virtual("wide.h5", (6, 8), [(..., h5py.VirtualSource("in.h5", "entry/data/data", (6, 8)))], "i8")
    write("plain.h5", read("in.h5", "entry/data/data"))
    with h5py.File("master.h5", "w") as file:
        file.create_group("scan").attrs["NX_class"] = "NXentry"
        file["scan/data"] = h5py.ExternalLink("plain.h5", "/x")
    for source in ("in.h5", "wide.h5", "master.h5:/scan/data"):
        np.testing.assert_array_equal(values_of(source)[0], expected)


@pytest.mark.parametrize(
    ("dtype", "marker", "text"),
    [("i8", 2**62 + 1, str(2**62 + 1)), ("f4", -3.4e38, "-3.4e38"), ("i2", -2, "-1,-2"), ("f4", -np.inf, "-inf")],
)
def test_nodata_replaces_the_files_own_markers(dtype, marker, text):
    stored = np.array([[marker, 2**62 if dtype == "i8" else 1, 7, 200]], dtype)
    write("in.h5", stored, attrs={"_FillValue": 7, "valid_max": 100})
    succeed("run", "in.h5", *IDENTITY, "--nodata", text)
    np.testing.assert_array_equal(read("out.h5"), [[np.nan, *stored[0, 1:]]])
    succeed("verify", "out.h5")
    assert "other options" in refusal("run", "in.h5", *IDENTITY)
    hpcwino.run("in.h5", "none.h5", hpcwino.Kernel("box:1"), nodata="none", quiet=True)
    np.testing.assert_array_equal(read("none.h5"), stored.astype("f4"))


@pytest.mark.parametrize("text", ["-1", "0.5", "65536", "9" * 30, "", "zero"])
def test_nodata_that_can_mark_nothing_is_refused(text):
    write("in.h5", np.ones((4, 5), "u2"))
    assert "--nodata" in refusal("run", "in.h5", *IDENTITY, "--nodata", text)


@pytest.mark.parametrize(
    "operation",
    [hpcwino.Kernel("box:5", boundary="wrap"), hpcwino.Kernel("box:4"), hpcwino.Conv(noise(2, 1, 3, 3), stride=2)],
)
def test_each_masked_value_is_counted_once(operation):
    stored = np.random.default_rng(0).integers(0, 9, (300, 401), "u1")
    write("in.h5", stored)
    report = hpcwino.run("in.h5", "out.h5", operation, nodata=[0, 3], memory="500K", threads=1, quiet=True)
    assert report["blocks"]["total"] > 2
    assert report["counts"]["masked"] == np.isin(stored, [0, 3]).sum()


def write_partly(**options):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", (6, 5, 7), "f4", chunks=(2, 5, 4), **options)[:4] = 1


def write_unmapped(**options):
    write("a.h5", np.ones((2, 5, 7)))
    write_virtual("in.h5", (6, 5, 7), [(np.s_[at:4:2], ("a.h5", (2, 5, 7))) for at in (0, 1)], **options)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (write_partly, {}),
        (write_partly, {"fill_time": "never", "compression": "gzip"}),
        (write_partly, {"fillvalue": -999}),
        (write_unmapped, {}),
        (write_unmapped, {"fillvalue": 0}),
        (write_unmapped, {"fillvalue": -1}),
    ],
)
def test_values_that_are_stored_nowhere_need_a_decision(make, options):
    make(**options)
    fill = options.get("fillvalue", 0)
    assert f"--nodata={fill:.1f}" in refusal("run", "in.h5", *IDENTITY)
    assert "--nodata" in succeed("run", "in.h5", *IDENTITY, "--dry-run").err
    for nodata, expected in ((fill, np.nan), ("none", fill)):
        succeed("run", "in.h5", *IDENTITY, "--nodata", nodata, "--overwrite")
        np.testing.assert_array_equal(read("out.h5").T, np.broadcast_to([1] * 4 + [expected] * 2, (7, 5, 6)))
        succeed("verify", "out.h5")


@pytest.mark.parametrize(("make", "fill"), [(write_partly, 0), (write_partly, np.nan), (write_unmapped, np.nan)])
def test_a_fill_value_that_says_what_it_means(make, fill):
    make(fillvalue=fill)
    np.testing.assert_array_equal(values_of("in.h5")[0], read("in.h5", "x"))


def test_only_the_mapped_chunks_must_be_written():
    write_partly()
    source = h5py.VirtualSource("in.h5", "x", (6, 5, 7))
    write_virtual("early.h5", (3, 5, 7), [(..., source[1:4])])
    write_virtual("late.h5", (2, 5, 7), [(..., source[1:6:3])])
    assert (values_of("early.h5")[0] == 1).all()
    assert "in.h5:x has values that were never written" in refusal("run", "late.h5", *IDENTITY)


def test_variables_that_were_never_written():
    write("in.h5", None, shape=(5, 7), dtype="f4")
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("x", 7)
        file.createVariable("filled", "i2", ("x", "x"))
        file.createVariable("unfilled", "i2", ("x", "x"), fill_value=False)
    assert np.isnan(values_of("in.nc:/filled")[0]).all()
    for source in ("in.h5", "in.nc:/unfilled"):
        assert "never written" in refusal("run", source, *IDENTITY)
