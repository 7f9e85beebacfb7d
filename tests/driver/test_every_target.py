"""What every kind of result promises: checksums, and a restart after a kill, a full disk or damage."""

import errno
import itertools
import json
import os
import shutil
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from support.jobs import FAULTY, assert_same_bits, cli, finish, launch, noise, start, succeed, write
from support.stores import compressing, every_target, read_result

import hpcwino
from hpcwino.driver import checkpoints
from hpcwino.results import verify
from hpcwino.storage import writers

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = noise(12, 200, 210)
BOX = hpcwino.Kernel("box:3", threads=1)
EXPECTED = BOX(X)


@pytest.fixture(autouse=True)
def plain_source(in_tmp_path):
    write("in.h5", X)


def run(target, compress, operation=BOX, **options):
    return hpcwino.run("in.h5", target, operation, compress=compress, memory="2M", quiet=True, **options)


def command(target, compress):
    return "run", "in.h5", target, "--kernel", "box:3", "--memory", "2M", *compressing(compress)


def check_finished(target):
    assert_same_bits(read_result(target), EXPECTED)
    assert sorted(os.listdir()) == ["in.h5", target]
    succeed("verify", target, "--checksums")


def lose_a_write(path, offset):
    with open(path, "r+b") as stream:
        os.pwrite(stream.fileno(), bytes(512), offset)


def values_of(result):
    """The file that holds a result's values, and their offset."""
    if Path(result).is_dir():
        return Path(result, "data/c/0/0/0"), 0
    with h5py.File(result) as file:
        data = file["data"]
        return result, data.id.get_chunk_info(0).byte_offset if data.chunks else data.id.get_offset()


@every_target
def test_one_lost_write_fails_verify_on_any_ranks(target, compress, monkeypatch):
    blocks = run(target, compress)["blocks"]["total"]
    monkeypatch.setattr(verify, "BUDGET_SECONDS", 1e-4)
    assert f"{blocks} blocks read, and all checksums match" in succeed("verify", target).out
    path, offset = values_of(target)
    lose_a_write(path, offset + 1_000_000)
    outcome = cli("verify", target)
    assert outcome.status == 1 and f"1 of {blocks} blocks is not as computed" in outcome.err
    if target == "out.h5":
        shared = launch(3, "verify", target, "--checksums", status=1)
        assert len(shared.errors) == 1 and shared.out.splitlines()[0] == outcome.out.splitlines()[0]


def test_ranks_share_the_samples_and_checksums_need_no_source():
    run("out.h5", None)
    assert launch(3, "verify", "out.h5", "--all").out == succeed("verify", "out.h5", "--all").out
    os.remove("in.h5")
    succeed("verify", "out.h5", "--checksums")


