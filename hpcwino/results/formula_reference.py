"""What `verify` expects of a formula: its values as the text has them, each as an interval, with NumPy alone.

It uses no layer, no fusion and no shared pass. Kernels, banks and models go through their own references.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from hpcwino.engine.machine import this_machine
from hpcwino.formula.values import SOURCE, Called, Input, OverChannels, Stacked, Stepped, Summary, Value
from hpcwino.operations.formula import Formula
from hpcwino.operations.protocol import Recipe
from hpcwino.planning.boxes import Array, Region, Shape
from hpcwino.planning.steps import parse_steps
from hpcwino.results.channel_intervals import over_channels
from hpcwino.results.intervals import Interval, through_step, through_steps
from hpcwino.results.reference import ERROR_BOUNDS, REFERENCES, Fetch, runs

HELD_VALUES = 2**19  # of all kernels' results together
STEP_SECONDS = 1e-7  # for each value
JUMP = 0.01  # of a model's largest input: a value that is less certain than this may spoil all that it reaches

Indices = tuple[Array, ...]
Source = Callable[[Indices], Interval]  # (batch, channel, *space), at one array of indices for each space axis


class FormulaReference:
    """A `reference.Reference` for the output that `facts` name."""

    def __init__(self, recipe: Recipe, space: Shape, dtype: np.dtype[Any], facts: dict[str, Any]) -> None:
        formula, self._dtype = Formula.from_recipe(recipe), dtype
        shapes = {name: tuple(facts["input_shapes"][name]) for name in formula.inputs}
        self._result = formula.expression.results[facts.get("output", formula.outputs[0])]
        self._values = _with_sources(self._result, formula.expression.values, stops=())
        # The plans tell only the sizes.
        plan = formula.plan_for(shapes, dtype)
        self._tensors = formula.binding.lowering(shapes, dtype, this_machine(), shares_passes=False).tensors
        self._operations = {
            value: _Operation(stage.operation, value, self._tensors[value.source].shape, dtype)
            for value, stage in formula.binding.stages.items()
            if value in self._values
        }
        self.reach = tuple((each.step, 2 * halo) for each, halo in zip(plan.axis_maps, plan.halo, strict=True))
        held = max(map(self._density, self._values)) + sum(map(self._density, self._operations))
        self.positions = max(1, int(HELD_VALUES / held))

    def seconds(self, extents: Shape) -> float:
        wanted, total = {self._result: extents}, 0.0
        for value in reversed(self._values):
            sides = tuple(map(min, wanted[value], self._tensors[value].space))
            total += STEP_SECONDS * self._tensors[value].channels * math.prod(sides)
            if operation := self._operations.get(value):
                total += operation.seconds(sides) * (1 if isinstance(value.source, Input) else 2)
                sides = tuple(int(n * step + more) for n, (step, more) in zip(sides, operation.reach, strict=True))
            for source in value.sources:
                wanted[source] = tuple(map(max, wanted.get(source, sides), sides))
        return total

    def expect(self, fetch: Fetch, region: Region) -> Interval:
        return self.carry(lambda indices, name: Interval.at(fetch(indices, name)), region)

    def carry(self, inputs: Callable[[Indices, str], Interval], region: Region) -> Interval:
        """From inputs that are intervals themselves."""
        known: dict[Value, tuple[Indices, Interval]] = {}

        def evaluate(last: Value, indices: Indices) -> Interval:
            values = _with_sources(last, self._values, stops=self._operations)
            last_reader = {source: value for value in values for source in value.sources}
            found: dict[Value, Interval] = {}
            for value in values:
                own = tuple(along * (size > 1) for along, size in zip(indices, self._tensors[value].space, strict=True))
                if isinstance(value, Input | Summary):
                    found[value] = inputs(own, value.name)
                elif value in self._operations:
                    found[value] = operated(value, own)
                else:
                    operands = [found[each] if isinstance(each, Value) else each for each in value.operands]
                    found[value] = self._step(value, operands)
                for source in value.sources:
                    if last_reader[source] is value:
                        found.pop(source, None)
            return found[last]

        def operated(value: Value, indices: Indices) -> Interval:
            """Each is kept, and computed again only for more indices, so that work does not double at each kernel."""
            had = known[value][0] if value in known else (np.zeros(0, np.intp),) * len(indices)
            distinct = tuple(map(np.union1d, had, indices))
            if any(len(now) > len(before) for now, before in zip(distinct, had, strict=True)):
                known[value] = distinct, self._operations[value].at(functools.partial(evaluate, value.source), distinct)
            places: Any = (..., *np.ix_(*map(np.searchsorted, distinct, indices)))
            return known[value][1].mapped(lambda array: array[places])

        indices = tuple(np.arange(span.start, span.stop) for span in region)
        batch = len(inputs((np.zeros(1, np.intp),) * len(region), SOURCE).exact)
        with np.errstate(all="ignore"):
            result = evaluate(self._result, indices)
        return result.mapped(lambda array: np.broadcast_to(array, (batch, *array.shape[1:])))

    def _step(self, value: Value, operands: list[Any]) -> Interval:
        if isinstance(value, Stepped):
            if value.step == "pow" and operands[1] == 0.5:
                return through_step("sqrt", operands[:1], self._dtype)
            return through_step(value.step, operands, self._dtype)
        if isinstance(value, OverChannels):
            return over_channels(value.kind, value.number, operands[0], self._dtype)
        assert isinstance(value, Stacked)
        batch = max(len(each.exact) for each in operands)
        return _joined([each.mapped(lambda x: np.broadcast_to(x, (batch, *x.shape[1:]))) for each in operands], 1)

    def _density(self, value: Value) -> float:
        """Its values for each position of the result."""
        own, last = self._tensors[value], self._tensors[self._result]
        return own.channels * max(1, math.prod(own.space) / math.prod(last.space))


class _Operation:
    """The reference of a kernel, a bank, a model or another formula, on an input that is an interval."""

    def __init__(self, operation: Any, value: Value, shape: Shape, dtype: np.dtype[Any]) -> None:
        recipe, self._dtype = operation.recipe(), dtype
        self._kind, self._steps = recipe.kind, parse_steps(recipe.options.get("post", ""))
        self._apart = shape[1] if operation.channels is None else 1  # channels that each go through it alone
        facts = {"output": value.output if isinstance(value, Called) else operation.outputs[0]}
        facts |= {**operation.plan_for({SOURCE: shape}, dtype).facts(), "input_shapes": {SOURCE: shape}}
        make = FormulaReference if recipe.kind == "formula" else REFERENCES[recipe.kind]
        self._reference: Any = make(recipe, shape[2:], dtype, facts)
        self._unbiased = self._reference
        if "bias" in recipe.arrays:
            without = dataclasses.replace(recipe, arrays={"filters": recipe.arrays["filters"]})
            self._unbiased = make(without, shape[2:], dtype, facts)
        self.reach = self._reference.reach

    def seconds(self, extents: Shape) -> float:
        return float(self._apart * self._reference.seconds(extents))

    def at(self, source: Source, indices: Indices) -> Interval:
        """The indices are sorted and distinct."""
        by_axis = list(map(runs, indices))
        parts = [self._expect(source, region) for region in itertools.product(*by_axis)]
        for axis, spans in reversed(list(enumerate(by_axis, 2))):
            parts = [_joined(parts[first : first + len(spans)], axis) for first in range(0, len(parts), len(spans))]
        return parts[0]

    def _expect(self, source: Source, region: Region) -> Interval:
        if self._kind == "formula":
            inner: FormulaReference = self._reference
            return inner.carry(lambda indices, _: source(indices), region)
        fetched: dict[tuple[bytes, ...], tuple[Array, Array]] = {}
        widest = largest = 0.0

        def centre_and_radius(indices: Indices) -> tuple[Array, Array]:
            nonlocal fetched, widest, largest
            if (key := tuple(along.tobytes() for along in indices)) not in fetched:
                centre, radius = source(indices).as_ball()
                widest = max(widest, radius.max(initial=0, where=radius == radius))
                largest = max(largest, np.abs(centre).max(initial=0, where=np.isfinite(centre)))
                shape = (len(centre) * self._apart, -1, *centre.shape[2:])
                fetched = {key: (centre.reshape(shape), radius.reshape(shape))}
            return fetched[key]

        def spoiled(indices: Indices, *_: str) -> Array:
            centre, radius = centre_and_radius(indices)
            return np.where(radius > JUMP * largest, np.nan, centre)

        result: Interval = self._reference.expect(lambda indices, *_: centre_and_radius(indices)[0].copy(), region)
        if self._kind != "network" and widest:
            # A weighted sum's bound is a fixed share of |weights| ⊛ |input|. Of the radii, that is their effect.
            _, low, high, _ = self._unbiased.expect(lambda indices, *_: centre_and_radius(indices)[1].copy(), region)
            result = result.widened((high - low) / 2 * (1.001 / ERROR_BOUNDS[self._dtype.name] + 1))
        elif widest > JUMP * largest:  # a model's own bound covers small errors of its input
            result = result.widened(np.where(np.isnan(self._reference.expect(spoiled, region).exact), np.inf, 0))
        result = through_steps(result, self._steps, self._dtype)
        return result.mapped(lambda array: array.reshape(len(array) // self._apart, -1, *array.shape[2:]))


def _with_sources(last: Value, values: list[Value], stops: Iterable[Value]) -> list[Value]:
    """Those that it depends on, in their order, but not beyond the stops."""
    wanted, stops = {last}, set(stops)
    for value in reversed(values):
        if value in wanted and value not in stops:
            wanted.update(value.sources)
    return [value for value in values if value in wanted]


def _joined(parts: list[Interval], axis: int) -> Interval:
    return parts[0] if len(parts) == 1 else Interval(*(np.concatenate(each, axis) for each in zip(*parts, strict=True)))
