"""The conventions of xarray and of OME for a Zarr array's axes, coordinates and missing values."""

import base64
import contextlib
import posixpath
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hpcwino.storage.description import Description, Variable, even_coordinate
from hpcwino.storage.hdf5.netcdf import COMPANIONS
from hpcwino.storage.zarr.library import is_array, is_node, open_node

DIMENSIONS = "_ARRAY_DIMENSIONS"  # Zarr 2 has no place for them
# They describe the arrays of this store.
OF_THE_STORE = {
    DIMENSIONS,
    "ome",
    "multiscales",
    "omero",
    "labels",
    "image-label",
    "plate",
    "well",
    "bioformats2raw.layout",
}
OME_AXES = {"t": "time", "time": "time", "c": "channel", "channel": "channel", "z": "space", "y": "space", "x": "space"}
OME_UNITS = {
    **dict.fromkeys(("µm", "um", "micron", "microns"), "micrometer"),
    **{"nm": "nanometer", "mm": "millimeter", "cm": "centimeter", "m": "meter"},
    **{"ms": "millisecond", "s": "second", "sec": "second", "min": "minute", "h": "hour"},
}
FILL = struct.Struct("<d")


def multiscale_of(group: Any) -> Any:
    """OME's description of an image at several resolutions, or None."""
    attributes = dict(group.attrs)
    with contextlib.suppress(LookupError, TypeError, AttributeError):
        multiscale = attributes.get("ome", attributes)["multiscales"][0]
        return multiscale if multiscale["datasets"][0]["path"] else None
    return None


def ome_level(folder: Path) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The axes of the array in this folder, and the transformations of its indices, if it is a level of an image."""
    for parent in _groups_above(folder):
        with contextlib.suppress(LookupError, TypeError):
            image = multiscale_of(open_node(parent))
            for level in (each for each in image["datasets"] if parent / each["path"] == folder):
                # Before version 0.3 the axes were fixed, and in it they were names.
                axes = ({"name": axis} if isinstance(axis, str) else axis for axis in image.get("axes", "tczyx"))
                transformations = (
                    each for part in (level, image) for each in part.get("coordinateTransformations", ())
                )
                return [{**axis, "name": str(axis["name"])} for axis in axes], list(transformations)
    return [], []


def _groups_above(folder: Path) -> Iterator[Path]:
    while is_node(folder := folder.parent) and folder != folder.parent:
        yield folder


def dimensions_of(array: Any) -> tuple[str | None, ...]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get(DIMENSIONS)
    is_sound = isinstance(names, list | tuple) and len(names) == array.ndim
    return (
        tuple(name if name and isinstance(name, str) else None for name in names) if is_sound else (None,) * array.ndim
    )


def attributes_of(node: Any) -> dict[str, Any]:
    """With `_FillValue` as xarray means it: in Zarr 2 the array's own fill value, and in Zarr 3 encoded."""
    attributes = {name: value for name, value in node.attrs.items() if name not in OF_THE_STORE}
    if is_array(node) and node.dtype.kind in "iuf":
        if node.metadata.zarr_format == 2 and DIMENSIONS in node.attrs and node.metadata.fill_value is not None:
            attributes["_FillValue"] = node.metadata.fill_value.item()
        elif isinstance(fill := attributes.get("_FillValue"), str):
            with contextlib.suppress(ValueError, struct.error):
                [attributes["_FillValue"]] = FILL.unpack(base64.b64decode(fill, validate=True))
    return attributes


def for_xarray(variable: Variable) -> Variable:
    """The reverse of `attributes_of`."""
    attributes = dict(variable.attributes)
    fill = attributes.pop("_FillValue", None)
    if isinstance(fill, int | float) and variable.values.dtype.kind in "iuf":
        is_float = variable.values.dtype.kind == "f"
        attributes["_FillValue"] = base64.b64encode(FILL.pack(fill)).decode() if is_float else fill
    return variable._replace(attributes=attributes)


def names_in(array: Any) -> list[str]:
    """Of the arrays that describe this one, if they exist."""
    texts = (array.attrs.get(attribute) for attribute in COMPANIONS)
    words = (word for text in texts if isinstance(text, str) for word in text.replace(":", " ").split())
    return [name for name in (*dimensions_of(array), *words) if name and "/" not in name and name not in (".", "..")]


def describe_array(folder: Path) -> tuple[str, Description]:
    """The array's path in its store, and all that describes it."""
    root = [folder, *_groups_above(folder)][-1]
    group = posixpath.normpath(f"/{folder.parent.relative_to(root)}") if root != folder else "/"
    groups: dict[str, Mapping[str, Any]] = {
        posixpath.normpath(f"/{each.relative_to(root)}"): attributes_of(open_node(each))
        for each in _groups_above(folder)
    }
    variables, waiting = {}, [folder.name]
    while waiting:
        name = waiting.pop(0)
        path, is_beside = posixpath.join(group, name), root != folder or name == folder.name
        if (
            path not in variables
            and is_beside
            and is_node(folder.parent / name)
            and is_array(array := open_node(folder.parent / name))
        ):
            variables[path] = Variable(dimensions_of(array), attributes_of(array), array)
            waiting += names_in(array)
    main = posixpath.join(group, folder.name)
    axes, transformations = ome_level(folder)
    if len(axes) == len(shape := variables[main].values.shape):
        variables[main] = variables[main]._replace(dimensions=tuple(axis["name"] for axis in axes))
        first, step = np.zeros(len(shape)), np.ones(len(shape))
        with contextlib.suppress(ValueError, TypeError, AttributeError):
            for each in transformations:
                first, step = first * each.get("scale", 1) + each.get("translation", 0), step * each.get("scale", 1)
            for axis, length, start, size in zip(axes, shape, first, step, strict=True) if transformations else ():
                if axis.get("type") != "channel":
                    coordinate = even_coordinate(axis["name"], length, start, size, axis.get("unit"))
                    variables.setdefault(posixpath.join(group, axis["name"]), coordinate)
    return main, Description(variables, groups)


def as_ome_image(name: str, variables: Mapping[str, Variable]) -> dict[str, Any]:
    """Attributes that make an array's group an OME image, if its axes and its coordinates allow that."""
    group, dimensions = posixpath.dirname(name), variables[name].dimensions
    kinds = [OME_AXES.get(str(dimension), "") for dimension in dimensions]
    orders = [
        [*time, *channel, *["space"] * count]
        for time in ([], ["time"])
        for channel in ([], ["channel"])
        for count in (2, 3)
    ]
    if kinds not in orders:
        return {}
    axes, scale, translation = [], [], []
    for dimension, kind in zip(dimensions, kinds, strict=True):
        coordinate = variables.get(posixpath.join(group, str(dimension))) if kind != "channel" else None
        values, unit = (
            (coordinate.values[...], coordinate.attributes.get("units")) if coordinate else (np.arange(2), None)
        )
        if values.dtype.kind not in "iuf" or (coordinate and "scale_factor" in coordinate.attributes):
            return {}
        step = (float(values[-1]) - float(values[0])) / (len(values) - 1) if len(values) > 1 else 1.0
        unit = OME_UNITS.get(unit, unit) if isinstance(unit, str) and len(values) > 1 else None
        if not step > 0 or not np.allclose(np.diff(values), step, rtol=1e-3, atol=0) or (unit and not unit.isalpha()):
            return {}
        axes.append({"name": dimension, "type": kind} | ({"unit": unit} if unit else {}))
        scale.append(step)
        translation.append(float(values[0]))
    transformations = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": translation}]
    level = {"path": posixpath.basename(name), "coordinateTransformations": transformations}
    return {"ome": {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}}
