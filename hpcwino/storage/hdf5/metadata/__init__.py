"""What a result takes over from its source's file: attributes, coordinates, parent groups and copies."""

import contextlib
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace

import h5py
import numpy as np

from hpcwino.storage.hdf5 import interchange, packing
from hpcwino.storage.hdf5.lookup import follow, members, stored_name
from hpcwino.storage.hdf5.metadata import nexus
from hpcwino.storage.hdf5.metadata.attributes import RANGES, REFERENCES, Change, copy_attributes
from hpcwino.storage.hdf5.metadata.joining import Joiner
from hpcwino.storage.hdf5.metadata.variables import VariableCopier, require_group
from hpcwino.storage.hdf5.netcdf import full_shape, has_own_fill
from hpcwino.storage.protocols import Source, SourceMetadata
from hpcwino.storage.series import ACROSS_FILES, Series


def opened(source: Source) -> contextlib.AbstractContextManager[tuple[h5py.File, h5py.Dataset]]:
    """The file and the dataset that describe a source: of a series, its first."""
    return interchange.opened(source.members[0] if isinstance(source, Series) else source)


def carry_over(
    file: h5py.File, source: h5py.Dataset, results: Sequence[h5py.Dataset], metadata: Sequence[SourceMetadata]
) -> None:
    """Fill the results' file with what still holds of the source's `file`. They share their coordinates."""
    copies = {path: node for copy in metadata[0].copies for path, node in members(file, stored_name(file, copy))}
    with contextlib.ExitStack() as stack:
        series = metadata[0].source if isinstance(metadata[0].source, Series) else None
        joiner = stack.enter_context(contextlib.closing(Joiner(series, source))) if series else None
        copier = VariableCopier(results[0].file, copies, joiner)
        changes = [_change_of(source, each) for each in metadata]
        for result, change in zip(results, changes, strict=True):
            _copy_own_attributes(source, result, change)
            copier.describe(source, result, change)
            copier.add_scalars(source, result, metadata[0].dropped)
        name = given if (given := metadata[0].source.address.name) and given in file else source.name
        parents = _pair_parents(follow(file, name)[:-1], name, results[0])
        for theirs, ours in parents:
            copy_attributes(theirs, ours, changes[0], skip=_pointers(theirs))
        nexus.point_to(results[0], parents, changes[0], copier)
        _copy(file, results[0].file, copies, {ours.name for _, ours in parents}, copier)


def _change_of(source: h5py.Dataset, metadata: SourceMetadata) -> Change:
    whole, origins = metadata.source, metadata.origins
    change = Change(source, full_shape(source), origins, has_new_values=True, keeps_units=metadata.keeps_units)
    if not isinstance(whole, Series):
        return change
    across = {axis: origin for axis, origin in enumerate(origins) if origin and origin.axis == ACROSS_FILES}
    within = tuple(None if axis in across else origin for axis, origin in enumerate(origins))
    return replace(change, shape=whole.shape[whole.is_stacked :], origins=within, is_series=True, across_files=across)


def _copy_own_attributes(source: h5py.Dataset, result: h5py.Dataset, change: Change) -> None:
    copy_attributes(source, result, change, skip={*packing.ATTRIBUTES, *RANGES, *REFERENCES, *nexus.OF_FIELDS})
    if has_own_fill(result) and result.dtype.kind == "f":
        result.attrs["_FillValue"] = np.full(1, np.nan, result.dtype)
    if change.keeps_units and result.dtype.kind == "f" and not packing.packing_of(source).changes_values:
        _copy_ranges(source, result)


def _copy(
    file: h5py.File, target: h5py.File, copies: Mapping[str, h5py.HLObject], described: set[str], copier: VariableCopier
) -> None:
    """`described` are the groups that have their attributes."""
    described = described | copies.keys()
    for path, node in copies.items():
        copier.copy(node, path)
        while (path := posixpath.dirname(path)) != "/" and path not in described:
            copy_attributes(file[path], require_group(target, path), skip=_pointers(file[path]))
            described.add(path)


def _pointers(group: h5py.Group) -> set[str]:
    """The attributes that name members of a group, which the result's file need not have."""
    return nexus.pointers(group) | {"coordinates"}  # xarray's list of those that no variable names


def _copy_ranges(source: h5py.Dataset, result: h5py.Dataset) -> None:
    """In the result's type, as NetCDF's readers expect."""
    for name, size in RANGES.items():
        limits = np.asarray(source.attrs.get(name, ()))
        if limits.dtype.kind in "iuf" and limits.size == size:
            with np.errstate(over="ignore"):
                result.attrs[name] = limits.astype(result.dtype)


def _pair_parents(theirs: list[h5py.Group], name: str, result: h5py.Dataset) -> list[tuple[h5py.Group, h5py.Group]]:
    """The source's groups with the result's: from the root down, but the two that hold the values go together."""
    ours = follow(result.file, result.name)[:-1]
    if len(theirs) == 1 or name.startswith(result.parent.name.rstrip("/") + "/"):
        return list(zip(theirs, ours, strict=False))
    return [*zip(theirs[:-1], ours[:-1], strict=False), (theirs[-1], ours[-1])]
