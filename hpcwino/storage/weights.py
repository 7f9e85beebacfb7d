"""Whole small arrays, such as filters, from a dataset or a .npy file."""

import math
import os

import numpy as np
from numpy.lib import format as npy

from hpcwino.planning.boxes import Array, Shape, whole
from hpcwino.storage.address import Address
from hpcwino.storage.formats import describe_source
from hpcwino.storage.hdf5.lookup import check_numbers

MAX_WEIGHTS = 2**28


def check_size(shape: Shape, label: str) -> None:
    if math.prod(shape) > MAX_WEIGHTS:
        raise ValueError(f"{label} has the shape {shape}, but weights are limited to {MAX_WEIGHTS:,} values.")


def read_array(address: Address) -> Array:
    if address.file.suffix.lower() == ".npy":
        return _read_npy(address)
    source = describe_source(address)
    check_size(source.shape, str(source.address))
    if source.doubt:
        raise ValueError(f"{source.address} has values that were never written, but weights must be whole.")
    array = np.empty(source.shape, np.float64 if source.is_packed else np.promote_types(source.dtype, np.float32))
    with source.open() as reader:
        if missing := reader.read(whole(source.shape), array, whole(source.shape)):
            raise ValueError(f"{missing:,} values of {source.address} are missing, but weights must be whole.")
        reader.check_unchanged()
    return array


def _read_npy(address: Address) -> Array:
    damaged = ValueError(f"{address.file} is not a whole .npy file of numbers.")
    with open(address.file, "rb") as stream:
        try:
            is_first = npy.read_magic(stream) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
        except (ValueError, EOFError):
            raise damaged from None
        check_numbers(dtype, shape, str(address))
        check_size(shape, str(address))
        if min(shape) < 0 or os.fstat(stream.fileno()).st_size < stream.tell() + math.prod(shape) * dtype.itemsize:
            raise damaged
    array: Array = np.load(address.file)
    return array
