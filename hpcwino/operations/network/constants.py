"""The operators that exporters apply to shapes and weights, which are known before any data is."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcwino.operations.network.model import Node
from hpcwino.operations.protocol import Array

# By ONNX's numbers for them. Every float is widened, since folding works in float64 anyway.
FLOAT_TYPES = (1, 10, 11, 16)
BOOL_TYPE = 9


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


def _cast(node: Node, data: Array) -> Array:
    target = node.attributes["to"]
    return data.astype(np.float64 if target in FLOAT_TYPES else bool if target == BOOL_TYPE else np.int64)


def _divide(node: Node, left: Array, right: Array) -> Any:
    return left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right


def _shape(node: Node, data: Any) -> Array:
    return np.array(data.shape[node.attributes.get("start", 0) : node.attributes.get("end")], np.int64)


def _plainly(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda node, *values: function(*values)


FOLDS: dict[str, Callable[..., Any]] = {
    "Add": _plainly(np.add),
    "Cast": _cast,
    "CastLike": lambda node, data, like: data.astype(getattr(like, "dtype", np.float64)),
    "Ceil": _plainly(np.ceil),
    "Concat": lambda node, *parts: np.concatenate(parts, node.attributes["axis"]),
    "Constant": lambda node: next(iter(node.attributes.values())),
    "ConstantOfShape": lambda node, shape: np.broadcast_to(node.attributes.get("value", np.zeros(1)).flat[0], shape),
    "Div": _divide,
    "Equal": _plainly(np.equal),
    "Expand": lambda node, data, shape: np.broadcast_to(data, np.broadcast_shapes(data.shape, tuple(shape))),
    "Floor": _plainly(np.floor),
    "Gather": lambda node, data, indices: np.take(data, indices, node.attributes.get("axis", 0)),
    "Identity": _plainly(np.asarray),
    "Max": lambda node, *values: functools.reduce(np.maximum, values),
    "Min": lambda node, *values: functools.reduce(np.minimum, values),
    "Mod": lambda node, left, right: (np.fmod if node.attributes.get("fmod") else np.mod)(left, right),
    "Mul": _plainly(np.multiply),
    "Neg": _plainly(np.negative),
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
