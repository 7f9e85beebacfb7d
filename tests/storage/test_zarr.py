"""Zarr as a source and as a target, against zarr and xarray."""

import json
import math
import os
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import xarray
import zarr
from support.jobs import assert_same_bits, cli, launch, noise, refusal, succeed, write
from support.stores import assert_reads_as, compressing, read_result
from zarr import codecs

import hpcwino
from hpcwino.storage import shared_file
from hpcwino.storage.layout import DatasetLayout
from hpcwino.storage.zarr import output
from hpcwino.storage.zarr.source import ZarrSource

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")]
X = (40 * noise(7, 50, 61)).round()
BOX = ("--kernel", "box:3")
START = codecs.ShardingCodec(chunk_shape=(1, 10, 15), index_location="start", index_codecs=[codecs.BytesCodec()])
# Each with whether its chunks are decoded without the library.
STORES = {
    "3": ({}, True),
    "3 plain, with dots": ({"compressors": None, "chunk_key_encoding": {"name": "v2", "separator": "."}}, True),
    "3 gzip with a CRC": ({"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]}, True),
    "3 transposed": (
        {"filters": [codecs.TransposeCodec(order=(2, 0, 1))], "serializer": codecs.BytesCodec(endian="big")},
        True,
    ),
    "3 shards": ({"shards": (4, 40, 30), "compressors": codecs.BloscCodec(shuffle="bitshuffle")}, True),
    "3 shards with the index first": ({"serializer": START, "compressors": None}, True),
    "3 compressed twice": ({"compressors": [codecs.GzipCodec(), codecs.ZstdCodec()]}, False),
    "2": ({"zarr_format": 2, "compressors": numcodecs.Blosc()}, True),
    "2 Fortran": (
        {"zarr_format": 2, "order": "F", "dtype": ">i2", "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        True,
    ),
    "2 shuffled": ({"zarr_format": 2, "filters": [numcodecs.Shuffle(4)], "compressors": numcodecs.Zlib()}, True),
    "2 delta": ({"zarr_format": 2, "filters": [numcodecs.Delta("f4")], "compressors": numcodecs.LZ4()}, False),
}


def create(path="in.zarr", x=X, **options):
    array = zarr.create_array(path, **{"shape": x.shape, "dtype": x.dtype, "chunks": (2, 20, 30), **options})
    array[...] = x
    return array


@pytest.mark.parametrize("name", STORES)
def test_stores_with_chunks_left_out(name):
    options, is_decoded_here = STORES[name]
    x = X.copy()
    x[:4, :40, :30] = x[4:6, 20:40] = 5
    create(x=x, fill_value=5, **options)
    assert bool(assert_reads_as("in.zarr", x, boxes=3).encoding) == is_decoded_here


def ocean():
    sst = X.astype("f8") / 4
    sst[:, :5] = np.nan
    days = np.datetime64("2020-01-01", "ns") + np.arange(7) * np.timedelta64(1, "D")
    coordinates = {"time": days, "lat": ("lat", np.linspace(-49, 49, 50), {"units": "degrees_north"}), "depth": 2.5}
    coordinates |= {"area": (("lat", "lon"), noise(50, 61)), "ship": ("time", list("abcdefg"))}
    data = xarray.Dataset({"sst": (("time", "lat", "lon"), sst, {"units": "K"})}, coordinates, {"title": "Océan"})
    data["sst"].encoding = {"dtype": "i2", "scale_factor": 0.25, "add_offset": 10.0, "_FillValue": -999}
    return data


@pytest.mark.parametrize(
    ("source", "target"), [("3.zarr", "out.zarr"), ("2.zarr", "out.zarr"), ("in.nc", "out.zarr"), ("3.zarr", "out.nc")]
)
def test_xarrays_data_keeps_its_coordinates_and_its_meaning(source, target, recwarn):
    data = ocean()
    data.to_netcdf(source) if source == "in.nc" else data.to_zarr(source, zarr_format=int(source[0]))
    kernel = hpcwino.Kernel("box:3", stride=2, missing="renormalize")
    hpcwino.run(source, f"{target}:/smooth", kernel, quiet=True)
    recwarn.clear()
    with xarray.open_dataset(target) as result:
        assert not recwarn.list and result.title == "Océan" and list(result) == ["smooth"]
        expected = data["sst"][:, ::2, ::2].copy(data=kernel(data["sst"].values.astype("f4")))
        xarray.testing.assert_identical(result["smooth"], expected.rename("smooth"))
    succeed("verify", target)


def ome_image(version):
    axes = [{"name": "c", "type": "channel"}, *({"name": name, "type": "space", "unit": "micrometer"} for name in "yx")]
    levels = [
        {"path": f"{n}", "coordinateTransformations": [{"type": "scale", "scale": [1, 2**n, 2**n / 4]}, shift]}
        for n, shift in enumerate([{"type": "translation", "translation": [0, 7, 0]}] * 2)
    ]
    image = {"multiscales": [{"axes": axes, "datasets": levels}]}
    attributes = {"notes": {"lens": [20, None]}, **({"ome": image} if version == 3 else image)}
    zarr.create_group("in.zarr", zarr_format=version, attributes=attributes)
    for n in range(2):
        create(x=X[:, :: 2**n, :: 2**n], name=str(n), zarr_format=version)


@pytest.mark.parametrize(("source", "level", "version"), [("in.zarr", 0, 2), ("in.zarr:/1", 1, 3), ("in.zarr/1", 1, 2)])
def test_an_ome_image_stays_one(source, level, version):
    ome_image(version)
    succeed("run", source, "out.zarr", *BOX)
    assert_same_bits(read_result("out.zarr"), hpcwino.Kernel("box:3")(X[:, :: 2**level, :: 2**level]))
    attributes = zarr.open_group("out.zarr", mode="r").attrs
    [image] = attributes["ome"]["multiscales"]
    assert image["axes"][:2] == [{"name": "c", "type": "channel"}, {"name": "y", "type": "space", "unit": "micrometer"}]
    steps = [{"type": "scale", "scale": [1, 2**level, 2**level / 4]}, {"type": "translation", "translation": [0, 7, 0]}]
    assert image["datasets"] == [{"path": "data", "coordinateTransformations": steps}]
    assert attributes["notes"] == {"lens": [20, None]}
    succeed("run", "out.zarr", "next.zarr", *BOX)
    assert xarray.open_zarr("next.zarr")["y"].values[1] == 7 + 2**level


def test_an_array_among_several_must_be_named():
    for name in ("a", "deep/b"):
        create(name=name)
    assert "holds /a, /deep/b" in refusal("run", "in.zarr", "out.h5", *BOX)
    assert "has no /c" in refusal("run", "in.zarr:/c", "out.h5", *BOX)
    assert_reads_as("in.zarr:/deep", X, boxes=0)
    Path("in.zarr/a/zarr.json").write_text("{")
    assert "in.zarr/a has Zarr metadata" in refusal("run", "in.zarr:/a", "out.h5", *BOX)


@pytest.mark.parametrize("name", ["3", "3 plain, with dots", "3 shards", "2 delta"])
def test_a_chunk_that_is_cut_short_is_named(name):
    create(**STORES[name][0])
    last = max(path for path in Path("in.zarr").rglob("*") if path.is_file() and "z" not in path.name)
    os.truncate(last, last.stat().st_size - 5)
    outcome = cli("run", "in.zarr", "out.h5", *BOX)
    assert outcome.status == 1 and "in.zarr has a corrupt chunk at [" in outcome.err and "40:50, 60:61]" in outcome.err


def test_a_changed_chunk_makes_another_source_and_no_input_is_replaced():
    array = create(name="x", compressors=None)
    succeed("run", "in.zarr", "out.zarr", *BOX)
    Path("in.zarr/x/.DS_Store").touch()
    assert "already the finished result" in succeed("run", "in.zarr", "out.zarr", *BOX).out
    array[0, 0, 0] = 1000
    assert "another source" in refusal("run", "in.zarr", "out.zarr", *BOX)
    assert "is an input" in refusal("run", "out.zarr", "out.zarr", *BOX, "--overwrite")
    assert "is an input" in refusal("run", "in.zarr:/x", "in.zarr:/y", *BOX, "--overwrite")
    assert "lies within" in refusal("run", "in.zarr", "in.zarr/x/out.h5", *BOX)
    assert "not an hpcwino result" in refusal("run", "out.zarr", "in.zarr", *BOX, "--overwrite")
    succeed("run", "in.zarr", "out.zarr", *BOX, "--overwrite")
    assert_same_bits(read_result("out.zarr"), hpcwino.Kernel("box:3")(array[...]))
    create("out.zarr", name="mine")
    assert "holds more than the result (/mine)" in refusal("run", "in.zarr", "out.zarr", *BOX, "--overwrite")
    assert sorted(os.listdir()) == ["in.zarr", "out.zarr"]


@pytest.mark.parametrize("change", [os.remove, lambda path: os.utime(path, (2**32, 2**32))])
def test_a_chunk_that_changes_during_the_run_fails_it(change, monkeypatch):
    create()
    opening = ZarrSource.open
    monkeypatch.setattr(ZarrSource, "open", lambda *arguments: (change("in.zarr/c/1/1/1"), opening(*arguments))[1])
    outcome = cli("run", "in.zarr", "out.zarr", *BOX)
    assert outcome.status == 1 and "changed while the job ran" in outcome.err and not Path("out.zarr").exists()


@pytest.mark.parametrize("compress", [None, "gzip", "zstd"])
def test_many_ragged_shards_of_several_arrays(compress, monkeypatch):
    monkeypatch.setattr(output, "SHARD_BYTES", 10000)
    monkeypatch.setattr(shared_file, "OPEN_PARTS", 2)
    write("in.h5", X)
    formula = hpcwino.Formula('{"a": x + 1, "b": 2 * x}', axes="nyx")
    hpcwino.run("in.h5", "out.zarr:/g", formula, compress=compress, chunks=(2, 20, 25), out_dtype="int16", quiet=True)
    result = xarray.open_zarr("out.zarr", group="g")
    assert result["a"].dims == ("axis_0", "y", "x") and result["a"].encoding["shards"] == (2, 20, 75)
    assert_same_bits(result["a"].values, (X + 1).astype("i2"))
    assert_same_bits(result["b"].values, (2 * X).astype("i2"))
    assert "2 blocks read, and all checksums match" in succeed("verify", "out.zarr", "--checksums").out


@pytest.mark.parametrize("shape", [(2**38,), (2**19, 2**19), (6500, 6500, 6500), (10**6, 512, 512), (10**8, 512, 512)])
@pytest.mark.parametrize("chunk_values", [2**12, 2**19])
def test_a_terabyte_is_few_files_in_small_folders(shape, chunk_values):
    chunks = (1,) * (len(shape) - 2) + ((chunk_values // 512, 512) if len(shape) > 1 else (chunk_values,))
    layout = DatasetLayout("/data", shape, np.dtype("f4"), chunks, None)
    grid = [-(-count // held) for count, held in zip(layout.chunk_counts, output.shard_counts(layout), strict=True)]
    assert max(grid) <= 500 and 100 < math.prod(grid) < 10000


@pytest.mark.parametrize("compress", [None, "zstd"])
def test_ranks_write_one_store_that_holds_only_zarr(compress):
    create(x=(x := noise(12, 300, 301)), chunks=(5, 128, 128))
    np.save("w.npy", filters := noise(4, 1, 3, 3))
    launch(
        3, "run", "in.zarr", "out.zarr", "--filters", "w.npy", "--axes", "nyx", "--memory", "8M", *compressing(compress)
    )
    assert_same_bits(read_result("out.zarr"), hpcwino.Conv(filters)(x[:, None]))
    assert xarray.open_datatree("out.zarr")["data"].dims == ("axis_0", "channel", "y", "x")
    assert [
        path.name for path in Path("out.zarr").rglob("*") if path.is_file() and path.name not in ("0", "zarr.json")
    ] == []
    assert json.loads(zarr.open_group("out.zarr/hpcwino").attrs["record"])["output"]["compression"] == compress
    succeed("verify", "out.zarr")
