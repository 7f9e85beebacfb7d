"""Statistics of whole arrays, which any number of ranks and threads compute to the same bits."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcwino.operations.protocol import Statistic
from hpcwino.operations.statistics.moments import find_moments
from hpcwino.operations.statistics.percentiles import find_percentiles
from hpcwino.operations.statistics.scan import Scan
from hpcwino.planning.boxes import Array, Shape, slices


def reduced_axes(statistic: Statistic, letters: str) -> tuple[int, ...]:
    return tuple(axis for axis, letter in enumerate(letters) if letter in (statistic.letters or letters))


def reduced_shape(statistic: Statistic, letters: str, shape: Shape) -> Shape:
    axes = reduced_axes(statistic, letters)
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))


def compute(statistics: Mapping[str, Statistic], scan: Scan, letters: str) -> dict[str, Array]:
    """Of one array. Those over the same axes share their passes."""
    groups: dict[tuple[tuple[int, ...], bool], dict[str, Statistic]] = defaultdict(dict)
    for name, statistic in statistics.items():
        groups[reduced_axes(statistic, letters), statistic.kind == "percentile"][name] = statistic
    results: dict[str, Array] = {}
    for (axes, are_percentiles), group in groups.items():
        if are_percentiles:
            arrays = find_percentiles(scan, axes, [each.percent or 0 for each in group.values()])
        else:
            arrays = find_moments(scan, axes, [each.kind for each in group.values()])
        results.update(zip(group, arrays, strict=True))
    return results


def of_array(statistic: Statistic, array: Array, letters: str, dtype: np.dtype[Any], threads: int = 1) -> Array:
    if not array.size:
        return np.full(reduced_shape(statistic, letters, array.shape), 0 if statistic.kind == "sum" else np.nan, dtype)
    scan = Scan(lambda box: np.array(array[slices(box)], dtype, order="C"), array.shape, np.dtype(dtype), threads)
    return compute({"": statistic}, scan, letters)[""]
