"""Metadata is carried from one HDF5 file to another, by one set of rules. Other formats are translated for that."""

import contextlib
import json
import posixpath
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcwino.planning.boxes import pieces, slices, whole
from hpcwino.storage.description import Description, Variable
from hpcwino.storage.hdf5.files import attribute_texts, create_file, open_file
from hpcwino.storage.hdf5.lookup import find_dataset, links
from hpcwino.storage.hdf5.netcdf import BARE_DIMENSION, NOT_A_COORDINATE, is_bare, scale_of
from hpcwino.storage.hdf5.source import Hdf5Source
from hpcwino.storage.protocols import Source

PIECE_VALUES = 2**22
TEXT_KINDS = "OSTU"
STRUCTURE = re.compile("CLASS|NAME|DIMENSION_(LIST|LABELS)|REFERENCE_LIST|_Netcdf4.*")  # they tie scales to datasets


@contextlib.contextmanager
def opened(source: Source) -> Iterator[tuple[h5py.File, h5py.Dataset]]:
    """A source's file and dataset. For one without metadata, both are None."""
    if isinstance(source, Hdf5Source):
        with open_file(source.address.file) as file:
            yield file, find_dataset(file, str(source.address.name))
    elif described := source.description():
        with tempfile.TemporaryDirectory() as folder, create_file(Path(folder, "stand-in.h5")) as file:
            yield file, _stand_in(file, *described)
    else:
        yield None, None


def _stand_in(file: h5py.File, name: str, description: Description) -> h5py.Dataset:
    """The described array has no values there."""
    for path, attributes in description.groups.items():
        _write_attributes(file.require_group(path), attributes)
    variables = {
        path: variable
        for path, variable in description.variables.items()
        if variable.values.dtype.kind in f"biuf{TEXT_KINDS}"
    }
    for path, (_, attributes, values) in variables.items():
        is_text = values.dtype.kind in TEXT_KINDS
        dataset = file.create_dataset(
            path, values.shape, h5py.string_dtype() if is_text else values.dtype, track_order=True
        )
        for piece in pieces(whole(values.shape), PIECE_VALUES) if path != name else ():
            dataset[slices(piece)] = np.asarray(values[slices(piece)], object if is_text else None)
        _write_attributes(dataset, attributes)
    for path, variable in variables.items():
        for axis, dimension in enumerate(variable.dimensions):
            if dimension and (len(variables) == 1 or not _attach(file[path], axis, dimension, variables)):
                file[path].dims[axis].label = dimension
    return file[name]


def _attach(dataset: h5py.Dataset, axis: int, dimension: str, variables: Mapping[str, Variable]) -> bool:
    """Whether the dimension could be made a scale, as in NetCDF."""
    path, length = posixpath.join(dataset.parent.name, dimension), dataset.shape[axis]
    if "/" in dimension or dimension == "." or (path in variables and variables[path].dimensions != (dimension,)):
        return False
    if path not in dataset.file:
        dataset.file.create_dataset(path, (length,), "f4").make_scale(f"{BARE_DIMENSION}{length:10d}")
    if getattr(scale := dataset.file[path], "shape", None) != (length,):
        return False
    if not scale.is_scale:
        scale.make_scale(dimension)
    if scale != dataset:
        dataset.dims[axis].attach_scale(scale)
    return True


def _write_attributes(node: h5py.HLObject, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        items = value if isinstance(value, list) else [value]
        is_text = all(isinstance(item, str) and "\0" not in item for item in items)
        is_numbers = all(type(item) in (int, float) for item in items) and np.array(items).dtype.kind in "iuf"
        if name and not STRUCTURE.fullmatch(name):
            if name == "_FillValue" and is_numbers and isinstance(node, h5py.Dataset) and node.dtype.kind in "iuf":
                with np.errstate(all="ignore"):
                    value = np.array(items).astype(node.dtype)  # NetCDF insists on that type
            node.attrs[name] = value if items and (is_text or is_numbers) else _as_json(value)


def _as_json(value: Any) -> str:
    """For what HDF5 has no type for. The line's end tells it from text that only looks like JSON."""
    return f"{json.dumps(value)}\n"


def description_of(file: h5py.File) -> Description:
    """Of a file that `carry_over` has filled. Its values can be read while it is open."""
    description = Description({}, {"/": _read_attributes(file)})
    for path in links(file):
        if isinstance(node := file[path], h5py.Group):
            description.groups[path] = _read_attributes(node)
        elif isinstance(node, h5py.Dataset) and not (node.is_scale and is_bare(node)) and node.shape is not None:
            is_text = h5py.check_string_dtype(node.dtype)
            if not is_text and node.dtype.kind not in "biufc":
                raise TypeError(f"a Zarr result cannot hold {path}, which is neither numbers nor text.")
            values = node.asstr(errors="replace") if is_text else node
            dimensions = tuple(_dimension_name(node, axis) for axis in range(node.ndim))
            description.variables[path.replace(NOT_A_COORDINATE, "")] = Variable(
                dimensions, _read_attributes(node), values
            )
    return description


def _dimension_name(dataset: h5py.Dataset, axis: int) -> str | None:
    if (scale := scale_of(dataset, axis)) is None:
        return str(dataset.dims[axis].label) or None
    name: str = posixpath.basename(scale.name)
    return None if is_bare(scale) and name == f"axis_{axis}" else name


def _read_attributes(node: h5py.HLObject) -> dict[str, Any]:
    """Those that JSON can hold."""
    attributes = {}
    for name in node.attrs:
        if isinstance(name, str) and not STRUCTURE.fullmatch(name):
            kind = np.asarray(node.attrs[name]).dtype.kind
            if kind in "biuf":
                values = np.asarray(node.attrs[name])
                attributes[name] = values.item() if values.shape == (1,) else values.tolist()
            elif kind in TEXT_KINDS and not isinstance(node.attrs[name], h5py.Empty):
                texts = attribute_texts(node, name)
                attributes[name] = _from_json(texts[0]) if len(texts) == 1 else texts
    return attributes


def _from_json(text: str) -> Any:
    with contextlib.suppress(ValueError):
        if _as_json(value := json.loads(text)) == text:
            return value
    return text
