"""How a result lies on the disk, and where its axes lie on its source's."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hpcwino.planning.boxes import Box, Shape, ceil_div, round_up

COMPRESSIONS = ("gzip", "zstd")
CHECKSUM_TYPE = np.dtype("<u4")


@dataclass(frozen=True)
class DatasetLayout:
    name: str
    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape | None
    compression: str | None
    keep_bits: int | None = None  # of the mantissa
    block: Shape = ()  # each is written at once, and has a checksum. A job's datasets have the same number of them

    @property
    def block_counts(self) -> Shape:
        return tuple(map(ceil_div, self.shape, self.block))

    def block_box(self, number: int) -> Box:
        sides = zip(map(int, np.unravel_index(number, self.block_counts)), self.block, self.shape, strict=True)
        return tuple(range(place * side, min((place + 1) * side, length)) for place, side, length in sides)

    @property
    def chunk_counts(self) -> Shape:
        return tuple(map(ceil_div, self.shape, self.chunks or ()))

    @property
    def chunk_count(self) -> int:
        return math.prod(self.chunk_counts)

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks or ()) * self.dtype.itemsize

    @property
    def raw_bytes(self) -> int:
        """The size without compression. Chunks at the edges are stored whole."""
        sides = map(round_up, self.shape, self.chunks) if self.chunks else self.shape
        return math.prod(sides) * self.dtype.itemsize

    def chunk_number(self, corner: Sequence[int]) -> int:
        number = 0
        for at, side, length in zip(corner, self.chunks or (), self.shape, strict=True):
            number = number * ceil_div(length, side) + at // side
        return number


def first_chunks(layouts: Sequence[DatasetLayout]) -> list[int]:
    """Chunks are numbered through all datasets. This is the first number of each, and then their count."""
    return list(itertools.accumulate((layout.chunk_count for layout in layouts), initial=0))


class Origin(NamedTuple):
    """Index i of an axis of the result lies at first + i * step on an axis of the source."""

    axis: int
    first: float
    step: float
    length: int

    @property
    def last(self) -> float:
        return self.first + (self.length - 1) * self.step

    def is_within(self, length: int) -> bool:
        """Whether each index falls on a value of the source."""
        is_inside = not self.length or 0 <= min(self.first, self.last) <= max(self.first, self.last) < length
        return self.first % 1 == 0 and self.step % 1 == 0 and is_inside


Origins = tuple[Origin | None, ...]


def unchanged(shape: Shape | None) -> tuple[Origin, ...]:
    return tuple(Origin(axis, 0, 1, length) for axis, length in enumerate(shape or ()))
