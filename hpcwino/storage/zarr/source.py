"""A Zarr array in a folder as a Source."""

import functools
import math
import os
import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpcwino.planning.boxes import Array, Box, slices
from hpcwino.storage.address import Address
from hpcwino.storage.arrays import ChunkedReader, FileArray
from hpcwino.storage.changes import SourceChanged, stamp_of_folder
from hpcwino.storage.codecs import CorruptChunk, decode
from hpcwino.storage.description import Description
from hpcwino.storage.hdf5.files import RECORD_GROUP
from hpcwino.storage.hdf5.lookup import check_numbers, offer
from hpcwino.storage.packing import packing_for
from hpcwino.storage.protocols import Labels, Nodata, Reader, Source
from hpcwino.storage.workers import ALONE, Workers
from hpcwino.storage.zarr import metadata
from hpcwino.storage.zarr.encoding import ABSENT, Encoding, Sharding, encoding_of, index_bytes, parse_index, without_crc
from hpcwino.storage.zarr.library import arrays_below, is_array, is_node, open_node

CACHED_INDEXES = 64


@dataclass(frozen=True, kw_only=True)
class ZarrSource(FileArray):
    folder: Path  # the array's
    encoding: Encoding | None
    fill: Any  # a chunk that holds nothing else need not be stored
    newest_ns: int  # the latest time of modification among its files

    def open(self, cache_bytes: int = 0, workers: Workers = ALONE) -> Reader:
        return ZarrReader(self, cache_bytes, workers)

    def description(self) -> tuple[str, Description]:
        return metadata.describe_array(self.folder)


class ZarrReader(ChunkedReader):
    """There are too many files to watch. Each is checked as it is read, and rank 0 checks all at the end."""

    _source: ZarrSource

    def __init__(self, source: ZarrSource, cache_bytes: int, workers: Workers) -> None:
        super().__init__(source, cache_bytes, workers)
        self._array = None if source.encoding else open_node(source.folder)
        self._index = functools.lru_cache(CACHED_INDEXES)(self._read_index)

    def load(self, box: Box) -> Array:
        source, chunks = self._source, self._source.chunks or ()
        if not (encoding := source.encoding):
            return self._by_library(box)
        place = [span.start // side for span, side in zip(box, chunks, strict=True)]
        outer, inner = zip(
            *map(divmod, place, encoding.sharding.counts if encoding.sharding else [1] * len(box)), strict=True
        )
        key = encoding.key.format(*outer)
        try:
            if not encoding.sharding:
                data = self._read(key)
            else:
                index = self._index(key, encoding.sharding)
                offset, size = (ABSENT, ABSENT) if index is None else index[inner].tolist()
                data = None if offset == size == ABSENT else self._read(key, offset, size)
            if data is None:
                return np.broadcast_to(np.array(source.fill, source.dtype), chunks)
            decoded = decode(without_crc(data) if encoding.has_crc else data, encoding.codecs, source.chunk_bytes)
        except CorruptChunk as error:
            raise CorruptChunk(f"in the file {key}, {error}") from None
        stored = decoded.view(encoding.dtype).reshape([chunks[axis] for axis in encoding.order])
        return stored.transpose(np.argsort(encoding.order))

    def _by_library(self, box: Box) -> Array:
        try:
            return np.asarray(self._array[slices(box)], self._source.dtype)  # type: ignore[index]
        except OSError:
            raise
        except Exception as error:  # each codec has errors of its own
            raise CorruptChunk(str(error)) from None

    def _read_index(self, key: str, sharding: Sharding) -> Array | None:
        size = index_bytes(sharding.counts, sharding.index_has_crc)
        data = self._read(key, 0 if sharding.index_is_first else -size, size)
        return None if data is None else parse_index(data, sharding)

    def _read(self, key: str, offset: int = 0, size: int = ABSENT) -> bytes | None:
        """As much of it as there is. A negative offset counts from the end."""
        try:
            with open(path := self._source.folder / key, "rb") as stream:
                length = stream.seek(0, os.SEEK_END)
                stream.seek(min(offset, length) if offset >= 0 else max(length + offset, 0))
                data = stream.read(min(size, length))
                if os.fstat(stream.fileno()).st_mtime_ns > self._source.newest_ns:
                    raise SourceChanged(f"{path} changed while the job ran.")
                return data
        except FileNotFoundError:
            if not is_node(self._source.folder):
                raise SourceChanged(f"{self._source.folder} changed while the job ran.") from None
            return None


def describe(address: Address, nodata: Nodata = None) -> Source:
    address = Address(address.file, _array_name(address))
    folder = Path(os.path.abspath(address.file), (address.name or "").lstrip("/"))
    (stamp, newest_ns), array = stamp_of_folder(folder), open_node(folder)
    check_numbers(array.dtype, array.shape, str(address))
    encoding, (axes, _) = encoding_of(array), metadata.ome_level(folder)
    dtype, fill = encoding.dtype if encoding else array.dtype, array.metadata.fill_value
    packing = packing_for(metadata.attributes_of(array), dtype, nodata, str(address))
    tags = ["c" if axis.get("type") == "channel" else axis["name"] for axis in axes]
    names = [name or "" for name in metadata.dimensions_of(array)]
    return ZarrSource(
        address,
        array.shape,
        dtype,
        files=(stamp,),
        labels=Labels.of(tags, are_tags=True) if len(tags) == array.ndim else Labels.of(names),
        nodata=nodata,
        is_packed=packing.changes_values or bool(packing.missing),
        chunk_bytes=math.prod(array.chunks) * dtype.itemsize,
        packing=packing,
        chunk_shape=array.chunks,
        folder=folder,
        encoding=encoding,
        fill=0 if fill is None else fill,
        newest_ns=newest_ns,
    )


def _array_name(address: Address) -> str | None:
    """A group stands for its image's finest level, or for its only array that is not a coordinate."""
    name = address.name or "/"
    if not is_node(folder := address.file / name.lstrip("/")):
        raise ValueError(f"{address.file} has no {name}. {offer(_choices(address.file))}")
    if is_array(node := open_node(folder)):
        return address.name
    if image := metadata.multiscale_of(node):
        return _array_name(Address(address.file, _below(name, image["datasets"][0]["path"], address)))
    if len(choices := _choices(folder)) != 1:
        choices = [_below(name, choice, address) for choice in choices]
        raise ValueError(f"name an array, as in {address.file}:/path. {offer(choices)}")
    return _below(name, choices[0], address)


def _below(group: str, path: str, address: Address) -> str:
    if {"", ".", ".."} & set(str(path).strip("/").split("/")):
        raise ValueError(f"{address} names the level {path!r}, which is not within it.")
    return posixpath.join(group, str(path).strip("/"))


def _choices(folder: Path) -> list[str]:
    names = [name for name in arrays_below(folder) if not name.startswith(f"{RECORD_GROUP}/")]
    described = ((name, metadata.names_in(open_node(folder / name[1:]))) for name in names)
    coordinates = {posixpath.join(posixpath.dirname(name), each) for name, others in described for each in others}
    return [name for name in names if name not in coordinates]
