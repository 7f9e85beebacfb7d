"""The last step, which all ranks share: what the spools hold goes into the result, one rank to a unit.

A rank reads only spools that it wrote or has checked itself. What another rank needs of them goes through MPI.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from hpcwino.planning.boxes import Array
from hpcwino.storage.files import UNIT
from hpcwino.storage.shared_file import Segment, SharedFile, UnitWriter
from hpcwino.storage.spool import ADDRESS, SIZE, Spooled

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


def join_fragments(ranks: Collective, result: SharedFile, headers: frozenset[int], spooled: Spooled, room: int) -> None:
    """Write the units of an uncompressed result that no rank had whole."""
    offsets = spooled.rows[:, ADDRESS]
    rounds = int(-(-ranks.spread([spooled.rows[:, SIZE].sum()])[-1, 0] // (room // FRAGMENT_COPIES)))
    turns = _scatter(offsets // UNIT) // ranks.size % max(rounds, 1)
    order = np.argsort(turns, kind="stable")
    edges = np.searchsorted(turns[order], np.arange(rounds + 1))
    batches = (
        ((int(offsets[row]), data) for row, data in spooled.read(order[start:stop]))
        for start, stop in itertools.pairwise(edges)
    )
    write_together(ranks, result, batches, headers)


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
