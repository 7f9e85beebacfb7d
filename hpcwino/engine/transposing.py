"""Copies between arrays that are contiguous along different axes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcwino.engine import current_isa, load_engine

AXES = 5


def copy_transposed(target: NDArray[Any], source: NDArray[Any], threads: int = 1) -> bool:
    """Copy, if the engine can: into floats, with a vector's worth along both axes. Another type is converted whole."""
    if target.dtype not in (np.float32, np.float64) or not (target.flags.aligned and source.flags.aligned):
        return False
    target, source = target.squeeze(), source.squeeze()
    if target.ndim > AXES or target.itemsize not in target.strides or source.itemsize not in source.strides:
        return False
    rows, columns = source.strides.index(source.itemsize), target.strides.index(target.itemsize)
    engine = load_engine(current_isa(), target.dtype)
    if rows == columns or target.shape[rows] * target.itemsize < 16 or target.shape[columns] < engine.lanes:
        return False
    source = source.astype(target.dtype, order="K", copy=False)
    if source.strides[rows] != source.itemsize:  # a broadcast axis took its place
        return False
    order = (*(axis for axis in range(target.ndim) if axis != rows and axis != columns), rows, columns)
    padding = (None,) * (AXES - target.ndim)
    engine.copy_transposed(target.transpose(order)[padding], source.transpose(order)[padding], threads)
    return True
