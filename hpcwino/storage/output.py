"""An unfinished result. Ranks write its values as plain bytes, without the format's library."""

import abc
import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcwino.engine.scratch import Buffer
from hpcwino.planning.boxes import Array, Box, Shape, cut, shape_of, slices, whole
from hpcwino.storage.assembly import Collective, header_units, join_fragments, write_together
from hpcwino.storage.boxes import run_starts, run_values
from hpcwino.storage.codecs import Bytes, as_bytes, crc32
from hpcwino.storage.layout import DatasetLayout
from hpcwino.storage.ledger import Checkpoint
from hpcwino.storage.shared_file import Descriptors, Segment, SharedFile
from hpcwino.storage.spool import ADDRESS, SIZE, Spooled
from hpcwino.storage.workers import Workers
from hpcwino.storage.writers import CompressingWriter, InPlaceWriter, Writer, fills_pages


@dataclass(frozen=True)
class Output(abc.ABC):
    """Rank 0 opens it, and sends it to the others. A format says where bytes belong, and how chunks are encoded."""

    file: SharedFile
    layouts: tuple[DatasetLayout, ...]

    @abc.abstractmethod
    def offset(self, dataset: int, corner: Shape) -> int:
        """Without compression: of the chunk with this corner, or of a contiguous dataset."""

    @abc.abstractmethod
    def extents(self) -> list[range]:
        """Without compression: the bytes that are values."""

    @abc.abstractmethod
    def encode(self, chunk: Array) -> Bytes: ...

    @abc.abstractmethod
    def reserve(self, draft: Path, numbers: Array, sizes: Array) -> tuple[SharedFile, Array]:
        """Make a copy with room for all compressed chunks, and return their offsets too.

        Chunks are numbered through all datasets, in C order.
        """

    @abc.abstractmethod
    def amend(self, file: SharedFile, counts: Mapping[str, int], checksums: Array) -> SharedFile:
        """On rank 0, just before it is published. `checksums` has a row for each block, a column for each dataset."""

    @property
    def is_compressed(self) -> bool:
        return bool(self.layouts[0].compression)

    def writer(self, spool: Path, room: int, workers: Workers, may_wait: bool) -> Writer:
        """With `room` bytes to hold fragments. It `may_wait` for the disk if it has a thread of its own."""
        if self.is_compressed:
            return CompressingWriter(self.layouts, spool, workers, self.encode)
        is_direct = may_wait and all(
            fills_pages(layout, self.offset(number, (0,) * len(layout.shape)), layout.block)
            for number, layout in enumerate(self.layouts)
        )
        return InPlaceWriter(self.layouts, spool, workers, self.file, self.offset, room, is_direct)

    def holds(self, checkpoint: Checkpoint, folder: Path) -> bool:
        """Whether the blocks that an earlier attempt synced are on the disk as they were computed."""
        try:
            spooled = Spooled([checkpoint.stretch(folder)])
            if self.is_compressed:  # each chunk has a CRC of its own
                return sum(1 for _ in spooled.read(range(len(spooled.rows)))) > 0
            with contextlib.closing(Descriptors(self.file, writes=False)) as descriptors:
                patched, buffer = Patched(descriptors, spooled), Buffer(np.uint8)
                return checkpoint.checksums == [
                    crc32(as_bytes(self._read(number, layout.block_box(block), patched, buffer)))
                    for block in checkpoint.numbers
                    for number, layout in enumerate(self.layouts)
                ]
        except OSError:
            return False

    def _read(self, dataset: int, box: Box, patched: "Patched", buffer: Buffer) -> Array:
        layout, size = self.layouts[dataset], self.layouts[dataset].dtype.itemsize
        values = buffer.shaped([*shape_of(box), size]).view(layout.dtype)[..., 0]
        if layout.chunks:
            chunk = np.empty(layout.chunks, layout.dtype)
            for part in cut(box, layout.chunks):
                patched.read(self.offset(dataset, tuple(span.start for span in part)), as_bytes(chunk))
                values[slices(part, box)] = chunk[slices(whole(shape_of(part)))]
        else:
            data, run = as_bytes(values), run_values(values.shape, layout.shape) * size
            for index, start in enumerate(run_starts(box, layout.shape)):
                patched.read(self.offset(dataset, ()) + start * size, data[index * run : (index + 1) * run])
        return values

    def assemble(
        self, ranks: Collective, spooled: Spooled, draft: Path, room: int, goes_on: Callable[[], bool]
    ) -> SharedFile | None:
        """A collective: store what the spools hold, in place or in a copy at `draft`. None after a stop."""
        if self.is_compressed:
            return self._store_chunks(ranks, spooled, draft, goes_on)
        extents = self.extents()
        headers = header_units([each.start for each in extents], [len(each) for each in extents])
        join_fragments(ranks, self.file, headers, spooled, room)
        return self.file

    def _store_chunks(
        self, ranks: Collective, spooled: Spooled, draft: Path, goes_on: Callable[[], bool]
    ) -> SharedFile | None:
        """Rank 0 only builds the index, in a copy, as it would not survive a kill. Each rank moves its own chunks."""
        tables = ranks.exchange({0: spooled.rows[:, [ADDRESS, SIZE]]})
        places: list[Array] = []

        def index() -> tuple[SharedFile, frozenset[int]]:
            numbers, sizes = np.concatenate(tables).T
            count = sum(layout.chunk_count for layout in self.layouts)
            if not np.array_equal(np.sort(numbers), np.arange(count)):
                raise OSError(f"the spools do not hold each of the {count} chunks once.")
            file, offsets = self.reserve(draft, numbers, sizes)
            places.extend(np.split(offsets, np.cumsum([len(table) for table in tables[:-1]], dtype=np.int64)))
            return file, header_units(offsets, sizes)

        file, headers = ranks.from_leader(index)
        [offsets] = ranks.exchange(dict(enumerate(places)))

        def segments() -> Iterator[Segment]:
            for row, data in spooled.read(np.argsort(offsets)):
                if not goes_on():
                    raise InterruptedError
                yield int(offsets[row]), data

        with contextlib.suppress(InterruptedError):
            write_together(ranks, file, [segments()], headers)
            return file
        return None


class Patched:
    """Reads a result as it will be once some spooled fragments are in it."""

    def __init__(self, descriptors: Descriptors, spooled: Spooled) -> None:
        self._descriptors, self._spooled = descriptors, spooled
        self._order = np.argsort(spooled.rows[:, ADDRESS])
        self._starts = spooled.rows[self._order, ADDRESS]
        self._stops = self._starts + spooled.rows[self._order, SIZE]

    def read(self, offset: int, out: memoryview) -> None:
        self._descriptors.read(offset, out)
        first, last = self._stops.searchsorted(offset, "right"), self._starts.searchsorted(offset + len(out))
        for row, data in self._spooled.read(self._order[first:last]):
            at = int(self._spooled.rows[row, ADDRESS]) - offset
            start, stop = max(at, 0), min(at + len(data), len(out))
            out[start:stop] = data[start - at : stop - at]
