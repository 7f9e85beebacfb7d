"""The plan of a network whose blocks equal the whole image."""

import collections
import copy
import functools
import itertools
import math
import threading
from typing import Any, NamedTuple, Self

import numpy as np

from hpcwino.algorithms.plan import ArrayPlan, Counts, Spans, Work
from hpcwino.engine.cores import default_threads
from hpcwino.engine.machine import Machine
from hpcwino.engine.threads import ThreadLimit
from hpcwino.graph import reference
from hpcwino.graph.arena import Placement
from hpcwino.graph.convolutions import ConvPlans, Convs, convolutions_of, direct_flops
from hpcwino.graph.execution import Program
from hpcwino.graph.fusion import fuse
from hpcwino.graph.layers import Graph, cut, extents_of, hull
from hpcwino.onnx.lowering import Lowered, Lowering
from hpcwino.planning.boxes import Array, Region, Shape
from hpcwino.planning.recent import Recent

# Small images go through the layers together, up to this much of activations.
BATCH_BYTES = 32 << 20
# The block grid cannot depend on the threads, so it always allows for the scratch of this many.
PLANNED_THREADS = 12
# Blocks at the image's border lay out their tensors differently from the middle one, which is measured.
ARENA_MARGIN = 1.125
MODEL_COPIES = 2  # the file and its weights
END_BLOCKS = 8  # beyond this many from the border, all blocks are taken to have the same halos


class Shared(threading.local):
    """What the plans of one network have in common. Each Python thread has an arena of its own."""

    arena = np.empty(0, np.uint8)

    def __init__(self, lowering: Lowering, convs: Convs) -> None:
        self.lowering, self.convs = lowering, convs

    def __reduce__(self) -> tuple[type, tuple[Lowering, Convs]]:
        return Shared, (self.lowering, {})

    def claim(self, values: int, dtype: np.dtype[Any]) -> Array:
        size, alignment = values * dtype.itemsize, 256
        if self.arena.size < size + alignment:
            self.arena = Shared.arena  # so that old and new never take memory together
            self.arena = np.empty(int(size * ARENA_MARGIN) + alignment, np.uint8)
        start = -self.arena.ctypes.data % alignment
        return self.arena[start : start + size].view(dtype)


class Piece(NamedTuple):
    """How to compute a region of the output."""

    inputs: Region  # of the whole image
    held: Region  # the same values, as a box of the graph's input
    lowered: Lowered
    graph: Graph  # fused
    outputs: Region  # of the graph


class Measure(NamedTuple):
    activation_bytes: int
    flops: int


