"""Filters in the forms that the FFT's program takes: their spectra, and their taps for the guard's other routes."""

from typing import NamedTuple

import numpy as np

from hpcwino.algorithms.weights import Weights
from hpcwino.engine.constants import PROBE_ROUND
from hpcwino.engine.interface import Engine
from hpcwino.engine.scratch import aligned_empty
from hpcwino.planning.boxes import Array, round_up
from hpcwino.planning.fourier import levels_struct, planes_of, radices_of, twiddles_of
from hpcwino.planning.staging import Staging
from hpcwino.planning.sweeps import Sweep, load_offsets
from hpcwino.planning.windows import ConvShape

GOLDEN_RATIO = 0.6180339887498949


class FourierFilters(NamedTuple):
    """pyx/fft/worker.pxi has the structs. All are contiguous, and those of a filter follow the last one's."""

    twiddles: Array
    spectra: Array
    sizes: Array
    probe_offsets: Array
    probe_weights: Array
    first_runs: Array
    runs: Array
    reversed_weights: Array
    sweep_offsets: Array
    sweep_rounds: Array
    sweep_weights: Array
    biases: Array
    totals: Array
    ceiling: Array


def fourier_filters(
    engine: Engine, weights: Weights, layer: ConvShape, staging: Staging, length: int, sweep: Sweep, threads: int
) -> FourierFilters:
    values = weights.values.reshape(layer.groups * layer.filters, -1)
    dtype, planes = values.dtype, planes_of(layer)
    offsets = staging.offsets(layer).ravel()
    channel, within = np.divmod(offsets, staging.channel_stride)
    plane, place = np.divmod(channel * (planes // layer.channels) * staging.volume + within, staging.volume)
    radices = radices_of(length, engine.lanes, dtype.itemsize)
    twiddles = twiddles_of(radices, engine.lanes, dtype)

    # A tap that lies ahead is a negative power of t, and t^length is −1.
    spectra, peaks = aligned_empty((len(values), planes, length), dtype), np.empty((len(values), planes))
    spectra[...] = 0
    spectra[:, plane, -place] = values * np.where(place > 0, -2 / length, 2 / length)
    engine.transform_filters(levels_struct(length, radices), twiddles, spectra, peaks, threads)

    sizes = np.abs(values, dtype=np.float64)
    # Overflow would lose the result, and any output adds up at most this much times the largest value.
    ceiling = np.finfo(dtype).max / (16 * length * max(1.0, sizes.sum(axis=1).max()))
    used = np.ones(values.shape, bool) if weights.used is None else weights.used.reshape(values.shape)
    return FourierFilters(
        twiddles,
        spectra,
        _sizes_by_plane(sizes, plane, peaks * length / 2),
        *_probes(values, offsets, np.flatnonzero(used.any(axis=0))),
        *_runs(values, used, plane, place, planes, engine.lanes),
        load_offsets([sweep], layer, staging),
        sweep.rounds,
        values.take(sweep.weights, axis=1),
        weights.bias,
        values.sum(axis=1, dtype=np.float64),
        np.array(ceiling, dtype),
    )


def _sizes_by_plane(sizes: Array, plane: Array, gains: Array) -> Array:
    """The norm, the largest weight and the largest gain."""
    order = np.argsort(plane, kind="stable")
    filled, starts = np.unique(plane[order], return_index=True)
    found = np.zeros((*gains.shape, 3))
    found[:, filled, 0] = np.sqrt(np.add.reduceat(sizes[:, order] ** 2, starts, axis=1))
    found[:, filled, 1] = np.maximum.reduceat(sizes[:, order], starts, axis=1)
    found[..., 2] = gains
    return found


def _probes(values: Array, offsets: Array, terms: Array) -> tuple[Array, Array]:
    """The strongest taps first. Similar ones are mixed, so that the first of a flat kernel lie all over its window."""
    order = terms[np.argsort(np.abs(values[:, terms]) * (-1 - terms * GOLDEN_RATIO % 1 / 4), axis=1, kind="stable")]
    padding = ((0, 0), (0, round_up(len(terms), PROBE_ROUND) - len(terms)))
    tables = np.pad(offsets[order], padding), np.pad(np.take_along_axis(values, order, 1), padding)
    return np.ascontiguousarray(tables[0]), np.ascontiguousarray(tables[1])


def _runs(
    values: Array, used: Array, plane: Array, place: Array, planes: int, lanes: int
) -> tuple[Array, Array, Array]:
    """The first of each filter's runs in each plane; the runs, by their places; and all their weights, reversed."""
    order = np.lexsort((place, plane))
    filters, terms = np.nonzero(used[:, order])
    terms = order[terms]
    owners, places = filters * planes + plane[terms], place[terms]
    starts = np.flatnonzero((np.diff(owners, prepend=-1) != 0) | (np.diff(places, prepend=0) != 1))
    lengths = np.diff(starts, append=len(terms))
    return (
        np.searchsorted(owners[starts], np.arange(len(values) * planes + 1)),
        np.stack([places[starts], lengths, len(terms) - starts - lengths], axis=1),
        np.pad(values[filters, terms][::-1], (0, lanes)),
    )
