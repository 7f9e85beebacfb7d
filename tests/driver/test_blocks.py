"""Blocks and shares, without MPI."""

import math
import random
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.jobs import noise, refusal, succeed, write

import hpcwino
from hpcwino.driver.partition.grid import BlockSums, Grid, share_out
from hpcwino.driver.partition.sizing import OVERLAP_BLOCKS
from hpcwino.planning.boxes import round_up
from hpcwino.storage.hdf5.reader import Hdf5Reader

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def declare(shape, dtype="f4", **options):
    """A dataset that takes no room, as nothing is written to it."""
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", shape, dtype, **options)


@pytest.mark.parametrize("seed", range(60))
def test_shares_cover_the_remaining_blocks_once_in_order_and_evenly(seed):
    chance = random.Random(seed)
    shape = tuple(chance.randint(1, 25) for _ in range(chance.randint(1, 3)))
    grid = Grid(shape, tuple(chance.randint(1, min(length, 6)) for length in shape))
    cover = np.zeros(shape, int)
    for block in range(grid.blocks):
        cover[np.ix_(*grid.box(block))] += 1
    assert (cover == 1).all()

    cuts = sorted(chance.sample(range(grid.blocks + 1), min(6, (grid.blocks + 1) // 2 * 2)))
    remaining = list(map(range, cuts[::2], cuts[1::2]))
    tally, ranks = BlockSums(grid, math.prod), chance.randint(1, 9)
    shares = share_out(tally, remaining, ranks)
    assert [b for share in shares for span in share for b in span] == [b for span in remaining for b in span]
    work = [sum(math.prod(map(len, grid.box(b))) for span in share for b in span) for share in shares]
    assert work == [tally.over(share) for share in shares]
    assert max(work) <= sum(work) / ranks + math.prod(grid.extents)


@pytest.mark.parametrize(
    ("shape", "filters"),
    [
        ((10007, 64, 512, 512), (64, 64, 3, 3)),
        ((4099, 64, 500, 700), (64, 64, 3, 3)),
        ((1, 64, 60001, 50001), (64, 64, 3, 3)),
        ((1, 32, 1201, 1100, 1303), (32, 32, 3, 3, 3)),
        ((2049, 2050, 2047), (1, 1, 5, 5, 5)),
    ],
)
def test_4096_ranks_get_even_work(shape, filters):
    declare(shape)
    conv = hpcwino.Conv(noise(*filters))
    report = hpcwino.run("in.h5", "out.h5", conv, dry_run=True, ranks=4096, threads=12)
    grid = Grid(report["output"]["shape"], report["blocks"]["extents"])
    # A tile that the image's end cuts short costs as much as any.
    tile = (*[1] * len(shape), *(report["plan"]["tile"] or ()))[-len(shape) :]
    values = BlockSums(grid, lambda sides: math.prod(map(round_up, sides, tile)))
    work = [values.over(share) for share in share_out(values, [range(grid.blocks)], 4096)]
    assert max(work) <= 1.05 * sum(work) / 4096


@pytest.mark.parametrize("shape", [(10**7, 1000, 1000), (3_200_000, 3_200_000)])
def test_ten_trillion_values_are_planned_but_refused_for_the_disk(shape):
    declare(shape, chunks=True)
    words = "run", "in.h5", "out.h5", "--kernel", "gaussian:2", "--nodata", "none"
    assert "times the mean work" in succeed(*words, "--dry-run", "--ranks", 4096).out
    assert "TiB, but the disk" in refusal(*words)


def test_blocks_follow_compressed_chunks():
    declare((640, 2048, 2048), "u2", chunks=(32, 128, 128), compression="gzip")
    report = hpcwino.run("in.h5", "out.h5", hpcwino.Kernel("gaussian:1"), dry_run=True)
    assert report["blocks"]["total"] > 100
    assert [side % chunk for side, chunk in zip(report["blocks"]["extents"], (32, 128, 128), strict=True)] == [0] * 3


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="needs the kernel's count of bytes read")
@pytest.mark.parametrize("virtual", [False, True])
@pytest.mark.parametrize("chunks", [(1, 700, 900), (4, 64, 64), (4, 350, 20)])
def test_few_chunks_are_decoded_twice(chunks, virtual, monkeypatch):
    layout = h5py.VirtualLayout((8, 700, 900), "f4")
    for part in (0, 1):
        write(f"{part}.h5", noise(4, 700, 900), chunks=chunks, compression="lzf", fletcher32=True)
        layout[4 * part : 4 * part + 4] = h5py.VirtualSource(f"{part}.h5", "x", (4, 700, 900))
    with h5py.File("all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    conv, counts, read = hpcwino.Conv(noise(8, 1, 3, 3)), [bytes_read()], Hdf5Reader.read
    # After the source's last block, a job also reads its own spools.
    monkeypatch.setattr(Hdf5Reader, "read", lambda *arguments: (read(*arguments), counts.append(bytes_read()))[0])
    report = hpcwino.run("all.h5" if virtual else "0.h5", "out.h5", conv, quiet=True)
    assert report["blocks"]["total"] >= OVERLAP_BLOCKS
    assert 0.9 < (counts[-1] - counts[0]) / (1 + virtual) / Path("0.h5").stat().st_size < 1.25
    Path("out.h5").unlink()


def test_short_runs_are_written_as_small_chunks_within_blocks():
    declare((1, 64, 20000, 20000))
    report = hpcwino.run("in.h5", "out.h5", hpcwino.Conv(noise(64, 64, 3, 3)), dry_run=True, memory="64M")
    chunks, extents = report["output"]["chunks"], report["blocks"]["extents"]
    assert 2**18 < 4 * math.prod(chunks) <= 2**21
    # A chunk can reach into the next block only along an axis that is cut.
    is_cut = np.less(extents, report["output"]["shape"])
    assert is_cut.any() and not np.remainder(extents, chunks)[is_cut].any()


def test_a_dry_run_lists_each_ranks_q_groups():
    declare((6, 32, 200, 200))
    np.save("w.npy", noise(32, 32, 3, 3))
    text = succeed("run", "in.h5", "out.h5", "--filters", "w.npy", "--dry-run", "--ranks", 3).out
    lines = [line for line in text.splitlines() if line.startswith("rank ")]
    spans = [[int(n) for n in line.split("(Q")[1].rstrip(")").split("-Q")] for line in lines]
    assert "Winograd" in text
    assert [first for first, _ in spans] == [1, spans[0][1] + 1, spans[1][1] + 1]
