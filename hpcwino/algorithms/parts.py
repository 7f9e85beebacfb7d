"""A bank in parts, each by the algorithm that suits it, and on no more taps than it needs."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hpcwino.algorithms import direct, fft, separable, winograd
from hpcwino.algorithms.choice import cheapest
from hpcwino.algorithms.grain import GrainedPlan, coarsest_grain, covered_by, grain_of
from hpcwino.algorithms.plan import ConvPlan, Counts, Offer, Problem, Work, total
from hpcwino.algorithms.weights import Weights
from hpcwino.planning.boxes import Array, Region, Shape, hull, piece_extents, round_up
from hpcwino.planning.wide_costs import parts_cycles

PIECE_VALUES = 1 << 24  # of each part's output


class Part(NamedTuple):
    """Some filters that follow each other. Its layer has the same outputs as the whole."""

    channels: slice
    filters: slice
    problem: Problem
    weights: Weights

    def offer(self) -> Offer:
        algorithms = (winograd.offer, *separable.IN_ONE_PASS, separable.offer)
        return cheapest(algorithm(self.problem, self.weights) for algorithm in algorithms)


def offer(problem: Problem, weights: Weights) -> Offer | None:
    """For a bank of kernels, one at a time."""
    alone = problem._replace(layer=problem.layer._replace(filters=1))
    parts = [Part(slice(None), slice(n, n + 1), alone, member) for n, member in enumerate(weights.members)]
    return offer_for(parts, problem, weights) if parts else None


def offer_for(parts: Sequence[Part], problem: Problem, weights: Weights) -> Offer:
    def plan() -> ConvPlan:
        plans = [each.plan().bind(part.weights) for each, part in zip(offers, parts, strict=True)]
        return PartsPlan(problem, parts, plans, minds_zeros)

    offers, minds_zeros = [part.offer() for part in parts], not weights.members and not weights.values.all()
    cycles = parts_cycles(problem.layer, problem.machine, len(parts), minds_zeros)
    return Offer(cycles + sum(each.cycles for each in offers), plan)


class PartsPlan(GrainedPlan):
    """The parts bring their weights, so it takes no others.

    They skip zeros, but in a Conv a zero times NaN or infinity is NaN. So where the input has those, it counts them.
    """

    def __init__(self, problem: Problem, parts: Sequence[Part], plans: Sequence[ConvPlan], minds_zeros: bool) -> None:
        super().__init__(problem)
        self._parts, self._plans, self._minds_zeros = parts, plans, minds_zeros
        self.alignment = tuple(math.lcm(*steps) for steps in zip(*(plan.alignment for plan in plans), strict=True))
        self.grain = tuple(map(round_up, coarsest_grain(list(map(grain_of, plans))), self.alignment))
        self._uncut_values = PIECE_VALUES * len(parts)

    def covered(self, region: Region) -> Region:
        return functools.reduce(hull, (covered_by(plan, region) for plan in self._plans))

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        """The parts share their scratch, but no plan tells that from its weights."""
        size = sum(plan.scratch_bytes(batch, extents) for plan in self._plans)
        if not self._minds_zeros:
            return size
        images, *piece = self._piece_extents((batch, *extents))
        layer, counter = self.layer, self._counter
        values = layer.channels * math.prod(counter._most_needed(piece)) + layer.filters * math.prod(piece)
        return size + images * layer.groups * values * (layer.itemsize + 2) + counter.scratch_bytes(batch, extents)

    def work(self, batch: int, extents: Shape) -> Work:
        return Work(*map(sum, zip(*(plan.work(batch, extents) for plan in self._plans), strict=True)))

    def facts(self) -> dict[str, Any]:
        facts = [plan.facts() for plan in self._plans]
        names, tiles = dict.fromkeys(each["algorithm"] for each in facts), [each["tile"] for each in facts]
        return {
            "isa": self.machine.isa,
            "algorithm": f"{' and '.join(names)}, in parts",
            "tile": tiles if any(tiles) else None,
            "dtype": self.dtype.name,
            "stored_filters": False if self.weights.stored else None,
        }

    def _description(self) -> dict[str, str]:
        return {"algorithm": f"{self.facts()['algorithm']}: {len(self._parts)}", **super()._description()}

    def _piece_extents(self, extents: Shape) -> Shape:
        return piece_extents(extents, self._uncut_values / self.output_shape[1], self.halos, self.grain)

    def _apply_piece(self, x: Array, region: Region, out: Array) -> Counts:
        self._check_fit(x.shape, region, out.shape)
        counts = total(
            plan.apply(self._part_for(plan, x[:, part.channels], region), region, out[:, part.filters])
            for part, plan in zip(self._parts, self._plans, strict=True)
        )
        with np.errstate(all="ignore"):
            if self._minds_zeros and not np.isfinite(x.sum()):
                out[self._count_under_zeros(x, region, out.shape) > 0] = np.nan
        return counts

    def _count_under_zeros(self, x: Array, region: Region, shape: Shape) -> Array:
        """The counter's tiles may reach beyond `x`, but what it finds there belongs to no output of the region."""
        is_bad, counter = ~np.isfinite(x), self._counter
        for number, (axis, held, wanted) in enumerate(
            zip(self._axes, self.needs(region), counter.needs(region), strict=True), 2
        ):
            places = (np.concatenate([np.arange(span.start, span.stop) for span in wanted]) - held[0].start) % axis.size
            is_bad = is_bad.take(places, number, mode="clip")
        counter.apply(is_bad.astype(self.dtype), region, counts := np.empty(shape, self.dtype))
        return counts

    @functools.cached_property
    def _counter(self) -> ConvPlan:
        """Of the values under each filter's zeros. A count of none is exact by any algorithm."""
        layer, values, problem = self.layer, self.weights.values, self.problem._replace(steps=())
        zeros = Weights((values == 0).reshape(-1, *values.shape[2:]), None, layer.groups, self.dtype)
        return cheapest([direct.offer(problem, zeros), fft.offer(problem, zeros)]).plan().bind(zeros)
