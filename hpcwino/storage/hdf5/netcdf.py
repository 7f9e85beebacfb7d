"""What NetCDF-4 reads into an HDF5 dataset without saying so in an attribute."""

import contextlib
from collections.abc import Iterator

import h5py

from hpcwino.planning.boxes import Shape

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
