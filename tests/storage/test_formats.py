"""TIFF and .npy as sources, against their own libraries, and the formats that are only named."""

import gzip
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.ndimage
import tifffile
import xarray
from astropy.io import fits
from support.jobs import assert_same_bits, cli, launch, noise, read, refusal, succeed
from support.stores import assert_reads_as

import hpcwino
from hpcwino.storage import arrays, tiff

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = noise(6, 200, 300)
COUNTS = np.random.default_rng(0).integers(0, 250, (2, 5, 70, 90, 3)).astype("u2")
STACK, BOX = COUNTS[0, ..., 0], ("--kernel", "box:3")


@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">f8"), X > 0, COUNTS, noise(3, 5000), X[0, 0]])
def test_npy_files(x):
    np.save("in.npy", x)
    assert_reads_as("in.npy", x)


@pytest.mark.parametrize("options", [{}, {"compress": "gzip"}, {"chunks": (1, 50, 50)}, {"io_threads": False}])
def test_a_job_runs_in_blocks_verifies_and_counts_as_finished(options):
    np.save("in.npy", X)
    kernel = hpcwino.Kernel("gaussian:1", boundary="wrap")
    report = hpcwino.run("in.npy", "out.h5", kernel, memory="2M", **options)
    assert report["blocks"]["computed"] > 1
    assert_same_bits(read("out.h5"), kernel(X))
    succeed("verify", "out.h5", "--all")
    assert hpcwino.run("in.npy", "out.h5", kernel, **options)["status"] == "already done"
    np.save("in.npy", X.astype(np.float64))
    assert "another source" in refusal("run", "in.npy", "out.h5", "--kernel", "gaussian:1")


TIFFS = {
    "plain": (STACK, {}),
    "big-endian BigTIFF": (STACK.astype("f4"), {"byteorder": ">", "bigtiff": True}),
    "LZW strips": (STACK, {"compression": "lzw", "rowsperstrip": 3, "predictor": True}),
    "float predictor": (X[:2], {"compression": "zlib", "predictor": True, "rowsperstrip": 77}),
    "tiles": (STACK, {"compression": "zstd", "tile": (32, 48)}),
    "plain tiles": (STACK, {"tile": (16, 16), "byteorder": ">"}),
    "volume tiles": (STACK, {"tile": (2, 32, 32), "volumetric": True, "compression": "zlib"}),
    "colour": (COUNTS, {"photometric": "rgb", "compression": "packbits", "rowsperstrip": 16}),
    "planes": (np.moveaxis(COUNTS, -1, 2), {"photometric": "rgb", "planarconfig": "separate", "compression": "lzw"}),
    "JPEG": (COUNTS[0].astype("u1"), {"photometric": "rgb", "compression": "jpeg", "tile": (32, 32)}),
    "bits": (STACK > 100, {"photometric": "minisblack", "rowsperstrip": 9}),
    "axes of one": (STACK[None, :, None, :, :, None], {"compression": "zlib", "photometric": "minisblack"}),
    "ImageJ": (COUNTS[..., 0], {"imagej": True, "metadata": {"axes": "TZYX"}}),
    "ImageJ with one directory": (STACK, {"imagej": True, "truncate": True}),
    "OME": (COUNTS[..., 0], {"ome": True, "compression": "zlib", "metadata": {"axes": "CZYX"}}),
}


@pytest.mark.parametrize("name", TIFFS)
def test_tiff_files(name, monkeypatch):
    monkeypatch.setattr(tiff, "STRIPS_BYTES", 4000)
    x, options = TIFFS[name]
    tifffile.imwrite("in.tif", x, **options)
    assert_reads_as("in.tif", tifffile.imread("in.tif"), boxes=4)


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"compression": "zlib"}])
def test_a_stack_that_was_saved_page_by_page_is_whole(options):
    for page in STACK:
        tifffile.imwrite("in.tif", page, append=True, **options)
    assert_reads_as("in.tif", STACK, boxes=2)


def test_one_of_several_images_must_be_named():
    with tifffile.TiffWriter("in.tif") as file:
        file.write(STACK)
        file.write(X[0])
    assert "/0 (5, 70, 90), /1 (200, 300)" in refusal("run", "in.tif", "out.h5", *BOX)
    assert_reads_as("in.tif:/1", X[0], boxes=1)


def test_a_series_of_slices_on_ranks_and_one_that_lacks_a_slice():
    os.mkdir("slices")
    for number, page in enumerate(STACK, 8):
        tifffile.imwrite(f"slices/s{number}.tif", page, compression="lzw")
    launch(2, "run", "slices/*.tif", "out.zarr", *BOX, "--axes", "zyx")
    result = xarray.open_zarr("out.zarr")["data"]
    assert result.dims == ("z", "y", "x")
    np.testing.assert_allclose(result, scipy.ndimage.uniform_filter(STACK.astype("f8"), 3), rtol=1e-5)
    os.remove("slices/s10.tif")
    assert "s10.tif is missing" in refusal("run", "slices/*.tif", "next.h5", *BOX)


SPACINGS = {
    "ImageJ": {"imagej": True, "resolution": (4, 2), "metadata": {"axes": "ZYX", "spacing": 3.0, "unit": "um"}},
    "OME": {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 3}},
}


