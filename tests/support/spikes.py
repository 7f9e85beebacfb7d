"""Single tiles made to strain the accuracy guard."""

import numpy as np
from support.convolution import apply_counting, worst_error

from hpcwino import Conv

CACHED_VALUES = 2**18  # the reference is several times faster on so many at a time
BANKS = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "positive": lambda rng, shape: rng.random(shape),
    "alike": lambda rng, shape: np.broadcast_to(rng.random((shape[0], 1, *shape[2:])) + 0.3, shape),
}


def backgrounds(rng, shape):
    """A third each of Gaussian, rectified and flat tiles."""
    x = rng.standard_normal(shape)
    x[1::3] = np.maximum(x[1::3], 0)
    x[2::3] = 1
    return x


def spiked_tiles(rng, channels, points, count, in_all_channels):
    """Each has one spike. Places go round; heights run from harmless to far past any threshold."""
    x = backgrounds(rng, (count, channels, int(np.prod(points))))
    heights = np.geomspace(1, 3e3 * (1 if in_all_channels else np.sqrt(channels)), count)
    heights[-20:] = np.geomspace(1e4, 1e30, 20)
    # The first channel's spike stays in the sum longest, so it does the most harm.
    spiked = slice(None) if in_all_channels else slice(1)
    x[np.arange(count), spiked, np.arange(count) % x.shape[2]] = heights[:, None]
    return x.reshape(count, channels, *points)


def sparse_tiles(rng, channels, points, count):
    """A few channels dominate, and those are zero at many pixels."""
    shape = (count, channels, *points)
    per_tile = (count, 1, *[1] * len(points))
    scales = np.exp(rng.uniform(0, 6, per_tile) * rng.standard_normal((count, channels, *[1] * len(points))))
    return backgrounds(rng, shape) * scales * (rng.random(shape) < rng.random(per_tile))


def strained_error(rng, taps, side, channels, dtype, bank, count, stride=1):
    """The worst error over all kinds of strained tiles, as a share of the bound, and the share redone."""
    filters = BANKS[bank](rng, (8, channels, *taps)).astype(dtype)
    points = [(side - 1) * stride + size for size in taps]
    options = {"padding": "valid", "stride": stride}
    conv, worst, redone, tiles = Conv(filters, algorithm=f"winograd:{side}", **options), 0.0, 0, 0
    for kind in ("one channel", "all channels", "sparse"):
        if kind == "sparse":
            x = sparse_tiles(rng, channels, points, count // 2).astype(dtype, copy=False)
        else:
            x = spiked_tiles(rng, channels, points, count, kind == "all channels").astype(dtype, copy=False)
        y, counts = apply_counting(conv, x)
        redone, tiles = redone + counts.redone_tiles, tiles + counts.tiles
        step = max(1, CACHED_VALUES // x[0].size)
        for i in range(0, len(x), step):
            worst = max(worst, worst_error(y[i : i + step], x[i : i + step], filters, **options))
    return worst, redone / tiles if tiles else 1.0
