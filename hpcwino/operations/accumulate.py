"""The placement for any sum of element-wise matrix products, on Winograd's placement and kernel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hpcwino.algorithms.plan import Problem
from hpcwino.algorithms.weights import Weights, place_filters
from hpcwino.algorithms.winograd import TiledPlan
from hpcwino.engine.machine import this_machine
from hpcwino.engine.threads import ThreadLimit
from hpcwino.operations import arguments
from hpcwino.planning.boxes import Array
from hpcwino.planning.groups import Blocking
from hpcwino.planning.guard import Guard
from hpcwino.planning.precision import compute_dtype
from hpcwino.planning.transforms import copy_of
from hpcwino.planning.windows import ConvShape, Window

# Points go through the engine as tiles of these rows and columns, which its transforms only copy.
TILE_SHAPES = ((8, 8), (4, 8), (1, 8), (1, 4), (1, 1))


class ProductPlan(TiledPlan):
    """For a few points of every matrix."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], blocking: Blocking, threads: int | None) -> None:
        count, filters, channels, rows, columns = shape
        layer = ConvShape(count, 1, channels, filters, (Window(), Window(rows), Window(columns)), dtype.itemsize)
        tile = (copy_of(1), copy_of(rows), copy_of(columns))
        super().__init__(Problem(ThreadLimit(threads), layer, 2, dtype, this_machine(), blocking=blocking), tile)

    def _operands(self) -> Sequence[Array | None]:
        matrices = [transform.points for transform in self.tile]
        given = self.engine, self.weights.values, matrices, self.placement, self._thread_limit.threads
        placed = self.weights.form("placed", lambda: place_filters(*given))
        zeros = np.zeros(max(self.layer.filters, 2 * self.layer.channels), self.dtype)
        return placed, None, zeros, *Guard(zeros)  # with no guard, there is no direct sum

    def _weight_bytes(self) -> int:
        return 2 * self.placement.filter_values * self.layer.itemsize


def accumulate(tiles: ArrayLike, filters: ArrayLike, *, blocking: Any = "auto", threads: int | None = None) -> Array:
    """numpy.einsum("im...,jm...->ij...", tiles, filters), in Q groups, P groups and channel groups."""
    tiles, filters = arguments.data_array(tiles, "tiles"), arguments.data_array(filters, "filters")
    dtype = np.result_type(compute_dtype(tiles.dtype, "tiles"), compute_dtype(filters.dtype, "filters"))
    blocking, threads = arguments.blocking(blocking), arguments.thread_count(threads)
    if tiles.ndim < 2 or tiles.shape[1:] != filters.shape[1:]:
        raise ValueError(
            f"tiles and filters must be (K, M, ...) and (N, M, ...), alike but for the first axis, "
            f"not {tiles.shape} and {filters.shape}."
        )
    count, channels, *matrix = tiles.shape
    points = math.prod(matrix)
    if not tiles.size or not filters.size:
        return np.zeros((count, len(filters), *matrix), dtype)
    tiles = np.require(tiles, dtype, "A").reshape(count, channels, points)
    filters = filters.reshape(-1, channels, points)
    out = np.empty((count, len(filters), points), dtype)
    first = 0
    for rows, columns in TILE_SHAPES:
        size = rows * columns
        if points - first < size:
            continue
        plan = ProductPlan((count, len(filters), channels, rows, columns), dtype, blocking, threads)
        while points - first >= size:
            part = np.s_[:, :, first : first + size]
            x, y = (array[part].reshape(count, -1, rows, columns) for array in (tiles, out))
            plan.bind(Weights(filters[part], None, 1, dtype)).apply(x, (range(rows), range(columns)), y)
            first += size
    return out.reshape(count, len(filters), *matrix)
