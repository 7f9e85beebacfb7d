"""Writing past the page cache."""

import errno
import fcntl
import os

import numpy as np
import pytest
from support.jobs import FAULTY, assert_same_bits, finish, launch, noise, read, start, succeed, write

import hpcwino
from hpcwino.engine.scratch import PAGE
from hpcwino.planning.boxes import cut, shape_of, whole
from hpcwino.storage import shared_file, writers
from hpcwino.storage.boxes import run_starts, run_values
from hpcwino.storage.layout import DatasetLayout

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_a_grid_fills_pages_only_if_every_run_does(monkeypatch):
    monkeypatch.setattr(writers, "DIRECT_RUN_BYTES", 1)
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(300):
        unit = (1, 1, PAGE // 16)
        shape, block = (tuple(map(int, rng.choice([1, 2, 3, 4, 8], 3) * unit)) for _ in range(2))
        ends = [
            4 * (start + length)
            for box in cut(whole(shape), block)
            for start in run_starts(box, shape)
            for length in (0, run_values(shape_of(box), shape))
        ]
        verdicts.append(writers.fills_pages(DatasetLayout("y", shape, np.dtype("f4"), None, None), PAGE, block))
        assert verdicts[-1] == all(end % PAGE == 0 for end in ends)
    assert 30 < sum(verdicts) < 270


def direct_flags_of_a_job(monkeypatch, x, *extra, refuses=False):
    """Whether each write asked to be direct. The flag is only recorded, so that any file system will do."""
    flags, is_direct, write_at = [], False, shared_file.write_at

    def set_flags(_descriptor, _command, value):
        nonlocal is_direct
        is_direct = value == os.O_DIRECT

    def recorded(descriptor, data, offset):
        if len(data) >= PAGE:  # not the seal
            flags.append(is_direct)
        if is_direct:
            assert offset % PAGE == len(data) % PAGE == np.frombuffer(data, np.uint8).ctypes.data % PAGE == 0
            if refuses:
                raise OSError(errno.EINVAL, "Invalid argument")
        write_at(descriptor, data, offset)

    write("in.h5", x)
    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "fcntl", set_flags)
        patch.setattr(shared_file, "write_at", recorded)
        succeed("run", "in.h5", "out.h5", "--kernel", "box:3", *extra)
    assert_same_bits(read("out.h5"), hpcwino.Kernel("box:3")(x))
    return flags


@pytest.mark.skipif(not hasattr(os, "O_DIRECT") or PAGE != 4096, reason="needs direct writes of small pages")
@pytest.mark.parametrize(
    ("side", "extra", "expected"), [(512, [], True), (513, [], False), (512, ["--no-io-threads"], False)]
)
def test_a_job_writes_all_one_way(side, extra, expected, monkeypatch):
    assert set(direct_flags_of_a_job(monkeypatch, noise(6, side, side), *extra)) == {expected}


@pytest.mark.skipif(not hasattr(os, "O_DIRECT") or PAGE != 4096, reason="needs direct writes of small pages")
def test_a_file_system_that_refuses_gets_ordinary_writes(monkeypatch):
    first, *rest = direct_flags_of_a_job(monkeypatch, noise(6, 512, 512), refuses=True)
    assert first and set(rest) == {False}


@pytest.mark.parametrize("mishap", ["die", "full"])
def test_whole_pages_from_real_ranks_survive_a_mishap(mishap):
    write("in.h5", x := noise(24, 512, 512))
    job = ("run", "in.h5", "out.h5", "--kernel", "box:3")
    assert finish(start(2, mishap, *job, program=[FAULTY])).status != 0
    launch(3, *job)
    assert_same_bits(read("out.h5"), hpcwino.Kernel("box:3")(x))
