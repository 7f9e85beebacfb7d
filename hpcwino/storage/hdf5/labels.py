"""What a file says that the axes of a dataset are."""

import contextlib
import json
import posixpath

import h5py

from hpcwino.storage.hdf5.files import attribute_text
from hpcwino.storage.hdf5.netcdf import scales_of
from hpcwino.storage.protocols import Labels


def labels_of(dataset: h5py.Dataset) -> Labels:
    axes = dataset.ndim
    if len(tags := _tags(dataset)) == axes:
        return Labels.of(tags, are_tags=True)
    names = {axis: posixpath.basename(scale.name) for axis, scale in scales_of(dataset)}
    if "DIMENSION_LABELS" in dataset.attrs:
        with contextlib.suppress(RuntimeError, OSError, UnicodeError):
            names |= {axis: scales.label for axis, scales in enumerate(dataset.dims) if scales.label}
    return Labels.of([names.get(axis, "") for axis in range(axes)])


def _tags(dataset: h5py.Dataset) -> list[str]:
    """VIGRA's JSON, which ilastik writes, or a letter for each axis."""
    text = attribute_text(dataset, "axistags")
    try:
        return list(text) if text.isalpha() else [str(axis["key"]) for axis in json.loads(text)["axes"]]
    except (ValueError, KeyError, TypeError):
        return []
