"""What the formats of one plain array share: reading it from chunks, or from one stretch of a file."""

import abc
import math
import os
from dataclasses import dataclass, field

import numpy as np

from hpcwino.engine.scratch import Buffer
from hpcwino.planning.boxes import Array, Box, Shape, overlap, pieces, shape_of, slices, volume
from hpcwino.storage.boxes import run_starts, run_values
from hpcwino.storage.chunks import CHUNK_COPIES, ChunkCache, box_text, chunk_box
from hpcwino.storage.codecs import CorruptChunk, as_bytes
from hpcwino.storage.files import read_at, truncated
from hpcwino.storage.packing import Packing
from hpcwino.storage.protocols import Reader, Source
from hpcwino.storage.workers import Workers

PIECE_VALUES = 2**20
SKIPPED_BYTES = 2**13  # reading so many that are not needed costs less than another call


@dataclass(frozen=True, kw_only=True)
class FileArray(Source):
    packing: Packing = field(default_factory=Packing)
    chunk_shape: Shape | None = None

    @property
    def chunks(self) -> Shape | None:
        return self.chunk_shape

    def reading_bytes(self, values: int) -> int:
        if self.is_compressed:
            return CHUNK_COPIES * self.chunk_bytes + math.prod(self.chunk_shape or ()) * self.packing.bytes_per_value
        return min(values, PIECE_VALUES) * (self.dtype.itemsize + self.packing.bytes_per_value)

    def unpack(self, part: Box, stored: Array, box: Box, out: Array, counted: Box | None) -> int:
        """Put a part of a box into `out`. Returns how many of its values in `counted` are missing."""
        missing = self.packing.unpack(stored, out if stored is out else out[slices(part, box)])
        if missing is None or not counted or not all(common := tuple(map(overlap, part, counted))):
            return 0
        return int(np.count_nonzero(missing[slices(common, part)]))


class ChunkedReader(Reader):
    def __init__(self, source: FileArray, cache_bytes: int, workers: Workers) -> None:
        super().__init__(source.states)
        self._source, self._cache = source, ChunkCache(cache_bytes, workers)

    @abc.abstractmethod
    def load(self, box: Box) -> Array:
        """The chunk that holds this box, which it may exceed at the array's ends. On any thread."""

    def read(self, box: Box, out: Array, counted: Box | None = None) -> int:
        source, chunks = self._source, self._source.chunks or ()

        def load(corner: Shape) -> Array:
            try:
                return self.load(held := chunk_box(corner, chunks, source.shape))
            except CorruptChunk as error:
                self.check_unchanged()
                raise OSError(f"{source.address} has a corrupt chunk at {box_text(held)}: {error}.") from None

        def use(part: Box, stored: Array) -> int:
            return source.unpack(part, stored, box, out, counted)

        return sum(self._cache.visit(None, chunks, box, load, use, source.reading_bytes(0))) if all(box) else 0


class RawReader(Reader):
    """For values that follow each other in a file. It maps nothing, as a rank's memory would grow with the file."""

    def __init__(self, source: FileArray, offset: int, is_fortran: bool = False) -> None:
        super().__init__(source.states)
        self._source, self._offset, self._order = source, offset, -1 if is_fortran else 1
        self._descriptor, self._bytes = os.open(source.address.file, os.O_RDONLY), Buffer(np.uint8)

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def read(self, box: Box, out: Array, counted: Box | None = None) -> int:
        source, order = self._source, self._order
        shape, box, counted = source.shape[::order], box[::order], counted and counted[::order]
        out, read = out if order == 1 else out.T, self._widened(box, shape)
        if not all(box):
            return 0
        if read == box and out.dtype == source.dtype and out.flags.c_contiguous and source.packing == Packing():
            self._fill(box, shape, out)
            return 0
        missing = 0
        for piece in pieces(read, PIECE_VALUES):
            stored = self._bytes.shaped([volume(piece) * source.dtype.itemsize]).view(source.dtype)
            if all(part := tuple(map(overlap, piece, box))):
                self._fill(piece, shape, stored := stored.reshape(shape_of(piece)))
                missing += source.unpack(part, stored[slices(part, piece)], box, out, counted)
        return missing

    def _widened(self, box: Box, shape: Shape) -> Box:
        """With whole rows, where runs would be short and close together."""
        size = self._source.dtype.itemsize
        for axis in range(len(box) - 1, 0, -1):
            step = math.prod(shape[axis + 1 :]) * size
            run, gap = len(box[axis]) * step, (shape[axis] - len(box[axis])) * step
            if gap and max(run, gap) > SKIPPED_BYTES:
                break
            box = (*box[:axis], range(shape[axis]), *box[axis + 1 :])
        return box

    def _fill(self, box: Box, shape: Shape, out: Array) -> None:
        data, run = as_bytes(out), run_values(out.shape, shape) * out.itemsize
        for index, start in enumerate(run_starts(box, shape)):
            if (
                read_at(self._descriptor, data[index * run : (index + 1) * run], self._offset + start * out.itemsize)
                < run
            ):
                self.check_unchanged()
                raise truncated(self._source.address.file)