@pytest.mark.parametrize(("target", "engine"), [("out.nc", "netcdf4"), ("out.zarr", "zarr")])
@pytest.mark.parametrize("kind", SPACINGS)
def test_spacings_become_coordinates(kind, target, engine):
    tifffile.imwrite("in.tif", STACK, **SPACINGS[kind])
    hpcwino.run("in.tif", target, hpcwino.Kernel("box:3", stride=2), quiet=True)
    with xarray.open_dataset(target, engine=engine) as result:
        assert result["data"].dims == ("z", "y", "x") and result["x"].units in ("um", "µm")
        assert [result[name].values[1] for name in "zyx"] == [3, 1, 0.5]


def test_a_geotiff_gives_its_pixel_centres_and_its_missing_value():
    tags = [(33550, "d", 3, (30, 20, 0)), (33922, "d", 6, (0, 0, 0, 5000, 9000, 0)), (42113, "s", 0, "7")]
    tifffile.imwrite("in.tif", STACK[0], extratags=[*tags, (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, 1))])
    assert_reads_as("in.tif", np.where(STACK[0] == 7, np.nan, STACK[0]))
    assert_reads_as("in.tif", np.where(STACK[0] == 9, np.nan, STACK[0]), nodata=(9,))
    succeed("run", "in.tif", "out.zarr", *BOX)
    result = xarray.open_zarr("out.zarr")
    assert result["x"].values[:2].tolist() == [5015, 5045] and result["y"].values[:2].tolist() == [8990, 8970]


@pytest.mark.parametrize(
    "options", [{}, {"compression": "zlib"}, {"compression": "zlib", "metadata": None}, {"imagej": True}]
)
def test_a_tiff_that_is_cut_short_is_refused(options):
    tifffile.imwrite("in.tif", STACK, **options)
    os.truncate("in.tif", os.path.getsize("in.tif") // 2)
    assert any(word in refusal("run", "in.tif", "out.h5", *BOX) for word in ("truncated", "incomplete"))


def test_a_corrupt_tile_is_named():
    tifffile.imwrite("in.tif", STACK, compression="zlib", tile=(32, 48))
    with tifffile.TiffFile("in.tif") as file, open("in.tif", "r+b") as stream:
        os.pwrite(stream.fileno(), bytes(20), file.pages[2].dataoffsets[3] + 50)
    outcome = cli("run", "in.tif", "out.h5", *BOX)
    assert outcome.status == 1 and "in.tif has a corrupt chunk at [2:3, 32:64, 48:90]" in outcome.err


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("zarr.json", "{}")


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.fits", lambda path: fits.writeto(path, X), "is FITS"),
        ("a.h5", lambda path: fits.writeto(path, X), "is FITS"),
        ("a.mat", lambda path: scipy.io.savemat(path, {"x": X}), "-v7.3"),
        ("a.npz", lambda path: np.savez(path, X), ".npz archive"),
        ("a.zarr.zip", zipped, "ZIP archive"),
        ("a.nii.gz", lambda path: Path(path).write_bytes(gzip.compress(bytes(400))), "is NIfTI"),
        ("a.rec", lambda path: Path(path).write_bytes(bytes(208) + b"MAP " + bytes(900)), "is MRC"),
        ("s3://bucket/a.zarr", lambda _: None, "s3:// names a remote file"),
        ("a.zarr", os.mkdir, "a directory, but not a Zarr store"),
        ("a.npy", lambda path: np.save(path, X.astype("c8")), "complex"),
        ("a.npy", lambda path: np.save(path, np.array([{}])), "expected real numbers"),
        ("a.npy", lambda path: (np.save(path, X), os.truncate(path, 5000)), "truncated"),
        ("a.tif", lambda path: Path(path).write_bytes(b"II*\0" + b"\xff" * 50), "damaged"),
    ],
)
def test_what_is_not_read_is_named(name, make, message):
    make(name)
    assert message in refusal("run", name, "out.h5", *BOX)


def test_what_cannot_be_written_or_copied_is_named(monkeypatch):
    tifffile.imwrite("in.tif", STACK)
    assert "does not write it" in refusal("run", "in.tif", "out.tif", *BOX)
    assert "nothing to copy from in.tif" in refusal("run", "in.tif", "out.h5", *BOX, "--copy", "/x")
    monkeypatch.setitem(sys.modules, "zarr", None)
    assert "hpcwino[zarr]" in refusal("run", "in.tif", "out.zarr", *BOX)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    assert "hpcwino[tiff]" in refusal("run", "in.tif", "out.h5", *BOX)


def test_blocks_of_a_fortran_array_read_it_about_once(monkeypatch):
    counts, read_at = [], arrays.read_at
    monkeypatch.setattr(arrays, "read_at", lambda *arguments: counts.append(read_at(*arguments)) or counts[-1])
    np.save("in.npy", np.asfortranarray(x := noise(60, 100, 200)))
    assert hpcwino.run("in.npy", "out.h5", hpcwino.Kernel("box:3"), memory="2M", quiet=True)["blocks"]["total"] > 10
    assert_same_bits(read("out.h5"), hpcwino.Kernel("box:3")(x))
    assert sum(counts) < 3 * x.nbytes


def test_an_ome_image_in_several_files():
    planes = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(3)
    )
    sizes = 'SizeX="90" SizeY="70" SizeZ="3" SizeC="1" SizeT="1"'
    for z in range(3):
        pixels = f'<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" {sizes}>{planes}</Pixels>'
        text = f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image ID="Image:0">{pixels}</Image></OME>'
        tifffile.imwrite(f"{z}.ome.tif", STACK[z], description=text, metadata=None)
    assert len(assert_reads_as("0.ome.tif", STACK[:3]).files) == 3
    os.remove("1.ome.tif")
    assert "1.ome.tif" in refusal("run", "0.ome.tif", "out.h5", *BOX)
