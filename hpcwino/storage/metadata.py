"""Carries attributes, coordinates and other datasets from the source's file to the result's."""

import itertools
import posixpath
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import h5py
import numpy as np

from hpcwino.storage import packing
from hpcwino.storage.boxes import Array, pieces, slices, whole
from hpcwino.storage.files import RECORD_GROUP
from hpcwino.storage.lookup import attribute_words, filters_of, links, load_filters

STRUCTURE = {"CLASS", "NAME", "DIMENSION_LABELS", "_Netcdf4Dimid", "_Netcdf4Coordinates", "_NCProperties"}
# These describe the stored values, or name objects that are not carried over.
STALE = {
    "actual_range",
    "bounds",
    "ancillary_variables",
    "cell_measures",
    "MATLAB_class",
    "MATLAB_int_decode",
}
RANGES = {"valid_range", "valid_min", "valid_max"}
UNITS = {"units", "unit", "standard_name"}
COMPANIONS = ("coordinates", "grid_mapping")
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
COPY_VALUES = 2**20


class Origin(NamedTuple):
    """Index i of an axis of the result lies at first + i * step on an axis of the source."""

    axis: int
    first: float
    step: float
    length: int

    def is_within(self, length: int) -> bool:
        """Whether each index falls on a value of the source."""
        last = self.first + (self.length - 1) * self.step
        return self.first % 1 == 0 and self.step % 1 == 0 and self.first >= 0 and last < length


def copy_attributes(source: h5py.HLObject, target: h5py.HLObject, skip: Collection[str] = ()) -> None:
    for name in source.attrs:
        attribute = source.attrs.get_id(name)
        if name in STRUCTURE or name in skip or str(name).startswith("hpcwino_") or not is_portable(attribute):
            continue
        if attribute.dtype.kind == "O" and attribute.shape is not None:
            value = np.empty(attribute.shape, attribute.dtype)
            attribute.read(value)  # as bytes, since instruments write text in any encoding
        else:
            value = source.attrs[name]
        target.attrs.create(name, value, dtype=attribute.dtype)


def is_portable(holder: h5py.h5a.AttrID | h5py.h5d.DatasetID) -> bool:
    """References would point into the other file, and h5py cannot read HDF5's time type."""
    return not any(map(holder.get_type().detect_class, (h5py.h5t.REFERENCE, h5py.h5t.TIME)))


def _scale_of(dataset: h5py.Dataset, axis: int) -> h5py.Dataset | None:
    try:
        scale = dataset.dims[axis][0] if not dataset.is_scale and len(dataset.dims[axis]) else None
    except (RuntimeError, KeyError, OSError):  # copying a dataset between files leaves such references
        return None
    return scale if scale is not None and scale.name and scale.ndim == 1 else None


def _unchanged(dataset: h5py.Dataset) -> list[Origin]:
    return [Origin(axis, 0, 1, length) for axis, length in enumerate(dataset.shape or ())]


