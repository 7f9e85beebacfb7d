"""Seeded random kernels, with data and options."""

import functools

import numpy as np
from support.layers import BOUNDARIES, pick


def random_kernel(rng, taps, is_mean):
    def line(shape):
        values = (rng.random(shape) + 0.1 - 0.5 * (not is_mean)) * (rng.random(shape) < pick(rng, 1, 1, 0.7))
        values.flat[0] = 1
        return values

    return functools.reduce(np.multiply.outer, map(line, taps)) if rng.random() < 0.6 else line(taps)


def random_case(rng):
    axes, missing = pick(rng, 1, 2, 2, 3), pick(rng, "propagate", "renormalize", "interpolate")
    taps = [pick(rng, 1, *rng.integers(2, (40, 18, 9)[axes - 1], 3)) for _ in range(axes)]
    options = {
        "boundary": [pick(rng, *BOUNDARIES, *["missing"] * 3 * (missing != "propagate")) for _ in taps],
        "stride": [pick(rng, 1, 1, 2, 3, 5) for _ in taps] if rng.random() < 0.6 else 1,
        "flip": pick(rng, True, False),
        "missing": missing,
    }
    x = rng.standard_normal((2, *rng.integers(1, (2, 50, 22)[axes - 1], axes - 1), pick(rng, 2, 3, 21, 70)))
    x[rng.random(x.shape) < pick(rng, 0, 0.002, 0.3, 0.95)] = np.nan
    return x.astype(pick(rng, np.float32, np.float64)), taps, options
