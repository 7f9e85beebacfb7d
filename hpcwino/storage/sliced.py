"""A slice of any Source."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from hpcwino.engine.scratch import Buffer
from hpcwino.planning.boxes import Array, Box, Shape, ceil_div, cut, overlap, shape_of, slices, whole
from hpcwino.storage.index import Pick
from hpcwino.storage.layout import Origin, Origins
from hpcwino.storage.protocols import Reader, Source
from hpcwino.storage.workers import ALONE, Workers

PIECE_VALUES = 2**20
SKIPPED_VALUES = 2**15  # to skip so many is worth another read


@dataclass(frozen=True, kw_only=True)
class Sliced(Source):
    base: Source
    picks: tuple[Pick, ...]  # for each axis of the base
    new_axes: int  # of length 1, in front

    @classmethod
    def of(cls, base: Source, picks: tuple[Pick, ...], new_axes: int = 0) -> "Sliced":
        kept = [axis for axis, pick in enumerate(picks) if isinstance(pick, range)]
        letters = base.labels.letters and "n" * new_axes + "".join(base.labels.letters[axis] for axis in kept)
        own: dict[str, Any] = {field.name: getattr(base, field.name) for field in fields(Source)} | {
            "shape": (1,) * new_axes + tuple(len(pick) for pick in picks if isinstance(pick, range)),
            "labels": base.labels._replace(letters=letters),
            "written_shape": None,
        }
        return cls(**own, base=base, picks=picks, new_axes=new_axes)

    @property
    def kept(self) -> list[tuple[int, range]]:
        """The axes of the base that remain, with their indices."""
        return [(axis, pick) for axis, pick in enumerate(self.picks) if isinstance(pick, range)]

    @property
    def has_steps(self) -> bool:
        return any(pick.step != 1 for _, pick in self.kept)

    def open(self, cache_bytes: int = 0, workers: Workers = ALONE) -> Reader:
        return SlicedReader(self, self.base.open(cache_bytes, workers))

    @property
    def chunks(self) -> Shape | None:
        if not (chunks := self.base.chunks):
            return None
        return (1,) * self.new_axes + tuple(ceil_div(chunks[axis], abs(pick.step)) for axis, pick in self.kept)

    def reading_bytes(self, values: int) -> int:
        if not self.has_steps:
            return self.base.reading_bytes(values)
        piece = min(values * math.prod(abs(pick.step) for _, pick in self.kept), PIECE_VALUES)
        return self.base.reading_bytes(piece) + piece * np.dtype(np.float64).itemsize + values

    def datasets_near(self, box: Box) -> int:
        return self.base.datasets_near(_hull(self.in_base(box)))

    def check_unchanged(self) -> None:
        self.base.check_unchanged()

    def in_base(self, box: Box) -> Box:
        """With steps, which may be negative."""
        spans = iter(box[self.new_axes :])
        return tuple(
            range(pick, pick + 1) if isinstance(pick, int) else pick[slices((next(spans),))[0]] for pick in self.picks
        )

    def origins_in_base(self, origins: Origins) -> Origins:
        def in_base(origin: Origin) -> Origin:
            axis, pick = self.kept[origin.axis - self.new_axes]
            return Origin(axis, pick.start + origin.first * pick.step, origin.step * pick.step, origin.length)

        return tuple(origin and in_base(origin) for origin in origins)


def with_axes(source: Source, count: int) -> Source:
    """With axes of length 1 in front, as NumPy broadcasts."""
    return Sliced.of(source, whole(source.shape), count - len(source.shape)) if count > len(source.shape) else source


def _hull(box: Box) -> Box:
    return tuple(range(min(span[0], span[-1]), max(span[0], span[-1]) + 1) for span in box)


class SlicedReader(Reader):
    def __init__(self, source: Sliced, base: Reader) -> None:
        super().__init__()
        self._source, self._base = source, base
        self._bytes = Buffer(np.uint8)

    def read(self, box: Box, out: Array, counted: Box | None = None) -> int:
        source = self._source
        wanted, own = source.in_base(box), counted and tuple(map(overlap, box, counted))
        axes = (None if isinstance(pick, int) else slice(None) for pick in source.picks)
        target = out[(0,) * source.new_axes + tuple(axes)]
        if not source.has_steps:
            return self._base.read(wanted, target, source.in_base(own) if own and all(own) else None)
        missing = 0
        for piece in cut(whole(target.shape), _piece_extents(wanted)):
            part = tuple(span[place] for span, place in zip(wanted, slices(piece), strict=True))
            shape = shape_of(hull := _hull(part))
            values = self._bytes.shaped([math.prod(shape) * out.itemsize]).view(out.dtype).reshape(shape)
            missing += self._base.read(hull, values, hull if own else None)
            target[slices(piece)] = values[tuple(slice(None, None, span.step) for span in part)]
        return min(missing, int(np.isnan(out[slices(own, box)]).sum())) if own and missing else 0

    def expect(self, box: Box) -> None:
        if not self._source.has_steps:
            self._base.expect(self._source.in_base(box))

    def check_unchanged(self) -> None:
        self._base.check_unchanged()

    def __exit__(self, *exception: object) -> None:
        self._base.__exit__(*exception)


def _piece_extents(wanted: Box) -> Shape:
    """Of the parts that are read together with the values between them."""
    sides: list[int] = []
    values = 1
    for span in reversed(wanted):
        step = abs(span.step)
        most = 1 if (step - 1) * values >= SKIPPED_VALUES else max(1, PIECE_VALUES // values // step)
        sides.insert(0, min(len(span), most))
        values *= (sides[0] - 1) * step + 1
    return tuple(sides)
