"""Compute-only efficiency on two cores, and the plan for 4,096 ranks. Needs two idle cores and mpiexec.

python benchmarks/efficiency.py [--quick]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from hpcwino import Conv, Kernel
from hpcwino.driver.cluster.ranks import Ranks
from hpcwino.driver.partition.grid import share_out
from hpcwino.driver.reporting.report import work_of
from hpcwino.driver.run import prepared
from hpcwino.scaling.generated import generate
from hpcwino.scaling.series import load_series
from hpcwino.scaling.study import load_study

LEAST_EFFICIENCY, MOST_IMBALANCE, MOST_PLANNING_SECONDS = 0.9, 1.05, 1.0
PLANNED_RANKS, PLANNED_THREADS = 4096, 12
# The shapes of the data and of the filters.
TIMED = {
    "stack, 64 channels": ((48, 64, 512, 512), (64, 64, 3, 3)),
    "volume, 32 channels": ((1, 32, 256, 256, 256), (32, 32, 3, 3, 3)),
}
QUICK = {"small stack": ((4, 16, 64, 64), (16, 16, 3, 3))}
PLANNED = {
    "stack, 64 channels": ((5003, 64, 1000, 1000), (64, 64, 3, 3)),
    "stack, one channel": ((100_003, 2167, 2070), (8, 1, 3, 3)),
    "volume, 32 channels": ((1, 32, 2001, 2050, 2110), (32, 32, 3, 3, 3)),
    "volume, 5×5×5 kernel": ((10_007, 9001, 8003), (5, 5, 5)),
}


def weights(shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def judged(is_met):
    return "met" if is_met else "MISSED"


def time_two_cores(name, shape, filters, repeats, folder):
    np.save(folder / "filters.npy", weights(filters))
    studies = {"ranks": ["--ranks", "1,2", "--threads", "1"], "threads": ["--ranks", "1", "--threads", "2"]}
    # Each round adds one repeat to each point, so that the machine's drift falls on all of them alike.
    for repeat in range(1, repeats + 1):
        for study, size in studies.items():
            options = [
                "--compute-only",
                "--shape",
                ",".join(map(str, shape)),
                "--repeats",
                str(repeat),
                *size,
            ]
            command = [
                sys.executable,
                "-m",
                "hpcwino",
                "scale",
                folder / study,
                "--scheduler",
                "local",
                *options,
            ]
            command += ["--submit", "--", "--filters", folder / "filters.npy", "--post", "relu,log1p"]
            if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
                sys.exit(result.stdout + result.stderr)
    one, *others = (point for study in studies for point in load_series(load_study(folder / study)).points)
    print(f"{name}, {shape}: one core takes {one.seconds:.3f} s ({one.spread[0]:.3f} to {one.spread[1]:.3f})")
    results = []
    for study, two in zip(studies, others, strict=True):
        if two.oversubscribed or two.runs[0].checksum != one.runs[0].checksum:
            sys.exit(f"two {study} were oversubscribed, or gave another result")
        efficiency = one.seconds / two.seconds / 2
        results.append(efficiency >= LEAST_EFFICIENCY)
        print(
            f"  two {study}: {two.seconds:.3f} s ({two.spread[0]:.3f} to {two.spread[1]:.3f}), efficiency "
            f"{efficiency:.1%} (at least {LEAST_EFFICIENCY:.0%}): {judged(results[-1])}",
            flush=True,
        )
    return all(results)


def plan_many_ranks(name, shape, filters, folder):
    generate(Ranks(), folder / "in.h5", shape, "float32", with_values=False)
    operation = (Conv if len(filters) > 3 else Kernel)(weights(filters))
    options = {"dry_run": True, "ranks": PLANNED_RANKS, "threads": PLANNED_THREADS}
    start = time.perf_counter()
    with prepared(Ranks(), folder / "in.h5", folder / "out.h5", operation, options) as (job, _):
        grid = job.schedule.grid
        shares = share_out(job.task.effort(grid), job.schedule.remaining, PLANNED_RANKS)
        seconds = time.perf_counter() - start
        work = [work_of(job, share)["executed_flops"] for share in shares]
    imbalance = max(work) / np.mean(work)
    results = [imbalance <= MOST_IMBALANCE, seconds < MOST_PLANNING_SECONDS]
    print(
        f"{name}, {shape}: {grid.blocks:,} blocks of {grid.extents}\n"
        f"  heaviest rank: {imbalance:.4f}× the mean work (at most {MOST_IMBALANCE}): {judged(results[0])}\n"
        f"  planning: {seconds:.3f} s (under {MOST_PLANNING_SECONDS:g} s): {judged(results[1])}"
    )
    return all(results)


def in_temporary_folder(benchmark, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        return benchmark(*arguments, Path(folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="only check that it runs: tiny data, one repeat")
    cases, repeats = (QUICK, 1) if parser.parse_args().quick else (TIMED, 5)
    print(f"Planned, not run, for {PLANNED_RANKS:,} ranks of {PLANNED_THREADS} threads")
    results = [in_temporary_folder(plan_many_ranks, name, *shapes) for name, shapes in PLANNED.items()]
    print(f"\nCompute only, medians of {repeats}")
    results += [in_temporary_folder(time_two_cores, name, *shapes, repeats) for name, shapes in cases.items()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
