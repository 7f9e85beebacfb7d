"""Carries dimensions, coordinates and copies into a result's file, in the form that NetCDF-4 gives them."""

import itertools
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from hpcwino.planning.boxes import Shape
from hpcwino.storage.hdf5.files import RECORD_GROUP, attribute_text
from hpcwino.storage.hdf5.lookup import filters_of
from hpcwino.storage.hdf5.metadata import resampling
from hpcwino.storage.hdf5.metadata.attributes import REFERENCES, Change, copy_attributes, is_portable, write_text
from hpcwino.storage.hdf5.metadata.joining import Joiner
from hpcwino.storage.hdf5.netcdf import (
    BARE_DIMENSION,
    NOT_A_COORDINATE,
    ancestors,
    has_own_fill,
    is_bare,
    is_netcdf,
    is_unlimited,
    max_shape,
    scale_of,
)
from hpcwino.storage.hdf5.virtual import stored_parts
from hpcwino.storage.layout import Origin, unchanged

OF_CELLS = ("bounds", "climatology", "cell_measures")  # a stride makes other cells
COMPRESSED_BYTES = 2**16


def require_group(file: h5py.File, path: str) -> h5py.Group:
    """NetCDF writes only to files in which every group tracks the order of creation."""
    if path not in file:
        require_group(file, posixpath.dirname(path)).create_group(posixpath.basename(path), track_order=True)
    return file[path]


def variable_name(dataset: h5py.Dataset) -> str:
    return str(posixpath.basename(dataset.name).removeprefix(NOT_A_COORDINATE))


