"""What one rank learns about a source dataset, and tells the others."""

import math
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcwino.planning.boxes import Shape
from hpcwino.storage.address import Address
from hpcwino.storage.changes import State, Watch
from hpcwino.storage.hdf5.files import even_without_locks, open_file
from hpcwino.storage.hdf5.labels import Labels, labels_of
from hpcwino.storage.hdf5.lookup import check_meaning, check_numbers, find_dataset, follow, only_name, stored_name
from hpcwino.storage.hdf5.packing import Nodata, Packing, as_value
from hpcwino.storage.hdf5.parts import Gap, Mosaic, Part, Stored
from hpcwino.storage.hdf5.tracing import Tracer


class Stamp(NamedTuple):
    """Tells whether a file is still the same."""

    path: str
    size: int
    modified_ns: int

    @classmethod
    def of(cls, path: str | Path) -> "Stamp":
        status = os.stat(path)
        return cls(os.path.realpath(path), status.st_size, status.st_mtime_ns)

    def holds(self) -> bool:
        return os.path.exists(self.path) and Stamp.of(self.path) == self


@dataclass(frozen=True)
class Source:
    address: Address  # as the user gave it, with the name filled in
    shape: Shape
    dtype: np.dtype[Any]
    mosaic: Mosaic
    files: tuple[Stamp, ...] = ()  # all that the values come from
    states: tuple[State, ...] = ()  # of its files, before they were looked at
    labels: Labels = field(default_factory=Labels)
    nodata: Nodata = None
    doubt: str | None = None  # why a job must not take its values as they are read

    @cached_property
    def stored(self) -> list[Stored]:
        return list(dict.fromkeys(part.content for part in self.mosaic.parts if isinstance(part.content, Stored)))

    @cached_property
    def is_compressed(self) -> bool:
        return any(stored.is_compressed for stored in self.stored)

    @cached_property
    def masks(self) -> bool:
        return any(
            math.isnan(content.value) if isinstance(content, Gap) else content.packing.masks
            for _, content, _ in self.mosaic.parts
        )

    @cached_property
    def piece_itemsize(self) -> int:
        """The bytes for each value on its way from the file: as stored and, if packed, a float64 and two masks."""
        sizes = (stored.dtype.itemsize + 10 * (stored.packing != Packing()) for stored in self.stored)
        return max(sizes, default=self.dtype.itemsize)

    @cached_property
    def rereads_chunks(self) -> bool:
        """Whether several parts come from one dataset, so that one box may meet a chunk many times."""
        return sum(isinstance(part.content, Stored) for part in self.mosaic.parts) > len(self.stored)

    @cached_property
    def chunk_bytes(self) -> int:
        """Of the largest chunk that must be decoded."""
        return max((stored.chunk_bytes for stored in self.stored if stored.is_compressed), default=0)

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

    def check_unchanged(self) -> None:
        """On the node that described it, since another may see other inodes."""
        Watch(self.states).check()


def _covered(part: Part, chunks: Shape, shape: Shape) -> Shape:
    if part.box == part.origin:
        return chunks
    paired = (-(-side // span.step) for side, span in zip(chunks, part.origin, strict=True) if len(span) > 1)
    sides = [
        min(next(paired) * span.step, end) if len(span) > 1 else 1 for span, end in zip(part.box, shape, strict=True)
    ]
    for axis in reversed(range(len(shape))):  # where the source is reshaped, the rest of a chunk lies along these
        if len(part.box[axis]) == 1:
            sides[axis] = min(max(math.prod(chunks) // math.prod(sides), 1), shape[axis])
    return tuple(sides)


def describe_source(address: Address, nodata: Nodata = None) -> Source:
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
    files = tuple(sorted({Stamp.of(path) for path in {*paths, *tracer.holders}}))
    states = tuple(tracer.states.values())
    source = Source(address, mosaic.shape, dtype, mosaic, files, states, labels, nodata, tracer.doubt(mosaic))
    types = {dtype, *(each for stored in source.stored for each in (stored.dtype, stored.packing.meant or dtype))}
    for number in nodata or ():
        if all(as_value(number, each) is None for each in types):
            raise ValueError(f"--nodata {number} cannot occur in {address}, whose stored values are {dtype.name}.")
    return source


def _look_up(address: Address) -> tuple[str, np.dtype[Any], Labels, list[str]]:
    with open_file(address.file) as file:
        name = stored_name(file, address.name) if address.name else only_name(file)
        dataset = find_dataset(file, name)
        check_meaning(dataset, f"{address.file}:{name}")
        return name, dataset.dtype, labels_of(dataset), [node.file.filename for node in follow(file, name)]
