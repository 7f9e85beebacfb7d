"""The ONNX operators that combine the channels of a pixel, or all pixels of a channel."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hpcwino.graph.layers import ChannelReduce, Convolution, GlobalPool, Normalise, Softmax, Tensor
from hpcwino.onnx.builder import Builder
from hpcwino.onnx.constants import axes_of
from hpcwino.onnx.layouts import BATCH, CHANNEL, Image, axis_of, channel_sizes, holds_channels_alone
from hpcwino.onnx.model import Node
from hpcwino.onnx.value_nodes import DEFAULT_EPSILON, binary, scaled, stepped
from hpcwino.planning.boxes import Array
from hpcwino.planning.steps import Step
from hpcwino.planning.windows import Window

FIRST_OPSET_WITH_PLAIN_SOFTMAX = 13
# The step before, the reduction, and the step after.
REDUCTIONS = {
    "GlobalAveragePool": (None, "mean", None),
    "GlobalMaxPool": (None, "maximum", None),
    "ReduceL1": ("abs", "add", None),
    "ReduceL2": ("square", "add", "sqrt"),
    "ReduceMax": (None, "maximum", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMin": (None, "minimum", None),
    "ReduceSum": (None, "add", None),
    "ReduceSumSquare": ("square", "add", None),
}
NEGATED = Step("mul", -1.0)


class HalfReduced(NamedTuple):
    """After a reduction over some space axes, whose readers do the rest. A last axis holds their digits till then."""

    image: Image


def reduction(builder: Builder, node: Node, x: Image | HalfReduced, axes: Array | None = None) -> Image | HalfReduced:
    before, kind, after = REDUCTIONS[node.operator]
    x = x.image if isinstance(x, HalfReduced) else replace(x, axes=(*x.axes, ()))
    last = x.ndim - 1
    given = range(2, last) if node.operator.startswith("Global") else axes_of(node, axes)
    if not given and node.attributes.get("noop_with_empty_axes"):
        return replace(x, axes=x.axes[:last])
    numbers = sorted({range(last)[number] for number in given or range(last)})
    dropped = [] if node.attributes.get("keepdims", 1) else numbers
    kept = [number for number in range(last) if number not in dropped]
    readers = {reader.operator for reader in builder.model.readers(node)}
    if _space_in(x, [*numbers, last]) not in (0, len(x.space)) and readers == {node.operator} and not before:
        moved = x.transposed([*(number for number in range(last) if number not in numbers), *numbers, last])
        hidden = tuple(digit for number in (*numbers, last) for digit in x.axes[number])
        return HalfReduced(replace(moved, axes=(*(() if at in numbers else x.axes[at] for at in kept), hidden)))
    y = reduced(builder, node, stepped(builder, node, x, Step(before)) if before else x, [*numbers, last], kind)
    y = replace(y, axes=tuple(y.axes[number] for number in kept))
    return stepped(builder, node, y, Step(after)) if after else y


def arg_extreme(builder: Builder, node: Node, x: Image) -> Image:
    number = x.axis_number(node.attributes.get("axis", 0))
    _require_channels(node, x, [number])
    size, takes_last = x.shape[number], node.attributes.get("select_last_index")
    x = x.taken(number, range(size)[::-1]) if takes_last else x
    y = reduced(
        builder, node, stepped(builder, node, x, NEGATED) if node.operator == "ArgMin" else x, [number], "argmax"
    )
    y = stepped(builder, node, y, Step("sub_from", size - 1.0)) if takes_last else y
    axes = y.axes if node.attributes.get("keepdims", 1) else (*y.axes[:number], *y.axes[number + 1 :])
    return replace(y, axes=axes, dtype=np.dtype(np.int64))


def softmax(builder: Builder, node: Node, x: Image) -> Image:
    if builder.model.opset < FIRST_OPSET_WITH_PLAIN_SOFTMAX:
        numbers = list(range(x.ndim)[node.attributes.get("axis", 1) :])
    else:
        numbers = [x.axis_number(node.attributes.get("axis", -1))]
    _require_channels(node, x, numbers)
    if node.operator == "LogSoftmax":
        x = binary(builder, node, "Sub", x, reduced(builder, node, x, numbers, "maximum"))
        total = reduced(builder, node, stepped(builder, node, x, Step("exp")), numbers, "add")
        return binary(builder, node, "Sub", x, stepped(builder, node, total, Step("log")))
    places = _grouped(x, numbers)
    tensor = _by_group(builder, node, x, places, lambda group: builder.add(Softmax(str(node), group, replace(group))))
    return replace(x, tensor=tensor, channels=np.argsort(places.ravel()))


def instance_norm(builder: Builder, node: Node, x: Image, scale: Array, bias: Array) -> Image:
    y = _standardised(builder, node, x, range(2, x.ndim))
    return scaled(builder, node, y, *(each.reshape(-1, *[1] * (x.ndim - 2)) for each in (scale, bias)))


def group_norm(builder: Builder, node: Node, x: Image, scale: Array, bias: Array) -> Image:
    """Before opset 21, the scale and the bias have one value for each group."""
    source = builder.channels_first(node, x)
    y = x.beside(_normalised(builder, node, source, node.attributes["num_groups"]))
    by_channel = (np.repeat(each, source.channels // len(each)) for each in (scale, bias))
    return scaled(builder, node, y, *(each.reshape(-1, *[1] * (x.ndim - 2)) for each in by_channel))


def layer_norm(builder: Builder, node: Node, x: Image, scale: Array, bias: Array | None = None) -> Image:
    numbers = range(x.ndim)[node.attributes.get("axis", -1) :]
    if node.operator == "RMSNormalization":
        return scaled(builder, node, _over_root_mean_square(builder, node, x, numbers), scale, None)
    return scaled(builder, node, _standardised(builder, node, x, numbers), scale, bias)


def matrix_product(builder: Builder, node: Node, left: Any, right: Any, bias: Any = None) -> Image:
    """MatMul and Gemm, as a convolution with one tap."""
    given = node.attributes
    left, right = (_swapped(each) if given.get(name) else each for each, name in ((left, "transA"), (right, "transB")))
    if isinstance(left, Image) and not isinstance(right, Image):
        y = _times_matrix(builder, node, left, right)
    elif isinstance(right, Image) and not isinstance(left, Image) and min(left.ndim, right.ndim) > 1:
        y = _swapped(_times_matrix(builder, node, _swapped(right), _swapped(left)))
    else:
        raise node.unsupported("multiplies two images, as attention does")
    y = binary(builder, node, "Mul", y, np.array(given.get("alpha", 1.0)))
    if bias is None:
        return y
    beta = np.array(given.get("beta", 1.0))
    return binary(
        builder, node, "Add", y, binary(builder, node, "Mul", bias, beta) if isinstance(bias, Image) else bias * beta
    )


def reduced(builder: Builder, node: Node, x: Image, numbers: Iterable[int], kind: str) -> Image:
    """Keeps the axes. `kind` is "mean", or one of ChannelReduce's."""
    numbers = list(numbers)
    count = 1  # of the pixels that are pooled
    if _reduces_space(node, x, numbers):
        builder.obstacles.append(f"{node} pools over the whole image")
        x, count = builder.compact(node, x), math.prod(x.space)
        signs = [NEGATED] * (kind == "minimum")
        source = builder.add_steps(node, x.tensor, *signs) if signs else x.tensor
        pooled = Tensor(source.channels, (1,) * len(x.space), source.maps, is_global=True)
        builder.add(GlobalPool(str(node), source, pooled, kind in ("minimum", "maximum")))
        axes = tuple(tuple(digit for digit in axis if digit.role < 0) for axis in x.axes)
        x = replace(x, tensor=builder.add_steps(node, pooled, *signs) if signs else pooled, axes=axes)
    places, step = _grouped(x, numbers), "add" if kind == "mean" else kind

    def across(group: Tensor) -> Tensor:
        return builder.add(ChannelReduce(str(node), group, replace(group, channels=1), step))

    if kind == "argmax" or places.shape[1] > len(places):
        tensor = _by_group(builder, node, x, places, across)
    else:  # a few stacked images
        first, *others = (builder.picked(node, x.tensor, x.channels[column]) for column in places.T)
        tensor = builder.add_steps(node, first, *(Step(step, other) for other in others)) if others else first
    axes = tuple(() if number in numbers else axis for number, axis in enumerate(x.axes))
    y = replace(x, tensor=tensor, axes=axes, channels=np.arange(len(places)))
    factor = {"mean": 1 / places.shape[1], "add": count}.get(kind, 1)
    return y if factor == 1 else stepped(builder, node, y, Step("mul", float(factor)))