class Carrier:
    """Fills one new file. Each scale is made once for each group and cropping."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        self._scales: dict[tuple[Any, ...], h5py.Dataset] = {}

    def copy(self, source: h5py.HLObject, name: str) -> None:
        """A dataset, or a group with all that it holds, as it is."""
        inside = links(source) if isinstance(source, h5py.Group) else ()
        for path, node in [(name, source), *((name + link, source.get(link[1:])) for link in inside)]:
            if isinstance(node, h5py.Group):
                copy_attributes(node, self._file.require_group(path))
            elif isinstance(node, h5py.Dataset) and node.is_scale and node.ndim == 1:
                group = self._file.require_group(posixpath.dirname(path))
                scale = self._scale(node, _unchanged(node)[0], group)
                if path not in self._file:
                    self._file[path] = scale
            elif isinstance(node, h5py.Dataset) and path not in self._file:
                self._attach_scales(node, self._cropped(node, path, _unchanged(node)), _unchanged(node))

    def describe(
        self, source: h5py.Dataset, result: h5py.Dataset, origins: Sequence[Origin | None], keeps_units: bool
    ) -> None:
        """Give the result what still holds of the source's attributes and coordinates."""
        skip = {*packing.ATTRIBUTES, *STALE, *COMPANIONS}
        if not keeps_units:
            skip |= UNITS | RANGES
        if packing.packing_of(source).changes_values:
            skip |= RANGES  # they are in packed units
        copy_attributes(source, result, skip)
        self._attach_scales(source, result, origins)
        for attribute in COMPANIONS:
            words = attribute_words(source, attribute)
            if kept := [word for word in words if self._companion(word, source, result, origins)]:
                result.attrs[attribute] = " ".join(kept)

    def _attach_scales(self, source: h5py.Dataset, target: h5py.Dataset, origins: Sequence[Origin | None]) -> None:
        scales = [_scale_of(source, origin.axis) if origin else None for origin in origins]
        for axis, (origin, scale) in enumerate(zip(origins, scales, strict=True)):
            label = source.dims[origin.axis].label if origin else ""
            if label:
                target.dims[axis].label = label
            if origin and scale is not None:
                extent = source.shape[origin.axis]
                target.dims[axis].attach_scale(self._scale(scale, origin, target.parent, extent))
            elif any(scale is not None for scale in scales):  # NetCDF wants a dimension on every axis or none
                name = label.replace("/", "_") or (f"axis_{axis}" if origin else "channel")
                target.dims[axis].attach_scale(self._dimension(target.parent, name, target.shape[axis]))

    def _scale(self, scale: h5py.Dataset, origin: Origin, group: h5py.Group, extent: int | None = None) -> h5py.Dataset:
        key = (scale, origin[1:], group.name)
        if key not in self._scales:
            name, title = posixpath.basename(scale.name), " ".join(attribute_words(scale, "NAME"))
            has_values = not title.startswith(BARE_DIMENSION) and extent in (None, len(scale))
            if has_values and origin.is_within(len(scale)):
                made = self._cropped(scale, self._free_name(group, name), [origin], {"bounds"})
                made.make_scale(title)
            elif has_values and scale.dtype.kind in "iuf" and len(scale) > 1:
                made = self._interpolated(scale, self._free_name(group, name), origin)
                made.make_scale(title)
            else:
                made = self._dimension(group, name, origin.length)
            self._scales[key] = made
        return self._scales[key]

    def _dimension(self, group: h5py.Group, name: str, length: int) -> h5py.Dataset:
        dimension = self._file.create_dataset(self._free_name(group, name), (length,), "f4")
        dimension.make_scale(f"{BARE_DIMENSION}{length:10d}")
        return dimension

    def _free_name(self, group: h5py.Group, name: str) -> str:
        path = posixpath.join(group.name, name)
        names = itertools.chain([path], (f"{path}_{number}" for number in itertools.count(1)))
        return next(name for name in names if name not in self._file and name != RECORD_GROUP)

    def _companion(
        self, name: str, source: h5py.Dataset, result: h5py.Dataset, origins: Sequence[Origin | None]
    ) -> bool:
        """Carry over a variable that the source names, such as a curved grid's latitudes, if it fits."""
        if name in result.parent:
            return bool(result.parent[name] != result)
        companion = source.parent.get(name)
        if not isinstance(companion, h5py.Dataset) or companion.is_scale:
            return False
        by_scale = {_scale_of(source, origin.axis): origin for origin in origins if origin}
        own = []
        for axis, length in enumerate(companion.shape or ()):
            scale = _scale_of(companion, axis)
            if scale is None or scale not in by_scale or not by_scale[scale].is_within(length):
                return False
            own.append(by_scale[scale]._replace(axis=axis))
        made = self._cropped(companion, posixpath.join(result.parent.name, name), own, {"bounds"})
        self._attach_scales(companion, made, own)
        return True

    def _cropped(
        self, source: h5py.Dataset, name: str, origins: Sequence[Origin], skip: Collection[str] = ()
    ) -> h5py.Dataset:
        load_filters(source)
        shape = tuple(origin.length for origin in origins)
        if not shape:
            target = self._file.create_dataset(name, data=source[()], dtype=source.dtype)
        else:
            compress = bool(filters_of(source)) and source.size * source.dtype.itemsize > 2**16
            chunks = tuple(map(min, source.chunks, shape)) if compress else None
            target = self._file.create_dataset(
                name, shape, source.dtype, chunks=chunks, compression="gzip" if compress else None
            )
            for piece in pieces(whole(shape), COPY_VALUES, chunks):
                picks = tuple(
                    slice(int(first + span.start * step), int(first + span[-1] * step) + 1, int(step))
                    for span, (_, first, step, _) in zip(piece, origins, strict=True)
                )
                target[slices(piece)] = source[picks]
        copy_attributes(source, target, {*skip, *(() if shape == source.shape else STALE)})
        return target

    def _interpolated(self, scale: h5py.Dataset, name: str, origin: Origin) -> h5py.Dataset:
        """Coordinates between the source's, and beyond its ends, along straight lines."""
        load_filters(scale)
        target = self._file.create_dataset(name, (origin.length,), np.float64)
        for (span,) in pieces(whole(target.shape), COPY_VALUES):
            positions = origin.first + np.arange(span.start, span.stop) * origin.step
            below = np.clip(np.floor(positions), 0, len(scale) - 2).astype(np.int64)
            known: Array = scale[below[0] : below[-1] + 2].astype(np.float64)
            low, high = known[below - below[0]], known[below - below[0] + 1]
            target[span.start : span.stop] = low + (positions - below) * (high - low)
        copy_attributes(scale, target, {"_FillValue", "missing_value", *STALE, *RANGES})
        return target
