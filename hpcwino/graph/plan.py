"""The plan of a network whose blocks equal the whole image."""

import collections
import copy
import functools
import itertools
import math
import threading
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from hpcwino.algorithms.plan import INPUT, OUTPUT, ArrayPlan, Counts, Spans, Work, times, total
from hpcwino.engine.cores import default_threads
from hpcwino.engine.machine import Machine
from hpcwino.engine.scratch import Buffer
from hpcwino.engine.threads import ThreadLimit
from hpcwino.graph import reference
from hpcwino.graph.arena import ArenaLayout
from hpcwino.graph.blocks import largest_extents, sample_blocks
from hpcwino.graph.convolutions import ConvPlans, LayerWeights, convolutions_of, direct_flops
from hpcwino.graph.execution import Executor
from hpcwino.graph.front_end import FrontEnd, Lowered
from hpcwino.graph.fusion import fuse
from hpcwino.graph.layers import Graph
from hpcwino.planning.boxes import Array, Region, Shape, hull, shape_of, view_of, volume, whole
from hpcwino.planning.recent import Recent

# Small images go through the layers together, up to this much of activations.
BATCH_BYTES = 32 << 20
# The block grid cannot depend on the threads, so it always allows for the scratch of this many.
PLANNED_THREADS = 12
# Blocks at the image's border lay out their tensors differently from the middle one, which is measured.
ARENA_MARGIN = 1.125
# An array in memory goes through the layers in blocks, where its activations would take more.
ACTIVATION_BYTES = 1 << 30
# The grid of patches that a summary suggests where it divides the work by WORTH_SUGGESTING or more.
SHORT_HALO, LEAST_BLOCK, WORTH_SUGGESTING = 16, 96, 2


