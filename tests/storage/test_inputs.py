"""Sources as they come."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
from scipy import ndimage
from support.jobs import assert_same_bits, launch, read, refusal, succeed, write

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.random.default_rng(0).integers(0, 100, (5, 40, 50))
JOB = ("out.h5", "--kernel", "sobel:x")


def check(source, values=X, *extra):
    """Whole numbers make SciPy's result exact."""
    succeed("run", source, *JOB, *extra)
    expected = [ndimage.sobel(image) for image in np.asarray(values, np.float64)]
    np.testing.assert_array_equal(read("out.h5"), expected)
    succeed("verify", "out.h5")


@pytest.mark.parametrize(
    "dtype", [">f4", ">f8", "f2", ">f2", "f8", "g", "?", "i1", "u1", ">i2", "u2", "i4", ">u4", "i8", "u8"]
)
def test_every_real_type(dtype):
    write("in.h5", X.astype(dtype))
    check("in.h5", X.astype(dtype))
    assert read("out.h5").dtype == ("f8" if dtype in ("f8", ">f8") else "f4")


@pytest.mark.parametrize("name", ["scan 12:30 é.h5", "a:/b.h5", "no suffix"])
@pytest.mark.parametrize("dataset", ["", ":/día 1/a:b"])
def test_awkward_names(name, dataset):
    Path(name).parent.mkdir(exist_ok=True)
    write(name, X, "día 1/a:b")
    check(name + dataset)
    succeed("run", name, f"{name} 2:1.h5:/ré sultat", *JOB[1:])
    assert_same_bits(read(f"{name} 2:1.h5", "ré sultat"), read("out.h5"))


def test_a_matlab_file_with_its_user_block():
    with h5py.File("in.mat", "w", userblock_size=512) as file:
        file["x"] = X.astype("f4")
        file["x"].attrs["MATLAB_class"] = np.bytes_("single")
    with open("in.mat", "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")
    check("in.mat", X, "--no-io-threads", "--memory", "200K")


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "gzip", "shuffle": True},
        {"compression": "lzf"},
        {"fletcher32": True},
        {},
        hdf5plugin.Zstd(),
        hdf5plugin.Blosc(),
        hdf5plugin.LZ4(),
        hdf5plugin.Bitshuffle(),
    ],
)
def test_compressed_chunks(options):
    write("in.h5", X.astype("u2"), chunks=(2, 16, 24), **options)
    check("in.h5", X, "--memory", "200K")


def test_every_rank_loads_the_plugins():
    write("in.h5", X.astype("u2"), chunks=(1, 40, 50), **hdf5plugin.Bitshuffle())
    launch(2, "run", "in.h5", "ranks.h5", *JOB[1:])
    check("in.h5")
    assert_same_bits(read("ranks.h5"), read("out.h5"))


def test_plugins_work_after_netcdf4_has_offered_its_own(monkeypatch):
    monkeypatch.delenv("HDF5_PLUGIN_PATH", raising=False)
    write("in.h5", X.astype("u2"), chunks=(1, 40, 50), **hdf5plugin.Blosc("zstd"))
    script = "import netCDF4, sys; from hpcwino.cli import main; sys.exit(main())"
    launch(0, "run", "in.h5", "other.h5", *JOB[1:], "--compress", "zstd", program=("-c", script))
    check("in.h5")
    assert_same_bits(read("other.h5"), read("out.h5"))


def test_an_unknown_filter_is_named():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", (8, 8), "f4", compression=40123, allow_unknown_filter=True)
    assert "filter 40123" in refusal("run", "in.h5", *JOB)


def test_packed_and_missing_values():
    stored = X.astype(">i2")
    stored[0, 5, 5], stored[1, 6, 6], stored[2, 7, 7] = -32767, -1, -2
    attrs = {
        "scale_factor": [0.5],
        "add_offset": 10.0,
        "_FillValue": np.int16(-32767),
        "missing_value": [-1, -2],
    }
    write("in.h5", stored, attrs={**attrs, "valid_range": [0, 100], "units": "K"}, fillvalue=7)
    succeed("run", "in.h5", "out.h5", "--kernel", "box:1")
    np.testing.assert_array_equal(read("out.h5"), np.where(stored < 0, np.nan, stored * 0.5 + 10))
    with h5py.File("out.h5") as file:
        assert list(file["data"].attrs) == ["units"]


@pytest.mark.parametrize(
    ("stored", "attrs", "expected"),
    [
        (np.float32([1, 1e20]), {"missing_value": 1e20}, [1, np.nan]),
        (np.int8([-2, -1]), {"_Unsigned": "true", "_FillValue": np.int8(-1)}, [254, np.nan]),
        (np.uint8([241, 3]), {"missing_value": -9999}, [241, 3]),
        (np.int32([2**30 + 1, 2**30]), {"_FillValue": 2**30, "add_offset": -(2.0**30)}, [1, np.nan]),
    ],
)
def test_markers_of_another_type(stored, attrs, expected):
    write("in.h5", stored, attrs=attrs)
    succeed("run", "in.h5", "out.h5", "--kernel", "box:1", "--axes", "x")
    np.testing.assert_array_equal(read("out.h5"), expected)


