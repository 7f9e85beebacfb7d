"""An unfinished Zarr result. Rank 0 makes its shards and their indexes; all ranks fill them, one rank to a unit."""

import itertools
import math
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcwino.planning.boxes import Array, Shape, ceil_div, even_size, round_up
from hpcwino.storage.caches import drop_pages, open_new
from hpcwino.storage.codecs import Bytes, CorruptChunk, as_bytes, blosc_zstd, gzip
from hpcwino.storage.files import UNIT, sync_tree, write_at
from hpcwino.storage.layout import CHECKSUM_TYPE, DatasetLayout, first_chunks
from hpcwino.storage.output import Output
from hpcwino.storage.shared_file import PART_BYTES, SharedFile
from hpcwino.storage.zarr.encoding import ABSENT, INDEX_TYPE, index_bytes, with_crc, without_crc

CHECKSUMS = "hpcwino/checksums"
ENCODERS = {"gzip": gzip, "zstd": blosc_zstd}
SHARD_BYTES = 2**30  # before compression
SHARD_CHUNKS = 2**14  # a reader takes a shard's whole index for any one chunk
MANY_SHARDS = 2048  # beyond about so many, they grow instead
FILES_PER_FOLDER = 500


def shard_counts(layout: DatasetLayout) -> Shape:
    """How many chunks a shard has along each axis. It is long along the last, like a rank's share of the blocks."""
    room = max(min(SHARD_BYTES // layout.chunk_bytes, SHARD_CHUNKS), ceil_div(layout.chunk_count, MANY_SHARDS))
    counts = []
    for count in reversed(layout.chunk_counts):
        counts.append(even_size(count, max(room, ceil_div(count, FILES_PER_FOLDER))))
        room //= counts[-1]
    return tuple(reversed(counts))


class Shard(NamedTuple):
    key: str  # its path in the store
    counts: Shape  # of the chunks that its index has room for
    held: Shape  # of those that lie within the array
    chunk_bytes: int


@dataclass(frozen=True)
class ZarrOutput(Output):
    @cached_property
    def _grids(self) -> list[tuple[Shape, Shape, int]]:
        """For each dataset: the chunks of a shard, the shards of the array, and the number of its first shard."""
        counts = list(map(shard_counts, self.layouts))
        grids = [
            tuple(map(ceil_div, layout.chunk_counts, each)) for layout, each in zip(self.layouts, counts, strict=True)
        ]
        return list(zip(counts, grids, itertools.accumulate(map(math.prod, grids), initial=0), strict=False))

    @cached_property
    def _shards(self) -> list[Shard]:
        return [
            Shard(
                "/".join([layout.name.lstrip("/"), "c", *map(str, place)]),
                counts,
                tuple(min(n, end - at * n) for at, n, end in zip(place, counts, layout.chunk_counts, strict=True)),
                layout.chunk_bytes,
            )
            for layout, (counts, grid, _) in zip(self.layouts, self._grids, strict=True)
            for place in np.ndindex(grid)
        ]

    def with_shards(self) -> "ZarrOutput":
        """Without compression, each chunk's place is known at once. Shards that are absent or cut short are made."""
        file = self.file._replace(parts=tuple(shard.key for shard in self._shards))
        for shard in () if self.is_compressed else self._shards:
            if not _has_index(file.path / shard.key, shard):
                index = np.full((*shard.counts, 2), ABSENT, INDEX_TYPE)
                held = index[tuple(map(slice, shard.held))]
                held[..., 0], held[..., 1] = (
                    np.arange(math.prod(shard.held)).reshape(shard.held) * shard.chunk_bytes,
                    shard.chunk_bytes,
                )
                _write_index(file.path / shard.key, index, math.prod(shard.held) * shard.chunk_bytes)
        return replace(self, file=file)

    def offset(self, dataset: int, corner: Shape) -> int:
        (counts, grid, first), chunks = self._grids[dataset], self.layouts[dataset].chunks or ()
        outer, inner = zip(
            *(divmod(at // side, n) for at, side, n in zip(corner, chunks, counts, strict=True)), strict=True
        )
        shard = self._shards[number := first + int(np.ravel_multi_index(outer, grid))]
        return number * PART_BYTES + int(np.ravel_multi_index(inner, shard.held)) * shard.chunk_bytes

    def extents(self) -> list[range]:
        sizes = (math.prod(shard.held) * shard.chunk_bytes for shard in self._shards)
        return [range(number * PART_BYTES, number * PART_BYTES + size) for number, size in enumerate(sizes)]

    def encode(self, chunk: Array) -> Bytes:
        return ENCODERS[str(self.layouts[0].compression)](chunk)

    def reserve(self, draft: Path, numbers: Array, sizes: Array) -> tuple[SharedFile, Array]:
        """In each shard, chunks keep the order in which they come, so that a rank's own follow each other."""
        shutil.copytree(self.file.path, draft, copy_function=shutil.copyfile)
        shards, entries = self._places(numbers)
        order, offsets = np.argsort(shards, kind="stable"), np.empty(len(numbers), np.int64)
        for number, rows in enumerate(np.split(order, np.cumsum(np.bincount(shards))[:-1])):
            shard, stops = self._shards[number], np.cumsum(sizes[rows])
            index = np.full((math.prod(shard.counts), 2), ABSENT, INDEX_TYPE)
            index[entries[rows]] = np.column_stack([stops - sizes[rows], sizes[rows]])
            _write_index(draft / shard.key, index, int(stops[-1]))
            offsets[rows] = number * PART_BYTES + stops - sizes[rows]
        return SharedFile.sealed(draft)._replace(parts=self.file.parts), offsets

    def _places(self, numbers: Array) -> Array:
        """Two rows: each chunk's shard, and its entry in that one's index."""
        places, firsts = np.empty((2, len(numbers)), np.int64), first_chunks(self.layouts)
        for dataset, (counts, grid, first_shard) in enumerate(self._grids):
            rows = np.flatnonzero((firsts[dataset] <= numbers) & (numbers < firsts[dataset + 1]))
            place = np.unravel_index(numbers[rows] - firsts[dataset], self.layouts[dataset].chunk_counts)
            outer, inner = zip(*map(divmod, place, counts), strict=True)
            places[:, rows] = first_shard + np.ravel_multi_index(outer, grid), np.ravel_multi_index(inner, counts)
        return places

    def amend(self, file: SharedFile, counts: Mapping[str, int], checksums: Array) -> SharedFile:
        """A shard's index is its seal: it comes last, in units of its own."""
        for shard in self._shards:
            if not _has_index(file.path / shard.key, shard):
                raise OSError(f"{file.path / shard.key} was cut short or replaced, so its blocks will be redone.")
        for number, layout in enumerate(self.layouts):
            path = file.path.joinpath(CHECKSUMS, str(number), "c", *"0" * len(layout.shape))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(as_bytes(np.ascontiguousarray(checksums[:, number], CHECKSUM_TYPE)))
        sync_tree(file.path)
        return file


def _write_index(path: Path, index: Array, data_bytes: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(open_new(path, os.O_WRONLY | os.O_CREAT), "wb") as stream:
        write_at(stream.fileno(), data := with_crc(index.tobytes()), offset := round_up(data_bytes, UNIT))
        stream.truncate(offset + len(data))
        os.fsync(stream.fileno())
        drop_pages(stream.fileno())


def _has_index(path: Path, shard: Shard) -> bool:
    try:
        with open(path, "rb", buffering=0) as stream:
            drop_pages(stream.fileno())
            stream.seek(-index_bytes(shard.counts), os.SEEK_END)
            without_crc(stream.readall())
            drop_pages(stream.fileno())
    except (OSError, CorruptChunk):
        return False
    return True
