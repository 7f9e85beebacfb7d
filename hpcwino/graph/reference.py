"""Evaluates an unfused graph in float64 with NumPy alone, as a check on the kernels."""

import math
from typing import Any

import numpy as np

from hpcwino.graph.layers import (
    ChannelReduce,
    Channels,
    Concat,
    Convolution,
    GlobalPool,
    Graph,
    Interleave,
    Layer,
    Normalise,
    Pointwise,
    Resample,
    Softmax,
    Tensor,
    Transposed,
)
from hpcwino.graph.samplers import ABSENT, Border
from hpcwino.planning.boxes import Array, Region, shape_of, view_of, volume

GATHERED_VALUES = 2**20
JUMPING_STEPS = ("less", "less_equal", "greater", "greater_equal", "round", "round_down", "round_up", "trunc")
# Rough rates.
FLOP_SECONDS = 3e-11
VALUE_SECONDS = 2e-9  # for each tap that reads or writes it
TAP_SECONDS = 2e-5
LAYER_SECONDS = 1e-3


def seconds(graph: Graph, region: Region) -> float:
    """About how long `evaluate` takes."""
    boxes, total = graph.boxes(region), 0.0
    for layer in graph.layers:
        taps, products, box = 1, 0, boxes[layer.result]
        if isinstance(layer, Convolution):
            taps, products = math.prod(layer.filters.shape[2:]), math.prod(layer.filters.shape[:2])
            box = boxes[layer.source] if isinstance(layer, Transposed) else box
        elif isinstance(layer, Resample):
            taps = sum(sampler.taps for sampler in layer.samplers)
        per_position = max(2 * products * FLOP_SECONDS, (layer.source.channels + layer.result.channels) * VALUE_SECONDS)
        total += LAYER_SECONDS + taps * (TAP_SECONDS + volume(box) * per_position)
    return total


def evaluate(graph: Graph, x: Array, held: Region, region: Region, nudge: float = 0.0) -> tuple[Array, float]:
    """The region of the output and the size of its values, from `x`, the box `held` of the input.

    Before each layer that jumps, the values move by `nudge` times their size, as rounding errors might have moved them.
    """
    boxes = graph.boxes(region)
    last_reader = {source: layer for layer in graph.layers for source in layer.sources}
    arrays = {graph.input: view_of(x, held, boxes[graph.input]).astype(np.float64)}
    sizes: dict[Tensor, float] = {}
    with np.errstate(all="ignore"):
        for layer in graph.layers:
            box = boxes[layer.result]
            needs = layer.needs(box)
            inputs = [view_of(arrays[each], boxes[each], part) for each, part in zip(layer.sources, needs, strict=True)]
            if nudge and jumps(layer):
                inputs[0] = _nudged(layer, inputs[0], nudge)
            result = _apply(layer, inputs, needs, box)
            arrays[layer.result] = np.broadcast_to(result, (len(x), layer.result.channels, *shape_of(box)))
            sizes[layer.result] = _size(layer, arrays[layer.result], sizes.get(layer.source, 0.0))
            arrays = {each: array for each, array in arrays.items() if last_reader.get(each) is not layer}
    return arrays[graph.output], sizes.get(graph.output, 0.0)


def jumps(layer: Layer) -> bool:
    if isinstance(layer, Pointwise):
        return any(step.name in JUMPING_STEPS for step in layer.steps)
    return isinstance(layer, ChannelReduce) and layer.kind == "argmax"


def _nudged(layer: Layer, x: Array, nudge: float) -> Array:
    """Whole numbers, such as labels and the zeros of a ReLU, are exact."""
    shift = nudge * np.abs(x).max(where=np.isfinite(x), initial=0)
    tilt = np.linspace(-1, 1, x.shape[1]) if isinstance(layer, ChannelReduce) else 1
    return np.where(x == np.rint(x), x, x + shift * _on_channels(tilt, x))


def _size(layer: Layer, result: Array, source_size: float) -> float:
    """The largest finite magnitude. Where an activation flattens the values, what they might have reached."""
    largest = float(np.abs(result).max(where=np.isfinite(result), initial=0))
    steps = layer.steps if isinstance(layer, Pointwise) else ()
    return max([largest, *(step.kind.least_size(source_size) for step in steps)])


