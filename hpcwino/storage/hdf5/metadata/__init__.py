"""What a result takes over from its source's file: attributes, coordinates, parent groups and copies."""

import posixpath

import h5py
import numpy as np

from hpcwino.storage.hdf5 import packing
from hpcwino.storage.hdf5.lookup import find_dataset, follow, members, stored_name
from hpcwino.storage.hdf5.metadata import nexus
from hpcwino.storage.hdf5.metadata.attributes import RANGES, REFERENCES, Change, copy_attributes
from hpcwino.storage.hdf5.metadata.variables import VariableCopier, require_group
from hpcwino.storage.hdf5.netcdf import full_shape, has_own_fill
from hpcwino.storage.protocols import SourceMetadata


def carry_over(file: h5py.File, result: h5py.Dataset, metadata: SourceMetadata) -> None:
    """Fill the result's file with what still holds of the source's `file`."""
    name = str(metadata.source.address.name)
    source = find_dataset(file, name)
    change = Change(source, full_shape(source), metadata.origins, has_new_values=True, keeps_units=metadata.keeps_units)
    copy_attributes(source, result, change, skip={*packing.ATTRIBUTES, *RANGES, *REFERENCES, *nexus.OF_FIELDS})
    if has_own_fill(result):
        result.attrs["_FillValue"] = np.full(1, np.nan, result.dtype)
    if metadata.keeps_units and not packing.packing_of(source).changes_values:
        _copy_ranges(source, result)

    copies = {path: node for copy in metadata.copies for path, node in members(file, stored_name(file, copy))}
    copier = VariableCopier(result.file, copies)
    copier.describe(source, result, change)
    parents = _pair_parents(follow(file, name)[:-1], name, result)
    for theirs, ours in parents:
        copy_attributes(theirs, ours, change, skip=_pointers(theirs))
    nexus.point_to(result, parents, change, copier)

    described = {ours.name for _, ours in parents} | copies.keys()
    for path, node in copies.items():
        copier.copy(node, path)
        while (path := posixpath.dirname(path)) != "/" and path not in described:
            copy_attributes(file[path], require_group(result.file, path), skip=_pointers(file[path]))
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
