"""What `verify` expects of a network: its layers as the model has them, in float64 with NumPy alone."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcwino.operations.network import Network
from hpcwino.operations.protocol import Recipe
from hpcwino.planning.boxes import Array, Region, Shape, cut, shape_of, view_of
from hpcwino.results.intervals import Interval

ERROR_BOUNDS = {"float32": 1e-4, "float64": 1e-10}  # times the largest output so far
OUTPUT_VALUES = 2**22
ACTIVATION_BYTES = 2**26  # as the kernels would take them; NumPy needs several times as much


class NetworkReference:
    def __init__(self, recipe: Recipe, space: Shape, dtype: np.dtype[Any], facts: dict[str, Any] | None = None) -> None:
        """`facts` are those of the plan in the result's record."""
        geometry = facts.get("geometry", 1) if facts else None
        network = Network(recipe.arrays["model"].tobytes(), **recipe.options, _geometry=geometry)
        self._plan = plan = network.plan((1, network.channels, *space), dtype)
        self._bound, self._largest = ERROR_BOUNDS[dtype.name], 0.0
        _, channels, *outputs = plan.output_shape
        self._extents = plan.block_extents(ACTIVATION_BYTES)
        self.positions = max(1, OUTPUT_VALUES // channels)
        self._seconds_per_position = plan.reference_seconds(self._extents) / math.prod(map(min, self._extents, outputs))
        self._seconds_per_box = plan.reference_seconds((1,) * len(space))
        # Per space axis, the inputs for each output, and those that a box reads beyond them.
        self.reach = tuple((each.step, 2 * halo) for each, halo in zip(plan.axis_maps, plan.halo, strict=True))

    def seconds(self, extents: Shape) -> float:
        return self._seconds_per_box + math.prod(extents) * self._seconds_per_position

    def expect(self, fetch: Callable[[tuple[Array, ...]], Array], region: Region) -> Interval:
        exact = None
        for part in cut(region, self._extents):
            x = fetch(tuple(np.arange(span.start, span.stop) for (span,) in self._plan.needs(part)))
            if exact is None:
                exact = np.empty((len(x), self._plan.output_shape[1], *shape_of(region)))
            for entry in range(len(x)):
                values, largest = self._plan.reference(x[entry : entry + 1], part)
                view_of(exact, region, part)[entry] = values[0]
                self._largest = max(self._largest, largest)
        assert exact is not None
        return Interval.around(exact, self._bound * self._largest)