def _standardised(builder: Builder, node: Node, x: Image, numbers: range) -> Image:
    if not _reduces_space(node, x, numbers):
        centred = binary(builder, node, "Sub", x, reduced(builder, node, x, numbers, "mean"))
        return _over_root_mean_square(builder, node, centred, numbers)
    places = _grouped(x, numbers)
    tensor = _normalised(builder, node, builder.picked(node, x.tensor, x.channels[places.ravel()]), len(places))
    return replace(x, tensor=tensor, channels=np.argsort(places.ravel()))


def _over_root_mean_square(builder: Builder, node: Node, x: Image, numbers: range) -> Image:
    mean_square = reduced(builder, node, stepped(builder, node, x, Step("square")), numbers, "mean")
    steps = Step("add", node.attributes.get("epsilon", DEFAULT_EPSILON)), Step("sqrt"), Step("div_into", 1.0)
    return binary(builder, node, "Mul", x, stepped(builder, node, mean_square, *steps))


def _normalised(builder: Builder, node: Node, source: Tensor, groups: int) -> Tensor:
    kind = "InstanceNorm" if groups == source.channels else "GroupNorm"
    builder.obstacles.append(f"{node} takes {kind} statistics over the whole image")
    epsilon = node.attributes.get("epsilon", DEFAULT_EPSILON)
    return builder.add(Normalise(str(node), source, replace(source), (), groups, epsilon))


