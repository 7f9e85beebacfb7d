"""What the accuracy guard may allow, for a filter bank and a tile shape. docs/accuracy.md has the reasons."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcwino.planning.transforms import Tile

# The largest risk times amplification that keeps the error within the promise, by the size of a value.
# benchmarks/accuracy.py measures the margin that these leave.
BUDGET = {4: 500.0, 8: 900.0}
# The transforms round too, as if there were this many more channels.
TRANSFORM_CHANNELS = 16
# Larger weights could overflow in the transformed domain before the guard sees it in the data.
LARGEST_WEIGHT = 2.0**32
# A weight is faint below this share of what its filter and its channel lead one to expect.
FAINT = 1 / 64
MOST_FAINT = 0.3


class BankProfile(NamedTuple):
    shares: NDArray[Any]  # each channel's share of the filters' absolute weight; the largest of a group is 1
    caution: float  # divides the guard's threshold
    unfit: str  # why the guard cannot vouch for this bank, if it cannot


def profile_bank(weights: NDArray[Any]) -> BankProfile:
    """`weights` is (groups, filters, channels, taps)."""
    groups, _, channels, taps = weights.shape
    even = np.ones((groups, channels), weights.dtype)
    sizes = np.abs(weights)
    if not sizes.max() <= LARGEST_WEIGHT:
        return BankProfile(even, 1.0, "the filters hold huge or non-finite weights")
    kernel_sizes = sizes @ np.ones(taps, weights.dtype)
    filter_sizes = kernel_sizes.sum(axis=2, keepdims=True)
    alive = filter_sizes > 0
    filter_sizes[~alive] = 1
    shares = (kernel_sizes / filter_sizes).sum(axis=1)
    shares /= np.maximum(alive.sum(axis=1), 1)

    expected = (filter_sizes * shares[:, None] / taps)[..., None]
    faint = (sizes <= FAINT * expected).astype(weights.dtype) @ np.ones(taps, weights.dtype)
    if (alive[..., 0] & ((faint @ shares[..., None])[..., 0] > MOST_FAINT * taps)).any():
        return BankProfile(even, 1.0, "a filter draws on few of the channels or taps")
    largest = shares.max(axis=1, keepdims=True)
    return BankProfile(shares / np.where(largest > 0, largest, 1), _caution(weights, filter_sizes), "")


def threshold(tile: Tile, itemsize: int, caution: float) -> float:
    """The largest risk at which a tile passes."""
    return BUDGET[itemsize] / (caution * math.prod(transform.amplification for transform in tile))


def tolerance(tile: Tile, itemsize: int, caution: float, channels: int) -> float:
    """The threshold as the engine's guard applies it, to √Σa² over the weakest support."""
    return threshold(tile, itemsize, caution) / math.sqrt(channels + TRANSFORM_CHANNELS)


def headroom(tile: Tile, itemsize: int, caution: float, channels: int) -> float:
    """The threshold as a multiple of the risk of a flat image."""
    points = math.prod(transform.points for transform in tile)
    support = math.prod(transform.taps for transform in tile) - 1
    return tolerance(tile, itemsize, caution, channels) * math.sqrt(channels / points) * support


def _caution(weights: NDArray[Any], filter_sizes: NDArray[Any]) -> float:
    """Where a filter's channels agree in sign, its partial sums, and so their errors, grow faster."""
    groups, filters, channels, _ = weights.shape
    scaled = weights / filter_sizes[..., None]
    flat = scaled.reshape(groups, filters, 1, -1)
    apart = (flat @ flat.swapaxes(2, 3))[..., 0, 0]
    together = ((np.ones(channels, weights.dtype) @ scaled) ** 2).sum(axis=2)
    coherence = float((together / np.where(apart > 0, apart, 1)).max()) / channels
    return max(1.0, math.sqrt(coherence * min(channels, 128)) / 3)