class VariableCopier:
    """Fills one new file. Each variable and dimension is made once for each group and grid."""

    def __init__(self, file: h5py.File, copies: Mapping[str, h5py.HLObject], joiner: Joiner | None = None) -> None:
        self._file, self._copies, self._joiner = file, copies, joiner
        self._variables: dict[tuple[Any, ...], h5py.Dataset] = {}
        self._dimensions: dict[tuple[Any, ...], h5py.Dataset] = {}
        self._numbers = itertools.count()

    def copy(self, source: h5py.HLObject, path: str) -> None:
        """One of the copies, as it is."""
        group = require_group(self._file, path if isinstance(source, h5py.Group) else posixpath.dirname(path))
        if isinstance(source, h5py.Group):
            copy_attributes(source, group)
        elif isinstance(source, h5py.Dataset) and not (source.is_scale and is_bare(source)):
            if (values := self._whole(source)) is None:
                raise ValueError(f"--copy cannot carry {path}, as the files of the series do not agree on it.")
            made = self.variable(source, unchanged(values.shape), group, name=posixpath.basename(path))
            if path not in self._file:
                self._file[path] = made

    def describe(self, source: h5py.Dataset, target: h5py.Dataset, change: Change) -> None:
        """Give a dataset the source's dimensions, and the variables that the source names."""
        if not target.is_scale:
            self._attach_dimensions(source, target, change)
        for attribute in REFERENCES:
            entries = [self._entry(words, attribute, target.parent, change) for words in _entries(source, attribute)]
            if any(entries) and (all(entries) or attribute != "formula_terms"):
                write_text(target, attribute, " ".join(filter(None, entries)), like=source)

    def add_scalars(self, source: h5py.Dataset, target: h5py.Dataset, dropped: Sequence[Origin]) -> None:
        """The coordinates of axes that a slice has dropped, as CF's scalar coordinates."""
        for origin in dropped:
            scale = scale_of(source, origin.axis)
            if scale is None or is_bare(scale) or scale.ndim > 1 or not _is_readable(scale):
                continue
            if (values := self._whole(scale)) is None or origin.first >= len(values):
                continue
            if (key := (scale, origin, target.parent.name)) not in self._variables:
                path, value = self._free_path(target.parent, variable_name(scale)), values[int(origin.first)]
                self._variables[key] = self._file.create_dataset(path, (), values.dtype, value, track_order=True)
                self._copy_attributes(scale, self._variables[key], Change(scale, values.shape, ()))
            names = f"{attribute_text(target, 'coordinates')} {variable_name(self._variables[key])}"
            write_text(target, "coordinates", names.strip(), like=source)

    def variable(
        self,
        source: h5py.Dataset,
        origins: tuple[Origin, ...],
        group: h5py.Group,
        follows: Change | None = None,
        extents: Sequence[int] | None = None,
        name: str | None = None,
        values: h5py.Dataset | None = None,
    ) -> h5py.Dataset | None:
        """The source on another grid, if it can be had there. `extents` count unwritten records too."""
        key = (source, origins, group.name)
        if key in self._variables:
            return self._variables[key]
        if (values := self._whole(source) if values is None else values) is None:
            return None
        extents = extents or values.shape or ()
        is_picked = all(map(Origin.is_within, origins, extents))
        if not _is_readable(source) or not (is_picked or resampling.can_interpolate(values)):
            return None
        name = name or posixpath.basename(source.name)
        if source.is_scale and source.ndim > 1:
            name = NOT_A_COORDINATE + name
        path = self._free_path(group, name, source if origins == unchanged(values.shape) else None)
        dtype = values.dtype if is_picked else resampling.interpolated_type(values, origins[0], extents[0])
        made = self._variables[key] = self._create(source, path, origins, dtype)
        if not is_picked:
            resampling.interpolate(values, made, origins[0], extents[0])
        elif origins:
            resampling.pick(values, made, origins)
        if source.is_scale and source.ndim == 1:
            self._make_scale(made, attribute_text(source, "NAME"))
        change = Change(source, tuple(extents), origins, follows=follows and (follows.follows or follows))
        self._copy_attributes(source, made, replace(change, is_series=values != source))
        if values.ndim == source.ndim:
            self.describe(source, made, change)
        return made

    def _whole(self, source: h5py.Dataset) -> h5py.Dataset | None:
        return self._joiner.whole(source) if self._joiner else source

    def along_series(self, source: h5py.Dataset, axis: int) -> h5py.Dataset | None:
        return self._joiner and self._joiner.joined(source, axis)

    def _create(self, source: h5py.Dataset, path: str, origins: tuple[Origin, ...], dtype: Any) -> h5py.Dataset:
        if source.id.get_type().committed():  # NetCDF hides a variable whose type has no name
            self._name_type(source)
        if not origins:
            return self._file.create_dataset(path, data=source[()], dtype=dtype, track_order=True)
        shape = tuple(origin.length for origin in origins)
        options: dict[str, Any] = {"maxshape": max_shape(source, origins, shape), "track_order": True}
        if filters_of(source) and source.size * source.dtype.itemsize > COMPRESSED_BYTES:
            options |= {"chunks": tuple(map(min, source.chunks, shape)), "compression": "gzip"}
        if has_own_fill(source) and dtype.kind in "iuf":
            options["fillvalue"] = source.fillvalue if dtype == source.dtype else np.nan
        return self._file.create_dataset(path, shape, dtype, **options)

    def _name_type(self, source: h5py.Dataset) -> None:
        name = h5py.h5i.get_name(source.id.get_type())
        if name and (path := posixpath.basename(name.decode())) not in self._file:
            self._file[path] = source.dtype

    def _copy_attributes(self, source: h5py.Dataset, made: h5py.Dataset, change: Change) -> None:
        markers = {"_FillValue", "missing_value"} if made.dtype != source.dtype else set()
        link = {"target"} if made.name != source.name else set()  # NeXus's path of the original
        copy_attributes(source, made, change, skip={*markers, *link, *(REFERENCES if is_netcdf(source) else ())})
        if markers and np.isnan(made.fillvalue):
            made.attrs["_FillValue"] = [np.nan]

    def _attach_dimensions(self, source: h5py.Dataset, target: h5py.Dataset, change: Change) -> None:
        scales = [scale_of(source, origin.axis) if origin else None for origin in change.origins]
        for axis, (origin, scale) in enumerate(zip(change.origins, scales, strict=True)):
            label = source.dims[origin.axis].label if origin else ""
            if label:
                target.dims[axis].label = label
            if origin and scale is not None:
                target.dims[axis].attach_scale(self._dimension(scale, origin, target.parent, change))
            elif axis in change.across_files and any(scale is not None for scale in scales):
                target.dims[axis].attach_scale(self._file_dimension(change.across_files[axis], target.parent, change))
            elif any(scale is not None for scale in scales):  # NetCDF wants a dimension on every axis or none
                name = label.replace("/", "_") or (f"axis_{axis}" if origin else "channel")
                target.dims[axis].attach_scale(self._bare_dimension(target.parent, name, target.shape[axis]))

    def _file_dimension(self, origin: Origin, group: h5py.Group, change: Change) -> h5py.Dataset:
        """Along stacked files. Its coordinate is one that has a value in each, such as a time."""
        if (key := (origin, group.name)) not in self._dimensions:
            named = (_find(change.source, words[0]) for words in _entries(change.source, "coordinates"))
            made = None
            if joiner := self._joiner:
                scalar = next((each for each in named if each is not None and joiner.varies(each)), None)
                if scalar is not None and (values := joiner.joined(scalar, None)) is not None:
                    made = self.variable(scalar, (origin._replace(axis=0),), group, change, values=values)
            if made is None:
                made = self._bare_dimension(group, "file", origin.length)
            else:
                self._make_scale(made, variable_name(made))
            self._dimensions[key] = made
        return self._dimensions[key]

    def _dimension(self, scale: h5py.Dataset, origin: Origin, group: h5py.Group, change: Change) -> h5py.Dataset:
        """With its coordinate, where there is one that fits."""
        own, extent = origin._replace(axis=0), change.shape[origin.axis]
        can_grow = is_unlimited(change.source, origin)
        is_shared = can_grow and (own,) == unchanged((extent,))  # by variables with any number of records
        if is_shared:
            extent = max(extent, len(scale))
            own = own._replace(length=extent)
        key = (scale, is_shared or own, group.name)
        if key not in self._dimensions:
            values = None if is_bare(scale) else self._whole(scale)
            has_values = values is not None and (can_grow or extent == len(values))
            made = self.variable(scale, (own,), group, change, [extent]) if has_values and scale.ndim == 1 else None
            if made is None:
                made = self._bare_dimension(group, posixpath.basename(scale.name), own.length, can_grow)
            self._dimensions[key] = made
            if has_values and scale.ndim > 1 and scale != change.source:  # such as names, in characters
                self.variable(scale, (own, *unchanged(scale.shape)[1:]), group, change)
        return self._dimensions[key]

    def _bare_dimension(self, group: h5py.Group, name: str, length: int, can_grow: bool = False) -> h5py.Dataset:
        path, limit = self._free_path(group, name), (None,) if can_grow else None
        dimension = self._file.create_dataset(path, (length,), "f4", maxshape=limit, track_order=True)
        self._make_scale(dimension, f"{BARE_DIMENSION}{length:10d}")
        return dimension

    def _make_scale(self, dataset: h5py.Dataset, title: str) -> None:
        dataset.make_scale(title)
        dataset.attrs["_Netcdf4Dimid"] = np.int32(next(self._numbers))  # or they shift when a dimension is added

    def _free_path(self, group: h5py.Group, name: str, copied: h5py.Dataset | None = None) -> str:
        """The paths of the copies are kept for them."""

        def is_free(path: str) -> bool:
            holder = self._copies.get(path, copied)
            is_dimension = isinstance(holder, h5py.Dataset) and holder.is_scale and (holder.ndim > 1 or is_bare(holder))
            namesake = self._file.get(path.replace(NOT_A_COORDINATE, ""))
            is_taken = path in self._file or (isinstance(namesake, h5py.Dataset) and not namesake.is_scale)
            return not is_taken and path != RECORD_GROUP and (is_dimension or holder == copied)

        path = posixpath.join(group.name, name)
        return next(filter(is_free, itertools.chain([path], (f"{path}_{number}" for number in itertools.count(1)))))

    def _entry(self, words: list[str], attribute: str, group: h5py.Group, change: Change) -> str | None:
        """An entry such as "lat" or "crs: x y", by the names here, if all that it names can be carried."""
        kept = []
        for word in reversed(words):  # so that no mapping is carried without its coordinates
            name, colon, _ = word.partition(":")
            if not colon or attribute == "grid_mapping":
                if (made := self._companion(name, attribute, group, change)) is None:
                    return None
                name = variable_name(made)
            kept.append(name + colon)
        return " ".join(reversed(kept))

    def _companion(self, name: str, attribute: str, group: h5py.Group, change: Change) -> h5py.Dataset | None:
        """A variable that the changed dataset names, such as a curved grid's latitudes."""
        companion = _find(change.source, name)
        is_result = change.has_new_values and companion == change.source
        values = None if companion is None or is_result else self._whole(companion)
        if companion is None or values is None or (placed := _place(companion, values.shape, change)) is None:
            return None
        origins, extents = placed
        if attribute == "ancillary_variables" and (change.has_new_values or companion not in self._copies.values()):
            return None
        if attribute in OF_CELLS and any(origin.step != 1 for origin in origins):
            return None
        is_measure = companion.is_scale or (attribute == "coordinates" and "units" in companion.attrs)
        if not is_measure and not all(map(Origin.is_within, origins, extents)):
            return None
        if not origins and (attribute == "grid_mapping" or "grid_mapping_name" in companion.attrs):
            return self._grid_mapping(companion, group, change.follows or change)
        return self.variable(companion, origins, group, change, extents)

    def _grid_mapping(self, source: h5py.Dataset, group: h5py.Group, change: Change) -> h5py.Dataset | None:
        """It has no axes, but its attributes speak of those of the changed dataset."""
        if change.keeps_grid:
            return self.variable(source, (), group)
        key = (source, change.origins, group.name)
        if key not in self._variables:
            path = self._free_path(group, posixpath.basename(source.name))
            self._variables[key] = self._create(source, path, (), source.dtype)
            copy_attributes(source, self._variables[key], replace(change, has_new_values=False, keeps_units=True))
        return self._variables[key]