def _apply(layer: Layer, inputs: list[Array], needs: list[Region], box: Region) -> Any:
    x = inputs[0]
    match layer:
        case Convolution():
            return _convolve(layer, x, needs[0], box)
        case Resample():
            return _resample(layer, x, needs[0], box)
        case Interleave():
            fine = [
                range(part.start * factor, part.stop * factor)
                for part, factor in zip(needs[0], layer.factors, strict=True)
            ]
            y = np.empty((len(x), layer.result.channels, *map(len, fine)))
            for offsets, phase in zip(np.ndindex(layer.factors), layer.phases, strict=True):
                places = tuple(map(range, offsets, y.shape[2:], layer.factors))
                view_of(y, None, places)[...] = x[:, phase.channels]
            return view_of(y, tuple(fine), box)
        case Pointwise():
            if isinstance(layer, Normalise):
                groups = x.reshape(len(x), layer.groups, -1)
                groups = (groups - groups.mean(2, keepdims=True)) / np.sqrt(
                    groups.var(2, keepdims=True) + layer.epsilon
                )
                x = view_of(groups.reshape(x.shape), needs[0], box)
            others = iter(inputs[1:])
            for step in layer.steps:
                values = [next(others) if isinstance(each, Tensor) else _on_channels(each, x) for each in step.operands]
                x = step.kind.in_numpy(x, values if len(values) > 1 else values[0])
            return x
        case GlobalPool():
            return (x.max if layer.takes_maximum else x.mean)(tuple(range(2, x.ndim)), keepdims=True)
        case Softmax():
            powers = np.exp(x - x.max(1, keepdims=True))
            return powers / powers.sum(1, keepdims=True)
        case Channels():
            return x[:, layer.picked]
        case ChannelReduce(kind="argmax"):
            return x.argmax(1, keepdims=True).astype(np.float64)
        case ChannelReduce():
            return getattr(np, layer.kind).reduce(x, 1, keepdims=True)
        case Concat():
            return np.concatenate(inputs, 1)
    raise TypeError(f"no reference for {layer.name}")


def _convolve(layer: Convolution, x: Array, held: Region, box: Region) -> Array:
    """One matrix product per tap, over the outputs for which that tap is inside the image."""
    y = np.zeros((len(x), layer.result.channels, *shape_of(box)))
    filters = layer.filters.astype(np.float64).reshape(layer.groups, -1, *layer.filters.shape[1:])
    for taps in np.ndindex(layer.filters.shape[2:]):
        sources, targets = [], []
        for tap, window, inputs, outputs in zip(taps, layer.windows, held, box, strict=True):
            coarse, fine = (inputs, outputs) if isinstance(layer, Transposed) else (outputs, inputs)
            shift = tap * window.dilation - window.before
            start, stop = (-((shift - end) // window.stride) for end in (fine.start, fine.stop))
            pairs = range(max(start, coarse.start), min(stop, coarse.stop))
            if not pairs:
                break
            first = pairs[0] * window.stride + shift - fine.start
            on_fine = slice(first, first + len(pairs) * window.stride, window.stride)
            on_coarse = slice(pairs[0] - coarse.start, pairs[-1] + 1 - coarse.start)
            sources.append(on_coarse if isinstance(layer, Transposed) else on_fine)
            targets.append(on_fine if isinstance(layer, Transposed) else on_coarse)
        else:
            target = y[..., *targets]
            columns = x[..., *sources].reshape(len(x), layer.groups, filters.shape[2], -1)
            weights = np.ascontiguousarray(filters[..., *taps])
            # NumPy's matrix product is slow where it has nothing to sum.
            target += (weights @ columns if weights.shape[-1] > 1 else weights * columns).reshape(target.shape)
    y += _on_channels(layer.bias, y)
    return y


def _resample(layer: Resample, x: Array, held: Region, box: Region) -> Array:
    for axis, (sampler, inputs, outputs) in enumerate(zip(layer.samplers, held, box, strict=True), 2):
        absent = -np.inf if layer.takes_maximum else layer.fill if isinstance(sampler, Border) else 0
        rows, parts = np.moveaxis(x, axis, -1), []
        # A table has an entry for each tap of each output, so long windows get short ones.
        step = max(1, GATHERED_VALUES // (rows[..., 0].size * sampler.taps))
        for first in range(0, len(outputs), step):
            indices, weights = sampler.table(np.array(outputs[first : first + step]))
            taps = rows[..., np.maximum(indices - inputs.start, 0)]
            taps = np.where(indices == ABSENT, absent, taps if layer.takes_maximum else taps * weights)
            parts.append(taps.max(-1) if layer.takes_maximum else taps.sum(-1))
        x = np.moveaxis(np.concatenate(parts, -1), -1, axis)
    return x


def _on_channels(values: Any, like: Array) -> Any:
    return np.reshape(values, (-1, *[1] * (like.ndim - 2)))
