"""The ONNX operators that rearrange, pick, repeat and join values. Along the channels, most need no layer."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hpcwino.onnx import spatial_nodes
from hpcwino.onnx.builder import Builder, SizeMismatchError
from hpcwino.onnx.constants import axes_of, slices_of
from hpcwino.onnx.layouts import (
    BATCH,
    CHANNEL,
    Axis,
    Image,
    Regrouping,
    axis_of,
    holds_channels_alone,
    regrouping,
    space_axis_in,
)
from hpcwino.onnx.model import Node
from hpcwino.onnx.shuffles import regrouped
from hpcwino.onnx.spatial_nodes import WrapSlice
from hpcwino.onnx.value_nodes import filled
from hpcwino.planning.boxes import Array
from hpcwino.planning.steps import Step

STRUCTURE = -1  # in place of an axis, for what the trial has found out about a node


def transpose(builder: Builder, node: Node, x: Image) -> Image:
    return x.transposed(node.attributes.get("perm", range(x.ndim)[::-1]))


def reshape(builder: Builder, node: Node, x: Image, shape: Array) -> Image:
    """The trial shows what becomes of each digit. At other sizes, the shape may still be that of the export."""
    keeps_zero = node.attributes.get("allowzero", 0)
    sizes = [size if size or keeps_zero else x.shape[axis] for axis, size in enumerate(shape.tolist())]
    if builder.trial:
        how, exported = builder.trial.arguments[node, STRUCTURE]
    else:
        count, known = math.prod(x.shape), math.prod(size for size in sizes if size != -1)
        if count % known or (-1 not in sizes and count != known):
            raise SizeMismatchError(f"{node} reshapes {x.shape} to {tuple(sizes)}", list(range(len(x.space))))
        how, exported = regrouping(x, [count // known if size == -1 else size for size in sizes]), sizes
        if how is None:
            raise node.unsupported(
                f"reshapes an image, {x}, so that its batch, channels and space cannot be told apart"
            )
        builder.arguments[node, STRUCTURE] = how, exported
    y = regrouped(builder, node, x, how)
    for axis, size, actual, then in zip(y.axes, sizes, y.shape, exported, strict=True):
        space = [digit.role for digit in axis if digit.role >= 0]
        if size not in (-1, actual) and not (size == then and any(builder.model.exported_space[at] for at in space)):
            raise SizeMismatchError(f"{node} reshapes {x.shape} to {tuple(sizes)}", list(range(len(x.space))))
    return y


def flatten(builder: Builder, node: Node, x: Image) -> Image:
    at = node.attributes.get("axis", 1)
    axes = tuple(tuple(itertools.chain(*part)) for part in (x.axes[:at], x.axes[at:]))
    return regrouped(builder, node, x, Regrouping((1,) * len(x.space), axes))


def squeeze(builder: Builder, node: Node, x: Image, axes: Array | None = None) -> Image:
    empty = [number for number, axis in enumerate(x.axes) if not axis]
    dropped = {x.axis_number(number) for number in axes_of(node, axes) or empty}
    if not dropped <= set(empty):
        raise node.unsupported(f"drops an axis of an image, {x}")
    return replace(x, axes=tuple(axis for number, axis in enumerate(x.axes) if number not in dropped))


def unsqueeze(builder: Builder, node: Node, x: Image, axes: Array | None = None) -> Image:
    given, old = axes_of(node, axes) or (), iter(x.axes)
    numbers = range(x.ndim + len(given))
    added = {numbers[number] for number in given}
    return replace(x, axes=tuple(() if number in added else next(old) for number in numbers))


def gather(builder: Builder, node: Node, x: Image, indices: Array) -> Image:
    number = x.axis_number(node.attributes.get("axis", 0))
    y = _taken(node, x, number, indices.ravel())
    return replace(
        y, axes=(*x.axes[:number], *(axis_of(CHANNEL, size) for size in indices.shape), *x.axes[number + 1 :])
    )


def split(builder: Builder, node: Node, x: Image, sizes: Array | None = None) -> list[Image]:
    number = x.axis_number(node.attributes.get("axis", 0))
    whole = range(x.shape[number])
    lengths = node.attributes.get("split", sizes)
    if lengths is None:
        lengths = [-(-len(whole) // len(node.outputs))] * len(node.outputs)
    return [_taken(node, x, number, whole[a:b]) for a, b in itertools.pairwise([0, *np.cumsum(lengths)])]


def slice_(builder: Builder, node: Node, x: Image, *bounds: Array) -> Image | WrapSlice:
    in_space = {}
    for number, part in slices_of(*bounds).items():
        whole = range(x.shape[number := x.axis_number(number)])
        if (axis := space_axis_in(x.axes[number])) is not None:
            in_space[axis] = part
        elif whole[part] != whole:
            x = _taken(node, x, number, whole[part])
    return spatial_nodes.crop(builder, node, builder.compact(node, x), in_space) if in_space else x


def tile(builder: Builder, node: Node, x: Image, repeats: Array) -> Image:
    return _repeated(builder, node, x, (repeats * x.shape).tolist())


def expand(builder: Builder, node: Node, x: Image, shape: Array) -> Image:
    x = replace(x, axes=((),) * (len(shape) - x.ndim) + x.axes)
    given = [1] * (x.ndim - len(shape)) + shape.tolist()
    sizes = [own if axis else size for axis, own, size in zip(x.axes, x.shape, given, strict=True)]
    return _repeated(builder, node, x, sizes)


def pad(
    builder: Builder, node: Node, x: Image, pads: Array, value: Array | None = None, axes: Array | None = None
) -> Image:
    mode = node.attributes.get("mode", "constant")
    fill = float(value.flat[0]) if value is not None and value.size else 0.0
    margins = [(0, 0)] * len(x.space)
    pairs = zip(*pads.reshape(2, -1).tolist(), strict=True)
    for number, (before, after) in zip(map(x.axis_number, axes_of(node, axes) or range(x.ndim)), pairs, strict=True):
        if (axis := space_axis_in(x.axes[number])) is not None:
            margins[axis] = before, after
        elif before or after:
            kept = range(max(-before, 0), x.shape[number] + min(after, 0))
            widths = max(before, 0), max(after, 0)
            x = _taken(node, x, number, kept if mode == "constant" else np.pad(kept, widths, mode))
            if mode == "constant":
                head, tail = (np.full((width, *[1] * (x.ndim - number - 1)), fill) for width in widths)
                x = _joined(builder, node, [head, x, tail], number)
    x = builder.compact(node, x)
    return replace(x, tensor=spatial_nodes.add_border(builder, node, x.tensor, margins, mode, fill))


def concat(builder: Builder, node: Node, *parts: Any) -> Image:
    match parts:
        case (WrapSlice(one, axis, tail), Image() as x, WrapSlice(other, _, head)) if (
            one is x.tensor is other and tail.stop == x.space[axis] and head.start == 0
        ):
            margins = [(len(tail), len(head)) if each == axis else (0, 0) for each in range(len(x.space))]
            return replace(x, tensor=spatial_nodes.add_border(builder, node, x.tensor, margins, "wrap"))
    if any(isinstance(part, WrapSlice) for part in parts):
        raise node.unsupported("does more than join images along the channels")
    return _joined(builder, node, parts, range(parts[0].ndim)[node.attributes["axis"]])


def _joined(builder: Builder, node: Node, parts: Sequence[Image | Array], number: int) -> Image:
    first = next(part for part in parts if isinstance(part, Image))
    images = []
    for part in parts:
        if not isinstance(part, Image):
            if not part.size:
                continue
            part = filled(
                builder, node, first.with_axis(number, axis_of(CHANNEL, part.shape[number - first.ndim])), part
            )
        if (
            not holds_channels_alone(part.axes[number])
            or part.with_axis(number, ()).axes != first.with_axis(number, ()).axes
        ):
            raise node.unsupported(f"does more than join images along the channels: it joins {first} with {part}")
        images.append(builder.compact(node, part))
    offsets = itertools.accumulate((each.tensor.channels for each in images), initial=0)
    channels = np.hstack([each.channels_around(number) + at for each, at in zip(images, offsets, strict=False)])
    joined = first.with_axis(number, axis_of(CHANNEL, channels.shape[1]))
    return replace(joined, tensor=builder.joined(node, [each.tensor for each in images]), channels=channels.ravel())


def _taken(node: Node, x: Image, number: int, indices: Any) -> Image:
    if not holds_channels_alone(x.axes[number]):
        raise _not_along(node, x.axes[number])
    if not len(indices):
        raise node.unsupported("leaves no channel")
    return x.taken(number, indices)


def _not_along(node: Node, axis: Axis) -> ValueError:
    if any(digit.role == BATCH for digit in axis):
        return node.refusal("changes the batch axis. Export a model that treats each image by itself.")
    return node.unsupported("is supported along the channels, but not along space")


def _repeated(builder: Builder, node: Node, x: Image, sizes: list[int]) -> Image:
    if x.tensor.is_global and (like := _image_of_that_size(builder, node, x, sizes)):
        source = builder.picked(node, like.tensor, like.channels[:1])
        tensor = builder.add_steps(node, source, Step("take", x.tensor), channels=x.tensor.channels)
        axes = (own if space_axis_in(other) is None else other for own, other in zip(x.axes, like.axes, strict=True))
        x = replace(x, tensor=tensor, axes=tuple(axes))
        sizes = [
            size if space_axis_in(axis) is None else own for axis, size, own in zip(x.axes, sizes, x.shape, strict=True)
        ]
    for number, (size, own) in enumerate(zip(sizes, x.shape, strict=True)):
        if size != own:
            x = _taken(node, x, number, np.arange(size) % own)
    return x


def _image_of_that_size(builder: Builder, node: Node, x: Image, sizes: list[int]) -> Image | None:
    """The latest one over whose space the node spreads a pooled vector, as `expand_as` does."""

    def suits(other: Image) -> bool:
        numbers = [number for number, axis in enumerate(other.axes) if space_axis_in(axis) is not None]
        is_spread = (not x.axes[number] and sizes[number] == other.shape[number] for number in numbers)
        return other.ndim == x.ndim and len(numbers) == len(x.space) and all(is_spread)

    if builder.trial:
        name = builder.trial.arguments[node, STRUCTURE]
    else:
        name = next((name for name, other in reversed(builder.images().items()) if suits(other)), None)
        builder.arguments[node, STRUCTURE] = name
    return builder.images().get(name)
