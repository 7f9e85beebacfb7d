"""The direct sum in float64, from a recipe and NumPy alone. It shares no geometry with the operations."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hpcwino.operations.lines import OuterProduct, factorise
from hpcwino.operations.protocol import Recipe
from hpcwino.planning.boxes import Array, Region, Shape, pieces, slices, whole
from hpcwino.results.intervals import Interval
from hpcwino.results.network_reference import NetworkReference

ERROR_BOUNDS = {"float32": 3e-4, "float64": 1e-12}  # times the sum of the terms' sizes
WINDOW_VALUES = 2**21
OUTPUT_VALUES = 2**19
FEW_TAPS = 25  # are summed as they are, even if they are a product

# From an array of indices within the source for each space axis, and the input's name if there are several,
# to float64 (batch, channel, *space).
Fetch = Callable[..., Array]


class Reference(Protocol):
    """Made from a recipe, the source's space shape, the type that was computed in, and the plan's facts."""

    @property
    def positions(self) -> int:
        """How many output positions, of all channels, one call of `expect` should have at most."""

    @property
    def reach(self) -> tuple[tuple[float, int], ...]:
        """Per space axis, the inputs for each output, and those that a box reads beyond them."""

    def seconds(self, extents: Shape) -> float:
        """What `expect` takes for one batch entry, without reading. It only decides how much is sampled."""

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


class WeightedSum(abc.ABC):
    """The geometry and the error bound of both Conv and Kernel."""

    def __init__(self, recipe: Recipe, taps: Shape, space: Shape, dtype: np.dtype[Any]) -> None:
        options, ones = recipe.options, [1] * len(space)
        self._space, self._dtype, self._boundaries = space, dtype, options["boundary"]
        self._strides, self._dilations = options.get("stride", ones), options.get("dilation", ones)
        self._spans = [(size - 1) * gap + 1 for size, gap in zip(taps, self._dilations, strict=True)]
        # SciPy's centre of an even kernel is the later of its middle taps, before any flip.
        self._centre = [size - 1 - size // 2 if options["flip"] else size // 2 for size in taps]
        if options["padding"] != "same":
            self._before = [before for before, _ in options["padding"]]
        elif recipe.kind == "kernel":
            self._before = self._centre
        else:
            self._before = [
                max((math.ceil(length / stride) - 1) * stride + span - length, 0) // 2
                for length, stride, span in zip(space, self._strides, self._spans, strict=True)
            ]
        self._renormalizes = options.get("missing", "propagate") != "propagate"
        self._keeps_holes = options.get("missing") == "renormalize"
        self.reach = tuple((stride, span - 1) for stride, span in zip(self._strides, self._spans, strict=True))

    def expect(self, fetch: Fetch, region: Region) -> Interval:
        wanted = [
            np.arange(outputs.start * stride, outputs[-1] * stride + span) - before
            for outputs, stride, span, before in zip(region, self._strides, self._spans, self._before, strict=True)
        ]
        with np.errstate(all="ignore"):
            exact, size = self._sums(fetch, wanted)
            if self._keeps_holes:
                own = [
                    along[tap::stride][: len(outputs)]
                    for along, tap, stride, outputs in zip(wanted, self._centre, self._strides, region, strict=True)
                ]
                np.copyto(exact, np.nan, where=np.isnan(self._padded(fetch, own)))
            limits = np.finfo(self._dtype)
            error = ERROR_BOUNDS[self._dtype.name] * size + (size > 0) * float(limits.tiny)
            error[size > float(limits.max)] = np.inf
        return Interval.around(exact, error)

    @abc.abstractmethod
    def _sums(self, fetch: Fetch, wanted: list[Array]) -> tuple[Array, Array]:
        """The outputs that read these positions, which may lie in the padding, and the sums of their terms' sizes."""

    def _padded(self, fetch: Fetch, wanted: list[Array]) -> Array:
        x = fetch(tuple(map(folded, wanted, self._space, self._boundaries)))
        for boundary, value in (("constant", 0), ("missing", np.nan)):
            for axis, indices in enumerate(wanted):
                np.moveaxis(x, 2 + axis, 0)[self._is_padding(axis, indices, boundary)] = value
        return x

    def _is_padding(self, axis: int, indices: Array, boundary: str) -> Array:
        return np.asarray(((indices < 0) | (indices >= self._space[axis])) & (self._boundaries[axis] == boundary))


