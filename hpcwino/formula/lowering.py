"""Turns a formula's values into layers, for the shapes of its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hpcwino.algorithms.plan import times
from hpcwino.formula.values import (
    SOURCE,
    Called,
    Expression,
    Filtered,
    Input,
    OverChannels,
    Stacked,
    Stepped,
    Summary,
    Value,
)
from hpcwino.graph.applied import Applied, RegionPlan
from hpcwino.graph.layers import (
    ChannelPercentile,
    ChannelReduce,
    Channels,
    Concat,
    Graph,
    Layer,
    Pointwise,
    Softmax,
    Tensor,
)
from hpcwino.planning.boxes import Shape
from hpcwino.planning.steps import SWAPPED, Step, power
from hpcwino.planning.windows import AxisMap

MAX_STACKED = 2**20  # channels
MOST_MULTIPLIED = 16  # a whole power up to this is a few products


class Stage(NamedTuple):
    """An operation on the way to a value. Values that have the same Stage on the same source share its result."""

    operation: Any
    is_per_channel: bool


class Lowering:
    """`graph` has the inputs in the order of `shapes`, which starts with the source's."""

    def __init__(
        self,
        expression: Expression,
        shapes: Mapping[str, Shape],
        stages: Mapping[Value, Sequence[Stage]],
        plan_of: Callable[[Any, Shape], RegionPlan],
    ) -> None:
        self._batch, _, *space = shapes[SOURCE]
        self._stages, self._plan_of = stages, plan_of
        self._layers: list[Layer] = []
        self._applied: dict[tuple[Tensor, int], Applied] = {}
        maps = (AxisMap(0, 1),) * len(space)
        self._inputs = {
            name: Tensor(shape[1], shape[2:], maps, is_shared=shape[0] == 1 < self._batch)
            for name, shape in shapes.items()
        }
        self.tensors: dict[Value, Tensor] = {}
        for value in expression.values:
            self._name = value.place.line[value.place.start : value.place.stop]
            with value.place.blamed():
                self.tensors[value] = self._lower(value)
        (first, *inputs), (output, *outputs) = self._inputs.values(), self._outputs(expression)
        self.graph = Graph(first, output, self._layers, tuple(inputs), tuple(outputs))

    def _outputs(self, expression: Expression) -> list[Tensor]:
        """Each is a copy, which the arena's layout usually spares."""
        results = [self.tensors[value] for value in expression.results.values()]
        source = self._inputs[SOURCE]
        grid = next((each for each in results if not self._spreads(each)), source)
        for (name, value), tensor in zip(expression.results.items(), results, strict=True):
            is_on_grid = tensor.space == grid.space or (self._spreads(tensor) and grid.space == source.space)
            if not is_on_grid:
                raise value.place.refusal(
                    f"all results must lie on one grid, but {name!r} has {times(tensor.space)} values and another "
                    f"{times(grid.space)}. Give them the same stride and padding."
                )
        return [self._add(Pointwise, each, Tensor(each.channels, grid.space, grid.maps)) for each in results]

    def _spreads(self, tensor: Tensor) -> bool:
        """Whether it has the source's grid, but for axes with one value."""
        source = self._inputs[SOURCE]
        sides = zip(tensor.space, source.space, strict=True)
        return tensor.maps == source.maps and all(size in (1, whole) for size, whole in sides)

    def _lower(self, value: Value) -> Tensor:
        operands = [self.tensors[each] if isinstance(each, Value) else float(each) for each in value.operands]
        sources = [self.tensors[each] for each in value.sources]
        match value:
            case Input() | Summary():
                return self._inputs[value.name]
            case Stepped():
                return self._step(value.step, *operands)
            case Stacked():
                if (channels := sum(each.channels for each in sources)) > MAX_STACKED:
                    raise ValueError(f"this would have {channels:,} channels; the limit is {MAX_STACKED:,}.")
                grid = self._met([replace(each, channels=1) for each in sources])
                return self._add(Concat, sources[0], replace(grid, channels=channels), sources[1:])
            case OverChannels():
                return self._over_channels(sources[0], value.kind, value.number)
        assert isinstance(value, Filtered | Called)
        tensor = sources[0]
        for stage in self._stages[value]:
            layer = self._applied.get((tensor, id(stage.operation))) or self._apply(stage, tensor)
            tensor = layer.result
        shapes = layer.plan.output_shapes
        if not isinstance(value, Called) or len(shapes) == 1:
            return tensor
        first = sum(shapes[name][1] for name in list(shapes)[: list(shapes).index(value.output)])
        return self._picked(tensor, range(first, first + shapes[value.output][1]))

    def _apply(self, stage: Stage, source: Tensor) -> Applied:
        batch = 1 if source.is_shared else self._batch
        entries = (batch * source.channels, 1) if stage.is_per_channel else (batch, source.channels)
        plan = self._plan_of(stage.operation, (*entries, *source.space))
        shapes = list(plan.output_shapes.values())
        channels = sum(shape[1] for shape in shapes)
        if stage.is_per_channel and min(channels, source.channels) > 1:
            raise ValueError(f"a bank takes one channel, but its input has {source.channels}. Pick one with channel().")
        channels *= source.channels if stage.is_per_channel else 1
        result = source.mapped(channels, shapes[0][2:], plan.axis_maps)
        layer = self._applied[source, id(stage.operation)] = Applied(
            self._name, source, result, plan, stage.is_per_channel
        )
        self._layers.append(layer)
        return layer

    def _step(self, name: str, *operands: Any) -> Tensor:
        result = self._met([each for each in operands if isinstance(each, Tensor)])
        first, *others = operands
        if name in SWAPPED and _fullness(others[0], result) > _fullness(first, result):
            name, first, others = SWAPPED[name], others[0], [first]
        steps: tuple[Step, ...] = (Step(name, tuple(others) if len(others) > 1 else others[0] if others else 0.0),)
        if name == "pow" and not isinstance(others[0], Tensor):
            steps = _products(first, others[0]) or power(others[0])
        return self._add(Pointwise, first, result, steps)

    def _over_channels(self, source: Tensor, kind: str, number: Any) -> Tensor:
        def reduced(tensor: Tensor, step: str) -> Tensor:
            return self._add(ChannelReduce, tensor, replace(tensor, channels=1), step)

        def nansum(tensor: Tensor) -> Tensor:
            return reduced(self._step("where", self._step("isnan", source), 0.0, tensor), "add")

        if kind == "softmax":
            return self._add(Softmax, source, replace(source))
        if kind == "percentile":
            return self._add(ChannelPercentile, source, replace(source, channels=1), number)
        if kind == "channel":
            if not -source.channels <= number < source.channels:
                raise ValueError(f"there is no channel {number}: they are 0 to {source.channels - 1}.")
            return self._picked(source, range(source.channels)[number:][:1])
        if kind in ("argmax", "min", "max"):
            return reduced(source, kind if kind == "argmax" else f"f{kind}")
        if kind == "sum":
            return nansum(source)
        count = reduced(self._step("equal", source, source), "add")
        mean = self._step("div", nansum(source), count)
        if kind == "mean":
            return mean
        squares = self._step("square", self._step("sub", source, mean))
        return self._step("sqrt", self._step("div", nansum(squares), count))

    def _picked(self, source: Tensor, channels: range) -> Tensor:
        return self._add(Channels, source, replace(source, channels=len(channels)), channels)

    def _met(self, tensors: Sequence[Tensor]) -> Tensor:
        """A new tensor over which all of these spread."""
        channels = max(each.channels for each in tensors)
        widest = [tensors[sizes.index(max(sizes))] for sizes in zip(*(each.space for each in tensors), strict=True)]
        space = tuple(each.space[axis] for axis, each in enumerate(widest))
        for each in tensors:
            if each.channels not in (1, channels):
                raise ValueError(f"this joins {each.channels} channels with {channels}.")
            if any(size not in (1, most) for size, most in zip(each.space, space, strict=True)):
                raise ValueError(
                    f"this joins a grid of {times(each.space)} with one of {times(space)}. Give both sides the same "
                    "stride and padding; box(a, 1, stride=2) takes every other value."
                )
        maps = tuple(each.maps[axis] for axis, each in enumerate(widest))
        return Tensor(channels, space, maps, is_shared=all(each.is_shared for each in tensors))

    def _add(self, kind: type[Layer], source: Tensor, result: Tensor, *fields: Any) -> Tensor:
        self._layers.append(kind(self._name, source, result, *fields))
        return result


def _fullness(operand: Any, result: Tensor) -> int:
    """A chain of steps goes on from the operand that does not spread."""
    if not isinstance(operand, Tensor):
        return 0
    return 1 + ((operand.shape, operand.is_shared) == (result.shape, result.is_shared))


def _products(base: Tensor, exponent: float) -> tuple[Step, ...]:
    """By squaring, for a small whole exponent."""
    if not 2 < abs(exponent) <= MOST_MULTIPLIED or exponent % 1:
        return ()
    digits = f"{int(abs(exponent)):b}"[1:]
    steps = [step for digit in digits for step in (Step("square"), Step("mul", base))[: 1 + int(digit)]]
    return (*steps, *[Step("div_into", 1.0)] * (exponent < 0))
