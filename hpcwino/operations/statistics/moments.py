"""Sums, means, deviations and extremes. The order of their additions follows from the array's shape alone."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from hpcwino.operations.statistics.scan import PIECE_VALUES, Scan
from hpcwino.planning.boxes import Array, slices
from hpcwino.planning.grid import Grid

TILE_VALUES = 2**14  # of a result; small, so that many ranks can share a mean frame
PARTIAL_VALUES, MOST_RUNS = 2**16, 4096
EXTREMES: dict[str, np.ufunc] = {"min": np.fmin, "max": np.fmax}

# "count" and "sum", and where they are wanted "min", "max" and "squares", those of the distances from its own mean.
Partial = dict[str, Array]


def find_moments(scan: Scan, axes: tuple[int, ...], kinds: Sequence[str]) -> Array:
    """One array for each kind. The result is cut into tiles, and a tile's pieces into runs, which are merged last."""
    cell = scan.cell(axes, PIECE_VALUES, TILE_VALUES)
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(scan.shape))
    tiles = Grid(shape, cell)
    steps = Grid(tuple(length if axis in axes else 1 for axis, length in enumerate(scan.shape)), cell)
    runs = max(1, min(steps.blocks, MOST_RUNS, PARTIAL_VALUES // math.prod(shape)))
    rows = ["count", "sum", *["squares"] * ("std" in kinds), *(kind for kind in ("min", "max") if kind in kinds)]

    def reduce(item: int) -> list[Array]:
        run, tile = divmod(item, tiles.blocks)
        kept = tiles.box(tile)
        along = map(steps.box, range(steps.blocks * run // runs, steps.blocks * (run + 1) // runs))
        boxes = (tuple(span if axis in axes else kept[axis] for axis, span in enumerate(box)) for box in along)
        with np.errstate(all="ignore"):
            partial = functools.reduce(_merged, (_of_piece(scan.read(box), axes, rows) for box in boxes))
            return [partial[row] for row in rows] if runs > 1 else _finished(partial, kinds)

    def own_part() -> Array:
        # Each place is one rank's, and adding zeros to it changes no bit.
        found = np.zeros((runs, len(rows), *shape)) if runs > 1 else np.zeros((1, len(kinds), *shape), scan.dtype)
        for item, arrays in scan.share(runs * tiles.blocks, reduce, math.prod(cell)):
            run, tile = divmod(item, tiles.blocks)
            for row, array in zip(found[run], arrays, strict=True):
                row[slices(tiles.box(tile))] += array
        return found

    with np.errstate(all="ignore"):
        found = scan.total(own_part)
        if runs == 1:
            return np.asarray(found[0])
        partials = (dict(zip(rows, run, strict=True)) for run in found)
        return np.array(_finished(functools.reduce(_merged, partials), kinds), scan.dtype)


def _of_piece(values: Array, axes: tuple[int, ...], rows: Sequence[str]) -> Partial:
    sums = np.add.reduce(values, axes, np.float64, keepdims=True)
    partial = {"count": np.array(values.size / sums.size), "sum": sums}
    partial |= {row: extreme.reduce(values, axes, keepdims=True) for row, extreme in EXTREMES.items() if row in rows}
    if has_holes := np.isnan(sums).any():
        np.copyto(values, 0, where=(holes := np.isnan(values)))
        partial["count"] = partial["count"] - holes.sum(axes, keepdims=True)
        partial["sum"] = np.add.reduce(values, axes, np.float64, keepdims=True)
    if "squares" in rows:
        distances = values - _mean(partial)
        if has_holes:
            np.copyto(distances, 0, where=holes)
        partial["squares"] = np.square(distances, out=distances).sum(axes, keepdims=True)
    return partial


def _mean(partial: Partial) -> Array:
    return np.asarray(partial["sum"] / np.maximum(partial["count"], 1))


def _merged(one: Partial, other: Partial) -> Partial:
    """By the update of Chan, Golub and LeVeque, which does not cancel on data with a large mean."""
    both = {row: EXTREMES.get(row, np.add)(one[row], other[row]) for row in one}
    if "squares" in both:
        weight = one["count"] * other["count"] / np.maximum(both["count"], 1)
        both["squares"] += weight * (_mean(one) - _mean(other)) ** 2
    return both


def _finished(partial: Partial, kinds: Sequence[str]) -> list[Array]:
    if "mean" in kinds:
        partial["mean"] = partial["sum"] / partial["count"]
    if "std" in kinds:
        partial["std"] = np.sqrt(partial["squares"] / partial["count"])
    return [partial[kind] for kind in kinds]
