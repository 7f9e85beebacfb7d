"""A model of the cycles that the direct sum and each Winograd tile take."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcwino.engine.machine import MIB, Machine
from hpcwino.planning.boxes import ceil_div, round_up
from hpcwino.planning.transforms import Tile, Transform, transforms_for
from hpcwino.planning.windows import ConvShape, Window

# Cycles for one vector, as measured on Zen 3; they rank tiles as well on Zen 5.
MULTIPLY_ADD = 0.55
PANEL_MULTIPLY_ADD = 0.53
SWEEP_MULTIPLY_ADD = 0.8
STAGING = 9.0
STORING = 1.0
TABLES = 60.0  # per row and lane
CALLS = 30.0  # per channel or filter
EMPTY_TERMS = 3  # a register tile's start and end, in terms
# Beside the direct sum of redone tiles, on Zen 5.
SCREENING = 8.0  # per point and channel
JUDGING = 60.0  # per point
REDONE_STORING = 13.0  # per output and filter
MOST_SLOWDOWN = 1.225  # a quarter, less the model's error
CACHED_FILTERS = 16 * MIB


class TileCycles(NamedTuple):
    """For one vector. They follow the ISA and never the caches at hand, since they choose the tile."""

    multiply_add: float = MULTIPLY_ADD
    line_pass: float = 0.3  # per point that a pass takes, times the points of its line
    row_load: float = 32.0  # per 128-bit piece of a row: fetching and transposing it, the guard, and the pass along x
    row_store: float = 20.0
    single_move: float = 1.7  # per lane, where values are gathered or scattered
    # Transformed filters beyond this size come from memory, at this many bytes a cycle,
    cached_filters: float = CACHED_FILTERS
    memory_pace: float = 6.0
    cached_tiles: float = math.inf  # and do so again for each I' of this size


# Modelled, by benchmarks/a64fx_layer.py.
TILE_CYCLES = {"sve512": TileCycles(0.51, 0.27, 33.0, 24.0, 2.5, 2 * MIB, 8.0, 3 * MIB)}


class TileSide(NamedTuple):
    """One axis of a tile: numbers, or arrays of them for many tiles."""

    points: Any
    outputs: Any
    tiles: Any


class RouteCosts(NamedTuple):
    """Numbers, or arrays of them for many tiles."""

    cycles: Any  # of Winograd's method
    # Over the cost of redoing a tile.
    winograd: Any
    screening: Any  # reading and judging it
    slowdown: Any  # over the direct sum, on data that fails the guard most awkwardly


def tiles_along(axis: Window, transform: Transform, outputs: int) -> int:
    """With a dilation d, d tiles interleave."""
    whole, rest = divmod(outputs, transform.outputs * axis.dilation)
    return whole * axis.dilation + min(rest, axis.dilation)


def tile_count(layer: ConvShape, tile: Tile, batch: int, outputs: Sequence[int]) -> int:
    return batch * math.prod(map(tiles_along, layer.axes, tile, outputs))


def side_of(axis: Window, transform: Transform) -> TileSide:
    return TileSide(transform.points, transform.outputs, tiles_along(axis, transform, axis.outputs))


@functools.lru_cache(64)  # for new weights of a known shape
def tiles_worth_trying(layer: ConvShape, machine: Machine, is_dense: bool = False) -> Mapping[Tile, float]:
    """Those that the model expects to beat the direct sum, with their cycles, the cheapest first.

    Unless the data is known to be dense, a tile must also lose little where the guard rejects much.
    """
    choices = [transforms_for(axis)[: 1 if axis.outputs == axis.taps == 1 else None] for axis in layer.axes]
    if not all(choices):
        return {}
    # All tiles are costed at once, with each axis's transforms along an array axis of its own.
    sides = [
        TileSide(*np.array([side_of(axis, transform) for transform in transforms], float).T.reshape(3, *shape))
        for axis, transforms, shape in zip(layer.axes, choices, ((-1, 1, 1), (-1, 1), (-1,)), strict=True)
    ]
    routes = _route_costs(layer, sides, machine)
    costs = np.where(is_dense | (routes.slowdown <= MOST_SLOWDOWN), routes.cycles, np.inf).ravel()
    tiles = list(itertools.product(*choices))
    cheaper = np.count_nonzero(costs < direct_cycles(layer, machine))
    return {tiles[index]: costs[index] for index in np.argsort(costs, kind="stable")[:cheaper].tolist()}


def uses_sweeps(layer: ConvShape, machine: Machine) -> bool:
    """Whether the direct sum takes filters one by one, because a panel of them would be mostly empty."""
    return layer.filters * SWEEP_MULTIPLY_ADD < machine.panel_filters * PANEL_MULTIPLY_ADD


def direct_cycles(layer: ConvShape, machine: Machine, terms: int | None = None) -> float:
    """With so many `terms` in each sum, where zeros are skipped."""
    terms = layer.channels * layer.taps if terms is None else terms
    vectors = ceil_div(layer.batch * math.prod(layer.outputs), machine.lanes(layer.itemsize))
    if uses_sweeps(layer, machine):
        per_term = layer.filters * SWEEP_MULTIPLY_ADD
    else:
        per_term = round_up(layer.filters, machine.panel_filters) * PANEL_MULTIPLY_ADD
    staged = layer.channels * math.prod(min(axis.stride, axis.taps) for axis in layer.axes)
    copies = staged * STAGING + layer.filters * STORING
    return layer.groups * vectors * ((terms + EMPTY_TERMS) * per_term + copies)


def route_costs(layer: ConvShape, tile: Tile, machine: Machine) -> RouteCosts:
    return RouteCosts(*map(float, _route_costs(layer, list(map(side_of, layer.axes, tile)), machine)))


def _route_costs(layer: ConvShape, sides: Sequence[TileSide], machine: Machine) -> RouteCosts:
    lanes, piece = machine.lanes(layer.itemsize), 16 // layer.itemsize
    costs, (z, y, x) = TILE_CYCLES.get(machine.isa, TileCycles()), sides
    rows, output_rows = z.points * y.points, z.outputs * y.outputs
    points = rows * x.points
    vectors = ceil_div(max(layer.batch, 1) * z.tiles * y.tiles * x.tiles, lanes)
    gathers = layer.axes[2].dilation > 1

    z_pass, y_pass, x_pass = (costs.line_pass * np.maximum(6, side.points) * (side.points > 1) for side in sides)
    gathering = gathers * lanes * costs.single_move
    load = rows * ceil_div(x.points, piece) * costs.row_load + points * (
        gathering + np.maximum(z_pass + y_pass, x_pass)
    )
    singly = gathers | (x.outputs < piece)
    store = output_rows * np.where(
        singly, x.outputs * (lanes * costs.single_move), ceil_div(x.outputs, piece) * costs.row_store
    )
    store = store + points * z_pass + (z.outputs * y.points * y_pass + output_rows * x_pass) * x.points
    transforming = layer.channels * (load + CALLS) + (rows + 1) * (lanes * TABLES)

    pairs = layer.channels * round_up(layer.filters, machine.panel_filters)
    multiply = points * pairs * ((1 + EMPTY_TERMS / layer.channels) * costs.multiply_add) * np.maximum(vectors, 2)
    filter_bytes = points * pairs * layer.itemsize
    passages = np.maximum(1, vectors * points * (layer.channels * machine.vector_bytes / costs.cached_tiles))
    streamed = passages * filter_bytes * (filter_bytes > costs.cached_filters / layer.groups) / costs.memory_pace
    cycles = vectors * (transforming + layer.filters * (store + CALLS)) + np.sqrt(multiply**2 + streamed**2)

    outputs = output_rows * x.outputs
    summing = outputs * (pairs * layer.taps * PANEL_MULTIPLY_ADD)
    screening = points * (layer.channels * (SCREENING + gathering) + JUDGING) + layer.channels * CALLS
    storing = layer.filters * (outputs * np.where(singly, lanes * costs.single_move, REDONE_STORING) + CALLS)
    redoing = summing + screening + storing
    winograd = cycles / (vectors * redoing)
    # On a large image, the worst is where just so many tiles pass that sorting them out begins to pay.
    passing = transforming + layer.filters * store + points * (pairs * costs.multiply_add)
    worst = redoing + passing * screening / redoing
    return RouteCosts(
        layer.groups * cycles, winograd, screening / redoing, worst / (summing + outputs * layer.channels * STAGING)
    )
