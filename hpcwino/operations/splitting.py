"""The ways to split a Conv's filters into parts that skip their zeros, or that are products of lines."""

import itertools
from collections.abc import Iterator

import numpy as np

from hpcwino.algorithms.parts import Part
from hpcwino.algorithms.plan import Problem
from hpcwino.algorithms.weights import Weights
from hpcwino.engine.constants import MAX_STEPS
from hpcwino.operations.kernel import kernel_weights
from hpcwino.planning.boxes import Array, Box, slices, whole
from hpcwino.planning.steps import Step
from hpcwino.planning.windows import Window

MOST_PARTS = 256  # each is planned on its own
FEWEST_TAPS = 25  # of a kernel that may gain from being taken alone
KERNELS_TRIED = 8  # for whether any is a product


def splits_of(problem: Problem, weights: Weights) -> Iterator[list[Part]]:
    layer = problem.layer
    filters = weights.values.reshape(-1, layer.channels, *(axis.taps for axis in layer.axes))
    if layer.taps > 1 and not filters[:, 0, 0, 0, 0].all() & filters[:, 0, -1, -1, -1].all():
        yield from filter(None, [_without_margins(problem, filters, weights.bias)])
    if layer.channels == 1 and layer.taps >= FEWEST_TAPS and len(filters) <= MOST_PARTS:
        yield from filter(None, [_as_kernels(problem, filters[:, 0], weights.bias)])


def _without_margins(problem: Problem, filters: Array, bias: Array) -> list[Part]:
    """Neighbours with the same margins of zeros go together. Groups stay whole, within the margins of all."""
    layer, used = problem.layer, filters.any(axis=1)
    together = layer.filters if layer.groups > 1 else 1
    boxes = _boxes_around(used.reshape(-1, together, *used.shape[1:]).max(axis=1))
    runs = [(box, len(list(members))) for box, members in itertools.groupby(boxes)]
    if len(runs) > min(MOST_PARTS, max(4, len(boxes) // 4)):
        runs = [(_boxes_around(used.max(axis=0)[None])[0], len(boxes))]
    if all(box == whole(used.shape[1:]) for box, _ in runs):
        return []
    parts, first = [], 0
    for box, count in runs:
        groups = count if layer.groups > 1 else 1
        own = slice(first * together, (first + count) * together)
        channels = slice(first * layer.channels, (first + count) * layer.channels) if layer.groups > 1 else slice(None)
        shape = layer._replace(
            groups=groups, filters=count * together // groups, axes=tuple(map(_cut, layer.axes, box))
        )
        weights = Weights(filters[own, :, *slices(box)], bias[own], groups, problem.dtype)
        parts.append(Part(channels, own, problem._replace(layer=shape), weights))
        first += count
    return parts


def _boxes_around(used: Array) -> list[Box]:
    """For each filter. One of zeros keeps all its taps."""
    spans = []
    for axis in range(1, 4):
        along = used.max(axis=tuple({1, 2, 3} - {axis}))
        spans.append(map(range, along.argmax(axis=1), along.shape[1] - along[:, ::-1].argmax(axis=1)))
    return list(zip(*spans, strict=True))


def _cut(axis: Window, taps: range) -> Window:
    """The padding shrinks with the margins, below zero if need be."""
    return axis._replace(
        before=axis.before - taps.start * axis.dilation,
        after=axis.after - (axis.taps - taps.stop) * axis.dilation,
        taps=len(taps),
        dilation=axis.dilation if len(taps) > 1 else 1,
    )


def _as_kernels(problem: Problem, kernels: Array, bias: Array) -> list[Part]:
    layer = problem.layer
    if any(axis.dilation > 1 for axis in layer.axes) or len(problem.steps) == MAX_STEPS:
        return []
    alone = problem._replace(layer=layer._replace(groups=1, filters=1))
    tried = kernels[:: -(-len(kernels) // KERNELS_TRIED)]
    if 2 * np.count_nonzero(kernels) > kernels.size and not any(kernel_weights([each], alone).lines for each in tried):
        return []
    parts = []
    for number, (kernel, constant) in enumerate(zip(kernels, bias.tolist(), strict=True)):
        steps = (Step("add", constant),) * (constant != 0) + problem.steps
        group = number // layer.filters
        own = alone._replace(steps=steps), kernel_weights([kernel], alone)
        parts.append(Part(slice(group, group + 1), slice(number, number + 1), *own))
    return parts
