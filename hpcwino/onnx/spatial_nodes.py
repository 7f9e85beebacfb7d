"""Turns the ONNX operators that move values in space into layers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hpcwino.graph.layers import Convolution, Resample, Tensor, Transposed
from hpcwino.graph.samplers import Border, CubicScaling, Pooling, Sampler, Scaling
from hpcwino.onnx.builder import Builder, SizeMismatchError, require_channels_first
from hpcwino.onnx.constants import TO_THE_END, axes_of
from hpcwino.onnx.layouts import BATCH, Digit, Image, space_axis_in
from hpcwino.onnx.model import ChannelPlace, Node
from hpcwino.onnx.reducing_nodes import reduced
from hpcwino.planning.boxes import Array, ceil_div
from hpcwino.planning.windows import AxisMap, Window

# A float32 scale stands for the simple fraction next to it.
LARGEST_DENOMINATOR = 10_000
# Pooling by a wider window into no more bins than pyramid pooling has may stem from the image's shape.
USUAL_WINDOW, PYRAMID_BINS = 4, 6
FLATTENING = ("Flatten", "Reshape", "Squeeze")
RESIZE_CHOICES = {
    "mode": ("nearest", "linear", "cubic"),
    "coordinate_transformation_mode": (
        *("half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners"),
    ),
    "keep_aspect_ratio_policy": ("stretch",),
    "antialias": (0,),
}


class WrapSlice(NamedTuple):
    """A slice that is only joined on again along its axis: the TorchScript exporter's circular padding."""

    source: Tensor
    axis: int
    part: range


def convolution(builder: Builder, node: Node, image: Image, filters: Array, bias: Array | None = None) -> Image:
    groups = node.attributes.get("group", 1)
    require_channels_first(node, image)
    # The filters can follow any order of the channels, which spares a copy of the image.
    x = image.tensor if groups == 1 and image.is_compact else builder.channels_first(node, image)
    _check_filters(builder, node, x, filters, filters.shape[1] * groups)
    if x is image.tensor and (np.diff(image.channels) < 0).any():
        filters = filters[:, np.argsort(image.channels)]
    windows = _windows(node, x, filters.shape[2:])
    result = x.mapped(len(filters), (each.outputs for each in windows), (each.axis_map for each in windows))
    builder.add(Convolution(str(node), x, result, filters, *_scale_and_bias(node, result, bias), windows, groups))
    return image.beside(result)


def transposed(builder: Builder, node: Node, image: Image, filters: Array, bias: Array | None = None) -> Image:
    x = builder.channels_first(node, image)
    _check_filters(builder, node, x, filters, len(filters))
    groups, taps = node.attributes.get("group", 1), filters.shape[2:]
    windows = list(_windows(node, x, taps))
    extras = node.attributes.get("output_padding", [0] * len(taps))
    rule, wanted = node.attributes.get("auto_pad", ""), node.attributes.get("output_shape")
    for axis, window in enumerate(windows if wanted or rule.startswith("SAME") else ()):
        total = window.span + extras[axis] - window.stride
        if wanted:
            target = wanted[axis - len(taps)]
            written_for = builder.size_when_exported(node, axis, target)
            total += written_for * window.stride - target
            if written_for != x.space[axis]:
                builder.resized.append((node, axis))
        before = max(total + (rule != "SAME_UPPER"), 0) // 2
        windows[axis] = window._replace(before=before, after=total - before)
    result = x.mapped(
        filters.shape[1] * groups,
        (
            (size - 1) * window.stride + window.span + extra - window.before - window.after
            for size, window, extra in zip(x.space, windows, extras, strict=True)
        ),
        (AxisMap(-window.axis_map.first / window.stride, 1 / window.stride) for window in windows),
    )
    by_output = filters.reshape(groups, -1, *filters.shape[1:]).swapaxes(1, 2).reshape(result.channels, -1, *taps)
    builder.add(
        Transposed(str(node), x, result, by_output, *_scale_and_bias(node, result, bias), tuple(windows), groups)
    )
    return image.beside(result)


def pool(builder: Builder, node: Node, image: Image) -> Image:
    x = builder.channels_first(node, image)
    windows = _windows(node, x, node.attributes["kernel_shape"])
    # A window over the whole image, whose result becomes a vector, can only mean global pooling.
    sizes = [builder.size_when_exported(node, axis, window.taps) for axis, window in enumerate(windows)]
    covers_all = all(window[1:4] == (0, 0, size) for window, size in zip(windows, sizes, strict=True))
    if covers_all and any(reader.operator in FLATTENING for reader in builder.model.readers(node)):
        return reduced(builder, node, image, range(2, image.ndim), "maximum" if node.operator == "MaxPool" else "mean")
    for axis, window in enumerate(windows):
        _check_pooling(builder, node, axis, window)
    round_up, counts_padding = (bool(node.attributes.get(name)) for name in ("ceil_mode", "count_include_pad"))
    samplers = [Pooling(window.size, window, counts_padding) for window in windows]
    space = [_outputs_rounded_up(window) if round_up else window.outputs for window in windows]
    return image.beside(_resample(builder, node, x, samplers, space, takes_maximum=node.operator == "MaxPool"))


