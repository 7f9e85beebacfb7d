"""The ONNX operators that act on each value by itself, as steps of the one table."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hpcwino.graph.layers import Resample, Tensor
from hpcwino.graph.samplers import Border
from hpcwino.onnx.builder import Builder, require_same_space
from hpcwino.onnx.constants import without_repeats
from hpcwino.onnx.layouts import CHANNEL, Axis, Image, axis_of, channel_sizes, holds_channels_alone
from hpcwino.onnx.model import Node
from hpcwino.planning.boxes import Array
from hpcwino.planning.steps import SWAPPED, Step, power

Value = Image | Array
# From a node's attributes, and the tensor that its steps start from.
Spelling = Callable[[dict[str, Any], Tensor], Sequence[Step]]

DEFAULT_EPSILON = 1e-5
PLAIN_STEPS = {
    **{name: name.lower() for name in ("Abs", "Erf", "Exp", "HardSwish", "IsNaN", "Log", "Mish", "Not", "Relu")},
    **{name: name.lower() for name in ("Round", "Sigmoid", "Softplus", "Sqrt", "Tanh")},
    "Ceil": "round_up",
    "Floor": "round_down",
}


def _steps(*pairs: tuple[str, Any] | str) -> list[Step]:
    return [Step(pair) if isinstance(pair, str) else Step(*pair) for pair in pairs]


def _gelu(given: dict[str, Any], x: Tensor) -> list[Step]:
    if given.get("approximate", "none") == "none":
        return _steps("gelu")
    factor = math.sqrt(8 / math.pi)  # (1 + tanh(u)) / 2 is the sigmoid of 2u
    return _steps("square", ("mul", 0.044715 * factor), ("add", factor), ("mul", x), "sigmoid", ("mul", x))


def _selu(given: dict[str, Any], x: Tensor) -> list[Step]:
    return _steps(("elu", given.get("alpha", 1.6732632423543772)), ("mul", given.get("gamma", 1.0507009873554805)))


def _hard_sigmoid(given: dict[str, Any], x: Tensor) -> list[Step]:
    return _steps(("mul", given.get("alpha", 0.2)), ("add", given.get("beta", 0.5)), "relu", ("minimum", 1.0))


SPELLINGS: dict[str, Spelling] = {
    "Celu": lambda given, x: _steps(("div", a := given.get("alpha", 1.0)), ("elu", 1.0), ("mul", a)),
    "Elu": lambda given, x: _steps(("elu", given.get("alpha", 1.0))),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": lambda given, x: _steps(("leaky", given.get("alpha", 0.01))),
    "Neg": lambda given, x: _steps(("mul", -1.0)),
    "Reciprocal": lambda given, x: _steps(("div_into", 1.0)),
    "Selu": _selu,
    "Softsign": lambda given, x: _steps("abs", ("add", 1.0), ("div_into", x)),
    "Swish": lambda given, x: _steps(("mul", given.get("alpha", 1.0)), "sigmoid", ("mul", x)),
    "ThresholdedRelu": lambda given, x: _steps(("greater", given.get("alpha", 1.0)), ("where", (x, 0.0))),
}
BINARY_OPERATORS = {
    **{name: name.lower() for name in ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub")},
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "Max": "maximum",
    "Min": "minimum",
    "Sum": "add",
    "Xor": "not_equal",
}
GIVE_MASKS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN")


def activation(builder: Builder, node: Node, x: Image) -> Image:
    x = builder.compact(node, x)
    if node.operator in PLAIN_STEPS:
        return _typed(node, stepped(builder, node, x, Step(PLAIN_STEPS[node.operator])))
    return stepped(builder, node, x, *SPELLINGS[node.operator](node.attributes, x.tensor))


def arithmetic(builder: Builder, node: Node, *values: Value) -> Image:
    if len(values) > 2:  # their order does not matter, and each step needs an image
        values = tuple(sorted(values, key=lambda value: not isinstance(value, Image)))
    operator = "Sum" if node.operator == "Mean" else node.operator
    y = functools.reduce(lambda left, right: binary(builder, node, operator, left, right), values)
    assert isinstance(y, Image)
    if node.operator == "Mean":
        return stepped(builder, node, y, Step("mul", 1 / len(values)))
    if node.operator == "Div" and y.dtype.kind in "iu":
        return stepped(builder, node, y, Step("trunc"))
    return _typed(node, y)


def sign(builder: Builder, node: Node, x: Image) -> Image:
    return binary(builder, node, "Sub", *(stepped(builder, node, x, Step(name, 0.0)) for name in ("greater", "less")))


def prelu(builder: Builder, node: Node, x: Image, slope: Array) -> Image:
    return _combined(builder, node, [x, slope], lambda _, slopes: [Step("leaky", slopes)])


def clip(builder: Builder, node: Node, x: Image, low: Array | None = None, high: Array | None = None) -> Image:
    ends = ("maximum", low, -math.inf), ("minimum", high, math.inf)
    steps = (Step(name, float(end.item())) for name, end, endless in ends if end is not None and end.item() != endless)
    return stepped(builder, node, x, *steps)


def where(builder: Builder, node: Node, *values: Value) -> Image:
    y = _combined(builder, node, values, lambda _, *choices: [Step("where", choices)])
    return replace(y, dtype=values[1].dtype)


def batch_norm(
    builder: Builder, node: Node, x: Image, scale: Array, bias: Array, mean: Array, variance: Array
) -> Image:
    _refuse_training(node, node.attributes.get("training_mode"))
    factor = scale / np.sqrt(variance.astype(np.float64) + node.attributes.get("epsilon", DEFAULT_EPSILON))
    return scaled(builder, node, x, *(each.reshape(-1, *[1] * (x.ndim - 2)) for each in (factor, bias - mean * factor)))


def cast(builder: Builder, node: Node, x: Image, like: Any = None) -> Image:
    """Every type is held in the type that is computed in. Only the values that it allows matter."""
    dtype = node.attributes["to"] if like is None else like.dtype
    if dtype.kind in "OSU":
        raise node.unsupported("casts an image to text")
    if dtype.kind == "b" and x.dtype.kind != "b":
        x = stepped(builder, node, x, Step("not_equal", 0.0))
    elif dtype.kind in "iu" and x.dtype.kind not in "biu":
        x = stepped(builder, node, x, Step("trunc"))
    return replace(x, dtype=dtype)


def unchanged(
    builder: Builder, node: Node, x: Image, ratio: Array | None = None, training: Array | None = None
) -> Image:
    """Identity and Dropout."""
    _refuse_training(node, training is not None and training.any())
    return x


def stepped(builder: Builder, node: Node, x: Image, *steps: Step) -> Image:
    x = builder.compact(node, x)
    return replace(x, tensor=builder.add_steps(node, x.tensor, *steps))


def scaled(builder: Builder, node: Node, x: Image, scale: Array, bias: Array | None) -> Image:
    x = binary(builder, node, "Mul", x, scale)
    return x if bias is None else binary(builder, node, "Add", x, bias)


def filled(builder: Builder, node: Node, like: Image, constant: Array) -> Image:
    """A constant as an image with the axes of another."""
    count = math.prod(channel_sizes(like.axes))
    source = builder.picked(node, like.tensor, like.channels[:1])
    step = Step("take", _operand(_per_channel(node, constant, like.axes)))
    return replace(like, tensor=builder.add_steps(node, source, step, channels=count), channels=np.arange(count))


def binary(builder: Builder, node: Node, operator: str, left: Value, right: Value) -> Image:
    name, dtype = BINARY_OPERATORS[operator], left.dtype
    if _leader([left, right]):
        left, right, name = right, left, SWAPPED[name]
    return replace(_combined(builder, node, [left, right], lambda _, other: _best_steps(name, other)), dtype=dtype)


def _best_steps(name: str, operand: Any) -> Sequence[Step]:
    if isinstance(operand, Tensor):
        return [Step(name, operand)]
    if name == "sub":
        name, operand = "add", -operand
    if np.isscalar(operand) and (name, operand) in (("add", 0), ("mul", 1), ("div", 1)):
        return []
    return power(operand) if name == "pow" and isinstance(operand, float) else [Step(name, operand)]


def _combined(builder: Builder, node: Node, values: Sequence[Value], spell: Callable[..., Sequence[Step]]) -> Image:
    """Broadcasts the values. `spell` gives the steps that follow the first, from all of them as operands."""
    axes = _broadcast_axes(node, values)
    count = math.prod(channel_sizes(axes))
    picks = {place: _picks(value, axes) for place, value in enumerate(values) if isinstance(value, Image)}
    leader = values[first := _leader(values)]
    assert isinstance(leader, Image)
    # Where it can, the result keeps the order that the leader's tensor has, and so nothing is copied.
    order = np.argsort(picks[first], kind="stable")
    operands: list[Any] = []
    for place, value in enumerate(values):
        if isinstance(value, Image):
            operands.append(builder.picked(node, value.tensor, picks[place][order if np.ptp(picks[place]) else [0]]))
        else:
            operands.append(_operand(_per_channel(node, value, axes)[order]))
    images = [place for place in picks if not operands[place].is_global]
    for place in images:
        for other in images:
            operands[place] = _spread(builder, node, operands[place], operands[other])
    for place in images:
        require_same_space(node, operands[first].space, operands[place].space)
    steps = [*[Step("take", operands[0])] * bool(first), *spell(*operands)]
    tensor = operands[first]
    if steps or tensor.channels != count:
        tensor = builder.add_steps(node, tensor, *steps, channels=count)
    return Image(tensor, axes, np.argsort(order), leader.dtype)


def _leader(values: Sequence[Value]) -> int:
    """The place of the first image with space, or else of the first image."""
    ranks = [value.tensor.is_global if isinstance(value, Image) else 2 for value in values]
    return ranks.index(min(ranks))


def _broadcast_axes(node: Node, values: Sequence[Value]) -> tuple[Axis, ...]:
    images = [value for value in values if isinstance(value, Image)]
    axes, agree = [], True
    for number in range(-max(value.ndim for value in values), 0):
        choices = {x.axes[number] for x in images if x.ndim >= -number and x.axes[number]}
        sizes = [value.shape[number] for value in values if value.ndim >= -number]
        agree &= len(choices) < 2
        axes.append(choices.pop() if choices else axis_of(CHANNEL, max(sizes)))
    others = [digit.role for axis in axes for digit in axis if digit.role != CHANNEL]
    if not agree or len(set(others)) < len(others):
        raise node.unsupported(f"joins images whose axes differ: {' and '.join(map(str, images))}")
    return tuple(axes)


def _picks(x: Image, axes: tuple[Axis, ...]) -> Array:
    """For each channel of a result with these axes, that of the image's tensor."""
    own, wanted = ([math.prod(channel_sizes([axis])) for axis in each] for each in (x.axes, axes))
    return np.broadcast_to(x.channels.reshape(own), wanted).ravel()


