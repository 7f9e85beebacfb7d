"""A network or a formula at one size: a few kinds of layer, and the inputs that a box of each one's result needs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hpcwino.graph.circular import once_around
from hpcwino.graph.samplers import Border, Sampler
from hpcwino.planning.boxes import Array, Region, Shape, hull, whole
from hpcwino.planning.steps import Step
from hpcwino.planning.windows import AxisMap, Window


@dataclass(frozen=True, eq=False)
class Tensor:
    """An image between two layers. The batch plays no part in the geometry."""

    channels: int
    space: Shape
    maps: tuple[AxisMap, ...]  # onto the network's input
    is_global: bool = False  # one value per channel, which spreads over any space
    is_shared: bool = False  # one image, which all batch entries share

    @property
    def shape(self) -> Shape:
        return (1, self.channels, *self.space)

    @property
    def whole(self) -> Region:
        return whole(self.space)

    def mapped(self, channels: int, space: Iterable[int], maps: Iterable[AxisMap]) -> "Tensor":
        """A tensor that lies on this one as `maps` say."""
        joined = tuple(
            AxisMap(outer.first + inner.first * outer.step, inner.step * outer.step)
            for outer, inner in zip(self.maps, maps, strict=True)
        )
        sizes = tuple(space)
        return Tensor(channels, sizes, joined, self.is_global and sizes == self.space, self.is_shared)


@dataclass(eq=False)
class Layer:
    name: str
    source: Tensor
    result: Tensor

    @property
    def sources(self) -> list[Tensor]:
        return [self.source]

    def needs(self, box: Region) -> list[Region]:
        """One box for each of `sources`. An axis with one value spreads."""
        return [
            tuple(part if size > 1 else range(1) for part, size in zip(box, source.space, strict=True))
            for source in self.sources
        ]

    def computes(self, box: Region) -> Region:
        """The least box around this one that the layer can give."""
        return box


@dataclass(eq=False)
class Convolution(Layer):
    filters: Array  # (N, M / groups, *taps)
    scale: Array  # of each filter; applied only when the filters are transformed
    bias: Array
    windows: tuple[Window, ...]  # over the source
    groups: int
    post: tuple[Step, ...] = ()

    def needs(self, box: Region) -> list[Region]:
        return [clipped(map(Window.reach, self.windows, box), self.source)]


@dataclass(eq=False)
class Transposed(Convolution):
    """Input i and tap t add to output i * stride + t * dilation - before."""

    def needs(self, box: Region) -> list[Region]:
        reaches = (
            range(
                -((window.span - 1 - window.before - part[0]) // window.stride),
                (part[-1] + window.before) // window.stride + 1,
            )
            for window, part in zip(self.windows, box, strict=True)
        )
        return [clipped(reaches, self.source)]


class Phase(NamedTuple):
    tensor: Tensor
    channels: slice


@dataclass(eq=False)
class Interleave(Layer):
    """DepthToSpace: along each axis, output i is value i // factor of phase i % factor."""

    factors: Shape
    phases: list[Phase]  # in C order

    @property
    def sources(self) -> list[Tensor]:
        return list(dict.fromkeys(phase.tensor for phase in self.phases))

    def needs(self, box: Region) -> list[Region]:
        coarse = [
            range(part[0] // factor, part[-1] // factor + 1) for part, factor in zip(box, self.factors, strict=True)
        ]
        return [clipped(coarse, source) for source in self.sources]


@dataclass(eq=False)
class Resample(Layer):
    samplers: tuple[Sampler, ...]
    takes_maximum: bool = False  # of the taps, in place of their weighted sum
    fill: float = 0.0  # for outputs that have no tap

    def needs(self, box: Region) -> list[Region]:
        return [tuple(sampler.reach(part) for sampler, part in zip(self.samplers, box, strict=True))]


@dataclass(eq=False)
class Pointwise(Layer):
    steps: tuple[Step, ...] = ()

    @property
    def sources(self) -> list[Tensor]:
        return [self.source, *(each for step in self.steps for each in step.operands if isinstance(each, Tensor))]


@dataclass(eq=False)
class Channels(Layer):
    """Some of the source's."""

    picked: range


@dataclass(eq=False)
class Fused(Layer):
    """Layers that run as one pass, in which only the last one's result is stored."""

    members: list[Pointwise | Channels]

    @property
    def sources(self) -> list[Tensor]:
        inner = {member.result for member in self.members}
        return list(dict.fromkeys(each for member in self.members for each in member.sources if each not in inner))


@dataclass(eq=False)
class ChannelReduce(Layer):
    """Gives one channel."""

    kind: str  # the step that joins two channels, such as "add" or "maximum"; or "argmax"


@dataclass(eq=False)
class ChannelPercentile(Layer):
    """Of the channels that are not NaN, as numpy.nanpercentile has it."""

    percent: float


@dataclass(eq=False)
class Normalise(Pointwise):
    """Brings each group of channels to mean 0 and variance 1, before the steps."""

    groups: int = 1
    epsilon: float = 0.0

    def needs(self, box: Region) -> list[Region]:
        return [self.source.whole, *super().needs(box)[1:]]


@dataclass(eq=False)
class GlobalPool(Layer):
    takes_maximum: bool

    def needs(self, box: Region) -> list[Region]:
        return [self.source.whole]


@dataclass(eq=False)
class Softmax(Layer):
    """Over the channels."""


@dataclass(eq=False)
class Standardise(Layer):
    """Brings the channels of each position to mean 0 and variance 1, before a scale and a bias for each channel."""

    scale: Array
    bias: Array
    epsilon: float


@dataclass(eq=False)
class Concat(Layer):
    """Along the channels."""

    others: list[Tensor]

    @property
    def sources(self) -> list[Tensor]:
        return [self.source, *self.others]


@dataclass(eq=False)
class Graph:
    input: Tensor
    output: Tensor
    layers: list[Layer] = field(default_factory=list)
    more_inputs: tuple[Tensor, ...] = ()
    more_outputs: tuple[Tensor, ...] = ()  # on the first one's grid; each is a layer's result that no layer reads

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.input, *self.more_inputs)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (self.output, *self.more_outputs)

    @property
    def periods(self) -> Shape:
        """Of the coarsest pooling, in values of the input."""
        tensors = [self.input, *(layer.result for layer in self.layers)]
        steps = zip(*(each.maps for each in tensors), strict=True)
        return tuple(math.lcm(*(max(1, round(each.step)) for each in along)) for along in steps)

    @property
    def grid(self) -> Shape:
        """The same, in values of the output."""
        return tuple(max(1, round(size / each.step)) for size, each in zip(self.periods, self.output.maps, strict=True))

    @property
    def halo(self) -> Shape:
        """How far beyond a block on the pooling grid its inputs reach."""
        cell = tuple(
            range(size // 2 // step * step, min(size // 2 // step * step + step, size))
            for size, step in zip(self.output.space, self.grid, strict=True)
        )
        halos = []
        for inputs, outputs, (first, step) in zip(self.boxes(cell)[self.input], cell, self.output.maps, strict=True):
            edge = first + (1 - step) / 2
            before, after = edge + outputs.start * step - inputs.start, inputs.stop - edge - outputs.stop * step
            halos.append(max(0, round(before), round(after)))
        return tuple(halos)

    @property
    def wrapped_axes(self) -> set[int]:
        """Those along which a block at the image's border needs the other end, and so all between."""
        resampled = (enumerate(layer.samplers) for layer in self.layers if isinstance(layer, Resample))
        return {
            axis
            for each in resampled
            for axis, sampler in each
            if isinstance(sampler, Border) and sampler.mode == "wrap" and sampler.irregular
        }

    def boxes(self, region: Region) -> dict[Tensor, Region]:
        """The part of each tensor that this region of the output depends on."""
        boxes = dict.fromkeys(self.outputs, region)
        for layer in reversed(self.layers):
            boxes[layer.result] = layer.computes(boxes[layer.result])
            for source, box in zip(layer.sources, layer.needs(boxes[layer.result]), strict=True):
                boxes[source] = once_around(hull(boxes[source], box), source.space) if source in boxes else box
        return boxes

    def pruned(self) -> "Graph":
        """Without the layers that no output depends on."""
        wanted, kept = set(self.outputs), []
        for layer in reversed(self.layers):
            if layer.result in wanted:
                kept.append(layer)
                wanted.update(layer.sources)
        return replace(self, layers=kept[::-1])


def clipped(box: Iterable[range], tensor: Tensor) -> Region:
    """The part of the box that is inside the tensor; at least its nearest value."""
    starts_and_parts = (
        (min(max(part.start, 0), size - 1), part, size) for part, size in zip(box, tensor.space, strict=True)
    )
    return tuple(range(start, max(min(part.stop, size), start + 1)) for start, part, size in starts_and_parts)
