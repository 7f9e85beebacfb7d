"""The plans of a graph's convolutions, and their weights, which all sizes and blocks share."""

import functools
from collections.abc import Hashable
from typing import Any, cast

import numpy as np

from hpcwino.algorithms import best_plan
from hpcwino.algorithms.plan import Problem, Work
from hpcwino.algorithms.program import ProgramPlan
from hpcwino.algorithms.weights import Weights
from hpcwino.algorithms.winograd import WinogradPlan
from hpcwino.engine.machine import Machine
from hpcwino.engine.threads import ThreadLimit
from hpcwino.graph.layers import Convolution, Graph, Tensor
from hpcwino.planning.boxes import Region, shape_of, volume
from hpcwino.planning.recent import Recent
from hpcwino.planning.windows import ConvShape, windows_over


class LayerWeights:
    """A layer's scaled filters and its bias, with the plans that they were last bound to."""

    def __init__(self, layer: Convolution, dtype: np.dtype[Any]) -> None:
        scale = layer.scale.reshape(-1, *[1] * (layer.filters.ndim - 1))
        filters = np.multiply(layer.filters, scale, out=np.empty(layer.filters.shape, dtype), casting="same_kind")
        self.weights = Weights(filters, layer.bias, layer.groups, dtype)
        self.thread_limit = ThreadLimit(None)
        self.plans: Recent[ProgramPlan] = Recent(16)


class ConvPlans:
    """Plans each box of a layer as an image of its own, padded only where the whole image is.

    So the tiles start with the box, and no layer computes more than the next ones read. All boxes take the
    algorithm that suits a typical one, and so share one set of transformed filters.
    """

    def __init__(
        self,
        known: dict[Hashable, LayerWeights],
        dtype: np.dtype[Any],
        machine: Machine,
        graph: Graph,
        batch: int,
        typical: Region,
    ) -> None:
        self._known, self._dtype, self._machine = known, dtype, machine
        self._typical: dict[LayerWeights, ProgramPlan] = {}
        boxes = graph.boxes(typical)
        self.typical = [
            self.plan(self.weights(layer), layer, batch, boxes[layer.result]) for layer in convolutions_of(graph)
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

    def weights(self, layer: Convolution) -> LayerWeights:
        """Fusion may leave a layer other steps at another size."""
        key = (
            layer.name,
            self._dtype,
            layer.windows[0].boundary,
            layer.post,
            layer.scale.tobytes(),
            layer.bias.tobytes(),
        )
        return self._known.get(key) or self._known.setdefault(key, LayerWeights(layer, self._dtype))

    def plan(self, own: LayerWeights, layer: Convolution, batch: int, box: Region) -> ProgramPlan:
        (held,) = layer.needs(box)
        reaches = [window.reach(part) for window, part in zip(layer.windows, box, strict=True)]
        padding = tuple(
            (have.start - want.start, want.stop - have.stop) for have, want in zip(held, reaches, strict=True)
        )
        like = self._typical.get(own)
        tiles = None if like is None else (like.tile,) if isinstance(like, WinogradPlan) else ()

        def make() -> ProgramPlan:
            groups, filters, channels, _ = own.weights.values.shape
            axes = windows_over(shape_of(held), padding, layer.windows)
            shape = ConvShape(batch, groups, channels, filters, axes, self._dtype.itemsize)
            problem = Problem(own.thread_limit, shape, len(box), self._dtype, self._machine, layer.post)
            return cast(ProgramPlan, best_plan(problem._replace(tiles=tiles, in_network=True), own.weights))

        plan = own.plans.get((batch, shape_of(held), padding, self._machine, tiles), make)
        self._typical.setdefault(own, plan)
        return plan


def convolutions_of(graph: Graph) -> list[Convolution]:
    return [layer for layer in graph.layers if isinstance(layer, Convolution)]


def direct_flops(graph: Graph, boxes: dict[Tensor, Region]) -> int:
    """For one batch entry."""
    return sum(2 * layer.filters.size * volume(boxes[layer.result]) for layer in convolutions_of(graph))
