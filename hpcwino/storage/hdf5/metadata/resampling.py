"""Writes a variable's values on a result's grid, a piece at a time."""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any

import h5py
import numpy as np

from hpcwino.planning.boxes import Array, pieces, slices, whole
from hpcwino.storage.hdf5.files import attribute_words
from hpcwino.storage.hdf5.netcdf import has_own_fill
from hpcwino.storage.layout import Origin

PIECE_VALUES = 2**20
EXACT_IN_FLOAT64 = 2**52  # with halves


def pick(source: h5py.Dataset, target: h5py.Dataset, origins: Sequence[Origin]) -> None:
    """Records that the source has not written stay unwritten."""
    spans = [range(int(first), int(first + step * length), int(step)) for _, first, step, length in origins]
    written = tuple(map(_written, spans, source.shape))
    for piece in pieces(written, PIECE_VALUES, target.chunks):
        parts = [span[part.start : part.stop] for span, part in zip(spans, piece, strict=True)]
        signs = [1 if part.step > 0 else -1 for part in parts]  # HDF5 reads only forwards
        values = source[slices(tuple(part[::sign] for part, sign in zip(parts, signs, strict=True)))]
        target[slices(piece)] = values[tuple(slice(None, None, sign) for sign in signs)]


def _written(span: range, stored: int) -> range:
    """The places in a span whose indices lie below `stored`."""
    if span.step > 0:
        return range(bisect.bisect_left(span, stored))
    return range(len(span) - bisect.bisect_left(span[::-1], stored), len(span))


def can_interpolate(source: h5py.Dataset) -> bool:
    return bool(source.ndim == 1 and source.dtype.kind in "iuf" and len(source) > 1)


def interpolated_type(source: h5py.Dataset, origin: Origin, extent: int) -> np.dtype[Any]:
    """Integers keep their type, unless float64 is closer: it cannot hold times in nanoseconds."""
    if source.dtype.kind == "f":
        return np.dtype(np.float64)
    is_whole, least, most = True, 0.0, 0.0
    for _, below, beyond, is_known in _lines(source, origin, extent):
        values = (below + beyond)[is_known]
        is_whole = is_whole and not (beyond[is_known] % 1).any()
        least, most = values.min(initial=least), values.max(initial=most)
    fits = np.iinfo(source.dtype).min <= least and most <= np.iinfo(source.dtype).max
    return np.dtype(source.dtype if fits and (is_whole or max(most, -least) > EXACT_IN_FLOAT64) else np.float64)


def interpolate(source: h5py.Dataset, target: h5py.Dataset, origin: Origin, extent: int) -> None:
    """Coordinates between the source's, and beyond its ends, along straight lines."""
    for place, below, beyond, is_known in _lines(source, origin, extent):
        if target.dtype.kind != "f":
            beyond = np.rint(beyond).astype(np.int64).astype(target.dtype)
        target[place] = np.where(is_known, below + beyond, target.fillvalue)


def _lines(source: h5py.Dataset, origin: Origin, extent: int) -> Iterator[tuple[slice, Array, Array, Array]]:
    """For each piece: its place, the source's values below it, the way on from there, and where both are known."""
    is_angle = "".join(attribute_words(source, "units")).startswith("deg") and "scale_factor" not in source.attrs
    fill = [source.fillvalue] if has_own_fill(source) and source.fillvalue else []
    markers = [
        *fill,
        *(value for key in ("_FillValue", "missing_value") for value in np.ravel(source.attrs.get(key, ()))),
    ]
    for (span,) in pieces(whole([origin.length]), PIECE_VALUES):
        positions = origin.first + np.arange(span.start, span.stop) * origin.step
        index = np.clip(np.floor(positions), 0, extent - 2).astype(np.int64)
        stored = source[min(index.min(), len(source) - 1) : index.max() + 2]
        low, high = (stored.take(index - index.min() + side, mode="clip") for side in (0, 1))
        has_low = (index < len(source)) & ~np.isin(low, markers)
        has_high = (index + 1 < len(source)) & ~np.isin(high, markers)
        wide = np.float64 if source.dtype.kind == "f" else np.int64
        rise = (high.astype(wide) - low.astype(wide)).astype(np.float64)
        if is_angle:  # longitudes may pass from 359 to 0
            rise -= 360 * np.rint(rise / 360)
        fraction = positions - index
        is_known = has_low & (has_high | (fraction == 0))
        yield slice(span.start, span.stop), low, np.where(is_known & (fraction != 0), fraction * rise, 0), is_known
