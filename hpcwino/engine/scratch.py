"""Aligned memory that is kept between uses, since fresh pages cost more than filling them."""

import math
import mmap
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hpcwino.engine.constants import LONGEST_LINE

PAGE = mmap.PAGESIZE
HUGE_PAGE = 2 << 20
LEAST_ALIGNED = 1 << 16  # values; for fewer, aligning takes longer than it saves


class Buffer:
    """Serves one array after another, each from the start of a page."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._values = np.empty(0, dtype)

    def shaped(self, shape: Sequence[int]) -> NDArray[Any]:
        size, dtype = math.prod(shape), self._values.dtype
        if size > self._values.size:
            self._values = np.empty(0, dtype)  # so that old and new never take memory together
            self._values = _aligned(np.empty, size, dtype, PAGE)
        return self._values[:size].reshape(shape)


class _Scratch(threading.local):
    area = np.empty(0, np.uint8)


_scratch = _Scratch()


def scratch(size: int) -> NDArray[np.uint8]:
    """At least `size` bytes, shared by all operations of this Python thread."""
    if _scratch.area.size < size:
        _scratch.area = _Scratch.area
        # NumPy asks for huge pages from 4 MiB on.
        alignment = HUGE_PAGE if size >= HUGE_PAGE // 2 else PAGE
        _scratch.area = _aligned(np.zeros, size + -size % alignment, _Scratch.area.dtype, alignment)
    return _scratch.area


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Like numpy.empty, whose arrays start inside a cache line, so that each vector stored would touch two."""
    if (size := math.prod(shape)) < LEAST_ALIGNED:
        return np.empty(shape, dtype)
    return _aligned(np.empty, size, dtype, LONGEST_LINE).reshape(shape)


def _aligned(allocate: Any, size: int, dtype: np.dtype[Any], alignment: int) -> NDArray[Any]:
    memory: NDArray[np.uint8] = allocate(size * dtype.itemsize + alignment, np.uint8)
    return memory[-memory.ctypes.data % alignment :][: size * dtype.itemsize].view(dtype)
