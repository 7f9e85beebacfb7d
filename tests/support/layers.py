"""Seeded random convolutions."""

import numpy as np

BOUNDARIES = ["constant", "edge", "reflect", "symmetric", "wrap"]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_layer(rng):
    """Data, filters, bias, the options of the sum, and an algorithm that exists for them."""
    axes = pick(rng, 1, 2, 2, 2, 3)
    dtype = pick(rng, np.float32, np.float32, np.float64)
    algorithm = pick(rng, "auto", "direct", "winograd", "winograd")
    most_taps = (12, 7, 4)[axes - 1]
    if algorithm == "winograd":
        side = int(rng.integers(2, 5 if axes == 3 else 8))
        stride = [pick(rng, 1, 1, 1, 2) if side <= 4 else 1 for _ in range(axes)]
        taps = [int(rng.integers(1 + s, min(most_taps, 9 - (side - 1) * s) + 1)) for s in stride]
        taps = [1 if rng.random() < 0.1 else t for t in taps]
        dilation = [pick(rng, 1, 1, 1, 2, 3) if s == 1 else 1 for s in stride]
        algorithm = f"winograd:{side}"
    else:
        taps = [pick(rng, 1, 3, 3, int(rng.integers(1, most_taps + 1))) for _ in range(axes)]
        stride = [pick(rng, 1, 1, 1, 2, 3, 5) for _ in range(axes)]
        dilation = [pick(rng, 1, 1, 1, 2, 3, 19 if axes < 3 else 1) for _ in range(axes)]
    groups = pick(rng, 1, 1, 1, 2, 5)
    channels, filters = (pick(rng, 1, 2, 3, int(rng.integers(4, 24))) for _ in range(2))
    sizes = [int(rng.integers(1, (200, 36, 12)[axes - 1])) for _ in range(axes)]
    padding = pick(rng, "same", "same", [tuple(map(int, rng.integers(0, 9 - 2 * axes, 2))) for _ in range(axes)])
    if padding != "same":
        sizes = [max(n, (t - 1) * d + 1 - sum(p)) for n, t, d, p in zip(sizes, taps, dilation, padding, strict=True)]
    options = {
        "stride": stride,
        "dilation": dilation,
        "padding": padding,
        "groups": groups,
        "boundary": pick(rng, "constant", [pick(rng, *BOUNDARIES) for _ in range(axes)]),
        "flip": pick(rng, False, True),
    }
    x = rng.standard_normal((pick(rng, 1, 2, 3), groups * channels, *sizes)).astype(dtype)
    weights = rng.standard_normal((groups * filters, channels, *taps)).astype(dtype)
    return x, weights, pick(rng, None, rng.standard_normal(len(weights)).astype(dtype)), options, algorithm


def make_hostile(rng, x):
    """Add, in place, one of the things that measured data holds."""
    spots = rng.random(x.shape) < 3 / x.size
    box = (..., *(slice(*sorted(rng.integers(0, n + 1, 2))) for n in x.shape[2:]))
    kind = rng.integers(9)
    if kind == 0:
        x[spots] = 10 ** rng.uniform(1, 9)
    elif kind == 1:
        x[box] = 2.0**32 - 1
    elif kind == 2:
        x[box] = 0
    elif kind == 3:
        x += 10 ** rng.uniform(1, 6)
    elif kind == 4:
        x[spots] = rng.choice([np.nan, np.inf, -np.inf], spots.sum())
    elif kind == 5:
        x *= x.dtype.type(pick(rng, np.finfo(x.dtype).max / 1e5, np.finfo(x.dtype).tiny * 1e12))
        x[box] /= 1e4
    elif kind == 6:
        x *= 10 ** rng.uniform(-6, 6, (x.shape[1], *[1] * (x.ndim - 2)))
    elif kind == 7:
        x *= rng.random(x.shape) < rng.random()
    else:
        x *= np.exp(rng.uniform(0, 4) * rng.standard_normal(x.shape))
