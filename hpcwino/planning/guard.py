"""Sets the accuracy guard for a bank and a tile, and says which tiles leave it room. See docs/accuracy.md."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcwino.engine.constants import MAX_POINTS, RUN
from hpcwino.planning.bank_profile import BankProfile
from hpcwino.planning.transforms import Tile

# The promised bound over the unit roundoff, by the size of a value.
PROMISE = {4: 3e-4 * 2**24, 8: 1e-12 * 2**53}
# The most that an error is taken to exceed its estimate. benchmarks/accuracy.py measures the margin that this leaves.
PEAK_ERROR = 2.0
RECTIFIED_MEAN = 1 / math.sqrt(math.pi)  # over the root mean square
# How many times over the support must cover the error, if the planner is to choose a tile: the guard's bound on it for
# rectified noise at a padded corner, or else for a flat image; and its true size there, for a tenth of the promise.
CORNER_HEADROOM, FLAT_HEADROOM, TRUE_HEADROOM = 1.95, 24.0, 4.0
# Where a forced tile has less, ordinary data comes near the threshold, which then falls by this factor.
TIGHTENING = 2.5
NETWORK_MARGIN = 3.0  # the errors of its layers add up, and a deep U-Net's would reach what `verify` allows


class Guard(NamedTuple):
    """The engine passes an output if one of the `bounds` on its support exceeds its error over the promise."""

    channel_shares: NDArray[Any]
    tap_shares: NDArray[Any] | None = None
    bounds: NDArray[Any] | None = None
    amplifications: NDArray[Any] | None = None  # (axis, output, pixel), from a pixel's energy to a squared error


class _Rooms(NamedTuple):
    """The largest amplifications that a bank allows."""

    usual: tuple[float, ...]  # with headroom: for rectified noise at a padded corner, and for a flat image
    flat: float  # with none


def guard_for(tile: Tile, profile: BankProfile, in_network: bool = False) -> Guard:
    dtype, margin = profile.bounds.dtype, NETWORK_MARGIN**in_network
    if _largest_amplification(tile) > max(_rooms(tile, profile).usual):
        margin *= TIGHTENING
    bounds = profile.bounds * dtype.type(1 / (margin * _error_scale(profile)))
    tap_shares = np.stack([profile.tap_shares, profile.tap_shares * profile.tap_shares], axis=1)
    return Guard(profile.channel_shares, tap_shares, bounds, _amplifications(tile).astype(dtype))


def first_safe_tile(tiles: list[Tile], profile: BankProfile, forced: bool, in_network: bool = False) -> Tile | None:
    """A tile that the user asked for is kept unless even a flat image would fail the guard.

    Where few channels carry a bank, no tile may pass at the corners, though one passes on smooth data.
    """
    rooms = _rooms(tiles[0], profile)
    limits = [rooms.flat / TIGHTENING] if forced else [room / NETWORK_MARGIN**in_network for room in rooms.usual]
    return next((tile for limit in limits for tile in tiles if _largest_amplification(tile) <= limit), None)


def _rooms(tile: Tile, profile: BankProfile) -> _Rooms:
    """Of the tile, only its taps count."""
    inside = math.prod((transform.taps // 2 + 1) / transform.taps for transform in tile)
    at_corner, true = _supports(profile, RECTIFIED_MEAN, inside)
    flat, error = _supports(profile, 1, 1)[0], _error_scale(profile)
    usual = (
        min(support, true / TRUE_HEADROOM) / error for support in (at_corner / CORNER_HEADROOM, flat / FLAT_HEADROOM)
    )
    return _Rooms(tuple(usual), flat / error)


def _supports(profile: BankProfile, mean: float, inside: float) -> tuple[float, float]:
    """The bound on a window's support and its usual size, for pixels of energy 1 under this part of the taps."""
    taps, bounds = profile.tap_shares, profile.bounds.tolist()
    total, norm = mean * inside * profile.breadth * len(taps), math.sqrt(inside * float(taps @ taps))
    return max(level * total - deficit * norm for level, deficit in bounds), bounds[0][0] * total


def _error_scale(profile: BankProfile) -> float:
    """The error of an amplified energy of 1, over the promised bound."""
    channels, alignment = profile.channel_shares.shape[1], profile.alignment
    roundings = min(channels, RUN) + channels // RUN + 16  # in the sums, and some in the transforms
    # Where a filter's kernels agree in sign, its partial sums grow faster, and so do their errors. Where they are
    # equal (an alignment of 1) the errors agree too, also from run to run, and add up instead of cancelling.
    growth = max(1.0, math.sqrt(alignment * min(channels, RUN)) / 3) ** (1 + alignment**4)
    growth *= 1 + alignment**2 / 2 + alignment**4 * (0.75 + math.sqrt(channels / RUN))
    return float(PEAK_ERROR * math.sqrt(roundings) * growth / PROMISE[profile.bounds.itemsize])


@functools.cache
def _amplifications(tile: Tile) -> NDArray[np.float64]:
    padded = np.zeros((len(tile), MAX_POINTS, MAX_POINTS))
    for axis, transform in enumerate(tile):
        padded[axis, : transform.outputs, : transform.points] = transform.amplifications
    return padded


@functools.cache
def _largest_amplification(tile: Tile) -> float:
    return math.sqrt(_amplifications(tile).sum(axis=2).max(axis=1).prod())
