"""The plan of a network that slides over the image in overlapping patches, which are blended with Gaussian weights.

The places and the weights are those of MONAI's `sliding_window_inference` with `mode="gaussian"`. A patch is always
computed whole, and the patches under a value are added in one order. So a region's bits do not depend on its shape.
"""

import bisect
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hpcwino.algorithms.plan import Counts, Spans, Work, times, total
from hpcwino.graph.blocks import sample_blocks
from hpcwino.graph.execution import Executor
from hpcwino.graph.layers import Graph, Pointwise, Tensor
from hpcwino.graph.plan import ModelPlan, NetworkPlan
from hpcwino.planning.boxes import Array, Region, Shape, ceil_div, overlap, shape_of, view_of, whole
from hpcwino.planning.recent import Recent
from hpcwino.planning.steps import Step
from hpcwino.planning.windows import AxisMap

SIGMA_SHARE = 0.125  # of the patch's side
LEAST_WEIGHT = 1e-3
MOST_TOGETHER = 4  # small patches go through the layers as one batch


class Track(NamedTuple):
    """The patches along one axis. An image that is shorter than a patch lies in the middle of one."""

    size: int
    patch: int
    step: int
    patch_outputs: int

    @property
    def patches(self) -> int:
        return ceil_div(max(self.size - self.patch, 0), self.step) + 1

    @property
    def margin(self) -> int:
        return max(self.patch - self.size, 0) // 2

    @property
    def length(self) -> int:
        """Of the output."""
        if self.size < self.patch:
            return round((self.margin + self.size) * self.patch_outputs / self.patch) + self.outputs(0).start
        return self.size * self.patch_outputs // self.patch

    def inputs(self, number: int) -> range:
        start = min(number * self.step, max(self.size - self.patch, 0)) - self.margin
        return range(start, start + self.patch)

    def outputs(self, number: int) -> range:
        scaled = self.inputs(number).start * self.patch_outputs
        start = round(scaled / self.patch) if self.margin else scaled // self.patch
        return range(start, start + self.patch_outputs)

    def under(self, outputs: range) -> range:
        """The numbers of the patches that add to these outputs."""
        numbers = range(self.patches)
        first = bisect.bisect(numbers, outputs.start, key=lambda number: self.outputs(number).stop)
        return range(first, bisect.bisect_left(numbers, outputs.stop, key=lambda number: self.outputs(number).start))

    def weights(self) -> Array:
        """For each output of a patch, that of the nearest input."""
        nearest = (2 * np.arange(self.patch_outputs) + 1) * self.patch // (2 * self.patch_outputs)
        return np.asarray(np.exp(-(((nearest - (self.patch - 1) / 2) / (SIGMA_SHARE * self.patch)) ** 2) / 2))


