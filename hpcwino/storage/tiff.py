"""A TIFF image or stack as a Source. tifffile finds its pages and decodes its strips and tiles."""

import contextlib
import logging
import math
import operator
import os
import re
import struct
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcwino.planning.boxes import Array, Box, Shape, ceil_div, shape_of, volume
from hpcwino.storage.address import Address
from hpcwino.storage.arrays import ChunkedReader, FileArray, RawReader
from hpcwino.storage.changes import Stamp, State
from hpcwino.storage.codecs import CorruptChunk
from hpcwino.storage.description import Description, Variable, even_coordinate
from hpcwino.storage.extras import require
from hpcwino.storage.files import truncated
from hpcwino.storage.hdf5.lookup import LISTED_CHOICES, check_numbers
from hpcwino.storage.packing import packing_for
from hpcwino.storage.protocols import Labels, Nodata, Reader, Source
from hpcwino.storage.tiff_spacings import Spacing, spacings_of
from hpcwino.storage.workers import ALONE, Workers

STRIPS_BYTES = 2**19  # thin strips are read as one chunk of about this size
DIMENSIONS = {"X": "x", "Y": "y", "Z": "z", "T": "time", "C": "channel", "S": "channel"}
# Where tifffile logs one of these, it goes on with fewer pages or with zeros.
LOSSES = re.compile(r"invalid (page offset|offset to first|circular)|corrupted|is missing|failed to (read|reshape)")
GDAL_NODATA = 42113
LIBRARY_ERRORS = (ValueError, RuntimeError, LookupError, TypeError, ArithmeticError, struct.error)


@dataclass(frozen=True, kw_only=True)
class TiffSource(FileArray):
    offset: int | None  # if all values follow each other, as they are
    dimensions: tuple[str | None, ...]
    spacings: dict[str, Spacing]

    def open(self, cache_bytes: int = 0, workers: Workers = ALONE) -> Reader:
        return TiffReader(self, cache_bytes, workers) if self.offset is None else RawReader(self, self.offset)

    def description(self) -> tuple[str, Description]:
        variables = {"/image": Variable(self.dimensions, {}, self)}
        for name, length in zip(self.dimensions, self.shape, strict=True):
            if name in self.spacings:
                variables[f"/{name}"] = even_coordinate(name, length, *self.spacings[name])
        return "/image", Description(variables, {})


class TiffReader(ChunkedReader):
    """A page has the axes (plane, depth, row, column, sample). Those longer than 1 are the source's last."""

    def __init__(self, source: TiffSource, cache_bytes: int, workers: Workers) -> None:
        super().__init__(source, cache_bytes, workers)
        with _series(source.address) as series:
            self._page_shape, self._segment = series.keyframe.shaped, _segment_shape(series.keyframe)
            self._pages = [
                (page.parent.filehandle.path, page.dataoffsets, page.databytecounts, page.keyframe, page.jpegtables)
                for page in series
            ]
            for keyframe in {page.keyframe for page in series}:
                keyframe.decode  # noqa: B018  (it is made on first use, from the open file)

    def load(self, box: Box) -> Array:
        corner = np.ravel_multi_index([span.start for span in box], self._source.shape)
        page, *start = map(int, np.unravel_index(corner, (len(self._pages), *self._page_shape)))
        path, offsets, sizes, keyframe, tables = self._pages[page]
        counts = list(map(ceil_div, self._page_shape, self._segment))
        first = int(np.ravel_multi_index(list(map(operator.floordiv, start, self._segment)), counts))
        _, depth, rows, columns, samples = map(min, self._segment, map(operator.sub, self._page_shape, start))
        all_rows = volume(box) // (depth * columns * samples)
        segments = []
        with open(path, "rb", buffering=0) as stream:
            for index, row in enumerate(range(0, all_rows, rows), first):
                try:
                    data = os.pread(stream.fileno(), sizes[index], offsets[index]) if offsets[index] else b""
                    segment, _, shape = keyframe.decode(
                        data or None, index, jpegtables=tables, jpegheader=keyframe.jpegheader
                    )
                except LIBRARY_ERRORS as error:
                    raise CorruptChunk(f"page {page} cannot be decoded ({error})") from None
                segment = np.full(shape, keyframe.nodata, keyframe.dtype) if segment is None else segment
                segments.append(segment[:depth, : min(rows, all_rows - row), :columns])
        if sum(segment.size for segment in segments) != volume(box):
            raise CorruptChunk(f"page {page} has too few values")
        return (np.concatenate(segments, axis=1) if len(segments) > 1 else segments[0]).reshape(shape_of(box))