def _mean(sums: Array, sizes: Array, coverage: Array, coverage_sizes: Array, total: Any) -> tuple[Array, Array]:
    """Where taps of both signs cancel in the coverage, its error grows."""
    scale = total / coverage
    return sums * scale, sizes * np.abs(scale * coverage_sizes / coverage)


class DirectSum(WeightedSum):
    def __init__(self, recipe: Recipe, space: Shape, dtype: np.dtype[Any]) -> None:
        is_kernel, groups = recipe.kind == "kernel", recipe.options.get("groups", 1)
        if not is_kernel:
            filters = recipe.arrays["filters"]
        else:
            filters = (recipe.arrays["kernel"][None] if "kernel" in recipe.arrays else recipe.arrays["kernels"])[
                :, None
            ]
        super().__init__(recipe, filters.shape[2:], space, dtype)
        if recipe.options["flip"]:
            filters = np.flip(filters, tuple(range(2, filters.ndim)))
        weights = filters.astype(np.float64).reshape(groups, len(filters) // groups, -1)
        self._skips_zeros, is_used = is_kernel, weights.any(axis=(0, 1))
        self._terms = np.flatnonzero(is_used) if is_kernel and not is_used.all() else slice(None)
        self._weights = weights[:, :, self._terms]
        self._bias = recipe.arrays.get("bias", np.zeros(len(filters))).astype(np.float64)[:, None]
        terms = groups * weights.shape[2]
        self.positions = max(1, OUTPUT_VALUES // len(filters))
        self._positions_at_once = max(1, WINDOW_VALUES // terms)
        self._seconds_per_position: float = 1e-9 * (6 * terms + 0.2 * weights.size + 80 * len(filters))
        self._seconds_per_position *= 3 if self._renormalizes else 1

    def seconds(self, extents: Shape) -> float:
        return math.prod(extents) * self._seconds_per_position

    def _sums(self, fetch: Fetch, wanted: list[Array]) -> tuple[Array, Array]:
        x, axes = self._padded(fetch, wanted), list(range(2, 2 + len(wanted)))
        steps = (slice(None, None, step) for step in (*self._strides, *self._dilations))
        windows: Array = sliding_window_view(x, self._spans, axes)[:, :, *steps]  # type: ignore[call-overload]
        shape = (len(x), *windows.shape[2 : x.ndim])
        windows = np.moveaxis(windows, axes, [axis + len(axes) for axis in axes])  # (batch, channel, *taps, *space)
        exact, size = np.empty((2, len(x), len(self._bias), *shape[1:]))
        for batch, *space in map(slices, pieces(whole(shape), self._positions_at_once)):
            place: Any = (batch, ..., *space)
            part = exact[place].shape
            terms = windows[place].reshape(part[0], len(self._weights), -1, math.prod(part[2:]))[:, :, self._terms]
            sums, sizes = self._mean(terms) if self._renormalizes else self._both_sums(terms)
            exact[place], size[place] = (sums + self._bias).reshape(part), (sizes + np.abs(self._bias)).reshape(part)
        return exact, size

    def _both_sums(self, terms: Array) -> tuple[Array, Array]:
        return self._sum(self._weights, terms), self._sum(np.abs(self._weights), np.abs(terms))

    def _sum(self, weights: Array, terms: Array) -> Array:
        # Some BLAS routines skip zeros, and so lose 0 * NaN.
        is_finite = np.isfinite(terms.sum()) and np.isfinite(weights.sum())
        sums: Array
        if is_finite:
            sums = weights @ terms
        elif self._skips_zeros and not weights.all():
            sums = np.stack([np.einsum("t,btp->bp", own[own != 0], terms[:, 0, own != 0]) for own in weights[0]], 1)
        else:
            sums = np.einsum("gnt,bgtp->bgnp", weights, terms)
        return sums.reshape(len(terms), -1, terms.shape[-1])

    def _mean(self, terms: Array) -> tuple[Array, Array]:
        is_there = ~np.isnan(terms)
        sums, coverages = self._both_sums(np.where(is_there, terms, 0)), self._both_sums(is_there.astype(np.float64))
        return _mean(*sums, *coverages, self._weights[0].sum(axis=1, keepdims=True))


class LineSum(WeightedSum):
    """A separable kernel, one axis after the other.

    The values and, to renormalize, their presence go through the lines together with their sizes, as channels.
    """

    positions = OUTPUT_VALUES

    def __init__(self, recipe: Recipe, product: OuterProduct, space: Shape, dtype: np.dtype[Any]) -> None:
        super().__init__(recipe, product.shape, space, dtype)
        self._lines = [line[::-1] if recipe.options["flip"] else line for line in product.lines]

    def seconds(self, extents: Shape) -> float:
        spans = [(n - 1) * stride + span for n, stride, span in zip(extents, self._strides, self._spans, strict=True)]
        sides, nanoseconds = list(map(min, spans, self._space)), 80.0 * math.prod(extents)
        for axis, (extent, line) in enumerate(zip(extents, self._lines, strict=True)):
            sides[axis] = 1
            nanoseconds += math.prod(sides) * (1.5 * extent * len(line) + 10 * spans[axis])
            sides[axis] = extent
        return 1e-9 * nanoseconds * (2 if self._renormalizes else 1)

    def _sums(self, fetch: Fetch, wanted: list[Array]) -> tuple[Array, Array]:
        indices = list(map(folded, wanted, self._space, self._boundaries))
        distinct = [np.unique(along) for along in indices]

        def read(rows: Array) -> Array:
            x = fetch((distinct[0][rows], *distinct[1:]))
            if not self._renormalizes:
                return np.concatenate([x, np.abs(x)], 1)
            values = np.where(is_hole := np.isnan(x), 0, x)
            return np.concatenate([values, np.abs(values), ~is_hole, ~is_hole], 1)

        sides = list(map(len, distinct))
        source: Callable[[Array], Array] = read
        # What the earlier lines make of the padding's zeros, which are not holes, along each of their axes.
        zeros: Array = np.array([0.0, 0, 1, 1])[: 4 if self._renormalizes else 2]
        for axis, (line, stride) in enumerate(zip(self._lines, self._strides, strict=True)):
            places = np.searchsorted(distinct[axis], indices[axis])
            is_zero, is_missing = (self._is_padding(axis, wanted[axis], mode) for mode in ("constant", "missing"))
            across, starts = math.prod(sides) // sides[axis], len(places) - len(line) + 1
            lines = np.array([line, np.abs(line)] * (len(zeros) // 2))
            sums: Any = 0
            for taps in _parts_of(line, max(starts, WINDOW_VALUES // across)):
                under = slice(taps.start, taps.stop + starts - 1)
                x = source(places[under])
                along = np.moveaxis(x, (axis + 2, 1), (0, 2))
                along[is_zero[under]] = zeros.reshape(*zeros.shape, *[1] * (x.ndim - 3 - axis))
                along[is_missing[under]] = 0
                windows = sliding_window_view(x, lines[:, taps].shape[1], axis + 2)
                sums += np.einsum("bc...t,ct->bc...", windows[*[slice(None)] * (axis + 2), ::stride], lines[:, taps])
            weights = np.einsum("pt,ct->cp", sliding_window_view(~is_missing, len(line))[::stride], lines)
            zeros = np.einsum("c...,cp->c...p", zeros, weights)
            source, sides[axis] = functools.partial(sums.take, axis=axis + 3), weights.shape[1]
        if not self._renormalizes:
            return sums[:, :1], sums[:, 1:]
        return _mean(sums[:, :1], sums[:, 1:2], sums[:, 2:3], sums[:, 3:], math.prod(map(np.sum, self._lines)))


def _parts_of(line: Array, most: int) -> list[slice]:
    """All taps but the zeros, which a kernel skips."""
    return [slice(start, min(start + most, run.stop)) for run in runs(np.flatnonzero(line)) for start in run[::most]]


def runs(indices: Array) -> list[range]:
    """Of sorted, distinct indices."""
    return [range(run[0], run[-1] + 1) for run in np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)]


def _weighted_sum(recipe: Recipe, space: Shape, dtype: np.dtype[Any], _: dict[str, Any]) -> Reference:
    product = None
    if (kernel := recipe.arrays.get("kernel")) is not None:
        product = factorise(kernel, dtype) if kernel.ndim > 1 and kernel.size > FEW_TAPS else None
    elif "line0" in recipe.arrays:
        product = OuterProduct.from_arrays(recipe.arrays)
    return DirectSum(recipe, space, dtype) if product is None else LineSum(recipe, product, space, dtype)


# For each kind of recipe.
REFERENCES: dict[str, Callable[[Recipe, Shape, np.dtype[Any], dict[str, Any]], Reference]] = {
    "conv": _weighted_sum,
    "kernel": _weighted_sum,
    "network": NetworkReference,
}
