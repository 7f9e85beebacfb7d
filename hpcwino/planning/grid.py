"""A grid of blocks over an array."""

import math
from dataclasses import dataclass
from functools import cached_property

from hpcwino.planning.boxes import Box, Shape, ceil_div


@dataclass(frozen=True)
class Grid:
    """Equal boxes over an array, cut short at its far ends, and numbered in storage order."""

    shape: Shape
    extents: Shape

    @cached_property
    def counts(self) -> Shape:
        return tuple(map(ceil_div, self.shape, self.extents))

    @cached_property
    def blocks(self) -> int:
        return math.prod(self.counts)

    def position(self, block: int) -> Shape:
        places = []
        for count in reversed(self.counts):
            block, place = divmod(block, count)
            places.append(place)
        return tuple(reversed(places))

    def box(self, block: int) -> Box:
        sides = zip(self.position(block), self.extents, self.shape, strict=True)
        return tuple(range(place * side, min((place + 1) * side, length)) for place, side, length in sides)
