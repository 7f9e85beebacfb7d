"""Reads boxes of a source as floats, in bounded memory and with few files open."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterator

import h5py
import numpy as np

from hpcwino.engine.scratch import Buffer
from hpcwino.planning.boxes import Array, Box, Shape, overlap, pieces, shape_of, slices, volume, whole
from hpcwino.storage.boxes import run_starts, run_values
from hpcwino.storage.chunks import CHUNK_COPIES, ChunkCache, box_text, chunk_box
from hpcwino.storage.codecs import CorruptChunk, decode
from hpcwino.storage.hdf5.files import even_without_locks, open_file
from hpcwino.storage.hdf5.lookup import load_plugins
from hpcwino.storage.hdf5.parts import Gap, Mosaic, Part, Stored
from hpcwino.storage.hdf5.selections import translate
from hpcwino.storage.packing import Packing
from hpcwino.storage.protocols import Reader, Source
from hpcwino.storage.workers import Workers

PIECE_VALUES = 2**20
PIECE_CHUNKS = 512  # HDF5 takes a few KiB for each chunk of one read
CACHE_SLOTS = 32003  # a prime, as HDF5 advises
LEAST_CACHE_BYTES = 2**19
OPEN_DATASETS = 32
SIEVE_BYTES = 4096  # HDF5 reads at least this much for each run of a contiguous dataset; its default is 64 KiB
ADVISED_RUNS = 4096


class OpenDataset:
    def __init__(self, stored: Stored, cache_bytes: int) -> None:
        self._stored, self._cache_bytes = stored, cache_bytes
        self._decoded: set[tuple[int, ...]] = set()
        if stored.needs_plugins:
            load_plugins()
        self._file = open_file(stored.path)
        if not stored.chunks:
            settings = self._file.id.get_access_plist()
            settings.set_sieve_buf_size(SIEVE_BYTES)
            self._file.close()
            self._file = h5py.File(h5py.h5f.open(os.fsencode(stored.path), h5py.h5f.ACC_RDONLY, settings))
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        access.set_chunk_cache(CACHE_SLOTS, cache_bytes, 0.0)
        try:
            self._dataset = h5py.h5d.open(self._file.id, stored.name.encode(), access)
        except BaseException:
            self._file.close()
            raise

    def close(self) -> None:
        self._dataset.close()
        self._file.close()

    @property
    def cached_bytes(self) -> int:
        """At most."""
        return min(len(self._decoded) * self._stored.chunk_bytes, self._cache_bytes)

    def note(self, box: Box) -> None:
        """Count the chunks of a box that is about to be read."""
        if self._stored.chunks and self.cached_bytes < self._cache_bytes:
            sides = zip(box, self._stored.chunks, strict=True)
            self._decoded.update(itertools.product(*(range(s[0] // side, s[-1] // side + 1) for s, side in sides)))

    def read(self, box: Box, out: Array, place: tuple[slice, ...]) -> None:
        """Fill `out[place]`. `out` is contiguous."""
        if self._stored.fill is not None:  # a dataset may ask HDF5 to leave the memory as it is
            out[place] = self._stored.fill
        in_file, in_memory = self._dataset.get_space(), h5py.h5s.create_simple(out.shape)
        if box:
            in_file.select_hyperslab(tuple(s.start for s in box), shape_of(box), tuple(s.step for s in box))
        in_memory.select_hyperslab(tuple(s.start for s in place), out[place].shape, tuple(s.step for s in place))
        try:
            self._dataset.read(in_memory, in_file, out)
        except OSError as error:
            label = f"{self._stored.path}:{self._stored.name}"
            raise OSError(f"{label} cannot be read within {box_text(box)}; a chunk may be corrupt. {error}") from None

    def chunk(self, corner: Shape) -> Array:
        """On any thread. Only its stored bytes come through HDF5, whose lock would let one thread decode at a time."""
        stored, chunks = self._stored, self._stored.chunks or ()
        try:
            skipped, data = self._dataset.read_direct_chunk(corner)
            codecs = [codec for number, codec in enumerate(stored.codecs) if not skipped >> number & 1]
            return decode(data, codecs, stored.chunk_bytes).view(stored.dtype).reshape(chunks)
        except (CorruptChunk, OSError, RuntimeError, ValueError):  # HDF5 has the last word, also on unwritten chunks
            box = chunk_box(corner, chunks, self._dataset.shape)
            self.read(box, values := np.empty(shape_of(box), stored.dtype), slices(whole(shape_of(box))))
            return values

    def expect(self, box: Box) -> None:
        offset, shape, size = self._dataset.get_offset(), self._dataset.shape, self._stored.dtype.itemsize
        run = run_values(shape_of(box), shape)
        if offset is None or not hasattr(os, "posix_fadvise") or volume(box) > ADVISED_RUNS * run:
            return
        descriptor = h5py.h5i.get_file_id(self._dataset).get_vfd_handle()
        for start in run_starts(box, shape):
            os.posix_fadvise(descriptor, offset + start * size, run * size, os.POSIX_FADV_WILLNEED)


class Hdf5Reader(Reader):
    """It reads the sources of a virtual dataset itself, since HDF5 takes any trouble with one for fill values."""

    def __init__(self, source: Source, mosaic: Mosaic, cache_bytes: int, workers: Workers) -> None:
        super().__init__()  # files are watched while they are open
        self._source, self._mosaic = source, mosaic
        self._states = {state.path: state for state in source.states}
        self._cache_bytes = max(cache_bytes, source.chunk_bytes, LEAST_CACHE_BYTES)
        self._open: dict[Stored, OpenDataset] = {}  # the one used last comes last
        # Chunks are cached either here or by HDF5, as there is room for only one of the two.
        is_decoded_here = all(stored.codecs for stored in mosaic.stored if stored.is_compressed)
        self._chunks = ChunkCache(self._cache_bytes, workers) if is_decoded_here else None
        self._bytes, self._mask = Buffer(np.uint8), Buffer(bool)

    def __exit__(self, *_: object) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def read(self, box: Box, out: Array, counted: Box | None = None) -> int:
        mask = None  # of the whole box, since a later part may hide an earlier one
        with self._blaming_changes():
            for part in self._mosaic.within(box):
                for place, missing in self._read_part(part, out, box):
                    if mask is None and counted and missing is not False:
                        mask = self._mask.shaped(out.shape)
                        mask.fill(False)
                    if mask is not None:
                        mask[place] = missing
        if mask is None or not counted:
            return 0
        return int(np.count_nonzero(mask[slices(tuple(map(overlap, box, counted)), box)]))

    def _read_part(self, part: Part, out: Array, box: Box) -> Iterator[tuple[tuple[slice, ...], Array | bool]]:
        """Yields each place in `out` that it has filled, and which values are missing there."""
        stored = part.content
        if isinstance(stored, Gap):
            out[slices(part.box, box)] = stored.value
            yield slices(part.box, box), math.isnan(stored.value)
            return
        if self._chunks and stored.codecs:
            yield from self._decode_part(self._chunks, stored, part, out, box)
            return
        # HDF5 goes value by value between selections of different shapes.
        in_place = out.dtype == stored.dtype and out.flags.c_contiguous and _are_alike(part.box, part.origin)
        limit = math.inf if in_place and stored.packing == Packing() else PIECE_VALUES
        hull = tuple(range(span[0], span[-1] + 1) for span in part.origin)
        limit = min(limit, PIECE_CHUNKS * math.prod(stored.chunks) if stored.chunks else volume(hull))
        for piece in pieces(hull, int(limit), stored.chunks):
            if not all(origin := tuple(map(overlap, piece, part.origin))):
                continue
            place = slices(translate(origin, part.origin, part.box), box)
            target = values = out[place]
            if in_place:
                self._dataset(stored, origin).read(origin, out, place)
            else:
                shape = shape_of(origin) or (1,)
                values = self._bytes.shaped([target.size * stored.dtype.itemsize]).view(stored.dtype).reshape(shape)
                self._dataset(stored, origin).read(origin, values, slices(whole(shape)))
                values = values.reshape(target.shape)
            missing = stored.packing.unpack(values, target)
            yield place, False if missing is None else missing

    def _decode_part(
        self, cache: ChunkCache, stored: Stored, part: Part, out: Array, box: Box
    ) -> list[tuple[tuple[slice, ...], Array | bool]]:
        def use(origin: Box, values: Array) -> tuple[tuple[slice, ...], Array | bool]:
            place = slices(origin if part.origin == part.box else translate(origin, part.origin, part.box), box)
            missing = stored.packing.unpack(values.reshape(out[place].shape), out[place])
            return place, False if missing is None else missing

        chunks, dataset = stored.chunks or (), self._dataset(stored, part.origin)
        bytes_each = CHUNK_COPIES * stored.chunk_bytes + math.prod(chunks) * stored.packing.bytes_per_value
        return cache.visit(stored, chunks, part.origin, dataset.chunk, use, bytes_each)

    def _dataset(self, stored: Stored, box: Box) -> OpenDataset:
        """Ready to read a box. Others are closed, to keep within the limits on files and on cached chunks."""
        if not (dataset := self._open.pop(stored, None)):
            for path in stored.files:
                self._watch.add(self._states[path])
            cache_bytes = self._cache_bytes if stored.is_compressed and not self._chunks else LEAST_CACHE_BYTES
            dataset = even_without_locks(lambda: OpenDataset(stored, cache_bytes))
        self._open[stored] = dataset
        if self._source.datasets > 1 and stored.is_compressed and not self._chunks:
            dataset.note(box)
        while len(self._open) > OPEN_DATASETS or sum(d.cached_bytes for d in self._open.values()) > self._cache_bytes:
            oldest = next(iter(self._open))
            self._open.pop(oldest).close()
            for path in set(oldest.files).difference(*(other.files for other in self._open)):
                self._watch.drop(path)
        return dataset

    @contextlib.contextmanager
    def _blaming_changes(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, RuntimeError):
            self.check_unchanged()
            raise

    def expect(self, box: Box) -> None:
        for _, stored, origin in self._mosaic.within(box):
            if isinstance(stored, Stored) and stored in self._open and origin and all(s.step == 1 for s in origin):
                self._open[stored].expect(origin)


def _are_alike(one: Box, other: Box) -> bool:
    """Whether they have one shape, but for leading sides of 1."""
    return all(a == b for a, b in itertools.zip_longest(shape_of(one)[::-1], shape_of(other)[::-1], fillvalue=1))
