"""Reads boxes of a source as floats, in bounded memory."""

import math
import os
from collections.abc import Iterator
from typing import Self

import h5py
import numpy as np

from hpcwino.storage.boxes import Array, Box, Buffer, overlap, pieces, run_starts, run_values, shape_of, slices
from hpcwino.storage.changes import Watch
from hpcwino.storage.files import open_file
from hpcwino.storage.lookup import load_plugins
from hpcwino.storage.packing import Packing
from hpcwino.storage.source import Source

PIECE_VALUES = 2**20
PIECE_CHUNKS = 512  # HDF5 takes a few KiB for each chunk of one read
CACHE_SLOTS = 32003  # a prime, as HDF5 advises
# HDF5 keeps each virtual source open, and reads fill values once it has run out of file descriptors.
OPEN_SOURCES = 32
SIEVE_BYTES = 4096  # HDF5 reads at least this much for each run of a contiguous dataset; its default is 64 KiB
ADVISED_RUNS = 4096


def reading_bytes(source: Source, values: int) -> int:
    """The memory that reading a box of so many values takes, beyond its target and the chunk cache."""
    chunk = math.prod(source.chunks or ())
    per_value = source.dtype.itemsize + (9 if source.packing != Packing() else 0)
    # A filter holds a chunk's stored and decoded forms, and may double its buffer as it grows.
    decoding = 4 * chunk * source.dtype.itemsize if source.is_compressed else 0
    return min(values, max(PIECE_VALUES, chunk)) * per_value + decoding


def cache_count(source: Source) -> int:
    """Each open source of a virtual dataset has a chunk cache of its own."""
    return 1 if source.mappings is None else min(max(len(source.mappings), 1), OPEN_SOURCES)


class Reader:
    def __init__(self, source: Source, cache_bytes: int = 0) -> None:
        self._source = source
        self._stored = Buffer(source.dtype)
        self._open_sources: set[int] = set()
        self._cache_bytes = max(cache_bytes // cache_count(source), 2**19)
        if source.needs_plugins:
            load_plugins()
        self._watch = Watch()
        for state in source.states:
            self._watch.add(state)
        self._open()

    def check_unchanged(self) -> None:
        """Raise SourceChanged unless all that was read so far came from untouched files. Any thread may ask."""
        self._watch.check()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def _open(self) -> None:
        self._file = open_file(self._source.address.file)
        if not self._source.chunks:
            settings = self._file.id.get_access_plist()
            settings.set_sieve_buf_size(SIEVE_BYTES)
            self._file.close()
            self._file = h5py.File(h5py.h5f.open(os.fsencode(self._source.address.file), h5py.h5f.ACC_RDONLY, settings))
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        access.set_chunk_cache(CACHE_SLOTS, self._cache_bytes, 0.0)
        self._dataset = h5py.h5d.open(self._file.id, str(self._source.address.name).encode(), access)

    def _close(self) -> None:
        self._dataset.close()
        self._file.close()

    def read(self, box: Box, out: Array, counted: Box | None = None) -> int:
        """Fill `out`, which has the box's shape and any strides. Returns how many values of `counted` are missing."""
        source, masked = self._source, 0
        as_stored = out.dtype == source.dtype and out.flags.c_contiguous and source.packing == Packing()
        limit = out.size if as_stored else PIECE_VALUES
        if source.chunks:
            limit = min(limit, PIECE_CHUNKS * math.prod(source.chunks))
        for piece in pieces(box, limit, source.chunks):
            if as_stored:
                self._read_stored(piece, out, box)
            else:
                stored = self._stored.shaped(shape_of(piece))
                self._read_stored(piece, stored, piece)
                mask = source.packing.unpack(stored, out[slices(piece, box)])
                if counted and mask is not None:
                    masked += int(np.count_nonzero(mask[slices(tuple(map(overlap, piece, counted)), piece)]))
        return masked

    def _read_stored(self, box: Box, out: Array, out_box: Box) -> None:
        for part in self._with_few_sources(box):
            in_file, in_memory = self._dataset.get_space(), h5py.h5s.create_simple(out.shape)
            in_file.select_hyperslab(tuple(span.start for span in part), shape_of(part))
            in_memory.select_hyperslab(tuple(span.start for span in slices(part, out_box)), shape_of(part))
            try:
                self._dataset.read(in_memory, in_file, out)
            except OSError as error:
                self.check_unchanged()
                place = ", ".join(f"{span.start}:{span.stop}" for span in part)
                raise OSError(
                    f"{self._source.address} cannot be read within [{place}]; a chunk may be corrupt. {error}"
                ) from None

    def _with_few_sources(self, box: Box) -> Iterator[Box]:
        """Parts of the box, with the file opened afresh whenever too many virtual sources would be open."""
        mappings = self._source.mappings
        if mappings is None or len(mappings) <= OPEN_SOURCES:
            yield box
            return
        starts, stops = [span.start for span in box], [span.stop for span in box]
        met = np.flatnonzero(((mappings[:, 0] < stops) & (mappings[:, 1] >= starts)).all(axis=1))
        if len(met) > OPEN_SOURCES:
            for axis, span in enumerate(box):
                edges = np.unique(mappings[met, 0, axis])
                if (edges := edges[edges > span.start]).size:
                    middle = int(edges[len(edges) // 2])
                    for half in (range(span.start, middle), range(middle, span.stop)):
                        yield from self._with_few_sources((*box[:axis], half, *box[axis + 1 :]))
                    return
        if len(self._open_sources.union(met)) > OPEN_SOURCES:
            self._close()
            self._open()
            self._open_sources.clear()
        self._open_sources.update(met)
        yield box

    def expect(self, box: Box) -> None:
        """Let the system read a box of a contiguous dataset ahead, with no thread of ours."""
        offset, shape, size = self._dataset.get_offset(), self._source.shape, self._source.dtype.itemsize
        run = run_values(shape_of(box), shape)
        if offset is None or not hasattr(os, "posix_fadvise") or math.prod(shape_of(box)) > ADVISED_RUNS * run:
            return
        descriptor = h5py.h5i.get_file_id(self._dataset).get_vfd_handle()
        for start in run_starts(box, shape):
            os.posix_fadvise(descriptor, offset + start * size, run * size, os.POSIX_FADV_WILLNEED)
