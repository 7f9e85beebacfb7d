"""The last step, which all ranks share: what the spools hold goes into the result, one rank to a unit.

A rank reads only spools that it wrote or has checked itself. What another rank needs of them goes through MPI.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from hpcwino.planning.boxes import Array
from hpcwino.storage import spool
from hpcwino.storage.files import UNIT
from hpcwino.storage.shared_file import Segment, SharedFile, UnitWriter

ADDRESS, SIZE, MASK = range(3)  # columns of a spool's records
RELEASE_BYTES = 2**24
FRAGMENT_COPIES = 4  # that exist of each fragment while ranks exchange them

T = TypeVar("T")


class Collective(Protocol):
    """What storage needs of the driver's Ranks."""

    size: int

    def everywhere(self, action: Callable[[], T], /) -> T: ...
    def from_leader(self, action: Callable[[], T], /) -> T: ...
    def exchange(self, outgoing: Mapping[int, T], /) -> list[T]: ...
    def spread(self, values: Sequence[float], /) -> Array: ...


class Spooled:
    """The records in one rank's spools, as rows."""

    def __init__(self, lengths: dict[Path, int]) -> None:
        self._paths, tables = list(lengths), []
        for path, length in lengths.items():
            with open(path, "rb") as stream:
                tables.append(np.fromiter(spool.records(stream, length), np.dtype((np.int64, 4))))
        self.rows = np.concatenate([np.empty((0, 4), np.int64), *tables])
        self._spools = np.repeat(np.arange(len(tables)), [len(table) for table in tables])

    def segments(self, rows: Iterable[int], offsets: Array) -> Iterator[Segment]:
        for number, group in itertools.groupby(rows, self._spools.__getitem__):
            with open(self._paths[number], "rb") as stream:
                for row in group:
                    yield int(offsets[row]), spool.read(stream, spool.SpoolRecord(*self.rows[row].tolist()))


def join_fragments(ranks: Collective, result: SharedFile, values: range, spooled: Spooled, room: int) -> None:
    """Write the units of an uncompressed result that no rank had whole. `values` is where those lie."""
    offsets = spooled.rows[:, ADDRESS]
    rounds = int(-(-ranks.spread([spooled.rows[:, SIZE].sum()])[-1, 0] // (room // FRAGMENT_COPIES)))
    turns = _scatter(offsets // UNIT) // ranks.size % max(rounds, 1)
    order = np.argsort(turns, kind="stable")
    edges = np.searchsorted(turns[order], np.arange(rounds + 1))
    batches = (spooled.segments(order[start:stop], offsets) for start, stop in itertools.pairwise(edges))
    write_together(ranks, result, batches, header_units([values.start], [len(values)]))


def write_together(
    ranks: Collective, file: SharedFile, batches: Iterable[Iterable[Segment]], headers: frozenset[int]
) -> None:
    """Write and sync segments of a file. All ranks have as many batches, and those of one turn fill their units.

    The exceptions are `headers`, the units that rank 0 began when it made the file, and so has to complete.
    """
    opened: list[UnitWriter] = []  # a rank with nothing to write leaves the file alone

    def write(segments: Iterable[Segment]) -> None:
        unreleased = 0
        for offset, data in segments:
            if not opened:
                opened.append(UnitWriter(file))
            opened[0].write(offset, data)
            if (unreleased := unreleased + len(data)) > RELEASE_BYTES:
                opened[0].release()
                unreleased = 0

    def write_own(segments: Iterable[Segment]) -> dict[int, list[Segment]]:
        write(segments)
        outgoing: dict[int, list[Segment]] = defaultdict(list)
        fragments = list(opened[0].take_fragments()) if opened else []
        units = np.array([offset // UNIT for offset, _ in fragments], np.int64)
        for fragment, unit, key in zip(fragments, units.tolist(), _scatter(units).tolist(), strict=True):
            outgoing[0 if unit in headers else key % ranks.size].append(fragment)
        return outgoing

    def write_received(received: Sequence[list[Segment]]) -> None:
        write(itertools.chain(*received))
        for writer in opened:
            writer.write_over_header(headers)

    try:
        for batch in batches:
            received = ranks.exchange(ranks.everywhere(partial(write_own, batch)))
            ranks.everywhere(partial(write_received, received))
        ranks.everywhere(lambda: opened[0].sync() if opened else None)
    finally:
        for writer in opened:
            writer.close()


def header_units(starts: Iterable[int] | Array, sizes: Iterable[int] | Array) -> frozenset[int]:
    """The units that hold both values, which lie in these ranges, and other bytes."""
    first = np.asarray(starts)
    edges = np.setxor1d(first, first + np.asarray(sizes))
    return frozenset((edges[edges % UNIT != 0] // UNIT).tolist())


def _scatter(units: Array) -> Array:
    """A random-looking number for each, as the units between blocks lie at regular steps."""
    return (units.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(24)).astype(np.int64)
