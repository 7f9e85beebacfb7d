"""The Winograd transforms that the engine was built with."""

import functools
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcwino.engine import available_isas, load_engine
from hpcwino.planning.windows import Window


class Transform(NamedTuple):
    """F(outputs, taps) along one axis."""

    kind: int  # its number in the engine
    outputs: int
    taps: int
    stride: int

    @property
    def points(self) -> int:
        return (self.outputs - 1) * self.stride + self.taps

    @property
    def filter_matrix(self) -> NDArray[np.float64]:
        """G."""
        return _matrices(self.kind)[1]

    @property
    def matrices(self) -> list[NDArray[np.float64]]:
        """Bᵀ, G and Aᵀ."""
        return _matrices(self.kind)

    @property
    def amplifications(self) -> NDArray[np.float64]:
        """(output, input): the variance that an input of 1 adds, under taps of 1, by a relative error of 1 a point."""
        return _amplifications(self.kind)


Tile = tuple[Transform, ...]  # along z, y and x


def transforms_for(axis: Window) -> tuple[Transform, ...]:
    if axis.stride > 1 and axis.dilation > 1:
        return ()
    if axis.taps == 1 and axis.stride > 1:
        return _catalogue()[1, 1][:1]
    return _catalogue().get((axis.taps, axis.stride), ())


def named_tile(axes: Sequence[Window], side: int) -> Tile:
    """The tile of algorithm="winograd:side"."""
    tile = []
    for number, axis in enumerate(axes):
        choices = transforms_for(axis)
        if axis.taps == 1:
            tile.append(choices[-1] if number == 2 else choices[0])
            continue
        if side not in [transform.outputs for transform in choices]:
            sides = ", ".join(str(transform.outputs) for transform in choices)
            raise ValueError(
                f"algorithm 'winograd:{side}' does not exist for {axis.taps} taps with stride {axis.stride} "
                f"and dilation {axis.dilation}. " + (f"Its tile sides are {sides}." if sides else "Use 'auto'.")
            )
        tile.append(next(transform for transform in choices if transform.outputs == side))
    return tuple(tile)


def copy_of(points: int) -> Transform:
    """The transform that leaves this many values as they are."""
    return next(transform for transform in _catalogue()[1, 1] if transform.outputs == points)


def _descriptions() -> list[str]:
    descriptions: list[str] = load_engine(available_isas()[0], np.dtype(np.float32)).transforms
    return descriptions


@functools.cache
def _catalogue() -> dict[tuple[int, int], tuple[Transform, ...]]:
    catalogue: dict[tuple[int, int], tuple[Transform, ...]] = {}
    for kind, description in enumerate(_descriptions()):
        outputs, taps, stride = map(int, description.split()[:3])
        catalogue[taps, stride] = (*catalogue.get((taps, stride), ()), Transform(kind, outputs, taps, stride))
    return catalogue


@functools.cache
def _matrices(kind: int) -> list[NDArray[np.float64]]:
    """Bᵀ, G and Aᵀ."""
    return [np.array(json.loads(text)) for text in _descriptions()[kind].split()[3:]]


@functools.cache
def _amplifications(kind: int) -> NDArray[np.float64]:
    tiles, filters, restore = _matrices(kind)
    return np.asarray((restore**2 * (filters**2).sum(axis=1)) @ tiles**2)
