"""The logarithms against NumPy's, in cache, and three ways to look up their constants."""

import argparse
import sys
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from compiled import compile_module

import hpcwino
from hpcwino.engine import current_isa, load_engine

TARGETS = {"float32": 2.0, "float64": 1.5}  # times np.log, on AVX-512
CALLS = 50


def nanoseconds(calls: dict[str, Callable[[], Any]], values: int, rounds: int) -> dict[str, float]:
    """Per value, the best of interleaved rounds."""
    times = [[timeit.timeit(call, number=CALLS) for call in calls.values()] for _ in range(rounds)]
    return dict(zip(calls, np.min(times, axis=0) / CALLS / values * 1e9, strict=True))


def against_numpy(x: Any, rounds: int) -> bool:
    """Returns whether the target, if there is one, is met."""
    met, out = True, np.empty_like(x)
    signed = np.where(np.random.default_rng(1).random(x.size) < 0.5, x, -x)
    data = {"positive": x, "half zeros": np.maximum(signed, 0), "half negative": signed}
    cases = [(name, "positive") for name in ("log", "log2", "log10", "log1p")]
    for name, kind in [*cases, ("log1p", "half zeros"), ("log", "half zeros"), ("log", "half negative")]:
        calls = {owner.__name__: partial(getattr(owner, name), data[kind], out=out) for owner in (hpcwino, np)}
        with np.errstate(all="ignore"):
            ours, theirs = nanoseconds(calls, x.size, rounds).values()
        has_target = current_isa() == "avx512" and (name, kind) == cases[0]
        target = f" (target {TARGETS[x.dtype.name]})" if has_target else ""
        print(f"  {name:6}{kind:14}{ours:7.3f}   NumPy {theirs:7.3f}   {theirs / ours:5.1f}×{target}")
        met &= not has_target or theirs / ours >= TARGETS[x.dtype.name]
    return met


def lookups(x: Any, rounds: int) -> None:
    modules = {
        "two tables": compile_module("log_lookups", x.dtype.name, 0),
        "one combined table": compile_module("log_lookups", x.dtype.name, 1),
    }
    if modules["two tables"].engine_uses_registers:
        modules["the table in registers"] = load_engine(current_isa(), x.dtype)
    out = np.empty_like(x)
    calls = {label: partial(module.try_log, 0, x, out) for label, module in modules.items()}
    for label, call in calls.items():
        out[:] = np.nan
        call()
        if not np.array_equal(out, hpcwino.log(x)):
            raise SystemExit(f"the lookup by {label} gives other bits")
    for label, time in nanoseconds(calls, x.size, rounds).items():
        print(f"  log, {label:24}{time:7.3f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bytes", type=int, default=128 << 10, help="of the input; twice this should fit L2")
    parser.add_argument("--rounds", type=int, default=40)
    options, met = parser.parse_args(), True
    for dtype in map(np.dtype, TARGETS):
        x = np.exp(np.random.default_rng(0).uniform(-9, 9, options.bytes // dtype.itemsize)).astype(dtype)
        print(f"{dtype}, {current_isa()}, {x.size} values: ns per value")
        met &= against_numpy(x, options.rounds)
        lookups(x, options.rounds)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
