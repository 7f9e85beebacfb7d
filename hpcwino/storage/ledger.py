"""Which blocks are safely on the disk: one fixed entry each, written by the block's owner."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hpcwino.storage.boxes import Array
from hpcwino.storage.files import write_at

# 64 bytes, so that no entry lies across two of the disk's sectors.
ENTRY = np.dtype([("done", "<i8"), ("counts", "<i8", 3), ("spool", "<i8"), ("offset", "<i8"), ("", "V16")])
SLAB_ENTRIES = 2**16

Entry = tuple[int, Sequence[int], tuple[int, int]]  # the block, the kernels' counts, its spool and offset


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path

    def mark(self, entries: Sequence[Entry], *, done: bool = True) -> None:
        rows = np.zeros(len(entries), ENTRY)
        blocks = [block for block, _, _ in entries]
        rows["done"] = done
        rows["counts"] = [counts for _, counts, _ in entries]
        rows["spool"], rows["offset"] = zip(*(place for _, _, place in entries), strict=True)
        starts = [0, *(np.flatnonzero(np.diff(blocks) != 1) + 1)]
        # O_DSYNC also keeps an NFS client from widening a write to the page that other ranks share.
        descriptor = os.open(self.path, os.O_WRONLY | os.O_DSYNC)
        try:
            for start, run in zip(starts, np.split(rows, starts[1:]), strict=True):
                write_at(descriptor, run.tobytes(), blocks[start] * ENTRY.itemsize)
        finally:
            os.close(descriptor)

    def slabs(self) -> Iterator[tuple[int, Array]]:
        """The entries, some at a time, each lot with the number of its first block."""
        with open(self.path, "rb") as stream:
            first = 0
            while data := stream.read(SLAB_ENTRIES * ENTRY.itemsize):
                yield first, np.frombuffer(data, ENTRY, len(data) // ENTRY.itemsize)
                first += SLAB_ENTRIES

    def remaining(self, blocks: int) -> list[range]:
        spans, start = [], 0
        for first, rows in self.slabs() if self.path.exists() else ():
            edges = first + np.flatnonzero(np.diff(rows["done"] == 1, prepend=False, append=False))
            for done_start, done_stop in edges.reshape(-1, 2).tolist():
                spans.append(range(start, done_start))
                start = done_stop
        return [span for span in (*spans, range(start, blocks)) if span]

    def counts(self) -> list[int]:
        """The sums over all finished blocks, also those of earlier runs."""
        total = np.zeros(ENTRY["counts"].shape, np.int64)
        for _, rows in self.slabs():
            total += rows["counts"].sum(axis=0)
        return [int(count) for count in total]
