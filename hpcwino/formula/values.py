"""What a formula says, at no size yet: values, each made from earlier ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hpcwino.formula.text import Place

SOURCE = "x"


@dataclass(frozen=True, eq=False)
class Value:
    """Equal parts of a text are one Value, which has the first one's place."""

    place: Place
    operands: tuple["Value | float", ...]

    @property
    def sources(self) -> list["Value"]:
        return [operand for operand in self.operands if isinstance(operand, Value)]

    @property
    def source(self) -> "Value":
        return self.sources[0]


@dataclass(frozen=True, eq=False)
class Input(Value):
    name: str


@dataclass(frozen=True, eq=False)
class Summary(Value):
    """A statistic of an input, which a first pass makes."""

    of: str
    kind: str
    letters: str | None  # None for all
    percent: float | None

    @property
    def name(self) -> str:
        percent = "" if self.percent is None else f", {self.percent!r}"
        return f"{self.kind}({self.of}{percent}{f', axis={self.letters}' if self.letters else ''})"


@dataclass(frozen=True, eq=False)
class Stepped(Value):
    step: str  # a row of planning.steps.STEPS


@dataclass(frozen=True, eq=False)
class Filtered(Value):
    kind: str  # "gaussian", "box", "laplace", "sobel" or "convolve"
    argument: Any  # the sizes, the axis, the kernel's name or its nested tuples
    options: tuple[tuple[str, Any], ...]  # the keywords of Kernel, and "order"


@dataclass(frozen=True, eq=False)
class Called(Value):
    """One output of a named operation."""

    name: str
    output: str


@dataclass(frozen=True, eq=False)
class Stacked(Value):
    pass


@dataclass(frozen=True, eq=False)
class OverChannels(Value):
    kind: str  # "softmax", "argmax", "channel" or a statistic
    number: float | None  # of the channel, or the percent


class Names(NamedTuple):
    """What the text may refer to, besides the source."""

    numbers: Mapping[str, float]
    data: Mapping[str, Any]  # arrays, or addresses
    operations: Mapping[str, tuple[str, ...]]  # each one's outputs


class Expression(NamedTuple):
    values: list[Value]  # that the results depend on, each after its operands
    results: dict[str, Value]
    is_dict: bool
    used: set[str]  # of the names
    weights: set[str]  # the arrays that are kernels, or constants such as a sigma for each axis
