"""The algorithms for one convolution. Each says whether it applies and what it would cost, and gives a plan.

The choice decides the result's bits, so it depends on the whole layer, the weights and the ISA alone: never on threads,
caches or regions.
"""

from collections.abc import Callable

from hpcwino.algorithms import direct, separable, winograd
from hpcwino.algorithms.plan import ConvPlan, Offer, Problem
from hpcwino.algorithms.weights import Weights

# One that does not apply returns None or, where that may surprise the user, its reason.
Algorithm = Callable[[Problem, Weights], Offer | str | None]
ALGORITHMS: list[Algorithm] = [winograd.offer, direct.offer, separable.offer]


def best_plan(problem: Problem, weights: Weights) -> ConvPlan:
    answers = [algorithm(problem, weights) for algorithm in ALGORITHMS]
    plan = min((answer for answer in answers if isinstance(answer, Offer)), key=lambda offer: offer.cycles).plan()
    plan.remark = "".join(f", because {answer}" for answer in answers if isinstance(answer, str))
    return plan.bind(weights)