def stop_after_five_blocks(target, compress, **options):
    calls, write = itertools.count(1), writers.Writer.write

    def stopping(*arguments):
        if next(calls) == 5:
            signal.raise_signal(signal.SIGUSR1)
        return write(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(hpcwino.Stopped):
        patch.setattr(checkpoints, "SYNC_SECONDS", (0, 0))
        patch.setattr(writers.Writer, "write", stopping)
        run(target, compress, io_threads=False, **options)


@every_target
@pytest.mark.parametrize("chunks", [None, (1, 200, 100)])
def test_a_restart_redoes_only_the_block_that_does_not_match(target, compress, chunks):
    stop_after_five_blocks(target, compress, chunks=chunks)
    [path] = Path().glob("*.progress/*/*/*.spool" if compress else "*.progress/*/result")
    path, offset = (path, 0) if compress else values_of(path)
    lose_a_write(path, offset + 400_000)
    assert run(target, compress, chunks=chunks)["blocks"]["reused"] == 4
    check_finished(target)


@every_target
def test_a_restart_keeps_the_blocks_of_several_datasets_and_its_statistics(target, compress):
    formula = hpcwino.Formula('{"a": x - max(x), "b": stack(x, -x)}', axes="nyx")
    stop_after_five_blocks(f"{target}:/g", compress, operation=formula)
    assert run(f"{target}:/g", compress, formula)["blocks"]["reused"] == 5
    assert_same_bits(read_result(target, "g/a"), X - X.max())
    assert_same_bits(read_result(target, "g/b"), np.stack([X, -X], axis=1))
    succeed("verify", target, "--checksums")


@pytest.mark.parametrize("spoil", [os.remove, lambda path: os.truncate(path, 400_000)])
def test_a_shard_that_is_lost_is_redone_and_never_published(spoil, monkeypatch):
    stop_after_five_blocks("out.zarr", None)
    spoil(*Path().glob("*.progress/*/result/data/c/0/0/0"))
    close = writers.InPlaceWriter.close
    with monkeypatch.context() as patch, pytest.raises(hpcwino.RunFailed, match="cut short"):
        shards = Path().glob("*.progress/*/result/data/c/0/0/0")
        patch.setattr(writers.InPlaceWriter, "close", lambda writer: (close(writer), os.truncate(*shards, 400_000)))
        run("out.zarr", None)
    assert not Path("out.zarr").exists()
    run("out.zarr", None)
    check_finished("out.zarr")


@every_target
@pytest.mark.parametrize("mishap", ["die", "full"])
def test_real_ranks_survive_a_kill_and_a_full_disk(mishap, target, compress):
    words = *command(target, compress), "--memory", "1M"  # on any CPU, each rank meets the mishap in its fourth block
    assert finish(start(2, mishap, *words, program=[FAULTY])).status != 0
    assert not Path(target).exists()
    succeed(*words)
    check_finished(target)


@pytest.mark.filterwarnings("ignore:.*fork")
@every_target
@pytest.mark.parametrize("step", [41, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("mishap", ["kill", "full disk"])
def test_a_mishap_at_any_file_operation_of_an_overwrite_loses_nothing(mishap, step, target, compress):
    os.remove("in.h5")
    write("in.h5", X[:2])

    def attempt(number):
        calls = itertools.count()

        def faulty(name, function):
            def call(*arguments, **keywords):
                if next(calls) >= number and mishap == "kill":
                    os._exit(9)
                return function(*arguments, **keywords)

            def call_on_a_full_disk(*arguments, **keywords):
                if name in ("pwrite", "fsync", "fdatasync", "mkdir") and next(calls) >= number:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return function(*arguments, **keywords)

            return call if mishap == "kill" else call_on_a_full_disk

        for name in ("pwrite", "fsync", "fdatasync", "replace", "link", "unlink", "mkdir", "rmdir"):
            setattr(os, name, faulty(name, getattr(os, name)))
        checkpoints.SYNC_SECONDS = (0, 0)
        outcome = cli(*command(target, compress), "--threads", 1, "--no-io-threads", "--overwrite")
        os._exit(9 if outcome.status and "No space left" in outcome.err else outcome.status)

    run(target, compress)
    for number in itertools.count(step // 2, step):
        if not (child := os.fork()):
            try:
                attempt(number)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        if Path(target).exists():
            assert_same_bits(read_result(target), EXPECTED[:2])
        run(target, compress, overwrite=True)
        assert_same_bits(read_result(target), EXPECTED[:2])
        assert sorted(os.listdir()) == ["in.h5", target]
        if status == 0:
            break
    assert number > 10


def write_source(name, images):
    image = np.random.default_rng(0).integers(0, 50, (1000, 1000)).astype("f4")
    x = np.broadcast_to(image, (images, *image.shape))
    if name == "in.npy":
        np.lib.format.open_memmap(name, "w+", x.dtype, x.shape)[...] = x
    elif name == "in.tif":
        tifffile.imwrite(name, iter(x), shape=x.shape, dtype=x.dtype, compression="zstd", photometric="minisblack")
    elif name == "in.zarr":
        zarr.create_array(name, shape=x.shape, dtype=x.dtype, chunks=(1, 500, 500), overwrite=True)[...] = x
    else:
        os.remove(name)
        write(name, x, chunks=(1, 500, 500), compression=1)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="it counts by Linux's figures")
@pytest.mark.parametrize(
    ("source", "target", "compress"),
    [
        ("in.npy", "out.h5", None),
        ("in.h5", "out.h5", "gzip"),
        ("in.tif", "out.zarr", None),
        ("in.zarr", "out.zarr", "zstd"),
    ],
)
def test_ten_times_the_data_is_ten_times_the_work_in_the_same_memory(source, target, compress):
    counting = "import hpcwino.cli; status = hpcwino.cli.main(); print(open('/proc/self/io').read()); exit(status)"
    words = "run", source, target, "--kernel", "gaussian:1", "--memory", "40M", "--threads", 2, *compressing(compress)
    work, peaks = [], []
    for images in (8, 80):
        write_source(source, images)
        lines = launch(0, *words, "--quiet", "--report", "run.json", program=["-c", counting]).out.split()
        work.append(np.array(lines[1:8:2], np.int64))  # bytes and calls, read and written
        peaks.append(json.loads(Path("run.json").read_text())["memory"]["peak_resident"]["max"])
        (shutil.rmtree if target == "out.zarr" else os.remove)(target)
    assert (work[1] < 11 * work[0]).all()
    assert peaks[1] < min(peaks[0] + 30e6, 40 * 2**20 + 150e6)
