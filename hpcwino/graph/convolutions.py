"""A network's convolutions, as Conv operations that all sizes and blocks share."""

import functools
from collections.abc import Hashable
from typing import Any, cast

import numpy as np

from hpcwino.algorithms.plan import Work
from hpcwino.algorithms.program import ProgramPlan
from hpcwino.engine.machine import Machine
from hpcwino.graph.layers import Convolution, Graph, Tensor, extents_of, volume
from hpcwino.operations.conv import Conv
from hpcwino.planning.boxes import Region
from hpcwino.planning.recent import Recent
from hpcwino.planning.steps import TAKES_VALUE, Step

Convs = dict[Hashable, Conv]


class _LayerConv(Conv):
    in_network = True


class ConvPlans:
    """Plans each box of a layer as an image of its own, padded only where the whole image is.

    So the tiles start with the box, and no layer computes more than the next ones read. All boxes take the
    algorithm that suits a typical one, and so share one set of transformed filters.
    """

    def __init__(
        self, convs: Convs, dtype: np.dtype[Any], machine: Machine, graph: Graph, batch: int, typical: Region
    ) -> None:
        self._convs, self._dtype, self._machine = convs, dtype, machine
        self._typical: dict[Conv, ProgramPlan] = {}
        boxes = graph.boxes(typical)
        self.typical = [
            self.plan(self.conv(layer), layer, batch, boxes[layer.result]) for layer in convolutions_of(graph)
        ]
        self._memory: Recent[int] = Recent(2)

    @functools.cached_property
    def work(self) -> Work:
        """Of the typical box."""
        works = (plan.work(plan.output_shape[0], plan.output_shape[2:]) for plan in self.typical)
        return Work(*map(sum, zip(Work(0, 0, 0), *works, strict=True)))

    def memory(self, threads: int) -> int:
        """The bytes of all weights, and of the scratch that the layers share."""

        def measure() -> int:
            needs = [plan.memory(plan.output_shape[0], plan.output_shape[2:], threads) for plan in self.typical]
            return max((scratch for scratch, _ in needs), default=0) + sum(weights for _, weights in needs)

        return self._memory.get(threads, measure)

    def conv(self, layer: Convolution) -> Conv:
        key = (
            layer.name,
            self._dtype,
            layer.boundary,
            layer.post,
            layer.scale.tobytes(),
            layer.bias.tobytes(),
        )
        return self._convs.get(key) or self._convs.setdefault(key, self._new_conv(layer))

    def plan(self, conv: Conv, layer: Convolution, batch: int, box: Region) -> ProgramPlan:
        (held,) = layer.needs(box)
        reaches = [window.reach(part) for window, part in zip(layer.windows, box, strict=True)]
        padding = tuple(
            (have.start - want.start, want.stop - have.stop) for have, want in zip(held, reaches, strict=True)
        )
        shape = (batch, layer.source.channels, *extents_of(held))
        plan = cast(ProgramPlan, conv.plan_piece(shape, self._dtype, padding, self._typical.get(conv), self._machine))
        self._typical.setdefault(conv, plan)
        return plan

    def _new_conv(self, layer: Convolution) -> Conv:
        scale = layer.scale.reshape(-1, *[1] * (layer.filters.ndim - 1))
        return _LayerConv(
            np.multiply(layer.filters, scale, out=np.empty(layer.filters.shape, self._dtype), casting="same_kind"),
            layer.bias,
            stride=[window.stride for window in layer.windows],
            dilation=[window.dilation for window in layer.windows],
            groups=layer.groups,
            boundary=layer.boundary,
            post=",".join(map(step_text, layer.post)),
        )


def step_text(step: Step) -> str:
    return f"{step.name}:{step.value!r}" if step.name in TAKES_VALUE else step.name


def convolutions_of(graph: Graph) -> list[Convolution]:
    return [layer for layer in graph.layers if isinstance(layer, Convolution)]


def direct_flops(graph: Graph, boxes: dict[Tensor, Region]) -> int:
    """For one batch entry."""
    return sum(2 * layer.filters.size * volume(boxes[layer.result]) for layer in convolutions_of(graph))
