"""An array as boxes, each of which comes from one plainly stored dataset, or from none."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcwino.planning.boxes import Array, Box, Shape, overlap, pieces, shape_of, whole
from hpcwino.storage.codecs import Codec
from hpcwino.storage.hdf5.selections import translate
from hpcwino.storage.packing import Packing

PAINTED_PLACES = 2**22


@dataclass(frozen=True, eq=False)
class Stored:
    """A dataset that is not virtual."""

    path: Path
    name: str
    files: tuple[str, ...]  # those on the way to it, and its raw files
    dtype: np.dtype[Any]
    chunks: Shape | None
    is_compressed: bool
    needs_plugins: bool
    codecs: tuple[Codec, ...]  # none, if it is left to HDF5 to decode
    packing: Packing
    fill: Any = None  # as stored, if some of it was never written

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks or ()) * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Gap:
    """Stands for values that are stored nowhere."""

    value: float
    doubt: str | None  # why the value cannot be trusted


class Part(NamedTuple):
    box: Box  # may have steps
    content: Stored | Gap
    origin: Box  # the box's partner in the content

    def within(self, box: Box) -> "Part | None":
        common = tuple(map(overlap, self.box, box))
        return Part(common, self.content, translate(common, self.box, self.origin)) if all(common) else None


class Mosaic:
    """Parts that cover an array. Where they overlap, the last counts."""

    def __init__(self, shape: Shape, parts: Iterable[Part]) -> None:
        self.shape, self.parts = shape, [part for part in parts if all(part.box)]
        ends = [[(span[0], span[-1] + 1) for span in part.box] for part in self.parts]
        self._starts, self._stops = np.array(ends, np.int64).reshape(len(ends), len(shape), 2).transpose(2, 1, 0).copy()

    @cached_property
    def stored(self) -> list[Stored]:
        return list(dict.fromkeys(part.content for part in self.parts if isinstance(part.content, Stored)))

    def within(self, box: Box) -> Iterator[Part]:
        return filter(None, (self.parts[index].within(box) for index in self.near(box)))

    def near(self, box: Box) -> Array:
        """The numbers of the parts whose bounds meet the box."""
        is_near = np.ones(len(self.parts), bool)
        for span, starts, stops in zip(box, self._starts, self._stops, strict=True):
            is_near &= (starts < span.stop) & (stops > span.start)
        return np.flatnonzero(is_near)

    def without_hidden(self) -> "Mosaic":
        """Paints the parts in order on a small grid, which has one place for each kind of index along each axis."""
        if len(self.parts) < 2:
            return self
        samples = list(map(self._samples, range(len(self.shape))))
        is_seen = np.zeros(len(self.parts), bool)
        for piece in pieces(whole([len(sample) for sample in samples]), PAINTED_PLACES):
            indices = [sample[span.start : span.stop] for sample, span in zip(samples, piece, strict=True)]
            near = self.near(tuple(range(along[0], along[-1] + 1) for along in indices))
            top = np.zeros(shape_of(piece), np.int32)
            for number in near:
                top[np.ix_(*map(_places_in, self.parts[number].box, indices))] = number
            is_seen[top] = True
        return Mosaic(self.shape, (part for part, seen in zip(self.parts, is_seen, strict=True) if seen))

    def _samples(self, axis: int) -> Array:
        """Between two ends of parts, the pattern of their steps repeats."""
        edges = np.unique([self._starts[axis], self._stops[axis]]).tolist()
        period = math.lcm(*{part.box[axis].step for part in self.parts if len(part.box[axis]) > 1})
        return np.concatenate([np.arange(a, min(b, a + period)) for a, b in itertools.pairwise(edges)])


def _places_in(span: range, indices: Array) -> Array:
    first, stop = indices.searchsorted([span[0], span[-1] + 1])
    return np.asarray(first + np.flatnonzero((indices[first:stop] - span.start) % span.step == 0))
