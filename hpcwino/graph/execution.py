"""Runs a fused graph's layers on the engine, for one region."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hpcwino.algorithms.plan import Counts, total
from hpcwino.engine import load_engine
from hpcwino.engine.constants import Moment
from hpcwino.engine.machine import Machine
from hpcwino.engine.threads import threads_for
from hpcwino.graph.applied import Applied
from hpcwino.graph.arena import ArenaLayout
from hpcwino.graph.circular import Cutout
from hpcwino.graph.convolutions import ConvPlans
from hpcwino.graph.instructions import Instructions
from hpcwino.graph.layers import (
    ChannelPercentile,
    ChannelReduce,
    Channels,
    Concat,
    Convolution,
    Fused,
    GlobalPool,
    Graph,
    Interleave,
    Layer,
    Normalise,
    Pointwise,
    Resample,
    Softmax,
    Standardise,
    Tensor,
)
from hpcwino.graph.samplers import ABSENT, TapTable
from hpcwino.planning.boxes import Array, Region, cut, piece_extents, shape_of, view_of, whole
from hpcwino.planning.steps import Step

CYCLES_PER_VALUE = 2
# Python notices Ctrl-C only between calls of the engine, so each takes at most this many steps or taps in all.
STEPS_AT_ONCE = 2**26

# Takes the boxes that a layer needs, its result's box and the operation's threads.
Action = Callable[[list[Array], Array, int | None], Counts | None]


class Executor:
    def __init__(
        self, graph: Graph, region: Region, machine: Machine, dtype: np.dtype[Any], plans: ConvPlans | None = None
    ) -> None:
        """`plans` are for the graph's Convolution layers."""
        self._engine, self._dtype, self._plans = load_engine(machine.isa, dtype), dtype, plans
        self.boxes = graph.boxes(region)
        self.layout = ArenaLayout(graph, self.boxes, machine.line // dtype.itemsize)
        self._actions = [
            (layer, self._cutouts(layer), self._prepare(layer, self.boxes[layer.result]))
            for layer in graph.layers
            if type(layer) is not Pointwise or layer.steps or not self.layout.is_inside(layer.source, layer.result, 0)
        ]

    def run(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        arena: Array,
        threads: int | None,
        has_shared: bool = False,
    ) -> Counts:
        """With `has_shared`, the arena still has the shared tensors, from a run with as many batch entries."""
        arrays = self.layout.arrays(inputs, outputs, arena)
        return total(
            action([cutout.of(arrays[source]) for source, cutout in cutouts], arrays[layer.result], threads)
            for layer, cutouts, action in self._actions
            if not (has_shared and layer.result.is_shared)
        )

    def _cutouts(self, layer: Layer) -> list[tuple[Tensor, Cutout]]:
        needs = zip(layer.sources, layer.needs(self.boxes[layer.result]), strict=True)
        return [(source, Cutout(self.boxes[source], box, source.space)) for source, box in needs]

    def _prepare(self, layer: Layer, box: Region) -> Action:
        at_once: dict[type, Callable[[Any, Region], Action]] = {
            Applied: Applied.action,
            Convolution: self._convolution,
            GlobalPool: self._global_pool,
            Normalise: self._normalise,
        }
        return at_once.get(type(layer), self._in_pieces)(layer, box)

    def _in_pieces(self, layer: Layer, box: Region) -> Action:
        kinds: dict[type, Callable[[Any, Region], Action]] = {
            ChannelPercentile: self._percentile,
            ChannelReduce: self._reduce,
            Channels: self._pointwise,
            Concat: self._concat,
            Fused: self._pointwise,
            Interleave: self._interleave,
            Pointwise: self._pointwise,
            Resample: self._resample,
            Softmax: self._softmax,
            Standardise: self._standardise,
        }
        parts = [(piece, layer.needs(piece), kinds[type(layer)](layer, piece)) for piece in _pieces(layer, box)]
        held = layer.needs(box)

        def run(inputs: list[Array], out: Array, threads: int | None) -> Counts:
            return total(
                action(list(map(view_of, inputs, held, needs)), view_of(out, box, piece), threads)
                for piece, needs, action in parts
            )

        return run if len(parts) > 1 else parts[0][2]

    def _convolution(self, layer: Convolution, box: Region) -> Action:
        plans = self._plans
        assert plans
        weights, outputs = plans.weights(layer), whole(shape_of(box))

        def convolve(inputs: list[Array], out: Array, threads: int | None) -> Counts:
            weights.thread_limit.threads = threads
            return plans.plan(weights, layer, len(out), box).apply(inputs[0], outputs, out)

        return convolve

    def _pointwise(self, layer: Pointwise | Channels | Fused, box: Region) -> Action:
        instructions = Instructions(layer, self._dtype)

        def combine(inputs: list[Array], out: Array, threads: int | None) -> Counts:
            arrays, count = instructions.arrays(inputs), _threads(threads, out)
            return Counts(spoiled_by_log=self._engine.run_instructions(instructions.rows, arrays, out, count))

        return combine

    def _reduce(self, layer: ChannelReduce, box: Region) -> Action:
        code = None if layer.kind == "argmax" else Step(layer.kind).code
        return lambda inputs, out, threads: self._engine.reduce_channels(
            inputs[0], code, out, _threads(threads, inputs[0])
        )

    def _percentile(self, layer: ChannelPercentile, box: Region) -> Action:
        def interpolate(inputs: list[Array], out: Array, threads: int | None) -> None:
            ordered = np.sort(inputs[0], 1)  # NaN comes last
            places = np.maximum((ordered == ordered).sum(1, keepdims=True) - 1, 0) * (layer.percent / 100)
            low, high = (np.take_along_axis(ordered, end(places).astype(np.intp), 1) for end in (np.floor, np.ceil))
            with np.errstate(all="ignore"):
                out[...] = np.where(low == high, low, low * (1 - places % 1) + high * (places % 1))

        return interpolate

    def _normalise(self, layer: Normalise, box: Region) -> Action:
        """Two more steps, whose operands are statistics of the whole source."""
        mean, factor = (Tensor(layer.source.channels, (1,) * len(box), layer.source.maps, True) for _ in range(2))
        gain, later = 1.0, layer.steps
        while later and later[0].name == "mul" and not isinstance(later[0].value, Tensor):
            gain, later = gain * later[0].value, later[1:]
        steps = (Step("sub", mean), Step("mul", factor), *later)
        combine = self._in_pieces(Pointwise(layer.name, layer.source, layer.result, steps), box)

        def normalise(inputs: list[Array], out: Array, threads: int | None) -> Counts | None:
            x, *others = inputs
            moments = self._moments(x, threads).reshape(len(x), layer.groups, -1, 3)
            with np.errstate(all="ignore"):
                variance = moments[..., Moment.VARIANCE].mean(2) + moments[..., Moment.MEAN].var(2)
                by_group = moments[..., Moment.MEAN].mean(2), 1 / np.sqrt(variance + layer.epsilon)
                means, factors = (np.repeat(each, moments.shape[2], 1) for each in by_group)
                operands = [
                    each.astype(self._dtype).reshape(len(x), *mean.shape[1:]) for each in (means, factors * gain)
                ]
            return combine([view_of(x, None, box), *operands, *others], out, threads)

        return normalise

    def _moments(self, x: Array, threads: int | None) -> Array:
        count, parts = _threads(threads, x), []
        together = count * max(1, STEPS_AT_ONCE // x[:, 0].size // count)  # each thread takes whole channels
        for first in range(0, x.shape[1], together):
            channels = x[:, first : first + together]
            parts.append(np.empty((*channels.shape[:2], 3)))
            self._engine.channel_moments(channels, parts[-1], count)
        return np.concatenate(parts, 1)

    def _global_pool(self, layer: GlobalPool, box: Region) -> Action:
        moment = Moment.LARGEST if layer.takes_maximum else Moment.MEAN

        def pool(inputs: list[Array], out: Array, threads: int | None) -> None:
            out[...] = self._moments(inputs[0], threads)[..., moment].reshape(out.shape)

        return pool

    def _softmax(self, layer: Softmax, box: Region) -> Action:
        return lambda inputs, out, threads: self._engine.softmax_channels(inputs[0], out, _threads(threads, out))

    def _standardise(self, layer: Standardise, box: Region) -> Action:
        constants = layer.scale.astype(self._dtype), layer.bias.astype(self._dtype), layer.epsilon
        return lambda inputs, out, threads: self._engine.standardise_channels(
            inputs[0], *constants, out, _threads(threads, out)
        )

    def _concat(self, layer: Concat, box: Region) -> Action:
        def copy_the_rest(inputs: list[Array], out: Array, threads: int | None) -> None:
            channel = 0
            for source, x in zip(layer.sources, inputs, strict=True):
                if not self.layout.is_inside(source, layer.result, channel):
                    self._engine.apply_steps(x, [], out[:, channel : channel + source.channels], _threads(threads, x))
                channel += source.channels

        return copy_the_rest

    def _interleave(self, layer: Interleave, box: Region) -> Action:
        needs, picks = layer.needs(box), []
        # The engine's first phase is the one with which the box starts.
        for firsts in itertools.product(
            *(range(part.start, part.start + factor) for part, factor in zip(box, layer.factors, strict=True))
        ):
            starts, offsets = np.divmod(firsts, layer.factors)
            phase = layer.phases[np.ravel_multi_index(tuple(offsets), layer.factors)]
            source = layer.sources.index(phase.tensor)
            rows = (slice(start - held.start, None) for start, held in zip(starts, needs[source], strict=True))
            picks.append((source, (slice(None), phase.channels, *rows)))
        factors = (1, 1, *layer.factors)[-3:]

        def interleave(inputs: list[Array], out: Array, threads: int | None) -> None:
            phases = [inputs[source][index] for source, index in picks]
            self._engine.interleave_phases(phases, factors, out, _threads(threads, out))

        return interleave

    def _resample(self, layer: Resample, box: Region) -> Action:
        (held,) = layer.needs(box)
        tables = [
            sampler.table(np.arange(part.start, part.stop)) for sampler, part in zip(layer.samplers, box, strict=True)
        ]
        filled = [np.flatnonzero((table.indices != ABSENT).any(1)) for table in tables]
        inner = [slice(rows[0], rows[-1] + 1) if rows.size else slice(0, 0) for rows in filled]
        tables = [
            _engine_table(table, part, inputs.start, self._dtype)
            for table, part, inputs in zip(tables, inner, held, strict=True)
        ]
        tables = [TapTable(np.zeros((1, 1), np.intp), np.ones((1, 1), self._dtype))] * (3 - len(box)) + tables

        def resample(inputs: list[Array], out: Array, threads: int | None) -> None:
            _fill_around(out, inner, layer.fill)
            if (target := out[..., *inner]).size:
                count = _threads(threads, max(inputs[0], target, key=np.size))
                self._engine.resample_by_tables(inputs[0], tables, layer.takes_maximum, target, count)

        return resample


def _pieces(layer: Layer, box: Region) -> list[Region]:
    members: Sequence[Layer] = layer.members if isinstance(layer, Fused) else [layer]
    steps = sum(len(member.steps) for member in members if isinstance(member, Pointwise))
    if isinstance(layer, ChannelReduce | ChannelPercentile):
        steps = layer.source.channels
    if isinstance(layer, Resample):
        steps = math.prod(sampler.taps for sampler in layer.samplers)
    positions = STEPS_AT_ONCE / layer.result.channels / (1 + steps)
    _, *extents = piece_extents((1, *shape_of(box)), positions, [0] * len(box), [1] * len(box))
    return list(cut(box, extents, from_corner=True))


def _threads(threads: int | None, array: Array) -> int:
    return threads_for(threads, array.size * CYCLES_PER_VALUE)


def _engine_table(table: TapTable, outputs: slice, first_input: int, dtype: np.dtype[Any]) -> TapTable:
    """One tap or an even number. An absent one repeats the last present tap, and shares its weight."""
    indices, weights = table.indices[outputs], table.weights[outputs]
    if indices.shape[1] > 1 and indices.shape[1] % 2:
        indices, weights = np.insert(indices, 0, ABSENT, 1), np.insert(weights, 0, 0, 1)
    last = indices.max(1, keepdims=True)
    indices = np.where(indices == ABSENT, last, indices)
    shares = indices == last
    weights = np.where(shares, (weights * shares).sum(1, keepdims=True) / shares.sum(1, keepdims=True), weights)
    return TapTable(
        np.ascontiguousarray(np.maximum(indices - first_input, 0), np.intp),
        np.ascontiguousarray(weights, dtype),
    )


def _fill_around(out: Array, inner: Sequence[slice], value: float) -> None:
    for axis, part in enumerate(inner, 2):
        for margin in slice(part.start), slice(part.stop, None):
            out[(*[slice(None)] * axis, margin)] = value
