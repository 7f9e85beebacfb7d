"""Results as the next tool sees them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.jobs import assert_same_bits, cli, noise, read, refusal, succeed, write

import hpcwino
from hpcwino.storage import files

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = noise(3, 40, 50)
JOB = ("run", "in.h5", "out.h5", "--kernel", "box:3")
BOX = hpcwino.Kernel("box:3")


@pytest.fixture
def xarray():
    xarray = pytest.importorskip("xarray")
    coordinates = {
        "lat": ("lat", np.arange(40) * 2.0, {"units": "degrees_north"}),
        "lon": np.arange(50, dtype="i4"),
        "height": (("lat", "lon"), X[0]),
        "station": ("time", ["a", "bb", "é"]),
    }
    attrs = {"units": "K", "long_name": "température", "valid_min": -9.0, "actual_range": [-4.0, 4.0]}
    variables = {"sst": (("time", "lat", "lon"), X, attrs), "mask": (("lat", "lon"), X[1] > 0)}
    xarray.Dataset(variables, coordinates, {"title": "sea"}).to_netcdf("in.nc", engine="h5netcdf")
    return xarray


def opened(xarray):
    """The result through each library that xarray has for NetCDF-4."""
    engines = {"h5netcdf", "netcdf4"} & set(xarray.backends.list_engines())
    return [xarray.load_dataset("out.nc", engine=engine) for engine in engines]


def test_a_mean_keeps_units_and_coordinates(xarray):
    succeed("run", "in.nc:/sst", "out.nc:/sst", "--kernel", "box:3", "--copy", "mask", "--copy", "/lat")
    old = xarray.load_dataset("in.nc")
    for new in opened(xarray):
        assert new.attrs == {"title": "sea"}
        assert new.sst.attrs == {"units": "K", "long_name": "température", "valid_min": -9.0}
        xarray.testing.assert_equal(new, old.assign(sst=old.sst.copy(data=BOX(X))))


def test_coordinates_are_cropped_and_strided(xarray):
    np.save("w.npy", noise(6, 1, 3, 3))
    succeed("run", "in.nc:/sst", "out.nc:/y", "--filters", "w.npy", "--padding", "valid", "--stride", "2,3")
    old = xarray.load_dataset("in.nc").isel(lat=slice(1, 39, 2), lon=slice(1, 49, 3))
    for new in opened(xarray):
        assert new.y.dims == ("time", "channel", "lat", "lon")
        assert new.y.attrs == {"long_name": "température"}
        for name in ("lat", "lon", "height"):
            xarray.testing.assert_identical(new[name], old[name])


def test_coordinates_between_and_beyond_the_sources(xarray):
    np.save("k.npy", np.ones((2, 3)))
    succeed("run", "in.nc:/sst", "out.nc:/y", "--kernel", "k.npy", "--padding", "0,2")
    for new in opened(xarray):
        np.testing.assert_array_equal(new.lat, np.arange(39) * 2.0 + 1)
        np.testing.assert_array_equal(new.lon, np.arange(-1, 51))
        assert "height" not in new.coords and "station" in new.coords


def test_attributes_and_copies_of_every_kind():
    attrs = {"text": "é", "fixed": np.bytes_("abc"), "large": np.arange(30000.0), "none": h5py.Empty("f4")}
    with h5py.File("in.h5", "w", libver="latest") as file:
        file.create_dataset("x", data=X).attrs.update({**attrs, "pointer": file.ref})
        file["x"].attrs.create("latin", b"\xb5m", dtype=h5py.string_dtype("ascii"))
        file["pointers"] = np.array([file.ref], h5py.ref_dtype)
        file["x"].dims[0].label = "angle"
        file["meta/note"], file["meta/deep/angles"], file["meta/empty"] = "dry", [1.5, 2.5], np.zeros((0, 2))
        file["meta/link"] = h5py.SoftLink("/meta/deep/angles")
        file["meta"].attrs["NX_class"] = "NXsample"
    succeed("run", "in.h5:/x", "out.h5:/a/b", *JOB[3:], "--copy", "/meta")
    with h5py.File("out.h5") as file:
        assert set(file["a/b"].attrs) == {*attrs, "latin", "DIMENSION_LABELS"}
        assert file["a/b"].attrs["latin"].encode(errors="surrogateescape") == b"\xb5m"
        for name, value in attrs.items():
            np.testing.assert_equal(file["a/b"].attrs[name], value)
        assert (file["meta/note"][()], file["meta"].attrs["NX_class"]) == (b"dry", "NXsample")
        assert list(file["meta/link"]) == list(file["meta/deep/angles"]) == [1.5, 2.5]
    assert "references" in refusal("run", "in.h5:/x", "new.h5", *JOB[3:], "--copy", "/pointers")
    assert "has no /lost" in refusal("run", "in.h5:/x", "new.h5", *JOB[3:], "--copy", "/lost")
    assert "collides" in refusal("run", "in.h5:/x", "new.h5:/meta/y", *JOB[3:], "--copy", "/meta")
    assert "collides" in refusal("run", "in.h5:/x", "new.h5:/hpcwino/y", *JOB[3:])


def test_the_job_is_recorded_and_a_later_format_refused():
    write("in.h5", X)
    succeed(*JOB, "--post", "abs")
    with h5py.File("out.h5", "r+") as file:
        record = json.loads(file["hpcwino"].attrs["record"])
        assert record["source"]["file"] == os.path.abspath("in.h5")
        assert (record["version"], record["operation"]["options"]["post"]) == (hpcwino.__version__, "abs")
        assert record["plan"]["isa"]
        np.testing.assert_array_equal(file["hpcwino/weights/kernel"], BOX.kernel)
        file["hpcwino"].attrs["hpcwino_format_version"] += 1
    assert "Upgrade hpcwino" in refusal("verify", "out.h5")
    assert "Upgrade hpcwino" in refusal(*JOB, "--overwrite")


@pytest.mark.parametrize("compress", [None, "gzip", "zstd"])
@pytest.mark.parametrize("chunks", [None, (2, 7, 16), (9, 99, 99)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_types_chunks_and_compression(compress, chunks, dtype):
    write("in.h5", X)
    memory = "1M" if chunks and chunks[0] == 9 else "150K"
    hpcwino.run("in.h5", "out.h5", BOX, compress=compress, chunks=chunks, out_dtype=dtype, memory=memory, threads=2)
    assert_same_bits(read("out.h5"), BOX(X).astype(dtype))
    with h5py.File("out.h5") as file:
        assert not chunks or file["data"].chunks == tuple(map(min, chunks, X.shape))
        assert file["data"].id.get_create_plist().get_nfilters() == (2 if compress else 0)


@pytest.mark.skipif(not shutil.which("h5dump"), reason="needs h5dump")
@pytest.mark.parametrize("extra", [[], ["--chunks", "2,7,16"], ["--compress", "gzip"]])
def test_h5dump_reads_it(extra):
    write("in.h5", X)
    succeed(*JOB, *extra)
    subprocess.run(["h5dump", "out.h5"], check=True, capture_output=True)
    subprocess.run(["h5dump", "-d", "/data", "-b", "LE", "-o", "raw", "out.h5"], check=True, capture_output=True)
    assert Path("raw").read_bytes() == BOX(X).tobytes()


def test_a_value_that_overflows_the_output_type_fails_the_run():
    write("in.h5", np.float32([[np.inf, np.nan, 65504]]))
    succeed("run", "in.h5", "fits.h5", "--kernel", "box:1", "--out-dtype", "float16")
    outcome = cli("run", "in.h5", "out.h5", "--kernel", "box:1", "--out-dtype", "float16", "--post", "mul:2")
    assert outcome.status == 1 and "131008 overflows float16" in outcome.err
    assert not Path("out.h5").exists()


def test_short_writes_lose_nothing(monkeypatch):
    write("in.h5", X)
    pwrite = os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda descriptor, data, offset: pwrite(descriptor, data[:1001], offset))
    succeed(*JOB)
    assert_same_bits(read("out.h5"), BOX(X))


@pytest.mark.slow
def test_a_write_beyond_two_gibibytes():
    data = np.zeros(2**31 + 2**20, np.uint8)
    data[-3:] = 1, 2, 3
    with open("large", "w+b") as stream:
        os.remove("large")
        files.write_at(stream.fileno(), data.data, 5)
        assert os.pread(stream.fileno(), 9, data.size + 2) == b"\1\2\3"
