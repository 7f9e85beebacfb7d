"""Reads an array that is stored in chunks: all of a rank's threads decode them, and the latest are kept."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TypeVar

from hpcwino.planning.boxes import Array, Box, Shape, cut, overlap, slices
from hpcwino.storage.workers import Workers

ENTRY_BYTES = 512  # of a cached chunk's Python objects
CHUNK_COPIES = 3  # while it is decoded: as stored, decompressed, and unshuffled

T = TypeVar("T")


def chunk_box(corner: Shape, chunks: Shape, shape: Shape) -> Box:
    return tuple(range(at, min(at + side, end)) for at, side, end in zip(corner, chunks, shape, strict=True))


def box_text(box: Box) -> str:
    return f"[{', '.join(f'{span.start}:{span.stop}' for span in box)}]"


class ChunkCache:
    """It holds at least one chunk."""

    def __init__(self, limit: int, workers: Workers) -> None:
        self._limit, self._workers = limit, workers
        self._chunks: OrderedDict[tuple[Hashable, Shape], Array] = OrderedDict()  # the one used last comes last
        self._bytes = 0
        self._lock = threading.Lock()

    def visit(
        self,
        array: Hashable,
        chunks: Shape,
        box: Box,
        load: Callable[[Shape], Array],
        use: Callable[[Box, Array], T],
        bytes_each: int,
    ) -> list[T]:
        """Call `use` with each chunk's part of a box, and its values. `load` takes a chunk's corner.

        Both run on any thread, where together they take `bytes_each`. The box may have steps.
        """
        hull = tuple(range(span[0], span[-1] + 1) for span in box)
        parts = [
            part for cell in cut(hull, chunks) if all(part := cell if hull == box else tuple(map(overlap, cell, box)))
        ]
        corners = (
            tuple(span.start - span.start % side for span, side in zip(part, chunks, strict=True)) for part in parts
        )

        def work(item: tuple[Shape, Box]) -> T:
            corner, part = item
            with self._lock:
                if (chunk := self._chunks.get((array, corner))) is not None:
                    self._chunks.move_to_end((array, corner))
            if chunk is None:
                self._keep((array, corner), chunk := load(corner))
            return use(part, chunk[slices(part, tuple(range(at, at) for at in corner))])

        # What is cached comes first, or the others would push it out.
        items = sorted(zip(corners, parts, strict=True), key=lambda item: (array, item[0]) not in self._chunks)
        return self._workers.map(work, items, bytes_each)

    def _keep(self, key: tuple[Hashable, Shape], chunk: Array) -> None:
        with self._lock:
            self._chunks[key] = chunk
            self._bytes += max(chunk.nbytes, ENTRY_BYTES)
            while self._bytes > self._limit and len(self._chunks) > 1:
                self._bytes -= max(self._chunks.popitem(last=False)[1].nbytes, ENTRY_BYTES)
