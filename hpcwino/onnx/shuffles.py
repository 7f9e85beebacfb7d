"""Moves digits between the space axes and the channels: pixel shuffle and unshuffle, however they are spelled."""

import math
from dataclasses import replace

import numpy as np

from hpcwino.graph.layers import Concat, Interleave, Phase, Resample
from hpcwino.graph.samplers import Pooling
from hpcwino.onnx.builder import Builder, SizeMismatchError
from hpcwino.onnx.layouts import CHANNEL, Axis, Digit, Image, Regrouping, axis_of, channel_sizes, merged, runs_of
from hpcwino.onnx.model import Node
from hpcwino.planning.boxes import Shape
from hpcwino.planning.windows import AxisMap, Window


def regrouped(builder: Builder, node: Node, x: Image, how: Regrouping) -> Image:
    if math.prod(how.factors) > 1:
        x = _unshuffled(builder, node, builder.compact(node, x), how.factors)
    return _shuffled(builder, node, replace(x, axes=tuple(map(merged, how.axes))))


def depth_to_space(builder: Builder, node: Node, x: Image) -> Image:
    x = x.beside(builder.channels_first(node, x))
    factor, axes = node.attributes["blocksize"], len(x.space)
    channels, rest = divmod(x.tensor.channels, factor**axes)
    if rest:
        raise node.refusal(f"needs a multiple of {factor**axes} channels, but gets {x.tensor.channels}.")
    if node.attributes.get("mode", "DCR") == "DCR":
        x = replace(x, channels=x.channels.reshape(-1, channels).T.ravel())
    fine = ((Digit(axis), *axis_of(CHANNEL, factor)) for axis in range(axes))
    return _shuffled(builder, node, replace(x, axes=(x.axes[0], axis_of(CHANNEL, channels), *fine)))


def space_to_depth(builder: Builder, node: Node, x: Image) -> Image:
    x = x.beside(builder.channels_first(node, x))
    tensor = _unshuffled(builder, node, x, (node.attributes["blocksize"],) * len(x.space)).tensor
    if node.attributes.get("mode", "DCR") == "DCR":
        return x.beside(tensor)
    return replace(x.beside(tensor), channels=np.arange(tensor.channels).reshape(-1, x.tensor.channels).T.ravel())


def _unshuffled(builder: Builder, node: Node, x: Image, factors: Shape) -> Image:
    """The same value, in which each space axis has a second digit, of the channels."""
    source, phases = x.tensor, []
    if uneven := [axis for axis, factor in enumerate(factors) if source.space[axis] % factor]:
        raise SizeMismatchError(f"{node} cuts an image of size {source.space} into cells of {factors}", uneven)
    space = [size // factor for size, factor in zip(source.space, factors, strict=True)]
    maps = [AxisMap((factor - 1) / 2, factor) for factor in factors]
    for offsets in np.ndindex(factors):
        sides = zip(source.space, offsets, factors, strict=True)
        samplers = tuple(Pooling(size, Window(size, -offset, stride=factor)) for size, offset, factor in sides)
        phases.append(builder.add(Resample(str(node), source, source.mapped(source.channels, space, maps), samplers)))
    result = builder.add(
        Concat(str(node), phases[0], replace(phases[0], channels=len(phases) * source.channels), phases[1:])
    )
    digits = [digit for axis in x.axes for digit in axis if digit.role >= CHANNEL]
    channels = x.channels.reshape([digit.size or 1 for digit in digits])
    for place, digit in enumerate(digits):
        if digit.role >= 0:
            offsets_here = np.arange(factors[digit.role]).reshape(-1, *[1] * (len(digits) - place - 1))
            channels = channels + offsets_here * math.prod(factors[digit.role + 1 :]) * source.channels

    def split(digit: Digit) -> Axis:
        return (digit, *axis_of(CHANNEL, factors[digit.role])) if digit.role >= 0 else (digit,)

    axes = tuple(merged(part for digit in axis for part in split(digit)) for axis in x.axes)
    return replace(x, tensor=result, axes=axes, channels=channels.ravel())


def _shuffled(builder: Builder, node: Node, x: Image) -> Image:
    """The same value, in which an axis of a space digit and a channel digit is a finer space axis."""
    fine = {
        axis[0].role: number
        for number, axis in enumerate(x.axes)
        if len(axis) == 2 and axis[0].role >= 0 and axis[1].role == CHANNEL
    }
    if not fine:
        return x
    factors = tuple(channel_sizes([x.axes[fine[axis]]])[0] if axis in fine else 1 for axis in range(len(x.space)))
    order = [
        *(fine[axis] for axis in sorted(fine)),
        *(number for number in range(x.ndim) if number not in fine.values()),
    ]
    source, rows = x.tensor, x.channels[x.places(order)].reshape(math.prod(factors), -1)
    if any(len(list(runs_of(row))) > 1 for row in rows):
        source, rows = builder.picked(node, source, rows.ravel()), np.arange(rows.size).reshape(rows.shape)
    phases = [Phase(source, slice(run.start, run.stop, run.step)) for row in rows for run in runs_of(row)]
    space = (size * factor for size, factor in zip(x.space, factors, strict=True))
    result = source.mapped(rows.shape[1], space, (AxisMap(0.5 / factor - 0.5, 1 / factor) for factor in factors))
    builder.add(Interleave(str(node), source, result, factors, phases))
    axes = tuple(axis[:1] if number in fine.values() else axis for number, axis in enumerate(x.axes))
    return replace(x, tensor=result, axes=axes, channels=np.arange(result.channels))
