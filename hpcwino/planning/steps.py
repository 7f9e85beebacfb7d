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
    is_public: bool = True  # users may list it among the post steps
    # Where it flattens values, the size that errors are judged against at least, from the size of its input.
    least_size: Callable[[float], float] = lambda _: 0.0
    domain_start: float | None = None


def _unary(function: Callable[[Array], Array], **facts: Any) -> StepKind:
    return StepKind(lambda x, _: function(x), is_public=False, **facts)


def _binary(function: Callable[[Array, Any], Array], **facts: Any) -> StepKind:
    return StepKind(function, takes_value=True, is_public=False, **facts)


def _truth(function: Callable[[Array, Any], Array]) -> StepKind:
    """Gives 1 or 0."""
    return _binary(lambda x, other: function(x, other) * 1.0, least_size=lambda _: 1.0)


_erf, _erfc = (np.vectorize(function, [np.float64]) for function in (math.erf, math.erfc))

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
    "take": _binary(lambda x, other: np.broadcast_arrays(x, other)[1]),
    "where": _binary(lambda x, choices: np.where(x != 0, *choices)),
    "sub": _binary(np.subtract),
    "div": _binary(np.divide),
    "pow": _binary(np.power),
    "sub_from": _binary(lambda x, other: other - x),
    "div_into": _binary(lambda x, other: other / x),
    "pow_into": _binary(lambda x, other: np.power(other, x)),
    "minimum": _binary(np.minimum, least_size=abs),
    "maximum": _binary(np.maximum, least_size=abs),
    "fmin": _binary(np.fmin, least_size=abs),
    "fmax": _binary(np.fmax, least_size=abs),
    "less": _truth(np.less),
    "less_equal": _truth(np.less_equal),
    "greater": _truth(np.greater),
    "greater_equal": _truth(np.greater_equal),
    "equal": _truth(np.equal),
    "not_equal": _truth(np.not_equal),
    "and": _truth(np.logical_and),
    "or": _truth(np.logical_or),
    "not": _unary(lambda x: (x == 0) * 1.0),
    "isnan": _unary(lambda x: np.isnan(x) * 1.0),
    "sqrt": _unary(np.sqrt, domain_start=0),
    "exp": _unary(np.exp),
    "round": _unary(np.rint),
    "round_down": _unary(np.floor),
    "round_up": _unary(np.ceil),
    "trunc": _unary(np.trunc),
    "erf": _unary(_erf),
    "elu": _binary(lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), least_size=abs),
    "sigmoid": _unary(lambda x: 1 / (1 + np.exp(-x)), least_size=lambda _: 1.0),
    "tanh": _unary(np.tanh, least_size=lambda _: 1.0),
    "gelu": _unary(lambda x: x * _erfc(-x / math.sqrt(2)) / 2, least_size=abs),
    "softplus": _unary(lambda x: np.logaddexp(x, 0), least_size=abs),
    "silu": _unary(lambda x: x / (1 + np.exp(-x)), least_size=abs),
    "hardswish": _unary(lambda x: x * np.clip(x / 6 + 0.5, 0, 1), least_size=abs),
    "mish": _unary(lambda x: x * np.tanh(np.logaddexp(x, 0)), least_size=abs),
}
# For each step with an operand, the one that gives the same with the two the other way round.
SWAPPED = {name: name for name in ("add", "mul", "minimum", "maximum", "equal", "not_equal", "and", "or")}
for _one, _other in [
    ("sub", "sub_from"),
    ("div", "div_into"),
    ("pow", "pow_into"),
    ("less", "greater"),
    ("less_equal", "greater_equal"),
]:
    SWAPPED |= {_one: _other, _other: _one}


class Step(NamedTuple):
    name: str
    # A number; in a graph's Pointwise layer, also an array with one for each channel, or a Tensor. For "where", whose
    # condition the values are, a pair of such.
    value: Any = 0.0

    @property
    def operands(self) -> tuple[Any, ...]:
        return self.value if isinstance(self.value, tuple) else (self.value,)

    @property
    def kind(self) -> StepKind:
        return STEPS[self.name]

    @property
    def code(self) -> int:
        return StepCode[self.name.upper()]


def power(exponent: float) -> tuple[Step, ...]:
    """The quickest steps for a constant exponent. As in NumPy, 0.5 is the square root."""
    square, root, reciprocal = Step("square"), Step("sqrt"), Step("div_into", 1.0)
    known = {1: (), 2: (square,), 4: (square, square), 0.5: (root,), -1: (reciprocal,), -2: (reciprocal, square)}
    return known.get(exponent, (Step("pow", exponent),))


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