def _is_readable(dataset: h5py.Dataset) -> bool:
    """HDF5 would read zeros where a file behind it is missing."""
    try:
        return all(is_portable(part.id) for part in stored_parts(dataset))
    except (ValueError, OSError):
        return False


def _entries(source: h5py.Dataset, attribute: str) -> list[list[str]]:
    """A word with a colon starts an entry. Without any, each word is one."""
    entries: list[list[str]] = []
    for word in attribute_text(source, attribute).replace(":", ": ").split():
        if entries and entries[-1][0].endswith(":") and not word.endswith(":"):
            entries[-1].append(word)
        else:
            entries.append([word])
    return entries


def _find(source: h5py.Dataset, name: str) -> h5py.Dataset | None:
    """By CF's rules: a path starts at the dataset's group, and a bare name is in the nearest group that has it."""
    folder, name = posixpath.split(name)
    groups = [posixpath.join(source.parent.name, folder)] if folder else [group.name for group in ancestors(source)]
    for group, prefix in itertools.product(groups, (NOT_A_COORDINATE, "")):
        node = source.file.get(posixpath.normpath(posixpath.join(group, prefix + name)))
        if isinstance(node, h5py.Dataset) and not is_bare(node):
            return node
    return None


def _place(companion: h5py.Dataset, shape: Shape | None, change: Change) -> tuple[tuple[Origin, ...], list[int]] | None:
    """Its origins and full extents. It follows the changed dataset along the dimensions that they share."""
    shared = {
        scale_of(each.source, axis): (each.origin_on(axis), extent)
        for each in filter(None, (change.follows, change))
        for axis, extent in enumerate(each.shape)
    }
    origins, extents = list(unchanged(shape)), list(shape or ())
    for axis, length in enumerate(extents):
        if (scale := scale_of(companion, axis)) is None:
            if not change.keeps_grid:
                return None
        elif scale in shared:
            origin, extent = shared[scale]
            if origin is None or (length != extent and scale.maxshape[0] is not None):
                return None
            origins[axis], extents[axis] = origin._replace(axis=axis), extent
    return tuple(origins), extents
