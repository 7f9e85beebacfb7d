"""Sweeps sparse and spiky data, under many kinds of banks, over every tile, in both precisions.

python benchmarks/accuracy.py [--seed 0] [--rounds 1] [--trained weights.pth ...]

Prints the worst error as a share of the promised bound. It times nothing.
"""

import argparse
import collections
import itertools
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import hard_data, spikes

# Taps and stride.
WINDOWS = [((taps,) * axes, 1) for axes in (1, 2) for taps in range(2, 9)]
WINDOWS += [((taps,) * axes, 2) for axes in (1, 2) for taps in range(3, 8)]
WINDOWS += [((2, 2, 2), 1), ((3, 3, 3), 1), ((5, 5, 5), 1), ((3, 3, 3), 2), ((3, 5), 1), ((1, 3, 3), 1)]
DTYPES = (np.float32, np.float64)
MOST_CHANNELS = 1024
VALUES = 150_000  # of each input, roughly


def trained_banks(paths: list[Path]) -> dict[tuple[int, ...], list[np.ndarray]]:
    """By their taps, from files that torch.save wrote."""
    banks = collections.defaultdict(list)
    for path in paths:
        import torch

        for weights in torch.load(path, map_location="cpu").values():
            if weights.ndim >= 3:
                banks[tuple(weights.shape[2:])].append(weights[:32].numpy())
    return banks


def cases(rng: np.random.Generator, taps: tuple[int, ...], stride: int, trained: list[np.ndarray]):
    """Each tile meets every kind of data and of bank, but in 3-D one bank in turn. Channels and types are drawn."""
    tiles = hard_data.tiles_for(taps, stride)
    banks = [*hard_data.BANKS, *["trained"] * bool(trained)]
    for tile, bank in itertools.product(tiles, banks) if len(taps) < 3 else zip(tiles, itertools.cycle(banks)):
        channels, dtype = round(MOST_CHANNELS ** rng.random()), DTYPES[rng.integers(2)]
        if bank == "trained":
            filters = trained[rng.integers(len(trained))]
        else:
            filters = hard_data.BANKS[bank](rng, (rng.choice([2, 8, 16]), channels, *taps))
        for data in hard_data.DATA:
            values = min(VALUES, 10_000 * filters.shape[1])
            yield bank, dtype, *hard_data.hard_error(rng, filters.astype(dtype), tile, data, values)
    for tile, bank in itertools.product(tiles, spikes.BANKS):
        if len({transform[1:] for transform in tile[-len(taps) :]}) == 1:
            channels, dtype, side = round(MOST_CHANNELS ** rng.random()), DTYPES[rng.integers(2)], tile[-1].outputs
            count = max(60, 2 * VALUES // (channels * tile[-1].points ** len(taps)))
            error, redone = spikes.strained_error(rng, taps, side, channels, dtype, bank, count, stride)
            yield f"spikes, {bank}", dtype, error, round(2.5 * count * (1 - redone))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--trained", type=Path, nargs="*", default=[], help="files of trained networks' weights")
    arguments = parser.parse_args()
    rng, trained = np.random.default_rng(arguments.seed), trained_banks(arguments.trained)
    worst, passed, count = collections.defaultdict(float), collections.Counter(), 0
    for taps, stride in WINDOWS * arguments.rounds:
        here = 0.0
        for bank, dtype, error, tiles in cases(rng, taps, stride, trained[taps]):
            worst[bank, dtype], here, count = max(worst[bank, dtype], error), max(here, error), count + 1
            passed[bank] += tiles
        print(f"{'×'.join(map(str, taps))}, stride {stride}: {here:.2f}", file=sys.stderr, flush=True)
    print(f"| Bank | float32 | float64 | Tiles that passed |\n{'|---' * 4}|")
    for bank, tiles in passed.items():
        print(f"| {bank} | {' | '.join(f'{worst[bank, dtype]:.2f}' for dtype in DTYPES)} | {tiles:,} |")
    print(f"\nworst error in {count:,} cases: {max(worst.values()):.2f} of the bound")
    return 0 if max(worst.values()) <= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
