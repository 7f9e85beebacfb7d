"""Whole small arrays, such as filters, from any source."""

import math

import numpy as np

from hpcwino.planning.boxes import Array, Shape, whole
from hpcwino.storage.address import Address
from hpcwino.storage.npy import NpySource
from hpcwino.storage.sources import Selection, open_source

MAX_WEIGHTS = 2**28


def check_size(shape: Shape, label: str) -> None:
    if math.prod(shape) > MAX_WEIGHTS:
        raise ValueError(f"{label} has the shape {shape}, but weights are limited to {MAX_WEIGHTS:,} values.")


def read_array(selection: Selection | Address) -> Array:
    source = open_source(str(selection))
    check_size(source.shape, str(source.address))
    if source.doubt:
        raise ValueError(f"{source.address} has values that were never written, but weights must be whole.")
    dtype = np.float64 if source.is_packed else np.promote_types(source.dtype, np.float32)
    array = np.empty(source.shape, source.dtype if isinstance(source, NpySource) else dtype)  # as `np.load` gives it
    with source.open() as reader:
        if missing := reader.read(whole(source.shape), array, whole(source.shape)):
            raise ValueError(f"{missing:,} values of {source.address} are missing, but weights must be whole.")
        reader.check_unchanged()
    return array
