"""Turns the ONNX operators that leave values where they are into layers."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from hpcwino.graph.layers import GlobalPool, Normalise, Resample, Softmax, Tensor
from hpcwino.graph.samplers import Border
from hpcwino.onnx.builder import Builder, per_channel, require_same_space
from hpcwino.onnx.constants import axes_of
from hpcwino.onnx.model import Node
from hpcwino.planning.boxes import Array, Shape
from hpcwino.planning.steps import Step

REVERSED = {"add": "add", "mul": "mul", "sub": "sub_from", "div": "div_into"}
DEFAULT_ALPHAS = {"LeakyRelu": 0.01, "Elu": 1.0}
DEFAULT_EPSILON = 1e-5
FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")
FIRST_OPSET_WITH_PLAIN_SOFTMAX = 13


class Grouped(NamedTuple):
    """An image reshaped to (batch, groups, rest), as GroupNorm is exported."""

    source: Tensor
    groups: int

    @property
    def shape(self) -> Shape:
        return (1, self.groups, math.prod(self.source.shape) // self.groups)


def activation(builder: Builder, node: Node, x: Tensor) -> Tensor:
    name = "leaky" if node.operator == "LeakyRelu" else node.operator.lower()
    return builder.add_steps(node, x, Step(name, node.attributes.get("alpha", DEFAULT_ALPHAS.get(node.operator, 0.0))))


def prelu(builder: Builder, node: Node, x: Tensor, slope: Array) -> Tensor:
    return builder.add_steps(node, x, _with_constant("leaky", per_channel(node, slope, x)))


def clip(builder: Builder, node: Node, x: Tensor, low: Array | None = None, high: Array | None = None) -> Tensor:
    steps = []
    if low is not None and low.item() > -math.inf:
        steps += [Step("floor", float(low.item()))]
    if high is not None and high.item() < math.inf:
        # Spelled in post steps, so that a convolution can take it over.
        steps += [Step("mul", -1.0), Step("floor", -float(high.item())), Step("mul", -1.0)]
    return builder.add_steps(node, x, *steps)


def arithmetic(builder: Builder, node: Node, left: Tensor | Array, right: Tensor | Array) -> Tensor:
    name = node.operator.lower()
    if not isinstance(left, Tensor) or (left.is_global and isinstance(right, Tensor)):
        left, right, name = right, left, REVERSED[name]
    assert isinstance(left, Tensor)
    if isinstance(right, Tensor):
        if not right.is_global:
            left, right = _spread(builder, node, left, right), _spread(builder, node, right, left)
            require_same_space(node, left.space, right.space)
        if left.channels != right.channels and 1 not in (left.channels, right.channels):
            raise node.refusal(f"joins {left.channels} channels with {right.channels}.")
        return builder.add_steps(node, left, Step(name, right))
    values = per_channel(node, right, left)
    if name == "sub":
        name, values = "add", -values
    elif name == "div" and (np.abs(values) >= np.finfo(np.float32).tiny).all():
        name, values = "mul", 1 / values
    return builder.add_steps(node, left, _with_constant(name, values))


def batch_norm(
    builder: Builder, node: Node, x: Tensor, scale: Array, bias: Array, mean: Array, variance: Array
) -> Tensor:
    if node.attributes.get("training_mode"):
        raise node.refusal("is in training mode. Call model.eval() before the export.")
    factor = scale / np.sqrt(variance.astype(np.float64) + node.attributes.get("epsilon", DEFAULT_EPSILON))
    return builder.add_steps(node, x, Step("mul", factor), Step("add", bias - mean * factor))


def normalise(builder: Builder, node: Node, x: Tensor | Grouped, scale: Array, bias: Array) -> Tensor | Grouped:
    source, groups = x if isinstance(x, Grouped) else (x, node.attributes.get("num_groups", x.channels))
    kind = "GroupNorm" if isinstance(x, Grouped) or "num_groups" in node.attributes else "InstanceNorm"
    builder.obstacles.append(f"{node} takes {kind} statistics over the whole image")
    steps = tuple(
        Step(name, np.repeat(values.astype(np.float64), source.channels // len(values)))
        for name, values in (("mul", scale), ("add", bias))
    )
    epsilon = node.attributes.get("epsilon", DEFAULT_EPSILON)
    result = builder.add(Normalise(str(node), source, dataclasses.replace(source), steps, groups, epsilon))
    return Grouped(result, groups) if isinstance(x, Grouped) else result


def reshape(builder: Builder, node: Node, x: Tensor | Grouped, shape: Array) -> Tensor | Grouped:
    def are_kept(sizes: Shape) -> bool:
        """Those after the channels, which may be the export's."""
        pairs = enumerate(zip(shape[2:].tolist(), sizes, strict=True))
        verdicts = [builder.is_as_in_trial(node, axis, given) or given in (-1, size) for axis, (given, size) in pairs]
        return all(verdicts)

    is_back = isinstance(x, Grouped) and len(shape) == len(x.source.shape) and shape[1] == x.source.channels
    if isinstance(x, Grouped) and is_back and are_kept(x.source.space):
        return x.source
    readers = {other.operator for other in builder.model.nodes if node.output in other.inputs}
    if (
        isinstance(x, Tensor)
        and readers == {"InstanceNormalization"}
        and len(shape) == 3
        and shape[1] > 0
        and x.channels % shape[1] == 0
        and are_kept(Grouped(x, int(shape[1])).shape[2:])
    ):
        return Grouped(x, int(shape[1]))
    raise node.refusal("reshapes an image, which is supported only as a part of GroupNorm.")


