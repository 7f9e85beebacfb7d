"""Checks a result against an independent recomputation from its source."""

import contextlib
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from hpcwino.algorithms.plan import INPUT
from hpcwino.driver.job import STORED_INPUT
from hpcwino.operations.protocol import Recipe
from hpcwino.planning.axes import Axes
from hpcwino.planning.boxes import Array, Box, Shape, shape_of, slices
from hpcwino.planning.grid import Grid
from hpcwino.planning.steps import parse_steps
from hpcwino.results.costs import LEAST_CACHE, Costs, cache_bytes
from hpcwino.results.finished import Finished
from hpcwino.results.formula_reference import FormulaReference
from hpcwino.results.intervals import Interval, through_steps
from hpcwino.results.reference import REFERENCES, Reference, runs
from hpcwino.results.sampling import COVERAGES, select
from hpcwino.storage.formats import target_for
from hpcwino.storage.protocols import Reader, Source
from hpcwino.storage.rounding import keep_bits

BUDGET_SECONDS = 5.0
LISTED_FAULTS = 5
ALL_REFERENCES = {**REFERENCES, "formula": FormulaReference}

Coverage = Literal["samples", "seams", "all"]


class Fault(NamedTuple):
    place: tuple[int, ...]
    found: float
    exact: float
    low: float
    high: float
    dataset: str | None = None  # where the result has several


@dataclass
class Verdict:
    coverage: str
    checked: int = 0
    wrong: int = 0
    faults: list[Fault] = field(default_factory=list)  # the first few

    def add(self, box: Box, found: Array, expected: Interval, dataset: str | None = None) -> None:
        """All arrays are in the stored order."""
        is_wrong = ~expected.holds(found)
        self.checked += found.size
        self.wrong += int(is_wrong.sum())
        for index in map(tuple, np.argwhere(is_wrong)[: LISTED_FAULTS - len(self.faults)]):
            place = tuple(span[at] for span, at in zip(box, index, strict=True))
            if all((place, dataset) != (fault.place, fault.dataset) for fault in self.faults):  # samples may overlap
                value, exact, low, high = (float(array[index]) for array in (found, *expected[:3]))
                self.faults.append(Fault(place, value, exact, low, high, dataset))


def verify(result: Finished, coverage: Coverage = "samples", seed: int = 0, share: slice = np.s_[:]) -> Verdict:
    """`share` takes some of the boxes, so that ranks can divide them."""
    kind, file = result.record["operation"]["kind"], result.output.address.file
    if "code" in result.record["fingerprint"]:
        return Verdict("none, as a result stores no function")
    if kind not in ALL_REFERENCES:
        raise ValueError(f"this hpcwino cannot verify a {kind}. Upgrade it.")
    weights, verdict = target_for(file).read_weights(file), Verdict(COVERAGES[0])
    inputs = {INPUT: result.source, **result.other_inputs(weights)}
    own = {name: array for name, array in weights.items() if not name.startswith(STORED_INPUT)}
    recipe = Recipe(kind, result.record["operation"]["options"], own)
    budget = math.inf if coverage == "all" else BUDGET_SECONDS / (1 + len(result.rest))
    for each in (result, *result.rest):
        dtype, space = np.dtype(each.record["operation"]["dtype"]), each.source_axes.of_space(each.source.shape)
        shapes = {name: each.source_axes.operation_shape(source.shape) for name, source in inputs.items()}
        facts = {**each.record["plan"], "output": each.name, "input_shapes": shapes}
        reference = ALL_REFERENCES[kind](recipe, space, dtype, facts)
        costs, grid = Costs(each, reference), Grid(each.output.shape, each.block)
        samples = select(grid, each.axes, costs, budget, seed, all_seams=coverage == "seams")
        verdict.coverage = max(verdict.coverage, samples.description, key=COVERAGES.index)
        with contextlib.ExitStack() as stack:
            caches = {INPUT: cache_bytes(each.source, costs.inputs(samples.extents))}
            readers = {
                name: stack.enter_context(one.open(caches.get(name, LEAST_CACHE))) for name, one in inputs.items()
            }
            stored = stack.enter_context(each.output.open(cache_bytes(each.output, samples.extents)))
            for box in itertools.islice(samples.boxes, share.start, None, share.step):
                stored.read(box, found := np.empty(shape_of(box)))
                expected = _expected(each, reference, inputs, readers, each.in_whole(box))
                verdict.add(box, found, expected, each.output.address.name if result.rest else None)
    return verdict


def _expected(
    result: Finished, reference: Reference, inputs: Mapping[str, Source], readers: Mapping[str, Reader], box: Box
) -> Interval:
    """Of a box of the whole output, in the stored order and type."""
    operation, axes = result.record["operation"], result.axes
    dtype, batch = np.dtype(operation["dtype"]), axes.of_batch(box)

    def fetch(indices: tuple[Array, ...], name: str = INPUT) -> Array:
        return _fetch(readers[name], inputs[name].shape, result.source_axes, batch, dtype, indices)

    steps = parse_steps(operation["options"].get("post", ""))
    expected = through_steps(reference.expect(fetch, axes.of_space(box)), steps, dtype)
    expected = _as_stored(expected, result.output.dtype, result.record["output"].get("keep_bits"))
    channels = slices(tuple(box[axis] for axis in axes.channel))
    return Interval(*(axes.as_stored(array[:, *channels], shape_of(batch)) for array in expected))


def _as_stored(interval: Interval, dtype: np.dtype[Any], bits: int | None) -> Interval:
    """Each way of rounding keeps the order of values."""
    if dtype.kind != "f":
        return interval._replace(low=np.rint(interval.low), high=np.rint(interval.high))
    interval = interval.rounded(dtype)
    if bits is None:
        return interval
    low, high = (keep_bits(end.astype(dtype, order="C"), bits) for end in (interval.low, interval.high))
    return interval._replace(low=low, high=high)


def _fetch(
    source: Reader, shape: Shape, axes: Axes, wanted_batch: Box, dtype: np.dtype[Any], indices: tuple[Array, ...]
) -> Array:
    """Reads each run of indices once, as a wrapped window may need both ends of a long axis."""
    entries, channels, *space = axes.operation_shape(shape)
    batch = tuple(span if end > 1 else range(1) for span, end in zip(wanted_batch, axes.of_batch(shape), strict=True))
    indices = tuple(along if end > 1 else np.zeros_like(along) for along, end in zip(indices, space, strict=True))
    distinct = [np.unique(along) for along in indices]
    stored = np.empty(axes.arrange(shape_of(batch), channels, [len(along) for along in distinct]), dtype)
    for box, place in axes.joined(batch, channels, [runs(along) for along in distinct]):
        source.read(box, stored[place])
    if entries > 1:
        stored = np.broadcast_to(stored, axes.arrange(shape_of(wanted_batch), channels, axes.of_space(stored.shape)))
    x = axes.as_operand(stored).astype(np.float64)
    for axis, (known, wanted) in enumerate(zip(distinct, indices, strict=True), 2):
        if not np.array_equal(known, wanted):
            x = x.take(np.searchsorted(known, wanted), axis)
    return x
