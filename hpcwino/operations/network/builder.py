"""The state of one walk over a model's nodes, at one input size."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcwino.operations.network.layers import Layer, Pointwise, Tensor, Term
from hpcwino.operations.network.model import Model, Node
from hpcwino.operations.post import Step
from hpcwino.operations.protocol import Array, Shape


class SizeMismatchError(ValueError):
    """The graph does not hold together at this input size, but may at a larger one."""

    def __init__(self, message: str, axes: list[int]) -> None:
        super().__init__(message)
        self.axes = axes


@dataclass
class Builder:
    model: Model
    # Per node and axis, the input size and the argument that it had at the exported size.
    exported: dict[tuple[Node, int], tuple[int, Any]]
    layers: list[Layer] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)  # why blocks cannot equal the whole image

    def add(self, layer: Layer) -> Tensor:
        space = layer.result.space
        if empty := [axis for axis, size in enumerate(space) if size < 1]:
            raise SizeMismatchError(f"nothing is left of the image after {layer.name}", empty)
        self.layers.append(layer)
        return layer.result

    def add_steps(self, name: object, source: Tensor, *steps: Step | Term) -> Tensor:
        operands = [step.operand for step in steps if isinstance(step, Term)]
        channels = max([source.channels, *(each.channels for each in operands if isinstance(each, Tensor))])
        result = Tensor(channels, source.space, source.maps, source.is_global)
        return self.add(Pointwise(str(name), source, result, steps))

    def size_when_exported(self, node: Node, axis: int, size: int, argument: Any) -> int:
        """The input size that a node's argument was written for.

        An export at a fixed size turns `skip.shape` into a constant, which suits that size alone.
        """
        if self.model.exported_space[axis] is None:
            return size
        old_size, old_argument = self.exported.setdefault((node, axis), (size, argument))
        return old_size if argument == old_argument else size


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