class NetworkState(threading.local):
    """What the plans of one network have in common. Each Python thread has an arena of its own."""

    def __init__(self, front_end: FrontEnd, weights: dict[Hashable, LayerWeights]) -> None:
        self.front_end, self.weights, self.arena = front_end, weights, Buffer(np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return NetworkState, (self.front_end, {})


class RegionGraph(NamedTuple):
    """How to compute a region of the output."""

    inputs: Region  # of the whole image
    held: Region  # the same values, as a box of the graph's input
    lowered: Lowered
    graph: Graph  # fused
    outputs: Region  # of the graph


class BlockCost(NamedTuple):
    """Of one batch entry of a region in the middle of the image."""

    activation_bytes: int
    flops: int  # of the direct sum, with the halos


class ModelPlan(ArrayPlan):
    """Its `apply` gives all outputs at once, joined along the channels."""

    front_end: FrontEnd

    @property
    def output_shapes(self) -> Mapping[str, Shape]:
        batch, channels, *space = self.output_shape
        return {
            name: (batch, count, *space)
            for name, count in (self.front_end.output_channels or {OUTPUT: channels}).items()
        }

    def compute(self, inputs: Mapping[str, Array], region: Region, outputs: Mapping[str, Array]) -> Counts:
        x, targets = inputs[INPUT], [outputs[name] for name in self.output_shapes]
        if len(targets) == 1:
            return self.apply(x, region, targets[0])
        joined = np.empty((len(x), self.output_shape[1], *shape_of(region)), self.dtype)
        counts = self.apply(x, region, joined)
        for target, end in zip(targets, itertools.accumulate(each.shape[1] for each in targets), strict=True):
            target[...] = joined[:, end - target.shape[1] : end]
        return counts

    def joined_bytes(self, batch: int, extents: Shape) -> int:
        return (len(self.output_shapes) > 1) * batch * self.output_shape[1] * math.prod(extents) * self.dtype.itemsize

    def check_fit(self, x: Array, channels: int, held: Region, out: Array, region: Region) -> None:
        """The engine checks no index."""
        if x.shape != (len(out), channels, *shape_of(held)) or out.shape[1:] != (
            self.output_shape[1],
            *shape_of(region),
        ):
            raise ValueError(f"arrays of the shapes {x.shape} and {out.shape} do not fit the region {region}.")

    def notes(self) -> Mapping[str, str]:
        names = ", ".join(map(repr, self.front_end.left_out))
        return {"left out": f"the outputs that are not images on the finest grid: {names}"} if names else {}


class NetworkPlan(ModelPlan):
    """Its regions, of any size and place, are parts of the result for the whole image."""

    grid_changes_bits = True

    def __init__(
        self,
        thread_limit: ThreadLimit,
        state: NetworkState,
        shape: Shape,
        dtype: np.dtype[Any],
        machine: Machine,
        block: Shape | None,
        sample: Shape | None = None,
    ) -> None:
        """`sample` is the size at which the graph stands for the whole image, if that is not the image's own."""
        self._thread_limit, self._state, self.machine = thread_limit, state, machine
        self._batch, self.input_space, self.dtype, self.fixed_extents = shape[0], shape[2:], dtype, block
        self.front_end = state.front_end
        sample = sample or self.input_space
        self._lowered = state.front_end.lower(sample)
        self._graph = fuse(self._lowered.graph)
        self.axis_maps, outputs = self._graph.output.maps, self._lowered.output_space
        sides = zip(outputs, self.input_space, sample, self.axis_maps, strict=True)
        self._space = tuple(count + int((size - part) / each.step) for count, size, part, each in sides)
        self.output_shape: Shape = (shape[0], self._graph.output.channels, *self._space)
        flops = direct_flops(self._graph, self._graph.boxes(whole(outputs)))
        self._whole_flops = flops * math.prod(self._space) // math.prod(outputs)
        self._typical = block or self._space  # the block for which the convolutions choose their tiles
        self._executors: Recent[Executor] = Recent(8)
        self._fitted: Recent[Self] = Recent(64)
        self._measures: Recent[BlockCost] = Recent(256)
        self._inputs: Recent[Region] = Recent(256)

    @functools.cached_property
    def alignment(self) -> Shape:
        """Blocks that start on the coarsest pooling grid waste the least; others are just as exact."""
        best = self._graph.grid
        if self.fixed_extents:
            return tuple(map(math.gcd, best, self.fixed_extents))
        uncut = range(len(best)) if self._lowered.obstacles else self._graph.wrapped_axes
        return tuple(self._space[axis] if axis in uncut else step for axis, step in enumerate(best))

    @property
    def halo(self) -> Shape:
        return self.front_end.halo

    @property
    def threads(self) -> int | None:
        return self._thread_limit.threads

    @property
    def entries_together(self) -> int:
        """Of the batch, in a typical block."""
        return _entries_together(self.activation_bytes(self._typical), max(self._batch, 1))

    @property
    def algorithm(self) -> str:
        tiles = self.facts()["tile"]
        passes = len(self._graph.layers) - len(tiles)
        return f"network of {len(tiles)} convolutions ({sum(map(bool, tiles))} by Winograd) and {passes} other passes"

    @property
    def has_jumps(self) -> bool:
        return any(map(reference.jumps, self._lowered.graph.layers))

    def for_blocks(self, extents: Shape) -> Self:
        """This plan with the tiles that suit such blocks. Smaller tiles also take less memory."""
        if self.fixed_extents or extents == self._typical:
            return self
        return self._fitted.get(extents, lambda: self._fitted_to(extents))

    def _fitted_to(self, extents: Shape) -> Self:
        plan = copy.copy(self)
        plan._typical, plan._executors, plan._fitted = extents, Recent(8), Recent(1)
        vars(plan).pop("_conv_plans", None)
        return plan

    def needs(self, region: Region) -> Spans:
        return tuple((part,) for part in self._graph_for(region).inputs)

    def needed(self, x: Array, region: Region) -> Array:
        return view_of(x, None, self._graph_for(region).inputs)

    def reads_in_place(self, x: Array) -> bool:
        return x.strides[-1] == x.itemsize

    def array_extents(self, copied_values: int | None) -> Shape:
        extents = self.fixed_extents or self.block_extents(ACTIVATION_BYTES)
        if copied_values is None:
            return (self._batch, *extents)
        inputs, *_, graph, outputs = self._graph_for(self._middle(extents))
        values = max(graph.input.channels * volume(inputs), graph.output.channels * volume(outputs))
        return (max(1, copied_values // values), *extents)

    def block_extents(self, activation_bytes: int) -> Shape:
        """The largest blocks whose activations fit, unless halos would be most of their work."""
        if self.activation_bytes(self._space) <= activation_bytes:
            return self._space
        halos = [math.ceil(halo / each.step) for halo, each in zip(self.halo, self.axis_maps, strict=True)]
        return largest_extents(
            self._space, halos, self.alignment, lambda sides: self.activation_bytes(sides) / activation_bytes
        )

    def activation_bytes(self, extents: Shape) -> int:
        """For one batch entry."""
        return self._measure(extents).activation_bytes

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        arena = self.activation_bytes(extents)
        arena = max(arena, min(arena * batch, BATCH_BYTES))
        threads = max(self._thread_limit.threads or default_threads(), PLANNED_THREADS)
        held = self.front_end.held_bytes + self._conv_plans.memory(threads) + self.joined_bytes(batch, extents)
        return int(arena * ARENA_MARGIN) + held

    def work(self, batch: int, extents: Shape) -> Work:
        """The direct sum's operations leave out the halos; the executed ones include them."""
        typical = self._conv_plans.work
        ratio = batch * self._measure(extents).flops / max(1, typical.direct_flops)
        useful = batch * self._whole_flops * math.prod(extents) / math.prod(self._space)
        return Work(math.ceil(ratio * typical.q_groups), useful, ratio * typical.executed_flops)

    def halo_share(self, extents: Shape) -> float:
        """The part of the arithmetic that a grid of such blocks adds to that of the whole image."""
        # A box's side depends on the block's place along that axis alone, so one diagonal gives all sides.
        axes = [sample_blocks(size, side) for size, side in zip(self._space, extents, strict=True)]
        sides: dict[str, Array] = collections.defaultdict(lambda: np.zeros(len(axes)))
        for samples in itertools.zip_longest(*axes, fillvalue=(range(1), 0.0)):
            region, weights = zip(*samples, strict=True)
            *_, graph, outputs = self._graph_for(region)
            boxes = graph.boxes(outputs)
            for layer in convolutions_of(graph):
                sides[layer.name] += np.multiply(shape_of(boxes[layer.result]), weights)
        flops = sum(2 * layer.filters.size * sides[layer.name].prod() for layer in convolutions_of(self._graph))
        return max(0.0, float(1 - self._whole_flops / flops)) if flops else 0.0

    def apply(self, x: Array, region: Region, out: Array) -> Counts:
        # Asked for once: a thread that reads ahead may drop this graph, and a new one has other tensors.
        _, held, _, graph, outputs = self._graph_for(region)
        self.check_fit(x, graph.input.channels, held, out, region)
        executor = self._executor(graph, outputs)
        x = view_of(x, held, executor.boxes[graph.input])
        values = executor.layout.arena_values
        together = _entries_together(values * self.dtype.itemsize, len(x))
        arena = self._state.arena.shaped([together * values * self.dtype.itemsize]).view(self.dtype)
        batches = (slice(first, first + together) for first in range(0, len(x), together))
        return total(executor.run([x[batch]], [out[batch]], arena, self._thread_limit.threads) for batch in batches)

    def reference(self, x: Array, region: Region, output: int = 0, nudge: float = 0.0) -> tuple[Array, float]:
        """What `apply` should give before the post steps, from the unfused layers; see `evaluate`."""
        _, held, lowered, _, outputs = self._graph_for(region)
        return reference.evaluate(lowered.before_post(output), x, held, outputs, nudge)

    def reference_seconds(self, extents: Shape) -> float:
        """Roughly, for one batch entry of a region in the middle of the image."""
        _, _, lowered, _, outputs = self._graph_for(self._middle(extents))
        return reference.seconds(lowered.before_post(), outputs)

    def facts(self) -> dict[str, Any]:
        return {
            "isa": self.machine.isa,
            "algorithm": "network",
            "tile": [plan.facts()["tile"] for plan in self._conv_plans.typical],
            "dtype": self.dtype.name,
            "halo": list(self.halo),
            "alignment": list(self.alignment),
            "padding": list(self._lowered.padding),
            "patches": None,
            "geometry": self.front_end.geometry,
        }

    def notes(self) -> Mapping[str, str]:
        exact = tuple(map(min, self._typical, self._space))
        block = tuple(min(max(side, LEAST_BLOCK), size) for side, size in zip(exact, self._space, strict=True))
        halo = tuple(min(SHORT_HALO, each) for each in self.halo)
        if self.facts()["patches"] or halo == self.halo:
            return super().notes()
        sides = zip(block, self._space, halo, self.axis_maps, strict=True)
        work = math.prod(1 + 2 * extra / each.step / side for side, size, extra, each in sides if side < size)
        if (saving := 1 / (1 - self.halo_share(exact)) / work) < WORTH_SUGGESTING:
            return super().notes()
        options = f"--block {','.join(map(str, block))} --halo {','.join(map(str, halo))}"
        advice = (
            f"patches would take 1/{saving:,.1f} of the work, but not be exact: {options}, or --patch to blend them"
        )
        return {**super().notes(), "cheaper": advice}

    def _description(self) -> dict[str, str]:
        return {"algorithm": self.algorithm, "blocks": self._describe_blocks(), **super()._description()}

    def _describe_blocks(self) -> str:
        if self._lowered.obstacles:
            return f"whole images only: {self._lowered.obstacles[0]}"
        padding = self._lowered.padding
        padded = f"; the image is padded by {times(padding)} and the result cropped" * any(padding)
        return f"exact, with a halo of {times(self.halo)}, aligned to {times(self.alignment)}{padded}"

    def _graph_for(self, region: Region) -> RegionGraph:
        graphs = self._graph, self._lowered.graph
        inputs = self._inputs.get(region, lambda: hull(*(each.boxes(region)[each.input] for each in graphs)))
        return RegionGraph(inputs, inputs, self._lowered, self._graph, region)

    def _executor(self, graph: Graph, outputs: Region) -> Executor:
        key = graph, outputs
        return self._executors.get(key, lambda: Executor(*key, self.machine, self.dtype, self._conv_plans))

    def _middle(self, extents: Shape) -> Region:
        """A region of this size with as much halo as any."""
        region, wrapped = [], self._graph.wrapped_axes
        for axis, (size, extent, step) in enumerate(zip(self._space, extents, self._graph.grid, strict=True)):
            # Off the pooling grid, a block reaches into one more of its cells.
            extent = size if axis in wrapped else min(size, extent + step * bool(extent % step))
            start = (size - extent) // 2 // step * step
            region.append(range(start, start + extent))
        return tuple(region)

    def _measure(self, extents: Shape) -> BlockCost:
        def measure() -> BlockCost:
            *_, graph, outputs = self._graph_for(self._middle(extents))
            boxes = graph.boxes(outputs)
            layout = ArenaLayout(graph, boxes, self.machine.line // self.dtype.itemsize)
            return BlockCost(layout.arena_values * self.dtype.itemsize, direct_flops(graph, boxes))

        return self._measures.get(tuple(extents), measure)

    @functools.cached_property
    def _conv_plans(self) -> ConvPlans:
        extents = self._typical
        *_, graph, outputs = self._graph_for(self._middle(extents))
        return ConvPlans(self._state.weights, self.dtype, self.machine, graph, self.entries_together, outputs)


def _entries_together(entry_bytes: int, batch: int) -> int:
    return max(1, min(batch, BATCH_BYTES // max(entry_bytes, 1)))
