"""Percentiles, from the exact values on both sides. So the way to find these may depend on memory and ranks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcwino.operations.statistics.scan import BYTES_PER_VALUE, LARGEST_UNIT, PIECE_VALUES, Scan
from hpcwino.planning.boxes import Array, Box, slices
from hpcwino.planning.grid import Grid

DIGIT_BITS = 16
DIGITS = 2**DIGIT_BITS


def find_percentiles(scan: Scan, axes: tuple[int, ...], percents: Sequence[float]) -> Array:
    """One array for each percentage. A sample is the values that give one value of the result."""
    sample = tuple(length if axis in axes else 1 for axis, length in enumerate(scan.shape))
    samples, size = Grid(scan.shape, sample), math.prod(sample)
    shares, room = np.array(percents)[:, None] / 100, scan.memory // BYTES_PER_VALUE
    found = np.zeros((len(percents), *samples.counts), scan.dtype)
    if size > max(room, PIECE_VALUES) or (size > LARGEST_UNIT and samples.blocks < scan.ranks):
        for number in range(samples.blocks):
            found.reshape(len(percents), -1)[:, number] = _by_digits(scan, axes, samples.box(number), shares)[:, 0]
        return found

    together = max(1, min(room, LARGEST_UNIT) // size)
    cell = tuple(map(max, scan.cell(axes, math.prod(scan.shape), together), sample))
    while math.prod(cell) > max(room, size):  # whole chunks do not fit
        longest = max((axis for axis in range(len(cell)) if axis not in axes), key=cell.__getitem__)
        cell = (*cell[:longest], (cell[longest] + 1) // 2, *cell[longest + 1 :])
    tiles, in_result = Grid(scan.shape, cell), Grid(samples.counts, cell)

    def by_sorting(tile: int) -> Array:
        rows = np.moveaxis(scan.read(tiles.box(tile)), axes, range(-len(axes), 0)).reshape(-1, size)
        rows = np.ascontiguousarray(rows)
        rows.sort()  # NaN comes last
        places, parts = _places(shares, size - np.isnan(rows).sum(1))
        low, high = rows[np.arange(len(rows)), places]
        return _between(low, high, parts)

    def own_part() -> Array:
        for tile, result in scan.share(tiles.blocks, by_sorting, math.prod(cell)):
            place = found[:, *slices(in_result.box(tile))]
            place += result.reshape(place.shape)
        return found

    return scan.total(own_part)


def _places(shares: Array, counts: Array) -> tuple[Array, Array]:
    """The places of the two neighbours in sorted samples, and how far the percentile lies between them."""
    at = shares * np.maximum(counts - 1, 0)
    return np.stack([np.floor(at), np.ceil(at)]).astype(np.int64), at % 1


def _between(low: Array, high: Array, parts: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.where(low == high, low, low * (1 - parts) + high * parts) + 0.0  # the zeros have no order


def _by_digits(scan: Scan, axes: tuple[int, ...], sample: Box, shares: Array) -> Array:
    """Each pass counts the next digit of the keys that begin as the wanted ones do."""
    cell = scan.cell(axes, PIECE_VALUES, 1)
    pieces, bits = Grid(tuple(map(len, sample)), cell), 8 * scan.dtype.itemsize

    def counted(prefixes: list[int], shift: int) -> Array:
        def count(piece: int) -> Array:
            box = tuple(span if axis in axes else sample[axis] for axis, span in enumerate(pieces.box(piece)))
            values = scan.read(box)
            leading = _keys(values[~np.isnan(values)]) >> shift
            chosen = (leading[leading >> DIGIT_BITS == prefix] % DIGITS for prefix in prefixes)
            return np.array([np.bincount(digits.astype(np.intp), minlength=DIGITS) for digits in chosen])

        counts = (counts for _, counts in scan.share(pieces.blocks, count, math.prod(cell)))
        return scan.total(lambda: sum(counts, np.zeros((len(prefixes), DIGITS), np.int64))).cumsum(1)

    below = {0: counted([0], bits - DIGIT_BITS)[0]}
    if not below[0][-1]:
        return np.full(shares.shape, np.nan)
    places, parts = _places(shares, below[0][-1:])
    wanted = [(0, place) for place in places.ravel().tolist()]  # a key's digits so far, and its place among such
    for shift in range(bits - DIGIT_BITS, -1, -DIGIT_BITS):
        for number, (prefix, place) in enumerate(wanted):
            digit = int(np.searchsorted(below[prefix], place, "right"))
            wanted[number] = (prefix * DIGITS + digit, place - (below[prefix][digit - 1] if digit else 0))
        if shift:
            prefixes = sorted({prefix for prefix, _ in wanted})
            below = dict(zip(prefixes, counted(prefixes, shift - DIGIT_BITS), strict=True))
    low, high = _values([key for key, _ in wanted], scan.dtype).reshape(places.shape)
    return _between(low, high, parts)


def _keys(values: Array) -> Array:
    """Unsigned integers in the order of the floats."""
    signed = values.view(f"i{values.itemsize}")
    flips = (signed >> (8 * values.itemsize - 1)) | np.iinfo(signed.dtype).min
    return np.asarray((signed ^ flips).view(f"u{values.itemsize}"))


def _values(keys: list[int], dtype: np.dtype[Any]) -> Array:
    sign = 1 << (8 * dtype.itemsize - 1)
    return np.array([key ^ (sign if key & sign else 2 * sign - 1) for key in keys], f"u{dtype.itemsize}").view(dtype)
