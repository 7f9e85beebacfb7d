"""NeXus's way from the root to the default plot: `default`, `signal` and `axes`, made true of a result."""

import posixpath
import re
from collections.abc import Sequence

import h5py
import numpy as np

from hpcwino.storage.hdf5.files import attribute_text, attribute_texts, attribute_words
from hpcwino.storage.hdf5.metadata.attributes import Change, write_text
from hpcwino.storage.hdf5.metadata.variables import VariableCopier

OF_FIELDS = ("target", "uncertainties", "errors", "depends_on")
OF_GROUPS = ("default", "signal", "auxiliary_signals", "default_slice", "target", "depends_on")
INDICES = "_indices"
NO_AXIS = "."


def pointers(group: h5py.Group) -> set[str]:
    """The attributes that name the group's members."""
    if "NX_class" not in group.attrs and "signal" not in group.attrs:
        return {"default"}
    return {*OF_GROUPS, "axes", *(name for name in group.attrs if str(name).endswith(INDICES))}


def point_to(
    result: h5py.Dataset, parents: Sequence[tuple[h5py.Group, h5py.Group]], change: Change, copier: VariableCopier
) -> None:
    """`parents` pairs groups of the source with those of the result."""
    theirs, ours = parents[-1]
    source = change.source
    if "signal" in source.attrs:  # the older convention, which names the axes on the field
        result.attrs.pop("axes", None)
    is_plot = "signal" in theirs.attrs or attribute_words(theirs, "NX_class") == ["NXdata"]
    if not is_plot or ours != result.parent:
        return
    write_text(ours, "signal", posixpath.basename(result.name), like=theirs)
    for old, new in parents[:-1]:
        if "default" in old.attrs:
            write_text(new, "default", posixpath.relpath(result.name, new.name).split("/")[0], like=old)
    signal = theirs.get(attribute_text(theirs, "signal") or source.name)
    if isinstance(signal, h5py.Dataset) and signal.shape == source.shape:
        _carry_axes(theirs, ours, change, copier)


def _carry_axes(theirs: h5py.Group, ours: h5py.Group, change: Change, copier: VariableCopier) -> None:
    holder = theirs if "axes" in theirs.attrs else change.source
    names = [name.strip() for text in attribute_texts(holder, "axes") for name in re.split("[:,]", text)]
    in_order = names if len(names) == change.source.ndim else []
    spans = {name: [axis for axis, other in enumerate(names) if other == name] for name in in_order}
    for key in filter(lambda key: str(key).endswith(INDICES), theirs.attrs):
        spans[key.removesuffix(INDICES)] = list(map(int, re.findall(r"\d+", attribute_text(theirs, key))))
    places = {origin.axis: place for place, origin in enumerate(change.origins) if origin}
    axes = [NO_AXIS] * len(change.origins)
    for name, span in spans.items():
        field = theirs.get(name) if name else None
        if isinstance(field, h5py.Dataset) and (made := _axis(field, name, span, ours, change, copier)) is not None:
            ours.attrs[made + INDICES] = np.squeeze([places[axis] for axis in span])
            for axis in span:
                if name in (in_order[axis : axis + 1] or names):
                    axes[places[axis]] = made
    if names:
        ours.attrs["axes"] = axes


def _axis(
    field: h5py.Dataset, name: str, span: list[int], group: h5py.Group, change: Change, copier: VariableCopier
) -> str | None:
    """The name of an axis's values on the result's grid, if they can be had there."""
    if field.ndim != len(span):
        return None
    origins, values = [], field
    if change.is_series and not change.across_files and 0 in span:
        values = copier.along_series(field, span.index(0))
    if values is None:
        return None
    for own, axis in enumerate(span):
        origin = change.origin_on(axis)
        if origin is None or (extra := values.shape[own] - change.shape[axis]) not in (0, 1):
            return None
        # A histogram's axis has one more value: its edges, which lie half a step around the outputs.
        first = origin.first + extra * (1 - origin.step) / 2
        origins.append(origin._replace(axis=own, first=first, length=origin.length + extra))
    made = copier.variable(field, tuple(origins), group, change, name=posixpath.basename(name), values=values)
    return None if made is None else str(posixpath.basename(made.name))