def resize(
    builder: Builder,
    node: Node,
    image: Image,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
) -> Image:
    for name, known in RESIZE_CHOICES.items():
        if (choice := node.attributes.get(name, known[0])) not in known:
            raise node.unsupported(f"has {name}={choice!r}, which is not supported")
    if node.attributes.get("coordinate_transformation_mode") == "align_corners":
        builder.obstacles.append(f"{node} uses align_corners, so its weights depend on the image's size")
    values = scales if sizes is None or not sizes.size else sizes
    if values is None:
        raise node.refusal("has neither scales nor sizes.")
    image = builder.compact(node, image)
    x, axes, wanted = image.tensor, image.axes, {}
    if x.is_global:
        place: ChannelPlace = "first" if image.has_channels("first") else "last"
        if not image.has_channels(place):
            raise node.unsupported(f"resizes a vector, {image}")
        axes = Image.plain(replace(x, is_global=False), image.batch, image.dtype, place).axes
    for number, value in zip(axes_of(node, None) or range(image.ndim), values.tolist(), strict=True):
        is_batch = axes[number] == (Digit(BATCH, image.batch),)
        if (axis := space_axis_in(axes[number])) is not None:
            wanted[axis] = value
        # A batch of 1 stems from an export whose batch was declared dynamic later.
        elif value != (image.shape[number] if values is sizes else 1) and not (is_batch and value == 1):
            raise node.unsupported(f"resizes the {'channel' if image.axis_number(number) else 'batch'} axis")
    samplers: list[Sampler] = []
    space, maps = [], []
    for axis, size in enumerate(x.space):
        value, like = wanted.get(axis), []
        if value is None or values is scales:
            scale = Fraction(value or 1).limit_denominator(LARGEST_DENOMINATOR)
        else:
            if x.is_global and builder.is_baked(node, axis, value):
                like = builder.images_sized_like([node], axis)
            scale = Fraction(like[-1].space[axis]) if like else _scale_to_size(builder, node, axis, size, value)
        space.append(math.floor(size * scale))
        samplers.append(_scaling(node, size, scale, stretches=values is sizes))
    if x.is_global:
        # One value has no step to scale, so the result lies as an image of its size does.
        maps = [each.result.maps for each in builder.layers if each.result.space == tuple(space) != x.space]
    result = x.mapped(x.channels, space, (sampler.axis_map for sampler in samplers))
    result = builder.add(Resample(str(node), x, replace(result, maps=maps[-1]) if maps else result, tuple(samplers)))
    return replace(image, tensor=result, axes=image.axes if result.is_global else axes)


def crop(builder: Builder, node: Node, image: Image, parts: dict[int, slice]) -> Image | WrapSlice:
    """`parts` are by space axis."""
    x = image.tensor
    margins, readers = [(0, 0)] * len(x.space), builder.model.readers(node)
    strides = [parts[axis].step if axis in parts else 1 for axis in range(len(x.space))]
    if min(strides) < 1:
        raise node.unsupported("reverses a space axis")
    for axis, part in parts.items():
        joins = [
            each.operator == "Concat" and space_axis_in(image.axes[each.attributes["axis"]]) == axis for each in readers
        ]
        if len(parts) == 1 == part.step and joins and all(joins):
            return WrapSlice(x, axis, range(x.space[axis])[part])
        size = builder.size_when_exported(node, axis, part)
        kept = range(size)[part.start : part.stop]
        margins[axis] = (-kept.start, kept.stop - size)
        counts_from_both_ends = part.start >= 0 and not 0 <= part.stop < TO_THE_END
        is_frame = 0 < kept.start == size - kept.stop and 2 * len(kept) > size
        if size != x.space[axis] and not counts_from_both_ends and not is_frame:
            if size < part.stop < TO_THE_END:
                builder.refuse_if_strict(f"{node} keeps at most {part.stop} values, and had only {size} at the export")
            builder.resized.append((node, axis))
    if max(strides) == 1:
        return replace(image, tensor=add_border(builder, node, x, margins))
    windows = [Window(size, *pair, stride=stride) for size, pair, stride in zip(x.space, margins, strides, strict=True)]
    samplers = [Pooling(window.size, window) for window in windows]
    return replace(image, tensor=_resample(builder, node, x, samplers, [window.outputs for window in windows]))


def add_border(
    builder: Builder,
    name: object,
    x: Tensor,
    margins: Sequence[tuple[int, int]],
    mode: str = "constant",
    fill: float = 0.0,
) -> Tensor:
    if not any(map(any, margins)):
        return x
    samplers = [Border(size, *pair, mode) for size, pair in zip(x.space, margins, strict=True)]
    space = [sampler.outputs for sampler in samplers]
    return _resample(builder, name, x, samplers, space, fill=fill)


def _resample(
    builder: Builder,
    name: object,
    x: Tensor,
    samplers: Sequence[Sampler],
    space: list[int],
    takes_maximum: bool = False,
    fill: float = 0.0,
) -> Tensor:
    result = x.mapped(x.channels, space, (sampler.axis_map for sampler in samplers))
    return builder.add(Resample(str(name), x, result, tuple(samplers), takes_maximum, fill))


