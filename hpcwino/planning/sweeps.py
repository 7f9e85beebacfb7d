"""Orders a single filter's taps for the engine's sweeps, which take them in columns."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcwino.planning.geometry import Layer
from hpcwino.planning.groups import RUN
from hpcwino.planning.staging import Staging

MAX_COLUMN = 7
# How far a kernel may be from a product of its factors, relative to each weight: a few roundings.
SEPARABLE_ROUNDINGS = 8
# A further sweep costs about as much as this many taps.
SWEEP_TAPS = 10


class Sweep(NamedTuple):
    terms: NDArray[np.intp]  # flat indices into (channel, z, y, x), in the order of summation
    axis: int  # along which columns run; 2 for single taps
    halos: tuple[int, ...] = (0, 0, 0)  # that later sweeps need


def whole_sweep(layer: Layer, used: NDArray[np.bool_] | None = None) -> Sweep:
    """One sweep over all terms, or over the `used` ones, down each column of taps."""
    z, y, x = layer.axes
    terms = np.arange(layer.channels * layer.taps, dtype=np.intp).reshape(layer.channels, z.taps, y.taps, x.taps)
    # With a stride, the taps of one phase are the neighbours in scratch.
    by_phase = sorted(range(y.taps), key=lambda tap: tap * y.dilation % y.stride)
    order = terms[:, :, by_phase].swapaxes(2, 3).ravel()
    return Sweep(order if used is None else order[used.ravel()[order]], 1 if y.taps > 1 else 2)


def separable_sweeps(kernel: NDArray[Any]) -> tuple[list[Sweep], NDArray[np.float64]] | None:
    """A sweep per axis, and their weights, if the (z, y, x) kernel is a product and that saves time."""
    axes = [axis for axis in range(3) if kernel.shape[axis] > 1]
    cost = sum(kernel.shape[axis] for axis in axes) + (len(axes) - 1) * SWEEP_TAPS
    if len(axes) < 2 or cost >= np.count_nonzero(kernel) or not np.isfinite(kernel).all():
        return None
    exact = kernel.astype(np.float64)
    pivot: Any = np.unravel_index(np.abs(exact).argmax(), kernel.shape)
    factors = [exact[(*pivot[:axis], slice(None), *pivot[axis + 1 :])] / exact[pivot] for axis in range(3)]
    # Factors that sum to one in size keep every sweep's values within the range of its input.
    sizes = [np.abs(factor).sum() for factor in factors]
    factors = [factor / size for factor, size in zip(factors, sizes, strict=True)]
    factors[axes[-1]] *= exact[pivot] * np.prod(sizes)
    allowed = SEPARABLE_ROUNDINGS * np.finfo(kernel.dtype).eps * np.abs(exact)
    if (np.abs(functools.reduce(np.multiply.outer, factors) - exact) > allowed).any():
        return None
    sweeps, weights = [], []
    for axis in axes:
        taps = np.flatnonzero(factors[axis])
        halos = tuple(kernel.shape[later] - 1 if later > axis else 0 for later in range(3))
        sweeps.append(Sweep(taps * int(np.prod(kernel.shape[axis + 1 :])), axis, halos))
        weights.append(factors[axis][taps])
    return sweeps, np.concatenate(weights)


def engine_sweeps(
    sweeps: Sequence[Sweep], layer: Layer, staging: Staging
) -> tuple[list[dict[str, object]], NDArray[np.intp]]:
    """The engine's Sweep for each, and the Column table of all."""
    offsets = staging.offsets(layer).ravel()
    described: list[dict[str, object]] = []
    tables: list[NDArray[np.intp]] = []
    for number, sweep in enumerate(sweeps):
        table = _columns(offsets[sweep.terms], staging.steps[sweep.axis] if sweep.axis < 2 else 0)
        lengths = set(table[:, 1].tolist())
        described.append(
            {
                "first_column": sum(map(len, tables)),
                "columns": len(table),
                "first_weight": sum(len(earlier.terms) for earlier in sweeps[:number]),
                "one_run": len(sweep.terms) <= RUN,
                "all_taps": lengths.pop() if len(lengths) == 1 and len(sweep.terms) <= RUN else 0,
                "axis": sweep.axis,
                "halos": sweep.halos,
            }
        )
        tables.append(table)
    return described, np.concatenate(tables)


def _columns(offsets: NDArray[np.intp], step: int) -> NDArray[np.intp]:
    """Rows of (offset, taps, ends a run). Runs end at fixed terms, wherever the columns do."""
    terms = np.arange(len(offsets))
    breaks = terms % RUN == 0
    breaks[1:] |= offsets[1:] - offsets[:-1] != step
    chain_starts = np.maximum.accumulate(terms * breaks)
    starts = np.flatnonzero((terms - chain_starts) % MAX_COLUMN == 0)
    stops = np.append(starts[1:], len(offsets))[: len(starts)]
    return np.stack([offsets[starts], stops - starts, stops % RUN == 0], axis=1).astype(np.intp)
