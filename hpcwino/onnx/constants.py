"""The operators that exporters apply to shapes and weights, which are known before any data is.

They work in the graph's own types: 100 × 0.7 is 70 in float32, but just below it once 0.7 is widened.
"""

import dataclasses
import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from hpcwino.onnx.model import Model, Node
from hpcwino.planning.boxes import Array

TO_THE_END = 2**31 - 1  # as a slice's stop; exporters write the largest int32 or int64


def slices_of(starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> dict[int, slice]:
    """The arguments of Slice, by axis."""
    return {
        int(index if axes is None else axes[index]): slice(
            int(start), int(end), 1 if steps is None else int(steps[index])
        )
        for index, (start, end) in enumerate(zip(starts, ends, strict=True))
    }


def axes_of(node: Node, axes: Array | None) -> tuple[int, ...] | None:
    """Older opsets give the axes as an attribute."""
    given = node.attributes.get("axes", axes)
    return None if given is None else tuple(map(int, np.ravel(given)))


def _slice(node: Node, data: Array, *bounds: Array) -> Array:
    parts = {axis % data.ndim: part for axis, part in slices_of(*bounds).items()}
    return data[tuple(parts.get(axis, slice(None)) for axis in range(data.ndim))]


def _reshape(node: Node, data: Array, shape: Array) -> Array:
    keeps_zero = node.attributes.get("allowzero", 0)
    return data.reshape([size if size or keeps_zero else data.shape[axis] for axis, size in enumerate(shape)])


def _constant(node: Node) -> Any:
    ((name, value),) = node.attributes.items()
    return np.array(value, np.float32) if name.startswith("value_float") else value


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(node: Node, data: Array, axes: Array | None = None) -> Any:
        chosen = axes_of(node, axes) or (() if node.attributes.get("noop_with_empty_axes") else None)
        return function(data, axis=chosen, keepdims=bool(node.attributes.get("keepdims", 1))).astype(data.dtype)

    return reduce


def _divide(node: Node, left: Array, right: Array) -> Any:
    return left / right if left.dtype.kind not in "iu" else (left - np.fmod(left, right)) // right


def _shape(node: Node, data: Any) -> Array:
    return np.array(data.shape[node.attributes.get("start", 0) : node.attributes.get("end")], np.int64)


def _plainly(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda node, *values: function(*values)


FOLDS: dict[str, Callable[..., Any]] = {
    "Abs": _plainly(np.abs),
    "Add": _plainly(np.add),
    "Cast": lambda node, data: data.astype(node.attributes["to"]),
    "CastLike": lambda node, data, like: data.astype(like.dtype),
    "Ceil": _plainly(np.ceil),
    "Concat": lambda node, *parts: np.concatenate(parts, node.attributes["axis"]),
    "Constant": _constant,
    "ConstantOfShape": lambda node, shape: np.broadcast_to(node.attributes.get("value", np.float32(0)).flat[0], shape),
    "Div": _divide,
    "Equal": _plainly(np.equal),
    "Exp": _plainly(np.exp),
    "Expand": lambda node, data, shape: np.broadcast_to(data, np.broadcast_shapes(data.shape, tuple(shape))),
    "Floor": _plainly(np.floor),
    "Gather": lambda node, data, indices: np.take(data, indices, node.attributes.get("axis", 0)),
    "Identity": _plainly(np.asarray),
    "MatMul": _plainly(np.matmul),
    "Max": lambda node, *values: functools.reduce(np.maximum, values),
    "Min": lambda node, *values: functools.reduce(np.minimum, values),
    "Mod": lambda node, left, right: (np.fmod if node.attributes.get("fmod") else np.mod)(left, right),
    "Mul": _plainly(np.multiply),
    "Neg": _plainly(np.negative),
    "Pow": lambda node, base, exponent: np.power(base, exponent).astype(base.dtype),
    "Reciprocal": _plainly(np.reciprocal),
    "ReduceL1": _reduction(lambda data, **axes: np.abs(data).sum(**axes)),
    "ReduceL2": _reduction(lambda data, **axes: np.sqrt(np.square(data, dtype=np.float64).sum(**axes))),
    "ReduceMax": _reduction(np.max),
    "ReduceMean": _reduction(np.mean),
    "ReduceMin": _reduction(np.min),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Reshape": _reshape,
    "Shape": _shape,
    "Slice": _slice,
    "Sqrt": _plainly(np.sqrt),
    "Squeeze": lambda node, data, axes=None: np.squeeze(data, axes_of(node, axes)),
    "Sub": _plainly(np.subtract),
    "Transpose": lambda node, data: np.transpose(data, node.attributes.get("perm")),
    "Unsqueeze": lambda node, data, axes=None: np.expand_dims(data, axes_of(node, axes) or ()),
    "Where": _plainly(np.where),
}
# These look only at the shape or the type of their last input, which may therefore be an image.
BLIND_TO_VALUES = ("Shape", "CastLike")


def outline(value: Any, model: Model, batch: int) -> Any:
    """Of an image, all that BLIND_TO_VALUES may see. Any other value stays as it is."""
    if isinstance(value, np.ndarray) or not hasattr(value, "shape"):
        return value
    return SimpleNamespace(shape=(batch, *value.shape[1:]), dtype=model.dtype)


def fold(node: Node, inputs: list[Any]) -> Array:
    if node.operator not in FOLDS:
        raise node.refusal("is not supported on constants.")
    try:
        with np.errstate(all="ignore"):
            return np.asarray(FOLDS[node.operator](node, *inputs))
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise node.refusal(f"has inputs or attributes that ONNX does not allow: {error!r}.") from error


def with_weights_folded(model: Model) -> Model:
    """Without the nodes that give the same at every size."""
    constants: dict[str, Any] = {**model.constants, "": None}
    for node in model.nodes:
        if all(name in constants for name in node.inputs):
            constants[node.output] = fold(node, [constants[name] for name in node.inputs])
    nodes = tuple(node for node in model.nodes if node.output not in constants)
    read = {name for node in nodes for name in node.inputs if name in constants}
    return dataclasses.replace(model, nodes=nodes, constants={name: constants[name] for name in read})
