"""The placement's claim of 10× to 100×: the plain loop order against the square rule and the default rule.

One thread sums the element-wise products of K tiles and N filters over M channels, 8 × 8 points each.
"""

import argparse
from functools import partial
from typing import Any

import numpy as np
from compiled import compile_module
from timing import race

import hpcwino
from hpcwino.algorithms.weights import Weights
from hpcwino.engine import current_isa
from hpcwino.operations.accumulate import ProductPlan

RULES = {"square rule": "square", "default rule": "auto"}


def with_filters_in_place(tiles: Any, filters: Any, out: Any, blocking: str) -> Any:
    """As in a convolution, which places its filters once and its tiles on every call."""
    plan = ProductPlan((len(tiles), *filters.shape), tiles.dtype, blocking, 1)
    plan = plan.bind(Weights(filters, None, 1, tiles.dtype))
    print(f"{blocking}: {plan.placement.groups}")
    return partial(plan.apply, tiles, (range(8), range(8)), out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=3, default=[100, 1000, 1000], metavar=("K", "M", "N"))
    count, channels, filter_count = parser.parse_args().size
    rng = np.random.default_rng(0)
    tiles, filters = (rng.standard_normal((n, channels, 8, 8), np.float32) for n in (count, filter_count))
    out = np.empty((count, filter_count, 8, 8), np.float32)

    calls = {"plain loop order": partial(compile_module("plain_order").accumulate, tiles, filters, out)}
    calls |= {name: with_filters_in_place(tiles, filters, out, rule) for name, rule in RULES.items()}
    expected = np.einsum("im...,jm...->ij...", tiles[-2:].astype(np.float64), filters)
    for call in calls.values():
        out[:] = np.nan
        call()
        np.testing.assert_allclose(out[-2:], expected, rtol=0, atol=1e-6 * channels + 1e-5)
    for name, rule in RULES.items():
        calls[f"{name}, placing f' too"] = partial(hpcwino.accumulate, tiles, filters, blocking=rule, threads=1)

    seconds = race(calls)
    print(f"K = {count}, M = {channels}, N = {filter_count}, float32, {current_isa()}, one thread")
    for name, time in seconds.items():
        rate, gain = 2 * out.size * channels / time / 1e9, seconds["plain loop order"] / time
        print(f"{name:32}{time:9.4f} s {rate:8.1f} GFLOP/s {gain:7.1f}×")


if __name__ == "__main__":
    main()
