"""HDF5's chunks, decoded and encoded without HDF5, against HDF5's own filters."""

import threading
import zlib

import h5py
import hdf5plugin
import numcodecs
import numpy as np
import pytest
from support.jobs import assert_same_bits, cli, noise, read, refusal, succeed, write
from support.sources import write_virtual
from support.stores import assert_reads_as, read_result

import hpcwino
from hpcwino.storage import codecs
from hpcwino.storage.hdf5 import compression, reader
from hpcwino.storage.rounding import keep_bits
from hpcwino.storage.workers import Workers

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = (40 * noise(7, 150, 130)).round()
CHUNKS = (3, 67, 91)  # not a whole number of bitshuffle's eights
FILTERS = {
    "gzip": {"compression": "gzip"},
    "shuffled gzip": {"compression": "gzip", "shuffle": True},
    "shuffled zstd": {**hdf5plugin.Zstd(), "shuffle": True},
    "blosc": hdf5plugin.Blosc(),
    "blosc with bits": hdf5plugin.Blosc("zstd", 3, hdf5plugin.Blosc.BITSHUFFLE),
    "bitshuffle": hdf5plugin.Bitshuffle(),
    "bitshuffle in large blocks": hdf5plugin.Bitshuffle(nelems=16384),
    "bitshuffle zstd": hdf5plugin.Bitshuffle(cname="zstd"),
}


@pytest.fixture
def without_hdf5s_filters(monkeypatch):
    monkeypatch.setattr(reader.OpenDataset, "read", lambda *_: pytest.fail("HDF5 was asked to decode"))


@pytest.mark.usefixtures("without_hdf5s_filters")
@pytest.mark.parametrize("dtype", ["i1", ">i2", "f4", "f8"])
@pytest.mark.parametrize("name", FILTERS)
def test_the_usual_filters_are_decoded_here(name, dtype):
    write("in.h5", x := X.astype("i4").astype(dtype), chunks=CHUNKS, **FILTERS[name])
    assert_reads_as("in.h5", x, boxes=3)


@pytest.mark.usefixtures("without_hdf5s_filters")
def test_chunks_that_skipped_a_filter_are_read_packed_and_through_a_virtual_dataset():
    x = X.astype("i2")
    write("a.h5", x, chunks=CHUNKS, attrs={"scale_factor": 0.5, "_FillValue": np.int16(3)}, **FILTERS["shuffled gzip"])
    with h5py.File("a.h5", "r+") as file:
        file["x"].id.write_direct_chunk((0, 0, 0), x[:3, :67, :91].tobytes(), filter_mask=0b11)
    expected = np.where(x == 3, np.nan, x / 2)
    assert_reads_as("a.h5", expected)
    write_virtual("in.h5", (14, 150, 130), [(np.s_[start::2], ("a.h5", x.shape)) for start in (0, 1)])
    assert_reads_as("in.h5", expected.repeat(2, axis=0))


@pytest.mark.parametrize(
    "options", [{"compression": "lzf"}, {"compression": "gzip", "fletcher32": True}, hdf5plugin.BZip2()]
)
def test_other_filters_go_through_hdf5(options):
    write("in.h5", X, chunks=CHUNKS, **options)
    assert_reads_as("in.h5", X, boxes=2)


def test_unwritten_chunks_and_odd_types_go_through_hdf5():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", X.shape, "f4", chunks=CHUNKS, compression=1, fillvalue=0)[:3] = X[:3]
        twelve_bits = h5py.h5t.STD_I16LE.copy()
        twelve_bits.set_precision(12)
        twelve_bits.set_offset(4)
        file.create_dataset("odd", X.shape, h5py.Datatype(twelve_bits), chunks=CHUNKS, compression=1)[...] = X
    assert_reads_as("in.h5:/x", np.concatenate([X[:3], 0 * X[3:]]))
    assert_reads_as("in.h5:/odd", X, boxes=0)


@pytest.mark.parametrize("name", ["gzip", "shuffled zstd", "blosc"])
def test_a_corrupt_chunk_is_named(name):
    write("in.h5", X, chunks=CHUNKS, **FILTERS[name])
    with h5py.File("in.h5") as file:
        offset = file["x"].id.get_chunk_info_by_coord((3, 67, 0)).byte_offset
    with open("in.h5", "r+b") as stream:
        stream.seek(offset)
        stream.write(b"\xff\xff")
    outcome = cli("run", "in.h5", "out.h5", "--kernel", "box:3")
    assert outcome.status == 1 and "in.h5:/x cannot be read within [3:6, 67:134, 0:91]" in outcome.err


