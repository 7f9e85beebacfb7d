"""Sweeps spikes of every height, at every place in a tile, over 1 to 1024 channels, for every tile shape.

Prints the worst error as a share of the promised bound. It times nothing, and takes about an hour.
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.spikes import BANKS, strained_error

CHANNELS = (1, 4, 16, 64, 256, 1024)
# Taps, tile side and stride.
SHAPES = [((taps, taps), side, 1) for taps in range(2, 9) for side in range(2, 11 - taps)]
SHAPES += [
    ((taps, taps), side, 2) for taps, side in ((3, 2), (3, 3), (3, 4), (4, 2), (4, 3), (5, 2), (5, 3), (6, 2), (7, 2))
]
SHAPES += [((3,), 6, 1), ((3,), 7, 1), ((5,), 5, 1), *(((3, 3, 3), side, 1) for side in (2, 3, 4, 5, 6))]


def main() -> int:
    rng, worst = np.random.default_rng(0), 0.0
    print(f"| Tile | Taps | Stride | float32 | float64 |\n{'|---' * 5}|")
    for taps, side, stride in SHAPES:
        points = int(np.prod([(side - 1) * stride + size for size in taps]))
        errors = [
            max(
                strained_error(rng, taps, side, channels, dtype, bank, count, stride)[0]
                for channels in CHANNELS
                for bank in BANKS
                # At least one spike for each place; more heights where channels are few.
                for count in [max(points + 20, 400_000 // (points * max(channels, 8)))]
            )
            for dtype in (np.float32, np.float64)
        ]
        print(
            f"| {side} | {'×'.join(map(str, taps))} | {stride} | {errors[0]:.2f} | {errors[1]:.2f} |",
            flush=True,
        )
        worst = max(worst, *errors)
    print(f"\nworst error: {worst:.2f} of the bound")
    return 0 if worst <= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
