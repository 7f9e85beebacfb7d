"""A bank's filters in each form that the engine takes, made when first needed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcwino.operations.protocol import Array
from hpcwino.operations.recent import Recent
from hpcwino.operations.scratch import scratch
from hpcwino.operations.threads import threads_for
from hpcwino.planning.bank_profile import BankProfile, profile_bank
from hpcwino.planning.geometry import round_up
from hpcwino.planning.groups import Groups
from hpcwino.planning.layout import Layout
from hpcwino.planning.transforms import Tile

# Cycles to place one value.
PLACING = 3


def place_filters(
    engine: Any, weights: Array, matrices: Sequence[Array | int], layout: Layout, threads: int | None
) -> Array:
    """Transform (group, filter, channel, tap) weights by the G of each axis, into the P-group layout.

    An axis that has only a number of taps is copied.
    """
    placed = np.zeros(len(weights) * layout.filter_values, weights.dtype)
    count = threads_for(threads, placed.size * PLACING)
    area = scratch(count * engine.filter_scratch_bytes)
    engine.place_filters(layout.engine_values(), len(weights), weights, matrices, placed, area, count)
    return placed


class FilterForms:
    """In one precision."""

    def __init__(self, filters: Array, bias: Array | None, groups: int, dtype: np.dtype[Any]) -> None:
        count, channels, *taps = filters.shape
        with np.errstate(over="ignore"):
            self.weights = np.ascontiguousarray(filters, dtype).reshape(groups, -1, channels, math.prod(taps))
            # Adding zero turns −0 into 0, so that all routes give a blank tile the same bits.
            self.bias = np.zeros(count, dtype) if bias is None else bias.astype(dtype) + 0
        self._profile: BankProfile | None = None
        self._panels: Recent[tuple[Array, Array]] = Recent(1)
        self._transformed: Recent[Array] = Recent(4)

    @property
    def profile(self) -> BankProfile:
        if self._profile is None:
            self._profile = profile_bank(self.weights)
        return self._profile

    def panels(self, engine: Any, threads: int | None) -> tuple[Array, Array]:
        """The weights and the bias for a direct sum, each group's padded to whole panels."""

        def make() -> tuple[Array, Array]:
            groups, filters, channels, taps = self.weights.shape
            terms = channels * taps
            layout = Layout(1, terms, filters, Groups(1, filters, terms), panel_filters=engine.panel_filters)
            bias = np.zeros((groups, round_up(filters, engine.panel_filters)), self.bias.dtype)
            bias[:, :filters] = self.bias.reshape(groups, filters)
            return place_filters(engine, self.weights, [1, 1, 1], layout, threads), bias

        return self._panels.get(engine.panel_filters, make)

    def transformed(self, engine: Any, tile: Tile, layout: Layout, threads: int | None) -> Array:
        matrices = [transform.filter_matrix if transform.points > 1 else 1 for transform in tile]
        key = (tile, layout.filter_placement)
        return self._transformed.get(key, lambda: place_filters(engine, self.weights, matrices, layout, threads))
