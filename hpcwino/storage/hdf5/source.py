"""An HDF5 dataset as a Source."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hpcwino.planning.boxes import Box, Shape, ceil_div, shape_of
from hpcwino.storage.address import Address
from hpcwino.storage.changes import Stamp
from hpcwino.storage.hdf5.files import even_without_locks, open_file
from hpcwino.storage.hdf5.labels import labels_of
from hpcwino.storage.hdf5.lookup import check_meaning, check_numbers, find_dataset, follow, only_name, stored_name
from hpcwino.storage.hdf5.parts import Gap, Mosaic, Part, Stored
from hpcwino.storage.hdf5.reader import PIECE_VALUES, Hdf5Reader
from hpcwino.storage.hdf5.tracing import Tracer
from hpcwino.storage.packing import check_nodata
from hpcwino.storage.protocols import Labels, Nodata, Source
from hpcwino.storage.workers import ALONE, Workers


@dataclass(frozen=True, kw_only=True)
class Hdf5Source(Source):
    mosaic: Mosaic

    def open(self, cache_bytes: int = 0, workers: Workers = ALONE) -> Hdf5Reader:
        return Hdf5Reader(self, self.mosaic, cache_bytes, workers)

    def reading_bytes(self, values: int) -> int:
        piece = min(values, max(PIECE_VALUES, math.prod(self.chunks or ())))
        # A filter holds a chunk's stored and decoded forms, and may double its buffer as it grows.
        return piece * self.piece_itemsize + values * self.masks * (1 + self.is_compressed) + 3 * self.chunk_bytes

    def datasets_near(self, box: Box) -> int:
        return len(self.mosaic.near(box))

    @cached_property
    def masks(self) -> bool:
        return any(
            math.isnan(content.value) if isinstance(content, Gap) else content.packing.masks
            for _, content, _ in self.mosaic.parts
        )

    @cached_property
    def piece_itemsize(self) -> int:
        """The bytes for each value on its way from the file."""
        sizes = (stored.dtype.itemsize + stored.packing.bytes_per_value for stored in self.mosaic.stored)
        return max(sizes, default=self.dtype.itemsize)

    @cached_property
    def chunks(self) -> Shape | None:
        """For a virtual dataset, about what the largest chunk of a source covers."""
        chunked = (
            (part, part.content)
            for part in self.mosaic.parts
            if isinstance(part.content, Stored) and part.content.chunks
        )
        largest = max(chunked, key=lambda found: (found[1].is_compressed, found[1].chunk_bytes), default=None)
        return largest and _covered(largest[0], largest[1].chunks or (), self.shape)


def _covered(part: Part, chunks: Shape, shape: Shape) -> Shape:
    if part.box == part.origin:
        return chunks
    paired = (ceil_div(side, span.step) for side, span in zip(chunks, part.origin, strict=True) if len(span) > 1)
    sides = [
        min(next(paired) * span.step, end) if len(span) > 1 else 1 for span, end in zip(part.box, shape, strict=True)
    ]
    for axis in reversed(range(len(shape))):  # where the source is reshaped, the rest of a chunk lies along these
        if len(part.box[axis]) == 1:
            sides[axis] = min(max(math.prod(chunks) // math.prod(sides), 1), shape[axis])
    return tuple(sides)


def describe(address: Address, nodata: Nodata = None) -> Source:
    try:
        return even_without_locks(lambda: _describe(address, nodata))
    except (RuntimeError, KeyError) as error:  # h5py's words for a structure that it cannot follow
        raise OSError(f"{address} is damaged: {error}") from None


def _describe(address: Address, nodata: Nodata) -> Source:
    tracer = Tracer(nodata)
    tracer.note(str(address.file))
    name, dtype, labels, paths = _look_up(address)
    address = Address(address.file, name)
    mosaic = tracer.trace(address.file, name, {}).mosaic
    check_numbers(dtype, mosaic.shape, str(address))
    stored, (box, last, _) = mosaic.stored, mosaic.parts[-1]
    lacks_records = isinstance(last, Stored) and (last.path, last.name) == address and shape_of(box) != mosaic.shape
    check_nodata(
        nodata, [dtype, *{kind for each in stored for kind in (each.dtype, each.packing.meant or dtype)}], str(address)
    )
    return Hdf5Source(
        address,
        mosaic.shape,
        dtype,
        files=tuple(sorted({Stamp.of(path) for path in {*paths, *tracer.holders}})),
        states=tuple(tracer.states.values()),
        labels=labels,
        nodata=nodata,
        doubt=tracer.doubt(mosaic),
        written_shape=shape_of(box) if lacks_records else None,
        is_packed=any(each.packing.changes_values or each.packing.missing for each in stored),
        chunk_bytes=max((each.chunk_bytes for each in stored if each.is_compressed), default=0),
        datasets=len(stored),
        rereads_chunks=sum(isinstance(part.content, Stored) for part in mosaic.parts) > len(stored),
        mosaic=mosaic,
    )


def _look_up(address: Address) -> tuple[str, np.dtype[Any], Labels, list[str]]:
    with open_file(address.file) as file:
        name = stored_name(file, address.name) if address.name else only_name(file)
        dataset = find_dataset(file, name)
        check_meaning(dataset, f"{address.file}:{name}")
        return name, dataset.dtype, labels_of(dataset), [node.file.filename for node in follow(file, name)]
