"""What the accuracy guard may allow, for a filter bank and a tile shape. docs/accuracy.md has the reasons."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcwino.kernels import available_isas, load_engine
from hpcwino.planning.groups import RUN
from hpcwino.planning.transforms import Tile

# The largest risk that keeps the error within the promise, by the size of a value.
# benchmarks/accuracy.py measures the margin that these leave.
BUDGET = {4: 850.0, 8: 1500.0}
# Small tiles amplify so little that a faint tap, not the transform, would decide their error.
LEAST_AMPLIFICATION = 12.0
# Larger weights could overflow in the transformed domain before the guard sees it in the data.
LARGEST_WEIGHT = 2.0**32
# The budget allows for filters that weigh a channel this much more or less than the average filter does,
SPREAD = 4
# and for kernels whose second smallest tap, times the square of their taps, is this part of their weight.
FAINT_TAP = 1 / 32
# Not zero, so that the guard can tell tiny data from none.
LEAST_SUPPORT = 1e-10
RINGS = 3
# Real data must pass the guard with room to spare, and ordinary data keep a tenth of the bound: by the axes
# with taps, since each adds edges, where padding thins out the windows.
LEAST_HEADROOM = {1: 5.0, 2: 8.0, 3: 9.5}
# Where a forced tile has less, ordinary data comes near the threshold, which then falls by this factor.
TIGHTENING = 2.5


class BankProfile(NamedTuple):
    # (groups, channels, 2): what a value counts for as support of a window, and as energy in a tile.
    shares: NDArray[Any]
    caution: float  # divides the guard's threshold
    flat_risk: float  # of an image of ones, were a tile one pixel and its weakest window too


def profile_bank(weights: NDArray[Any]) -> BankProfile:
    """`weights` is (groups, filters, channels, taps)."""
    groups, filters, channels, taps = weights.shape
    sizes, second_taps = np.empty((2, groups, filters, channels), weights.dtype)
    alignment = np.empty((groups, filters), weights.dtype)
    engine = load_engine(available_isas()[0], weights.dtype)
    if not engine.measure_kernels(weights, sizes, second_taps, alignment) <= LARGEST_WEIGHT:
        return BankProfile(np.ones((groups, channels, 2), weights.dtype), 1.0, math.inf)

    # Both sizes are parts of their filter's whole weight. A filter of zeros has no error and no say.
    alive = sizes.any(axis=2, keepdims=True)
    mean = sizes.sum(axis=1) / np.maximum(alive.sum(axis=1), 1)
    weakest_kernel = sizes.min(axis=1, initial=1, where=alive) * SPREAD
    weakest_tap = second_taps.min(axis=1, initial=1, where=alive) * (taps**2 / FAINT_TAP)
    support = np.clip(np.minimum(weakest_kernel, weakest_tap), LEAST_SUPPORT * mean, mean)
    energy = np.maximum(mean, sizes.max(axis=1) / SPREAD)
    shares = np.stack([support, energy], axis=2) / np.maximum(energy.max(axis=1), 1 / channels)[:, None, None]
    risks = np.sqrt(_roundings(channels) * (energy**2).sum(axis=1))
    risks /= np.maximum(support.sum(axis=1), LEAST_SUPPORT)
    return BankProfile(shares.astype(weights.dtype), _caution(float(alignment.max()), channels), float(risks.max()))


@functools.cache
def strains(tile: Tile) -> NDArray[np.float64]:
    """The squared amplification of a tile's pixels, as (row, ring). Those near an edge disturb far less."""
    z, y, x = (transform.amplifications for transform in tile)
    rings = [x[_rings(len(x)) == ring].max(initial=0) for ring in range(RINGS)]
    return np.asarray(np.outer(np.outer(z, y), rings).clip(LEAST_AMPLIFICATION) ** 2)


def has_room(tile: Tile, itemsize: int, profile: BankProfile, margin: float = 1) -> bool:
    """Whether the planner may choose this tile by itself, were its errors `margin` times as large."""
    axes = sum(transform.taps > 1 for transform in tile)
    # The windows of a few channels differ more from each other.
    least: float = LEAST_HEADROOM.get(axes, 1) * (1 + 4 / profile.shares.shape[1])
    return _headroom(tile, itemsize, profile) >= least * margin


def can_pass(tile: Tile, itemsize: int, profile: BankProfile) -> bool:
    """Whether at least a flat image would pass the guard."""
    return _headroom(tile, itemsize, profile) >= TIGHTENING


def tolerance(tile: Tile, itemsize: int, profile: BankProfile) -> float:
    """The most that the engine's guard allows of the root of the energy over the weakest support."""
    threshold = BUDGET[itemsize] / profile.caution / (1 if has_room(tile, itemsize, profile) else TIGHTENING)
    return threshold / math.sqrt(_roundings(profile.shares.shape[1]))


def _headroom(tile: Tile, itemsize: int, profile: BankProfile) -> float:
    """The threshold as a multiple of the risk of a flat image."""
    return BUDGET[itemsize] / profile.caution / _flat_risk(tile) / max(profile.flat_risk, 1)


@functools.cache
def _flat_risk(tile: Tile) -> float:
    support = math.prod(transform.taps for transform in tile) - 1
    return math.sqrt(strains(tile)[:, _rings(tile[2].points)].sum()) / support


def _rings(columns: int) -> NDArray[np.intp]:
    """The engine's ring of each column: the outer two on each side, the next, and the rest."""
    return np.array([max(0, min(column - 1, columns - column - 2, RINGS - 1)) for column in range(columns)])


def _roundings(channels: int) -> float:
    """One per channel and some in the transforms; and a margin where a few weights decide an output."""
    return channels + 16 + 48 / channels


def _caution(alignment: float, channels: int) -> float:
    """Where a filter's channels agree in sign, its partial sums grow faster, and so do their errors.

    Where they are equal (an alignment of 1) the errors agree too, and add up instead of cancelling.
    """
    growth = max(1.0, math.sqrt(alignment * min(channels, RUN)) / 3)
    return float(growth ** (1 + alignment**4))