def _per_channel(node: Node, constant: Array, axes: tuple[Axis, ...]) -> Array:
    """A constant that broadcasts against these axes, as one float64 for each channel."""
    values = without_repeats(constant).astype(np.float64)
    values = values.reshape((1,) * (len(axes) - values.ndim) + values.shape)
    wanted = [math.prod(channel_sizes([axis])) for axis in axes]
    first = values[tuple(slice(None) if holds_channels_alone(axis) else slice(1) for axis in axes)]
    fits = all(size in (1, count) for size, count in zip(first.shape, wanted, strict=True))
    if not fits or not np.array_equal(np.broadcast_to(first, values.shape), values, equal_nan=True):
        raise node.unsupported(
            f"has a constant of shape {constant.shape}. Only one value, or one for each of "
            f"the {math.prod(wanted)} channels, suits images of any size"
        )
    return np.broadcast_to(first, wanted).ravel()


def _operand(values: Array) -> Array | float:
    """One number where all channels have the same, so that a convolution can take its step over."""
    return float(values[0]) if (values == values[0]).all() else values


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


def _typed(node: Node, y: Image) -> Image:
    return replace(y, dtype=np.dtype(bool)) if node.operator in GIVE_MASKS else y


def _refuse_training(node: Node, is_training: object) -> None:
    if is_training:
        raise node.refusal("is in training mode. Call model.eval() before the export.")
