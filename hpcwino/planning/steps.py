"""Element-wise steps, which the engine applies to values that are in cache."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from hpcwino.engine.constants import MAX_STEPS, StepCode
from hpcwino.planning.boxes import Array


class StepKind(NamedTuple):
    """What a StepCode means. The engine never calls `in_numpy`, which is for checking it."""

    in_numpy: Callable[[Array, Any], Array]  # of the values and the operand
    takes_value: bool = False
    is_public: bool = True  # users may list it, and it may follow a convolution in the same pass
    # Where it flattens values, the size that errors are judged against at least, from the size of its input.
    least_size: Callable[[float], float] = lambda _: 0.0
    domain_start: float | None = None


STEPS = {
    "relu": StepKind(lambda x, _: np.maximum(x, 0), least_size=abs),
    "leaky": StepKind(lambda x, slope: np.where(x < 0, x * slope, x), takes_value=True, least_size=abs),
    "abs": StepKind(lambda x, _: np.abs(x)),
    "square": StepKind(lambda x, _: x * x),
    "floor": StepKind(np.maximum, takes_value=True, least_size=abs),
    "add": StepKind(np.add, takes_value=True),
    "mul": StepKind(np.multiply, takes_value=True),
    "log": StepKind(lambda x, _: np.log(x), domain_start=0),
    "log2": StepKind(lambda x, _: np.log2(x), domain_start=0),
    "log10": StepKind(lambda x, _: np.log10(x), domain_start=0),
    "log1p": StepKind(lambda x, _: np.log1p(x), domain_start=-1),
    "sub": StepKind(np.subtract, takes_value=True, is_public=False),
    "div": StepKind(np.divide, takes_value=True, is_public=False),
    "sub_from": StepKind(lambda x, other: other - x, takes_value=True, is_public=False),
    "div_into": StepKind(lambda x, other: other / x, takes_value=True, is_public=False),
    "elu": StepKind(lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), True, is_public=False, least_size=abs),
    "sigmoid": StepKind(lambda x, _: 1 / (1 + np.exp(-x)), is_public=False, least_size=lambda _: 1.0),
    "tanh": StepKind(lambda x, _: np.tanh(x), is_public=False, least_size=lambda _: 1.0),
}


class Step(NamedTuple):
    name: str
    value: Any = 0.0  # a number; in a graph's Pointwise layer, also an array with one for each channel, or a Tensor

    @property
    def kind(self) -> StepKind:
        return STEPS[self.name]

    @property
    def code(self) -> int:
        return StepCode[self.name.upper()]


def parse_steps(text: str, option: str = "post") -> tuple[Step, ...]:
    """The steps of a list such as "floor:1e-6,log,mul:-1"."""
    if not isinstance(text, str):
        raise TypeError(f"{option} must be a string such as 'relu,log1p', not {text!r}.")
    words = text.split(",") if text.strip() else []
    if len(words) > MAX_STEPS:
        raise ValueError(f"{option} has {len(words)} steps; the limit is {MAX_STEPS}.")
    return tuple(_parse_step(word.strip(), option) for word in words)


def step_codes(steps: Iterable[Step]) -> list[tuple[int, float]]:
    return [(step.code, step.value) for step in steps]


def _parse_step(word: str, option: str) -> Step:
    name, colon, argument = word.partition(":")
    if name not in STEPS or not STEPS[name].is_public:
        known = ", ".join(step + ":A" * kind.takes_value for step, kind in STEPS.items() if kind.is_public)
        raise ValueError(f"unknown {option} step {word!r}. The steps are {known}.")
    if not STEPS[name].takes_value:
        if colon:
            raise ValueError(f"the {option} step {name!r} takes no value, but got {word!r}.")
        return Step(name)
    try:
        value = float(argument)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"the {option} step {word!r} needs a finite number, as in '{name}:0.5'.")
    return Step(name, value)