class SlidingPlan(ModelPlan):
    def __init__(
        self,
        inner: NetworkPlan,
        shape: Shape,
        share: float,
        block: Shape | None,
        pre: tuple[Step, ...],
        post: tuple[Step, ...],
    ) -> None:
        """`inner` is for a batch of MOST_TOGETHER patches, without the steps. `share` is that of the overlap."""
        self._inner, self._share, self._pre, self._post = inner, share, pre, post
        self.dtype, self.machine, self.front_end = inner.dtype, inner.machine, inner.front_end
        self._channels, self._patch, self._patch_outputs = shape[1], inner.input_space, inner.output_shape[2:]
        sides = list(zip(shape[2:], self._patch, self._patch_outputs, inner.axis_maps, strict=True))
        if any(not math.isclose(outputs * each.step, patch) for _, patch, outputs, each in sides):
            raise ValueError(
                f"the model makes {times(self._patch_outputs)} values of a patch of {times(self._patch)}, so its "
                "patches cannot be blended. Give a --patch that its strides divide, or --boundary if it has no padding."
            )
        self._tracks = [
            Track(size, patch, max(int(patch * (1 - share)), 1), outputs) for size, patch, outputs, _ in sides
        ]
        space = tuple(track.length for track in self._tracks)
        if min(space) < 1:
            raise ValueError(f"an image of size {shape[2:]} is too small for the model.")
        self.output_shape = (shape[0], inner.output_shape[1], *space)
        self.alignment = tuple(max(track.step * track.patch_outputs // track.patch, 1) for track in self._tracks)
        if block:
            self.fixed_extents, self.alignment = block, tuple(map(math.gcd, self.alignment, block))
        self.halo = tuple(track.patch - track.step for track in self._tracks)
        self._patches = math.prod(track.patches for track in self._tracks)
        self._executors: Recent[Executor] = Recent(64)
        self._together = min(inner.entries_together, max(shape[0], 1) * self._patches)

    @property
    def axis_maps(self) -> tuple[AxisMap, ...]:
        return self._inner.axis_maps

    def needs(self, region: Region) -> Spans:
        return tuple((part,) for part in self._inputs(region))

    def needed(self, x: Array, region: Region) -> Array:
        return view_of(x, None, self._inputs(region))

    def reads_in_place(self, x: Array) -> bool:
        return x.strides[-1] == x.itemsize

    def array_extents(self, copied_values: int | None) -> Shape:
        """Whole images, as every cut would repeat patches."""
        batch, channels, *space = self.output_shape
        return (batch if copied_values is None else max(1, copied_values // (channels * math.prod(space))), *space)

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        outputs = math.prod(self._patch_outputs)
        patches = self._together * (self._channels * math.prod(self._patch) + self.output_shape[1] * outputs)
        values = patches + 3 * outputs + math.prod(extents)  # the weights in two types, and their sums
        inner = self._inner.scratch_bytes(self._together, self._patch_outputs) - self._inner.joined_bytes(
            self._together, self._patch_outputs
        )
        return inner + values * self.dtype.itemsize + self.joined_bytes(batch, extents)

    def work(self, batch: int, extents: Shape) -> Work:
        """The direct sum's operations are those of each patch once; a patch under two blocks is executed twice."""
        middle = [
            range(start := (track.length - side) // 2 // step * step, start + side)
            for track, side, step in zip(
                self._tracks, map(min, extents, self.output_shape[2:]), self.alignment, strict=True
            )
        ]
        patches = batch * math.prod(map(len, map(Track.under, self._tracks, middle)))
        own = batch * self._patches * math.prod(extents) / math.prod(self.output_shape[2:])
        one = self._inner.work(1, self._patch_outputs)
        return Work(patches * one.q_groups, own * one.direct_flops, patches * one.executed_flops)

    def halo_share(self, extents: Shape) -> float:
        computed = (
            sum(len(track.under(part)) * weight for part, weight in sample_blocks(track.length, side))
            for track, side in zip(self._tracks, extents, strict=True)
        )
        return max(0.0, 1 - self._patches / math.prod(computed))

    def apply(self, x: Array, region: Region, out: Array) -> Counts:
        held = self._inputs(region)
        self.check_fit(x, self._channels, held, out, region)
        out[...] = 0
        patches = itertools.product(range(len(x)), self._numbers(region))
        inputs = np.zeros((self._together, self._channels, *self._patch), self.dtype)
        results = np.empty((self._together, self.output_shape[1], *self._patch_outputs), self.dtype)
        counts = []
        while group := list(itertools.islice(patches, self._together)):
            for place, (entry, numbers) in enumerate(group):
                box = tuple(map(Track.inputs, self._tracks, numbers))
                part = tuple(map(overlap, box, held))
                target = view_of(inputs[place, None], box, part)
                counts.append(self._pass(view_of(x[entry, None], held, part), target, self._pre))
            # Always a full batch, so that every patch meets the same plans.
            counts.append(self._inner.apply(inputs, whole(self._patch_outputs), results))
            for place, (entry, numbers) in enumerate(group):
                self._add(results[place, None], self._weights, numbers, out[entry, None], region)
        sums = np.zeros((1, 1, *shape_of(region)), self.dtype)
        for numbers in self._numbers(region):
            self._add(self._weights, None, numbers, sums, region)
        counts += [self._pass(each, each, self._post, div=sums) for each in out[:, None]]
        return total(counts)

    def facts(self) -> dict[str, Any]:
        patches = {"patch": list(self._patch), "overlap": self._share, "count": self._patches}
        return {**self._inner.facts(), "halo": list(self.halo), "alignment": list(self.alignment), "patches": patches}

    def _description(self) -> dict[str, str]:
        steps = times(tuple(track.step for track in self._tracks))
        patches = f"{self._patches} patches of {times(self._patch)} to an image, {steps} apart, with Gaussian weights"
        return {"algorithm": self._inner.algorithm, "blocks": patches, **super()._description()}

    @functools.cached_property
    def _weights(self) -> Array:
        product = functools.reduce(np.multiply.outer, (track.weights().astype(self.dtype) for track in self._tracks))
        return np.asarray(np.maximum(product, LEAST_WEIGHT))[None, None]

    def _inputs(self, region: Region) -> Region:
        numbers = zip(self._tracks, map(Track.under, self._tracks, region), strict=True)
        return tuple(
            range(max(track.inputs(each[0]).start, 0), min(track.inputs(each[-1]).stop, track.size))
            for track, each in numbers
        )

    def _numbers(self, region: Region) -> Iterator[tuple[int, ...]]:
        return itertools.product(*map(Track.under, self._tracks, region))

    def _add(self, values: Array, weights: Array | None, numbers: Shape, sums: Array, region: Region) -> None:
        box = tuple(map(Track.outputs, self._tracks, numbers))
        part = tuple(map(overlap, box, region))
        factors = {} if weights is None else {"mul": view_of(weights, box, part)}
        self._pass(view_of(values, box, part), target := view_of(sums, region, part), (), **factors, add=target)

    def _pass(self, x: Array, out: Array, steps: tuple[Step, ...], **images: Array) -> Counts:
        """On the engine's threads: first the steps that the keywords name, with these images, and then `steps`."""

        def prepare() -> Executor:
            source, *others = (Tensor(each.shape[1], x.shape[2:], self.axis_maps) for each in (x, *images.values()))
            layer = Pointwise("blending", source, replace(source), (*map(Step, images, others), *steps))
            return Executor(Graph(source, layer.result, [layer], tuple(others)), source.whole, self.machine, self.dtype)

        executor = self._executors.get((x.shape, steps, *images), prepare)
        return executor.run([x, *images.values()], [out], np.empty(0, self.dtype), self._inner.threads)
