"""What the guard costs on data that trips it, against algorithm="direct".

python benchmarks/guard.py [small]
"""

import timing  # isort: skip

import sys

import numpy as np
import shapes

from hpcwino import Conv

LAYERS = [shapes.square(1, channels, 400, filters=32) for channels in (4, 8, 12, 16, 24)]
LAYERS += [shapes.square(1, channels, 300, filters=32, taps=taps) for channels in (2, 8, 16) for taps in (5, 7)]
LAYERS += [shapes.square(1, 16, 400), shapes.square(1, 8, 48, 3, filters=16), shapes.square(4, 48, 16000, 1)]
LAYERS += [shapes.square(4, 64, 8000, 1, taps=5), shapes.square(1, 32, 200, taps=7)]
LAYERS += [shapes.square(1, 16, 40, 3), *(shapes.OTHERS[index] for index in (3, 4, 6)), shapes.DOUBLES[0]]
LAYERS += [*shapes.NINE[:7:2], shapes.NINE[3], shapes.VOLUMES[1], shapes.FIVE_TAPS[1], shapes.DOUBLES[1]]
# These leave few vectors of tiles, many of them ragged.
SMALL = [shapes.square(*sizes) for sizes in ((16, 32, 28), (1, 32, 128), (8, 48, 37), (1, 64, 28))] + [shapes.OTHERS[7]]
# The active values in a window, from where most tiles are blank to where most pass. The worst is where half fail.
ACTIVE = (0.01, 0.05, 0.3, 3, 8, 14, 20, 28, 40, 60)
MOST_SLOWDOWN = 1.25


def measure(shape: shapes.Shape) -> float:
    dense, filters, bias = shape.arrays()
    auto, direct = (Conv(filters, bias, algorithm=name, threads=1, **shape.options) for name in ("auto", "direct"))
    out, plan = auto(dense), auto.plan(dense.shape, dense.dtype)
    if plan.facts()["algorithm"] == "direct":
        print(f"| {shape} | direct | | | |", flush=True)
        return 1
    chances = np.random.default_rng(1).random(dense.shape, np.float32) * filters[0].size

    def slowdown(x: np.ndarray, rounds: int) -> float:
        times = timing.race({"auto": lambda: auto(x, out=out), "direct": lambda: direct(x, out=out)}, rounds, 0.02)
        return times["auto"] / times["direct"]

    # The largest of many quick ratios is partly noise, so that case is timed again.
    x = max(((dense + 0.3) * (chances < active) for active in ACTIVE), key=lambda x: slowdown(x, 2))
    counts = plan.apply(plan.needed(x, whole := tuple(map(range, out.shape[2:]))), whole, out)
    worst, redone = slowdown(x, 10), counts.redone_tiles / counts.tiles
    tile = "×".join(map(str, plan.facts()["tile"]))
    print(f"| {shape} | {tile} | {slowdown(dense, 3):.2f} | {worst:.2f} | {redone:.0%} |", flush=True)
    return worst


def main() -> int:
    print(f"| Layer | Tile | Time over direct: dense | Worst sparse | Tiles redone there |\n{'|---' * 5}|")
    worst = max(map(measure, SMALL if sys.argv[1:] == ["small"] else LAYERS))
    return 0 if timing.verdict("\nworst speed relative to the direct sum", 1 / worst, 1 / MOST_SLOWDOWN) else 1


if __name__ == "__main__":
    sys.exit(main())
