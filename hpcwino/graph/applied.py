"""A layer that is a whole operation with a plan of its own, such as a kernel, a model or a user's function."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from hpcwino.algorithms.plan import INPUT, Counts, Spans, total
from hpcwino.graph.circular import Cutout, moved, once_around
from hpcwino.graph.layers import Layer
from hpcwino.planning.boxes import Array, Region, Shape, cut, hull, round_up, slices
from hpcwino.planning.recent import Recent
from hpcwino.planning.windows import AxisMap


class RegionPlan(Protocol):
    """What a graph uses of `operations.protocol.Plan`."""

    @property
    def output_shapes(self) -> Mapping[str, Shape]: ...
    @property
    def alignment(self) -> Shape: ...
    @property
    def axis_maps(self) -> tuple[AxisMap, ...]: ...
    @property
    def fixed_extents(self) -> Shape | None: ...
    def reads(self, region: Region) -> Mapping[str, Spans]: ...
    def compute(self, inputs: Mapping[str, Array], region: Region, outputs: Mapping[str, Array]) -> Counts: ...


@dataclass(eq=False)
class Applied(Layer):
    """The result's channels are those of all the plan's outputs. Its boxes may go round an axis: see circular.py."""

    plan: RegionPlan
    is_per_channel: bool  # the plan takes one channel, and the source's count as its batch
    _needs: Recent[list[Region]] = field(default_factory=lambda: Recent(2), init=False)

    def computes(self, box: Region) -> Region:
        parts = []
        for part, size, step in zip(box, self.result.space, self.plan.alignment, strict=True):
            laps, last = divmod(part[-1], size)
            stop = laps * size + min(size, round_up(last + 1, step))
            parts.append(range(part.start - part.start % size % step, stop))
        return once_around(tuple(parts), self.result.space)

    def needs(self, box: Region) -> list[Region]:
        reads = (read for _, _, read in self._parts(box))
        return self._needs.get(box, lambda: [once_around(functools.reduce(hull, reads), self.source.space)])

    def action(self, box: Region) -> "AppliedAction":
        (held,) = self.needs(box)
        parts = [
            (region, Cutout(held, read, self.source.space), slices(place, box))
            for region, place, read in self._parts(box)
        ]
        return AppliedAction(self, parts)

    def _parts(self, box: Region) -> Iterator[tuple[Region, Region, Region]]:
        """Each region that the plan can compute at once, its place in the box's coordinates, and what it reads."""
        space = self.result.space
        for lap in cut(box, space):
            laps = [part.start // size for part, size in zip(lap, space, strict=True)]
            offsets = [count * size for count, size in zip(laps, space, strict=True)]
            for region in cut(moved(lap, [-offset for offset in offsets]), self.plan.fixed_extents or space):
                spans = self.plan.reads(region)[INPUT]
                read = map(_unrolled, spans, region, self.plan.axis_maps, self.source.space, laps)
                yield region, moved(region, offsets), tuple(read)


@dataclass
class AppliedAction:
    layer: Applied
    parts: list[tuple[Region, Cutout, tuple[slice, ...]]]

    def __call__(self, inputs: list[Array], out: Array, threads: int | None) -> Counts:
        return total(
            self.layer.plan.compute({INPUT: x}, region, self._by_name(y))
            for region, cutout, place in self.parts
            for x, y in self._operands(cutout.of(inputs[0]), out[:, :, *place])
        )

    def _operands(self, x: Array, out: Array) -> list[tuple[Array, Array]]:
        if not self.layer.is_per_channel or x.shape[1] == 1:
            return [(x, out)]
        if len(x) > x.shape[1]:
            x, out = x.swapaxes(0, 1), out.swapaxes(0, 1)
        return list(zip(x[:, :, None], out[:, :, None], strict=True))

    def _by_name(self, out: Array) -> dict[str, Array]:
        shapes = self.layer.plan.output_shapes
        ends = itertools.accumulate(shape[1] for shape in shapes.values())
        return {name: out[:, end - shapes[name][1] : end] for name, end in zip(shapes, ends, strict=True)}


def _unrolled(spans: tuple[range, ...], outputs: range, axis_map: AxisMap, size: int, laps: int) -> range:
    """The spans as one range, in the lap that is nearest to the outputs."""
    start, length = spans[0].start, sum(map(len, spans))
    if len(spans) > 1:
        centre = axis_map.first + (outputs.start + outputs[-1]) / 2 * axis_map.step
        laps += round((centre - start - (length - 1) / 2) / size)
    return range(start + laps * size, start + laps * size + length)
