"""The state of one walk over a model's nodes, at one input size."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcwino.graph.layers import Layer, Pointwise, Tensor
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
    values: dict[str, Any] = field(default_factory=dict)  # by their names in the model
    arguments: dict[tuple[Node, int], Any] = field(default_factory=dict)  # by node and axis
    resized: list[tuple[Node, int]] = field(default_factory=list)  # those of them that were read as a shape
    layers: list[Layer] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)  # why blocks cannot equal the whole image

    def add(self, layer: Layer) -> Tensor:
        space = layer.result.space
        if empty := [axis for axis, size in enumerate(space) if size < 1]:
            raise SizeMismatchError(f"nothing is left of the image after {layer.name}", empty)
        self.layers.append(layer)
        return layer.result

    def add_steps(self, name: object, source: Tensor, *steps: Step) -> Tensor:
        channels = max([source.channels, *(step.value.channels for step in steps if isinstance(step.value, Tensor))])
        result = Tensor(channels, source.space, source.maps, source.is_global)
        return self.add(Pointwise(str(name), source, result, steps))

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
                derived.add(node.output)
        size = then[nodes[0].output].space[axis]
        images = {name: each for name, each in self.values.items() if isinstance(each, Tensor) and not each.is_global}
        return [each for name, each in images.items() if name not in derived and then[name].space[axis] == size]

    def check_resized(self) -> None:
        """A constant stands for a shape only if some other image had that size, and the two still agree."""
        for place, (node, axis) in enumerate(self.resized if self.is_strict else ()):
            like = self.images_sized_like([each for each, along in self.resized[place:] if along == axis], axis)
            reason = f"{node} was exported with a constant for the size of its result"
            if not like:
                raise BakedSizeError(reason)
            if all(each.space[axis] != self.values[node.output].space[axis] for each in like):
                raise SizeMismatchError(reason, [axis])


def require_same_space(node: Node, one: Shape, other: Shape) -> None:
    if axes := [axis for axis, size in enumerate(one) if size != other[axis]]:
        raise SizeMismatchError(f"{node} joins images of sizes {one} and {other}", axes)


def per_channel(node: Node, constant: Array, tensor: Tensor) -> Array:
    """A constant that broadcasts against the tensor, as one float64 for each channel."""
    shape = (1,) * (len(tensor.shape) - constant.ndim) + constant.shape
    if len(shape) > len(tensor.shape) or shape[1] != constant.size or shape[1] not in (1, tensor.channels):
        raise node.refusal(
            f"has a constant of shape {constant.shape}. Only one value, or one for each of "
            f"the {tensor.channels} channels, suits images of any size."
        )
    return np.broadcast_to(constant.astype(np.float64).ravel(), tensor.channels)
