"""A bank of kernels one by one, each by the algorithm that suits it."""

import functools
from typing import Any, Self

from hpcwino.algorithms import separable
from hpcwino.algorithms.choice import cheapest
from hpcwino.algorithms.grain import GrainedPlan, coarsest_grain, covered_by, grain_of
from hpcwino.algorithms.plan import ConvPlan, Counts, Offer, Problem, Work, total
from hpcwino.algorithms.weights import Weights
from hpcwino.planning.boxes import Array, Region, Shape, hull, piece_extents

PIECE_VALUES = 1 << 24  # of each kernel's output


def offer(problem: Problem, weights: Weights) -> Offer | None:
    if not weights.members:
        return None
    return Offer(sum(_offer_for(problem, member).cycles for member in weights.members), lambda: OneByOnePlan(problem))


def _offer_for(problem: Problem, member: Weights) -> Offer:
    alone = problem._replace(layer=problem.layer._replace(filters=1))
    return cheapest(algorithm(alone, member) for algorithm in (*separable.IN_ONE_PASS, separable.offer))


class OneByOnePlan(GrainedPlan):
    _plans: list[ConvPlan]

    def bind(self, weights: Weights) -> Self:
        bound = super().bind(weights)
        bound._plans = [_offer_for(self.problem, member).plan().bind(member) for member in weights.members]
        bound.grain = coarsest_grain([grain_of(plan) for plan in bound._plans])
        bound._uncut_values = PIECE_VALUES * len(weights.members)
        return bound

    def covered(self, region: Region) -> Region:
        return functools.reduce(hull, (covered_by(plan, region) for plan in self._plans))

    def scratch_bytes(self, batch: int, extents: Shape) -> int:
        """Kernels of one algorithm share their scratch, but no plan tells that from its weights."""
        return sum(plan.scratch_bytes(batch, extents) for plan in self._plans)

    def work(self, batch: int, extents: Shape) -> Work:
        return Work(*map(sum, zip(*(plan.work(batch, extents) for plan in self._plans), strict=True)))

    def facts(self) -> dict[str, Any]:
        facts = [plan.facts() for plan in self._plans]
        names, tiles = dict.fromkeys(each["algorithm"] for each in facts), [each["tile"] for each in facts]
        return {**facts[0], "algorithm": " and ".join(names), "tile": tiles if any(tiles) else None}

    def _description(self) -> dict[str, str]:
        return {"algorithm": f"{self.facts()['algorithm']}, a kernel at a time", **super()._description()}

    def _piece_extents(self, extents: Shape) -> Shape:
        return piece_extents(extents, PIECE_VALUES, self.halos, self.grain)

    def _apply_piece(self, x: Array, region: Region, out: Array) -> Counts:
        self._check_fit(x.shape, region, out.shape)
        return total(
            plan.apply(self._part_for(plan, x, region), region, out[:, number : number + 1])
            for number, plan in enumerate(self._plans)
        )
