"""The default plan against a search over algorithms, tiles and group sizes, on one thread.

python benchmarks/search.py [nine random volumes five doubles] [--seed 1]
"""

import timing  # isort: skip

import argparse
import itertools
import sys

import numpy as np
import shapes

from hpcwino import Conv
from hpcwino.algorithms.winograd import WinogradPlan
from hpcwino.engine.machine import this_machine
from hpcwino.planning import costs, guard
from hpcwino.planning.groups import Groups

TILES_TRIED = 5


def search(shape: shapes.Shape) -> float:
    """Tiles under the default rule, then each group size in turn, twice; then the winner against the default."""
    x, filters, bias = shape.arrays()
    conv, machine = Conv(filters, bias, threads=1, **shape.options), this_machine()
    default, out = conv.plan(x.shape, x.dtype), conv(x)
    problem, weights = default.problem, default.weights
    whole = tuple(map(range, out.shape[2:]))

    def call_of(plan):
        return lambda: plan.apply(x, whole, out)

    def plan_of(tile, groups):
        return WinogradPlan(problem._replace(blocking=groups), tile).bind(weights)

    def fastest(choices: list[tuple]) -> tuple:
        calls = (call_of(plan_of(tile, groups)) for tile, groups in choices)
        seconds = [timing.race({"plan": call}, rounds=1)["plan"] for call in calls]
        return choices[int(np.argmin(seconds))]

    layer = problem.layer
    tiles = costs.tiles_worth_trying(layer, machine)
    safe = [tile for tile in tiles if guard.first_safe_tile([tile], weights.profile, forced=False)]
    tile, _ = fastest([(tile, "auto") for tile in safe[:TILES_TRIED]])
    groups = plan_of(tile, "auto").placement.groups
    panel = machine.panel_vectors * machine.lanes(layer.itemsize)
    sizes = {
        "tiles": [panel * count for count in (1, 2, 3, 4, 6, 8, 12)],
        "filters": {min(layer.filters, 16 << power) for power in range(6)},
        "channels": {min(layer.channels, 64 << power) for power in range(4)},
    }
    for _, name in itertools.product(range(2), Groups._fields):
        _, groups = fastest([(tile, groups._replace(**{name: n})) for n in {*sizes[name], getattr(groups, name)}])

    direct = Conv(filters, bias, threads=1, algorithm="direct", **shape.options).plan(x.shape, x.dtype)
    plans = {"default": default, "found/winograd": plan_of(tile, groups)}
    times = timing.race({name: call_of(plan) for name, plan in (plans | {"found/direct": direct}).items()}, rounds=5)
    described = [f"{plan.facts()['tile']}, {tuple(plan.placement.groups)}" for plan in plans.values()]
    print(f"| {shape} | {' | '.join(described)} | {times['default'] / times['found']:.2f} |", flush=True)
    return times["found"] / times["default"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["nine", "random"])
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    suites = shapes.suites(arguments.seed)
    print(f"| Layer | Default tile and groups | Best found | Default's time over the best |\n{'|---' * 4}|")
    worst = min(search(shape) for name in arguments.suites for shape in suites[name])
    return 0 if timing.verdict("\nworst speed of the default relative to the best", worst, 1 / 1.1) else 1


if __name__ == "__main__":
    sys.exit(main())