class NetworkPlan(ArrayPlan):
    """A `protocol.Plan` whose regions, of any size and place, are parts of the result for the whole image."""

    grid_changes_bits = True

    def __init__(
        self,
        thread_limit: ThreadLimit,
        shared: Shared,
        shape: Shape,
        dtype: np.dtype[Any],
        machine: Machine,
        block: Shape | None,
    ) -> None:
        self._thread_limit, self._shared, self._machine = thread_limit, shared, machine
        self._batch, self._input_space, self.dtype, self.fixed_extents = shape[0], shape[2:], dtype, block
        sample = self._sample_space()
        self._lowered = shared.lowering.lower(sample)
        self._graph = fuse(self._lowered.graph)
        self.axis_maps, outputs = self._graph.output.maps, self._lowered.output_space
        sides = zip(outputs, self._input_space, sample, self.axis_maps, strict=True)
        self._space = tuple(count + int((size - part) / each.step) for count, size, part, each in sides)
        self.output_shape: Shape = (shape[0], self._graph.output.channels, *self._space)
        flops = direct_flops(self._graph, self._graph.boxes(tuple(map(range, outputs))))
        self._whole_flops = flops * math.prod(self._space) // math.prod(outputs)
        self._typical = block or self._space  # the block for which the convolutions choose their tiles
        self._programs: Recent[Program] = Recent(8)
        self._fitted: Recent[Self] = Recent(64)
        self._measures: Recent[Measure] = Recent(256)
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
        return self._shared.lowering.halo

    def for_blocks(self, extents: Shape) -> Self:
        """This plan with the tiles that suit such blocks. Smaller tiles also take less memory."""
        if self.fixed_extents or extents == self._typical:
            return self
        return self._fitted.get(extents, lambda: self._fitted_to(extents))

    def _fitted_to(self, extents: Shape) -> Self:
        plan = copy.copy(self)
        plan._typical, plan._programs, plan._fitted = extents, Recent(8), Recent(1)
        vars(plan).pop("_conv_plans", None)
        return plan

    def needs(self, region: Region) -> Spans:
        return tuple((part,) for part in self._piece(region).inputs)

    def activation_bytes(self, extents: Shape) -> int:
        """For one batch entry."""
        return self._measure(extents).activation_bytes

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        arena = self.activation_bytes(extents)
        arena = max(arena, min(arena * batch, BATCH_BYTES))
        threads = max(self._thread_limit.threads or default_threads(), PLANNED_THREADS)
        model = MODEL_COPIES * len(self._shared.lowering.model.content)
        return int(arena * ARENA_MARGIN) + model + self._conv_plans.memory(threads)

    def work(self, batch: int, extents: Shape) -> Work:
        """The direct sum's operations leave out the halos; the executed ones include them."""
        typical = self._conv_plans.work
        ratio = batch * self.flops_with_halos(extents) / max(1, typical.direct_flops)
        useful = batch * self._whole_flops * math.prod(extents) / math.prod(self._space)
        return Work(math.ceil(ratio * typical.q_groups), useful, ratio * typical.executed_flops)

    def flops_with_halos(self, extents: Shape) -> int:
        """Of the direct sum, for one batch entry of a region in the middle of the image."""
        return self._measure(extents).flops

    def halo_share(self, extents: Shape) -> float:
        """The part of the arithmetic that a grid of such blocks adds to that of the whole image."""
        # A box's side depends on the block's place along that axis alone, so one diagonal gives all sides.
        axes = [_sample_blocks(size, side) for size, side in zip(self._space, extents, strict=True)]
        sides: dict[str, Array] = collections.defaultdict(lambda: np.zeros(len(axes)))
        for samples in itertools.zip_longest(*axes, fillvalue=(range(1), 0.0)):
            region, weights = zip(*samples, strict=True)
            *_, graph, outputs = self._piece(region)
            boxes = graph.boxes(outputs)
            for layer in convolutions_of(graph):
                sides[layer.name] += np.multiply(extents_of(boxes[layer.result]), weights)
        flops = sum(2 * layer.filters.size * sides[layer.name].prod() for layer in convolutions_of(self._graph))
        return max(0.0, float(1 - self._whole_flops / flops)) if flops else 0.0

    def program(self, region: Region) -> Program:
        return self._program(self._piece(region))

    def apply(self, x: Array, region: Region, out: Array) -> Counts:
        # Asked for once: a thread that reads ahead may drop this graph, and a new one has other tensors.
        _, held, _, graph, _ = piece = self._piece(region)
        # The engine checks no index.
        if x.shape != (len(out), graph.input.channels, *extents_of(held)) or out.shape[1:] != (
            graph.output.channels,
            *extents_of(region),
        ):
            raise ValueError(f"arrays of the shapes {x.shape} and {out.shape} do not fit the region {region}.")
        program = self._program(piece)
        x = cut(x, held, program.boxes[graph.input])
        values = program.placement.arena_values
        together = _entries_together(values * self.dtype.itemsize, len(x))
        arena = self._shared.claim(together * values, self.dtype)
        counts = [Counts()]
        for first in range(0, len(x), together):
            counts += program.run(
                x[first : first + together], out[first : first + together], arena, self._thread_limit.threads
            )
        return Counts(*map(sum, zip(*counts, strict=True)))

    def reference(self, x: Array, region: Region) -> tuple[Array, float]:
        """What `apply` should give before the post steps, from the unfused layers; see `evaluate`."""
        _, held, lowered, _, outputs = self._piece(region)
        return reference.evaluate(lowered.before_post, x, held, outputs)

    def reference_seconds(self, extents: Shape) -> float:
        """Roughly, for one batch entry of a region in the middle of the image."""
        _, _, lowered, _, outputs = self._piece(self._middle(extents))
        return reference.seconds(lowered.before_post, outputs)

    def facts(self) -> dict[str, Any]:
        return {
            "isa": self._machine.isa,
            "algorithm": "network",
            "tile": [plan.facts()["tile"] for plan in self._conv_plans.typical],
            "dtype": self.dtype.name,
            "halo": list(self.halo),
            "alignment": list(self.alignment),
            "padding": list(self._lowered.padding),
            "patches": None,
            "geometry": self._shared.lowering.geometry,
        }

    def _description(self) -> dict[str, str]:
        tiles = self.facts()["tile"]
        return {
            "algorithm": f"network of {len(tiles)} convolutions ({sum(map(bool, tiles))} by Winograd) "
            f"and {len(self._graph.layers) - len(tiles)} other passes",
            "blocks": self._describe_blocks(),
            "output": f"{times(self.output_shape)}, {self.dtype}",
            "ISA": self._machine.isa,
        }

    def _describe_blocks(self) -> str:
        if self._lowered.obstacles:
            return f"whole images only: {self._lowered.obstacles[0]}"
        padding = self._lowered.padding
        padded = f"; the image is padded by {times(padding)} and the result cropped" * any(padding)
        return f"exact, with a halo of {times(self.halo)}, aligned to {times(self.alignment)}{padded}"

    def _sample_space(self) -> Shape:
        """The size at which the graph stands for the whole image."""
        return self._input_space

    def _piece(self, region: Region) -> Piece:
        graphs = self._graph, self._lowered.graph
        inputs = self._inputs.get(region, lambda: hull(*(each.boxes(region)[each.input] for each in graphs)))
        return Piece(inputs, inputs, self._lowered, self._graph, region)

    def _program(self, piece: Piece) -> Program:
        key = piece.graph, piece.outputs
        return self._programs.get(key, lambda: Program(*key, self._machine, self.dtype, self._conv_plans))

    def _middle(self, extents: Shape) -> Region:
        """A region of this size with as much halo as any."""
        region, wrapped = [], self._graph.wrapped_axes
        for axis, (size, extent, step) in enumerate(zip(self._space, extents, self._graph.grid, strict=True)):
            # Off the pooling grid, a block reaches into one more of its cells.
            extent = size if axis in wrapped else min(size, extent + step * bool(extent % step))
            start = (size - extent) // 2 // step * step
            region.append(range(start, start + extent))
        return tuple(region)

    def _measure(self, extents: Shape) -> Measure:
        def measure() -> Measure:
            *_, graph, outputs = self._piece(self._middle(extents))
            boxes = graph.boxes(outputs)
            placement = Placement(graph, boxes, self._machine.line // self.dtype.itemsize)
            return Measure(placement.arena_values * self.dtype.itemsize, direct_flops(graph, boxes))

        return self._measures.get(tuple(extents), measure)

    @functools.cached_property
    def _conv_plans(self) -> ConvPlans:
        extents = self._typical
        *_, graph, outputs = self._piece(self._middle(extents))
        batch = _entries_together(self.activation_bytes(extents), max(self._batch, 1))
        return ConvPlans(self._shared.convs, self.dtype, self._machine, graph, batch, outputs)


def times(sizes: Shape) -> str:
    return " × ".join(map(str, sizes))


def _entries_together(entry_bytes: int, batch: int) -> int:
    return max(1, min(batch, BATCH_BYTES // max(entry_bytes, 1)))


def _sample_blocks(size: int, side: int) -> list[tuple[range, float]]:
    """Blocks along an axis, each with the number that it stands for: those near the ends, and one between."""
    starts = range(0, size, side)
    weights = dict.fromkeys([*starts[:END_BLOCKS], *starts[-END_BLOCKS:]], 1.0)
    if len(starts) > len(weights):
        weights[starts[len(starts) // 2]] = len(starts) - len(weights)
    return [(range(start, min(start + side, size)), weight) for start, weight in weights.items()]