def _times_matrix(builder: Builder, node: Node, x: Image, matrix: Array) -> Image:
    last = x.ndim - 1
    _require_channels(node, x, [last])
    if math.prod(matrix.shape[:-2]) > 1 or matrix.ndim > max(x.ndim, 2):
        raise node.unsupported(f"has a stack of matrices, of shape {matrix.shape}")
    weights: Array = matrix.reshape(matrix.shape[-2:] if matrix.ndim > 1 else (-1, 1))
    if len(weights) != x.shape[last]:
        raise node.refusal(f"has a matrix of shape {matrix.shape}, which does not suit its input {x}.")
    source, groups = builder.picked(node, x.tensor, x.channels), len(x.channels) // len(weights)
    filters = weights.T if groups == 1 else np.tile(weights.T, (groups, 1))
    filters, count = filters.reshape(*filters.shape, *[1] * len(x.space)), len(filters)
    windows, result = tuple(map(Window, x.space)), replace(source, channels=count)
    builder.add(Convolution(str(node), source, result, filters, np.ones(count), np.zeros(count), windows, groups))
    axes = (*x.axes[:last], *[axis_of(CHANNEL, weights.shape[1])] * (matrix.ndim > 1))
    return replace(x, tensor=result, axes=axes, channels=np.arange(count))


def _swapped(value: Any) -> Any:
    order = [*range(value.ndim - 2), value.ndim - 1, value.ndim - 2]
    return value.transposed(order) if isinstance(value, Image) else value.transpose(order)


def _grouped(x: Image, numbers: Iterable[int]) -> Array:
    """Places in `x.channels`: a row for each set of channels that differ along these axes alone."""
    inner = sorted(numbers)
    outer = [number for number in range(x.ndim) if number not in inner]
    return x.places([*outer, *inner]).reshape(math.prod(channel_sizes(x.axes[number] for number in outer)), -1)


def _by_group(builder: Builder, node: Node, x: Image, places: Array, apply: Callable[[Tensor], Tensor]) -> Tensor:
    return builder.joined(node, [apply(builder.picked(node, x.tensor, x.channels[row])) for row in places])


def _space_in(x: Image, numbers: Iterable[int]) -> int:
    return sum(digit.role >= 0 for number in numbers for digit in x.axes[number])


def _reduces_space(node: Node, x: Image, numbers: Iterable[int]) -> bool:
    numbers = list(numbers)
    if any(digit.role == BATCH for number in numbers for digit in x.axes[number]):
        raise node.refusal("runs over the batch axis. Export a model that treats each image by itself.")
    if (count := _space_in(x, numbers)) not in (0, len(x.space)):
        raise node.unsupported("runs over some space axes, and not over all")
    return count > 0


def _require_channels(node: Node, x: Image, numbers: list[int]) -> None:
    if not all(holds_channels_alone(x.axes[number]) for number in numbers):
        raise node.unsupported(f"must run over the channels alone, but runs over the axes {numbers} of {x}")
