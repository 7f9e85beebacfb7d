"""The algorithms for one convolution. Each says whether it applies and what it would cost, and gives a plan.

The choice decides the result's bits, so it depends on the whole layer, the weights and the ISA alone: never on threads,
caches or regions.
"""

from collections.abc import Sequence

from hpcwino.algorithms import box, direct, fft, parts, separable, winograd
from hpcwino.algorithms.choice import Algorithm, cheapest
from hpcwino.algorithms.plan import ConvPlan, Problem
from hpcwino.algorithms.weights import Weights

ALGORITHMS: list[Algorithm] = [winograd.offer, direct.offer, fft.offer, box.offer, separable.offer, parts.offer]


def best_plan(problem: Problem, weights: Weights, algorithms: Sequence[Algorithm] = ALGORITHMS) -> ConvPlan:
    answers = [algorithm(problem, weights) for algorithm in algorithms]
    plan = cheapest(answers).plan()
    plan.remark = "".join(f", because {answer}" for answer in answers if isinstance(answer, str))
    return plan.bind(weights)
