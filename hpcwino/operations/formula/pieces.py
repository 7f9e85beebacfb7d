"""How a formula cuts a region into pieces, whose values stay in cache from one layer to the next."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from hpcwino.engine.machine import MIB, Machine
from hpcwino.graph.applied import Applied
from hpcwino.graph.arena import ArenaLayout
from hpcwino.graph.layers import Graph, Layer, Tensor
from hpcwino.planning.boxes import Region, Shape, cut, piece_extents, round_up, shape_of, volume
from hpcwino.planning.recent import Recent

# A piece takes half of the L3, within these limits. Below the first, Python's part of each layer would count.
PIECE_BYTES = (4 * MIB, 16 * MIB)
# The least thickness, in halos, since the earlier layers are repeated over those. A piece that is too large for the
# cache anyway takes the second.
THICKNESS = (6, 16)
SHORTEST_ROW = 2048  # shorter ones stream badly
TILES_PER_THREAD = 2  # of an FFT
UNANCHORED = {"direct", "separable"}  # algorithms whose bits do not depend on where a window lies


class Pieces:
    def __init__(self, graph: Graph, grain: Shape, halos: Shape, machine: Machine, itemsize: int) -> None:
        """`halos` count outputs."""
        self._graph, self._grain, self._halos, self._machine, self._itemsize = graph, grain, halos, machine, itemsize
        self._space = graph.output.space
        self._boxes: Recent[dict[Tensor, Region]] = Recent(64)
        self._moves: Recent[list[range]] = Recent(16)

    def boxes(self, extents: Shape) -> dict[Tensor, Region]:
        """For a region in the middle."""
        sides = list(zip(self._space, map(min, extents, self._space), self._grain, strict=True))
        starts = [(size - side) // 2 // step * step for size, side, step in sides]
        region = tuple(range(start, start + side) for start, (_, side, _) in zip(starts, sides, strict=True))
        return self._boxes.get(region, lambda: self._graph.boxes(region))

    def extents(self, batch: int, extents: Shape, threads: int, cuts_space: bool) -> Shape:
        """Of (batch, *space)."""
        least, most = PIECE_BYTES
        budget = max(least, min(self._machine.l3 // 2, most), threads * self._machine.l2)
        positions = budget / self._position_bytes
        fewest = TILES_PER_THREAD * threads * math.prod(self._grain) if cuts_space else math.prod(extents)
        positions = max(positions, fewest)
        for thickness in THICKNESS:
            thinnest = [max(1, thickness * halo) for halo in self._halos]
            thinnest[-1] = round_up(thinnest[-1], SHORTEST_ROW) if self._grain[-1] == 1 else thinnest[-1]
            multiples = list(map(round_up, thinnest, self._grain))
            together, *piece = piece_extents((batch, *extents), positions, self._halos, multiples)
            if self._bytes(tuple(piece)) <= 2 * budget:
                break
        return (together, *map(min, piece, extents))

    def of(self, region: Region, extents: Sequence[int]) -> Iterator[Region]:
        """Where an algorithm computes whole tiles, the cuts lie between them."""
        along = (
            [span] if side >= len(span) else [part for (part,) in cut((span,), (side,), from_corner=grain == 1)]
            for span, side, grain in zip(region, extents, self._grain, strict=True)
        )
        return itertools.product(*along)

    def stand_in(self, piece: Region) -> Region:
        """One that is computed in the same way: the middle one, along each axis where neither meets an edge.

        So most pieces of a large image share their preparation.
        """
        shape = shape_of(piece)
        if not self._is_movable or shape == self._space:
            return piece
        middle, moves = self.boxes(shape)[self._graph.output], self._moves.get(shape, lambda: self._free_moves(shape))
        return tuple(
            other if 0 in free and own.start - other.start in free else own
            for own, other, free in zip(piece, middle, moves, strict=True)
        )

    def _free_moves(self, extents: Shape) -> list[range]:
        """Per axis, by how many outputs the middle piece can move before any of its boxes touches an edge."""
        moves = []
        for axis, (_, step) in enumerate(self._graph.output.maps):
            slack = [
                (box[axis].start - 1, each.space[axis] - 1 - box[axis].stop, round(step / each.maps[axis].step))
                for each, box in self.boxes(extents).items()
                if each.space[axis] > 1
            ]
            back, forward = (min((each[end] // each[2] for each in slack), default=-1) for end in (0, 1))
            moves.append(range(-back, forward + 1))
        return moves

    @functools.cached_property
    def _is_movable(self) -> bool:
        return all(map(_is_unanchored, self._graph.layers))

    @functools.cached_property
    def _position_bytes(self) -> float:
        return self._bytes(self._space) / math.prod(self._space)

    def _bytes(self, extents: Shape) -> int:
        """What passes through the cache for one batch entry."""
        graph, boxes = self._graph, self.boxes(extents)
        ends = sum(each.channels * volume(boxes[each]) for each in (*graph.inputs, *graph.outputs) if each in boxes)
        return (ArenaLayout(graph, boxes).arena_values + ends) * self._itemsize


def _is_unanchored(layer: Layer) -> bool:
    """Whether all its boxes move with that of its result, and nothing else changes."""
    result = layer.result
    if not isinstance(layer, Applied):
        sides = (side for each in layer.sources for side in zip(each.space, each.maps, result.maps, strict=True))
        return all(size == 1 or own.step == other.step for size, own, other in sides)
    plan: Any = layer.plan
    facts = plan.facts()
    if facts["algorithm"] not in UNANCHORED or not UNANCHORED.issuperset(facts.get("passes", ())):
        return False
    # A larger result may have windows that lie wholly in a mirror image.
    sizes = zip(result.space, layer.source.space, plan.axis_maps, strict=True)
    return all((outputs - 1) * each.step < size for outputs, size, each in sizes)