def test_links_are_followed_from_their_file():
    os.makedirs("beam/raw")
    write("beam/raw/frames.h5", X)
    with h5py.File("beam/master.h5", "w") as file:
        file["outside"], file["soft"] = h5py.ExternalLink("raw/frames.h5", "/"), h5py.SoftLink("/outside/x")
        file["gone"], file["loose"] = h5py.ExternalLink("lost.h5", "/x"), h5py.SoftLink("/nowhere")
    check("beam/master.h5:/soft")
    assert "broken link to lost.h5:/x" in refusal("run", "beam/master.h5:/gone/y", *JOB)
    assert "broken link to /nowhere" in refusal("run", "beam/master.h5:/loose", *JOB)
    os.utime("beam/raw/frames.h5", (1, 1))
    assert "another source" in refusal("run", "beam/master.h5:/soft", *JOB)


def write_virtual(frames):
    os.mkdir("beam")
    layout = h5py.VirtualLayout(frames.shape, "u2")
    for index, frame in enumerate(frames):
        write(f"beam/{index}.h5", frame.astype("u2"), compression="gzip")
        layout[index] = h5py.VirtualSource(f"{index}.h5", "x", frame.shape)
    with h5py.File("beam/all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)


def test_a_virtual_dataset_needs_all_its_sources():
    write_virtual(X)
    check("beam/all.h5")
    os.utime("beam/3.h5", (1, 1))
    assert "another source" in refusal("run", "beam/all.h5", *JOB)
    h5py.File("beam/3.h5", "w").close()
    assert "3.h5 has no x" in refusal("run", "beam/all.h5", *JOB)
    os.remove("beam/3.h5")
    assert "lacks its source file 3.h5" in refusal("run", "beam/all.h5", *JOB)


def test_more_virtual_sources_than_file_descriptors():
    frames = np.arange(1, 1 + 200 * 35).reshape(200, 5, 7) ** 2 % 1000
    write_virtual(frames)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 80, limits[1]))
    try:
        check("beam/all.h5", frames)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_numbered_series_of_virtual_sources():
    for index, frame in enumerate(X):
        write(f"part{index}.h5", frame[None])
    space = h5py.h5s.create_simple(X.shape, (h5py.h5s.UNLIMITED, 40, 50))
    space.select_hyperslab((0, 0, 0), (h5py.h5s.UNLIMITED, 1, 1), (1, 1, 1), (1, 40, 50))
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plist.set_virtual(space, b"part%b.h5", b"x", h5py.h5s.create_simple((1, 40, 50)))
    with h5py.File("in.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_INT32, space, plist)
    check("in.h5")


@pytest.mark.parametrize("mode", ["", "file.swmr_mode = True"])
def test_a_file_that_a_writer_holds(mode):
    opening = "import h5py; file = h5py.File('in.h5', 'w', libver='latest'); file['x'] = [[1]]"
    script = "\n".join([opening, mode, "print(flush=True); input()"])
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        message = refusal("run", "in.h5", *JOB)
        writer.communicate(b"\n")
    assert "held open by a writer" in message


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((5, 5), "c8"), "complex"),
        (np.zeros((5, 5), "f4,i4"), "compound"),
        (np.full((5, 5), b"a"), "string"),
        (np.array([["a"]], h5py.string_dtype()), "string"),
        (np.zeros((5, 0, 5)), "axis 1 is empty"),
        (1.0, "no axes"),
        (h5py.Empty("f4"), "no axes"),
        (np.zeros(5), "needs 2 space axes"),
        (np.zeros((8, 8, 3)), "--axes yxc"),
    ],
)
def test_unfit_data_is_refused_by_name(data, message):
    write("in.h5", data)
    assert message in refusal("run", "in.h5", *JOB)


def test_unfit_files_are_refused_by_name():
    write("in.h5", X)
    Path("cut.h5").write_bytes(Path("in.h5").read_bytes()[:-100])
    Path("old.nc").write_bytes(b"CDF\x01" + bytes(28))
    Path("text.h5").write_text("1,2,3")
    for name, message in [
        ("cut.h5", "truncated"),
        ("old.nc", "NetCDF-3"),
        ("text.h5", "not an HDF5 file"),
        ("no.h5:/x", "no.h5: No such file"),
        (".", "directory"),
    ]:
        assert message in refusal("run", name, *JOB)


def test_a_file_alone_means_its_only_dataset():
    write("in.h5", X, "scan/x", attrs={"coordinates": "height"})
    write("in.h5", X[0], "scan/height")
    with h5py.File("in.h5", "r+") as file:
        file.create_dataset("time", (5,), "f4").make_scale()
    check("in.h5")
    succeed("run", "out.h5", "chained.h5", *JOB[1:])
    write("in.h5", X, "y")
    for address in ("in.h5", "in.h5:/scan", "in.h5:/z"):
        assert "The file holds /scan/x, /y." in refusal("run", address, "new.h5", *JOB[1:])
