"""Checks a result against an independent recomputation from its source."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from hpcwino.operations.protocol import Recipe
from hpcwino.planning.axes import Axes
from hpcwino.planning.boxes import Array, Box, shape_of
from hpcwino.planning.grid import Grid
from hpcwino.planning.steps import parse_steps
from hpcwino.results.costs import Costs, cache_bytes
from hpcwino.results.finished import Finished
from hpcwino.results.intervals import Interval, through_steps
from hpcwino.results.reference import REFERENCES, runs
from hpcwino.results.sampling import select
from hpcwino.storage.formats import target_for
from hpcwino.storage.protocols import Reader

BUDGET_SECONDS = 5.0
LISTED_FAULTS = 5

Coverage = Literal["samples", "seams", "all"]


class Fault(NamedTuple):
    place: tuple[int, ...]
    found: float
    exact: float
    low: float
    high: float


@dataclass
class Verdict:
    coverage: str
    checked: int = 0
    wrong: int = 0
    faults: list[Fault] = field(default_factory=list)  # the first few

    def add(self, box: Box, found: Array, expected: Interval) -> None:
        """All arrays are in the stored order."""
        is_wrong = ~expected.holds(found)
        self.checked += found.size
        self.wrong += int(is_wrong.sum())
        for index in map(tuple, np.argwhere(is_wrong)[: LISTED_FAULTS - len(self.faults)]):
            place = tuple(span[at] for span, at in zip(box, index, strict=True))
            if all(place != fault.place for fault in self.faults):  # samples may overlap
                self.faults.append(Fault(place, *(float(array[index]) for array in (found, *expected[:3]))))


def verify(result: Finished, coverage: Coverage = "samples", seed: int = 0) -> Verdict:
    operation, axes, output = result.record["operation"], result.axes, result.output
    if operation["kind"] not in REFERENCES:
        raise ValueError(f"this hpcwino cannot verify a {operation['kind']}. Upgrade it.")
    dtype, steps = np.dtype(operation["dtype"]), parse_steps(operation["options"].get("post", ""))
    recipe = Recipe(
        operation["kind"], operation["options"], target_for(output.address.file).read_weights(output.address.file)
    )
    space = result.source_axes.of_space(result.source.shape)
    reference = REFERENCES[recipe.kind](recipe, space, dtype, result.record["plan"])
    costs, budget = Costs(result, reference), math.inf if coverage == "all" else BUDGET_SECONDS
    grid = Grid(output.shape, tuple(result.record["block"]))
    selection = select(grid, axes, costs, budget, seed, all_seams=coverage == "seams")
    verdict = Verdict(selection.description)
    channels = result.source_axes.operation_shape(result.source.shape)[1]
    with (
        result.source.open(cache_bytes(result.source, costs.inputs(selection.extents))) as source,
        output.open(cache_bytes(output, selection.extents)) as stored,
    ):
        for box in selection.boxes:
            batch = axes.of_batch(box)
            fetch = functools.partial(_fetch, source, result.source_axes, batch, channels, dtype)
            expected = through_steps(reference.expect(fetch, axes.of_space(box)), steps, dtype)
            arrays = (axes.as_stored(array, shape_of(batch)) for array in expected.rounded(output.dtype))
            found = np.empty(shape_of(box))
            stored.read(box, found)
            verdict.add(box, found, Interval(*arrays))
    return verdict


def _fetch(
    source: Reader, axes: Axes, batch: Box, channels: int, dtype: np.dtype[Any], indices: tuple[Array, ...]
) -> Array:
    """Reads each run of indices once, as a wrapped window may need both ends of a long axis."""
    distinct = [np.unique(along) for along in indices]
    stored = np.empty(axes.arrange(shape_of(batch), channels, [len(along) for along in distinct]), dtype)
    for box, place in axes.joined(batch, channels, [runs(along) for along in distinct]):
        source.read(box, stored[place])
    x = axes.as_operand(stored).astype(np.float64)
    for axis, (known, wanted) in enumerate(zip(distinct, indices, strict=True), 2):
        if not np.array_equal(known, wanted):
            x = x.take(np.searchsorted(known, wanted), axis)
    return x
