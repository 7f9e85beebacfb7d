"""A formula at one size. It takes a region through all layers, a piece at a time."""

import copy
import functools
import itertools
import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hpcwino.algorithms.plan import ConvPlan, Counts, Spans, Work, times, total
from hpcwino.engine.cores import default_threads
from hpcwino.engine.machine import Machine
from hpcwino.engine.scratch import Buffer
from hpcwino.engine.threads import ThreadLimit, threads_for
from hpcwino.engine.transposing import copy_transposed
from hpcwino.graph.applied import Applied
from hpcwino.graph.arena import ArenaLayout
from hpcwino.graph.blocks import largest_extents
from hpcwino.graph.circular import Cutout, moved, spans_of
from hpcwino.graph.execution import Executor
from hpcwino.graph.fusion import fuse
from hpcwino.graph.layers import ChannelPercentile, Concat, Graph, Pointwise, Tensor
from hpcwino.operations.formula.pieces import Pieces
from hpcwino.planning.boxes import Array, Region, Shape, cut, shape_of, view_of, volume, whole
from hpcwino.planning.recent import Recent

KEEP_NON_FINITE = {"add", "sub", "sub_from", "mul", "abs", "square", "div"}
ACTIVATION_BYTES = 1 << 30  # for a model on an array in memory
ARENA_MARGIN = 1.125  # pieces at the border lay out their tensors differently from the one that is measured


class _Arena(threading.local):
    def __init__(self) -> None:
        self.buffer = Buffer(np.uint8)


