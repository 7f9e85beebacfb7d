"""The last step, which all ranks share: what the spools hold goes into the result, one rank to a unit.

A rank reads only spools that it wrote or has checked itself. What another rank needs of them goes through MPI.
"""

import contextlib
import itertools
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.planning.boxes import Array
from hpcwino.storage import spool
from hpcwino.storage.files import UNIT
from hpcwino.storage.hdf5.chunk_index import header_units, reserve_chunks
from hpcwino.storage.hdf5.result import DatasetLayout
from hpcwino.storage.shared_file import Piece, SharedFile, UnitWriter

ADDRESS, SIZE, MASK = range(3)  # columns of a spool's records
RELEASE_BYTES = 2**24


class Spooled:
    """The records in one rank's spools, as rows."""

    def __init__(self, lengths: dict[Path, int]) -> None:
        self._paths, tables = list(lengths), []
        for path, length in lengths.items():
            with open(path, "rb") as stream:
                tables.append(np.fromiter(spool.records(stream, length), np.dtype((np.int64, 4))))
        self.rows = np.concatenate([np.empty((0, 4), np.int64), *tables])
        self._spools = np.repeat(np.arange(len(tables)), [len(table) for table in tables])

    def pieces(self, rows: Iterable[int], offsets: Array) -> Iterator[Piece]:
        for number, group in itertools.groupby(rows, self._spools.__getitem__):
            with open(self._paths[number], "rb") as stream:
                for row in group:
                    yield int(offsets[row]), spool.read(stream, spool.Record(*self.rows[row].tolist()))


def join_fragments(ranks: Ranks, result: SharedFile, values: range, spooled: Spooled, round_bytes: int) -> None:
    """Write the units of an uncompressed result that no rank had whole. `values` is where those lie."""
    offsets = spooled.rows[:, ADDRESS]
    rounds = int(-(-ranks.spread([spooled.rows[:, SIZE].sum()])[-1, 0] // round_bytes))
    turns = _scatter(offsets // UNIT) // ranks.size % max(rounds, 1)
    order = np.argsort(turns, kind="stable")
    edges = np.searchsorted(turns[order], np.arange(rounds + 1))
    batches = (spooled.pieces(order[start:stop], offsets) for start, stop in itertools.pairwise(edges))
    write_together(ranks, result, batches, header_units([values.start], [len(values)]))


def store_chunks(
    ranks: Ranks, empty: SharedFile, draft: Path, layout: DatasetLayout, spooled: Spooled, goes_on: Callable[[], bool]
) -> SharedFile | None:
    """Fill a copy of a compressed result, as HDF5's chunk index does not survive a kill. None after a stop."""
    tables = ranks.exchange({0: spooled.rows[:, : MASK + 1]})
    places: list[Array] = []

    def index() -> tuple[SharedFile, frozenset[int]]:
        chunks = np.concatenate(tables)
        shutil.copyfile(empty.path, draft)
        offsets = reserve_chunks(empty._replace(path=draft).unsealed(), layout, chunks)
        places.extend(np.split(offsets, np.cumsum([len(table) for table in tables[:-1]], dtype=np.int64)))
        return SharedFile.sealed(draft), header_units(offsets, chunks[:, SIZE])

    file, headers = ranks.from_leader(index)
    [offsets] = ranks.exchange(dict(enumerate(places)))

    def pieces() -> Iterator[Piece]:
        for piece in spooled.pieces(range(len(offsets)), offsets):
            if not goes_on():
                raise InterruptedError
            yield piece

    with contextlib.suppress(InterruptedError):
        write_together(ranks, file, [pieces()], headers)
        return file
    return None


def write_together(ranks: Ranks, file: SharedFile, batches: Iterable[Iterable[Piece]], headers: frozenset[int]) -> None:
    """Write and sync pieces of a file. All ranks have as many batches, and those of one turn fill their units.

    The exceptions are `headers`, the units that rank 0 began when it made the file, and so has to complete.
    """
    opened: list[UnitWriter] = []  # a rank with nothing to write leaves the file alone

    def write(pieces: Iterable[Piece]) -> None:
        unreleased = 0
        for offset, data in pieces:
            if not opened:
                opened.append(UnitWriter(file))
            opened[0].write(offset, data)
            if (unreleased := unreleased + len(data)) > RELEASE_BYTES:
                opened[0].release()
                unreleased = 0

    def write_own(pieces: Iterable[Piece]) -> dict[int, list[Piece]]:
        write(pieces)
        outgoing: dict[int, list[Piece]] = defaultdict(list)
        fragments = list(opened[0].take_fragments()) if opened else []
        units = np.array([offset // UNIT for offset, _ in fragments], np.int64)
        for fragment, unit, key in zip(fragments, units.tolist(), _scatter(units).tolist(), strict=True):
            outgoing[0 if unit in headers else key % ranks.size].append(fragment)
        return outgoing

    def write_received(received: Sequence[list[Piece]]) -> None:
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


def _scatter(units: Array) -> Array:
    """A random-looking number for each, as the units between blocks lie at regular steps."""
    return (units.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(24)).astype(np.int64)
