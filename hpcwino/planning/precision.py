"""Which type data is computed in."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)


def compute_dtype(dtype: DTypeLike, name: str = "the data") -> np.dtype[Any]:
    """float64 for float64 data of either byte order, float32 for all other real data."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {dtype}.")
    return FLOAT64 if dtype.kind == "f" and dtype.itemsize == 8 else FLOAT32
