"""The memory that operations run in: their scratch and their outputs."""

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcwino.planning.geometry import round_up

HUGE_PAGE = 2 << 20
LONGEST_LINE = 256
LEAST_ALIGNED = 1 << 16  # values; for fewer, aligning takes longer than it saves


class _Scratch(threading.local):
    area = np.empty(0, np.uint8)


_scratch = _Scratch()


def scratch(size: int) -> NDArray[np.uint8]:
    """At least `size` bytes, kept between calls and shared by all operations of this Python thread."""
    if _scratch.area.size < size:
        _scratch.area = _Scratch.area
        # NumPy asks for huge pages from 4 MiB on.
        alignment = HUGE_PAGE if size >= HUGE_PAGE // 2 else 4096
        _scratch.area = _aligned(np.zeros(round_up(size, alignment) + alignment, np.uint8), alignment)
    return _scratch.area


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Like numpy.empty, whose arrays start inside a cache line, so that each vector stored would touch two."""
    if (values := math.prod(shape)) < LEAST_ALIGNED:
        return np.empty(shape, dtype)
    return _aligned(np.empty(values + LONGEST_LINE // dtype.itemsize, dtype), LONGEST_LINE).reshape(shape)


def _aligned(values: NDArray[Any], alignment: int) -> NDArray[Any]:
    """All but `alignment` bytes of them, from an address that it divides."""
    start = -values.ctypes.data % alignment // values.itemsize
    return values[start : start + values.size - alignment // values.itemsize]