class FormulaPlan:
    """An `operations.protocol.Plan`, which says what the members mean."""

    def __init__(
        self,
        graph: Graph,
        shapes: Mapping[str, Shape],
        outputs: Sequence[str],
        dtype: np.dtype[Any],
        machine: Machine,
        thread_limit: ThreadLimit,
    ) -> None:
        self.dtype, self.machine, self._thread_limit, self._arena = dtype, machine, thread_limit, _Arena()
        self._inputs = dict(zip(shapes, graph.inputs, strict=True))
        self._shared = [name for name, tensor in self._inputs.items() if tensor.is_shared]
        self._batch, self._space = next(iter(shapes.values()))[0], graph.output.space
        self.output_shapes = {
            name: (self._batch, *each.shape[1:]) for name, each in zip(outputs, graph.outputs, strict=True)
        }
        self.axis_maps = graph.output.maps
        self._graph, self._shows_logs = fuse(graph), _logs_reach_the_outputs(graph)
        self._plans = plans = _plans_of(self._graph)
        self.grid_changes_bits = any(plan.grid_changes_bits for plan in plans.values())
        fixed = [self._in_outputs(layer, plan.fixed_extents) for layer, plan in plans.items() if plan.fixed_extents]
        self.fixed_extents = fixed[0] if fixed else None
        self.alignment = self._coarsest({layer: plan.alignment for layer, plan in plans.items()})
        if self.fixed_extents:
            self.alignment = tuple(map(math.gcd, self.alignment, self.fixed_extents))
        self.grain = self._coarsest({layer: getattr(plan, "grain", plan.alignment) for layer, plan in plans.items()})
        # A model or a user's function pays too much for each cut.
        self._cuts_space = all(isinstance(plan, ConvPlan) for plan in plans.values())
        self._passes = sum(type(layer) is not Pointwise or bool(layer.steps) for layer in self._graph.layers)
        self._is_one_operation = self._passes == len(plans) == 1  # which cuts a region as it sees fit
        self._halos = tuple(math.ceil(halo / each.step) for halo, each in zip(self.halo, self.axis_maps, strict=True))
        self._pieces = Pieces(self._graph, self.grain, self._halos, machine, dtype.itemsize)
        self._executors: Recent[Executor] = Recent(64)
        self._read: Recent[dict[str, Region]] = Recent(16)
        self._fitted: Recent[FormulaPlan] = Recent(16)

    @functools.cached_property
    def halo(self) -> Shape:
        halos = {tensor: np.zeros(len(self._space)) for tensor in self._graph.inputs}
        for layer in self._graph.layers:
            halos[layer.result] = np.max([halos[source] for source in layer.sources], 0)
            if isinstance(layer, Applied):
                halos[layer.result] += np.multiply(self._plans[layer].halo, [each.step for each in layer.source.maps])
        return tuple(map(math.ceil, np.max([halos[output] for output in self._graph.outputs], 0)))

    def for_blocks(self, extents: Shape) -> "FormulaPlan":
        def fit() -> "FormulaPlan":
            boxes, plan = self._pieces.boxes(extents), copy.copy(self)
            plans = {layer: own.for_blocks(shape_of(boxes[layer.result])) for layer, own in self._plans.items()}
            layers = [
                replace(each, plan=plans[each]) if isinstance(each, Applied) else each for each in self._graph.layers
            ]
            plan._graph, plan._executors, plan._fitted = replace(self._graph, layers=layers), Recent(8), Recent(1)
            plan._plans = _plans_of(plan._graph)
            return plan

        return self._fitted.get(extents, fit) if self.grid_changes_bits else self

    def halo_share(self, extents: Shape) -> float | None:
        boxes = self._pieces.boxes(extents)
        shares = (plan.halo_share(shape_of(boxes[layer.result])) for layer, plan in self._plans.items())
        return max((share for share in shares if share is not None), default=None)

    def reads(self, region: Region) -> Mapping[str, Spans]:
        return {name: spans_of(box, self._inputs[name].space) for name, box in self._held(region).items()}

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        batch, *piece = self._piece_extents(batch, extents, not self._is_one_operation)
        boxes = self._pieces.boxes(tuple(piece))
        values = ArenaLayout(self._graph, boxes, self.machine.line // self.dtype.itemsize).arena_values * ARENA_MARGIN
        # A piece at a wrapped edge gets both ends in a copy, and a percentile sorts one.
        copies = [
            (3 if isinstance(layer, ChannelPercentile) else 1) * _values(layer.source, boxes)
            for layer in self._graph.layers
            if isinstance(layer, Applied | ChannelPercentile) and not self._is_one_operation
        ]
        own = sum(
            plan.scratch_bytes(_entries(layer, batch), shape_of(boxes[layer.result]))
            for layer, plan in self._plans.items()
        )
        return int(own + batch * (values + max(copies, default=0)) * self.dtype.itemsize)

    def work(self, batch: int, extents: Shape) -> Work:
        """Each value that a layer between the operations stores counts as one operation."""
        boxes, share = self._pieces.boxes(extents), math.prod(extents) / math.prod(self._space)
        stored = sum(layer.result.channels for layer in self._graph.layers if layer not in self._plans)
        works = [Work(0, *[float(batch * stored * math.prod(extents))] * 2)]
        for layer, plan in self._plans.items():
            box = boxes[layer.result]
            own = plan.work(_entries(layer, batch), shape_of(box))
            useful = min(1, share * math.prod(layer.result.space) / volume(box))
            works.append(own._replace(direct_flops=own.direct_flops * useful))
        return Work(*map(sum, zip(*works, strict=True)))

    def compute(self, inputs: Mapping[str, Array], region: Region, outputs: Mapping[str, Array]) -> Counts:
        return self._compute(inputs, self._held(region), region, outputs)

    def compute_all(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """From whole inputs, of any real type and any strides."""
        held = {name: tensor.whole for name, tensor in self._inputs.items()}
        everything = whole(self._space)
        if self._array_extents == self._space:
            self._compute(inputs, held, everything, outputs)
            return
        for region in cut(everything, self._array_extents):
            self._compute(inputs, held, region, {name: view_of(each, None, region) for name, each in outputs.items()})

    @functools.cached_property
    def _array_extents(self) -> Shape:
        if self.fixed_extents or self._cuts_space:
            return self.fixed_extents or self._space
        return largest_extents(
            self._space, self._halos, self.alignment, lambda sides: self.scratch_bytes(1, sides) / ACTIVATION_BYTES
        )

    def facts(self) -> dict[str, Any]:
        own = [plan.facts() for plan in self._plans.values()]
        return {
            "isa": self.machine.isa,
            "algorithm": "formula",
            "tile": [[facts.get(name) for name in ("algorithm", "tile", "geometry")] for facts in own],
            "dtype": self.dtype.name,
            "halo": list(self.halo),
            "passes": self._passes,
            "patches": next((facts["patches"] for facts in own if facts.get("patches")), None),
        }

    def notes(self) -> Mapping[str, str]:
        return {label: note for plan in self._plans.values() for label, note in plan.notes().items()}

    def __str__(self) -> str:
        algorithms = [plan.facts()["algorithm"] for plan in self._plans.values()]
        listed = f" ({', '.join(algorithms)})" * bool(algorithms)
        rows = {
            "algorithm": f"formula; kernels and operations: {len(algorithms)}{listed}; "
            f"other passes: {max(self._passes, 1) - len(algorithms)}",
            "halo": times(self.halo),
            "output": ", ".join(map(times, self.output_shapes.values())) + f", {self.dtype}",
            "ISA": self.machine.isa,
        }
        return "\n".join(f"{name:<9}  {value}" for name, value in rows.items())

    __repr__ = __str__

    def _compute(
        self, inputs: Mapping[str, Array], held: Mapping[str, Region], region: Region, outputs: Mapping[str, Array]
    ) -> Counts:
        targets = [outputs[name] for name in self.output_shapes]
        batch, counts = len(targets[0]), []
        # Some batch entries may share an input that not all do.
        batched = {
            name: x if len(x) == batch else np.broadcast_to(x, (batch, *x.shape[1:])) for name, x in inputs.items()
        }
        in_cache = not (self._is_one_operation and all(self._is_plain(inputs[name]) for name in held))
        together, *extents = self._piece_extents(batch, shape_of(region), in_cache)
        # The batch comes last, so that each piece is prepared once.
        for piece in self._pieces.of(region, extents):
            executor, cutouts = self._prepared(piece, held)
            place = Cutout(region, piece, self._space)
            size = together * executor.layout.arena_values * self.dtype.itemsize
            arena = self._arena.buffer.shaped([size]).view(self.dtype)
            shared = {name: self._plain(cutouts[name].of(inputs[name][:1])) for name in self._shared}
            for first in range(0, batch, together):
                entries, count = slice(first, first + together), min(together, batch - first)
                sources = [
                    shared[name] if name in shared else self._plain(cutout.of(batched[name][entries]))
                    for name, cutout in cutouts.items()
                ]
                results = [place.of(target[entries]) for target in targets]
                has_shared = first > 0 and count == together
                counts.append(executor.run(sources, results, arena, self._thread_limit.threads, has_shared))
        return total(counts) if self._shows_logs else total(counts)._replace(spoiled_by_log=0)

    def _prepared(self, piece: Region, held: Mapping[str, Region]) -> tuple[Executor, dict[str, Cutout]]:
        """What computes the piece, and what takes its inputs out of those at hand."""
        other = self._pieces.stand_in(piece)
        executor = self._executors.get(other, lambda: Executor(self._graph, other, self.machine, self.dtype))
        moves = [
            round((a.start - b.start) * each.step) for a, b, each in zip(piece, other, self.axis_maps, strict=True)
        ]
        cutouts = {}
        for name, tensor in self._inputs.items():
            box = tuple(span[:1] for span in held[name])  # for an input that nothing reads
            if tensor in executor.boxes:
                box = moved(
                    executor.boxes[tensor], [move * (size > 1) for move, size in zip(moves, tensor.space, strict=True)]
                )
            cutouts[name] = Cutout(held[name], box, tensor.space)
        return executor, cutouts

    def _is_plain(self, x: Array) -> bool:
        return x.dtype == self.dtype and x.flags.aligned and (x.strides[-1] == x.itemsize or x.shape[-1] == 1)

    def _plain(self, x: Array) -> Array:
        if self._is_plain(x):
            return x
        plain = np.empty(x.shape, self.dtype)
        if not copy_transposed(plain, x, threads_for(self._thread_limit.threads, x.size)):
            plain[...] = x
        return plain

    def _held(self, region: Region) -> dict[str, Region]:
        def find() -> dict[str, Region]:
            boxes, axes = self._graph.boxes(region), range(len(region))
            # Where a box is a whole axis, a piece's may go round the edge, over inputs that a stride skips.
            are_whole = [any(1 < len(box[axis]) == each.space[axis] for each, box in boxes.items()) for axis in axes]
            return {
                name: tuple(range(tensor.space[axis]) if are_whole[axis] else boxes[tensor][axis] for axis in axes)
                if tensor in boxes
                else (range(1),) * len(region)
                for name, tensor in self._inputs.items()
            }

        return self._read.get(region, find)

    def _piece_extents(self, batch: int, extents: Shape, in_cache: bool) -> Shape:
        """Of (batch, *space)."""
        if not in_cache:
            return (max(batch, 1), *extents)
        return self._pieces.extents(batch, extents, self._thread_limit.threads or default_threads(), self._cuts_space)

    def _in_outputs(self, layer: Applied, sides: Shape) -> Shape:
        steps = zip(sides, layer.result.maps, self.axis_maps, self._space, strict=True)
        return tuple(min(size, math.ceil(side * own.step / last.step)) for side, own, last, size in steps)

    def _coarsest(self, grids: Mapping[Applied, Shape]) -> Shape:
        ones = (1,) * len(self._space)
        return tuple(map(max, zip(ones, *itertools.starmap(self._in_outputs, grids.items()), strict=True)))


def _logs_reach_the_outputs(graph: Graph) -> bool:
    """If not, as in where(x > 0, log(x), 0), the values that they spoil say nothing of the result."""
    logs: set[Tensor] = set()
    for layer in graph.layers:
        names = {step.name for step in layer.steps} if isinstance(layer, Pointwise) else set()
        is_reached = not logs.isdisjoint(layer.sources)
        if is_reached and not (isinstance(layer, Pointwise | Concat) and names <= KEEP_NON_FINITE):
            return False
        if is_reached or any(name.startswith("log") for name in names):
            logs.add(layer.result)
    return True


def _plans_of(graph: Graph) -> dict[Applied, Any]:
    return {layer: layer.plan for layer in graph.layers if isinstance(layer, Applied)}


def _values(tensor: Tensor, boxes: Mapping[Tensor, Region]) -> int:
    return tensor.channels * volume(boxes[tensor])


def _entries(layer: Applied, batch: int) -> int:
    """The batch of the layer's own plan."""
    return (1 if layer.source.is_shared else batch) * (layer.source.channels if layer.is_per_channel else 1)
