"""Follows a dataset to where each of its values is stored, and finds those that are stored nowhere."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from hpcwino.planning.boxes import Box, Shape, ceil_div, whole
from hpcwino.storage.changes import State
from hpcwino.storage.hdf5.compression import codecs_of
from hpcwino.storage.hdf5.files import open_file
from hpcwino.storage.hdf5.lookup import check_numbers, filters_of, find_dataset, follow, is_plugin, load_filters
from hpcwino.storage.hdf5.netcdf import full_shape, has_own_fill
from hpcwino.storage.hdf5.packing import declarations_of
from hpcwino.storage.hdf5.parts import Gap, Mosaic, Part, Stored
from hpcwino.storage.hdf5.selections import MAX_PARTS, translate
from hpcwino.storage.hdf5.virtual import Virtual, raw_files
from hpcwino.storage.packing import Declarations, Packing, packing_from
from hpcwino.storage.protocols import Nodata


class Traced(NamedTuple):
    mosaic: Mosaic
    has_own_scaling: bool


class Unwritten(NamedTuple):
    """Of a dataset that was not written in full."""

    cell: Shape
    written: set[Shape]  # the corners of the cells that are known to be
    doubt: str

    def meet(self, box: Box) -> bool:
        corners = [_corners(span, side) for span, side in zip(box, self.cell, strict=True)]
        if math.prod(map(len, corners)) > len(self.written):
            return True
        return not self.written.issuperset(itertools.product(*corners))


def _corners(span: range, side: int) -> range | list[int]:
    if span.step > side:
        return [index - index % side for index in span]
    return range(span[0] - span[0] % side, span[-1] + 1, side)


class Tracer:
    """It has one file open at a time."""

    def __init__(self, nodata: Nodata) -> None:
        self.states: dict[str, State] = {}  # of every file that was looked at, from before that
        self.holders: set[str] = set()  # the files that hold values or mappings
        self._nodata = nodata
        self._unwritten: dict[Stored, Unwritten] = {}

    def note(self, *paths: str) -> None:
        self.states.update({path: State.of(path) for path in paths if path not in self.states})

    def doubt(self, mosaic: Mosaic) -> str | None:
        """Why some of these values may be none that anyone meant."""
        for _, content, origin in mosaic.parts:
            if isinstance(content, Gap):
                if content.doubt:
                    return content.doubt
            elif content in self._unwritten and self._unwritten[content].meet(origin):
                return self._unwritten[content].doubt
        return None

    def trace(self, path: Path, name: str, inherited: Declarations, depth: int = 0) -> Traced:
        """A source of a virtual dataset inherits from it what it does not declare itself."""
        self.note(str(path))
        with open_file(path) as file:
            try:
                dataset, way = find_dataset(file, name), follow(file, name)
            except ValueError as error:
                raise ValueError(f"a virtual dataset lacks a source: {error}") from None
            check_numbers(dataset.dtype, (1,), f"{path}:{name}")
            raw, own = raw_files(dataset), declarations_of(way)
            files = tuple(dict.fromkeys([str(path), *(node.file.filename for node in way), *raw]))
            self.note(*files)
            self.holders.update([dataset.file.filename, *raw])
            declared = inherited | own
            packing = packing_from(declared, dataset.dtype, self._nodata)
            if not dataset.is_virtual:
                stored = _stored(dataset, path, name, files, packing)
                return Traced(self._plain(dataset, stored, is_mapped=depth > 0), "scaling" in own)
            virtual = Virtual(dataset, depth)
            gap = self._gap(_fill_of(dataset), packing, f"{virtual.label} has parts that no source is mapped to")
            del dataset, way  # behind an external link, they would keep their file open
        return self._virtual(virtual, gap, declared, depth, "scaling" in own)

    def _plain(self, dataset: h5py.Dataset, stored: Stored, is_mapped: bool) -> Mosaic:
        fill, label = _fill_of(dataset), f"{stored.path}:{stored.name}"
        gap = self._gap(fill, stored.packing, f"{label} has values that were never written")
        is_sparse = has_own_fill(dataset) and fill == 0
        if stored.fill is not None and gap.doubt and not is_sparse:
            written = _written_chunks(dataset) if is_mapped else set()
            self._unwritten[stored] = Unwritten(dataset.chunks or dataset.shape or (), written, gap.doubt)
        box, shape = whole(dataset.shape or ()), full_shape(dataset)
        parts = [Part(box, stored, box)]
        if whole(shape) != box:  # NetCDF's records that this variable lacks
            parts.insert(0, Part(whole(shape), gap if self._nodata == () else Gap(math.nan, None), whole(shape)))
        return Mosaic(shape, parts)

    def _virtual(self, virtual: Virtual, gap: Gap, declared: Declarations, depth: int, has_scaling: bool) -> Traced:
        sources: dict[tuple[Path, str], Traced] = {}

        def shape_of(path: Path, name: str) -> Shape:
            if (path, name) not in sources:
                sources[path, name] = self.trace(path, name, declared, depth + 1)
            return sources[path, name].mosaic.shape

        shape, mappings = virtual.resolve(shape_of)
        unscaled = [f"{path}:{name}" for (path, name), source in sources.items() if not source.has_own_scaling]
        if "scaling" in declared and 0 < len(unscaled) < len(sources):
            raise ValueError(
                f"{virtual.label} is packed, and so are some of its sources, but not {unscaled[0]}. "
                "Give that its scale_factor and add_offset, if only 1 and 0."
            )
        parts: Iterator[Part] = (
            Part(translate(part.box, origin, box), part.content, part.origin)
            for path, name, pairs in mappings
            for box, origin in pairs
            for part in sources[path, name].mosaic.within(origin)
        )
        kept = [Part(whole(shape), gap, whole(shape)), *itertools.islice(parts, MAX_PARTS)]
        if next(parts, None):
            raise virtual.too_many_parts()
        return Traced(Mosaic(shape, kept).without_hidden(), has_scaling or not unscaled)

    def _gap(self, fill: Any, packing: Packing, fact: str) -> Gap:
        value = np.empty(1)
        packing.unpack(fill, value)
        if np.isnan(value[0]) or self._nodata == ():
            return Gap(value[0], None)
        number = fill[0].item()
        return Gap(
            value[0],
            f"{fact}, and HDF5 would make them up as {number}. Pass --nodata={number} if that value means missing, "
            "or --nodata none if it is data.",
        )


def _fill_of(dataset: h5py.Dataset) -> Any:
    """HDF5's fill value, in an array."""
    fill = np.zeros(1, dataset.dtype)
    if has_own_fill(dataset):
        dataset.id.get_create_plist().get_fill_value(fill)
    return fill


def _stored(dataset: h5py.Dataset, path: Path, name: str, files: tuple[str, ...], packing: Packing) -> Stored:
    load_filters(dataset)
    codes = [code for code, _ in filters_of(dataset)]
    return Stored(
        path=path,
        name=name,
        files=files,
        dtype=dataset.dtype,
        chunks=dataset.chunks,
        is_compressed=bool(codes),
        needs_plugins=any(map(is_plugin, codes)),
        codecs=codecs_of(dataset),
        packing=packing,
        fill=None if _is_all_written(dataset) else _fill_of(dataset),
    )


def _is_all_written(dataset: h5py.Dataset) -> bool:
    if not dataset.chunks:
        return bool(dataset.external or dataset.id.get_storage_size())
    return bool(dataset.id.get_num_chunks() == math.prod(map(ceil_div, dataset.shape, dataset.chunks)))


def _written_chunks(dataset: h5py.Dataset) -> set[Shape]:
    corners: set[Shape] = set()
    if dataset.chunks and hasattr(dataset.id, "chunk_iter"):  # HDF5 has it from 1.10.10 and 1.12.3
        dataset.id.chunk_iter(lambda chunk: corners.add(chunk.chunk_offset))
    return corners
