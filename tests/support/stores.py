"""Results of every format, read by their own libraries."""

from pathlib import Path

import hdf5plugin  # noqa: F401
import numpy as np
import pytest
import zarr
from support.jobs import read

from hpcwino.planning.boxes import shape_of, slices, whole
from hpcwino.storage.address import parse_address
from hpcwino.storage.formats import describe_source
from hpcwino.storage.workers import Workers

TARGETS = {
    "hdf5": ("out.h5", None),
    "hdf5 gzip": ("out.h5", "gzip"),
    "zarr": ("out.zarr", None),
    "zarr zstd": ("out.zarr", "zstd"),
}
every_target = pytest.mark.parametrize(("target", "compress"), TARGETS.values(), ids=list(TARGETS))


def compressing(compress):
    return ["--compress", compress] if compress else []


def read_result(path, name="data"):
    return zarr.open_array(Path(path, name), mode="r")[...] if Path(path).is_dir() else read(path, name)


def assert_reads_as(address, expected, nodata=None, boxes=12):
    """The whole, and random boxes into arrays with other strides, on three threads and with a small cache."""
    source, rng, workers = describe_source(parse_address(address), nodata), np.random.default_rng(0), Workers(3, 2**30)
    assert source.shape == expected.shape
    with source.open(2 * source.chunk_bytes, workers) as reader:
        for number in range(boxes + 1):
            ends = (sorted(rng.choice(length + 1, 2, replace=False).tolist()) for length in expected.shape)
            box = tuple(range(*pair) for pair in ends) if number else whole(expected.shape)
            out = np.full(shape_of(box), 123.0, np.result_type(expected, np.float32), order="CF"[number % 2])
            missing = reader.read(box, out, box)
            np.testing.assert_array_equal(out, expected[slices(box)])
            assert missing == (0 if nodata == () else np.isnan(out).sum())
    workers.close()
    return source
