"""Rewrites a graph so that as little as possible is left between the convolutions."""

import collections
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcwino.engine.constants import MAX_STEPS, REGISTERS
from hpcwino.graph.applied import Applied
from hpcwino.graph.layer_norms import with_layer_norms
from hpcwino.graph.layers import (
    Channels,
    Convolution,
    Fused,
    Graph,
    Interleave,
    Layer,
    Normalise,
    Phase,
    Pointwise,
    Resample,
    Standardise,
    Tensor,
    Transposed,
)
from hpcwino.graph.samplers import Border, Scaling
from hpcwino.planning.boxes import Array
from hpcwino.planning.steps import Step
from hpcwino.planning.windows import Window

# So few fill no register tile, so the phases of a transposed convolution are better off as one convolution.
FEW_FILTERS = 8


def fuse(graph: Graph) -> Graph:
    """An equal graph without Transposed layers, whose convolutions never see padding alone."""
    graph = with_layer_norms(graph)
    readers = collections.Counter(source for layer in graph.layers for source in layer.sources)
    makers: dict[Tensor, Layer] = {}
    for layer in graph.layers:
        maker = makers.get(layer.source)
        if type(layer) is Convolution and isinstance(maker, Resample):
            layer = _absorb_padding(layer, maker)
        elif type(layer) is Pointwise and readers[layer.source] == 1 and _are_alike(layer.source, layer.result):
            if isinstance(maker, Pointwise):
                layer = replace(maker, result=layer.result, steps=maker.steps + layer.steps)
            elif isinstance(maker, Convolution | Standardise):
                makers[layer.source], left = _absorb_steps(maker, layer.steps)
                layer = replace(layer, steps=left) if left else replace(makers[layer.source], result=layer.result)
            elif maker and not layer.steps and not isinstance(maker, Applied):  # which may compute a larger box
                layer = replace(maker, result=layer.result)
        makers[layer.result] = layer
    # A tap of zero carries NaN and infinity further, which cannot show where statistics spread them everywhere.
    may_add_taps = any(isinstance(layer, Normalise) for layer in makers.values())
    plain = (part for layer in makers.values() for part in _split_phases(layer, may_add_taps))
    parts = [each for layer in plain for part in _split_padding(layer) for each in _split_enlarging(part)]
    return _join_passes(replace(graph, layers=parts).pruned())


def _are_alike(one: Tensor, other: Tensor) -> bool:
    """If not, one spreads over the other, and to fuse its steps would repeat them."""
    return (one.shape, one.is_shared) == (other.shape, other.is_shared)


def _join_passes(graph: Graph) -> Graph:
    """Each element-wise layer joins the pass of its readers, if they have one. Picked channels join several."""
    members: dict[Layer, list[Pointwise | Channels]] = {}  # by the last of each pass, in reverse
    readers: dict[Tensor, set[Layer | None]] = collections.defaultdict(set)  # passes; None for any other reader
    kept: list[Layer] = []
    for layer in reversed(graph.layers):
        passes = readers[layer.result]
        hosts = [] if None in passes else [each for each in passes if each]
        own: Layer | None = None
        if isinstance(layer, Channels) and hosts:
            for host in hosts:
                members[host].append(layer)
        elif type(layer) is Pointwise:
            fits = len(hosts) == 1 and _are_alike(layer.result, hosts[0].result) and len(members[hosts[0]]) < REGISTERS
            own = hosts[0] if fits else layer
            members.setdefault(own, []).append(layer)
            kept += [layer] * (not fits)
        else:
            kept.append(layer)
        for source in layer.sources:
            readers[source].add(own)
    layers = [
        Fused(layer.name, members[layer][-1].source, layer.result, members[layer][::-1])
        if len(members.get(layer, ())) > 1
        else layer
        for layer in reversed(kept)
    ]
    return replace(graph, layers=layers)


def _absorb_steps(layer: Convolution | Standardise, steps: tuple[Step, ...]) -> tuple[Layer, tuple[Step, ...]]:
    """Moves the leading steps into the scale, the bias and the post steps; also gives those left."""
    for index, step in enumerate(steps):
        name, operand = step
        if name == "div" and not isinstance(operand, Tensor) and np.all(np.abs(operand) >= np.finfo(np.float32).tiny):
            name, operand = "mul", 1 / operand
        is_linear = name in ("add", "mul") and not isinstance(operand, Tensor) and np.isfinite(operand).all()
        is_linear = is_linear and not (isinstance(layer, Convolution) and layer.post)
        if is_linear and name == "add":
            layer = replace(layer, bias=layer.bias + operand)
        elif is_linear:
            layer = replace(layer, scale=layer.scale * operand, bias=layer.bias * operand)
        elif isinstance(layer, Convolution) and np.isscalar(operand) and len(layer.post) < MAX_STEPS:
            layer = replace(layer, post=(*layer.post, step))
        else:
            return layer, steps[index:]
    return layer, ()


