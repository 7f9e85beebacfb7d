"""Element-wise steps, which the engine applies to values that are in cache."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from hpcwino.engine.constants import MAX_STEPS, StepCode
from hpcwino.planning.boxes import Array

# What each StepCode means, for a value and an operand. This is for checking the engine, which never calls it.
IN_NUMPY: dict[str, Callable[[Array, Any], Array]] = {
    "relu": lambda x, _: np.maximum(x, 0),
    "leaky": lambda x, slope: np.where(x < 0, x * slope, x),
    "abs": lambda x, _: np.abs(x),
    "square": lambda x, _: x * x,
    "floor": np.maximum,
    "add": np.add,
    "mul": np.multiply,
    "log": lambda x, _: np.log(x),
    "log2": lambda x, _: np.log2(x),
    "log10": lambda x, _: np.log10(x),
    "log1p": lambda x, _: np.log1p(x),
}
STEP_NAMES = tuple(IN_NUMPY)  # those that users may list
TAKES_VALUE = ("leaky", "floor", "add", "mul")


class Step(NamedTuple):
    name: str
    value: float = 0.0


def parse_steps(text: str, option: str = "post") -> tuple[Step, ...]:
    """The steps of a list such as "floor:1e-6,log,mul:-1"."""
    if not isinstance(text, str):
        raise TypeError(f"{option} must be a string such as 'relu,log1p', not {text!r}.")
    words = text.split(",") if text.strip() else []
    if len(words) > MAX_STEPS:
        raise ValueError(f"{option} has {len(words)} steps; the limit is {MAX_STEPS}.")
    return tuple(_parse_step(word.strip(), option) for word in words)


def step_codes(steps: Iterable[Step]) -> list[tuple[int, float]]:
    return [(StepCode[step.name.upper()], step.value) for step in steps]


def _parse_step(word: str, option: str) -> Step:
    name, colon, argument = word.partition(":")
    if name not in STEP_NAMES:
        known = ", ".join(f"{step}:A" if step in TAKES_VALUE else step for step in STEP_NAMES)
        raise ValueError(f"unknown {option} step {word!r}. The steps are {known}.")
    if name not in TAKES_VALUE:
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
