"""The scratch memory that operations run in."""

import threading

import numpy as np
from numpy.typing import NDArray

HUGE_PAGE = 2 << 20


class _Scratch(threading.local):
    area = np.empty(0, np.uint8)


_scratch = _Scratch()


def scratch(size: int) -> NDArray[np.uint8]:
    """At least `size` bytes, kept between calls and shared by all operations of this Python thread."""
    if _scratch.area.size < size:
        _scratch.area = _Scratch.area
        # NumPy asks for huge pages from 4 MiB on.
        alignment = HUGE_PAGE if size >= HUGE_PAGE // 2 else 4096
        size = -(-size // alignment) * alignment
        area = np.zeros(size + alignment, np.uint8)
        start = -area.ctypes.data % alignment
        _scratch.area = area[start : start + size]
    return _scratch.area
