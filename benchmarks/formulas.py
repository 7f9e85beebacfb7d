"""A formula of one operation against that operation, on arrays in memory. It may cost 5% more."""

import argparse
import sys
from functools import partial

import numpy as np
from timing import race, verdict

from hpcwino import Conv, Formula, Kernel

MOST_COST = 1.05


def cases(side):
    """Each has the text, its names, the operation, the data's shape and its type."""
    random = np.random.default_rng(0)
    k, conv = random.random((31, 31), np.float32), Conv(random.normal(size=(32, 32, 3, 3)).astype(np.float32))
    images, volume = (4, side, side), (side // 8, side // 8, side // 4)
    yield "laplace(x)", {}, Kernel("laplace"), images, np.float32
    yield "gaussian(x, 2)", {}, Kernel("gaussian:2"), images, np.float32
    yield "gaussian(x, 2)", {}, Kernel("gaussian:2"), images, np.uint16
    yield "gaussian(x, (1, 3, 3))", {}, Kernel("gaussian:1,3,3"), volume, np.float32
    yield "convolve(x, k)", {"k": k}, Kernel(k), images, np.float32
    yield "f(x)", {"f": conv}, conv, (2, 32, side // 4, side // 4), np.float32


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=2048, help="of the images")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    met = []
    for text, names, operation, shape, dtype in cases(arguments.side):
        x = np.random.default_rng(1).integers(1000, size=shape).astype(dtype)
        formula, operation.threads = Formula(text, threads=arguments.threads, **names), arguments.threads
        out = operation(x)
        assert np.array_equal(formula(x), out)
        best = race({"formula": partial(formula, x, out), "operation": partial(operation, x, out)}, arguments.rounds)
        label = f"{text} on {x.dtype}, operation / formula"
        met.append(verdict(label, best["operation"] / best["formula"], 1 / MOST_COST))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