def _outputs_rounded_up(window: Window) -> int:
    """No window starts in the padding after the image."""
    room = window.before + window.size + window.after - window.span
    return min(ceil_div(room, window.stride), (window.before + window.size - 1) // window.stride) + 1


def _check_pooling(builder: Builder, node: Node, axis: int, window: Window) -> None:
    if window.taps == 1 and node.pool_kind != "adaptive":
        return
    if node.pool_kind == "adaptive" and builder.model.exported_space[axis] is None:
        builder.refuse_if_strict(
            f"the model's {node} looks like adaptive pooling, whose window the exporter fixed for a size that the "
            "file does not name",
            "without dynamic sizes; or, if the window is meant to be fixed, with a module such as nn.AvgPool2d.",
        )
    size = builder.size_when_exported(node, axis, window.taps)
    bins = window._replace(size=size).outputs
    suggests_shape = node.pool_kind == "unknown" and window.taps > max(USUAL_WINDOW, bins) and bins <= PYRAMID_BINS
    if size != builder.values[node.inputs[0]].space[axis] and (node.pool_kind == "adaptive" or suggests_shape):
        builder.refuse_if_strict(
            f"{node} pools {size} values into {bins}, as adaptive pooling does, and its window was fixed at the export",
            "at the size of your images"
            + " (or with dynamic sizes, if the window is meant to be fixed)" * suggests_shape,
        )


def _check_filters(builder: Builder, node: Node, x: Tensor, filters: Array, channels: int) -> None:
    first = builder.trial.values[node.inputs[1]] if builder.trial else filters
    if first is not filters and not np.array_equal(first, filters):
        raise node.refusal("has filters that depend on the image's size.")
    if (
        filters.ndim != len(x.shape)
        or channels != x.channels
        or not filters.size
        or len(filters) % node.attributes.get("group", 1)
    ):
        raise node.refusal(f"has filters of shape {filters.shape}, which do not suit its input {x.shape}.")


def _scale_and_bias(node: Node, result: Tensor, bias: Array | None) -> tuple[Array, Array]:
    if bias is not None and bias.shape != (result.channels,):
        raise node.refusal(f"has a bias of shape {bias.shape}, but {result.channels} filters.")
    return np.ones(result.channels), np.zeros(result.channels) if bias is None else bias.astype(np.float64)


def _windows(node: Node, x: Tensor, taps: Sequence[int]) -> tuple[Window, ...]:
    axes = len(x.space)
    strides, dilations = (node.attributes.get(name, [1] * axes) for name in ("strides", "dilations"))
    pads = node.attributes.get("pads", [0] * 2 * axes)
    windows = list(map(Window, x.space, pads[:axes], pads[axes:], taps, strides, dilations))
    if min(*taps, *strides, *dilations) < 1:
        raise node.refusal("has a window, a stride or a dilation of less than 1.")
    if (rule := node.attributes.get("auto_pad", "")).startswith("SAME"):
        for axis, window in enumerate(windows):
            total = max(window.span - 1 - (x.space[axis] - 1) % window.stride, 0)
            before = (total + (rule == "SAME_LOWER")) // 2
            windows[axis] = window._replace(before=before, after=total - before)
    return tuple(windows)


def _scale_to_size(builder: Builder, node: Node, axis: int, size: int, target: int) -> Fraction:
    written_for = builder.size_when_exported(node, axis, target)
    scale = Fraction(target, written_for)
    if size != written_for:
        # A decoder may pass a level that its encoder has skipped, where no other image has that size.
        if not 1 < scale < builder.values[node.inputs[0]].tensor.maps[axis].step:
            builder.resized.append((node, axis))
        if 1 not in (scale.numerator, scale.denominator) or size % scale.denominator:
            raise SizeMismatchError(f"{node} was exported to resize {written_for} values to {target}", [axis])
    return scale


def _scaling(node: Node, size: int, scale: Fraction, stretches: bool) -> Sampler:
    if scale == 1:
        return Border(size, 0, 0)
    outputs, factor = math.floor(size * scale), round(scale)
    nominal_step = 1 / (factor if stretches and abs(outputs - factor * size) < factor else float(scale))
    given, first, step = node.attributes, Fraction(0), 1 / scale
    placing, mode = given.get("coordinate_transformation_mode", "half_pixel"), given.get("mode", "nearest")
    if placing == "align_corners":
        step = Fraction(size - 1, max(outputs - 1, 1))
    elif placing == "half_pixel" or (placing == "pytorch_half_pixel" and outputs > 1):
        first = (step - 1) / 2
    elif placing == "tf_half_pixel_for_nn":
        first = step / 2
    if mode == "cubic":
        sharpness, excludes = given.get("cubic_coeff_a", -0.75), bool(given.get("exclude_outside"))
        return CubicScaling(size, first, step, mode, nominal_step, sharpness, excludes)
    rounding = given.get("nearest_mode", "round_prefer_floor") if mode == "nearest" else mode
    return Scaling(size, first, step, rounding, nominal_step)
