"""A variable's dimensions, as NetCDF-4 keeps them in HDF5, and where a result's axes lie on them."""

from collections.abc import Iterator

import h5py
import numpy as np

from hpcwino.planning.boxes import Shape
from hpcwino.storage.hdf5.lookup import BARE_DIMENSION, attribute_words
from hpcwino.storage.hdf5.netcdf import scales_of
from hpcwino.storage.layout import Origin, Origins


def unchanged(shape: Shape | None) -> tuple[Origin, ...]:
    return tuple(Origin(axis, 0, 1, length) for axis, length in enumerate(shape or ()))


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
    return " ".join(attribute_words(scale, "NAME")).startswith(BARE_DIMENSION)


def is_unlimited(dataset: h5py.Dataset, origin: Origin | None) -> bool:
    scale = scale_of(dataset, origin.axis) if origin else None
    return scale is not None and scale.maxshape[0] is None


def max_shape(dataset: h5py.Dataset, origins: Origins, shape: tuple[int, ...]) -> tuple[int | None, ...] | None:
    """For `create_dataset`: None unless an axis comes from an unlimited dimension."""
    sides = tuple(None if is_unlimited(dataset, origin) else side for origin, side in zip(origins, shape, strict=True))
    return sides if None in sides else None
