"""What the guard costs on data where every tile trips it, against algorithm="direct"."""

import timing  # isort: skip

import sys

import numpy as np
import shapes

from hpcwino import Conv

LAYERS = [*shapes.NINE[::2], shapes.NINE[3], shapes.VOLUMES[1], shapes.FIVE_TAPS[1], shapes.DOUBLES[1]]


def measure(shape: shapes.Shape) -> float:
    x, filters, bias = shape.arrays()
    x[:, 0, *[slice(None, None, 3)] * len(shape.space)] = np.inf
    auto, direct = (Conv(filters, bias, algorithm=name, threads=1) for name in ("auto", "direct"))
    out = auto(x)
    counts = auto.plan(x.shape, x.dtype).apply(x, tuple(map(range, shape.space)), out)
    assert counts.redone_tiles == counts.tiles > 0
    times = timing.race({"auto": lambda: auto(x, out=out), "direct": lambda: direct(x, out=out)})
    print(f"| {shape} | {1e3 * times['auto']:.0f} | {1e3 * times['direct']:.0f} |", flush=True)
    return times["auto"] / times["direct"]


def main() -> int:
    print("| Layer | Every tile redone, ms | Direct, ms |\n|---|---|---|")
    worst = max(map(measure, LAYERS))
    return 0 if timing.verdict("\nworst speed relative to the direct sum", 1 / worst, 0.8) else 1


if __name__ == "__main__":
    sys.exit(main())
