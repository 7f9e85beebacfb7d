"""Compression and checksums. All of it runs without the GIL and without HDF5's lock, so threads can share it."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from isal import isal_zlib

from hpcwino.engine import current_isa, load_engine
from hpcwino.planning.boxes import Array

DEFLATE_LEVEL = 2  # of ISA-L's 0 to 3. On shuffled floats, better compressors gain a few percent and take far longer
ZSTD_LEVEL = 1
LEAST_JUDGED_BYTES, SAMPLED_BYTES = 2**16, 2**12  # of a plane
ZLIB_HEADER = b"\x78\x01"
STORED_HEADER, STORED_BYTES = struct.Struct("<?HH"), 2**16 - 1  # whether it is the last, its length, and the complement
BLOSC_BLOCK_BYTES = 2**18
# The start of an LZ4 frame of independent blocks, by the most that a block may hold.
LZ4_FRAMES = {2**16: bytes.fromhex("04224d18604082"), 2**22: bytes.fromhex("04224d18607073")}
BITSHUFFLE_HEADER = struct.Struct(">QI")  # the bytes of the chunk, and of each of its blocks

Bytes = bytes | bytearray | memoryview


class CorruptChunk(ValueError):
    pass


class Codec(NamedTuple):
    name: str  # a key of DECODERS
    itemsize: int = 1  # for those that shuffle


def crc32(data: Bytes, start: int = 0) -> int:
    return isal_zlib.crc32(data, start)


def crc32c(data: bytes) -> int:
    import google_crc32c  # it comes with zarr, which alone needs it

    return int(google_crc32c.value(data))


def as_bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def shuffled(chunk: Array) -> Array:
    """Rows: the first bytes of all values, then the second bytes, and so on."""
    planes = np.empty((chunk.itemsize, chunk.size), np.uint8)
    _shuffle(np.require(chunk, requirements=["C", "A"]), planes, undoes=False)
    return planes


def _unshuffle(data: Array, out: Array, itemsize: int) -> Array:
    if data.size != out.size:
        raise ValueError(f"it holds {data.size:,} bytes, not {out.size:,}")
    _shuffle(out.view(f"V{itemsize}"), data.reshape(itemsize, -1), undoes=True)
    return out


def _shuffle(values: Array, planes: Array, *, undoes: bool) -> None:
    if values.itemsize in (2, 4, 8):
        load_engine(current_isa(), np.dtype(np.float32)).shuffle_bytes(values, planes, undoes)
    else:
        columns = values.reshape(-1, 1).view(np.uint8).T
        np.copyto(*((columns, planes) if undoes else (planes, columns)))


def shuffle_and_deflate(chunk: Array) -> Bytes:
    """One zlib stream. The low bytes of floats are mostly noise, and such planes are stored without the vain search."""
    planes = shuffled(chunk)
    if chunk.size < LEAST_JUDGED_BYTES:
        return isal_zlib.compress(as_bytes(planes), DEFLATE_LEVEL)
    parts: list[Bytes] = [ZLIB_HEADER]
    for plane in planes:
        if _is_noise(plane):
            for start in range(0, plane.size, STORED_BYTES):
                block = plane[start : start + STORED_BYTES]
                parts += STORED_HEADER.pack(False, block.size, block.size ^ STORED_BYTES), block.data
        else:
            deflater = isal_zlib.compressobj(DEFLATE_LEVEL, wbits=-isal_zlib.MAX_WBITS)
            parts += deflater.compress(plane.data), deflater.flush(isal_zlib.Z_SYNC_FLUSH)  # ends on a whole byte
    return b"".join(
        [*parts, STORED_HEADER.pack(True, 0, STORED_BYTES), isal_zlib.adler32(as_bytes(planes)).to_bytes(4)]
    )


def _is_noise(plane: Array) -> bool:
    """No byte is common in a sample of all of it, and a stretch that is long enough to show repeats does not shrink."""
    sample, stretch = plane[:: plane.size // SAMPLED_BYTES | 1], plane[plane.size // 2 :][: plane.size // 16]
    is_even = np.bincount(sample).max() < sample.size / 64
    return bool(is_even) and len(isal_zlib.compress(stretch.data, DEFLATE_LEVEL)) > 0.98 * stretch.size


def shuffle_and_zstd(chunk: Array) -> Bytes:
    encoded: bytes = imagecodecs.zstd_encode(as_bytes(shuffled(chunk)), ZSTD_LEVEL)
    return encoded


def gzip(chunk: Array) -> Bytes:
    return isal_zlib.compress(as_bytes(chunk), DEFLATE_LEVEL, wbits=16 + isal_zlib.MAX_WBITS)


def blosc_zstd(chunk: Array) -> Bytes:
    settings = {"compressor": "zstd", "shuffle": 1, "typesize": chunk.itemsize, "blocksize": BLOSC_BLOCK_BYTES}
    encoded: bytes = imagecodecs.blosc_encode(as_bytes(chunk), ZSTD_LEVEL, numthreads=1, **settings)
    return encoded


def _blosc(data: Array, out: Array, _: int) -> Any:
    if int.from_bytes(data[12:16], "little") not in range(16, len(data) + 1):  # Blosc would read on past the end
        raise ValueError("it is shorter than its header says")
    return imagecodecs.blosc_decode(data.data, numthreads=1, out=out.data)


def _bitshuffle(join: Callable[[list[memoryview], int, Array], Any]) -> Callable[[Array, Array, int], Array]:
    """HDF5's filter compresses each small block on its own. They are joined, so that one call decodes them all."""

    def decode_blocks(data: Array, out: Array, itemsize: int) -> Array:
        size, block_bytes = BITSHUFFLE_HEADER.unpack_from(view := data.data)
        packed = size - size % (8 * itemsize)  # the last few values are stored as they are
        if size != out.size or not block_bytes:
            raise ValueError("its header is wrong")
        blocks, at = [], BITSHUFFLE_HEADER.size
        for _ in range(0, packed, block_bytes):
            start = at + 4
            at = start + int.from_bytes(view[at:start])
            blocks.append(view[start:at])
        planes = np.empty_like(out)
        planes[packed:] = data[at:]
        if len(join(blocks, block_bytes, planes[:packed])) != packed:
            raise ValueError("its blocks are too short")
        imagecodecs.bitshuffle_decode(planes.data, itemsize=itemsize, blocksize=block_bytes // itemsize, out=out.data)
        return out

    return decode_blocks


def _lz4_blocks(blocks: list[memoryview], block_bytes: int, out: Array) -> Any:
    start = LZ4_FRAMES[min(LZ4_FRAMES) if 2 * block_bytes <= min(LZ4_FRAMES) else max(LZ4_FRAMES)]
    parts = (part for block in blocks for part in (len(block).to_bytes(4, "little"), block))
    return imagecodecs.lz4f_decode(b"".join([start, *parts, bytes(4)]), out=out.data)


# Each takes the bytes, an array for the result, and the size of a value. It returns as much as it has decoded.
DECODERS: dict[str, Callable[[Array, Array, int], Any]] = {
    "shuffle": _unshuffle,
    "zlib": lambda data, out, _: imagecodecs.deflate_decode(data.data, out=out.data),
    "gzip": lambda data, out, _: imagecodecs.gzip_decode(data.data, out=out.data),
    "zstd": lambda data, out, _: imagecodecs.zstd_decode(data.data, out=out.data),
    "blosc": _blosc,
    "bitshuffle-lz4": _bitshuffle(_lz4_blocks),
    "bitshuffle-zstd": _bitshuffle(lambda blocks, _, out: imagecodecs.zstd_decode(b"".join(blocks), out=out.data)),
}


def can_decode(codecs: Sequence[Codec]) -> bool:
    """Only the last may compress, so that each stage has the chunk's size."""
    return all(codec.name in DECODERS for codec in codecs) and all(codec.name == "shuffle" for codec in codecs[:-1])


def decode(data: Bytes, codecs: Sequence[Codec], size: int) -> Array:
    """Undo codecs that were applied in this order to `size` bytes."""
    stage: Array = np.frombuffer(data, np.uint8)
    for name, itemsize in reversed(codecs):
        out = np.empty(size, np.uint8)
        try:
            stage = out[: len(DECODERS[name](stage, out, itemsize))]
        except (RuntimeError, ValueError, struct.error) as error:
            raise CorruptChunk(f"{name} cannot decode it: {error}") from None
    if stage.size != size:
        raise CorruptChunk(f"it holds {stage.size:,} bytes, not {size:,}")
    return stage