def describe(address: Address, nodata: Nodata = None) -> Source:
    require("tifffile", "tiff", address.file)
    state = State.of(str(address.file))
    with _series(address) as series:
        shape, keyframe, offset = tuple(series.shape), series.keyframe, series.dataoffset
        check_numbers(series.dtype, shape, str(address))
        if (
            offset is None
            or series.is_multifile
            or series.keyframe.parent.filehandle.path != os.path.realpath(address.file)
        ):
            offset, dtype, chunks, paths = None, series.dtype, _chunks(series, address), _checked_files(series, address)
        elif state.size < offset + series.nbytes:
            raise truncated(address.file)
        else:
            dtype, chunks, paths = series.dtype.newbyteorder(series.parent.byteorder), None, set()
        names = [DIMENSIONS.get(letter) for letter in series.axes]
        marker = keyframe.tags.valueof(GDAL_NODATA)
        spacings = spacings_of(series)
    packing = packing_for({} if marker is None else {"_FillValue": marker}, dtype, nodata, str(address))
    return TiffSource(
        address,
        shape,
        dtype,
        files=tuple(sorted({Stamp.of(path) for path in {str(address.file), *paths}})),
        states=(state, *map(State.of, sorted(paths - {os.path.realpath(address.file)}))),
        labels=Labels.of([name or "" for name in names]),
        nodata=nodata,
        is_packed=bool(packing.missing),
        chunk_bytes=math.prod(chunks) * dtype.itemsize if chunks else 0,
        packing=packing,
        chunk_shape=chunks,
        offset=offset,
        dimensions=tuple(name if name not in names[:axis] else None for axis, name in enumerate(names)),
        spacings=spacings,
    )


@contextlib.contextmanager
def _series(address: Address) -> Iterator[Any]:
    import tifffile

    losses, thread = [], threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        if record.thread == thread and LOSSES.search(record.getMessage()):
            losses.append(re.sub(r"<[^>]*> ", "", record.getMessage()))
        return record.thread != thread

    with contextlib.ExitStack() as stack:
        tifffile.logger().addFilter(note)
        stack.callback(tifffile.logger().removeFilter, note)
        try:
            found = stack.enter_context(tifffile.TiffFile(address.file)).series
        except LIBRARY_ERRORS as error:
            losses.append(str(error))
        if losses or not found:
            raise OSError(f"{address.file} is a damaged or incomplete TIFF file: {[*losses, 'it has no image'][0]}.")
        if not address.name and len(found) > 1 and all(each.kind == "shaped" and len(each) == 1 for each in found):
            # A stack that was saved page by page.
            first, pages = found[0], [each[0] for each in found]
            if all(each.keyframe.hash == first.keyframe.hash and each.shape == first.shape for each in found):
                found = [tifffile.TiffPageSeries(pages, (len(pages), *first.shape), first.dtype, f"I{first.axes}")]
        choices = {f"/{number}": each for number, each in enumerate(found)}
        if (series := choices.get(address.name or ("/0" if len(found) == 1 else ""))) is None:
            listed = ", ".join(f"{name} {each.shape}" for name, each in list(choices.items())[:LISTED_CHOICES])
            raise ValueError(f"name one of the file's {len(found)} images, as in {address.file}:/0. It holds {listed}.")
        if series.transform or series.keyframe.dtype is None:
            raise ValueError(f"{address} is a kind of TIFF whose values hpcwino cannot read.")
        yield series


def _segment_shape(page: Any) -> Shape:
    _, _, rows, columns, samples = page.shaped
    sides = (
        (page.tiledepth, page.tilelength, page.tilewidth) if page.is_tiled else (1, page.rowsperstrip or rows, columns)
    )
    return (1, *sides, samples)


def _chunks(series: Any, address: Address) -> Shape:
    page = series.keyframe
    sides = list(map(min, _segment_shape(page), page.shaped))
    if not page.is_tiled:
        sides[2] = min(sides[2] * max(1, STRIPS_BYTES // (math.prod(sides) * page.dtype.itemsize)), page.shaped[2])
    chunks, unmatched = [], [(end, side) for end, side in zip(page.shaped, sides, strict=True) if end > 1]
    for length in reversed(series.shape):
        if length > 1 and unmatched and unmatched[-1][0] != length:
            break
        chunks.append(unmatched.pop()[1] if length > 1 and unmatched else 1)
    if unmatched or len(series) * page.size != series.size:
        raise ValueError(
            f"{address} has the shape {series.shape}, which does not fit its {len(series)} pages of {page.shape}."
        )
    return tuple(reversed(chunks))


def _checked_files(series: Any, address: Address) -> set[str]:
    """Those that hold its pages, which must all be there, and be of a compression that can be decoded."""
    import tifffile

    if (code := series.keyframe.compression) not in tifffile.TIFF.DECOMPRESSORS:
        raise ValueError(f"{address} has the TIFF compression {getattr(code, 'name', code)}, which cannot be decoded.")
    sizes: dict[str, int] = {}
    for number, page in enumerate(series):
        if page is None:
            raise OSError(f"page {number} of {address} is missing.")
        size = sizes.setdefault(page.parent.filehandle.path, page.parent.filehandle.size)
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0) > size:
            raise truncated(page.parent.filehandle.path)
    return set(sizes)
