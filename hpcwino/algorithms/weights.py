"""A convolution's weights in each form that the engine takes, made when first needed."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from hpcwino.engine.interface import Engine
from hpcwino.engine.scratch import aligned_empty, scratch
from hpcwino.engine.threads import threads_for
from hpcwino.planning.bank_profile import BankProfile, profile_bank
from hpcwino.planning.boxes import Array, round_up
from hpcwino.planning.groups import Groups
from hpcwino.planning.placement import Placement
from hpcwino.planning.recent import Recent
from hpcwino.planning.transforms import Tile

# Cycles to place one value.
PLACING = 3

T = TypeVar("T")
StoredFilters = tuple[dict[str, Any], Array | None]  # a bank's placement and its transformed filters


def place_filters(
    engine: Engine, weights: Array, matrices: Sequence[Array | int], placement: Placement, threads: int | None
) -> Array:
    """Transform (group, filter, channel, tap) weights by the G of each axis, into the P-group placement.

    An axis that has only a number of taps is copied.
    """
    placed = aligned_empty((len(weights) * placement.filter_values,), weights.dtype)
    count = threads_for(threads, placed.size * PLACING)
    area = scratch(count * engine.filter_scratch_bytes)
    engine.place_filters(placement.struct(), weights, matrices, placed, area, count)
    return placed


class Weights:
    """In one precision. `values` is (group, filter, channel, tap)."""

    lines: Sequence[Array] = ()  # of a separable kernel, along z, y and x; `values` has them end to end
    used: Array | None = None  # a kernel skips its zeros
    members: Sequence["Weights"] = ()  # of a bank of kernels, each on its own
    stored: StoredFilters | None = None
    profile_threads: int | None = 1  # more pay where the weights change at every call
    # For one of several passes: its part of the promised error, and the axes along which it does not know its place.
    error_share = 1.0
    unanchored: tuple[int, ...] = ()

    def __init__(self, filters: Array, bias: Array | None, groups: int, dtype: np.dtype[Any]) -> None:
        count, channels, *taps = filters.shape
        with np.errstate(over="ignore"):
            self.values = np.ascontiguousarray(filters, dtype).reshape(groups, -1, channels, math.prod(taps))
            # Adding zero turns −0 into 0, so that all routes give a blank tile the same bits.
            self.bias = np.zeros(count, dtype) if bias is None else bias.astype(dtype) + 0
        self._forms: Recent[object] = Recent(16)
        self._transformed: Recent[Array] = Recent(4)
        self.spectra: Recent[Sequence[Array]] = Recent(4)

    @classmethod
    def of_kernel(cls, factors: Sequence[Array], dtype: np.dtype[Any]) -> "Weights":
        """From the whole kernel, or from its three lines."""
        values = np.concatenate([factor.ravel() for factor in factors])
        weights = cls(values[None, None], None, 1, dtype)
        weights.lines, weights.used = factors if len(factors) > 1 else (), values != 0
        return weights

    @classmethod
    def of_bank(cls, kernels: Array, members: Sequence["Weights"], dtype: np.dtype[Any]) -> "Weights":
        """Kernels without zeros are a convolution's filters."""
        weights = cls(kernels[:, None], None, 1, dtype)
        weights.members, weights.used = members, None if kernels.all() else kernels.reshape(len(kernels), -1) != 0
        return weights

    @property
    def total(self) -> float:
        """The sum of a single kernel."""
        return math.prod(float(factor.sum(dtype=np.float64)) for factor in self.lines or [self.values])

    def lines_along(self, taps: Sequence[int]) -> Sequence[Array]:
        """Those of a separable kernel, or of one that has taps along a single axis. Else none."""
        if self.lines or self.members or self.used is None or math.prod(taps) > max(taps):
            return self.lines
        along = int(np.argmax(taps))
        return [self.values.ravel() if axis == along else np.ones(1) for axis in range(3)]

    def form(self, key: Hashable, make: Callable[[], T]) -> T:
        """What a plan derives from these weights, made once."""
        return cast(T, self._forms.get(key, make))

    @property
    def profile(self) -> BankProfile:
        return self.form("profile", lambda: profile_bank(self.values, self.profile_threads))

    def panels(self, engine: Engine, threads: int | None) -> tuple[Array, Array]:
        """The weights and the bias for a direct sum, each group's padded to whole panels."""

        def make() -> tuple[Array, Array]:
            groups, filters, channels, taps = self.values.shape
            terms = channels * taps
            placement = Placement(1, terms, filters, Groups(1, filters, terms), panel_filters=engine.panel_filters)
            bias = np.zeros((groups, round_up(filters, engine.panel_filters)), self.bias.dtype)
            bias[:, :filters] = self.bias.reshape(groups, filters)
            return place_filters(engine, self.values, [1, 1, 1], placement, threads), bias

        return self.form(engine.panel_filters, make)

    def transformed(self, engine: Engine, tile: Tile, placement: Placement, threads: int | None) -> Array:
        matrices = [transform.filter_matrix if transform.points > 1 else 1 for transform in tile]
        key = (tile, placement.filter_placement)
        return self._transformed.get(key, lambda: place_filters(engine, self.values, matrices, placement, threads))
