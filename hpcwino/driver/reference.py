"""The direct sum in float64, from a recipe and NumPy alone. It shares no geometry with the operations."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hpcwino.driver.intervals import Interval
from hpcwino.driver.network_reference import NetworkReference
from hpcwino.operations.protocol import Array, Recipe, Region, Shape

ERROR_BOUNDS = {"float32": 3e-4, "float64": 1e-12}  # times the sum of the terms' sizes
WINDOW_VALUES = 2**22

# From an array of indices within the source for each space axis, to float64 (batch, channel, *space).
Fetch = Callable[[tuple[Array, ...]], Array]


class Reference(Protocol):
    """Made from a recipe, the source's space shape and the type that was computed in."""

    @property
    def positions(self) -> int:
        """How many output positions, of all channels, one call of `expect` should have at most."""

    @property
    def seconds_per_position(self) -> float:
        """Roughly: it only decides how much is sampled."""

    @property
    def seconds_per_box(self) -> float:
        """What one call of `expect` takes for its halo, however small the region."""

    def expect(self, fetch: Fetch, region: Region) -> Interval:
        """What the region, as (batch, channel, *space), may hold before the post steps."""


def folded(indices: Array, length: int, boundary: str) -> Array:
    """The index within an axis that stands for each one beyond it, as in numpy.pad."""
    if boundary == "wrap":
        return indices % length
    if boundary == "symmetric":
        return np.asarray(np.minimum(indices % (2 * length), (-1 - indices) % (2 * length)))
    if boundary == "reflect" and length > 1:
        return np.asarray(np.minimum(indices % (2 * length - 2), -indices % (2 * length - 2)))
    return np.clip(indices, 0, length - 1)


class DirectSum:
    """The reference for both Conv and Kernel."""

    seconds_per_box = 0.0

    def __init__(self, recipe: Recipe, space: Shape, dtype: np.dtype[Any]) -> None:
        options, is_kernel = recipe.options, recipe.kind == "kernel"
        filters = recipe.arrays["kernel"][None, None] if is_kernel else recipe.arrays["filters"]
        if options["flip"]:
            filters = np.flip(filters, tuple(range(2, filters.ndim)))
        taps, ones = filters.shape[2:], [1] * len(space)
        self._space, self._dtype, self._boundaries = space, dtype, options["boundary"]
        self._strides, self._dilations = options.get("stride", ones), options.get("dilation", ones)
        self._spans = [(size - 1) * gap + 1 for size, gap in zip(taps, self._dilations, strict=True)]
        # SciPy's centre of an even kernel is the later of its middle taps, before any flip.
        self._centre = [size - 1 - size // 2 if options["flip"] else size // 2 for size in taps]
        if options["padding"] != "same":
            self._before = [before for before, _ in options["padding"]]
        elif is_kernel:
            self._before = self._centre
        else:
            self._before = [
                max((math.ceil(length / stride) - 1) * stride + span - length, 0) // 2
                for length, stride, span in zip(space, self._strides, self._spans, strict=True)
            ]
        groups = options.get("groups", 1)
        weights = filters.astype(np.float64).reshape(groups, len(filters) // groups, -1)
        self._terms = np.flatnonzero(weights) if is_kernel else slice(None)  # a kernel skips its zeros
        self._weights = weights[:, :, self._terms]
        self._bias = recipe.arrays.get("bias", np.zeros(len(filters))).astype(np.float64)[:, None]
        self._renormalizes = options.get("missing") == "renormalize"
        terms = groups * weights.shape[2]
        self.positions = max(1, WINDOW_VALUES // (terms + 8 * len(filters)))
        self.seconds_per_position = 1e-9 * (6 * terms + 0.2 * weights.size + 80 * len(filters))

    def expect(self, fetch: Fetch, region: Region) -> Interval:
        windows = self._windows(fetch, region)
        batch, groups, shape = len(windows), len(self._weights), tuple(map(len, region))
        terms = windows.reshape(batch, groups, -1, math.prod(shape))[:, :, self._terms]
        with np.errstate(all="ignore"):
            if self._renormalizes:
                exact, size = self._mean(terms)
                exact[np.isnan(windows[:, :, *self._centre]).reshape(exact.shape)] = np.nan
            else:
                exact, size = self._sum(self._weights, terms), self._sum(np.abs(self._weights), np.abs(terms))
            exact, size = exact + self._bias, size + np.abs(self._bias)
            limits = np.finfo(self._dtype)
            error = ERROR_BOUNDS[self._dtype.name] * size + (size > 0) * float(limits.tiny)
            error[size > float(limits.max)] = np.inf
        return Interval.around(exact.reshape(batch, -1, *shape), error.reshape(batch, -1, *shape))

    def _sum(self, weights: Array, terms: Array) -> Array:
        # Some BLAS routines skip zeros, and so lose 0 * NaN.
        is_finite = np.isfinite(terms.sum()) and np.isfinite(weights.sum())
        sums: Array = weights @ terms if is_finite else np.einsum("gnt,bgtp->bgnp", weights, terms)
        return sums.reshape(len(terms), -1, terms.shape[-1])

    def _mean(self, terms: Array) -> tuple[Array, Array]:
        is_there = ~np.isnan(terms)
        terms = np.where(is_there, terms, 0)
        scale = self._weights.sum() / self._sum(self._weights, is_there.astype(np.float64))
        size = self._sum(np.abs(self._weights), np.abs(terms))
        return self._sum(self._weights, terms) * scale, size * np.abs(scale)

    def _windows(self, fetch: Fetch, region: Region) -> Array:
        """The padded input under each tap of each output: (batch, channel, *taps, *space)."""
        wanted = [
            np.arange(outputs.start * stride, outputs[-1] * stride + span) - before
            for outputs, stride, span, before in zip(region, self._strides, self._spans, self._before, strict=True)
        ]
        x = fetch(tuple(map(folded, wanted, self._space, self._boundaries)))
        for axis, (indices, length) in enumerate(zip(wanted, self._space, strict=True)):
            if self._boundaries[axis] == "constant":
                np.moveaxis(x, 2 + axis, 0)[(indices < 0) | (indices >= length)] = 0
        axes = list(range(2, x.ndim))
        windows: Array = sliding_window_view(x, self._spans, axes)  # type: ignore[call-overload]
        steps = (slice(None, None, step) for step in (*self._strides, *self._dilations))
        return np.moveaxis(windows[:, :, *steps], axes, [axis + len(axes) for axis in axes])


# For each kind of recipe.
REFERENCES: dict[str, Callable[[Recipe, Shape, np.dtype[Any]], Reference]] = {
    "conv": DirectSum,
    "kernel": DirectSum,
    "network": NetworkReference,
}
