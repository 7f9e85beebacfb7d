"""Runs a model's file node by node, in float64, with onnx's evaluator. It shares nothing with the lowering.

The operators whose reference loops over single values in Python are written here again, from ONNX's definitions.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from hpcwino.onnx.constants import BLIND_TO_VALUES, evaluator_of
from hpcwino.onnx.model import Model, Node
from hpcwino.planning.boxes import Array

Attributes = dict[str, Any]


def evaluate(model: Model, x: Array) -> list[Array]:
    """`x` and the outputs have the axes that the file gives them."""
    values: dict[str, Any] = {**model.constants, model.input: x.astype(np.float64), "": None}
    images = {model.input}
    last_reader = {name: node for node in model.nodes for name in node.inputs}
    for node in model.nodes:
        inputs = [values[name] for name in node.inputs]
        is_image = not images.isdisjoint(node.inputs[:-1] if node.operator in BLIND_TO_VALUES else node.inputs)
        with np.errstate(all="ignore"):
            results = _on_images(node, inputs, model.opset) if is_image else _by_onnx(node, inputs, model.opset)
        values.update(zip(filter(None, node.outputs), results, strict=False))
        images.update(node.outputs * is_image)
        for name in set(filter(None, node.inputs)).difference(model.outputs):
            if last_reader[name] is node:
                del values[name]
    return [values[name] for name in model.outputs]


def _by_onnx(node: Node, inputs: list[Any], opset: int) -> list[Array]:
    if node.operator == "CastLike" and inputs[1].dtype == np.float64:  # an image, whose own type is float32 at most
        inputs = [inputs[0], np.float32(0)]
    return [
        np.asarray(each) for each in evaluator_of(node, opset).run(None, dict(zip(node.inputs, inputs, strict=True)))
    ]


def _on_images(node: Node, inputs: list[Any], opset: int) -> list[Array]:
    x, given = inputs[0], node.attributes
    match node.operator:
        case "Conv":
            return [_convolved(given, *inputs)]
        case "ConvTranspose":
            return [_transposed(given, *inputs)]
        case "MaxPool" | "AveragePool":
            return [_pooled(given, x, node.operator == "MaxPool")]
        case "Resize":
            return [_resized(given, *inputs)]
        case "Softmax" | "LogSoftmax" if opset < 13:  # over all axes from one on
            rows = x.reshape(math.prod(x.shape[: given.get("axis", 1)]), -1)
            rows = rows - rows.max(1, keepdims=True)
            logs = (rows - np.log(np.exp(rows).sum(1, keepdims=True))).reshape(x.shape)
            return [np.exp(logs) if node.operator == "Softmax" else logs]
        case "BatchNormalization":  # the evaluator takes a momentum for a sign of training
            scale, bias, mean, variance = (_by_channel(each, x) for each in inputs[1:])
            return [(x - mean) / np.sqrt(variance + given.get("epsilon", 1e-5)) * scale + bias]
        case "Cast" | "CastLike" if x.dtype.kind == "f" and given.get("to", inputs[-1].dtype).kind in "fV":
            return [x]
    return list(map(_widened, _by_onnx(node, list(map(_widened, inputs)), opset)))


def _widened(value: Any) -> Any:
    return value.astype(np.float64, copy=False) if value is not None and value.dtype.kind in "fV" else value


def _by_channel(values: Array | None, like: Array) -> Any:
    return 0.0 if values is None else values.astype(np.float64).reshape(-1, *[1] * (like.ndim - 2))


class _Windows:
    """What Conv, ConvTranspose and pooling say of their windows."""

    def __init__(self, given: Attributes, taps: Sequence[int]) -> None:
        self.taps, self.rule, ones = tuple(taps), given.get("auto_pad", "NOTSET"), [1] * len(taps)
        self.strides, self.dilations = np.array(given.get("strides", ones)), np.array(given.get("dilations", ones))
        self.spans = (np.array(taps) - 1) * self.dilations + 1
        self.before, self.after = np.reshape(given.get("pads", [0] * 2 * len(taps)), (2, -1))

    def share_out(self, total: Array, more_after: bool) -> None:
        self.before = total // 2 if more_after else total - total // 2
        self.after = total - self.before

    def outputs(self, sizes: Array, rounds_up: bool = False) -> Array:
        if self.rule.startswith("SAME"):
            total = (-(-sizes // self.strides) - 1) * self.strides + self.spans - sizes
            self.share_out(np.maximum(total, 0), self.rule == "SAME_UPPER")
        room = self.before + sizes + self.after - self.spans
        if not rounds_up:
            return np.asarray(room // self.strides + 1)
        counts = -(-room // self.strides) + 1
        return np.asarray(counts - ((counts - 1) * self.strides >= self.before + sizes))

    def views(self, padded: Array, counts: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
        """For each tap, the values that it meets."""
        for tap in np.ndindex(self.taps):
            starts = self.dilations * tap
            yield tap, _at(padded, map(slice, starts, starts + (counts - 1) * self.strides + 1, self.strides))


def _at(array: Array, last_axes: Iterable[int | slice]) -> Array:
    index: Any = (..., *last_axes)
    return np.asarray(array[index])


def _padded(x: Array, before: Array, after: Array, value: float = 0.0) -> Array:
    return np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)], constant_values=value)


def _products(weights: Array, x: Array) -> Array:
    """`weights` are (group, filter, channel)."""
    columns, weights = x.reshape(len(x), len(weights), weights.shape[2], -1), weights.astype(np.float64, order="C")
    return np.asarray(weights @ columns if weights.shape[2] > 1 else weights * columns).reshape(
        len(x), -1, *x.shape[2:]
    )


def _convolved(given: Attributes, x: Array, filters: Array, bias: Array | None = None) -> Array:
    windows = _Windows(given, filters.shape[2:])
    counts = windows.outputs(np.array(x.shape[2:]))
    y = np.zeros((len(x), len(filters), *counts)) + _by_channel(bias, x)
    grouped = filters.reshape(given.get("group", 1), -1, *filters.shape[1:])
    for tap, view in windows.views(_padded(x, windows.before, windows.after), counts):
        y += _products(_at(grouped, tap), view)
    return np.asarray(y)


def _transposed(given: Attributes, x: Array, filters: Array, bias: Array | None = None) -> Array:
    windows, sizes, groups = _Windows(given, filters.shape[2:]), np.array(x.shape[2:]), given.get("group", 1)
    full = (sizes - 1) * windows.strides + windows.spans + given.get("output_padding", 0)
    if "output_shape" in given or windows.rule.startswith("SAME"):
        wanted = given.get("output_shape", sizes * windows.strides)[-len(sizes) :]
        windows.share_out(np.maximum(full - wanted, 0), windows.rule == "SAME_UPPER")
        full = np.maximum(full, wanted)
    y = np.zeros((len(x), filters.shape[1] * groups, *full))
    grouped = filters.reshape(groups, -1, *filters.shape[1:]).swapaxes(1, 2)
    for tap, view in windows.views(y, sizes):
        view += _products(_at(grouped, tap), x)
    return np.asarray(_at(y, map(slice, windows.before, full - windows.after)) + _by_channel(bias, x))


def _pooled(given: Attributes, x: Array, takes_maximum: bool) -> Array:
    windows = _Windows(given, given["kernel_shape"])
    counts = windows.outputs(np.array(x.shape[2:]), bool(given.get("ceil_mode")))

    def over_windows(values: Array, join: np.ufunc, padding: float, beyond: float) -> Array:
        padded = _padded(_padded(values, windows.before, windows.after, padding), 0 * counts, windows.strides, beyond)
        return functools.reduce(join, (view for _, view in windows.views(padded, counts)))

    if takes_maximum:
        return over_windows(x, np.maximum, -np.inf, -np.inf)
    return over_windows(x, np.add, 0, 0) / over_windows(
        np.ones_like(x[:1, :1]), np.add, given.get("count_include_pad", 0), 0
    )


def _resized(given: Attributes, x: Array, roi: Any = None, scales: Any = None, sizes: Array | None = None) -> Array:
    for place, axis in enumerate(given.get("axes", range(x.ndim))):
        size = x.shape[axis]
        if sizes is not None and sizes.size:
            count, scale = int(sizes[place]), Fraction(int(sizes[place]), size)
        else:  # a float32 stands for the simple fraction next to it
            scale = Fraction(float(scales[place])).limit_denominator(10_000)
            count = math.floor(size * scale)
        if scale != 1:
            rows = np.moveaxis(x, axis, -1)
            indices, weights = _taps(given, size, count, scale)
            taps = (rows[..., np.clip(each, 0, size - 1)] * share for each, share in zip(indices, weights, strict=True))
            x = np.moveaxis(functools.reduce(np.add, taps), -1, axis)
    return x


def _taps(given: Attributes, size: int, count: int, scale: Fraction) -> tuple[Array, Array]:
    """Indices and weights, as (tap, output)."""
    outputs, over, under = np.arange(count), scale.denominator, scale.numerator
    centred = ((2 * outputs + 1) * over - under) / (2 * under)
    places = {
        "half_pixel": centred,
        "pytorch_half_pixel": centred * (count > 1),
        "tf_half_pixel_for_nn": (2 * outputs + 1) * over / (2 * under),
        "asymmetric": outputs * over / under,
        "align_corners": outputs * (size - 1) / max(count - 1, 1),
    }[given.get("coordinate_transformation_mode", "half_pixel")]
    if (mode := given.get("mode", "nearest")) == "nearest":
        nearest = {
            "floor": np.floor(places),
            "ceil": np.ceil(places),
            "round_prefer_floor": np.ceil(places - 0.5),
            "round_prefer_ceil": np.floor(places + 0.5),
        }[given.get("nearest_mode", "round_prefer_floor")]
        return nearest.astype(np.intp)[None], np.ones((1, count))
    indices = np.floor(places).astype(np.intp) + np.array([0, 1] if mode == "linear" else [-1, 0, 1, 2])[:, None]
    distances, a = np.abs(indices - places), given.get("cubic_coeff_a", -0.75)
    if mode == "linear":
        return indices, 1 - distances
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distances), np.polyval([a, -5 * a, 8 * a, -4 * a], distances)
    weights = np.where(distances <= 1, near, far)
    if given.get("exclude_outside"):
        weights = np.where((indices >= 0) & (indices < size), weights, 0)
    return indices, weights / weights.sum(0)
