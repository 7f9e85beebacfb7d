"""What a job asks of a shared file system, by a log of its ranks' calls."""

import errno
import os
import random
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import h5py
import hdf5plugin  # noqa: F401
import netCDF4
import numpy as np
import pytest
from support.jobs import FAULTY, assert_same_bits, launch, noise, read, refusal, succeed, write
from support.stores import compressing, every_target, read_result

import hpcwino
from hpcwino.driver import checkpoints, prepare
from hpcwino.driver.partition.fragments import spools_too_much
from hpcwino.planning.grid import Grid
from hpcwino.storage.files import remove
from hpcwino.storage.workspace import Workspace

pytestmark = [
    pytest.mark.usefixtures("in_tmp_path"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD"),
]
UNIT = 2**16
BOX = hpcwino.Kernel("box:3")


class Call(NamedTuple):
    name: str
    process: int
    inode: int
    offset: int
    size: int
    path: str


@pytest.fixture(scope="module")
def preload(tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "file_log.so"
    subprocess.run(["cc", "-shared", "-fPIC", FAULTY.with_name("file_log.c"), "-o", library, "-ldl"], check=True)
    return " ".join([*os.environ.get("LD_PRELOAD", "").split(), str(library)])


def logged_calls():
    rows = (line.split(" ", 5) for line in Path("log").read_text().splitlines())
    return [Call(name, *map(int, numbers), path) for name, *numbers, path in rows if "out." in path]


# One launch runs all of these. With `stop`, each rank is signalled after its second block.
JOBS = """
import itertools, signal, sys, hpcwino, hpcwino.driver.partition.fragments, hpcwino.storage.zarr.output, numpy
from hpcwino.algorithms.program import ProgramPlan
jobs, stop, apply = eval(sys.argv[1]), sys.argv[2] == "stop", ProgramPlan.apply
def stopping(*arguments):
    if next(calls) == 1 and stop:
        signal.raise_signal(signal.SIGUSR1)
    return apply(*arguments)
ProgramPlan.apply = stopping
hpcwino.driver.partition.fragments.ROOM_BYTES = 2**18, 2**18  # so that fragments overflow, and take several rounds
hpcwino.storage.zarr.output.SHARD_BYTES = 2**21
for number, (source, options) in enumerate(jobs):
    calls = itertools.count()
    operation = hpcwino.Conv(numpy.load("w.npy")) if source == "channels" else hpcwino.Kernel("box:3")
    try:
        hpcwino.run(source + ".h5", f"{number}.out.{options.pop('suffix', 'h5')}", operation, quiet=True, **options)
    except hpcwino.Stopped:
        pass
"""
SHAPES = {
    "images": (37, 101, 113),
    "pages": (12, 256, 256),
    "wide": (40, 20011),
    "tiny": (2, 3),
    "channels": (1, 2, 301, 203),
}
LAYOUTS = [
    *((source, {"memory": "2M" if source in ("pages", "channels") else "500K"}) for source in SHAPES),
    ("images", {"memory": "500K", "out_dtype": "float16"}),
    ("images", {"memory": "500K", "chunks": "1,7,30"}),
    ("wide", {"memory": "1M", "chunks": "8,512"}),
    ("images", {"memory": "800K", "compress": "gzip"}),
    ("images", {"memory": "800K", "compress": "zstd", "chunks": "1,20,30"}),
    ("tiny", {"compress": "gzip"}),
    ("records", {"memory": "500K"}),
    ("records", {"memory": "800K", "compress": "gzip", "chunks": "1,101,113"}),
    ("pages", {"memory": "2M", "suffix": "zarr"}),
    ("wide", {"memory": "1M", "chunks": "8,512", "suffix": "zarr"}),
    ("pages", {"memory": "3M", "compress": "zstd", "suffix": "zarr"}),
]


@pytest.mark.parametrize("attempts", [[3], [3, 1, 2]], ids=["unbroken", "restarted"])
def test_each_unit_of_each_file_has_one_writer(attempts, preload):
    sources = {name: noise(*shape) for name, shape in SHAPES.items()}
    for name, x in sources.items():
        write(f"{name}.h5", x)
    sources["records"] = sources["images"]
    with netCDF4.Dataset("records.h5", "w") as file:  # with an unlimited axis, the index lies among the chunks
        dimensions = [file.createDimension(*pair) for pair in (("time", None), ("y", 101), ("x", 113))]
        file.createVariable("v", "f4", dimensions)[:] = sources["records"]
    np.save("w.npy", filters := noise(5, 2, 3, 3))
    for number, ranks in enumerate(attempts, 1):
        ending = "finish" if number == len(attempts) else "stop"
        launch(ranks, LAYOUTS, ending, program=["-c", JOBS], LD_PRELOAD=preload, FILE_LOG="log")

    writers, written = defaultdict(set), defaultdict(Counter)
    for call in logged_calls():
        if call.name == "write":
            target = Path(call.path).relative_to(Path.cwd()).parts[0].split(".")[0]
            is_result = bool({"result", "draft"} & set(Path(call.path).parts))  # it is renamed
            for unit in range(call.offset // UNIT, -(-(call.offset + call.size) // UNIT)):
                writers[target, call.inode if is_result else call.path, unit].add(call.process)
            written[target][call.process] += call.size * is_result
    assert {key: processes for key, processes in writers.items() if len(processes) > 1} == {}
    for number, (source, options) in enumerate(LAYOUTS):
        expected = (hpcwino.Conv(filters) if source == "channels" else BOX)(sources[source])
        [result] = Path().glob(f"{number}.out.*")
        assert_same_bits(read_result(result), expected.astype(options.get("out_dtype", "f4")))
        if result.is_dir():
            stored = sum(path.stat().st_size - UNIT for path in result.glob("data/c/**/*") if path.is_file())
        else:
            with h5py.File(result) as file:
                assert bool(file["data"].chunks) == (
                    "chunks" in options or "compress" in options or source == "records"
                )
                stored = file["data"].id.get_storage_size()
        assert written[str(number)].total() >= stored
        if attempts == [3] and source != "tiny":  # no phase goes through one rank
            assert max(written[str(number)].values()) < 0.6 * stored


@every_target
def test_each_further_rank_adds_one_file_and_few_calls(target, compress, preload):
    write("in.h5", noise(40, 100, 110))
    script = "import sys, hpcwino.cli, hpcwino.driver.checkpoints as c; c.SYNC_SECONDS = 99, 99; hpcwino.cli.main()"
    words = "run", "in.h5", target, "--kernel", "box:3", "--memory", "800K", *compressing(compress)
    for ranks in (2, 5):
        launch(ranks, *words, program=["-c", script], LD_PRELOAD=preload, FILE_LOG="log")
        calls = logged_calls()
        [leader] = {call.process for call in calls if call.path.endswith("ledger")}
        others = Counter((call.process, call.name) for call in calls if call.process != leader)
        allowed = {
            "create": 1,
            "open": 6 + 2 * (target == "out.zarr"),
            "sync": 3,
            "unlink": 1,
            "link": 2,
            "write": float("inf"),
        }
        assert all(count <= allowed.get(name, 0) for (_, name), count in others.items()), others
        assert len({process for process, _ in others}) == ranks - 1
        own = [call for call in calls if call.process == leader and call.name != "write" and "lease" not in call.path]
        assert len(own) < (70 if target == "out.h5" else 500), own
        for name in (target, "log"):
            remove(Path(name))


def test_chunks_are_chosen_only_where_much_would_be_spooled():
    grid = Grid((256, 3001, 3003), (256, 5, 3003))  # each block has 15 MB of fragments
    assert spools_too_much(grid, 4, room=2**23, ranks=1) and spools_too_much(grid, 4, room=2**28, ranks=600)
    assert not spools_too_much(grid, 4, room=2**28, ranks=8)
    assert not spools_too_much(Grid((256, 3000, 4096), (256, 4, 4096)), 4, room=2**23, ranks=600)


def test_no_folder_gets_a_thousand_files():
    workspace = Workspace(Path("out.h5"))
    spools = {Path(workspace.spool(rank)) for rank in range(28000)}
    entries = {entry for spool in spools for entry in (spool, *spool.parents)}
    assert len(spools) == 28000 and max(Counter(entry.parent for entry in entries).values()) < 1000


@pytest.mark.parametrize("ranks", [1, 40, 16000])
def test_syncs_do_not_storm(ranks, monkeypatch):
    """Each rank finishes a block every 0.1 s, for 100 s."""
    now, syncs = 0.0, Counter()
    monkeypatch.setattr(checkpoints.time, "monotonic", lambda: now)
    sample = random.Random(0).sample(range(ranks), min(ranks, 600))
    paces = [checkpoints.SyncTimer(rank, ranks) for rank in sample]
    for now in np.arange(0, 100, 0.1).tolist():
        syncs[int(now)] += sum(timer.is_due() for timer in paces) * ranks / len(sample)
    assert max(syncs.values()) <= 2 * max(20, ranks / 30)
    assert syncs.total() >= 3 * ranks


def test_more_ranks_than_llio_allows_are_refused(monkeypatch):
    write("in.h5", noise(8, 8))
    words = "run", "in.h5", "out.h5", "--kernel", "box:3"
    assert "28,000 ranks" in succeed(*words, "--dry-run", "--machine", "a64fx", "--ranks", 28001).err
    monkeypatch.setattr(prepare, "LLIO_MAX_NODES", 0)
    monkeypatch.setenv("PJM_LLIO_GFSCACHE", "/vol0004")
    assert "share a file" in refusal(*words)


WITHOUT_LOCKS = """
from hpcwino.cli import main
for words in (
    "transform w.h5 bank.h5 --like all.h5",
    "run all.h5 out.h5 --filters bank.h5 --compress gzip",
    "run all.h5 out.h5 --filters bank.h5 --overwrite",
    "run all.h5 out.h5 --filters bank.h5",
    "verify out.h5",
    "run link.h5:/x linked.h5 --filters bank.h5",
):
    assert main(words.split()) == 0, words
"""


@pytest.mark.parametrize("error", [524, errno.ENOLCK])
def test_a_file_system_where_flock_fails(error, preload):
    write("in.h5", x := noise(2, 3, 20, 20))
    write("w.h5", filters := noise(4, 3, 3, 3))
    layout = h5py.VirtualLayout(x.shape, x.dtype)
    layout[...] = h5py.VirtualSource("in.h5", "x", x.shape)
    with h5py.File("all.h5", "w") as virtual, h5py.File("link.h5", "w") as linking:
        virtual.create_virtual_dataset("x", layout)
        linking["x"] = h5py.ExternalLink("in.h5", "x")
    launch(0, program=["-c", WITHOUT_LOCKS], LD_PRELOAD=preload, FLOCK_ERRNO=str(error))
    for result in ("out.h5", "linked.h5"):
        assert_same_bits(read(result), hpcwino.Conv(filters)(x))