def global_pool(builder: Builder, node: Node, x: Tensor, axes: Array | None = None) -> Tensor:
    rank = len(x.shape)
    if node.operator.startswith("Reduce"):
        reduced = {axis % rank for axis in axes_of(node, axes) or ()}
        if reduced != set(range(2, rank)) or not node.attributes.get("keepdims", 1):
            raise node.refusal("is supported only as global pooling: over all space axes, with keepdims.")
    builder.obstacles.append(f"{node} pools over the whole image")
    result = Tensor(x.channels, (1,) * len(x.space), x.maps, is_global=True)
    return builder.add(GlobalPool(str(node), x, result, "Max" in node.operator))


def softmax(builder: Builder, node: Node, x: Tensor) -> Tensor:
    if builder.model.opset < FIRST_OPSET_WITH_PLAIN_SOFTMAX or node.attributes.get("axis", -1) % len(x.shape) != 1:
        raise node.refusal(f"must run over the channels alone, with opset {FIRST_OPSET_WITH_PLAIN_SOFTMAX} or later.")
    return builder.add(Softmax(str(node), x, dataclasses.replace(x)))


def unchanged(
    builder: Builder, node: Node, x: Tensor, ratio: Array | None = None, training: Array | None = None
) -> Tensor:
    """Identity, Dropout, and Cast between floats."""
    if training is not None and training.any():
        raise node.refusal("is in training mode. Call model.eval() before the export.")
    if "to" in node.attributes and node.attributes["to"].name not in FLOAT_TYPES:
        raise node.refusal("casts an image to a type that is not a float.")
    return x


def _spread(builder: Builder, node: Node, x: Tensor, over: Tensor) -> Tensor:
    """Broadcasts along the axes that have one value, unless only a small image has made them so."""
    axes = [axis for axis, size in enumerate(x.space) if size == 1 < over.space[axis]]
    axes = [axis for axis in axes if builder.is_as_in_trial(node, axis, "spread") or builder.trial is None]
    if not axes:
        return x
    space = tuple((over if axis in axes else x).space[axis] for axis in range(len(x.space)))
    maps = tuple((over if axis in axes else x).maps[axis] for axis in range(len(x.space)))
    borders = tuple(Border(size, 0, wanted - size, "wrap") for size, wanted in zip(x.space, space, strict=True))
    return builder.add(Resample(str(node), x, Tensor(x.channels, space, maps), borders))


def _with_constant(name: str, values: Array) -> Step:
    """With one number where all channels have the same, so that a convolution can take it over."""
    if name in ("add", "mul", "leaky") and np.isfinite(values[0]) and (values == values[0]).all():
        return Step(name, float(values[0]))
    return Step(name, values)
