"""Checks hpcwino's results on this machine, and times its sector modes. Start a rank on each core group."""

import argparse
import itertools
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from mpi4py import MPI

import hpcwino
from hpcwino.engine import STARTING_CORES, current_isa
from hpcwino.engine.sectors import use_sectors

WORLD = MPI.COMM_WORLD
PROMISE = {np.float32: 3e-4, np.float64: 1e-12}
# Batch, channels, side. The last is the size of the placement method's own example.
LAYERS = [(1, 64, 512), (4, 256, 112), (1, 1000, 60)]
SMALL_LAYERS = [(1, 8, 12)]
SECONDS_PER_LAYER = 20

rng = np.random.default_rng(0)  # the same data on every rank


def convolved(x: Any, filters: Any) -> Any:
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    return np.einsum("bmyxij,nmij->bnyx", windows, filters.astype(np.float64))


def is_accurate(y: Any, x: Any, filters: Any) -> bool:
    exact, bound = convolved(x, filters), PROMISE[y.dtype.type] * convolved(np.abs(x), np.abs(filters))
    return bool(np.where(np.isnan(exact), np.isnan(y), np.abs(y - exact) <= bound).all())


def sample(channels: int, side: int, dtype: Any) -> tuple[Any, Any]:
    x = rng.standard_normal((2, channels, side, side)).astype(dtype)
    x[0, 1, 4, 5], x[1, 2, 7, 3] = 1e9, np.nan  # for the guard
    return x, rng.standard_normal((channels + 3, channels, 3, 3)).astype(dtype)


def check_convolutions(channels: int, side: int, modes: list[str]) -> Iterator[tuple[str, bool]]:
    for dtype, algorithm in itertools.product(PROMISE, ["direct", "winograd:2", "winograd:4", "winograd:6"]):
        x, filters = sample(channels, side, dtype)
        y = hpcwino.Conv(filters, algorithm=algorithm, threads=1, blocking="square")(x)
        passed = is_accurate(y, x, filters)
        for mode in modes:
            with use_sectors(mode):
                passed &= np.array_equal(hpcwino.Conv(filters, algorithm=algorithm)(x), y, equal_nan=True)
        yield f"{algorithm} in {y.dtype}: accurate, and the same bits in every mode", passed


def check_logs(count: int) -> Iterator[tuple[str, bool]]:
    for dtype, name in itertools.product(PROMISE, ["log", "log2", "log10", "log1p"]):
        x = np.concatenate([rng.uniform(0.01, 3, count), np.exp(rng.uniform(-80, 80, count))]).astype(dtype)
        exact = getattr(np, name)(x.astype(np.longdouble))
        ulps = np.abs(getattr(hpcwino, name)(x) - exact) / np.spacing(np.abs(exact).astype(dtype))
        yield f"{name} in {x.dtype}: within 2 ULP", bool((ulps <= 2).all())


def check_job(channels: int, side: int) -> Iterator[tuple[str, bool]]:
    x, filters = sample(channels, side, np.float32)
    folder = None
    if WORLD.rank == 0:
        folder = tempfile.mkdtemp(prefix="a64fx-check-", dir=".")
        with h5py.File(f"{folder}/in.h5", "w") as file:
            file["x"] = x
    folder = WORLD.bcast(folder)
    hpcwino.run(f"{folder}/in.h5", f"{folder}/out.h5", hpcwino.Conv(filters), comm=WORLD, quiet=True)
    passed = True
    if WORLD.rank == 0:
        with h5py.File(f"{folder}/out.h5") as file:
            passed = is_accurate(file["data"][...], x, filters)
        shutil.rmtree(folder)
    yield f"a job on {WORLD.size} ranks: accurate", passed


def time_modes(layer: tuple[int, int, int], modes: list[str], seconds: float) -> str:
    """All ranks work at once, as in a job. A call lasts as long as it does on the slowest."""
    batch, channels, side = layer
    x = rng.standard_normal((batch, channels, side, side), np.float32)
    op = hpcwino.Conv(rng.standard_normal((channels, channels, 3, 3), np.float32))
    out, best, deadline = op(x), dict.fromkeys(modes, np.inf), time.monotonic() + seconds
    while True:
        for mode in modes:
            with use_sectors(mode):
                op(x, out=out)  # the sectors take their new sizes only as lines are filled
                WORLD.Barrier()
                start = time.perf_counter()
                op(x, out=out)
                best[mode] = min(best[mode], WORLD.allreduce(time.perf_counter() - start, MPI.MAX))
        if WORLD.bcast(time.monotonic() > deadline):
            break
    flops = 18 * channels * out.size * WORLD.size
    rates = (f"{mode} {flops / best[mode] / 1e9:.0f} ({best['off'] / best[mode]:.2f}×)" for mode in modes)
    return f"{batch} × {channels}→{channels} × {side}², direct-equivalent GFLOP/s in all: {', '.join(rates)}"


def usable_modes() -> Iterator[tuple[str, str | None]]:
    """Each mode, with the first reason that any rank has against it."""
    sharers = sum(bool(set(cores) & set(STARTING_CORES)) for cores in WORLD.allgather(STARTING_CORES))
    for mode in ("off", "pragma", "tags"):
        try:
            with use_sectors(mode, shares_cores=sharers > 1):
                obstacle = None
        except ValueError as error:
            obstacle = str(error)
        yield mode, next(filter(None, WORLD.allgather(obstacle)), None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny sizes, for an emulator")
    parser.add_argument("--log", type=Path, help="also append the lines to this file")
    options = parser.parse_args()

    def say(line: str) -> None:
        if WORLD.rank == 0:
            print(line, flush=True)
            if options.log:
                with options.log.open("a", encoding="utf-8") as log:
                    print(line, file=log)

    say(f"hpcwino {hpcwino.__version__}, {current_isa()}, {WORLD.size} ranks × {len(STARTING_CORES)} cores")
    obstacles = dict(usable_modes())
    for mode, obstacle in obstacles.items():
        say(obstacle or f"the sector mode {mode!r} is available")
    modes = [mode for mode, obstacle in obstacles.items() if not obstacle]
    size, count = ((8, 12), 500) if options.small else ((70, 40), 50_000)
    failures = 0
    for label, passed in itertools.chain(check_convolutions(*size, modes), check_logs(count), check_job(*size)):
        failed = not all(WORLD.allgather(passed))
        failures += failed
        say(f"{'FAILED' if failed else 'ok':7}{label}")
    for layer in SMALL_LAYERS if options.small else LAYERS:
        say(time_modes(layer, modes, 0 if options.small else SECONDS_PER_LAYER))
    say(f"{failures} checks failed" if failures else "All checks passed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
