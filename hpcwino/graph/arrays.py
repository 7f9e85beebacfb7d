"""Applies a network to an array in memory, in blocks where its activations would be large."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from hpcwino.graph.layers import cut
from hpcwino.graph.plan import NetworkPlan
from hpcwino.operations.base import COPY_BYTES
from hpcwino.planning.boxes import Array, Region, Shape, ceil_div, round_up

ACTIVATION_BYTES = 1 << 30


def apply_in_blocks(plan: NetworkPlan, x: Array, out: Array) -> None:
    """Both arrays are (batch, channel, *space), of any stride; x is of any real type."""
    inputs, outputs = (tuple(map(range, array.shape[2:])) for array in (x, out))
    for region in blocks_over(outputs, plan.fixed_extents or block_extents(plan, ACTIVATION_BYTES)):
        source, target = (
            cut(x, inputs, tuple(part for (part,) in plan.needs(region))),
            cut(out, outputs, region),
        )
        reads_in_place, writes_in_place = _suits(source, plan), _suits(target, plan)
        copied = max(source[0].size, target[0].size) * out.itemsize
        together = len(x) if reads_in_place and writes_in_place else max(1, COPY_BYTES // copied)
        for first in range(0, len(x), together):
            given, wanted = source[first : first + together], target[first : first + together]
            result = wanted if writes_in_place else np.empty(wanted.shape, plan.dtype)
            plan.apply(given if reads_in_place else np.array(given, plan.dtype, order="C"), region, result)
            if not writes_in_place:
                wanted[...] = result


def blocks_over(region: Region, extents: Shape) -> Iterator[Region]:
    """The parts into which a grid of blocks cuts the region."""
    cuts = [
        [
            range(max(start, part.start), min(start + extent, part.stop))
            for start in range(part.start - part.start % extent, part.stop, extent)
        ]
        for part, extent in zip(region, extents, strict=True)
    ]
    return itertools.product(*cuts)


def block_extents(plan: NetworkPlan, activation_bytes: int) -> Shape:
    """The largest blocks that fit, but none so thin that its halos would be most of the work."""
    space = plan.output_shape[2:]
    extents = list(space)
    while (excess := plan.activation_bytes(tuple(extents)) / activation_bytes) > 1:
        halos = [math.ceil(halo / axis_map.step) for halo, axis_map in zip(plan.halo, plan.axis_maps, strict=True)]
        thinner = {}
        for axis, extent in enumerate(extents):
            count = ceil_div(space[axis], max(1, min(int(extent / min(excess, 2)), extent - plan.alignment[axis])))
            if halos[axis] <= (smaller := round_up(ceil_div(space[axis], count), plan.alignment[axis])) < extent:
                thinner[axis] = smaller
        if not thinner:
            break
        axis = max(thinner, key=lambda axis: extents[axis] / (halos[axis] + 1))
        extents[axis] = thinner[axis]
    return tuple(extents)


def _suits(array: Array, plan: NetworkPlan) -> bool:
    return array.dtype == plan.dtype and array.flags.aligned and array.strides[-1] == array.itemsize
