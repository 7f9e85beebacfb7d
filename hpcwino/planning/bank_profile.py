"""What a filter bank guarantees of an output's support, |x| ⊛ |w|. docs/accuracy.md has the reasons.

Each filter is scaled to an absolute weight of 1. A window's absolute values, each times its tap's share and its
channel's support share, form a vector a; with the channel's error share instead, which is no smaller, a vector e.
A filter's absolute weights, over the shares of a, form a vector u. So the support is u · a.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcwino.engine import available_isas, load_engine
from hpcwino.engine.constants import BIN_SHIFT, BINS, FIRST_BIN, SUPPORT_BOUNDS
from hpcwino.engine.threads import threads_for
from hpcwino.planning.boxes import ceil_div

Floats = NDArray[np.float64]

# Larger weights could overflow in the transformed domain before the guard sees it in the data.
LARGEST_WEIGHT = 2.0**32
# Too little to count, but not zero: the guard must tell tiny values from none, and see those that overflow.
LEAST_SHARE = 1e-10
# A channel's support share falls where some filter gives it less than its usual weight over this factor.
SPREAD = 4
# The θ of each bound, as a part of the mean u. Dense windows do best with the first, sparse ones with the last.
LEVELS = np.array([0.92, 0.78, 0.6, 0.4, 0.22, 0.1, 0.03, 0.005])
# A window that no more values carry gets only bounds that hold for any data.
FEW_VALUES = 16
# The chance, for one output, that more values all meet weights faint enough to break a bound.
FAILURE_CHANCE = 1e-12
CHERNOFF_RATES = np.geomspace(0.05, 2e4, 36)
BIN_FLOORS = (
    np.array([0, *np.arange(FIRST_BIN + 1, FIRST_BIN + BINS) << BIN_SHIFT], np.int32).view(np.float32).astype(float)
)
DECAYS = np.exp(-CHERNOFF_RATES[:, None] * BIN_FLOORS)


class BankProfile(NamedTuple):
    channel_shares: NDArray[Any]  # (groups, channels, 2): for the support, and for the error
    tap_shares: NDArray[Any]
    bounds: NDArray[Any]  # rows (θ, D), for which each filter has u · a ≥ θ‖a‖₁ − D‖e‖₂
    alignment: float  # how far the kernels of some filter point one way, from 0 to 1
    breadth: float  # ‖a‖₁ / ‖e‖₂ for one pixel of ones, in the worst group


def profile_bank(weights: NDArray[Any], threads: int | None = 1) -> BankProfile:
    """`weights` is (groups, filters, channels, taps)."""
    (groups, filters, channels, taps), dtype = weights.shape, weights.dtype
    engine, threads = load_engine(available_isas()[0], dtype), threads_for(threads, weights.size)
    totals, tap_weights = np.empty((groups * filters, 2)), np.empty((groups * filters, taps))
    sizes = np.empty((groups, ceil_div(filters, engine.lanes), channels, 2))
    engine.measure_kernels(weights, totals, sizes, tap_weights, threads)
    (largest, alignment), tap_shares = totals.max(axis=0).tolist(), tap_weights.sum(axis=0)
    if not (tap_shares.any() and largest <= LARGEST_WEIGHT):
        return BankProfile(
            np.zeros((groups, channels, 2), dtype), tap_shares, np.zeros((SUPPORT_BOUNDS, 2), dtype), 0, 0
        )

    # A filter of zeros has no error and no say; nor has a group of them.
    squares = sizes[..., 0].max(axis=1)
    errors = np.where(squares.any(axis=1, keepdims=True), np.sqrt(squares / taps), 1)
    supports = np.minimum(errors, SPREAD * sizes[..., 1].min(axis=1) * errors.sum(axis=1, keepdims=True))
    shares = np.stack([supports, errors], axis=2)
    tap_shares /= tap_shares.mean()
    counts = np.zeros((groups * filters, 3, BINS))
    engine.count_weights(weights, totals, shares, tap_shares, counts, threads)
    bounds = _support_bounds(counts[counts[:, 0].any(axis=1)])

    shares /= errors.max(axis=1)[:, None, None]
    breadth = (supports.sum(axis=1) / np.sqrt((errors * errors).sum(axis=1))).min()
    shares = np.maximum(shares, LEAST_SHARE * np.stack([shares[..., 1], np.ones_like(errors)], axis=2))
    return BankProfile(shares.astype(dtype), tap_shares.astype(dtype), bounds.astype(dtype), alignment, breadth)


def _support_bounds(counts: Floats) -> Floats:
    """From each filter's histograms of u, of its mean in each channel, and of its mean at each tap."""
    if not len(counts):
        return np.zeros((SUPPORT_BOUNDS, 2))
    chances = counts[:, 0] / counts[:, 0].sum(axis=1, keepdims=True)
    levels = LEVELS * np.einsum("fb,b->f", chances, BIN_FLOORS).min()
    # By Cauchy and Schwarz, D = ‖(θ − u)₊‖₂ holds for any data.
    deficits = np.einsum("fhb,lb->fhl", counts, np.maximum(levels[:, None] - BIN_FLOORS, 0) ** 2)
    # That is loose where many values carry a window. There the filter's faint channels and taps are still bounded
    # so, and only what is left is taken as chance: Chernoff's bound, with ln E exp(−su) ≤ −θs + βs² at each rate s.
    moments = np.log(np.einsum("fb,sb->fs", chances, DECAYS).max(axis=0) + 1e-300)
    beta = ((moments + levels[:, None] * CHERNOFF_RATES) / CHERNOFF_RATES**2).max(axis=1)
    by_chance = np.maximum(-4 * math.log(FAILURE_CHANCE) * beta, FEW_VALUES * levels**2)
    squares = np.minimum(deficits[:, 0], deficits[:, 1] + deficits[:, 2] + by_chance).max(axis=0)
    return np.stack([levels, np.sqrt(squares)], axis=1)
