"""How NetCDF-4 keeps variables and their dimensions in HDF5."""

import contextlib
from collections.abc import Iterator

import h5py
import numpy as np

from hpcwino.planning.boxes import Shape
from hpcwino.storage.hdf5.files import attribute_text
from hpcwino.storage.layout import Origin, Origins

# Bytes have too few values to spare one.
DEFAULT_FILLS: dict[str, int | float] = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
MARKS = ("_NCProperties", "_nc3_strict", "_Netcdf4Dimid", "_Netcdf4Coordinates")
# NetCDF's mark for a variable that has the name of a dimension, and for a dimension that is no variable.
NOT_A_COORDINATE = "_nc4_non_coord_"
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
COMPANIONS = ("coordinates", "bounds", "grid_mapping", "climatology", "cell_measures", "formula_terms")
SUFFIXES = (".nc", ".nc4")


def is_netcdf(dataset: h5py.Dataset) -> bool:
    """Files from before NetCDF 4.4.1 have no mark at their root."""
    nodes = [dataset.file, dataset, *(scale for _, scale in scales_of(dataset))]
    return (
        dataset.file.filename.lower().endswith(SUFFIXES)
        or any(mark in node.attrs for node in nodes for mark in MARKS)
        or (len(nodes) > 2 and has_own_fill(dataset) and dataset.fillvalue == _fill_for_type(dataset))
    )


def default_fill(dataset: h5py.Dataset) -> int | float | None:
    """What marks a missing value if no `_FillValue` does."""
    return _fill_for_type(dataset) if is_netcdf(dataset) else None


def _fill_for_type(dataset: h5py.Dataset) -> int | float | None:
    return DEFAULT_FILLS.get(dataset.dtype.str[1:])


def has_own_fill(dataset: h5py.Dataset) -> bool:
    """Whether its writer chose HDF5's fill value."""
    return bool(dataset.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED)


def scales_of(dataset: h5py.Dataset) -> Iterator[tuple[int, h5py.Dataset]]:
    """Each axis that has a dimension scale, with the first."""
    if dataset.is_scale:
        yield 0, dataset
    elif "DIMENSION_LIST" in dataset.attrs:
        for axis, scales in enumerate(dataset.dims):
            # Copying a dataset between files leaves references that lead nowhere.
            with contextlib.suppress(RuntimeError, KeyError, OSError):
                if len(scales) and scales[0].name:
                    yield axis, scales[0]


def full_shape(dataset: h5py.Dataset) -> Shape:
    """An unlimited dimension is as long as its longest variable. The others end in fill values."""
    shape = list(dataset.shape or ())
    if is_netcdf(dataset):
        for axis, scale in scales_of(dataset):
            if scale.maxshape[:1] == (None,):
                shape[axis] = max(shape[axis], len(scale), *_attached_lengths(scale))
    return tuple(shape)


def _attached_lengths(scale: h5py.Dataset) -> Iterator[int]:
    for reference, axis in scale.attrs.get("REFERENCE_LIST", ()):
        with contextlib.suppress(RuntimeError, KeyError, OSError, ValueError):
            yield scale.file[reference].shape[axis]


def ancestors(node: h5py.HLObject) -> Iterator[h5py.Group]:
    """The nearest first."""
    while node.name != "/":
        yield (node := node.parent)


def scale_of(dataset: h5py.Dataset, axis: int) -> h5py.Dataset | None:
    """The dataset that stands for an axis's dimension."""
    scale = _scale_by_number(dataset, axis) if dataset.is_scale and axis else dict(scales_of(dataset)).get(axis)
    return scale if scale is not None and scale.ndim else None


def _scale_by_number(dataset: h5py.Dataset, axis: int) -> h5py.Dataset | None:
    """HDF5 attaches no scale to a scale, so NetCDF numbers the dimensions of one that has several."""
    numbers = np.ravel(dataset.attrs.get("_Netcdf4Coordinates", ()))[axis : axis + 1].tolist()
    nodes = (node for group in ancestors(dataset) for node in group.values() if isinstance(node, h5py.Dataset))
    scales = (node for node in nodes if node.is_scale and "_Netcdf4Dimid" in node.attrs)
    return next((scale for scale in scales if scale.attrs["_Netcdf4Dimid"] in numbers), None)


def is_bare(scale: h5py.Dataset) -> bool:
    return attribute_text(scale, "NAME").startswith(BARE_DIMENSION)


def is_unlimited(dataset: h5py.Dataset, origin: Origin | None) -> bool:
    scale = scale_of(dataset, origin.axis) if origin else None
    return scale is not None and scale.maxshape[0] is None


def max_shape(dataset: h5py.Dataset, origins: Origins, shape: tuple[int, ...]) -> tuple[int | None, ...] | None:
    """For `create_dataset`: None unless an axis comes from an unlimited dimension."""
    sides = tuple(None if is_unlimited(dataset, origin) else side for origin, side in zip(origins, shape, strict=True))
    return sides if None in sides else None
