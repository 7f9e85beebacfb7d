"""What `verify` expects of a network: its layers as the model has them, in float64 with NumPy alone."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from hpcwino.operations.network import Network
from hpcwino.operations.protocol import Recipe
from hpcwino.planning.boxes import Array, Region, Shape, cut, overlap, shape_of, view_of
from hpcwino.planning.steps import parse_steps
from hpcwino.results.intervals import Interval
from hpcwino.results.network_reading import check_reading

if TYPE_CHECKING:
    from hpcwino.graph.plan import NetworkPlan

ERROR_BOUNDS = {"float32": 1e-4, "float64": 1e-10}  # times the largest output so far
OUTPUT_VALUES = 2**22
ACTIVATION_BYTES = 2**26  # as the kernels would take them; NumPy needs several times as much

Fetch = Callable[[tuple[Array, ...]], Array]


class NetworkReference:
    def __init__(self, recipe: Recipe, space: Shape, dtype: np.dtype[Any], facts: dict[str, Any] | None = None) -> None:
        """`facts` are those of the plan in the result's record, and the name of the output."""
        content, options = recipe.arrays["model"].tobytes(), dict(recipe.options)
        geometry = facts.get("geometry", 1) if facts else None
        if geometry != 1:  # whose rules for sizes are gone from `run`
            check_reading(content)
        self._window = _SlidingWindow(space, options) if options.get("patch") else None
        if self._window:
            space, options = self._window.patch, {"boundary": options.get("boundary")}
        network = Network(content, **options, _geometry=geometry)
        self._plan = plan = cast("NetworkPlan", network.plan((1, network.channels, *space), dtype))
        name = (facts or {}).get("output", network.outputs[0])
        self._output, self._bound, self._largest = network.outputs.index(name), ERROR_BOUNDS[dtype.name], 0.0
        # Where a value may have fallen on either side of a jump, both results are right.
        self._nudges = (0.0, -self._bound, self._bound) if plan.has_jumps else (0.0,)
        _, self._channels, *outputs = plan.output_shapes[name]
        self._extents = plan.block_extents(ACTIVATION_BYTES)
        self.positions = max(1, OUTPUT_VALUES // self._channels)
        self._seconds_per_position = plan.reference_seconds(self._extents) / math.prod(map(min, self._extents, outputs))
        self._seconds_per_box = plan.reference_seconds((1,) * len(space))
        # Per space axis, the inputs for each output, and those that a box reads beyond them.
        halos = space if self._window else plan.halo
        self.reach = tuple((each.step, 2 * halo) for each, halo in zip(plan.axis_maps, halos, strict=True))

    def seconds(self, extents: Shape) -> float:
        boxes, positions = (
            self._window.load(extents, self._plan.output_shape[2:]) if self._window else (1, math.prod(extents))
        )
        return len(self._nudges) * (boxes * self._seconds_per_box + positions * self._seconds_per_position)

    def expect(self, fetch: Fetch, region: Region) -> Interval:
        if self._window:
            values = self._window.blend(self._values, fetch, region, self._plan.output_shape[2:])
        else:
            values = self._values(fetch, region)
        low, high = (Interval.around(end, self._bound * self._largest) for end in (values.min(0), values.max(0)))
        return Interval(values[0], low.low, high.high, low.may_be_nan)

    def _values(self, fetch: Fetch, region: Region) -> Array:
        """As (nudge, batch, channel, *space)."""
        exact = None
        for part in cut(region, self._extents):
            x = fetch(tuple(np.arange(span.start, span.stop) for (span,) in self._plan.needs(part)))
            if exact is None:
                exact = np.empty((len(self._nudges), len(x), self._channels, *shape_of(region)))
            for (row, nudge), entry in itertools.product(enumerate(self._nudges), range(len(x))):
                values, largest = self._plan.reference(x[entry : entry + 1], part, self._output, nudge)
                view_of(exact, region, part)[row, entry] = values[0]
                self._largest = max(self._largest, largest)
        assert exact is not None
        return exact


class _SlidingWindow:
    """MONAI's, with Gaussian weights. It shares no geometry with the plan that `run` takes."""

    def __init__(self, space: Shape, options: dict[str, Any]) -> None:
        self._space, self.patch, self._pre = space, tuple(options["patch"]), parse_steps(options["pre"], "pre")
        self._steps = [max(int(side * (1 - options["overlap"])), 1) for side in self.patch]

    def load(self, extents: Shape, outputs: Shape) -> tuple[float, float]:
        """About how many patches lie under a box, and how many of their outputs."""
        sides = zip(extents, outputs, self.patch, self._steps, self._space, strict=True)
        counts = [
            min((extent / count + 1) * side / step, 1 + math.ceil(max(size - side, 0) / step))
            for extent, count, side, step, size in sides
        ]
        depth = math.prod(side / step for side, step in zip(self.patch, self._steps, strict=True))
        return math.prod(counts), math.prod(extents) * depth

    def blend(self, compute: Callable[[Fetch, Region], Array], fetch: Fetch, region: Region, outputs: Shape) -> Array:
        along = [list(self._places(axis, part, outputs[axis])) for axis, part in enumerate(region)]
        weights, sums, totals = self._weights(outputs), None, np.zeros(shape_of(region))
        for places in itertools.product(*along):
            corner, box = zip(*places, strict=True)
            part = tuple(map(overlap, box, region))
            inside = tuple(
                range(span.start - at.start, span.stop - at.start) for span, at in zip(part, box, strict=True)
            )
            values, shares = (
                compute(functools.partial(self._fetched, fetch, corner), inside),
                view_of(weights, None, inside),
            )
            sums = np.zeros((*values.shape[:3], *totals.shape)) if sums is None else sums
            with np.errstate(all="ignore"):
                view_of(sums, region, part)[...] += values * shares
            view_of(totals, region, part)[...] += shares
        assert sums is not None
        return np.asarray(sums / totals)

    def _places(self, axis: int, wanted: range, outputs: int) -> Iterator[tuple[int, range]]:
        """The first input and the outputs of each patch under the wanted outputs."""
        size, side, step = self._space[axis], self.patch[axis], self._steps[axis]
        if size < side:
            start = -((side - size) // 2)
            yield start, range(first := round(start * outputs / side), first + outputs)
            return
        near = max(wanted.start * side // outputs - side, 0) // step * step
        for start in *range(near, min(size - side, (wanted.stop + 1) * side // outputs + 1), step), size - side:
            if overlap(box := range(first := start * outputs // side, first + outputs), wanted):
                yield start, box

    def _weights(self, outputs: Shape) -> Array:
        grids = np.ix_(
            *(
                np.floor((np.arange(count) + 0.5) * side / count)
                for count, side in zip(outputs, self.patch, strict=True)
            )
        )
        squares = sum(((grid - (side - 1) / 2) / (side / 8)) ** 2 for grid, side in zip(grids, self.patch, strict=True))
        return np.asarray(np.maximum(np.exp(-squares / 2), 1e-3))

    def _fetched(self, fetch: Fetch, corner: Shape, indices: tuple[Array, ...]) -> Array:
        """Of one patch, after the pre steps. Zeros lie beyond the image."""
        places = [along + start for along, start in zip(indices, corner, strict=True)]
        x = fetch(tuple(np.clip(along, 0, size - 1) for along, size in zip(places, self._space, strict=True)))
        with np.errstate(all="ignore"):
            for step in self._pre:
                x = step.kind.in_numpy(x, step.value)
        inside = [(along >= 0) & (along < size) for along, size in zip(places, self._space, strict=True)]
        return np.where(functools.reduce(np.logical_and.outer, inside), x, 0)