def _absorb_padding(layer: Convolution, padding: Resample) -> Convolution:
    borders = [sampler for sampler in padding.samplers if isinstance(sampler, Border)]
    if len(borders) < len(layer.windows) or padding.fill or borders[0].mode == "wrap":
        return layer
    mode, windows = borders[0].mode, []
    for window, border in zip(layer.windows, borders, strict=True):
        # A block holds only what its windows cover, so a mirror image must lie inside the window.
        widest = window.span - 1 if mode == "constant" else min((window.span - 1) // 2, border.size - 1)
        if window.before or window.after or not all(0 <= side <= widest for side in (border.before, border.after)):
            return layer
        windows.append(window._replace(size=border.size, before=border.before, after=border.after, boundary=mode))
    return replace(layer, source=padding.source, windows=tuple(windows))


class _AxisPhase(NamedTuple):
    """Every stride-th output of a transposed convolution is a plain convolution with some of its taps."""

    taps: list[int | None]  # None for a zero
    window: Window


def _axis_phase(window: Window, phase: int, outputs: int) -> _AxisPhase:
    offsets = {tap: divmod(phase + window.before - tap * window.dilation, window.stride) for tap in range(window.taps)}
    taps = [tap for tap in reversed(offsets) if offsets[tap][1] == 0]
    count = max(len(range(phase, outputs, window.stride)), 1)
    dilation = window.dilation // math.gcd(window.dilation, window.stride)
    plain = Window(window.size, -offsets[taps[0]][0] if taps else 0, taps=max(len(taps), 1), dilation=dilation)
    return _AxisPhase([*taps] or [None], plain._replace(after=count - plain.outputs))


def _in_one_window(phases: list[_AxisPhase]) -> list[_AxisPhase]:
    """With zeros for the inputs that only other phases read."""
    before = max(each.window.before for each in phases)
    taps = max(before - each.window.before + each.window.taps for each in phases)
    window = phases[0].window._replace(before=before, after=0, taps=taps)
    window = window._replace(after=max(each.window.outputs for each in phases) - window.outputs)
    starts = ([None] * (before - each.window.before) + each.taps for each in phases)
    return [_AxisPhase(start + [None] * (taps - len(start)), window) for start in starts]


def _split_phases(layer: Layer, may_add_taps: bool) -> Iterator[Layer]:
    """A transposed convolution as stride-1 ones, one for all phases that read the same inputs."""
    if not isinstance(layer, Transposed):
        yield layer
        return
    by_axis = [
        [_axis_phase(window, phase, outputs) for phase in range(window.stride)]
        for window, outputs in zip(layer.windows, layer.result.space, strict=True)
    ]
    is_narrow = len(layer.filters) <= FEW_FILTERS and layer.groups == 1
    if may_add_taps and is_narrow and all(window.dilation == 1 for window in layer.windows):
        by_axis = list(map(_in_one_window, by_axis))
    alike: dict[tuple[Window, ...], dict[int, tuple[_AxisPhase, ...]]] = collections.defaultdict(dict)
    for number, axes in enumerate(itertools.product(*by_axis)):
        alike[tuple(axis.window for axis in axes)][number] = axes
    phases = {}
    for windows, members in alike.items():
        # The phases of one filter follow each other, which keeps the groups apart.
        count = len(members)
        filters = np.stack([_taps_of(layer.filters, axes) for axes in members.values()], axis=1)
        result = Tensor(layer.result.channels * count, tuple(window.outputs for window in windows), layer.source.maps)
        scale, bias = np.repeat(layer.scale, count), np.repeat(layer.bias, count)
        taps = [[axis.taps for axis in axes] for axes in members.values()]  # they move with the padding
        name = f"{layer.name}, phases {list(members)} of the taps {taps}"
        filters = filters.reshape(-1, *filters.shape[2:])
        yield Convolution(name, layer.source, result, filters, scale, bias, windows, layer.groups, layer.post)
        phases.update({number: Phase(result, slice(place, None, count)) for place, number in enumerate(members)})
    factors = tuple(window.stride for window in layer.windows)
    yield Interleave(layer.name, phases[0].tensor, layer.result, factors, [phases[number] for number in sorted(phases)])


def _taps_of(filters: Array, axes: tuple[_AxisPhase, ...]) -> Array:
    for number, axis in enumerate(axes, 2):
        is_zero = np.array([tap is None for tap in axis.taps]).reshape(-1, *[1] * (filters.ndim - number - 1))
        filters = np.where(is_zero, 0, filters.take([tap or 0 for tap in axis.taps], number))
    return filters


def _split_padding(layer: Layer) -> Iterator[Layer]:
    """Makes padding that is as wide as a window a layer of its own."""
    if not isinstance(layer, Convolution) or all(max(each.before, each.after) < each.span for each in layer.windows):
        yield layer
        return
    source, borders = layer.source, tuple(Border(each.size, each.before, each.after) for each in layer.windows)
    padded = source.mapped(source.channels, (each.outputs for each in borders), (each.axis_map for each in borders))
    yield Resample(layer.name, source, padded, borders)
    windows = (
        each._replace(size=size, before=0, after=0) for each, size in zip(layer.windows, padded.space, strict=True)
    )
    yield replace(layer, source=padded, windows=tuple(windows))


def _split_enlarging(layer: Layer) -> Iterator[Layer]:
    """The engine blends columns on vectors only for a factor of two. Others go first, while the rows are few."""
    match layer:
        case Resample(samplers=[*rows, Scaling() as columns]) if columns.step != 0.5 and math.prod(
            layer.result.space[:-1]
        ) >= 2 * math.prod(layer.source.space[:-1]):
            source, result = layer.source, layer.result
            wide = replace(
                result, space=(*source.space[:-1], result.space[-1]), maps=(*source.maps[:-1], result.maps[-1])
            )
            yield Resample(layer.name, source, wide, (*(Border(size, 0, 0) for size in source.space[:-1]), columns))
            yield Resample(layer.name, wide, result, (*rows, Border(result.space[-1], 0, 0)))
        case _:
            yield layer
