"""How a Zarr array's chunks lie in its files, for the usual codecs."""

import struct
from typing import Any, NamedTuple

import numpy as np

from hpcwino.planning.boxes import Array, Shape
from hpcwino.storage.codecs import Bytes, Codec, CorruptChunk, can_decode, crc32c

ABSENT = 2**64 - 1  # in a shard's index
INDEX_TYPE = np.dtype("<u8")  # it has an offset and a size for each chunk
CRC = struct.Struct("<I")


class Sharding(NamedTuple):
    counts: Shape  # of a shard's chunks
    index_is_first: bool
    index_has_crc: bool


class Encoding(NamedTuple):
    key: str  # of a file, to be formatted with its place in the grid
    dtype: np.dtype[Any]
    order: Shape  # of the stored axes
    codecs: tuple[Codec, ...]
    has_crc: bool = False
    sharding: Sharding | None = None


def encoding_of(array: Any) -> Encoding | None:
    """None if only the library can decode it."""
    metadata, order = array.metadata.to_dict(), tuple(range(array.ndim))
    key, dtype = array.metadata.encode_chunk_key((0,) * array.ndim).replace("0", "{}"), array.dtype
    has_crc, sharding = False, None
    if metadata["zarr_format"] == 2:
        steps = [(each["id"], each) for each in (*(metadata["filters"] or ()), metadata["compressor"]) if each]
        order = order[::-1] if metadata["order"] == "F" else order
    else:
        steps = _steps(metadata["codecs"])
        if [name for name, _ in steps] == ["sharding_indexed"]:
            shard, index = steps[0][1], _steps(steps[0][1]["index_codecs"])
            if index[0] != ("bytes", {"endian": "little"}) or index[1:] not in ([], [("crc32c", {})]):
                return None
            counts = tuple(outer // inner for outer, inner in zip(array.shards, array.chunks, strict=True))
            sharding, steps = (
                Sharding(counts, shard["index_location"] == "start", len(index) > 1),
                _steps(shard["codecs"]),
            )
        if steps[0][0] == "transpose":
            order = tuple(steps.pop(0)[1]["order"])
        if steps[0][0] != "bytes":
            return None
        dtype = dtype.newbyteorder(">" if steps.pop(0)[1].get("endian") == "big" else "<")
        if has_crc := bool(steps) and steps[-1][0] == "crc32c":
            steps.pop()
    codecs = tuple(Codec(name, settings.get("elementsize", 4) if name == "shuffle" else 1) for name, settings in steps)
    is_known = can_decode(codecs) and all(codec.itemsize in (1, dtype.itemsize) for codec in codecs)
    return Encoding(key, dtype, order, codecs, has_crc, sharding) if is_known else None


def _steps(codecs: Any) -> list[tuple[str, Any]]:
    return [(each["name"].removeprefix("numcodecs."), each.get("configuration", {})) for each in codecs]


def with_crc(data: bytes) -> bytes:
    return data + CRC.pack(crc32c(data))


def without_crc(data: Bytes) -> bytes:
    if with_crc(checked := bytes(data[: -CRC.size])) != data:
        raise CorruptChunk("its CRC-32C does not match")
    return checked


def index_bytes(counts: Shape, has_crc: bool = True) -> int:
    return 2 * INDEX_TYPE.itemsize * int(np.prod(counts)) + CRC.size * has_crc


def parse_index(data: Bytes, sharding: Sharding) -> Array:
    if len(data) != index_bytes(sharding.counts, sharding.index_has_crc):
        raise CorruptChunk("its shard is too short")
    try:
        return np.frombuffer(without_crc(data) if sharding.index_has_crc else data, INDEX_TYPE).reshape(
            *sharding.counts, 2
        )
    except CorruptChunk:
        raise CorruptChunk("the index of its shard is damaged, or the shard is cut short") from None
