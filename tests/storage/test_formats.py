"""A source of a new format needs one class and one row, and nothing of the driver."""

import numpy as np
import pytest
from support.jobs import assert_same_bits, noise, read, succeed

import hpcwino
from hpcwino.planning.boxes import slices
from hpcwino.storage import formats
from hpcwino.storage.changes import Stamp, State
from hpcwino.storage.protocols import Reader, Source

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = noise(6, 200, 300)


class NpyReader(Reader):
    def __init__(self, source):
        super().__init__(source.states)
        self._array = np.load(source.address.file, mmap_mode="r")

    def read(self, box, out, counted=None):
        out[...] = self._array[slices(box)]
        return 0


class NpySource(Source):
    def open(self, cache_bytes=0, workers=None):
        return NpyReader(self)


def describe(address, nodata):
    state, array = State.of(str(address.file)), np.load(address.file, mmap_mode="r")
    return NpySource(address, array.shape, array.dtype, (Stamp.of(address.file),), (state,))


@pytest.fixture(autouse=True)
def npy_format(in_tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "FORMATS", [formats.Format((".npy",), describe), *formats.FORMATS])
    np.save("in.npy", X)


@pytest.mark.parametrize("options", [{}, {"compress": "gzip"}, {"chunks": (1, 50, 50)}, {"io_threads": False}])
def test_a_job_runs_in_blocks_verifies_and_counts_as_finished(options):
    kernel = hpcwino.Kernel("gaussian:1", boundary="wrap")
    report = hpcwino.run("in.npy", "out.h5", kernel, memory="2M", **options)
    assert report["blocks"]["computed"] > 1
    assert_same_bits(read("out.h5"), kernel(X))
    succeed("verify", "out.h5", "--all")
    assert hpcwino.run("in.npy", "out.h5", kernel, **options)["status"] == "already done"


def test_the_result_of_a_changed_source_is_not_taken_as_finished():
    hpcwino.run("in.npy", "out.h5", hpcwino.Kernel("box:3"))
    np.save("in.npy", X.astype(np.float64))
    with pytest.raises(FileExistsError, match="another source"):
        hpcwino.run("in.npy", "out.h5", hpcwino.Kernel("box:3"))


def test_copies_need_an_hdf5_source():
    with pytest.raises(ValueError, match=r"nothing to copy from in\.npy"):
        hpcwino.run("in.npy", "out.h5", hpcwino.Kernel("box:3"), copy="/x")
