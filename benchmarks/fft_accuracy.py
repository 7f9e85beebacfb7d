"""Sweeps hard data under wide kernels through the FFT, in both precisions.

python benchmarks/fft_accuracy.py [--seed 0] [--rounds 1]

Prints the worst error as a share of the promised bound. Half of the cases go unscreened, so that nothing but the guard
stands between an outlier and the result. It times nothing.
"""

import argparse
import collections
import itertools
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import wide_data

# Taps, and the shape of the data.
CASES = [((101,), (24, 1400)), ((601,), (10, 5000)), ((15, 15), (16, 48, 50)), ((31, 25), (8, 80, 90))]
CASES += [((5, 7, 7), (10, 14, 20, 26))]
DTYPES = (np.float32, np.float64)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    worst: dict[tuple[str, type], float] = collections.defaultdict(float)
    cases = list(itertools.product(wide_data.DATA, wide_data.KERNELS, DTYPES, ("usual", "never"))) * arguments.rounds
    for data, name, dtype, screening in cases:
        taps, shape = CASES[rng.integers(len(CASES))]
        error, _ = wide_data.wide_error(rng, wide_data.KERNELS[name](rng, taps), data, shape, dtype, screening)
        worst[data, dtype] = max(worst[data, dtype], error)
    print(f"| Worst error in {len(cases):,} cases, as a share of the bound | float32 | float64 |\n|---|---|---|")
    for data in wide_data.DATA:
        print(f"| {data} | {' | '.join(f'{worst[data, dtype]:.2f}' for dtype in DTYPES)} |")
    return int(max(worst.values()) > 1)


if __name__ == "__main__":
    sys.exit(main())
