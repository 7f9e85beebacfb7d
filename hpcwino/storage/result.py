"""The result file: how its dataset lies on the disk, and its record of the job."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import h5py
import numpy as np

from hpcwino.storage.address import Address
from hpcwino.storage.boxes import Array, Shape, round_up
from hpcwino.storage.files import RECORD_GROUP, create_file, is_marked, mark, open_file
from hpcwino.storage.lookup import follow, links, stored_parts
from hpcwino.storage.metadata import Carrier, Origin, copy_attributes, is_portable
from hpcwino.storage.source import Stamp

COMPRESSIONS = ("gzip", "zstd")
GZIP_LEVEL = 1  # on shuffled floats, higher levels gain little and take far longer
MAX_CHUNK_BYTES = 2**32 - 1


@dataclass(frozen=True)
class Layout:
    name: str
    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape | None
    compression: str | None

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks or ()) * self.dtype.itemsize

    @property
    def raw_bytes(self) -> int:
        """The size without compression. Chunks at the edges are stored whole."""
        sides = map(round_up, self.shape, self.chunks) if self.chunks else self.shape
        return math.prod(sides) * self.dtype.itemsize

    def chunk_number(self, corner: Sequence[int]) -> int:
        number = 0
        for at, side, length in zip(corner, self.chunks or (), self.shape, strict=True):
            number = number * -(-length // side) + at // side
        return number


@dataclass(frozen=True)
class Heritage:
    """What a result takes over from its source's file."""

    source: Address
    origins: tuple[Origin | None, ...]  # per axis of the result; None for new channels
    keeps_units: bool
    copies: tuple[str, ...]


def filter_options(compression: str | None) -> dict[str, Any]:
    """Keywords for `create_dataset`."""
    if compression == "zstd":
        import hdf5plugin

        return {"shuffle": True, **hdf5plugin.Zstd()}
    return {"shuffle": True, "compression": "gzip", "compression_opts": GZIP_LEVEL} if compression else {}


def check_names(source: Address, name: str, copies: Sequence[str]) -> tuple[list[Stamp], int]:
    """Refuse names that collide or are missing. Returns the files behind the copies, and their bytes."""
    for path in (name, *copies):
        if _overlap(path, RECORD_GROUP):
            raise ValueError(f"{path} collides with {RECORD_GROUP}, which records the job. Use another name.")
    paths, size = set(), 0
    with open_file(source.file) as file:
        for copy in copies:
            if _overlap(copy, name):
                raise ValueError(f"--copy {copy} collides with the result's own name, {name}.")
            node = follow(file, copy)[-1]
            inside = links(node, copy) if isinstance(node, h5py.Group) else ()
            for member in (node, *(follow(file, link)[-1] for link in inside)):
                for part in stored_parts(member) if isinstance(member, h5py.Dataset) else ():
                    if not is_portable(part.id):
                        raise TypeError(f"--copy cannot carry {part.name}: it holds references or HDF5 times.")
                    paths.add(part.file.filename)
                    size += part.id.get_storage_size()
    return [Stamp.of(path) for path in paths], size


def _overlap(one: str, other: str) -> bool:
    one, other = one.rstrip("/") + "/", other.rstrip("/") + "/"
    return one.startswith(other) or other.startswith(one)


def create_result(
    path: Path, layout: Layout, heritage: Heritage, record: dict[str, Any], weights: Mapping[str, Array]
) -> None:
    """Write all of a result except its values. Without compression, their place is set aside."""
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plist.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    if not layout.compression:
        plist.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    options = {"chunks": layout.chunks, "dcpl": plist, **filter_options(layout.compression)}
    with create_file(path) as file, open_file(heritage.source.file) as source:
        dataset = file.create_dataset(layout.name, layout.shape, layout.dtype, **options)
        copy_attributes(source, file, skip={"default"})  # NeXus's pointer to a group that is not here
        carrier = Carrier(file)
        for name in heritage.copies:
            carrier.copy(source[name], name)
        carrier.describe(source[heritage.source.name], dataset, heritage.origins, heritage.keeps_units)
        group = file.create_group(RECORD_GROUP)
        mark(group, "result")
        for name, array in weights.items():
            group[f"weights/{quote(name, safe='')}"] = array
        group.attrs["record"] = json.dumps({**record, "contents": list(links(file))})


def read_record(path: Path) -> dict[str, Any] | None:
    """The record of the job that made a file, or None if it is not a result."""
    if not path.is_file() or not h5py.is_hdf5(path):
        return None
    with open_file(path) as file:
        group = file.get(RECORD_GROUP)
        if group is None or not is_marked(group, "result"):
            return None
        record: dict[str, Any] = json.loads(group.attrs["record"])
        return record if record["output"]["dataset"] in file else None


def read_weights(path: Path) -> dict[str, Array]:
    with open_file(path) as file:
        return {unquote(name): array[...] for name, array in file[RECORD_GROUP].get("weights", {}).items()}


def added_since(path: Path, record: dict[str, Any]) -> list[str]:
    """What others have put into a result's file."""
    with open_file(path) as file:
        return sorted(set(links(file)) - set(record["contents"]))


def data_offset(path: Path, layout: Layout) -> int:
    """Where the values of an uncompressed result start."""
    with open_file(path) as file:
        dataset = file[layout.name].id
        if not layout.chunks:
            return int(dataset.get_offset())
        # Allocated early and unfiltered, chunks get the format's "implicit index": they lie in order.
        first = dataset.get_chunk_info_by_coord((0,) * len(layout.shape)).byte_offset
        corner = tuple((length - 1) // side * side for length, side in zip(layout.shape, layout.chunks, strict=True))
        last = dataset.get_chunk_info_by_coord(corner).byte_offset
    if last != first + layout.raw_bytes - layout.chunk_bytes:
        raise OSError(f"HDF5 {h5py.version.hdf5_version} did not place the chunks of {path} in order.")
    return int(first)
