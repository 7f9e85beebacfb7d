"""What a file says that the axes of a dataset are."""

import contextlib
import json
import posixpath

import h5py

from hpcwino.storage.hdf5.files import attribute_text
from hpcwino.storage.hdf5.netcdf import scales_of
from hpcwino.storage.protocols import Labels

NAMES = {
    "x": ("x", "lon", "longitude"),
    "y": ("y", "lat", "latitude"),
    "z": ("z",),
    "c": ("c", "channel", "channels"),
}
LETTERS = {name: letter for letter, names in NAMES.items() for name in names}


def labels_of(dataset: h5py.Dataset) -> Labels:
    axes = dataset.ndim
    if len(tags := _tags(dataset)) == axes:
        return Labels(_letters(tags), are_tags=True)
    names = {axis: posixpath.basename(scale.name) for axis, scale in scales_of(dataset)}
    if "DIMENSION_LABELS" in dataset.attrs:
        with contextlib.suppress(RuntimeError, OSError, UnicodeError):
            names |= {axis: scales.label for axis, scales in enumerate(dataset.dims) if scales.label}
    return Labels(_letters([names.get(axis, "") for axis in range(axes)]))


def _tags(dataset: h5py.Dataset) -> list[str]:
    """VIGRA's JSON, which ilastik writes, or a letter for each axis."""
    text = attribute_text(dataset, "axistags")
    try:
        return list(text) if text.isalpha() else [str(axis["key"]) for axis in json.loads(text)["axes"]]
    except (ValueError, KeyError, TypeError):
        return []


def _letters(names: list[str]) -> str:
    letters = "".join(LETTERS.get(name.lower(), "n") for name in names)
    return "" if any(letters.count(letter) > 1 for letter in NAMES) else letters
