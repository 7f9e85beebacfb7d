"""The state of one walk over a model's nodes, at one input size."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hpcwino.graph.layers import Channels, Concat, Layer, Pointwise, Tensor
from hpcwino.onnx.layouts import Image, runs_of
from hpcwino.onnx.model import Model, Node
from hpcwino.planning.boxes import Array, Shape
from hpcwino.planning.steps import Step


class SizeMismatchError(ValueError):
    """The graph does not hold together at this input size, but may at a larger one."""

    def __init__(self, message: str, axes: list[int]) -> None:
        super().__init__(message)
        self.axes = axes


class BakedSizeError(ValueError):
    """A node holds a constant of the exported size, whose meaning at another size the file does not tell."""

    def __init__(self, reason: str, remedy: str = "with dynamic sizes") -> None:
        super().__init__(f"{reason}. Export it {remedy}")
        self.reason = reason


@dataclass
class Builder:
    """An export at a fixed size turns `skip.shape` into constants, which suit that size alone.

    So each walk is compared with `trial`, the first one, which is at the exported size.
    """

    model: Model
    trial: "Builder | None"
    is_strict: bool  # whether to refuse constants of the exported size that may mean several things
    batch: int  # that the shapes of its values have
    values: dict[str, Any] = field(default_factory=dict)  # by their names in the model
    arguments: dict[tuple[Node, int], Any] = field(default_factory=dict)  # by node and axis
    resized: list[tuple[Node, int]] = field(default_factory=list)  # those of them that were read as a shape
    layers: list[Layer] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)  # why blocks cannot equal the whole image
    joins: dict[tuple[Tensor, ...], Tensor] = field(default_factory=dict)
    picks: dict[tuple[Tensor, bytes], Tensor] = field(default_factory=dict)

    def add(self, layer: Layer) -> Tensor:
        space = layer.result.space
        if empty := [axis for axis, size in enumerate(space) if size < 1]:
            raise SizeMismatchError(f"nothing is left of the image after {layer.name}", empty)
        self.layers.append(layer)
        return layer.result

    def add_steps(self, name: object, source: Tensor, *steps: Step, channels: int = 0) -> Tensor:
        """A source of one channel spreads over any number of `channels`."""
        return self.add(Pointwise(str(name), source, replace(source, channels=channels or source.channels), steps))

    def joined(self, node: object, tensors: list[Tensor]) -> Tensor:
        """Where a dense block has joined the first few before, that tensor grows, and nothing is copied."""
        for other in tensors:
            require_same_space(node, tensors[0].space, other.space)
        known = max(count for count in range(1, len(tensors) + 1) if count == 1 or tuple(tensors[:count]) in self.joins)
        first = self.joins.get(tuple(tensors[:known]), tensors[0])
        if known < len(tensors):
            result = replace(first, channels=sum(each.channels for each in tensors))
            first = self.joins[tuple(tensors)] = self.add(Concat(str(node), first, result, tensors[known:]))
        return first

    def picked(self, node: object, tensor: Tensor, channels: Array) -> Tensor:
        """These channels of the tensor, in this order."""
        if np.array_equal(channels, np.arange(tensor.channels)):
            return tensor
        if (key := (tensor, channels.tobytes())) not in self.picks:
            if len(channels) > 1 and not np.ptp(channels):
                result = self.add_steps(node, self.picked(node, tensor, channels[:1]), channels=len(channels))
            else:
                layers = (
                    Channels(str(node), tensor, replace(tensor, channels=len(run)), run) for run in runs_of(channels)
                )
                parts = [tensor if each.result.channels == tensor.channels else self.add(each) for each in layers]
                result = self.joined(node, parts)
            self.picks[key] = result
        return self.picks[key]

    def compact(self, node: Node, x: Image) -> Image:
        """The same value, on a tensor that holds each of its channels once and no other."""
        if x.is_compact:
            return x
        return replace(x, tensor=self.picked(node, x.tensor, x.channels), channels=np.arange(len(x.channels)))

    def channels_first(self, node: Node, x: Image) -> Tensor:
        """For an operator that takes (batch, channel, *space)."""
        require_channels_first(node, x)
        return self.picked(node, x.tensor, x.channels)

    def is_as_in_trial(self, node: Node, axis: int, argument: Any) -> bool:
        self.arguments[node, axis] = argument
        return self.trial is not None and self.trial.arguments.get((node, axis)) == argument

    def is_baked(self, node: Node, axis: int, argument: Any) -> bool:
        return self.is_as_in_trial(node, axis, argument) and self.model.exported_space[axis] is not None

    def size_when_exported(self, node: Node, axis: int, argument: Any) -> int:
        """The size of a node's input that its argument was written for."""
        walk = self.trial if self.is_baked(node, axis, argument) else self
        assert walk
        return int(walk.values[node.inputs[0]].space[axis])

    def refuse_if_strict(self, *reason_and_remedy: str) -> None:
        if self.is_strict:
            raise BakedSizeError(*reason_and_remedy)

    def images_sized_like(self, nodes: list[Node], axis: int) -> list[Tensor]:
        """Those that had the size of the first node's result at the export, and depend on none of the nodes."""
        assert self.trial
        then, derived = self.trial.values, {node.output for node in nodes}
        for node in self.model.nodes:
            if not derived.isdisjoint(node.inputs):
                derived.update(node.outputs)
        size = then[nodes[0].output].space[axis]
        images = self.images().items()
        return [each.tensor for name, each in images if name not in derived and then[name].space[axis] == size]

    def images(self) -> dict[str, Image]:
        """Those that have space."""
        return {name: x for name, x in self.values.items() if isinstance(x, Image) and not x.tensor.is_global}

    def check_resized(self) -> None:
        """A constant stands for a shape only if some other image had that size, and the two still agree."""
        for place, (node, axis) in enumerate(self.resized if self.is_strict else ()):
            like = self.images_sized_like([each for each, along in self.resized[place:] if along == axis], axis)
            reason = f"{node} was exported with a constant for the size of its result"
            if not like:
                raise BakedSizeError(reason)
            if all(each.space[axis] != self.values[node.output].space[axis] for each in like):
                raise SizeMismatchError(reason, [axis])


def require_same_space(node: object, one: Shape, other: Shape) -> None:
    if axes := [axis for axis, size in enumerate(one) if size != other[axis]]:
        raise SizeMismatchError(f"{node} joins images of sizes {one} and {other}", axes)


def require_channels_first(node: Node, x: Image) -> None:
    if not x.has_channels("first"):
        raise node.unsupported(f"takes (batch, channel, *space), but its input has been rearranged into {x}")