def test_two_threads_decode_at_once_and_two_encode(monkeypatch):
    """Each stage's first two calls must meet."""

    def meeting(function):
        barrier, calls = threading.Barrier(2, timeout=30), iter(range(2))

        def met(*arguments):
            if next(calls, None) is not None:
                barrier.wait()
            return function(*arguments)

        return met

    monkeypatch.setitem(codecs.DECODERS, "zlib", meeting(codecs.DECODERS["zlib"]))
    monkeypatch.setitem(compression.ENCODERS, "gzip", meeting(compression.ENCODERS["gzip"]))
    write("in.h5", X, chunks=CHUNKS, compression=1)
    succeed("run", "in.h5", "out.h5", "--kernel", "box:3", "--threads", 2, "--compress", "gzip", "--chunks", "1,50,50")
    assert_same_bits(read("out.h5"), hpcwino.Kernel("box:3")(X))


def test_threads_stay_within_the_spare_memory_and_pass_errors_on():
    workers = Workers(4, spare_bytes=100)
    assert set(workers.map(lambda _: threading.get_ident(), range(50), 101)) == {threading.get_ident()}
    assert workers.map(lambda n: sum(workers.map(abs, range(n))), range(30)) == [n * (n - 1) // 2 for n in range(30)]
    with pytest.raises(ZeroDivisionError):
        workers.map(lambda n: 1 / (n - 17), range(50))
    workers.close()


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8"])
@pytest.mark.parametrize("count", [1, 63, 1000])
def test_the_shuffle_is_that_of_numcodecs(dtype, count):
    x = np.abs(X).ravel()[:count].astype(dtype)
    expected = bytes(numcodecs.Shuffle(x.itemsize).encode(x))
    assert codecs.shuffled(x).tobytes() == expected
    assert codecs.decode(expected, [codecs.Codec("shuffle", x.itemsize)], x.nbytes).tobytes() == x.tobytes()


def with_holes(x):
    x[:40] = np.nan
    return x


@pytest.mark.parametrize(
    ("x", "stored_planes"),
    [
        (1000 + noise(512, 513), 1),
        (np.random.default_rng(0).normal(1000, 20, (512, 513)), 5),
        (with_holes(noise(512, 513)), 0),
        (noise(1, 513).repeat(512, axis=0), 0),
        (np.zeros((512, 513), "u1"), 0),
    ],
)
def test_only_planes_of_noise_are_stored_and_zlib_reads_the_stream(x, stored_planes):
    planes, encoded = codecs.shuffled(x), codecs.shuffle_and_deflate(x)
    assert zlib.decompress(encoded) == planes.tobytes()
    assert sum(map(codecs._is_noise, planes)) >= stored_planes
    assert len(encoded) < len(zlib.compress(planes, 1)) + 0.04 * x.nbytes


@pytest.mark.parametrize(("dtype", "bits"), [("f2", 3), ("f4", 0), ("f4", 7), ("f4", 22), ("f4", 23), ("f8", 30)])
def test_rounding_is_that_of_numcodecs_but_spares_nan_and_the_largest(dtype, bits):
    x, largest = noise(100000).astype(dtype), np.finfo(dtype).max
    expected = numcodecs.BitRound(bits).encode(x.copy()).view(dtype)
    assert_same_bits(keep_bits(x.copy(), bits), expected)
    x[:5] = np.nan, np.inf, -np.inf, largest, -largest
    x[0] = np.array(-1, f"i{x.itemsize}").view(dtype)  # a NaN that would carry into zero
    keep_bits(x, bits)
    assert np.isnan(x[0]) and x[1:3].tolist() == [np.inf, -np.inf] and largest / 2 < x[3] == -x[4] <= largest
    assert_same_bits(x[5:], expected[5:])


@pytest.mark.parametrize("target", ["out.h5", "out.zarr"])
def test_a_job_keeps_so_many_bits_and_verifies(target):
    write("in.h5", x := noise(3, 200, 300))
    succeed("run", "in.h5", target, "--kernel", "gaussian:1", "--compress", "zstd", "--keep-bits", 7, "--memory", "3M")
    assert_same_bits(read_result(target), numcodecs.BitRound(7).encode(hpcwino.Kernel("gaussian:1")(x)).view("f4"))
    succeed("verify", target, "--all")
    assert "other options" in refusal("run", "in.h5", target, "--kernel", "gaussian:1", "--compress", "zstd")
    assert "only 23 bits" in refusal("run", "in.h5", "more.h5", "--kernel", "box:3", "--keep-bits", 24)
